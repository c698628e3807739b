"""The estimator that all tree models share, for classification and regression."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from sqlml.algorithms.supervised.classification import ClassificationTask
from sqlml.algorithms.supervised.estimator import SupervisedEstimator
from sqlml.algorithms.supervised.regression import RegressionTask
from sqlml.algorithms.supervised.task import SupervisedTask
from sqlml.algorithms.supervised.training_set import TrainingSet
from sqlml.algorithms.trees.options import TreeOptions
from sqlml.core.columns import Column
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Plan, Query, TrainingPlan
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.tabular.encoder import TabularEncoder
from sqlml.preprocessing.tabular.steps import store_terms

_MAX_TERMS = 100_000
# (sample size, threshold): bin edges are computed on a sample if the row count exceeds threshold.
_EDGE_SAMPLE_SIZES = 25_000, 100_000
_STORED_NODE_COLUMNS = (
    "node_id, tree, node, depth, output_id, row_count, value, threshold, left_id, feature_id, "
    "default_left, has_missing, levels, shares"
)

# A GrowTrees callback creates the table `nodes` from `binned_rows`, and returns the nodes to store.
GrowTrees = Callable[[TrainingPlan, TemplateContext], str]


def filter_nodes(sql: TemplateContext, condition: str) -> str:
    return f"(SELECT * FROM {sql['nodes']} WHERE {condition})"


def build_tree_task(options: TreeOptions, grow_trees: GrowTrees) -> SupervisedTask:
    encoder = TabularEncoder(options, options.reserved_columns)
    task = RegressionTask if options.predicts_numbers else ClassificationTask
    return task(options, encoder, TreeEstimator(options, encoder, grow_trees))


class TreeEstimator(SupervisedEstimator[TrainingSet]):
    def __init__(
        self, options: TreeOptions, encoder: TabularEncoder, grow_trees: GrowTrees
    ) -> None:
        self._options = options
        self._encoder = encoder
        self._grow_trees = grow_trees

    def fit(self, context: TrainingContext, data: TrainingSet) -> None:
        plan = context.plan
        if data.labels:
            plan.check(plan.render_query("trees/check_label_count", labels=data.labels))
        sql = self._bin_rows(context, data)
        sql.materialize("forest", "create_nodes")
        stored_nodes = self._grow_trees(plan, sql)
        store_terms(plan, sql["terms"])
        plan.store("_tree_nodes", stored_nodes, columns=_STORED_NODE_COLUMNS, key="node_id")
        plan.store("_tree_features", sql.render_query("compute_importance", nodes=stored_nodes))
        if data.split:
            holdout, nodes = data.split_holdout(), filter_nodes(sql, "excludes_holdout")
            scores = sql.render_query("score_rows", rows=holdout.rows, inputs=None, nodes=nodes)
            data.store_metrics(holdout, scores)

    def _bin_rows(self, context: TrainingContext, data: TrainingSet) -> TemplateContext:
        """Learn the terms and the bin edges, and create the table `binned_rows`."""
        steps, row_counts = self._encoder.create_steps(context), data.row_counts
        examples = data.select_fingerprinted_rows()
        sql = self._create_context(
            context, examples=examples, row_counts=row_counts, labels=data.labels, split=data.split
        )
        settings = sql.materialize("settings", "compute_settings")
        sql.warn("report_sampling")
        sample_size = f"(SELECT sample_size FROM {settings})"
        sample = data.select_fingerprinted_rows(
            steps.render_sampling_clause(row_counts, sample_size, sample_size)
        )
        sql = sql.derive_context(grouped_rows=sql.render_query("assign_groups", sample=sample))
        rare_levels = _find_rare_levels(sql) if steps.categorical_features else None
        encoding = replace(
            self._encoder.encoding, max_terms=_MAX_TERMS, preferred_levels=rare_levels
        )
        sql = sql.derive_context(terms=steps.learn_terms(examples, row_counts, encoding))
        if steps.numeric_features:
            rows = data.select_fingerprinted_rows(
                steps.render_sampling_clause(row_counts, *_EDGE_SAMPLE_SIZES)
            )
            feature_values = steps.unpivot_numbers(rows)
            sql.materialize("edges", "compute_bin_edges", feature_values=feature_values)
            _refine_bin_edges(sql)
        sql.materialize("bins", "list_bins")
        sql.materialize("binned_rows", "bin_rows", sample=sample)
        sql.materialize("holdout_flag", "detect_holdout")
        return sql

    def score_rows(
        self, context: ModelContext, rows: str, inputs: Sequence[Column] | None
    ) -> Query:
        return self._render_prediction(context, "score_rows", rows=rows, inputs=inputs)

    def render_inline_condition(self, context: ModelContext) -> str | None:
        if not (self._options.is_single_tree or self._options.is_boosted):
            return None
        node_count = f"(SELECT count(*) FROM {context.select_stored('_tree_nodes')} AS nodes)"
        return f"{node_count} <= {context.plan.dialect.limits.max_inline_nodes}"

    def render_inline_prediction(
        self, context: ModelContext, inputs: Sequence[Column] | None
    ) -> str:
        prediction = self._render_prediction(context, "predict_inline", inputs=inputs).sql
        is_number = self._options.predicts_numbers
        return context.plan.dialect.double(prediction) if is_number else prediction

    def score_single_row(self, context: ModelContext) -> Query:
        term_values = self._select_term_values(context)
        return self._render_prediction(context, "score_single_row", term_values=term_values)

    def explain_single_row(self, context: ModelContext, scores: Query) -> Query:
        values = self._select_term_values(context)
        return self._render_prediction(
            context, "explain_single_row", term_values=values, scores=scores
        )

    def select_parameters(self, context: ModelContext) -> Query:
        return context.plan.render_query("trees/select_parameters", version_id=context.version_id)

    def select_summary(self, plan: Plan, model: str, version: int) -> Mapping[str, Query]:
        sql = TemplateContext(plan, "trees", options=self._options, model=model, version=version)
        rules_heading = "rules" if self._options.is_single_tree else "rules of the first tree"
        return {
            "trees": sql.render_query("show_trees"),
            "importance": sql.render_query("show_importance"),
            rules_heading: sql.render_query("show_rules"),
        }

    def _select_term_values(self, context: ModelContext) -> Query:
        steps = self._encoder.create_steps(context)
        return steps.select_term_values(context.select_stored("_terms"))

    def _render_prediction(self, context: ModelContext, statement: str, **inputs: object) -> Query:
        """Render a prediction statement on the version's stored tables."""
        return self._create_context(
            context,
            version_id=context.version_id,
            nodes=context.select_stored("_tree_nodes"),
            terms=context.select_stored("_terms"),
            labels=context.select_stored("_labels"),
        ).render_query(statement, **inputs)

    def _create_context(self, context: ModelContext, **inputs: object) -> TemplateContext:
        steps = self._encoder.create_steps(context)
        return TemplateContext(
            context.plan,
            "trees",
            options=self._options,
            features=steps.features,
            numeric_features=steps.numeric_features,
            categorical_features=steps.categorical_features,
            **inputs,
        )


def _find_rare_levels(sql: TemplateContext) -> str:
    """Return a table of the categorical levels associated with a rare label or target outliers."""
    levels = sql.materialize("rare_levels", "create_rare_levels")
    with sql.plan.run_if(sql.render_query("has_rare_groups")):
        sql.recompute("rare_levels", "find_rare_levels")
    return levels


def _refine_bin_edges(sql: TemplateContext) -> None:
    """Add bin edges that separate a rare label or target outliers from the rest of their bin."""
    with sql.plan.run_if(sql.render_query("has_rare_groups")):
        sql.materialize("regions", "find_rare_group_bins")
        with sql.plan.run_if(sql.render_query("has_rare_group_bins")):
            sql.recompute("edges", "refine_bin_edges")
