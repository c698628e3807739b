"""The steps of naive Bayes on features, from the files sql/naive_bayes/*_tabular.sql."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sqlml.algorithms.naive_bayes.options import NaiveBayesOptions
from sqlml.core.columns import Column
from sqlml.plans.context import ModelContext
from sqlml.plans.plan import Query, TrainingPlan
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.feature import Feature
from sqlml.preprocessing.options import MAX_TERMS
from sqlml.preprocessing.tabular.steps import Encoding, FeatureSteps, store_terms


@dataclass(frozen=True)
class ColumnCounts:
    """The model's sufficient statistics, which support adding and subtracting rows."""

    moments: str | None = None  # A table of (feature_id, label_id, row_count, mean, variance).
    level_counts: str | None = None  # A table of (feature_id, level, label_id, row_count).
    bounds: str | None = None  # A one-row table of the arrays (lowest, highest), if `clip` is set.


@dataclass(frozen=True)
class ColumnWeights:
    """The term and likelihood relations from which a row's features are scored."""

    terms: str
    likelihoods: str


class ColumnSteps:
    def __init__(
        self, context: ModelContext, options: NaiveBayesOptions, features: Sequence[Feature]
    ) -> None:
        self._context = context
        self._options = options
        self._steps = steps = FeatureSteps(context.plan, features)
        self._templates = TemplateContext(
            context.plan,
            "naive_bayes",
            features=features,
            numbers=steps.numeric_features,
            categories=steps.categorical_features,
            alpha=options.alpha,
            var_smoothing=options.var_smoothing,
            max_levels=options.max_levels,
        )

    def compute_statistics(self, plan: TrainingPlan, rows: Query, labels: str) -> ColumnCounts:
        """Compute the sufficient statistics of `rows`, plus those of any base version of `plan`."""
        templates = self._templates.derive_context(labels=labels)
        templates.check("check_model_size")
        counts = self._compute_moments(rows) if self._steps.numeric_features else ColumnCounts()
        if self._steps.categorical_features:
            level_counts = templates.materialize("level_counts", "count_levels", rows=rows)
            counts = replace(counts, level_counts=level_counts)
        if not plan.update:
            return counts
        base = replace(self._context, version_id=plan.update.base_version_id)
        templates = templates.derive_context(
            old_labels=base.select_stored("_labels"), **vars(select_stored_weights(base))
        )
        moments = templates.render_query("select_stored_counts", kind="number")
        levels = templates.render_query("select_stored_counts", kind="level")
        return self._add_counts("all_", counts, +1, moments, levels)

    def fit_remaining_rows(
        self, counts: ColumnCounts, rows: Query, excluded: str, labels: str
    ) -> ColumnWeights:
        """Return the weights fitted to `rows` minus `excluded`, usually by subtracting counts."""
        templates, prefix = self._templates, "remaining_"
        moments = templates.render_query("compute_moments", rows=excluded)
        levels = templates.render_query("count_levels", rows=excluded)
        if counts.bounds:  # The clip bounds must be recomputed from the remaining rows.
            remaining_rows = templates.derive_context(prefix).materialize(
                "rows", "select_remaining_rows", rows=rows, excluded=excluded
            )
            recomputed = self._compute_moments(remaining_rows, prefix)
            remaining = self._add_counts(prefix, replace(counts, moments=None), -1, moments, levels)
            remaining = replace(recomputed, level_counts=remaining.level_counts)
        else:
            remaining = self._add_counts(prefix, counts, -1, moments, levels)
            if counts.moments and remaining.moments:
                self._restore_precision(remaining.moments, counts.moments, rows, excluded)
        return self._compute_weights(prefix, remaining, labels)

    def store_model(self, plan: TrainingPlan, counts: ColumnCounts, labels: str) -> None:
        steps, weights = self._steps, self._compute_weights("", counts, labels)
        steps.check_term_count(weights.terms, MAX_TERMS)
        if steps.categorical_features:
            steps.warn_merged_levels(weights.terms, self._options.max_levels)
        store_terms(plan, weights.terms)
        plan.store("_likelihoods", weights.likelihoods, key="term_id")

    def select_score_expressions(
        self, weights: ColumnWeights, inputs: Mapping[Feature, Column] | None
    ) -> Query:
        templates = self._templates.derive_context(inputs=inputs, **vars(weights))
        linear_weights = templates.render_query("select_linear_weights")
        linear_scores = self._steps.render_scores(weights.terms, linear_weights, inputs)
        if not self._steps.numeric_features:
            return linear_scores
        return templates.render_query("render_feature_scores", linear_scores=linear_scores)

    def select_feature_evidence(self) -> Query:
        """Return the contribution of each table function input to each label's score."""
        weights = select_stored_weights(self._context)
        return self._templates.render_query(
            "select_feature_evidence",
            term_values=self._steps.select_term_values(weights.terms),
            likelihoods=weights.likelihoods,
        )

    def _compute_moments(self, rows: Query | str, prefix: str = "") -> ColumnCounts:
        templates, bounds = self._templates.derive_context(prefix, rows=rows), None
        if self._options.clip:
            percentiles = self._steps.select_bounds(rows, clip=self._options.clip)
            bounds = templates.materialize("bounds", "select_clip_bounds", percentiles=percentiles)
        moments = templates.materialize("moments", "compute_moments", detects_constants=False)
        with templates.plan.run_if(templates.render_query("find_possible_constant")):
            templates.recompute("moments", "compute_moments")
        return ColumnCounts(moments, bounds=bounds)

    def _add_counts(
        self, prefix: str, counts: ColumnCounts, sign: int, moments: Query, levels: Query
    ) -> ColumnCounts:
        templates = self._templates.derive_context(prefix, sign=sign, **vars(counts))
        return ColumnCounts(
            counts.moments and templates.materialize("moments", "add_moments", others=moments),
            counts.level_counts
            and templates.materialize("level_counts", "add_level_counts", others=levels),
            counts.bounds,
        )

    def _restore_precision(
        self, moments: str, all_moments: str, rows: Query, excluded: str
    ) -> None:
        """Recompute the `moments` that lost their precision when `excluded` was subtracted.

        Subtracting an extreme outlier from a variance leaves only rounding error.
        """
        templates = self._templates.derive_context(moments=moments)
        imprecise = templates.render_query("find_imprecise_labels", all_moments=all_moments)
        with templates.plan.run_if(imprecise):
            templates.materialize("only_labels", imprecise)
            remaining = templates.render_query(
                "select_remaining_rows", rows=rows, excluded=excluded
            )
            recomputed = templates.render_query("compute_moments", rows=remaining)
            templates.recompute("moments", "replace_moments", recomputed=recomputed)

    def _compute_weights(self, prefix: str, counts: ColumnCounts, labels: str) -> ColumnWeights:
        options, steps = self._options, self._steps
        templates = self._templates.derive_context(prefix, labels=labels, **vars(counts))
        encoding = Encoding(False, options.clip, options.max_levels, with_indicators=False)
        listed = steps.list_terms(
            profile=counts.moments and templates.render_query("profile_numbers"),
            levels=counts.level_counts and templates.render_query("rank_all_levels"),
            row_counts=templates.materialize("size", "count_rows"),
            encoding=encoding,
        )
        terms = templates.materialize("terms", "list_uncentered_terms", terms=listed)
        steps.check_level_bytes(terms)
        likelihoods = templates.materialize(
            "likelihoods",
            "collect_likelihoods",
            normals=steps.numeric_features and templates.render_query("fit_normal_distributions"),
            level_probabilities=steps.categorical_features
            and templates.render_query("compute_level_probabilities"),
            with_prior=not options.text,
        )
        return ColumnWeights(terms, likelihoods)


def select_stored_weights(context: ModelContext) -> ColumnWeights:
    return ColumnWeights(context.select_stored("_terms"), context.select_stored("_likelihoods"))
