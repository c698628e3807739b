"""k-means clustering. sql/kmeans/train.sql describes the algorithm and its steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from sqlml.algorithms.base import Algorithm
from sqlml.algorithms.clustering import ClusterEstimator, ClusteringTask
from sqlml.core.columns import Column
from sqlml.core.options import option
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Plan, Query, TrainingPlan
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.encoder import ReservedColumns
from sqlml.preprocessing.options import TabularOptions
from sqlml.preprocessing.tabular.column_kinds import ColumnKind
from sqlml.preprocessing.tabular.encoder import TabularEncoder
from sqlml.preprocessing.tabular.steps import select_weight_rows, store_terms

# Iteration stops when it would lower the inertia by less than the fraction _TOLERANCE.
_TOLERANCE = 1e-4
_SILHOUETTE_POINT_COUNT = 1000
# Batch prediction expands the score sums, which is faster per row, up to this feature count.
_MAX_EXPANDED_FEATURES = 16


@dataclass(frozen=True, kw_only=True)
class KMeans(TabularOptions, Algorithm):
    """Group rows into clusters of similar ones."""

    name: ClassVar[str] = "kmeans"

    k: int | Literal["auto"] = option(
        "auto", int, "The number of clusters.", keyword="auto", at_least=1, at_most=500
    )
    max_k: int = option(10, int, "The greatest k that k=auto tries.", at_least=2, at_most=50)
    scale: bool = option(True, bool, "Give every number a standard deviation of 1.")
    seed: int = option(0, int, "The same seed gives the same clusters.", at_least=0)
    restarts: int = option(10, int, "The number of random restarts.", at_least=1, at_most=100)
    max_iterations: int = option(
        300, int, "The maximum number of iterations in a restart.", at_least=1, at_most=500
    )

    def build_task(self) -> ClusteringTask:
        reserved = ReservedColumns(watermark=self.watermark)
        encoder = TabularEncoder(self, reserved, _get_exclusion_reason)
        return ClusteringTask(self.name, encoder, KMeansEstimator(self, encoder))


def _get_exclusion_reason(column: Column, kind: ColumnKind) -> str | None:
    is_excluded = column.is_boolean or column.is_time or kind is ColumnKind.CATEGORY
    return "not a number" if is_excluded else None


class KMeansEstimator(ClusterEstimator):
    def __init__(self, options: KMeans, encoder: TabularEncoder) -> None:
        self._options = options
        self._encoder = encoder

    def fit(self, context: TrainingContext, examples: Query, row_counts: str) -> None:
        plan, options, steps = context.plan, self._options, self._encoder.create_steps(context)
        encoding = replace(self._encoder.encoding, with_indicators=False, with_deviation=True)
        terms = steps.learn_terms(examples, row_counts, encoding)
        min_k, max_k = (1, options.max_k) if options.k == "auto" else (options.k, options.k)
        sql = TemplateContext(
            plan,
            "kmeans",
            options=options,
            row_counts=row_counts,
            terms=terms,
            min_k=min_k,
            max_k=max_k,
            tolerance=_TOLERANCE,
        )
        sql.materialize("axes", "define_axes")
        sql.materialize("sampling", "compute_sampling_rate")
        seeded = sql.render_query(
            "add_random_seeds",
            examples=steps.add_fingerprints(examples),
            numeric_features=steps.numeric_features,
        )
        design = steps.select_design_matrix(seeded, terms, "term_id > 1", ["random_seed"])
        sql.materialize("sample", "draw_sample", design=design)
        weighted_sample = sql.render_query("add_weights")
        with plan.run_if(sql.render_query("has_sampling_bias", weighted_sample=weighted_sample)):
            sql.recompute("sample", "draw_sample", design=design, filters_early=False)
        _search_centers(sql)
        if options.k == "auto":
            _select_cluster_count(plan, sql)
        sql.materialize("centroids", "initialize_centroids")
        _refine_centroids(sql, weighted_sample, is_sampled=True)
        all_rows = steps.select_design_matrix(examples, terms, "term_id > 1", [])
        _refine_centroids(sql, all_rows, is_sampled=False)
        _store_clusters(plan, sql)

    def select_distances(self, context: ModelContext) -> Query:
        steps = self._encoder.create_steps(context)
        return context.plan.render_query(
            "kmeans/rank_clusters",
            term_values=steps.select_term_values(context.select_stored("_terms")),
            centroids=context.select_stored("_centroids"),
            version_id=context.version_id,
        )

    def render_inline_prediction(
        self, context: ModelContext, inputs: Sequence[Column] | None, is_batch: bool = False
    ) -> str:
        steps = self._encoder.create_steps(context)
        terms = context.select_stored("_terms")
        weights = select_weight_rows("_centroids", "cluster", context.version_id)
        columns = self._encoder.map_features_to_inputs(context, inputs)
        sql = TemplateContext(context.plan, "kmeans", features=steps.features, inputs=columns)
        is_narrow_batch = is_batch and len(steps.features) <= _MAX_EXPANDED_FEATURES
        if not (is_narrow_batch or steps.categorical_features):
            return sql.render_query("predict_cluster", terms=terms, weights=weights).sql
        scores = steps.render_scores(terms, weights, columns)
        return sql.render_query("predict_cluster_from_scores", scores=scores).sql

    def select_parameters(self, context: ModelContext) -> Query:
        return context.plan.render_query("kmeans/select_parameters", version_id=context.version_id)

    def select_summary(self, plan: Plan, model: str, version: int) -> Mapping[str, Query]:
        return {
            heading: plan.render_query(f"kmeans/show_{heading}", model=model, version=version)
            for heading in ("outcome", "clusters", "elbow")
        }


def _search_centers(sql: TemplateContext) -> None:
    """Create the table `centers`, with the best restart on the sample for each k."""
    sql.materialize("stages", "list_stages")
    sql.materialize("centers", "create_restarts")
    with sql.iterate_while("has_stage"):
        stage = sql.materialize("stage", "select_stage")
        point_count = f"(SELECT point_count FROM {stage})"
        sql.materialize("points", "select_points", is_large=True, point_count=point_count)
        sql.recompute("centers", "select_best_restarts")
        to_seed = sql.render_query("select_restarts_to_seed")
        with sql.iterate_while("has_unfinished_restarts", restarts_to_seed=to_seed):
            with sql.plan.run_if(to_seed):
                sql.recompute("centers", "seed_centers", restarts_to_seed=to_seed)
            with sql.iterate_while("has_moving_centers"):
                sql.recompute("centers", "move_centers")
            sql.recompute("centers", "merge_clusters")
        sql.recompute("stages", "remove_stage")


def _select_cluster_count(plan: TrainingPlan, sql: TemplateContext) -> None:
    """Store the elbow curve, and keep the restart with the greatest silhouette."""
    sql.materialize("points", "select_points", point_count=_SILHOUETTE_POINT_COUNT)
    elbow = sql.materialize("elbow", "compute_elbow_curve")
    plan.store("_elbow", elbow, columns="k, inertia, silhouette, dunn_index")
    sql.recompute("centers", "select_best_k")
    sql.warn("report_best_k")


def _refine_centroids(sql: TemplateContext, design: Query, is_sampled: bool) -> None:
    """Run Lloyd's algorithm on the rows of `design` until the centroids converge."""
    weights = sql.render_query("compute_weights", center_column="mean")
    with sql.plan.repeat_while(sql.render_query("needs_iteration", is_sampled=is_sampled)):
        sql.recompute(
            "centroids", "move_centroids", design=design, is_sampled=is_sampled, weights=weights
        )


def _store_clusters(plan: TrainingPlan, sql: TemplateContext) -> None:
    clustering = sql.render_query("summarize_clustering")
    sql.warn("warn_incomplete_clustering", clustering=clustering)
    numbered = sql.materialize("numbered", "number_clusters", run=plan.run)
    weights = sql.render_query("compute_weights", centroids=numbered, center_column="center")
    store_terms(plan, sql["terms"])
    plan.store("_clusterings", clustering)
    centroids = sql.render_query("attach_weights", centroids=numbered, weights=weights)
    plan.store("_centroids", centroids)
