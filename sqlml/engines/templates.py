"""Renders the statements in sql/ with Jinja, which is imported only when it is first needed."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, MutableMapping
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from sqlml.engines.statements import get_preamble, get_statement

if TYPE_CHECKING:
    from jinja2 import Environment

# The delimiter of a query that generates a SQL fragment. NUL cannot occur in valid SQL text.
DYNAMIC_SQL_MARKER = "\0"

# Each alternative starts with a literal character, which enables the regex prefix optimization.
_LINE_BREAK_OR_QUOTED = re.compile(
    r"""\n(?=[^\n]) | --[^\n]* | /\*.*?\*/ | "[^"]*" | \0[^\0]*\0
    | '(?<=\b[eE]')(?:\\.|''|[^'\\])*' | '[^']*' | \$(\w*)\$.*?\$\1\$""",
    re.VERBOSE | re.DOTALL,
)


class TemplateDialect(Protocol):
    """The part of a dialect that configures the Jinja environment."""

    macro_files: ClassVar[tuple[str, ...]]

    def get_template_globals(self) -> dict[str, Any]: ...

    def __hash__(self) -> int: ...


class Macros:
    """A dialect's macros as Python functions."""

    def __init__(self, dialect: TemplateDialect) -> None:
        self._dialect = dialect

    def __getattr__(self, name: str) -> Callable[..., str]:
        macros: Mapping[str, Any] = get_environment(self._dialect).globals
        if name not in macros:
            raise AttributeError(f"The dialect has no macro named {name}.")
        macro: Callable[..., str] = macros[name]
        return macro


class RewrittenStatement(str):
    """A statement that is passed to `rewrite` after its dynamic SQL fragments are resolved."""

    rewrite: Callable[[str], str]

    def __new__(cls, sql: str, rewrite: Callable[[str], str]) -> Self:
        statement = super().__new__(cls, sql)
        statement.rewrite = rewrite
        return statement


def render(
    dialect: TemplateDialect, path: str, available: Mapping[str, Any], arguments: Mapping[str, Any]
) -> str:
    """Render the statement at `path` with `arguments` and the `available` values it declares."""
    statement = get_statement(path)
    inputs = statement.bind_inputs(arguments, available)
    template = get_environment(dialect).get_template(statement.path)
    return template.render(run_preamble(dialect, statement.file) | inputs).strip()


def load_macros(dialect: TemplateDialect, file: str, /, **variables: Any) -> Any:
    """Return an object that has the macros of `file` as attributes."""
    return get_environment(dialect).get_template(file).make_module(variables)


@cache
def run_preamble(dialect: TemplateDialect, file: str) -> dict[str, Any]:
    """Return the macros and constants that `file` defines or imports for its statements."""
    template = get_environment(dialect).get_template(file)
    context = template.new_context()
    list(template.root_render_func(context))
    return context.vars


def indent(sql: object, width: int = 4) -> str:
    """Indent each line of `sql` after the first by `width` spaces, except inside quoted text.

    A dynamic fragment is not indented either, so that its copies stay equal and run only once.
    """
    return _LINE_BREAK_OR_QUOTED.sub(
        lambda match: "\n" + " " * width if match[0] == "\n" else match[0], str(sql).strip()
    )


def dollar_quote(text: str) -> str:
    """Return `text` as a dollar-quoted string, with a tag that does not occur in it."""
    tag = "$sql$"
    while tag in text + "$":
        tag = tag[:-1] + "_$"
    return tag + text + tag


def substitute_identifier(sql: str, name: str, replacement: str) -> str:
    return re.sub(rf"\b{name}\b", lambda _: replacement, sql)


def mark_dynamic_sql(query: str) -> str:
    """Return a dynamic SQL fragment, which is replaced at run time by the text `query` returns."""
    return DYNAMIC_SQL_MARKER + query.strip() + DYNAMIC_SQL_MARKER


def render_text_expression(sql: str) -> str:
    """Return an expression whose value is the text of `sql` with its dynamic fragments resolved."""
    return " || ".join(
        f"({fragment})" if index % 2 else dollar_quote(fragment)
        for index, fragment in enumerate(sql.split(DYNAMIC_SQL_MARKER))
    )


def render_dynamic_choice(condition: str, sql: str, otherwise: str) -> str:
    """Return a fragment that is `sql` if `condition` is true at run time, else `otherwise`."""
    if condition in ("true", "false") or sql == otherwise:
        return sql if condition == "true" else otherwise
    if_true, if_false = render_text_expression(sql), render_text_expression(otherwise)
    return mark_dynamic_sql(f"SELECT CASE WHEN {condition} THEN {if_true} ELSE {if_false} END")


@cache
def get_environment(dialect: TemplateDialect) -> Environment:
    from jinja2 import Environment, FunctionLoader, StrictUndefined

    from sqlml.engines.template_cache import TemplateCache

    class SharedGlobalsEnvironment(Environment):
        def make_globals(self, d: MutableMapping[str, Any] | None) -> MutableMapping[str, Any]:
            """Return the globals as a dict, which is faster to copy than Jinja's ChainMap."""
            return {**self.globals, **d} if d else self.globals

    environment = SharedGlobalsEnvironment(
        loader=FunctionLoader(_load_source),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        cache_size=-1,
        bytecode_cache=TemplateCache(),
    )
    shared: dict[str, Any] = environment.globals
    shared.update(
        dialect.get_template_globals(),
        render_text_expression=render_text_expression,
        dynamic_sql=lambda caller: mark_dynamic_sql(caller()),
    )
    environment.filters.update(
        indent=indent,
        dollar_quote=dollar_quote,
        substitute_identifier=substitute_identifier,
        quote=shared["quote"],
    )
    for file in dialect.macro_files:
        # With shared=True, a macro can also reference the names that later files define.
        module = environment.get_template(file).make_module(shared, shared=True)
        shared.update({name: value for name, value in vars(module).items() if name[0] != "_"})
    return environment


def _load_source(name: str) -> tuple[str, str, None]:
    """Return the file's preamble if `name` ends in .sql, or else the body of statement `name`."""
    if name.endswith(".sql"):
        return get_preamble(name), name, None
    statement = get_statement(name)
    # The padding makes the line numbers in a traceback match those of the file.
    padding = "\n" * (statement.line_number - 1)
    return f"{{#{padding}#}}{statement.body}", statement.file, None
