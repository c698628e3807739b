"""Detects a CSV header by comparing a row with the rows below it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

Row = Sequence[str]

_NULL_MARKER = re.compile(
    r"(?i)|[-–—?.]{1,2}|#.*|n/?a|n\.a\.|nan|nat|null|none|nil|missing|unknown|tbd|\\n|-?inf(inity)?"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_KIND_PATTERNS = {
    "date": re.compile(
        rf"(?i)(\d+[-./]\d+[-./]\d+|\d\d?:\d\d|\d\d?[-. ]+{_MONTH}[-, ]+\d\d|{_MONTH} \d\d?,).*"
    ),
    "number": re.compile(r"[-+−($€£\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[-%$€£)\s]*"),
    "boolean": re.compile("(?i)true|false"),
}
_COMMON_COLUMN_NAME = re.compile(
    "(?i)id|name|text|body|message|comment|review|title|description|content|subject|sentence"
    "|label|class|category|target|type|status|city|country|email|user|customer|item|product"
)
_YEAR = re.compile(r"(19|20)\d\d")
_SEPARATOR_LINE = re.compile(r":?[-=_]{3,}:?")
_MIN_KIND_SHARE = 0.7


def normalize_row(row: Iterable[str | None]) -> list[str]:
    """Normalize `row` for comparison with the header. Strip spaces, quotes and BOMs."""
    return [(cell or "").strip(' \ufeff"').lower() for cell in row]


def detect_header(
    first: Row, rows_below: Sequence[Row], null_markers: Sequence[str]
) -> bool | None:
    """Return whether the row `first` is a header, or None if `rows_below` is inconclusive."""
    body = [row for row in rows_below if normalize_row(row) != normalize_row(first)]
    columns = _pair_cells_with_columns(first, body)
    kinds = [
        (_classify_cell(cell, null_markers), _classify_column(values, null_markers))
        for cell, values in columns
    ]
    if _has_numeric_labels(columns) or any(
        column_kind in _KIND_PATTERNS and kind not in (None, column_kind)
        for kind, column_kind in kinds
    ):
        return True
    if any(kind not in (None, "text") and kind == column_kind for kind, column_kind in kinds):
        return False
    if not body and all(kind in _KIND_PATTERNS for kind, _ in kinds):
        return False
    if any(map(is_common_column_name, first)):
        return True
    return False if any(cell and cell in values for cell, values in columns) else None


def is_common_column_name(cell: str) -> bool:
    return bool(_COMMON_COLUMN_NAME.fullmatch(cell.strip()))


def is_header_continuation(
    row: Row, rows_below: Sequence[Row], null_markers: Sequence[str]
) -> bool:
    """Return whether `row` is a separator line, or has text in all numeric and date columns."""
    if all(_SEPARATOR_LINE.fullmatch(cell.strip()) for cell in row):
        return True
    columns = _pair_cells_with_columns(row, rows_below)
    if any(cell and cell in values for cell, values in columns):
        return False
    cells = [
        cell
        for cell, values in columns
        if _classify_cell(cell, null_markers)
        and _classify_column(values, null_markers) in ("number", "date")
    ]
    # Match a unit of measure such as m2 or kg/m3: at most one digit, which is not leading.
    return bool(cells) and all(re.fullmatch(r"[^\d<>]+(\d\D*)?", cell) for cell in cells)


def _pair_cells_with_columns(row: Row, rows_below: Sequence[Row]) -> list[tuple[str, list[str]]]:
    """Pair each cell of `row` with the values at the same index in `rows_below`."""
    return [
        (cell.strip(), [below[index].strip() for below in rows_below if index < len(below)])
        for index, cell in enumerate(row)
    ]


def _classify_cell(cell: str, null_markers: Sequence[str]) -> str | None:
    """Return a key of _KIND_PATTERNS, a digit mask such as INV-9, "text", or None for NULL."""
    if cell in null_markers or _NULL_MARKER.fullmatch(cell):
        return None
    kind = next((kind for kind, each in _KIND_PATTERNS.items() if each.fullmatch(cell)), None)
    return kind or (re.sub(r"\d+", "9", cell) if re.search(r"\d", cell) else "text")


def _classify_column(values: Sequence[str], null_markers: Sequence[str]) -> str | None:
    counts = Counter(filter(None, (_classify_cell(value, null_markers) for value in values)))
    min_count = _MIN_KIND_SHARE * counts.total()
    return next((kind for kind, count in counts.items() if count >= min_count), None)


def _has_numeric_labels(columns: Sequence[tuple[str, list[str]]]) -> bool:
    """Return whether the header cells are years, or pandas' default column labels 0, 1, 2."""
    numeric = [(cell, values) for cell, values in columns if _classify_cell(cell, ()) == "number"]
    labels = [cell for cell, _ in numeric]
    below = [value for _, values in numeric for value in values]
    if len(labels) < 2:
        return False
    if all(map(_YEAR.fullmatch, labels)) and len(set(labels)) == len(labels):
        return 2 * sum(bool(_YEAR.fullmatch(value)) for value in below) < len(below)
    is_range = [cell for cell, _ in columns if cell] == [str(n) for n in range(len(labels))]
    return is_range and not all(map(str.isdecimal, below))
