"""Builds and solves normal equations, for least squares and for each step of Newton's method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sqlml.core.columns import DOUBLE, Column
from sqlml.plans.plan import Plan, Query
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.feature import Feature
from sqlml.preprocessing.tabular.steps import FeatureSteps

TARGET = Feature(0, Column("target", DOUBLE))

_FIXED_TERM_COUNT = 2  # Every model has a target term and an intercept term.
# PostgreSQL allows 1,664 columns in a SELECT, and 55 terms make 1,540 pairs.
_MAX_PAIRED_TERMS = 55


@dataclass(frozen=True)
class NormalEquations:
    plan: Plan
    features: Sequence[Feature]
    terms: str
    is_weighted: bool  # whether the examples have the column `weight`
    is_grouped: bool  # whether the examples have the column `group_id`
    degree: int = 1
    l1: float = 0.0
    groups: str | None = None  # optional table of groups, used to skip GROUP BY if it has one row
    is_encoded: bool = False  # whether the examples have each t_<term_id>, and levels as term_ids

    def sum_cross_products(self, examples: Query | str, only_target: bool = False) -> Query:
        """Return (group_id, i, j, value). With `only_target`, return only the entries (0, j).

        With `only_target` or `is_encoded`, `examples` must supply term 0 as the column t_0.
        """
        steps = FeatureSteps(self.plan, [TARGET, *self.features])
        design = examples if self.is_encoded else self._select_design(steps, examples, only_target)
        templates = self._create_templates(design=design, categories=steps.categorical_features)
        if only_target:
            return templates.render_query("sum_target_products")
        number_count = len(steps.numeric_features) - 1
        stripe_count = self._count_stripes(number_count)
        parts = [templates.render_query("sum_numeric_products", stripe_count=stripe_count)]
        # Each numeric feature has a term per power, and at most one missing-value indicator.
        max_term_count = _FIXED_TERM_COUNT + (self.degree + 1) * number_count
        if max_term_count > _MAX_PAIRED_TERMS:
            parts.append(templates.render_query("sum_overflow_products"))
        if steps.categorical_features:
            parts.append(templates.render_query("sum_level_products"))
        return templates.render_query("combine_cross_products", parts=parts)

    def subtract_cross_products(self, total: Query | str, holdout: Query) -> Query:
        templates = self._create_templates(total=total, holdout=holdout)
        return templates.render_query("subtract_cross_products")

    def solve_tableau(self, tableau: str) -> Query:
        """Sweep `tableau`, and return (group_id, term_id, is_fitted, coefficient, inverse)."""
        is_batched = not self.plan.dialect.has_fast_recursion
        templates = self._create_templates(tableau=tableau, is_batched=is_batched)
        swept = templates.render_query("sweep_tableau")
        if not is_batched:
            return templates.render_query("select_solution", tableau=swept)
        with templates.iterate_while("has_unsolved_systems"):
            templates.recompute("tableau", swept, is_large=True)
        return templates.render_query("select_solution")

    def expand_centered_terms(self) -> Query:
        return self._create_templates().render_query("expand_centered_terms")

    def _select_design(self, steps: FeatureSteps, examples: Query | str, has_target: bool) -> Query:
        """Return `examples` with a column t_<term_id> for each term that is not a level."""
        condition = "kind NOT IN ('level', 'other')" + (" AND term_id > 0" if has_target else "")
        optional = {"weight": self.is_weighted, "group_id": self.is_grouped, "t_0": has_target}
        columns = [category.column for category in steps.categorical_features]
        columns += [name for name, is_present in optional.items() if is_present]
        return steps.select_design_matrix(examples, self.terms, condition, columns)

    def _count_stripes(self, number_count: int) -> int:
        """Return the number of tiles along each side of X'X. Each tile is summed by one scan."""
        max_products = self.plan.dialect.limits.max_products_per_scan
        if self.is_weighted or self.is_grouped or not max_products:
            return 1
        term_count = min(_FIXED_TERM_COUNT + number_count, _MAX_PAIRED_TERMS)
        return math.ceil(term_count / math.sqrt(max_products))

    def _create_templates(self, **inputs: object) -> TemplateContext:
        fields = vars(self) | {"max_paired_terms": _MAX_PAIRED_TERMS}
        return TemplateContext(self.plan, "common/linear_algebra", **fields, **inputs)
