"""Temperature scaling. The formulas are in sql/common/classification/temperature.sql."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlml.algorithms.supervised.decision import PART_COUNT, select_stored_fit
from sqlml.algorithms.supervised.estimator import SupervisedEstimator
from sqlml.core.columns import Column
from sqlml.plans.context import ModelContext
from sqlml.plans.plan import Query, TrainingPlan
from sqlml.plans.template_context import TemplateContext

MIN_CALIBRATION_ROWS = 20

_PREFIX = "calibration_"


class TemperatureSteps:
    """The plan steps that fit a version's temperature scaling and apply it to scores."""

    def __init__(
        self, context: ModelContext, estimator: SupervisedEstimator[Any], labels: str
    ) -> None:
        self._templates = TemplateContext(
            context.plan,
            "common/classification",
            _PREFIX,
            estimator=estimator,
            labels=labels,
            min_rows=MIN_CALIBRATION_ROWS,
            temperatures=select_stored_fit(context, "_temperatures"),
            decisions=select_stored_fit(context, "_decisions"),
        )

    def select_max_rows(self) -> Query:
        return self._templates.render_query("compute_max_calibration_rows")

    def unpivot_scores(self, scored_rows: Query) -> Query:
        """Return one row for each score column of `scored_rows`.

        `scored_rows` must also have the columns `part` and `label_id`.
        """
        return self._templates.render_query("unpivot_scores", scored_rows=scored_rows)

    def fit_out_of_fold_scores(self, plan: TrainingPlan, label_scores: str) -> None:
        """Fit the temperature and the prior weight to `label_scores`, and store them.

        `label_scores` contains out-of-fold scores, and no held-out row.
        """
        templates = self._templates.derive_context(_PREFIX, label_scores=label_scores)
        chosen = templates.materialize("prior_weight", "choose_prior_weight")
        prior_weight = f"(SELECT prior_weight FROM {chosen})"
        fits = templates.render_query("fit_temperature", prior_weight=prior_weight, last_fit=0)
        _store_temperature(plan, fits)

    def fit_holdout(self, plan: TrainingPlan, rows: str) -> Query:
        """Fit the temperature to the held-out `rows`, store it, and return calibrated scores.

        Each fold of `rows` is calibrated with parameters that are fitted to the other folds.
        """
        templates = self._templates.derive_context(_PREFIX, rows=rows)
        sample = templates.render_query("sample_holdout", max_rows=self.select_max_rows())
        templates.materialize("label_scores", self.unpivot_scores(sample))
        # A nonzero prior weight would counteract class_weight.
        no_weight = plan.dialect.literal(0.0)
        fits = templates.materialize(
            "temperatures", "fit_temperature", prior_weight=no_weight, last_fit=PART_COUNT
        )
        _store_temperature(plan, fits)
        return templates.render_query("scale_batch_scores", scores=rows, fit="scores.part")

    def warn_if_uncalibrated(self) -> None:
        self._templates.warn("warn_missing_calibration")

    def calibrate_batch_scores(self, scores: Query) -> Query:
        """Calibrate `scores` (row_id, score_1, score_2, ...) with the stored temperature."""
        return self._templates.render_query("scale_batch_scores", scores=scores, fit="0")

    def calibrate_row_scores(self, scores: Query) -> Query:
        """Calibrate one row's `scores` (label_id, score) with the stored temperature."""
        return self._templates.render_query("scale_row_scores", scores=scores)

    def build_explanation(
        self, scores: Query, explain: Callable[[Query], Query], columns: Sequence[Column]
    ) -> Query:
        """Return the explanation of the top two labels of `scores`, in calibrated log odds."""
        templates = self._templates.derive_context(calibrated=self.calibrate_row_scores(scores))
        explanation = explain(templates.render_query("select_weighted_scores"))
        return templates.render_query("scale_explanation", explanation=explanation, columns=columns)

    def weight_score_expressions(self, scores: Query) -> Query:
        """Return `scores` with the prior weight added, so they rank like calibrated scores."""
        return self._templates.render_query("weight_score_expressions", scores=scores)

    def select_gap_expressions(self) -> Query:
        return self._templates.render_query("render_gap_expressions")

    def select_weighted_cut_point(self) -> Query:
        return self._templates.render_query("convert_cut_point")


def _store_temperature(plan: TrainingPlan, fits: Query | str) -> None:
    first_fit = f"(SELECT * FROM {fits} AS fits WHERE fit = 0)"
    plan.store("_temperatures", first_fit, columns="prior_weight, scale, sharpness")
