"""Naive Bayes on text, on columns, or on both."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from sqlml.algorithms.naive_bayes.estimator import NaiveBayesEstimator
from sqlml.algorithms.naive_bayes.options import NaiveBayesOptions
from sqlml.algorithms.supervised.classification import ClassificationTask
from sqlml.core.columns import Column
from sqlml.preprocessing.mixed_encoder import MixedEncoder
from sqlml.preprocessing.tabular.column_kinds import ColumnKind
from sqlml.preprocessing.tabular.encoder import TabularEncoder
from sqlml.preprocessing.text.encoder import TextEncoder


@dataclass(frozen=True, kw_only=True)
class NaiveBayes(NaiveBayesOptions):
    """Classify by the words of a text, by other columns, or by both."""

    name: ClassVar[str] = "naive-bayes"

    def build_task(self) -> ClassificationTask:
        text = TextEncoder(self, self.text, self.reserved_columns, allows_nested_target=True)
        if not self.text:
            columns = TabularEncoder(
                self, text.reserved, _exclude_free_text, has_boolean_levels=True
            )
        elif self.features:
            columns = MixedEncoder(self, text, has_boolean_levels=True)
        else:
            columns = None
        return ClassificationTask(self, columns or text, NaiveBayesEstimator(self, columns))


def _exclude_free_text(column: Column, kind: ColumnKind) -> str | None:
    is_text = kind is ColumnKind.FREE_TEXT
    return "free text: the option text would read its words" if is_text else None
