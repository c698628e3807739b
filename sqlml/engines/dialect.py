"""The interface through which Python and the templates render an engine's SQL.

A dialect has four parts:

- `Dialect` renders identifiers and literals, and declares the engine's capabilities.
- `Dialect.macros` has the SQL expressions that differ between engines. They are Jinja macros,
  documented in sql/engines/dialect.sql.
- `Dialect.ddl` renders the statements that create and replace tables.
- `Dialect.limits` has the thresholds at which an algorithm switches to another form of a query.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from sqlml.core.errors import require_valid_text
from sqlml.engines import templates
from sqlml.engines.ddl import TableDDL

# A function that renders an expression from the SQL of its operands.
ExpressionRenderer = Callable[[Sequence[str]], str]

_PLACEHOLDER = re.compile(r"<(\w+(?::double)?)>")


@dataclass(frozen=True)
class Limits:
    # The maximum branch count of a query's nested CASE expressions. Above it, joins are faster.
    max_case_branches: int
    # The maximum tree node count of an inline expression. Above it, a table lookup is faster.
    max_inline_nodes: int
    # The maximum number of products summed in one table scan, or None for no limit.
    max_products_per_scan: int | None = None


class Dialect:
    """Renders an engine's SQL. Method arguments are SQL, except `value`, `name` and `pattern`."""

    engine: ClassVar[str]  # The engine's directory in sql/engines/.
    macro_files: ClassVar[tuple[str, ...]]  # A later file overrides the macros of earlier files.
    ddl: ClassVar[TableDDL]
    limits: ClassVar[Limits]

    # True if the engine has stored procedures, which retrain and promote models without Python.
    has_procedures: ClassVar[bool] = False
    has_roles: ClassVar[bool] = False
    # Whether one recursive CTE runs an iteration faster than a loop over statements does.
    has_fast_recursion: ClassVar[bool] = False
    # Whether a column's collation can make different strings equal.
    has_collations: ClassVar[bool] = True
    # True if a regex match on a text is slower than splitting the text and grouping its words.
    has_slow_regex: ClassVar[bool] = False

    # The SQL types of a stored function's JSON parameter. The first is the engine's native type.
    json_types: ClassVar[tuple[str, ...]] = ("JSON",)
    # The settings that must be in effect wherever a value is cast to text.
    text_settings: ClassVar[Mapping[str, str]] = {}

    # Templates

    def render(self, path: str, /, **arguments: Any) -> str:
        """Render the statement at `path`, such as `registry/list_models`."""
        return templates.render(self, path, {}, arguments)

    def render_engine_template(self, name: str, /, **arguments: Any) -> str:
        """Render the statement `name` from the directory sql/engines/ENGINE."""
        return self.render(f"engines/{self.engine}/{name}", **arguments)

    @property
    def macros(self) -> templates.Macros:
        """The Jinja macros of `macro_files`, as callables. The first call imports Jinja."""
        return templates.Macros(self)

    def get_template_globals(self) -> dict[str, Any]:
        """Return the Python values and functions that every template can use."""
        return {
            "engine": self.engine,
            "has_procedures": self.has_procedures,
            "has_roles": self.has_roles,
            "has_collations": self.has_collations,
            "has_slow_regex": self.has_slow_regex,
            **asdict(self.limits),
            "text_settings": self.text_settings,
            "get_job_settings": self.get_job_settings,
            "quote": self.quote,
            "literal": self.literal,
            "double": self.double,
            "as_text": self.as_text,
            "render_pattern": self.render_pattern,
            "render": self.render,
            "render_engine_template": self.render_engine_template,
        }

    # Identifiers

    def quote(self, *names: str) -> str:
        """Quote each name as an identifier, and join them with dots."""
        return ".".join('"' + _validate_text(name).replace('"', '""') + '"' for name in names)

    def fold_identifier(self, name: str) -> str:
        """Return the name that an unquoted identifier refers to."""
        return name

    def get_identifier_key(self, name: str) -> str:
        """Return a comparison key for `name`, following the engine's identifier case rules."""
        return name

    def check_new_name(self, name: str) -> None:
        """Raise UsageError if the engine would not store `name` unchanged."""
        _validate_text(name)

    # Literals and types

    def literal(self, value: str | int | float | None) -> str:
        """Render a Python value as an SQL constant."""
        if value is None:
            return "NULL"
        if isinstance(value, str):
            return "'" + _validate_text(value).replace("'", "''") + "'"
        if isinstance(value, float):
            return self.double(f"'{value!r}'")
        return str(value).upper()

    def double(self, number: str) -> str:
        """Render a cast of `number` to DOUBLE PRECISION."""
        return f"CAST({number} AS DOUBLE PRECISION)"

    def as_text(self, expression: str) -> str:
        """Render a cast of `expression` to text that compares by code point under any collation."""
        return f'CAST({expression} AS TEXT) COLLATE "C"'

    def translate_type(self, name: str) -> str:
        """Translate the type `name`, from a stored model signature, to this engine's type."""
        return name

    def render_pattern(self, pattern: str) -> str:
        """Render an expression for the text of `pattern`, with a row's value for each <column>.

        <column:double> renders the value as a double constant. For example, `sum(x_<id>)` becomes
        `'sum(x_' || CAST(id AS TEXT) || ')'`.
        """
        return " || ".join(
            self._render_placeholder(part) if index % 2 else self.literal(part)
            for index, part in enumerate(_PLACEHOLDER.split(pattern))
            if part
        )

    def _render_placeholder(self, placeholder: str) -> str:
        column, _, type_name = placeholder.partition(":")
        return self._render_double_text(column) if type_name else f"CAST({column} AS TEXT)"

    def _render_double_text(self, column: str) -> str:
        return self.render_pattern(self.double(f"'<{column}>'"))

    # Jobs and stored functions

    def get_job_settings(self, search_path: str | None) -> dict[str, str]:
        """Return the settings that apply during one training or scoring job."""
        return {}

    def bind_operands(
        self, operands: Sequence[str], render_body: ExpressionRenderer, has_subquery: bool = False
    ) -> str:
        """Render `render_body(operands)` so that each operand is evaluated only once."""
        return render_body(operands)


def lowercase_ascii_letters(name: str) -> str:
    return re.sub("[A-Z]", lambda match: match[0].lower(), name)


def _validate_text(text: str) -> str:
    return require_valid_text("A name or value", text)
