"""Derives the columns' target types from the option `type` or from an existing table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlml.core.columns import Column, find_columns
from sqlml.core.errors import DatabaseError, Error, UsageError, suggest_name
from sqlml.core.options import parse_strings, require_text
from sqlml.data.loading import value_formats
from sqlml.data.loading.value_formats import LENIENT_INTEGER, STRICT_INTEGER, ValueFormat
from sqlml.data.target_table import TargetTable
from sqlml.engines.backend import Backend

_SIGNED_TYPES = ["TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT"]
_NUMBER_TYPES = [*_SIGNED_TYPES, *(f"U{name}" for name in _SIGNED_TYPES), "FLOAT", "DOUBLE"]
_DATE_TYPES = ["DATE", "TIMESTAMP", "TIMESTAMPTZ"]
# Maps each type name alias to DuckDB's canonical type name.
_CANONICAL_TYPES = {
    **{name: name for name in [*_NUMBER_TYPES, *_DATE_TYPES, "TEXT", "BOOLEAN", "TIME"]},
    **dict.fromkeys(["VARCHAR", "STRING", "STR"], "TEXT"),
    **dict.fromkeys(["TIMESTAMP WITHOUT TIME ZONE", "DATETIME"], "TIMESTAMP"),
    **dict.fromkeys(["TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"], "TIMESTAMP"),
    "INT": "INTEGER",
    "REAL": "FLOAT",
    "DOUBLE PRECISION": "DOUBLE",
    "BOOL": "BOOLEAN",
    "TIME WITHOUT TIME ZONE": "TIME",
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMPTZ",
}
_MAX_DECIMAL_PRECISION = 38


@dataclass(frozen=True)
class TargetType:
    type: str  # DuckDB's name for the type.
    formats: Sequence[ValueFormat]  # The candidate formats. Empty if no conversion is needed.
    # True if the option `type` sets the type, and False if an existing table does.
    is_explicit: bool = False

    def matches_column(self, column: Column) -> bool:
        """Return whether `column` needs no conversion. TEXT with `formats` always needs parsing."""
        is_same = self.type in (column.type, column.type.replace(" WITH TIME ZONE", "TZ"))
        return is_same and not (self.type == "TEXT" and self.formats)


def parse_type_option(reader: Backend, option: Any) -> dict[str, TargetType]:
    """Parse a mapping from column names to types, or a list of COLUMN=TYPE strings."""
    if isinstance(option, Mapping):
        pairs = [(require_text("A column's name", name), type) for name, type in option.items()]
    else:
        pairs = [each.rpartition("=")[::2] for each in parse_strings("type", option)]
    for name, type in pairs:
        if not name.strip():
            raise UsageError(f"The option type takes COLUMN=TYPE, not {type!r}.")
    return {name.strip(): _parse_type(reader, require_text("A type", type)) for name, type in pairs}


def resolve_column_names(
    types: Mapping[str, TargetType], columns: Sequence[Column]
) -> dict[str, TargetType]:
    """Return `types` keyed by the exact names of `columns`."""
    resolved = {}
    for name, target_type in types.items():
        if not (matches := find_columns(columns, name)):
            suggestion = suggest_name(name, (column.name for column in columns), "columns")
            raise Error(f'There is no column "{name}" for the option type.{suggestion}')
        resolved[matches[0].name] = target_type
    return resolved


def derive_table_types(table: TargetTable, columns: Sequence[Column]) -> dict[str, TargetType]:
    """Return the target type of each of `columns` that also exists in `table`."""
    return {
        column.name: _derive_table_type(column, matches[0], table.declared_types[matches[0].name])
        for column in columns
        if (matches := find_columns(table.columns, column.name))
    }


def _derive_table_type(source: Column, target: Column, declared_type: str) -> TargetType:
    if source.type != target.type:
        if type := _normalize_type(declared_type if target.is_number else target.type):
            return TargetType(type, _build_formats(type, STRICT_INTEGER, r"\d{4}"))
        if target.is_number:  # The precision exceeds _MAX_DECIMAL_PRECISION, so use TEXT.
            return TargetType("TEXT", value_formats.build_number_formats("TEXT", STRICT_INTEGER))
    return TargetType(source.type, ())  # TargetTable casts the column if the types differ.


def _parse_type(reader: Backend, text: str) -> TargetType:
    """Parse TYPE or TYPE:MODIFIER, such as date:dmy."""
    name, _, modifier = (part.strip() for part in text.partition(":"))
    # Read "float" as Python's float, which is a double.
    type = "DOUBLE" if name.upper() == "FLOAT" else _normalize_type(name)
    if type is None:
        raise UsageError(
            "The option type takes text, integer, bigint, double, decimal(P,S), boolean, date, "
            f"time, timestamp or timestamptz, not {name!r}."
        )
    if type in _DATE_TYPES and modifier == "excel":
        formats = [value_formats.build_excel_date_format(type)]
    elif type in _DATE_TYPES and "%" in modifier:
        literal = reader.dialect.literal(modifier)
        try:
            reader.execute(f"SELECT try_strptime('', {literal})")
        except DatabaseError as error:
            raise UsageError(f"{modifier!r} is not a format string for strptime. {error}") from None
        formats = [value_formats.build_strptime_format(type, literal)]
    elif modifier:
        formats = _build_formats(type, LENIENT_INTEGER, r"(\d\d|\d{4})")
        if modifier not in (format.convention for format in formats):
            raise UsageError(
                f"Invalid type modifier in {text!r}. A numeric type takes point or comma, and a "
                "date type takes dmy, mdy, excel or a format such as %Y%m%d."
            )
        formats = [format for format in formats if format.convention in (None, modifier)]
    else:
        formats = _build_formats(type, LENIENT_INTEGER, r"\d{4}")
    return TargetType(type, formats, is_explicit=True)


def _normalize_type(name: str) -> str | None:
    """Return DuckDB's name for a type, or None if the loader cannot convert to it."""
    decimal = re.fullmatch(r"(?:DECIMAL|NUMERIC) *\( *(\d+) *(?:, *(\d+) *)?\)", name.upper())
    if decimal is None:
        return _CANONICAL_TYPES.get(name.upper())
    precision, scale = int(decimal[1]), int(decimal[2] or 0)
    is_valid = 0 < precision <= _MAX_DECIMAL_PRECISION and scale <= precision
    return f"DECIMAL({precision},{scale})" if is_valid else None


def _build_formats(type: str, integer_pattern: str, year_pattern: str) -> list[ValueFormat]:
    if type in _DATE_TYPES:
        return value_formats.build_date_formats(type, year_pattern)
    if type == "BOOLEAN":
        return value_formats.BOOLEAN_FORMATS
    if type == "TIME":
        return [value_formats.TIME_FORMAT]
    return [] if type == "TEXT" else value_formats.build_number_formats(type, integer_pattern)
