"""Summary statistics and correlations of a source's columns."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlml.core.columns import Column
from sqlml.core.results import Result, Row
from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.plans import runner
from sqlml.plans.plan import ReadOnlyPlan
from sqlml.preprocessing.collations import remove_collations
from sqlml.preprocessing.feature import Feature, build_argument, is_numeric_type
from sqlml.preprocessing.tabular.column_kinds import ColumnKind, infer_column_kinds
from sqlml.preprocessing.tabular.row_numbers import find_row_numbers
from sqlml.preprocessing.tabular.steps import ColumnSelection, FeatureSteps

_MAX_CORRELATED_COLUMNS = 100  # The number of column pairs grows quadratically.
_SECONDS_PER_DAY = 86_400
_STATISTICS = ("count", "missing", "distinct", "mean", "median", "mode", "min", "max", "deviation")


def describe_source(backend: Backend, source: Source) -> dict[str, Result]:
    """Return the summary statistics of `source` as the tables `columns` and `correlations`."""
    source = remove_collations(source)
    kinds = _infer_exact_kinds(backend, source)
    features = [
        Feature(position, build_argument(column), not _is_numeric(column, kinds[column.name]))
        for position, column in enumerate(source.columns, 1)
    ]
    statistics = _select_statistics(backend, source, "describe_columns", features)
    rows = [
        (column.name, column.type, kinds[column.name].value, *_convert_statistics(column, row))
        for column, row in zip(source.columns, statistics, strict=True)
    ]
    numeric = [f for f in features if not f.is_category and kinds[f.argument.name].is_usable]
    correlations = Result(["column", "other", "correlation"])
    if len(numeric) > 1:
        numeric = numeric[:_MAX_CORRELATED_COLUMNS]
        correlations = _select_statistics(backend, source, "correlate_columns", numeric)
    return {
        "columns": Result(["column", "type", "holds", *_STATISTICS], rows),
        "correlations": correlations,
    }


def _select_statistics(
    backend: Backend, source: Source, statement: str, features: Sequence[Feature]
) -> Result:
    plan = ReadOnlyPlan(backend.dialect)
    steps = FeatureSteps(plan, features)
    rows = steps.select_rows(ColumnSelection(source, {each.column: each for each in features}))
    cleaned = plan.materialize("cleaned", steps.render_query("clean_columns", rows=rows))
    return runner.select_rows(backend, plan, steps.render_query(statement, cleaned=cleaned))


def _infer_exact_kinds(backend: Backend, source: Source) -> dict[str, ColumnKind]:
    """Return the column kinds that training infers, refined by checks that scan every row."""
    kinds = infer_column_kinds(backend, source, source.columns)
    for column in source.columns:
        if kinds[column.name] is ColumnKind.NUMBER_IN_TEXT:
            select_invalid = backend.dialect.render(
                "common/features/find_invalid_number", source=source.relation, column=column
            )
            if backend.execute(select_invalid):
                kinds[column.name] = ColumnKind.MIXED
    numeric_features = [
        Feature(0, build_argument(column))
        for column in source.columns
        if kinds[column.name] is ColumnKind.NUMBER
    ]
    row_number_names = find_row_numbers(backend, source, numeric_features, ())
    return kinds | dict.fromkeys(row_number_names, ColumnKind.ROW_NUMBER)


def _is_numeric(column: Column, kind: ColumnKind) -> bool:
    return is_numeric_type(column) or column.is_money or kind is ColumnKind.NUMBER_IN_TEXT


def _convert_statistics(column: Column, row: Row) -> Row:
    """Return the `_STATISTICS` in `row`. Convert mean, median, mode, min and max for `column`."""
    _, count, missing, distinct, mean, median, mode, low, high, deviation, most_frequent = row
    locations = (mean, median, most_frequent if mode is None else mode, low, high)
    converted = (_convert_epoch_days(column, location) for location in locations)
    return count, missing, distinct, *converted, deviation


def _convert_epoch_days(column: Column, value: Any) -> Any:
    """Convert `value` from days since the Unix epoch, if `column` is a DATE or TIMESTAMP."""
    if value is None or not column.type.upper().startswith(("DATE", "TIMESTAMP")):
        return value
    try:
        timestamp = datetime(1970, 1, 1) + timedelta(seconds=round(value * _SECONDS_PER_DAY))
    except OverflowError:
        return value
    return timestamp.date() if column.type.upper() == "DATE" else timestamp
