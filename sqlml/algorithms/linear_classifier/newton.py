"""Newton's method for linear classifiers, as sql/linear_classifier/newton.sql describes."""

from dataclasses import replace

from sqlml.algorithms.linear_algebra import NormalEquations
from sqlml.algorithms.linear_classifier.objectives import Objective
from sqlml.engines.templates import mark_dynamic_sql, render_dynamic_choice
from sqlml.plans.plan import Query
from sqlml.plans.template_context import TemplateContext


class NewtonSolver:
    """Fits the coefficients in the table `state`, warm-starting each fit from the previous fit."""

    def __init__(
        self, templates: TemplateContext, equations: NormalEquations, objective: Objective
    ) -> None:
        self._templates = templates
        self._equations = equations
        self._objective = objective
        self._is_first_fit = True
        templates.materialize("quasi_separated", "declare_quasi_separated_features")
        templates.materialize("smoothing", "disable_smoothing")

    def fit_table(self, encoded: str, is_holdout_fit: bool = False) -> None:
        """Fit the coefficients to the table `encoded`, which may be a sample of the source."""
        self._fit_rows(encoded, encoded, is_holdout_fit)

    def fit_source(self, encoded_source: Query, encoded_holdout: str | None = None) -> None:
        """If the source is sampled, fit all of its rows that are not in `encoded_holdout`."""
        templates = self._templates.derive_context(encoded_source=encoded_source)
        with templates.plan.run_if(templates.render_query("is_sampled")):
            query = templates.materialize("source_query", "render_source_query")
            rows: Query | str = mark_dynamic_sql(f"SELECT relation FROM {query}")
            if encoded_holdout:
                rows = templates.render_query("cancel_holdout_rows", source_rows=rows)
            self._fit_rows(rows, None, bool(encoded_holdout))

    def _fit_rows(self, rows: Query | str, table: str | None, is_holdout_fit: bool) -> None:
        """Fit the coefficients to `rows`. `table` is None if `rows` reads the source directly."""
        plan, is_penalized = self._templates.plan, self._objective.is_penalized
        templates = self._templates.derive_context(
            "newton_",
            rows=rows,
            encoded_rows=table,
            is_holdout_fit=is_holdout_fit,
            is_parallel=not table,
        )
        can_converge = is_holdout_fit and not table
        if not is_penalized and not self._is_first_fit:
            templates.recompute("smoothing", "disable_smoothing")
        if not is_penalized and not can_converge:
            with plan.run_if(templates.render_query("has_indicator_terms")):
                templates.recompute("quasi_separated", "find_quasi_separated_features")
        if self._is_first_fit:
            initial_state = templates.render_query("initialize_state", warm_start=None)
            state = self._templates.materialize("state", initial_state)
            templates, self._is_first_fit = templates.derive_context("newton_", state=state), False
        else:
            templates.recompute("state", "initialize_state", warm_start=templates["state"])
        if can_converge and not self._objective.l1:
            self._take_quasi_newton_steps(templates, is_parallel=True, can_converge=True)
        with plan.repeat_while(templates.render_query("has_unfinished_problems")):
            self._take_steps(templates, is_parallel=not table)
            if not is_penalized:
                with plan.run_if(templates.render_query("needs_smoothing")):
                    templates.recompute("smoothing", "smooth_labels")
                    templates.recompute("state", "initialize_state", warm_start=None)

    def _take_steps(self, templates: TemplateContext, is_parallel: bool) -> None:
        with templates.iterate_while("has_unfinished_problems", is_parallel):
            if not self._objective.l1:
                self._take_quasi_newton_steps(templates, is_parallel)
            templates.materialize("cross_products", self._sum_derivatives(templates, True))
            tableau = templates.materialize("tableau", "build_tableau")
            solution = self._equations.solve_tableau(tableau)
            templates.recompute("state", "take_newton_step", solution=solution)

    def _take_quasi_newton_steps(
        self, templates: TemplateContext, is_parallel: bool, can_converge: bool = False
    ) -> None:
        with templates.iterate_while("can_reuse_inverse", is_parallel):
            gradient = templates.materialize("gradient", self._sum_derivatives(templates, False))
            templates.recompute(
                "state",
                "take_quasi_newton_step",
                cross_products=gradient,
                can_converge=can_converge,
            )

    def _sum_derivatives(self, templates: TemplateContext, has_hessian: bool) -> Query:
        """Return the gradient as cross-products, including the Hessian if `has_hessian` is true."""
        equations = self._equations
        if not has_hessian:
            groups = f"(SELECT * FROM {equations.groups} WHERE a = b)"
            equations = replace(equations, is_weighted=False, groups=groups)
        templates = templates.derive_context(groups=equations.groups, has_hessian=has_hessian)
        rows = templates.render_query("build_working_rows")
        products = equations.sum_cross_products(rows, only_target=not has_hessian)
        condition = templates.render_query("has_few_levels", features=equations.features)
        filtered = templates.render_query("sum_filtered_products", working_rows=rows)
        choice = render_dynamic_choice(condition.sql, filtered.sql, products.sql)
        return Query(f"-- {products.title}.\n{choice}")
