"""Parses columns with candidate value formats, and counts each format's parse failures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlml.data.loading.raw_data import execute_statement
from sqlml.data.loading.value_formats import CONFLICTING_CONVENTIONS, ValueFormat
from sqlml.engines.backend import Backend

_SAMPLE_ROW_COUNT = 1000


@dataclass(frozen=True)
class ParseResult:
    """The statistics from parsing the non-blank values of one column with `format`."""

    format: ValueFormat
    value_count: int = 0
    invalid_count: int = 0
    min_invalid_value: str | None = None
    max_invalid_value: str | None = None
    inexact_value: str | None = None  # A value that `format.type` would round.
    example: str | None = None
    min_unit: str | None = None
    max_unit: str | None = None

    @property
    def is_match(self) -> bool:
        return not self.invalid_count and self.min_unit == self.max_unit


def profile_columns(
    reader: Backend, query: str, candidates: Mapping[str, Sequence[ValueFormat]]
) -> dict[str, list[ParseResult]]:
    """Return a result for each candidate format of each column, in order.

    The results that `select_best_matches` returns cover all rows. Others may cover only a sample.
    """
    sample = f"SELECT * FROM ({query}) LIMIT {_SAMPLE_ROW_COUNT}"
    profiles = _profile_formats(reader, sample, candidates)
    if reader.fetch_scalar(f"SELECT count(*) FROM ({sample})") < _SAMPLE_ROW_COUNT:
        return profiles

    def profile_all_rows(formats: Mapping[str, Sequence[ValueFormat]]) -> None:
        for name, results in _profile_formats(reader, query, formats).items():
            updated = {result.format: result for result in results}
            profiles[name] = [updated.get(result.format, result) for result in profiles[name]]

    def list_best_formats(name: str) -> list[ValueFormat]:
        return [result.format for result in select_best_matches(profiles[name])]

    # Scan all rows with the sample's best formats first, and with `fallbacks` only if none match.
    tried = {name: list_best_formats(name) for name in profiles}
    profile_all_rows(tried)
    fallbacks = {
        name: [each.format for each in results if each.is_match and each.format not in tried[name]]
        for name, results in profiles.items()
        if not set(list_best_formats(name)).issubset(tried[name])
    }
    profile_all_rows(fallbacks)
    return profiles


def select_best_matches(results: Sequence[ParseResult]) -> list[ParseResult]:
    """Return the first match in `results`, and the first match with a conflicting `convention`."""
    matches = [result for result in results if result.is_match]
    conflict = CONFLICTING_CONVENTIONS.get(matches[0].format.convention or "") if matches else None
    alternatives = [match for match in matches if conflict and match.format.convention == conflict]
    return matches[:1] + alternatives[:1]


def _profile_formats(
    reader: Backend, query: str, candidates: Mapping[str, Sequence[ValueFormat]]
) -> dict[str, list[ParseResult]]:
    names = [name for name in candidates if candidates[name]]
    if not names:
        return {}
    formats = list(dict.fromkeys(format for name in names for format in candidates[name]))
    format_indexes = {format: index for index, format in enumerate(formats)}
    pairs = [
        (column_index, format_indexes[format])
        for column_index, name in enumerate(names)
        for format in candidates[name]
    ]
    rows = execute_statement(
        reader, "profile_formats", raw_query=query, names=names, formats=formats, index_pairs=pairs
    )
    statistics = {(names[i], formats[j]): rest for i, j, *rest in rows}
    return {
        name: [ParseResult(each, *statistics.get((name, each), ())) for each in candidates[name]]
        for name in names
    }
