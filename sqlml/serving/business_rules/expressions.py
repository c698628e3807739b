"""The compiled subexpressions of a condition, and their types."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time
from decimal import Decimal
from enum import StrEnum

from sqlml.core.columns import Column
from sqlml.core.errors import UsageError
from sqlml.engines.dialect import Dialect
from sqlml.preprocessing.feature import Feature
from sqlml.serving.business_rules.references import Domain


class ValueType(StrEnum):
    """The data type of an expression. Each member's value is its name in error messages."""

    NUMBER = "a number"
    TEXT = "text"
    BOOLEAN = "true or false"
    DATE = "a date"
    TIME = "a time of day"
    INTERVAL = "an interval"


_MAX_EXACT_DIGITS = 38  # The maximum digit count on each side of the decimal point.
_FLOATING_POINT_TYPE = re.compile("REAL|FLOAT|DOUBLE.*", re.IGNORECASE)
_INTERVAL = re.compile(r"([0-9]{1,6} (second|minute|hour|day|week|month|year)s?( |$))+")
_TEMPORAL_EXAMPLES = {
    ValueType.DATE: "2026-03-31",
    ValueType.TIME: "17:30",
    ValueType.INTERVAL: "2 days 12 hours",
}


@dataclass(frozen=True)
class Expression:
    """A subexpression of a condition, compiled for one engine."""

    sql: str  # The compiled expression. A number has the SQL type DOUBLE PRECISION.
    type: ValueType
    source: str = ""  # The subexpression's source text, for error messages.
    constant: str | float | bool | None = None  # The value, if the subexpression is a literal.
    exact_sql: str | None = None  # The arbitrary-precision SQL, for an integer or decimal.
    domain: Domain | None = None  # The stored labels or levels to validate constants against.
    category: Feature | None = None  # The text feature whose normalization applies to constants.
    is_lower_case: bool = False  # Whether lower() was applied, so `domain` must be lowercased too.
    is_probability: bool = False

    def get_checked_sql(self, expected: ValueType, operator: str) -> str:
        """Return `sql`, or raise UsageError naming `operator` if `type` is not `expected`."""
        if self.type != expected:
            raise UsageError(f"{operator} takes {expected}, but {self.source} is {self.type}.")
        return self.sql


def get_value_type(column: Column) -> ValueType:
    """Return the ValueType of `column`. Unsupported SQL types, such as UUID, map to TEXT."""
    if column.is_time:
        types = {"TIME": ValueType.TIME, "INTERVAL": ValueType.INTERVAL}
        return types.get(column.type.upper().split()[0], ValueType.DATE)
    if column.is_number:
        return ValueType.NUMBER
    return ValueType.BOOLEAN if column.is_boolean else ValueType.TEXT


def compile_column(dialect: Dialect, sql: str, column: Column) -> Expression:
    """Compile the column reference `sql` to an Expression with the ValueType of `column`."""
    type, exact_sql = get_value_type(column), None
    if type == ValueType.NUMBER:
        if not _FLOATING_POINT_TYPE.fullmatch(column.type):
            exact_sql = dialect.render_engine_template("cast_to_exact", number=sql)
        sql = dialect.double(sql)
    elif type == ValueType.TEXT:
        sql = dialect.as_text(sql)
    elif type == ValueType.TIME:
        sql = f"CAST({sql} AS TIME)"
    elif column.has_time_zone:
        sql = dialect.render_engine_template("convert_to_utc", timestamp=sql)
    return Expression(f"({sql})", type, exact_sql=exact_sql)


def compile_number(dialect: Dialect, text: str) -> Expression:
    """Return the expression for a numeric literal, which is exact up to _MAX_EXACT_DIGITS."""
    if not math.isfinite(number := float(text)):
        raise UsageError(f"The number {text} is too large.")
    double = Expression(dialect.literal(number), ValueType.NUMBER, constant=number)
    integer, _, fraction = f"{Decimal(text if number else 0):f}".partition(".")
    fraction = fraction.rstrip("0")
    if max(len(integer.lstrip("-")), len(fraction)) > _MAX_EXACT_DIGITS:
        return double
    digits = dialect.literal(f"{integer}.{fraction}".rstrip("."))
    exact_sql = dialect.render_engine_template("cast_to_exact", number=digits)
    return replace(double, constant=number if fraction else int(integer), exact_sql=exact_sql)


def get_exact_operands(operands: Sequence[Expression]) -> list[str] | None:
    """Return each operand's `exact_sql`, or None if any operand lacks one."""
    exact_operands = [operand.exact_sql for operand in operands if operand.exact_sql]
    return exact_operands if len(exact_operands) == len(operands) else None


def unify_types(dialect: Dialect, operands: Sequence[Expression]) -> list[Expression]:
    """Coerce string literals to any temporal operand's type. Raise UsageError on a mismatch."""
    first = next((each for each in operands if each.type in _TEMPORAL_EXAMPLES), operands[0])
    coerced = [coerce_to_temporal(dialect, operand, first.type) for operand in operands]
    for operand in coerced:
        if operand.type != first.type:
            raise UsageError(
                f"The types differ: {first.source} is {first.type}, "
                f"but {operand.source} is {operand.type}."
            )
    return coerced


def coerce_to_temporal(dialect: Dialect, operand: Expression, type: ValueType) -> Expression:
    """Cast a string literal `operand` to a temporal `type`. Otherwise return `operand` as is."""
    text = operand.constant
    is_string_literal = operand.type == ValueType.TEXT and text is not None
    if type not in _TEMPORAL_EXAMPLES or not is_string_literal:
        return operand
    try:
        # Python parses the literal, because the engines accept different formats.
        sql_type, canonical_text = _parse_temporal(str(text), type)
    except (ValueError, OverflowError):
        example = _TEMPORAL_EXAMPLES[type]
        raise UsageError(f"'{text}' is not {type}. Write it like '{example}'.") from None
    return replace(operand, sql=f"CAST({dialect.literal(canonical_text)} AS {sql_type})", type=type)


def parse_utc_timestamp(text: str) -> datetime:
    """Parse ISO 8601 `text` as a naive UTC datetime. Without an offset, UTC is assumed."""
    timestamp = datetime.fromisoformat(text)
    return timestamp.astimezone(UTC).replace(tzinfo=None) if timestamp.tzinfo else timestamp


def _parse_temporal(text: str, type: ValueType) -> tuple[str, str]:
    """Return the literal's SQL type and canonical text, or raise ValueError."""
    if type == ValueType.DATE:
        return "TIMESTAMP", parse_utc_timestamp(text).isoformat(" ")
    if type == ValueType.TIME:
        if (time_of_day := time.fromisoformat(text)).tzinfo:
            raise ValueError(text)
        return "TIME", time_of_day.isoformat()
    units = re.findall("[a-z]+", text.replace("s ", " ").removesuffix("s"))
    if not _INTERVAL.fullmatch(text) or len(set(units)) < len(units):
        raise ValueError(text)
    return "INTERVAL", text
