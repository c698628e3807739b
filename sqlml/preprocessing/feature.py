"""The metadata of a numeric or categorical model feature."""

import re
from dataclasses import dataclass

from sqlml.core.columns import DOUBLE, Column

_DOUBLE_DIGITS = 15
_WIDE_INTEGER = re.compile(r"U?(BIG|HUGE)INT", re.IGNORECASE)
_DECIMAL = re.compile(r"(?:DECIMAL|NUMERIC)(?:\((\d+).*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Feature:
    number: int  # The 1-based position among the functions' arguments, or 0 for the target.
    argument: Column
    is_category: bool = False
    rejects_invalid_numbers: bool = False  # If false, non-numeric text is read as NULL.

    @property
    def column(self) -> str:
        return f"x_{self.number}"


def build_argument(column: Column, is_category: bool = False) -> Column:
    """Return the stored function argument for `column`.

    A numeric column becomes a double, unless it is categorical and the cast could merge levels.
    """
    if is_category and _is_wider_than_double(column):
        return Column(column.name, column.type)
    return Column(column.name, DOUBLE) if column.is_number or column.is_money else column


def is_numeric_type(column: Column) -> bool:
    return column.is_number or column.is_boolean or column.is_time


def _is_wider_than_double(column: Column) -> bool:
    if decimal := _DECIMAL.fullmatch(column.type):
        precision = int(decimal[1]) if decimal[1] else column.precision
        return precision is None or precision > _DOUBLE_DIGITS
    return bool(_WIDE_INTEGER.fullmatch(column.type))
