"""A column's name and SQL type."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

DOUBLE = "DOUBLE PRECISION"

_INTEGER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER", re.IGNORECASE)
_FRACTIONAL = re.compile(
    r"REAL|FLOAT|DOUBLE( PRECISION)?|(DECIMAL|NUMERIC)(\(.*\))?", re.IGNORECASE
)
_TIME = re.compile(r"DATE|INTERVAL|TIME(STAMP)?(_[MN]?S| WITH(OUT)? TIME ZONE)?", re.IGNORECASE)
_NESTED = re.compile(r"JSONB?|BLOB|BYTEA|XML|VARIANT|GEOMETRY|(STRUCT|MAP|UNION)\(.*", re.I | re.S)


@dataclass(frozen=True)
class Column:
    name: str
    type: str  # The type name that CAST accepts. Every string type is named TEXT.
    # The declared precision of a PostgreSQL numeric, which `type` omits. None if unconstrained.
    precision: int | None = field(default=None, compare=False)
    # Whether comparisons ignore case and accents, as with citext or a nondeterministic collation.
    ignores_case: bool = False
    ignores_accents: bool = False

    @property
    def is_money(self) -> bool:
        return self.type == "money"

    @property
    def is_number(self) -> bool:
        return self.has_fraction or bool(_INTEGER.fullmatch(self.type))

    @property
    def is_boolean(self) -> bool:
        return self.type.upper() == "BOOLEAN"

    @property
    def is_time(self) -> bool:
        return bool(_TIME.fullmatch(self.type))

    @property
    def has_time_zone(self) -> bool:
        return self.type.upper() == "TIMESTAMP WITH TIME ZONE"

    @property
    def is_nested(self) -> bool:
        return self.is_list or bool(_NESTED.fullmatch(self.type))

    @property
    def is_list(self) -> bool:
        return self.type.endswith("]")

    @property
    def has_fraction(self) -> bool:
        return bool(_FRACTIONAL.fullmatch(self.type))


def find_columns(columns: Sequence[Column], name: str) -> list[Column]:
    """Return the columns named `name`, falling back to case-insensitive matches."""
    return [column for column in columns if column.name == name] or [
        column for column in columns if column.name.casefold() == name.casefold()
    ]
