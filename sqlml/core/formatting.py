"""Formats results as text tables, HTML, CSV and JSON.

The `render_` functions take a result in batches, which share their columns, and yield text
batch by batch. There is always a first batch, even if it has no rows.
"""

import json
import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from itertools import zip_longest
from typing import Any

Row = tuple[Any, ...]

# Matches the prefix that makes a spreadsheet evaluate a cell as a formula, after any escaping
# apostrophes. Python and DuckDB both read this pattern, so it has no lookahead.
FORMULA_START = r"'*([\t\r\n]|[ \t\r\n]*[-+=@－＋＝＠])"
SIGNED_NUMBER = r"'*[-+][0-9.]*([eE][-+]?[0-9]+)?"

_FORMULA_START, _SIGNED_NUMBER = re.compile(FORMULA_START), re.compile(SIGNED_NUMBER)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
# Spreadsheets also split unquoted text at semicolons and tabs, depending on the locale.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]')
_NUMBER_TYPES = (int, float, Decimal)
_COLUMN_GAP = "  "
_MIN_COLUMN_WIDTH = 2  # A wide character occupies two terminal cells.


@dataclass(frozen=True, repr=False)
class Tabular:
    """A result set: column names and row tuples."""

    columns: Sequence[str] = ()
    rows: Sequence[Row] = ()

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one dictionary for each row."""
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that a terminal does not interpret them."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def format_html_table(result: Tabular, max_rows: int) -> str:
    """Format the first `max_rows` rows as an HTML table, followed by the omitted row count."""
    from html import escape

    rows = result.rows[:max_rows]
    sides = ["right" if _is_numeric(rows, i) else "left" for i in range(len(result.columns))]

    def format_row(tag: str, texts: Iterable[str]) -> str:
        cells = (
            f'<{tag} style="text-align: {side}">{escape(text)}</{tag}>'
            for side, text in zip(sides, texts, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    lines = [
        "<table>",
        f"<thead>{format_row('th', result.columns)}</thead>",
        "<tbody>",
        *(format_row("td", map(format_value, row)) for row in rows),
        "</tbody>",
        "</table>",
    ]
    if (omitted_count := len(result.rows) - max_rows) > 0:
        lines.append(f"<p>… {omitted_count:,} more rows</p>")
    return "\n".join(lines)


def render_table(batches: Iterable[Tabular], max_width: int | None = None) -> Iterator[str]:
    """Yield aligned rows, with the first batch's column widths. Text wraps at `max_width`."""
    widths: list[int] = []
    for batch in batches:
        rows = [list(map(format_value, row)) for row in batch.rows]
        lines: list[str] = []
        if not widths:
            header = list(map(escape_control_characters, batch.columns))
            is_right_aligned = [_is_numeric(batch.rows, index) for index in range(len(header))]
            widths = [max(map(_measure_width, cells)) for cells in zip(header, *rows, strict=True)]
            widths = _shrink_widths(widths, max_width) if max_width else widths
            lines += _format_row(header, widths, is_right_aligned, bool(max_width))
            lines.append("─" * (sum(widths) + len(_COLUMN_GAP) * (len(widths) - 1)))
        for row in rows:
            lines += _format_row(row, widths, is_right_aligned, bool(max_width))
        yield "".join(line + "\n" for line in lines)


def _measure_width(text: str) -> int:
    """Return the number of terminal cells that `text` occupies."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _shrink_widths(widths: Sequence[int], max_width: int) -> list[int]:
    """Reduce the largest of `widths`, so that a row fits in `max_width` if possible."""
    available = max_width - len(_COLUMN_GAP) * (len(widths) - 1)
    caps = range(available, _MIN_COLUMN_WIDTH, -1)
    fitting = (cap for cap in caps if sum(min(width, cap) for width in widths) <= available)
    cap = next(fitting, _MIN_COLUMN_WIDTH)
    return [min(width, cap) for width in widths]


def _format_row(
    cells: Sequence[str], widths: Sequence[int], is_right_aligned: Sequence[bool], wraps: bool
) -> Iterator[str]:
    lines = zip_longest(*map(_wrap_cell, cells, widths), fillvalue="") if wraps else [cells]
    for line in lines:
        yield _COLUMN_GAP.join(map(_pad_cell, line, widths, is_right_aligned)).rstrip()


def _wrap_cell(text: str, width: int) -> list[str]:
    if _measure_width(text) <= width:
        return [text]
    from rich.cells import chop_cells

    width = max(width, _MIN_COLUMN_WIDTH)
    lines = textwrap.wrap(text, width, break_on_hyphens=False)
    return [piece for line in lines for piece in chop_cells(line, width)]


def _pad_cell(text: str, width: int, is_right_aligned: bool) -> str:
    padding = " " * (width - _measure_width(text))
    return padding + text if is_right_aligned else text + padding


def _is_numeric(rows: Sequence[Row], index: int) -> bool:
    return all(row[index] is None or type(row[index]) in _NUMBER_TYPES for row in rows)


def render_csv(batches: Iterable[Tabular]) -> Iterator[str]:
    """Yield CSV with a header. Text that a spreadsheet would evaluate is prefixed with `'`."""
    for index, batch in enumerate(batches):
        rows = batch.rows if index else [tuple(batch.columns), *batch.rows]
        yield "".join((",".join(map(_format_csv_field, row)) or '""') + "\n" for row in rows)


def is_formula(text: str) -> bool:
    """Return whether `text` is a spreadsheet formula, ignoring any leading escape apostrophes."""
    return bool(_FORMULA_START.match(text)) and not _SIGNED_NUMBER.fullmatch(text)


def _format_csv_field(value: Any) -> str:
    # The csv module would not quote a carriage return or a semicolon.
    if isinstance(value, str):
        text = "'" + value if is_formula(value) else value
    elif isinstance(value, bool | list | dict):
        text = json.dumps(_convert_json_value(value), ensure_ascii=False)
    else:
        text = "" if value is None else str(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def format_json(value: Any) -> str:
    """Format `value` as JSON. A result set is serialized as a list of objects."""
    return json.dumps(_convert_json_value(value), ensure_ascii=False, indent=2)


def render_json(batches: Iterable[Tabular]) -> Iterator[str]:
    """Yield the result batches as one JSON array, followed by a newline."""
    separator = "["
    for batch in (batch for batch in batches if batch.rows):
        yield separator + format_json(batch).removeprefix("[").removesuffix("\n]")
        separator = ","
    yield "[]\n" if separator == "[" else "\n]\n"


def format_value(value: Any) -> str:
    """Format `value` for display. Floats have 4 significant digits, or 2 decimals if >= 100."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.2f}" if 100 <= abs(value) < 1e15 else f"{value:.4g}"
        case list() | tuple():
            return ", ".join(map(format_value, value))
        case datetime():
            return value.isoformat(" ", "seconds")
    return escape_control_characters(str(value))


def _convert_json_value(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case Decimal() if value.as_tuple().exponent == 0:  # Conversion to float would lose digits.
            return int(value)
        case float() | Decimal():
            return float(value) if math.isfinite(value) else str(value)
        case Tabular():
            return _convert_json_value(value.to_dicts())
        case dict():
            return {str(key): _convert_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [_convert_json_value(item) for item in value]
        case date() | time():
            return value.isoformat()
    return str(value)
