"""Detects row number columns, such as a data frame's exported index."""

import re
from collections.abc import Collection, Sequence

from sqlml.core.columns import Column
from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.plans.plan import Plan
from sqlml.preprocessing.feature import Feature
from sqlml.preprocessing.tabular.steps import ColumnSelection, FeatureSteps

# Match the names that sqlml, DuckDB, Spark, pandas, R and SQLite generate for a blank header.
_GENERATED_NAME = re.compile(r"(column[_ ]?|_c|unnamed[\W_]*|\.\.\.|field)[\d.]+|\s*", re.I)
_INDEX_NAME = re.compile(
    r"row[\W_]?(n|no|nr|num|number|names?|idx|index)|idx|level_0|__index_level_\d+__"
    r"|unnamed: 0\.\d+",
    re.IGNORECASE,
)
# A column that matches _COUNTER_NAME can also be a real feature, so its values are tested.
_COUNTER_NAME = re.compile(
    r"#|X|(?i:(.*[\W_])?(rn|ix|idx|index|no|nr|num|number|row|line|record|seq|sequence|serial"
    r"|sno|obs|observation|ordinal|counter|entry|case|pos|position)\.?|n|i)"
)


def has_index_name(source: Source, column: Column) -> bool:
    """Return whether `column` is numeric and has the name of a row index column."""
    unnamed = [other for other in source.columns if _GENERATED_NAME.fullmatch(other.name)]
    is_unnamed_index = unnamed == [column] == [source.columns[0]] and not column.has_fraction
    return column.is_number and (is_unnamed_index or bool(_INDEX_NAME.fullmatch(column.name)))


def find_row_numbers(
    backend: Backend, source: Source, features: Sequence[Feature], suspects: Collection[str]
) -> list[str]:
    """Return the names of the `features` that are row numbers.

    A feature is tested only if it is in `suspects` or has a counter-like or generated name.
    """
    steps = FeatureSteps(Plan(backend.dialect, "row_numbers"), [])

    def is_row_number(feature: Feature) -> bool:
        name = feature.argument.name
        is_named = _COUNTER_NAME.fullmatch(name) or _GENERATED_NAME.fullmatch(name)
        if feature.is_category or not (is_named or name in suspects):
            return False
        rows = steps.select_rows(ColumnSelection(source, {"x": feature}))
        # Test the first PRETEST_ROWS rows first, which rejects most features without a full scan.
        tests = (
            steps.render_query("is_row_number", rows=rows, is_pretest=is_pretest)
            for is_pretest in (True, False)
        )
        return all(backend.fetch_scalar(test.sql) for test in tests)

    return [feature.argument.name for feature in features if is_row_number(feature)]
