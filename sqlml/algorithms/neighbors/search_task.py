"""The task of nearest neighbors without a target: predicting the nearest row's id."""

from collections.abc import Sequence
from dataclasses import replace

from sqlml.algorithms.functions import VERSION, Function, TableFunction
from sqlml.algorithms.neighbors.encoder import PointEncoder
from sqlml.algorithms.neighbors.estimator import NeighborEstimator
from sqlml.algorithms.neighbors.training import store_points
from sqlml.algorithms.task import RowTask
from sqlml.core.columns import Column
from sqlml.core.errors import Error
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Query


class SearchTask(RowTask):
    encoder: PointEncoder
    estimator: NeighborEstimator
    batch_columns = ("prediction", "distance")

    def get_result_type(self, source: Source) -> str:
        return self.encoder.options.id_column.type

    def plan_training(self, context: TrainingContext, source: Source) -> Query:
        row_counts = self.encoder.count_rows(context, source)
        examples = self.encoder.select_examples(context, source)
        space = self.encoder.create_vector_space(context)
        store_points(context.plan, space, examples, row_counts, labels=None)
        return Query(f"SELECT * FROM {row_counts}")

    def plan_prediction(
        self, context: ModelContext, rows: str, inputs: Sequence[Column] | None
    ) -> Query:
        space = PointEncoder(replace(self.encoder.options, k=1)).create_vector_space(context)
        return space.render_result("predict_nearest_id", space.search_rows(rows, inputs))

    def plan_evaluation(self, context: ModelContext, source: Source) -> Query:
        raise Error("This model was trained without a target, so there is nothing to evaluate.")

    def declare_functions(self, signature: Signature) -> Sequence[Function]:
        neighbors, similar = self.estimator.declare_search_functions(signature)
        search = neighbors.table_function
        score_columns = (signature.prediction, *neighbors.columns[1:], VERSION)
        score = Function("score", search, score_columns, {"prediction": "id"}, first_only=True)
        predict = Function.predict(search, signature, "id")
        return [predict, score, replace(neighbors, suffix="rank"), neighbors, similar]

    def render_table_function(self, context: ModelContext, function: TableFunction) -> Query:
        return self.estimator.render_table_function(context, function)
