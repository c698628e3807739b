"""The task of forecasting the next steps of each series."""

from collections.abc import Sequence
from dataclasses import replace

from sqlml.algorithms.forecast.encoder import SERIES, SeriesEncoder
from sqlml.algorithms.forecast.estimator import SmoothingEstimator
from sqlml.algorithms.functions import PLACE, VERSION, Function, TableFunction
from sqlml.algorithms.task import Task
from sqlml.core.columns import DOUBLE, Column
from sqlml.core.errors import Error
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Query
from sqlml.plans.template_context import TemplateContext

_INTERVAL = (Column("lower", DOUBLE), Column("upper", DOUBLE))
_SCORE_COLUMNS = (Column("prediction", DOUBLE), *_INTERVAL, VERSION)
_SCORE = TableFunction("score", (*_SCORE_COLUMNS, PLACE))
_STEPS = Column("steps", "BIGINT")


class ForecastTask(Task):
    encoder: SeriesEncoder
    estimator: SmoothingEstimator
    batch_columns = ("prediction", "lower", "upper")
    score_metric = "skill"

    def get_result_type(self, source: Source) -> str:
        return DOUBLE

    def plan_training(self, context: TrainingContext, source: Source) -> Query:
        plan, backtest_steps = context.plan, self.encoder.options.backtest
        templates = self.encoder.read_points(context, source)
        templates.materialize("fits", "list_fits", backtest=backtest_steps)
        models = self.estimator.fit(context, templates)
        if backtest_steps != 0:
            forecasts = _forecast_steps(templates, "select_backtest_models", models=models)
            templates.materialize("outcomes", "join_backtest_values", forecasts=forecasts)
            templates.warn("warn_no_backtest")
            plan.store("_backtests", templates["outcomes"], key="series_id")
            metrics = templates.render_query("compute_metrics", measured_on="holdout")
            plan.store("_measurements", metrics)
        return templates.render_query("count_rows")

    def plan_evaluation(self, context: ModelContext, source: Source) -> Query:
        templates = self.encoder.create_source_templates(context, source)
        rows = templates.materialize("source_rows", "read_rows")
        templates.materialize("requests", "resolve_request_steps", rows=rows)
        forecasts = _forecast_steps(templates, "select_requested_models")
        outcomes = templates.render_query("join_source_values", forecasts=forecasts)
        return templates.render_query(
            "compute_metrics", outcomes=outcomes, measured_on="evaluation"
        )

    def plan_drift(self, context: ModelContext, source: Source) -> Query:
        raise Error(
            "Drift is not supported for the algorithm forecast, because a series is expected to "
            "change. Use evaluate to compare later rows with the forecast."
        )

    def plan_prediction(
        self, context: ModelContext, rows: str, inputs: Sequence[Column] | None
    ) -> Query:
        assert inputs is not None
        self.encoder.check_time_type(inputs[0], context.signature)
        templates = self.encoder.create_templates(context)
        by_column = self.encoder.options.by and inputs[1]
        parsed_rows = templates.render_query(
            "read_inputs", rows=rows, time_column=inputs[0], by_column=by_column
        )
        requests = templates.render_query("resolve_request_steps", rows=parsed_rows)
        forecasts = _forecast_steps(templates, "select_requested_models", requests=requests)
        return templates.render_query("predict_rows", requests=requests, forecasts=forecasts)

    def declare_functions(self, signature: Signature) -> Sequence[Function]:
        # PostgreSQL parses an unquoted `time` as the name of a type.
        time = Column('"time"', self.encoder.get_output_type(signature))
        step_columns = (time, Column("forecast", DOUBLE), *_INTERVAL)
        has_many_series = len(signature.arguments) > 1
        columns = (*step_columns, SERIES) if has_many_series else step_columns
        functions = [
            Function.predict(_SCORE, signature, "prediction"),
            Function("score", _SCORE, _SCORE_COLUMNS, first_only=True),
            Function("forecast", TableFunction("steps", (*columns, PLACE), (_STEPS,)), columns),
        ]
        if has_many_series:
            series = replace(SERIES, type=signature.arguments[1].type)
            one_series = TableFunction("steps_of_one", (*step_columns, PLACE), (_STEPS, series))
            functions.append(Function("forecast_series", one_series, step_columns))
        return functions

    def render_table_function(self, context: ModelContext, function: TableFunction) -> Query:
        templates = self.encoder.create_templates(context)
        if function.arguments is None:
            predictions = self.plan_prediction(context, "_sqlml_inputs", context.signature.inputs)
            return templates.render_query(
                "score_single_row", predictions=predictions, version_id=context.version_id
            )
        series_column = function.arguments[1] if len(function.arguments) > 1 else None
        forecasts = _forecast_steps(templates, "select_models", series_column=series_column)
        return templates.render_query("list_forecasts", forecasts=forecasts)


def _forecast_steps(templates: TemplateContext, statement: str, **arguments: object) -> Query:
    """Return a query that forecasts `steps` steps for each model that `statement` selects."""
    models = templates.render_query(statement, **arguments)
    return templates.render_query("forecast_steps", models=models)
