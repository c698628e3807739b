"""The estimator of nearest neighbors, which stores the training rows and searches them."""

from collections.abc import Mapping, Sequence

from sqlml.algorithms.functions import PLACE, VERSION, Function, TableFunction
from sqlml.algorithms.neighbors.encoder import PointEncoder, sample_source
from sqlml.algorithms.neighbors.space import MAX_EVALUATION_COMPARISONS, MAX_MONITORING_COMPARISONS
from sqlml.algorithms.neighbors.training import measure_holdout, store_points
from sqlml.algorithms.supervised.estimator import SupervisedEstimator
from sqlml.algorithms.supervised.training_set import TrainingSet
from sqlml.core.columns import DOUBLE, Column
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Plan, Query

_DISTANCE = Column("distance", DOUBLE)
_WEIGHT = Column("weight", DOUBLE)


class NeighborEstimator(SupervisedEstimator[TrainingSet]):
    def __init__(self, encoder: PointEncoder) -> None:
        self._options = encoder.options
        self._create_space = encoder.create_vector_space
        if self._options.predicts_labels:
            self.detail_columns = (Column("neighbors", "INTEGER"),)

    def fit(self, context: TrainingContext, data: TrainingSet) -> None:
        space = self._create_space(context)
        store_points(context.plan, space, data.examples, data.row_counts, data.labels)
        if data.split:
            measure_holdout(context.plan, space, data)

    def score_rows(
        self, context: ModelContext, rows: str, inputs: Sequence[Column] | None
    ) -> Query:
        space = self._create_space(context)
        return space.render_result("score_rows", space.search_rows(rows, inputs), rows=rows)

    def score_single_row(self, context: ModelContext) -> Query:
        space = self._create_space(context)
        return space.render_result("score_single_row", space.search_input_row())

    def declare_functions(self, signature: Signature) -> Sequence[Function]:
        neighbors, *others = self.declare_search_functions(signature)
        explain = Function("explain", neighbors.table_function, (*neighbors.columns, _WEIGHT))
        return [explain, neighbors, *others]

    def declare_search_functions(self, signature: Signature) -> Sequence[Function]:
        """Return the stored function NAME_neighbors, and NAME_similar if the option id is set."""
        options = self._options
        columns: tuple[Column, ...] = (Column("id", options.id_column.type), _DISTANCE)
        columns += (Column("similarity", DOUBLE),) if options.text else ()
        columns += (Column("target", signature.returns),) if options.target else ()
        # The search functions expose training rows, so they are private if the model has a target.
        is_private = bool(options.target)
        all_columns = (*columns, _WEIGHT, VERSION, PLACE)
        neighbors = TableFunction("neighbors", all_columns, None, is_private)
        similar = TableFunction("similar", (*columns, PLACE), (options.id_column,), is_private)
        searches = [neighbors, similar] if options.id else [neighbors]
        return [Function(search.name, search, columns) for search in searches]

    def render_table_function(self, context: ModelContext, function: TableFunction) -> Query:
        space = self._create_space(context)
        if function.name == "neighbors":
            search = space.search_input_row()
        else:
            search = space.search_similar_points(space.sql.render_query("select_point_by_id"))
        return space.render_result("list_neighbors", search)

    def sample_for_evaluation(self, context: ModelContext, source: Source) -> Source:
        options, space = self._options, self._create_space(context)
        max_rows = options.max_measured or space.select_max_queries(MAX_EVALUATION_COMPARISONS)
        return sample_source(context, source, [options.target], max_rows)

    def limit_scored_rows(self, context: ModelContext, row_count: int) -> str:
        space = self._create_space(context)
        return f"least({row_count}, {space.select_max_queries(MAX_MONITORING_COMPARISONS)})"

    def select_parameters(self, context: ModelContext) -> Query:
        space = self._create_space(context)
        return space.sql.render_query(f"select_{space.kind}_parameters")

    def select_summary(self, plan: Plan, model: str, version: int) -> Mapping[str, Query]:
        heading = "terms" if self._options.text else "features"
        summary = plan.render_query(f"neighbors/show_{heading}", model=model, version=version)
        return {heading: summary}
