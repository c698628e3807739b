"""The estimator interface of the classification and regression tasks."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from sqlml.algorithms.estimator import Estimator
from sqlml.algorithms.functions import Function, TableFunction
from sqlml.algorithms.supervised.training_set import TrainingSet
from sqlml.core.columns import Column
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Query

Data = TypeVar("Data", bound=TrainingSet, contravariant=True)


class SupervisedEstimator(Estimator, Generic[Data]):
    """The base class of classifiers and regressors.

    A classifier computes a score for each label, on the scale of a log probability. An estimator
    that accepts any `TrainingSet` supports both classification and regression.
    """

    detail_columns: tuple[Column, ...] = ()  # The additional result columns of NAME_score.
    has_only_text = False  # If true, a text with no known word is calibrated to the prior.
    # An SQL expression for the number of summands in a score, or None if that is constant.
    evidence_count: str | None = None

    @abstractmethod
    def fit(self, context: TrainingContext, data: Data) -> None:
        """Store the model. If `data.split` is set, also store the holdout's metrics."""

    def score_rows(
        self, context: ModelContext, rows: str, inputs: Sequence[Column] | None
    ) -> Query:
        """Return (row_id, score_1, score_2, ...), or in regression (row_id, prediction).

        `inputs` lists the input columns of `rows`. If it is None, `rows` contains examples.
        """
        return score_by_expressions(context, rows, self.select_score_expressions(context, inputs))

    def select_score_expressions(
        self, context: ModelContext, inputs: Sequence[Column] | None
    ) -> Query:
        """Return (output_id, score), where `score` is the SQL text of a label's score.

        Only a classifier that sets `is_inline` must implement this method.
        """
        raise NotImplementedError

    @abstractmethod
    def score_single_row(self, context: ModelContext) -> Query:
        """Score a table function's inputs.

        Return (label_id, score), or in regression (prediction, version, place), with the
        `detail_columns`.
        """

    def explain_single_row(self, context: ModelContext, scores: Query) -> Query:
        """Return the rows of NAME_explain. A classifier compares the top two labels of `scores`."""
        raise NotImplementedError

    def declare_functions(self, signature: Signature) -> Sequence[Function]:
        """Return estimator-specific stored functions. A nonempty result replaces NAME_explain."""
        return ()

    def render_table_function(self, context: ModelContext, function: TableFunction) -> Query:
        raise NotImplementedError

    def sample_for_evaluation(self, context: ModelContext, source: Source) -> Source:
        """Return the rows to evaluate: `source` by default, or a sample to limit scoring cost."""
        return source

    def limit_scored_rows(self, context: ModelContext, row_count: int) -> str:
        """Return an SQL expression for the gate's scored row count, at most `row_count`."""
        return str(row_count)


def score_by_expressions(
    context: ModelContext, rows: str, expressions: Query, carried: str = "row_id"
) -> Query:
    """Return the select list `carried` and the value of each of `expressions`, for `rows`."""
    return context.plan.render_query(
        "common/classification/evaluate_score_expressions",
        rows=rows,
        expressions=expressions,
        carried=carried,
    )
