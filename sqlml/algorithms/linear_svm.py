"""The linear SVM for tabular features or text. See sql/linear_classifier/train.sql."""

from dataclasses import dataclass
from typing import ClassVar

from sqlml.algorithms.linear_classifier.objectives import (
    HingeObjective,
)
from sqlml.algorithms.linear_classifier.options import LinearClassifierOptions
from sqlml.algorithms.linear_classifier.task import build_linear_task
from sqlml.algorithms.supervised.classification import ClassificationTask
from sqlml.algorithms.supervised.options import CalibratedClassifierOptions
from sqlml.core.options import option


@dataclass(frozen=True, kw_only=True)
class LinearSVM(CalibratedClassifierOptions, LinearClassifierOptions):
    """Predict a label from text or from other columns, by the widest margin."""

    name: ClassVar[str] = "linear-svm"
    tabular_only: ClassVar[tuple[str, ...]] = ("scale",)

    c: float = option(
        1.0,
        float,
        "The cost of errors. A lower c gives smaller weights.",
        at_least=1e-6,
        at_most=1e4,
    )
    scale: bool = option(True, bool, "Penalize as if every number had a standard deviation of 1.")

    def build_task(self) -> ClassificationTask:
        return build_linear_task(self, HingeObjective())
