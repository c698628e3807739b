"""The base class of the classification and regression tasks."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

from sqlml.algorithms.supervised.estimator import SupervisedEstimator
from sqlml.algorithms.supervised.options import SupervisedOptions
from sqlml.algorithms.task import RowTask
from sqlml.data.sources import Source
from sqlml.plans.context import ModelContext
from sqlml.plans.plan import Query
from sqlml.preprocessing.encoder import RowEncoder


class SupervisedTask(RowTask):
    estimator: SupervisedEstimator[Any]

    def __init__(
        self, options: SupervisedOptions, encoder: RowEncoder, estimator: SupervisedEstimator[Any]
    ) -> None:
        super().__init__(options.name, encoder, estimator)
        self.options = options

    @abstractmethod
    def plan_gate_predictions(self, context: ModelContext, source: Source) -> tuple[str, Query]:
        """Return the numbered examples, and their predictions for the gate's association test.

        The columns are (row_id, prediction, probability), or in regression (target, prediction).
        The rows are read as in training, so a value that training accepted raises no error.
        """

    def build_ranking_options(self) -> SupervisedOptions:
        """Return the options with the holdout, calibration and threshold disabled.

        The disabled options do not affect the ranking of predictions, and can require more rows
        than a sample contains.
        """
        return replace(self.options, holdout=0)
