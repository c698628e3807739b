"""Encodes numeric and categorical features as vectors. See sql/neighbors/tabular.sql."""

from collections.abc import Sequence

from sqlml.algorithms.neighbors.space import VectorSpace
from sqlml.core.columns import Column
from sqlml.data.sources import Source
from sqlml.plans.plan import Query, TrainingPlan
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.tabular.steps import Encoding, FeatureSteps, store_terms

_MAX_TERMS = 100_000
_HISTOGRAM_SAMPLE_SIZE = 5000
_MAX_INDEXED_FEATURES = 12


class TabularSpace(VectorSpace):
    kind = "tabular"

    def fit(self, plan: TrainingPlan, rows: str, row_counts: str) -> Query:
        sql, steps, examples = self.sql, self.steps, Query(f"SELECT * FROM {rows}")
        with plan.open_scope():  # `search_holdout` reuses the scratch table names.
            store_terms(plan, self._learn_terms(steps, examples, row_counts))
        self.sql = sql = sql.derive_context(terms=sql.materialize("version_terms", "select_terms"))
        axes = sql.materialize("axes", "compute_axes")
        plan.store("_point_axes", axes, columns="feature_id, origin, unit")
        if steps.numeric_features:
            sampling = steps.render_sampling_clause(
                row_counts, _HISTOGRAM_SAMPLE_SIZE, _HISTOGRAM_SAMPLE_SIZE
            )
            steps.store_bins(plan, f"(SELECT * FROM {rows} {sampling})", with_predictions=False)
        carried = ["point_id", "id", "label" if self.options.predicts_labels else "target"]
        return sql.render_query("encode_rows", rows=rows, carried=carried)

    def add_fingerprints(self, rows: str) -> Query:
        return self.steps.add_fingerprints(Query(f"SELECT * FROM {rows}"))

    def search_holdout(self, training_rows: Query, holdout_rows: str, measured_rows: str) -> Query:
        sql = self.sql.derive_context("train_")
        # Only numeric scaling is refitted, because a level's term_id leaks no holdout information.
        if self.steps.numeric_features:
            steps = FeatureSteps(sql.plan, self.steps.numeric_features)
            row_counts = sql.materialize("counts", steps.select_row_counts(training_rows))
            terms = self._learn_terms(steps, training_rows, row_counts)
            sql.materialize("axes", "compute_axes", terms=terms)
        points = sql.render_query("encode_rows", rows=training_rows, carried=["point_id"])
        return self._search_batch(sql, points, measured_rows, None)

    def search_rows(self, rows: str, inputs: Sequence[Column] | None) -> Query:
        sql = self.sql.derive_context(axes=self.sql.render_query("select_stored_axes"))
        return self._search_batch(sql, sql["points"], rows, inputs)

    def search_input_row(self) -> Query:
        inputs, axes = self._context.signature.inputs, self.sql.render_query("select_stored_axes")
        vector = self.sql.render_query(
            "encode_rows", rows="_sqlml_inputs", inputs=inputs, axes=axes, carried=["row_id"]
        )
        return self._search_single_vector(vector, "row_id", excludes_self=False)

    def search_similar_points(self, point: Query) -> Query:
        return self._search_single_vector(point, "point_id AS row_id", excludes_self=True)

    def select_drift(self, source: Source) -> Query:
        feature_bins = f"(SELECT * FROM {self.sql['bins']} AS bins WHERE feature_id > 0)"
        return self.steps.select_drift(self.read_features(source), self.sql["terms"], feature_bins)

    def _learn_terms(self, steps: FeatureSteps, examples: Query, row_counts: str) -> str:
        encoding = Encoding(
            self.options.missing == "median",
            self.options.clip,
            self.options.max_levels,
            with_indicators=False,
            with_deviation=True,
            max_terms=_MAX_TERMS,
        )
        return steps.learn_terms(examples, row_counts, encoding)

    def _search_batch(
        self, sql: TemplateContext, points: Query | str, rows: str, inputs: Sequence[Column] | None
    ) -> Query:
        """Bound each row's neighbor distance on a sample of `points`, then search all `points`."""
        sql.materialize("coordinates", "unpack_vectors", vectors=points, key="point_id")
        vectors = sql.render_query("encode_rows", rows=rows, inputs=inputs, carried=["row_id"])
        sql.materialize("queries", "unpack_vectors", vectors=vectors, key="row_id")
        pilot_sample = sql.materialize("pilot_sample", "select_pilot_sample")
        pilot_result = sql.render_query("search_vectors", coordinates=pilot_sample)
        queries = sql.materialize("bounded", "add_cost_bounds", pilot_result=pilot_result)
        indexable = [] if self.options.metric == "cosine" else self.steps.numeric_features
        columns = [feature.column for feature in indexable[:_MAX_INDEXED_FEATURES]]
        indexed_columns = columns if sql.plan.create_index(sql["coordinates"], columns) else None
        return sql.render_query(
            "search_vectors", queries=queries, is_bounded=True, indexed_columns=indexed_columns
        )

    def _search_single_vector(self, vector: Query, key: str, excludes_self: bool) -> Query:
        sql, points = self.sql, self.sql["points"]
        return sql.render_query(
            "search_vectors",
            queries=sql.render_query("unpack_vectors", vectors=vector, key=key),
            coordinates=sql.render_query("unpack_vectors", vectors=points, key="point_id"),
            excludes_self=excludes_self,
        )
