"""Renders the statements of sql/common/features for a list of features."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from sqlml.core.columns import DOUBLE, Column
from sqlml.data.sources import Source
from sqlml.plans.plan import Plan, Query, TrainingPlan, select_version_rows
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.feature import Feature
from sqlml.preprocessing.options import MAX_TERMS

FREE_TEXT_ADVICE = (
    "To learn from its words, give it as the option text of naive-bayes, logistic-regression, "
    "linear-svm or nearest-neighbors. Otherwise leave it out of features."
)

_STORED_TERM_COLUMNS = (
    "term_id, feature_id, feature, kind, power, level, term, row_count, "
    "fill, centre, deviation, lowest, highest"
)


@dataclass(frozen=True)
class Encoding:
    """The settings that determine how features are encoded as terms."""

    median: bool  # Whether a missing value is imputed with the median instead of the mean.
    clip: float
    max_levels: int
    degree: int = 1
    with_indicators: bool = True  # Whether to add missing-value indicator terms.
    with_deviation: bool = False
    max_terms: int = MAX_TERMS
    preferred_levels: str | None = None  # A table of (feature_id, level) to rank first.


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to read from a source, by their aliases."""

    source: Source
    columns: Mapping[str, Feature]
    required: Sequence[str] = ()  # The aliases that must have a valid number in a usable row.
    # `text_columns` maps an alias to a column that is read as text.
    text_columns: Mapping[str, Column] = field(default_factory=dict)


@dataclass(frozen=True)
class FeatureSteps:
    plan: Plan
    features: Sequence[Feature]

    @property
    def numeric_features(self) -> list[Feature]:
        return [feature for feature in self.features if not feature.is_category]

    @property
    def categorical_features(self) -> list[Feature]:
        return [feature for feature in self.features if feature.is_category]

    @property
    def features_by_column(self) -> dict[str, Feature]:
        return {feature.column: feature for feature in self.features}

    def create_templates(self, **inputs: object) -> TemplateContext:
        """Return a context of sql/common/features that has `inputs` and the feature lists."""
        return TemplateContext(
            self.plan,
            "common/features",
            features=self.features,
            numeric_features=self.numeric_features,
            categorical_features=self.categorical_features,
            **inputs,
        )

    def render_query(self, statement: str, /, **inputs: object) -> Query:
        return self.create_templates().render_query(statement, **inputs)

    def select_rows(self, selection: ColumnSelection, sampling_clause: str = "") -> Query:
        return self.render_query("select_rows", sampling_clause=sampling_clause, **vars(selection))

    def select_examples(self, selection: ColumnSelection, sampling_clause: str = "") -> Query:
        rows = self.select_rows(selection, sampling_clause)
        return self.render_query("select_examples", rows=rows)

    def render_sampling_clause(
        self, row_counts: str, sample_size: int | str, threshold: int | str
    ) -> str:
        """Return a clause that samples about `sample_size` rows if rows_used > `threshold`."""
        templates = self.create_templates(sample_size=sample_size, threshold=threshold)
        return templates.render_query("render_sampling_clause", row_counts=row_counts).sql

    def select_row_counts(self, rows: Query | str) -> Query:
        return self.render_query("count_rows", rows=rows)

    def count_rows(self, selection: ColumnSelection) -> str:
        """Return a table of (rows_used, rows_skipped). The plan fails if no row is usable."""
        names = [selection.columns[alias].argument.name for alias in selection.required]
        rows = self.select_rows(selection)
        return self.count_usable_rows(rows, selection.source, names, "number")

    def count_usable_rows(
        self, rows: Query, source: Source, required_names: Sequence[str], value_kind: str
    ) -> str:
        """Return a table of (rows_used, rows_skipped), counted by `rows.is_usable`.

        If no row is usable, the error message names `source`, `required_names` and `value_kind`.
        """
        row_counts = self.plan.materialize("row_counts", self.select_row_counts(rows))
        templates = self.create_templates(row_counts=row_counts, source_name=source.description)
        templates.check("check_rows", required_names=required_names, value_kind=value_kind)
        return row_counts

    def add_fingerprints(self, examples: Query) -> Query:
        return self.create_fingerprinter(examples)(examples)

    def create_fingerprinter(self, examples: Query) -> Callable[[Query], Query]:
        """Return a function that adds `row_fingerprint` to any subset of `examples`."""
        duplication = None
        if self.numeric_features and self.categorical_features:
            query = self.render_query("measure_duplication", examples=examples)
            duplication = self.plan.materialize("duplication", query)
        return lambda subset: self.render_query(
            "add_fingerprints", examples=subset, duplication=duplication
        )

    def learn_terms(self, examples: Query, row_counts: str, encoding: Encoding) -> str:
        """Add the statements of terms.sql to the plan, and return the name of the terms table."""
        learner = TermLearner(self, examples, row_counts, encoding)
        return learner.create_terms(learner.profile_numbers(examples))

    def select_bounds(self, examples: Query | str, clip: float) -> Query:
        return self.render_query("compute_bounds", examples=examples, clip=clip)

    def list_terms(self, encoding: Encoding, **tables: Query | str | None) -> Query:
        """Return the terms. `tables` are the `profile`, `levels` and `row_counts` of terms.sql."""
        return self.create_templates(**tables, **vars(encoding)).render_query("list_terms")

    def check_level_bytes(self, terms: str) -> None:
        if self.categorical_features:
            self.create_templates(terms=terms).check("check_level_bytes", advice=FREE_TEXT_ADVICE)

    def check_term_count(self, terms: str, max_terms: int) -> None:
        self.plan.check(self.render_query("check_term_count", terms=terms, max_terms=max_terms))

    def warn_merged_levels(self, terms: str, max_levels: int) -> None:
        self.plan.warn(self.render_query("warn_merged_levels", terms=terms, max_levels=max_levels))

    def select_design_matrix(
        self, examples: Query | str, terms: str, term_condition: str, kept_columns: Sequence[str]
    ) -> Query:
        """Return `kept_columns`, and a column for each term that meets `term_condition`."""
        templates = self.create_templates(term_condition=term_condition, kept_columns=kept_columns)
        return templates.render_query("select_design_matrix", examples=examples, terms=terms)

    def render_scores(
        self,
        terms: str,
        weights: Query | str,
        inputs: Mapping[Feature, Column] | None = None,
        group_feature: Feature | None = None,
        groups: str | None = None,
    ) -> Query:
        """Return the SQL text of each output's linear score.

        The expression reads `inputs`, or the columns of an example if `inputs` is None.
        """
        templates = self.create_templates(group_feature=group_feature, groups=groups)
        return templates.render_query("render_scores", terms=terms, weights=weights, inputs=inputs)

    def select_term_values(self, terms: str) -> Query:
        """Return each term's value for the inputs of a table function."""
        return self.render_query("select_term_values", terms=terms)

    def unpivot_numbers(self, rows: Query | str, with_predictions: bool = False) -> Query:
        return self.render_query("unpivot_numbers", rows=rows, with_predictions=with_predictions)

    def store_bins(self, plan: TrainingPlan, rows: Query | str, with_predictions: bool) -> None:
        """Store a histogram of each numeric feature, and optionally of a numeric `prediction`."""
        if self.numeric_features or with_predictions:
            values = self.unpivot_numbers(rows, with_predictions)
            plan.store("_bins", self.render_query("compute_bins", feature_values=values))

    def select_drift(
        self,
        rows: Query | str,
        terms: str,
        bins: str,
        prediction_type: str | None = None,
        group_levels: str | None = None,
    ) -> Query:
        """Return the features' drift rows, and the prediction's if `prediction_type` is set."""
        predicts_numbers = prediction_type == DOUBLE
        has_numbers = self.numeric_features or predicts_numbers
        return self.render_query(
            "count_drift_bins",
            rows=rows,
            terms=terms,
            bins=bins,
            group_levels=group_levels,
            feature_values=self.unpivot_numbers(rows, predicts_numbers) if has_numbers else None,
            predicts_levels=prediction_type not in (None, DOUBLE),
        )


class TermLearner:
    """Adds the statements of terms.sql to a plan. A repeated call recomputes its scratch table."""

    def __init__(
        self, steps: FeatureSteps, examples: Query, row_counts: str, encoding: Encoding
    ) -> None:
        self._steps, self._encoding = steps, encoding
        self._clipped_features = [
            feature
            for feature in steps.numeric_features
            if encoding.clip and feature.number and not feature.argument.is_boolean
        ]
        self._templates = steps.create_templates(
            examples=examples, row_counts=row_counts, bounds=None, levels=None, **vars(encoding)
        )
        self._tables: set[str] = set()

    def profile_numbers(self, rows: Query) -> str | None:
        """Return the table of numeric feature statistics for `rows`, or None if there are none."""
        if not self._steps.numeric_features:
            return None
        if clipped := self._clipped_features:
            self._assign_table("bounds", "compute_bounds", numeric_features=clipped)
        inputs = {"examples": rows, "clipped_features": clipped}
        self._assign_table("profile", "profile_numbers", is_exact=False, **inputs)
        with self._steps.plan.run_if(self._templates.render_query("is_profile_imprecise")):
            return self._assign_table("profile", "profile_numbers", is_exact=True, **inputs)

    def create_terms(self, profile: Query | str | None) -> str:
        """Count each categorical feature's levels, and return the name of the terms table."""
        if not self._steps.categorical_features:
            return self.list_terms(profile)
        self._assign_table("levels", "count_levels")
        terms = self.list_terms(profile)
        self._steps.warn_merged_levels(terms, self._encoding.max_levels)
        return terms

    def list_terms(self, profile: Query | str | None) -> str:
        """Compute the table of terms from `profile` and the levels that `create_terms` counted."""
        terms = self._assign_table("terms", "list_terms", profile=profile)
        if profile:
            with self._steps.plan.run_if(self._templates.render_query("is_large_table")):
                self._assign_table("terms", "remove_small_centers")
        self._steps.check_level_bytes(terms)
        self._steps.check_term_count(terms, self._encoding.max_terms)
        return terms

    def _assign_table(self, name: str, statement: str, **inputs: object) -> str:
        query = self._templates.render_query(statement, **inputs)
        if name in self._tables:
            self._templates.recompute(name, query)
        else:
            self._templates.materialize(name, query)
            self._tables.add(name)
        return self._templates[name]


def store_terms(plan: TrainingPlan, terms: str) -> None:
    plan.store("_terms", terms, columns=_STORED_TERM_COLUMNS, key="term_id")


def select_weight_rows(table: str, output_column: str, version_id: str) -> str:
    """Return a version's (output_id, term_id, weight), for `FeatureSteps.render_scores`."""
    rows = select_version_rows(table, version_id)
    return f"(SELECT {output_column} AS output_id, term_id, weight FROM {rows} AS stored)"
