"""Converts a classifier's raw scores to calibrated probabilities, labels and metrics."""

from collections.abc import Callable
from typing import Any

from sqlml.algorithms.functions import TableFunction
from sqlml.algorithms.supervised.calibration import TemperatureSteps
from sqlml.algorithms.supervised.decision import DecisionSteps, select_stored_fit
from sqlml.algorithms.supervised.estimator import SupervisedEstimator
from sqlml.algorithms.supervised.options import ClassifierOptions
from sqlml.plans.context import ModelContext
from sqlml.plans.plan import Query
from sqlml.plans.template_context import TemplateContext


class ScoreSteps:
    """The plan steps that apply any temperature scaling, isotonic calibration and threshold.

    `labels` is the table of label counts that the scores were fitted to. It defaults to the
    version's stored labels.
    """

    def __init__(
        self,
        context: ModelContext,
        options: ClassifierOptions,
        estimator: SupervisedEstimator[Any],
        labels: str | None = None,
    ) -> None:
        self._context = context
        self._options = options
        self._details = estimator.detail_columns
        self._labels = context.select_stored("_labels")
        self._templates = TemplateContext(
            context.plan,
            "common/classification",
            labels=self._labels,
            is_adjusted=options.adjusts_scores,
        )
        self.decision = DecisionSteps(context, options, labels or self._labels)
        self.temperature = None
        if options.scales_temperature:
            self.temperature = TemperatureSteps(context, estimator, labels or self._labels)

    def adjust_batch_scores(self, scores: Query) -> Query:
        """Apply the stored calibration and threshold to `scores` (row_id, score_1, ...)."""
        if self.temperature:
            scores = self.temperature.calibrate_batch_scores(scores)
        return self.decision.adjust_batch_scores(scores) if self._options.adjusts_scores else scores

    def select_best_labels(
        self,
        adjusted: Query,
        label_type: str | None = None,
        kept: str = "row_id, ",
        gap_expressions: Query | None = None,
    ) -> Query:
        """Select the predicted label of each row of `adjusted`.

        Return `prediction` and `probability` if `label_type` is set, and otherwise `predicted_id`.
        """
        return self._templates.render_query(
            "select_best_labels",
            scores=adjusted,
            label_type=label_type,
            kept=kept,
            gap_expressions=gap_expressions,
        )

    def render_best_label(self, expressions: Query) -> str:
        """Return an SQL expression for the predicted label, from the raw score `expressions`."""
        cut: Query | str = self._context.select_stored("_decisions")
        if self.temperature:
            expressions = self.temperature.weight_score_expressions(expressions)
            cut = self.temperature.select_weighted_cut_point()
        if self._options.adjusts_scores:
            expressions = self.decision.shift_score_expressions(expressions, cut)
        return self._templates.render_query("render_label_expression", expressions=expressions).sql

    def rank_labels(self, scores: Query, only_first: bool) -> Query:
        """Rank the labels by one row's `scores`, which has the columns (label_id, score)."""
        if self.temperature:
            scores = self.temperature.calibrate_row_scores(scores)
        if self._options.adjusts_scores:
            scores = self.decision.adjust_row_scores(scores, self._details)
        return self._templates.render_query(
            "rank_labels",
            scores=scores,
            version_id=self._context.version_id,
            details=self._details,
            only_first=only_first,
            is_calibrated=self._options.scales_temperature,
        )

    def explain_single_row(
        self, scores: Query, explain: Callable[[Query], Query], function: TableFunction
    ) -> Query:
        """Return the explanation of the prediction after calibration and the threshold.

        `explain` is a callback that compares the top two labels of a query of scores.
        """
        if self.temperature:
            explanation = self.temperature.build_explanation(scores, explain, function.columns)
        else:
            explanation = explain(scores)
        if not self._options.adjusts_scores:
            return explanation
        ranking = self.rank_labels(scores, only_first=False)
        return self.decision.align_explanation(explanation, ranking, function.columns)

    def compute_metrics(self, examples: str, adjusted: Query, measured_on: str) -> Query:
        templates = self._templates.derive_context(examples=examples)
        templates.materialize("positive", "select_positive_label", name=self._options.positive)
        predictions = self.select_best_labels(adjusted)
        templates.materialize("outcomes", "compare_predictions", predictions=predictions)
        templates.materialize("outcome_counts", "count_outcomes")
        templates.materialize("label_metrics", "compute_label_metrics")
        templates.materialize("coverage", "compute_coverage")
        templates.materialize("roc_points", "compute_cumulative_counts")
        templates.materialize("areas", "compute_curve_areas")
        segments = self._options.is_isotonic and select_stored_fit(self._context, "_calibrations")
        return templates.render_query(
            "collect_measurements",
            overall=templates.render_query("compute_overall_metrics"),
            curve=templates.render_query("select_curve", segments=segments),
            measured_on=measured_on,
        )
