"""The task of assigning each row to a cluster."""

from abc import abstractmethod
from collections.abc import Sequence

from sqlml.algorithms.estimator import Estimator
from sqlml.algorithms.functions import PLACE, VERSION, Function, TableFunction
from sqlml.algorithms.task import RowTask
from sqlml.core.columns import DOUBLE, Column
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Query
from sqlml.preprocessing.tabular.encoder import TabularEncoder

_CLUSTER, _DISTANCE = Column("cluster", "INTEGER"), Column("distance", DOUBLE)
_DISTANCES = TableFunction("distances", (_CLUSTER, _DISTANCE, VERSION, PLACE))


class ClusterEstimator(Estimator):
    is_inline = True

    @abstractmethod
    def fit(self, context: TrainingContext, examples: Query, row_counts: str) -> None:
        """Fit the clusters to `examples`, and store them."""

    @abstractmethod
    def render_inline_prediction(
        self, context: ModelContext, inputs: Sequence[Column] | None, is_batch: bool = False
    ) -> str:
        """Return the nearest cluster as an expression, optimized for many rows if `is_batch`."""

    @abstractmethod
    def select_distances(self, context: ModelContext) -> Query:
        """Return (cluster, distance, version, place) for a table function's inputs."""


class ClusteringTask(RowTask):
    encoder: TabularEncoder
    estimator: ClusterEstimator
    prediction_type = "INTEGER"

    def get_result_type(self, source: Source) -> str:
        return self.prediction_type

    def plan_training(self, context: TrainingContext, source: Source) -> Query:
        row_counts = self.encoder.count_rows(context, source)
        self.estimator.fit(context, self.encoder.select_examples(context, source), row_counts)
        self.encoder.store_distribution(context, source, row_counts, self)
        return Query(f"SELECT * FROM {row_counts}")

    def predict_in_single_scan(
        self, context: ModelContext, rows: str, inputs: Sequence[Column], kept: str
    ) -> Query:
        expression = self.estimator.render_inline_prediction(context, inputs, is_batch=True)
        return context.plan.render_query(
            "common/predict_inline", rows=rows, kept=kept, expression=expression
        )

    def declare_functions(self, signature: Signature) -> Sequence[Function]:
        score = (signature.prediction, _DISTANCE, VERSION)
        return (
            Function.predict(_DISTANCES, signature, "cluster"),
            Function("score", _DISTANCES, score, {"prediction": "cluster"}, first_only=True),
            Function("rank", _DISTANCES, (_CLUSTER, _DISTANCE)),
        )

    def render_table_function(self, context: ModelContext, function: TableFunction) -> Query:
        return self.estimator.select_distances(context)
