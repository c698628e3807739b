"""The estimator of linear regression, which solves the normal equations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlml.algorithms.linear_regression.least_squares import LeastSquares
from sqlml.algorithms.linear_regression.options import LinearRegressionOptions
from sqlml.algorithms.supervised.estimator import SupervisedEstimator
from sqlml.algorithms.supervised.regression import NumericSet, measure_expression
from sqlml.algorithms.supervised.training_set import store_measurements
from sqlml.core.columns import DOUBLE, Column
from sqlml.data.sources import Source
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Plan, Query
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.feature import Feature
from sqlml.preprocessing.tabular.encoder import TabularEncoder, build_number_feature
from sqlml.preprocessing.tabular.steps import (
    FeatureSteps,
    TermLearner,
    select_weight_rows,
    store_terms,
)

# Above _SAMPLING_THRESHOLD rows, the residual tests use a sample of about _SAMPLE_ROWS.
_SAMPLING_THRESHOLD = 200_000
_SAMPLE_ROWS = 20_000


class LinearRegressionEstimator(SupervisedEstimator[NumericSet]):
    is_incremental = True
    is_inline = True
    detail_columns = (Column("lower", DOUBLE), Column("upper", DOUBLE))

    def __init__(self, options: LinearRegressionOptions, encoder: TabularEncoder) -> None:
        self._options = options
        self._encoder = encoder

    def fit(self, context: TrainingContext, data: NumericSet) -> None:
        plan, options = context.plan, self._options
        features, by = self._split_inputs(context)
        steps = FeatureSteps(plan, [self._build_target(data.source), *features])
        templates = self._create_templates(plan, by=by, row_counts=data.row_counts)

        examples = self._select_examples(context, data.source)
        if options.weight or options.log_target:
            templates.check("check_weights_and_target", rows=data.examples)
        encoding = replace(self._encoder.encoding, degree=options.degree)
        learner = TermLearner(steps, examples, data.row_counts, encoding)
        if options.allows_single_pass and not plan.update:
            solver = self._sum_in_single_pass(context, templates, learner, examples)
        else:
            terms = learner.create_terms(learner.profile_numbers(examples))
            solver = self._create_solver(context, templates.derive_context(terms=terms))
            solver.create_groups(examples)
            products = solver.sum_cross_products(self._select_examples(context, data.new_source))
            if plan.update:
                products = solver.templates.render_query(
                    "add_stored_cross_products",
                    new_products=products,
                    base_version_id=plan.update.base_version_id,
                )
            solver.templates.materialize("cross_products", products)
        templates = solver.templates
        templates.check("check_overflow")
        if data.split:
            self._measure_holdout(context, data, solver, examples)

        solver.solve_equations()
        if by:
            solver.check_group_precision(examples)
        templates.materialize("errors", "compute_residual_ss")
        if not options.is_penalized:
            solver.refine_solution(examples)

        sample = steps.render_sampling_clause(data.row_counts, _SAMPLE_ROWS, _SAMPLING_THRESHOLD)
        solver.compute_statistics(self._select_examples(context, data.source, "" if by else sample))
        store_terms(plan, templates["terms"])
        solver.store_model(plan)
        templates.warn("warn_dropped_terms")
        if by and not options.is_penalized:
            templates.warn("warn_underdetermined_groups")

    def _sum_in_single_pass(
        self,
        context: TrainingContext,
        templates: TemplateContext,
        learner: TermLearner,
        examples: Query,
    ) -> LeastSquares:
        """Create the terms and their cross-products, by the steps of single_pass.sql."""
        plan, templates = context.plan, templates.derive_context(examples=examples)
        profile = learner.profile_numbers(templates.render_query("select_first_rows"))
        templates = templates.derive_context(profile=profile)
        with plan.run_if(templates.render_query("has_incomplete_sample")):
            learner.profile_numbers(examples)
        terms = learner.create_terms(templates.render_query("extrapolate_profile"))
        templates = templates.derive_context(terms=terms)
        solver = self._create_solver(context, templates)
        solver.create_groups(examples)
        numbers = self._encoder.create_steps(context).numeric_features
        complete_rows = templates.render_query("select_complete_rows", numeric_features=numbers)
        templates.materialize("cross_products", solver.sum_cross_products(complete_rows))
        with plan.run_if(templates.render_query("is_profile_sampled")):
            with plan.run_if(templates.render_query("has_incomplete_rows")):
                learner.list_terms(learner.profile_numbers(examples))
                templates.recompute("cross_products", solver.sum_cross_products(examples))
            templates.recompute("terms", "update_means")
        return solver

    def _build_target(self, source: Source) -> Feature:
        options = self._options
        if options.log_target:
            return Feature(0, Column(f"ln({options.target})", DOUBLE))
        return build_number_feature(source, options.target, options.rejects_invalid_numbers)

    def _select_examples(self, context: TrainingContext, source: Source, sample: str = "") -> Query:
        rows = self._encoder.select_examples(context, source, sample)
        return self._create_templates(context.plan).render_query("select_examples", rows=rows)

    def _measure_holdout(
        self, context: TrainingContext, data: NumericSet, solver: LeastSquares, examples: Query
    ) -> None:
        """Subtract the holdout's cross-products, fit a model, and store its holdout metrics."""
        plan = context.plan
        fingerprinted = self._encoder.create_fingerprinter(context, examples)(examples)
        columns = self._encoder.select_training_columns(context, data.source).columns
        rows = data.split_holdout(fingerprinted, [*columns, "x_0"]).rows
        with plan.run_if(solver.templates.render_query("can_measure_holdout", holdout_rows=rows)):
            products = solver.equations.subtract_cross_products(
                solver.templates["cross_products"], solver.sum_cross_products(rows)
            )
            table = plan.materialize("training_products", products)
            templates = solver.templates.derive_context("holdout_", cross_products=table)
            holdout_solver = replace(solver, templates=templates)
            holdout_solver.solve_equations()
            fitted = holdout_solver.render_fitted_value()
            prediction = templates.render_query("render_prediction", fitted=fitted).sql
            store_measurements(plan, measure_expression(plan, rows, prediction, "holdout"))

    def render_full_training_reason(self, context: ModelContext) -> str:
        templates = self._create_templates(context.plan, terms=context.select_stored("_terms"))
        return str(templates.render_query("find_full_training_reason"))

    def render_inline_prediction(
        self, context: ModelContext, inputs: Sequence[Column] | None
    ) -> str:
        terms, groups = map(context.select_stored, ("_terms", "_regressions"))
        templates = self._create_templates(context.plan, terms=terms, groups=groups)
        fitted = self._create_solver(context, templates).render_fitted_value(
            select_weight_rows("_coefficients", "group_id", context.version_id),
            self._encoder.map_features_to_inputs(context, inputs),
        )
        return templates.render_query("render_prediction", fitted=fitted).sql

    def score_single_row(self, context: ModelContext) -> Query:
        return self._render_for_one_row(context, "predict_with_interval")

    def explain_single_row(self, context: ModelContext, scores: Query) -> Query:
        return self._render_for_one_row(context, "explain_prediction")

    def select_group_levels(self, context: ModelContext) -> str | None:
        feature_id = len(context.signature.arguments)
        groups = f"{context.select_stored('_regressions')} AS fits WHERE group_id > 0"
        return self._options.by and f"SELECT {feature_id}, label, row_count FROM {groups}"

    def select_parameters(self, context: ModelContext) -> Query:
        templates = self._create_templates(context.plan, version_id=context.version_id)
        return templates.render_query("select_parameters")

    def select_summary(self, plan: Plan, model: str, version: int) -> Mapping[str, Query]:
        templates = self._create_templates(plan, model=model, version=version)
        return {name: templates.render_query(f"show_{name}") for name in ("fit", "coefficients")}

    def _render_for_one_row(self, context: ModelContext, statement: str) -> Query:
        plan, (features, by) = context.plan, self._split_inputs(context)
        terms = context.select_stored("_terms")
        templates = self._create_templates(
            plan,
            by=by,
            version_id=context.version_id,
            fits=context.select_stored("_regressions"),
            coefficients=context.select_stored("_coefficients"),
            term_values=FeatureSteps(plan, features).select_term_values(terms),
        )
        input_terms = templates.render_query("select_input_terms")
        return templates.render_query(statement, input_terms=input_terms)

    def _split_inputs(self, context: ModelContext) -> tuple[list[Feature], Feature | None]:
        """Return the model's features, and the grouping column of the option `by` or None."""
        inputs = self._encoder.list_features(context.signature)
        return (inputs[:-1], inputs[-1]) if self._options.by else (inputs, None)

    def _create_solver(self, context: ModelContext, templates: TemplateContext) -> LeastSquares:
        return LeastSquares(templates, self._options, *self._split_inputs(context))

    def _create_templates(self, plan: Plan, **inputs: object) -> TemplateContext:
        return TemplateContext(plan, "linear_regression", options=self._options, **inputs)
