"""Infers the `ColumnKind` of each source column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from sqlml.core.columns import Column
from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.preprocessing.feature import is_numeric_type
from sqlml.preprocessing.tabular.row_numbers import has_index_name

_MIN_PROFILED_VALUES = 100
_MIN_NUMERIC_FRACTION = 0.95
_MAX_CATEGORY_LEVELS = 50
_MIN_FREE_TEXT_WORDS = 5
# A length test is needed because some writing systems have no spaces between words.
_MIN_FREE_TEXT_LENGTH = 100
_ENTITIES = "account|client|customer|employee|item|member|order|passenger|patient|product|row|user"
_KEY_NAME = re.compile(
    rf"(?i:(.*[\W_])?(id|uuid|guid|pk)|id[\W_].*|.*_key|({_ENTITIES})id|index|unnamed: 0)"
    r"|.*[a-z0-9]I[dD]"
)


class ColumnKind(Enum):
    NUMBER = "a number"
    NUMBER_IN_TEXT = "numbers stored as text"
    # Only the `describe` command detects MIXED, which needs more rows than the profile reads.
    MIXED = "numbers mixed with other text"
    CATEGORY = "a category"
    KEY = "a key"
    ROW_NUMBER = "a row number"
    FREE_TEXT = "free text"
    DISTINCT = "most rows have their own value"
    NESTED = "neither numbers nor categories"

    @property
    def is_usable(self) -> bool:
        return self in (ColumnKind.NUMBER, ColumnKind.NUMBER_IN_TEXT, ColumnKind.CATEGORY)


@dataclass(frozen=True)
class _TextProfile:
    """The statistics of one text column, from the statement profile_text_columns."""

    row_count: int = 0
    distinct_count: int = 0
    number_count: int = 0
    has_leading_zeros: bool = False
    has_fractions: bool = False
    has_codes: bool = False
    mean_length: float = 0
    mean_word_count: float = 0

    @property
    def has_high_cardinality(self) -> bool:
        distinct = self.distinct_count
        return distinct > max(20, self.row_count / 2) or distinct == self.row_count > 4

    @property
    def kind(self) -> ColumnKind:
        has_few_levels = self.distinct_count <= min(_MAX_CATEGORY_LEVELS, self.row_count / 10)
        are_codes = self.has_leading_zeros or (
            not self.has_fractions and (self.has_codes or has_few_levels)
        )
        are_numbers = self.number_count >= _MIN_NUMERIC_FRACTION * float(self.row_count)
        if self.number_count and are_numbers and not are_codes:
            return ColumnKind.NUMBER_IN_TEXT
        is_long = (
            self.mean_word_count >= _MIN_FREE_TEXT_WORDS
            or self.mean_length >= _MIN_FREE_TEXT_LENGTH
        )
        if is_long and (self.has_high_cardinality or self.distinct_count > _MAX_CATEGORY_LEVELS):
            return ColumnKind.FREE_TEXT
        return ColumnKind.DISTINCT if self.has_high_cardinality else ColumnKind.CATEGORY


def infer_column_kinds(
    backend: Backend, source: Source, columns: Sequence[Column], *, find_keys: bool = True
) -> dict[str, ColumnKind]:
    text_names = [
        column.name
        for column in columns
        if not (is_numeric_type(column) or column.is_money or column.is_nested)
    ]
    profiles = _profile_text_columns(backend, source, text_names)
    keys = set()
    if find_keys and source.table:
        select = backend.dialect.render_engine_template("list_key_columns", table=source.table)
        keys = {name for (name,) in backend.execute(select)}

    def infer_kind(column: Column) -> ColumnKind:
        if column.is_nested:
            return ColumnKind.NESTED
        kind = profiles[column.name].kind if column.name in profiles else ColumnKind.NUMBER
        # A low-cardinality key, such as a country code, is kept as a categorical feature.
        may_be_key = find_keys and kind is not ColumnKind.CATEGORY and not column.is_time
        if may_be_key and (column.name in keys or _KEY_NAME.fullmatch(column.name)):
            return ColumnKind.KEY
        return ColumnKind.ROW_NUMBER if find_keys and has_index_name(source, column) else kind

    return {column.name: infer_kind(column) for column in columns}


def find_high_cardinality_text(backend: Backend, source: Source, names: Sequence[str]) -> list[str]:
    """Return the text columns in which most values are distinct."""
    profiles = _profile_text_columns(backend, source, names)
    return [name for name, profile in profiles.items() if profile.has_high_cardinality]


def _profile_text_columns(
    backend: Backend, source: Source, names: Sequence[str]
) -> dict[str, _TextProfile]:
    profiles = dict.fromkeys(names, _TextProfile())
    # A column can be NULL in the first rows, so reprofile columns below _MIN_PROFILED_VALUES.
    # The empty-row filter is slow to plan, so the first pass omits it if there are several columns.
    skips_empty_rows = len(names) == 1
    while names:
        select = backend.dialect.render(
            "common/features/profile_text_columns",
            source=source.relation,
            names=names,
            skips_empty_rows=skips_empty_rows,
        )
        profiles |= {names[index]: _TextProfile(*row) for index, *row in backend.execute(select)}
        sparse = [name for name in names if profiles[name].row_count < _MIN_PROFILED_VALUES]
        names = () if skips_empty_rows and sparse == list(names) else sparse
        skips_empty_rows = True
    return profiles
