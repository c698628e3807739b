"""Isotonic calibration and the threshold. Their SQL is in isotonic.sql and decision.sql."""

from collections.abc import Sequence

from sqlml.algorithms.supervised.options import ClassifierOptions
from sqlml.core.columns import Column
from sqlml.plans.context import ModelContext
from sqlml.plans.plan import Query, TrainingPlan
from sqlml.plans.template_context import TemplateContext

PART_COUNT = 5

_PREFIX = "decide_"


class DecisionSteps:
    """The plan steps that fit and apply isotonic calibration and the decision threshold.

    A fit consists of a calibration and a cut point. Fit 0 uses the whole holdout and is stored. Fit
    n excludes fold n of the holdout.
    """

    def __init__(self, context: ModelContext, options: ClassifierOptions, labels: str) -> None:
        self._options = options
        self._templates = TemplateContext(
            context.plan,
            "common/classification",
            options=options,
            labels=labels,
            version_id=context.version_id,
            part_count=PART_COUNT,
            decisions=select_stored_fit(context, "_decisions"),
            segments=select_stored_fit(context, "_calibrations"),
        )

    def check_labels(self) -> None:
        options = self._options
        if options.positive is not None or options.threshold is not None:
            self._templates.check("check_decision_labels", target=options.target)
        if options.positive is None and options.threshold is not None:
            self._templates.warn("warn_frequent_positive_label")

    def store_default_decision(self, plan: TrainingPlan, unless_rows: str | None = None) -> None:
        """Store the decision rule that the options specify, unless `unless_rows` has rows."""
        templates = self._templates.derive_context(
            evidence_counts=None, segments=None, scaling=None
        )
        _store_decision(plan, templates, templates.render_query("compute_cut_points"), unless_rows)

    def assign_parts(self, holdout_rows: str, scores: Query) -> Query:
        return self._templates.render_query(
            "assign_parts", holdout_rows=holdout_rows, scores=scores
        )

    def fit_holdout(self, plan: TrainingPlan, holdout_rows: str, scores: Query) -> Query:
        """Fit the decision rule to `holdout_rows`, store it, and return the adjusted `scores`.

        Each fold of the holdout is adjusted with parameters that are fitted to the other folds.
        """
        templates = self._templates.derive_context(_PREFIX, segments=None, scaling=None)
        rows = templates.materialize("rows", self.assign_parts(holdout_rows, scores))
        templates.materialize("evidence_counts", "count_evidence")
        if self._options.is_isotonic:
            segments = templates.materialize("segments", "fit_isotonic_segments")
            templates.materialize("gaps", "select_score_gaps")
            templates.materialize("scaling", "fit_multiclass_scaling")
            first_fit = f"(SELECT * FROM {segments} WHERE fit = 0)"
            plan.store("_calibrations", first_fit, columns="start, stop, intercept, slope")
        _store_decision(
            plan, templates, templates.materialize("decisions", "compute_cut_points"), None
        )
        templates.warn("report_decision")
        return templates.render_query("adjust_batch_scores", scores=rows, fit="scores.part")

    def adjust_batch_scores(self, scores: Query) -> Query:
        return self._templates.render_query("adjust_batch_scores", scores=scores, fit="0")

    def adjust_row_scores(self, scores: Query, details: Sequence[Column]) -> Query:
        return self._templates.render_query("adjust_row_scores", scores=scores, details=details)

    def shift_score_expressions(self, scores: Query, cut: Query | str) -> Query:
        return self._templates.render_query("shift_score_expressions", scores=scores, decisions=cut)

    def align_explanation(
        self, explanation: Query, ranking: Query, columns: Sequence[Column]
    ) -> Query:
        """Reverse `explanation` if the first label of `ranking` does not have the higher score."""
        return self._templates.render_query(
            "reverse_explanation", explanation=explanation, ranking=ranking, columns=columns
        )


def select_stored_fit(context: ModelContext, table: str) -> str:
    return f"(SELECT 0 AS fit, stored.* FROM {context.select_stored(table)} AS stored)"


def _store_decision(
    plan: TrainingPlan, templates: TemplateContext, decisions: Query | str, unless_rows: str | None
) -> None:
    decision = templates.render_query(
        "select_decision_to_store", decisions=decisions, unless_rows=unless_rows
    )
    plan.store("_decisions", decision, columns="positive_id, threshold, cut, scale, sharpness")
