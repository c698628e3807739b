"""Composes a linear classifier's task from its options and its objective."""

from sqlml.algorithms.linear_classifier.objectives import (
    Objective,
)
from sqlml.algorithms.linear_classifier.options import LinearClassifierOptions
from sqlml.algorithms.linear_classifier.tabular import TabularLinearEstimator
from sqlml.algorithms.linear_classifier.text import TextLinearEstimator
from sqlml.algorithms.supervised.classification import ClassificationTask
from sqlml.preprocessing.tabular.encoder import TabularEncoder
from sqlml.preprocessing.text.encoder import TextEncoder


def build_linear_task(options: LinearClassifierOptions, objective: Objective) -> ClassificationTask:
    if options.text:
        text_encoder = TextEncoder(options, options.text, options.reserved_columns)
        return ClassificationTask(options, text_encoder, TextLinearEstimator(options, objective))
    encoder = TabularEncoder(options, options.reserved_columns)
    return ClassificationTask(options, encoder, TabularLinearEstimator(options, objective, encoder))
