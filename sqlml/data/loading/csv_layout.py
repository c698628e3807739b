"""Detects a CSV file's delimiter and header.

DuckDB's sniffer is not used, because it skips every row above a ragged row.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

from sqlml.core.errors import Error
from sqlml.core.formatting import is_formula
from sqlml.core.progress import ProgressLogger
from sqlml.data.loading.csv_header import (
    detect_header,
    is_common_column_name,
    is_header_continuation,
    normalize_row,
)
from sqlml.data.loading.options import FileOptions
from sqlml.data.loading.raw_data import BASKETS_ADVICE, require_name_count
from sqlml.data.loading.text_files import ENCODING_ADVICE

DELIMITERS = ",;\t|"
# The ASCII unit separator is the delimiter of single-column files, so that no line is split.
_NO_DELIMITER = "\x1f"
HEAD_LENGTH = 100_000
_HEAD_ROW_COUNT = 200
_MAX_TITLE_ROWS = 20
_MIN_REGULAR_ROW_SHARE = 0.9


@dataclass(frozen=True)
class CsvLayout:
    delimiter: str
    # The number of rows before the last header row, or before the data if there is no header.
    skipped_row_count: int
    header_rows: list[list[str]]  # The header rows, as normalize_row returns them.
    has_titles: bool
    names: list[str]
    generated_names: set[str]  # The names generated for columns whose header cell is empty.
    is_padded: bool  # Whether a space follows every delimiter.


def detect_layout(
    path: Path, copy: Path, options: FileOptions, logger: ProgressLogger
) -> CsvLayout:
    with copy.open(encoding="utf-8", newline="") as file:
        head = file.read(HEAD_LENGTH)
    if "\0" in head.partition("\n")[0]:
        raise Error(f"{path} is not text: its first line has NUL characters. {ENCODING_ADVICE}")
    delimiter = options.delimiter or _choose_delimiter(path, head, options, logger)
    rows = _parse_rows(head, delimiter)
    skip = (options.skip or 0) if options.header_rows == 0 else options.skip
    start = _find_header_index(rows, skip)
    if start >= len(rows):
        raise Error(f"Cannot detect a header: the file {path} is empty.")
    titles = [row for row in rows[:start] if _list_nonblank_cells(row)]
    if options.skip is None and titles:
        logger.warn(
            f"Skipped {len(titles)} line(s) above the header of {path.name}, starting with "
            f"{_list_nonblank_cells(titles[0])[0][:60]!r}. --skip (skip=) sets the line count."
        )
    header_count = options.header_rows
    if header_count is None:
        header_count = _count_header_rows(path, head, delimiter, start, options)
    cells = _get_name_cells(path, rows[start:], header_count, options)
    names = _deduplicate_names(cells)
    _, row_text = _locate_row(head, delimiter, start)
    return CsvLayout(
        delimiter,
        skipped_row_count=start + max(header_count - 1, 0),
        header_rows=[normalize_row(row) for row in rows[start : start + header_count]],
        has_titles=bool(titles),
        names=names,
        generated_names={name for name, cell in zip(names, cells, strict=True) if not cell.strip()},
        is_padded=len(cells) > 1 and row_text.count(delimiter + " ") == row_text.count(delimiter),
    )


def find_line_number(copy: Path, layout: CsvLayout, normalized_row: list[str]) -> int | None:
    """Return the number of the first line below the header that equals `normalized_row`."""
    with copy.open(encoding="utf-8", newline="") as file:
        lines = islice(enumerate(file, 1), layout.skipped_row_count + 1, None)
        for number, line in lines:
            [row] = _create_csv_reader([line[:HEAD_LENGTH]], layout.delimiter)
            if normalize_row(row) == normalized_row:
                return number
    return None


def _choose_delimiter(path: Path, head: str, options: FileOptions, logger: ProgressLogger) -> str:
    tables = {delimiter: _parse_rows(head, delimiter) for delimiter in DELIMITERS}
    split_tables = [
        rows for rows in tables.values() if any(len(row) > 1 for row in rows[options.skip :])
    ]
    if not all(_is_single_column(rows, options) for rows in split_tables):
        return max(tables, key=lambda each: _score_table_layout(tables[each], options.skip))
    if split_tables:
        rows = split_tables[0]
        [name] = rows[_find_header_index(rows, options.skip or 0)]
        if options.header_rows is None and any(name in row for row in rows if len(row) > 1):
            raise Error(
                f"The first line of {path}, {name[:60]!r}, is also an item of a later line. "
                f"{BASKETS_ADVICE} If it is a header, load it with --header-rows 1 (header_rows=)."
            )
        logger.warn(
            f"Read {path.name} as one column, because its first line has no delimiter. "
            f"If that line is a title, load it with --skip (skip=). {BASKETS_ADVICE}"
        )
    return _NO_DELIMITER


def _is_single_column(rows: list[list[str]], options: FileOptions) -> bool:
    """Return whether the first of `rows` is a single column's header rather than a title row."""
    first = _find_header_index(rows, options.skip or 0)
    first_wide_index = next((i for i in range(first, len(rows)) if len(rows[i]) > 1), None)
    if first_wide_index is None or first_wide_index == first:
        return False
    if options.skip is not None:
        return True
    name, header = rows[first][0], _find_header_index(rows, None)
    if header > first and (
        re.match("#|sep=", name)
        or not all(map(_list_nonblank_cells, rows[first:header]))
        or (len(rows[header]) > 2 and " " in name)
    ):
        return False
    return is_common_column_name(name) or not any(
        detect_header(rows[index], rows[index + 1 :], options.null)
        for index in {first_wide_index, header} - {first}
    )


def _count_header_rows(
    path: Path, head: str, delimiter: str, start: int, options: FileOptions
) -> int:
    """Return the header row count, 0 or 1. Reject a missing, ambiguous or multirow header."""
    rows = _parse_rows(head, delimiter)
    first = rows[start]
    indexes = (i for i in range(start + 1, len(rows)) if _list_nonblank_cells(rows[i]))
    body = [i for i in indexes if normalize_row(rows[i]) != normalize_row(first)]
    body_rows = [rows[index] for index in body]

    def describe_row(index: int) -> str:
        number, row_text = _locate_row(head, delimiter, index)
        return f"Line {number} of {path}, {row_text.strip()[:60]!r},"

    is_header = detect_header(first, body_rows, options.null)
    if options.columns and normalize_row(options.columns) != normalize_row(first):
        if is_header is None:
            raise Error(
                f"{describe_row(start)} could be a header or data. "
                "Load it with --header-rows 1 or --header-rows 0 (header_rows=)."
            )
        if not is_header:
            return 0
    elif is_header is False and not options.columns:
        raise Error(
            f"{describe_row(start)} looks like data, not a header. Name the columns with "
            "--columns (columns=), or if it is the header, load it with --header-rows 1 "
            f"(header_rows=). {BASKETS_ADVICE}"
        )
    if body and is_header_continuation(body_rows[0], body_rows[1:], options.null):
        raise Error(
            f"{describe_row(body[0])} looks like a second header line. To skip it, load the "
            f"file with --header-rows {body[0] - start + 1} (header_rows=). If it has the names, "
            f"use --skip {body[0]} (skip=). If it is data, use --header-rows 1."
        )
    return 1


def _get_name_cells(
    path: Path, rows: list[list[str]], header_count: int, options: FileOptions
) -> list[str]:
    """Return the column names from `options.columns` or the header, with "" if unnamed."""
    if options.columns:
        # `options.columns` may omit trailing columns that are empty in every row.
        used_positions = (
            i for row in rows for i, cell in enumerate(row[: len(rows[0])], 1) if cell.strip()
        )
        column_count = min(max(len(options.columns), *used_positions), len(rows[0]))
        require_name_count(options.columns, column_count, str(path))
        return [*options.columns, *[""] * (len(rows[0]) - column_count)]
    if not header_count:
        return [""] * len(rows[0])
    cells = [re.sub(r"\s*\n\s*", " ", cell) for cell in rows[0]]
    return [
        cell.removeprefix("'") if options.unescape and is_formula(cell) else cell for cell in cells
    ]


def _parse_rows(head: str, delimiter: str) -> list[list[str]]:
    reader = _create_csv_reader(io.StringIO(head, newline=""), delimiter)
    rows = list(islice(reader, _HEAD_ROW_COUNT))
    is_truncated = len(head) == HEAD_LENGTH and len(rows) > 1
    return rows[:-1] if is_truncated else rows


def _locate_row(head: str, delimiter: str, index: int) -> tuple[int, str]:
    """Return the line number and the original text of the row at `index`."""
    lines = list(io.StringIO(head, newline=""))
    reader = _create_csv_reader(lines, delimiter)
    ends = [0, *(reader.line_num for _ in islice(reader, index + 1))]
    return ends[-2] + 1, "".join(lines[ends[-2] : ends[-1]])


def _create_csv_reader(lines: Iterable[str], delimiter: str) -> Any:
    """Return a CSV reader that allows one space before a quoted cell, as DuckDB does."""
    unpadded = (line.replace(f'{delimiter} "', f'{delimiter}"') for line in lines)
    return csv.reader(unpadded, delimiter=delimiter)


def _list_nonblank_cells(row: list[str]) -> list[str]:
    return [cell for cell in row if cell.strip()]


def _find_modal_width(rows: list[list[str]]) -> tuple[int, float]:
    """Return the most frequent column count in `rows`, and the fraction of rows that have it."""
    widths = Counter(len(row) for row in rows if _list_nonblank_cells(row))
    width = max(widths, key=lambda each: (widths[each], each), default=0)
    return width, widths[width] / max(widths.total(), 1)


def _find_header_index(rows: list[list[str]], skip: int | None) -> int:
    """Return the index of the first row that is not blank, a comment or a title."""
    if skip is not None:
        return next((i for i in range(skip, len(rows)) if _list_nonblank_cells(rows[i])), len(rows))
    first = _find_header_index(rows, 0)
    width, _ = _find_modal_width(rows)
    for index in range(first, min(first + _MAX_TITLE_ROWS, len(rows))):
        row = rows[index]
        nonblank_count = len(_list_nonblank_cells(row))
        precedes_blank_row = index + 1 < len(rows) and not _list_nonblank_cells(rows[index + 1])
        is_full = len(row) == width and (
            nonblank_count > width / 2 or (nonblank_count and not row[0].strip())
        )
        if is_full and (_is_plausible_header(row) or not precedes_blank_row):
            # Skip the rows before `index` only if the later rows have a uniform column count.
            is_regular = _find_modal_width(rows[index + 1 :])[1] >= _MIN_REGULAR_ROW_SHARE
            return index if is_regular and _is_plausible_header(row) else first
        is_title = precedes_blank_row or nonblank_count <= max(width / 2, 1)
        if not is_title and not row[0].startswith("#"):
            break
    return first


def _is_plausible_header(row: list[str]) -> bool:
    """Return False if `row[0]` is numeric, or if `row` is a sentence split at one comma."""
    is_sentence = len(row) == 2 and row[1].startswith(" ")
    return not is_sentence and not re.fullmatch(r"[-\d.,/: ]*\d", row[0])


def _score_table_layout(rows: list[list[str]], skip: int | None) -> tuple[bool, bool, float, int]:
    """Return a sort key that is highest if `rows` have a uniform column count above 1."""
    index = _find_header_index(rows, skip)
    body = [row for row in rows[index:] if _list_nonblank_cells(row)]
    if not body or len(body[0]) == 1:
        return False, False, 0, 0
    regular_share = sum(len(row) == len(body[0]) for row in body) / len(body)
    is_first_row = index == _find_header_index(rows, skip or 0)
    return regular_share > 0.5, is_first_row, round(regular_share, 1), len(body[0])


def _deduplicate_names(header: list[str]) -> list[str]:
    names: dict[str, str] = {}
    for position, cell in enumerate(header, 1):
        base = cell.strip() or f"column_{position}"
        candidates = (base if number == 1 else f"{base}_{number}" for number in count(1))
        name = next(each for each in candidates if each.lower() not in names)
        names[name.lower()] = name
    return list(names.values())
