"""Resamples rows of (time, value, optional series key) to evenly spaced time steps."""

from collections.abc import Sequence
from dataclasses import replace

from sqlml.algorithms.forecast.options import MAX_PERIOD, MAX_STEPS, ForecastOptions
from sqlml.core.columns import DOUBLE, Column
from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.plans.context import ModelContext
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.encoder import Encoder, OptionValues
from sqlml.preprocessing.raw_columns import check_keys, check_numbers, widen_integer

SERIES = Column("series", "TEXT")


class SeriesEncoder(Encoder):
    def __init__(self, options: ForecastOptions) -> None:
        self.options = options

    @property
    def source_columns(self) -> Sequence[str]:
        return list(filter(None, [self.options.time, self.options.value, self.options.by]))

    def bind_source(self, source: Source) -> OptionValues:
        time, value = source.get_column(self.options.time), source.get_column(self.options.value)
        by = source.get_column(self.options.by) if self.options.by is not None else None
        if _get_time_type(time) is None:
            raise Error(
                f'The column "{time.name}" is of type {time.type}. '
                "The option time takes dates, timestamps, whole numbers or text."
            )
        if not (value.is_number or value.is_money or value.type == "TEXT"):
            raise Error(f'The column "{value.name}" is of type {value.type}, and not a number.')
        if by and by.is_list:
            raise Error(f'The column "{by.name}" has a list type, so it cannot be the option by.')
        names = [column.name for column in (time, value, by) if column]
        if len(set(names)) < len(names):
            raise Error("The options time, value and by must name different columns.")
        return {"time": time.name, "value": value.name, "by": by.name if by else None}

    def infer_options(
        self, backend: Backend, source: Source, logger: ProgressLogger
    ) -> OptionValues:
        time = source.get_column(self.options.time)
        if not (time.is_number or time.type == "TEXT"):
            return {}
        query = backend.dialect.render(
            "forecast/infer_time_format", source=source.relation, time_column=time
        )
        [(time_type, date_order)] = backend.execute(query)
        return {
            "time_type": self.options.time_type or time_type,
            "date_order": self.options.date_order or date_order,
        }

    def build_arguments(self, source: Source) -> tuple[Column, ...]:
        time = source.get_column(self.options.time)
        if time.is_number:
            time = replace(time, type=DOUBLE)
        elif "TIMESTAMP_" in time.type:  # DuckDB has TIMESTAMP_S, TIMESTAMP_MS and TIMESTAMP_NS.
            time = replace(time, type="TIMESTAMP")
        if not self.options.by:
            return (time,)
        return (time, widen_integer(source.get_column(self.options.by)))

    def get_output_type(self, signature: Signature) -> str:
        """Return the SQL type of a forecast's time column."""
        argument_type = str(_get_time_type(signature.arguments[0]))
        if self.options.time_type and argument_type in ("TEXT", "BIGINT"):
            return self.options.time_type.upper()
        return argument_type

    def create_templates(self, context: ModelContext) -> TemplateContext:
        """Return a context with the inputs that statements need to read times and series."""
        arguments = context.signature.arguments
        return TemplateContext(
            context.plan,
            "forecast",
            output_type=self.get_output_type(context.signature),
            time_argument=arguments[0],
            series_argument=arguments[1] if self.options.by else SERIES,
            date_order=self.options.date_order,
            repeats=self.options.repeats,
            max_steps=MAX_STEPS,
            models=context.select_stored("_series"),
        )

    def read_points(self, context: ModelContext, source: Source) -> TemplateContext:
        """Validate the source, and return a context with the tables of calendar.sql."""
        plan, options = context.plan, self.options
        templates = self.create_source_templates(context, source).derive_context(
            gaps=options.gaps, period=options.period, max_period=MAX_PERIOD
        )
        check_numbers(plan, source, options.value, options.rejects_invalid_numbers)
        templates.materialize("source_rows", "read_rows")
        templates.check("check_rows", source_name=source.description)
        templates.materialize("calendar", "infer_calendar")
        templates.materialize("origins", "select_origins")
        templates.materialize("step_values", "assign_steps")
        series = templates.materialize("series", "compute_series_statistics")
        if options.by:
            check_keys(plan, series, "series", options.by)
        templates.check("check_step_sparsity")
        templates.warn("warn_irregular_steps")
        templates.materialize("points", "fill_gaps")
        templates.materialize("calendar_periods", "list_calendar_periods")
        return templates

    def create_source_templates(self, context: ModelContext, source: Source) -> TemplateContext:
        time_column = source.get_column(self.options.time)
        self.check_time_type(time_column, context.signature)
        return self.create_templates(context).derive_context(
            source=source.relation,
            time_column=time_column,
            value_column=source.get_column(self.options.value),
            by_column=self.options.by and source.get_column(self.options.by),
        )

    def check_time_type(self, column: Column, signature: Signature) -> None:
        if self.get_output_type(signature) == "BIGINT":
            expected, is_compatible = "whole numbers", column.is_number
        else:
            expected = "dates or timestamps"
            is_compatible = bool(self.options.time_type) or not column.is_number
        if _get_time_type(column) is None or not is_compatible:
            raise Error(
                f'The column "{self.options.time}" is of type {column.type}, '
                f"but the model's times are {expected}."
            )


def _get_time_type(column: Column) -> str | None:
    """Return the engine-independent time type of `column`, or None if its type is unsupported."""
    type = column.type.upper()
    if column.is_number:
        return "BIGINT"
    if type.startswith("TIMESTAMP") and not column.is_list:
        return "TIMESTAMP WITH TIME ZONE" if "WITH TIME ZONE" in type else "TIMESTAMP"
    return type if type in ("DATE", "TEXT") else None
