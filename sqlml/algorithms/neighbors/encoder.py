"""The encoder of nearest neighbors, which reads each row as a point with an id."""

from collections.abc import Sequence
from dataclasses import replace

from sqlml.algorithms.neighbors.options import NeighborOptions
from sqlml.algorithms.neighbors.space import MAX_MONITORING_COMPARISONS, VectorSpace
from sqlml.algorithms.neighbors.tabular_space import TabularSpace
from sqlml.algorithms.neighbors.text_space import TextSpace
from sqlml.algorithms.task import number_rows
from sqlml.core.columns import DOUBLE, Column
from sqlml.core.progress import ProgressLogger
from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Query
from sqlml.preprocessing.encoder import OptionValues, Predictor
from sqlml.preprocessing.mixed_encoder import MixedEncoder
from sqlml.preprocessing.text.encoder import TextEncoder


class PointEncoder(MixedEncoder):
    """Encodes each source row as a point, from either its feature columns or its text columns."""

    options: NeighborOptions

    def __init__(self, options: NeighborOptions) -> None:
        super().__init__(options, TextEncoder(options, options.text, options.reserved_columns))
        self.accepts_json = not options.text

    def infer_options(
        self, backend: Backend, source: Source, logger: ProgressLogger
    ) -> OptionValues:
        options = self.options
        inferred = {} if options.text else super().infer_options(backend, source, logger)
        if options.id and options.id_type == "auto":
            inferred["id_type"] = _infer_id_type(backend, source, source.get_column(options.id))
        return inferred

    def create_vector_space(self, context: ModelContext) -> VectorSpace:
        space_class = TextSpace if self.options.text else TabularSpace
        return space_class(context, self.options, self.create_steps(context))

    def select_labeled_examples(
        self,
        context: ModelContext,
        source: Source,
        *,
        with_key: bool = False,
        is_evaluation: bool = False,
        sample: str = "",
    ) -> Query:
        if is_evaluation:  # Evaluation needs no ids, and imputes missing numeric values.
            options = replace(self.options, id=None, id_type="auto", missing="mean")
            return PointEncoder(options).select_labeled_examples(context, source)
        selection = self.select_training_columns(context, source, with_key)
        steps = self.create_steps(context)
        return context.plan.render_query(
            "neighbors/select_examples",
            options=self.options,
            features=steps.features,
            rows=steps.select_rows(selection),
            target=selection.text_columns.get("target"),
            is_keyed="row_key" in selection.text_columns,
        )

    def select_examples(self, context: ModelContext, source: Source, sample: str = "") -> Query:
        """Return every row of `source`, with the boolean column `is_usable`."""
        return self.select_labeled_examples(context, source, with_key=True)

    def count_rows(self, context: ModelContext, source: Source) -> str:
        options, rows = self.options, self.select_examples(context, source)
        required_inputs = options.features if options.missing == "drop" else options.text
        required = dict.fromkeys(filter(None, [options.id, options.target, *required_inputs]))
        return self.create_steps(context).count_usable_rows(rows, source, list(required), "value")

    def store_distribution(
        self, context: TrainingContext, source: Source, row_counts: str, predictor: Predictor
    ) -> None:
        """Do nothing: `fit` stores the drift histograms, which avoids a second neighbor search."""

    def plan_drift(self, context: ModelContext, source: Source, predictor: Predictor) -> Query:
        space = self.create_vector_space(context)
        input_drift = space.select_drift(source)
        if not self.options.target:
            return input_drift
        max_rows = space.select_max_queries(MAX_MONITORING_COMPARISONS)
        sample = sample_source(context, source, [], max_rows)
        rows = number_rows(context, "to_predict", space.read_features(sample))
        prediction_drift = predictor.select_prediction_drift(context, rows)
        return space.sql.render_query(
            "combine_drift", input_drift=input_drift, prediction_drift=prediction_drift
        )


def sample_source(
    context: ModelContext, source: Source, extra_columns: Sequence[str], max_rows: Query | int
) -> Source:
    """Return at most `max_rows` rows with the model's inputs and `extra_columns`."""
    names = [*(argument.name for argument in context.signature.arguments), *extra_columns]
    columns = [source.get_column(name) for name in names]
    sample = context.plan.render_query(
        "neighbors/sample_source", source=source.relation, columns=columns, max_rows=max_rows
    )
    return replace(source, relation=str(sample), table=None)


def _infer_id_type(backend: Backend, source: Source, column: Column) -> str:
    sql_type = column.type.upper()
    if not column.is_number:
        return "uuid" if sql_type == "UUID" else "text"
    if sql_type in ("DOUBLE", DOUBLE, "REAL", "FLOAT"):
        return "double"
    if not column.has_fraction and sql_type not in ("UBIGINT", "HUGEINT", "UHUGEINT"):
        return "bigint"
    query = backend.dialect.render(
        "neighbors/has_non_integer_id", source=source.relation, id_column=column.name
    )
    return "text" if backend.execute(query) else "decimal"
