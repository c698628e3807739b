"""Logistic regression for tabular features or text. See sql/linear_classifier/train.sql."""

from dataclasses import dataclass
from typing import ClassVar

from sqlml.algorithms.linear_classifier.objectives import (
    LogisticObjective,
)
from sqlml.algorithms.linear_classifier.options import LinearClassifierOptions
from sqlml.algorithms.linear_classifier.task import build_linear_task
from sqlml.algorithms.linear_options import LinearOptions
from sqlml.algorithms.supervised.classification import ClassificationTask


@dataclass(frozen=True, kw_only=True)
class LogisticRegression(LinearOptions, LinearClassifierOptions):
    """Predict a label, and its probability, from other columns or from text."""

    name: ClassVar[str] = "logistic-regression"
    tabular_only: ClassVar[tuple[str, ...]] = ("l1", "scale", "confidence")

    def build_task(self) -> ClassificationTask:
        return build_linear_task(self, LogisticObjective(self))
