"""The steps of a least-squares fit: sum the cross-products, solve them, and test the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlml.algorithms import distributions
from sqlml.algorithms.linear_algebra import TARGET, NormalEquations
from sqlml.algorithms.linear_regression.options import LinearRegressionOptions
from sqlml.core.columns import Column
from sqlml.engines.templates import mark_dynamic_sql
from sqlml.plans.plan import Query, TrainingPlan
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.feature import Feature
from sqlml.preprocessing.raw_columns import check_keys
from sqlml.preprocessing.tabular.steps import FeatureSteps

_MAX_MATRIX_ENTRIES = 30_000_000  # The limit on the entries of X'X, summed over all groups.


@dataclass(frozen=True)
class LeastSquares:
    templates: TemplateContext  # The context must define the table `terms`.
    options: LinearRegressionOptions
    features: Sequence[Feature]
    by: Feature | None

    @property
    def equations(self) -> NormalEquations:
        return NormalEquations(
            self.templates.plan,
            self.features,
            self.templates["terms"],
            is_weighted=bool(self.options.weight),
            is_grouped=self.by is not None,
            degree=self.options.degree,
            l1=self.options.l1,
        )

    def create_groups(self, examples: Query) -> None:
        """Create the table `groups`, with a row for each model to fit."""
        templates, by = self.templates, self.by
        levels = by and FeatureSteps(templates.plan, [by]).render_query(
            "count_levels",
            examples=examples,
            row_counts=templates["row_counts"],
            max_levels=_MAX_MATRIX_ENTRIES,
            preferred_levels=None,
        )
        groups = templates.materialize("groups", "select_groups", levels=levels)
        if by:
            check_keys(templates.plan, groups, "label", by.argument.name)
            templates.check("check_group_count", max_entries=_MAX_MATRIX_ENTRIES)

    def sum_cross_products(self, examples: Query | str) -> Query:
        return self.equations.sum_cross_products(self._assign_groups(examples))

    def solve_equations(self) -> None:
        """Create the tables `moments` and `solution` from the table `cross_products`."""
        self.templates.materialize("moments", "compute_moments")
        tableau = self.templates.materialize("tableau", "build_tableau")
        self.templates.materialize("solution", self.equations.solve_tableau(tableau))

    def check_group_precision(self, examples: Query) -> None:
        """Fail if a numeric feature's variance within a group is lost to rounding error."""
        templates = self.templates
        steps = FeatureSteps(templates.plan, [TARGET, *self.features])
        constant_terms = templates.render_query("select_constant_terms")
        with templates.plan.run_if(constant_terms):
            templates.materialize(
                "varying_features",
                "find_varying_features",
                numeric_features=steps.numeric_features,
                examples=self._assign_groups(examples),
            )
            templates.check("check_constant_terms", constant_terms=constant_terms)

    def refine_solution(self, examples: Query) -> None:
        """Apply one round of iterative refinement, if the solution has lost precision."""
        templates = self.templates
        with templates.plan.run_if(templates.render_query("needs_refinement")):
            residuals = self._assign_groups(self._compute_residuals(examples))
            products = self.equations.sum_cross_products(residuals, only_target=True)
            templates.materialize("residual_products", products)
            templates.materialize("corrections", "compute_corrections")
            templates.recompute("solution", "correct_solution")
            templates.recompute("errors", "correct_residual_ss")

    def compute_statistics(self, sample: Query) -> None:
        """Compute standard errors and p-values. The residual tests use the rows of `sample`."""
        templates = self.templates
        weights = templates.materialize("weights", "compute_weights")
        residuals = self._compute_residuals(self._assign_groups(sample), weights)
        moments = templates.render_query("compute_residual_moments", residuals=residuals)
        templates.materialize("fits", "summarize_fits", residual_moments=moments)
        templates.materialize("expansions", self.equations.expand_centered_terms())
        templates.materialize("estimates", "compute_estimates")
        tests = templates.render_query("list_f_tests")
        tails = distributions.compute_f_tail(templates.plan, tests, "group_id, test_id")
        templates.materialize("tails", tails)

    def store_model(self, plan: TrainingPlan) -> None:
        templates, confidence = self.templates, self.options.confidence
        degrees_of_freedom = templates.render_query("select_degrees_of_freedom")
        critical_values = distributions.compute_critical_t(plan, degrees_of_freedom, confidence)
        fits = templates.render_query("add_fit_p_values", critical_values=critical_values)
        coefficients = templates.render_query("add_coefficient_p_values")
        plan.store("_expansions", templates["expansions"], columns="term_id, part_id, factor")
        plan.store("_cross_products", templates["cross_products"])
        plan.store("_regressions", fits)
        plan.store("_coefficients", coefficients, key="group_id")

    def render_fitted_value(
        self, weights: Query | str | None = None, inputs: Mapping[Feature, Column] | None = None
    ) -> str:
        """Return SQL for the fitted value of `inputs`, or of x_1, x_2, ... if `inputs` is None.

        If `weights` is None, the weights are computed from the table `solution`.
        """
        templates = self.templates
        steps = FeatureSteps(templates.plan, self.features)
        weights = weights or templates.render_query("compute_weights")
        terms, groups = templates["terms"], templates["groups"]
        scores = steps.render_scores(terms, weights, inputs, self.by, groups)
        return mark_dynamic_sql(f"SELECT score FROM {scores} AS scores")

    def _compute_residuals(self, examples: Query | str, weights: str | None = None) -> Query:
        fitted = self.render_fitted_value(weights)
        return self.templates.render_query("compute_residuals", examples=examples, fitted=fitted)

    def _assign_groups(self, examples: Query | str) -> Query | str:
        if not self.by:
            return examples
        return self.templates.render_query("assign_groups", examples=examples)
