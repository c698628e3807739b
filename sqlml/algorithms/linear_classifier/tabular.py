"""Linear classifiers on tabular features, fitted by Newton's method."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlml.algorithms.linear_algebra import NormalEquations
from sqlml.algorithms.linear_classifier.base import LinearEstimator
from sqlml.algorithms.linear_classifier.newton import NewtonSolver
from sqlml.algorithms.linear_classifier.objectives import Objective
from sqlml.algorithms.linear_classifier.options import LinearClassifierOptions
from sqlml.algorithms.supervised.estimator import score_by_expressions
from sqlml.algorithms.supervised.labeled_set import LabeledSet
from sqlml.core.columns import Column
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Plan, Query, TrainingPlan
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.tabular.encoder import TabularEncoder
from sqlml.preprocessing.tabular.steps import select_weight_rows, store_terms

# Newton's method can start on a sample of at most _SAMPLE_ROWS rows. Above _SAMPLING_THRESHOLD
# rows, sampling is always used, and the final fit uses LARGE_SOURCE_TOLERANCE.
_SAMPLING_THRESHOLD = 250_000
_SAMPLE_ROWS = 100_000
_MAX_SHARPNESS = 20


class TabularLinearEstimator(LinearEstimator):
    is_inline = True

    def __init__(
        self, options: LinearClassifierOptions, objective: Objective, encoder: TabularEncoder
    ) -> None:
        super().__init__(options, objective)
        self._encoder = encoder

    def fit(self, context: TrainingContext, data: LabeledSet) -> None:
        plan, objective, steps = context.plan, self._objective, self._encoder.create_steps(context)
        labeled = Query(f"SELECT * FROM {data.examples} AS examples WHERE label IS NOT NULL")
        encoding = replace(self._encoder.encoding, with_deviation=objective.is_penalized)
        templates = self._create_templates(
            plan,
            features=steps.features,
            terms=steps.learn_terms(labeled, data.row_counts, encoding),
            labels=data.labels,
            row_counts=data.row_counts,
        )
        self._materialize_classes(templates, data.labels)
        templates.materialize(
            "outputs", "select_outputs", scores_every_label=objective.is_one_vs_rest
        )
        templates.check("check_coefficient_count")
        templates.materialize("parameters", "list_parameters")
        label_pairs = templates.materialize("label_pairs", "list_label_pairs")
        equations = NormalEquations(
            plan,
            steps.features,
            templates["terms"],
            is_weighted=True,
            is_grouped=True,
            l1=objective.l1,
            groups=label_pairs,
            is_encoded=True,
        )
        sampling = templates.materialize(
            "sampling",
            "choose_sample_size",
            max_sample_rows=_SAMPLE_ROWS,
            large_row_count=_SAMPLING_THRESHOLD,
        )
        sample = steps.render_sampling_clause(
            sampling, "sample_size", f"(SELECT threshold FROM {sampling})"
        )
        encoded = templates.materialize("encoded", "encode_rows", examples=data.select_rows(sample))
        source = templates.render_query("encode_rows", examples=data.select_rows())
        solver = NewtonSolver(templates, equations, objective)
        if data.split:
            self._measure_holdout(context, data, templates, solver, source)
            with plan.run_if(templates.render_query("is_sampled", expected=False)):
                solver.fit_table(encoded)
        else:
            solver.fit_table(encoded)
        solver.fit_source(source)
        scores = templates.render_query("score_encoded_rows", rows=encoded)
        sharpness = objective.fit_score_scale(templates, scores, _MAX_SHARPNESS)
        expansions = equations.expand_centered_terms()
        templates.materialize("estimates", "compute_estimates", expansions=expansions)
        self._store_model(plan, templates, sharpness)

    def _measure_holdout(
        self,
        context: TrainingContext,
        data: LabeledSet,
        templates: TemplateContext,
        solver: NewtonSolver,
        source: Query,
    ) -> None:
        """Fit the rows outside the holdout, and store that model's metrics on the holdout."""
        plan, holdout = context.plan, data.split_holdout()
        encoded_holdout = templates.materialize(
            "encoded_holdout", "encode_rows", examples=holdout.rows
        )
        training_rows = templates.materialize("encoded_training", "exclude_holdout_rows")
        solver.fit_table(training_rows, is_holdout_fit=True)
        with plan.run_if(templates.render_query("has_holdout_rows", holdout_rows=holdout.rows)):
            solver.fit_source(source, encoded_holdout)
            scores = templates.render_query("score_encoded_rows", rows=training_rows)
            split = templates.derive_context("split_")
            sharpness = self._objective.fit_score_scale(split, scores, _MAX_SHARPNESS)
            weights = templates.render_query("compute_weights", sharpness=sharpness)
            expressions = self._encoder.create_steps(context).render_scores(
                templates["terms"], weights
            )
            data.store_metrics(holdout, score_by_expressions(context, holdout.rows, expressions))

    def _store_model(self, plan: TrainingPlan, templates: TemplateContext, sharpness: str) -> None:
        tails = self._objective.compute_p_values(templates)
        store_terms(plan, templates["terms"])
        weights = templates.render_query("compute_weights", sharpness=sharpness)
        coefficients = templates.render_query("combine_coefficients", weights=weights, tails=tails)
        plan.store("_logits", coefficients, key="term_id")
        self._store_fit_summary(plan, templates["state"], sharpness, self._objective.critical_z)

    def select_score_expressions(
        self, context: ModelContext, inputs: Sequence[Column] | None
    ) -> Query:
        return self._encoder.create_steps(context).render_scores(
            context.select_stored("_terms"),
            select_weight_rows("_logits", "label_id", context.version_id),
            self._encoder.map_features_to_inputs(context, inputs),
        )

    def score_single_row(self, context: ModelContext) -> Query:
        return self._create_row_templates(context).render_query("score_row")

    def explain_single_row(self, context: ModelContext, scores: Query) -> Query:
        # Calibration keeps the order of a linear classifier's labels, so `scores` is not needed.
        labels = context.select_stored("_labels")
        return self._create_row_templates(context).render_query("explain_row", labels=labels)

    def select_parameters(self, context: ModelContext) -> Query:
        statement = "linear_regression/select_parameters"
        return context.plan.render_query(statement, version_id=context.version_id)

    def select_summary(self, plan: Plan, model: str, version: int) -> Mapping[str, Query]:
        heading = self._objective.summary_heading
        templates = self._create_templates(plan, model=model, version=version)
        return {heading: templates.render_query(f"show_{heading}")}

    def _create_row_templates(self, context: ModelContext) -> TemplateContext:
        steps = self._encoder.create_steps(context)
        templates = self._create_templates(
            context.plan,
            term_values=steps.select_term_values(context.select_stored("_terms")),
            logits=context.select_stored("_logits"),
        )
        return templates.derive_context(input_terms=templates.render_query("select_input_terms"))
