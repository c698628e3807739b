"""Defines Result, the result set of a query."""

from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, Self

from sqlml.core.errors import Error
from sqlml.core.formatting import Row as Row
from sqlml.core.formatting import Tabular, format_html_table, render_table

_MAX_DISPLAYED_ROWS = 60


class Result(Tabular):
    """Rows that iterate as tuples, print as a table and convert to pandas or Arrow."""

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Row:
        return self.rows[index]

    def __repr__(self) -> str:
        text = "".join(render_table([Tabular(self.columns, self.rows[:_MAX_DISPLAYED_ROWS])]))
        if (omitted_count := len(self) - _MAX_DISPLAYED_ROWS) > 0:
            text += f"... {omitted_count:,} more rows"
        return text.removesuffix("\n")

    def _repr_html_(self) -> str:
        return format_html_tables({"": self})

    @classmethod
    def from_dicts(cls, rows: Sequence[Mapping[str, Any]]) -> Self:
        """Build a result from one mapping for each row. A missing key becomes None."""
        columns = list(dict.fromkeys(name for row in rows for name in row))
        return cls(columns, [tuple(map(row.get, columns)) for row in rows])

    def to_pandas(self) -> Any:
        """Return the rows as a pandas DataFrame."""
        return _import_package("pandas").DataFrame(list(self.rows), columns=list(self.columns))

    def to_arrow(self) -> Any:
        """Return the rows as an Arrow table."""
        values = [[row[index] for row in self.rows] for index in range(len(self.columns))]
        return _import_package("pyarrow").table(values, names=list(self.columns))


def format_html_tables(tables: Mapping[str, Result]) -> str:
    """Format tables under their headings for a notebook. Omit empty tables that have a heading."""
    from html import escape

    # These CSS classes stop MathJax from rendering the text between $5 and $6 as a formula.
    lines = ['<div class="tex2jax_ignore mathjax_ignore">']
    for heading, table in tables.items():
        if heading and not table:
            continue
        if heading:
            lines.append(f"<h4>{escape(heading)}</h4>")
        lines.append(format_html_table(table, _MAX_DISPLAYED_ROWS))
    return "\n".join([*lines, "</div>"])


def _import_package(package: str) -> Any:
    try:
        return import_module(package)
    except ImportError:
        raise Error(f"This conversion needs {package}: pip install {package}") from None
