"""Holt-Winters exponential smoothing. sql/forecast/train.sql lists the steps."""

from collections.abc import Mapping

from sqlml.algorithms.distributions import compute_critical_t
from sqlml.algorithms.estimator import Estimator
from sqlml.algorithms.forecast.options import ForecastOptions
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Plan, Query
from sqlml.plans.template_context import TemplateContext

# The maximum number of doubles (400 MB) that one recursive smoothing query keeps in memory.
MAX_ROUND_VALUES = 50_000_000


class SmoothingEstimator(Estimator):
    def __init__(self, options: ForecastOptions) -> None:
        self._options = options

    def fit(self, context: TrainingContext, templates: TemplateContext) -> str:
        """Fit and store each series' model, and return the name of the table `models`."""
        plan, options = context.plan, self._options
        templates = templates.derive_context(
            trend=options.trend, seasonal=options.seasonal, max_round_values=MAX_ROUND_VALUES
        )
        if options.seasonal == "multiplicative":
            templates.check("check_positive_values")
        _find_seasons(templates, options.period)
        templates.materialize("initial_states", "compute_initial_states")
        _search_parameters(templates)
        _smooth_best_candidates(templates)
        models = templates.materialize("models", "build_models")
        critical_values = compute_critical_t(plan, models, options.confidence)
        templates.recompute(
            "models", "add_calendar_and_critical_t", critical_values=critical_values
        )
        plan.store("_series", templates.render_query("select_series_models"), key="series_id")
        plan.store("_series_points", templates.render_query("decompose_series"), key="series_id")
        return models

    def select_parameters(self, context: ModelContext) -> Query:
        models = context.select_stored("_series")
        return context.plan.render_query("forecast/select_parameters", models=models)

    def select_summary(self, plan: Plan, model: str, version: int) -> Mapping[str, Query]:
        templates = TemplateContext(
            plan, "forecast", model=model, version=version, has_many_series=bool(self._options.by)
        )
        return {name: templates.render_query(f"show_{name}") for name in ("series", "forecast")}


def _find_seasons(templates: TemplateContext, period: int | None) -> None:
    """Create `fit_ranges`, `trends` and `seasons` from `fits` and `points`."""
    if period:
        templates.materialize("periods", "list_candidate_periods")
    else:
        candidates = templates.materialize("period_candidates", "list_candidate_periods")
        trends = templates.render_query("compute_trends", fit_periods=candidates)
        periods = templates.materialize("periods", "select_periods", trends=trends)
        candidates = templates.materialize("lag_candidates", "search_lags")
        trends = templates.render_query("compute_trends", fit_periods=candidates)
        found = templates.render_query("select_periods", trends=trends, is_search=True)
        templates.plan.append_rows(periods, f"{found} AS found")
    fit_ranges = templates.materialize("fit_ranges", "compute_fit_ranges")
    if period:
        templates.warn("warn_short_series")
    templates.materialize("trends", "compute_trends", fit_periods=fit_ranges)
    templates.materialize("seasons", "compute_seasons")


def _search_parameters(templates: TemplateContext) -> None:
    templates.materialize("candidates", "list_candidates")
    templates.materialize("scores", "create_scores")
    best = templates.render_query("select_best_candidates")
    with templates.iterate_while("has_unscored_candidates"):
        final_states = templates.render_query("smooth_series")
        templates.recompute("scores", "score_candidates", is_large=True, final_states=final_states)
        templates.recompute("candidates", "list_candidates", is_large=True, best=best)
    templates.materialize("best", best)


def _smooth_best_candidates(templates: TemplateContext) -> None:
    plan, batch = templates.plan, templates.materialize("batch", "select_next_fits")
    states = templates.render_query("smooth_series", candidates=batch, every_step=True)
    smoothed = templates.materialize("smoothed", states)
    # `run_if` avoids the cost of planning the loop if the first batch covers all series.
    with plan.run_if(templates.render_query("has_unsmoothed_fits")):
        with templates.iterate_while("has_unsmoothed_fits"):
            templates.recompute("batch", "select_next_fits")
            plan.append_rows(smoothed, f"{states} AS states")
        plan.run_statements("Analyze the states", plan.dialect.ddl.analyze_scratch_table(smoothed))
