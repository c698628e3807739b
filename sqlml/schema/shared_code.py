"""The views and routines that all models share. Each migration reinstalls them from sql/."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import PurePosixPath

from sqlml.core.text import characters, folding
from sqlml.core.text.languages import list_snowball_languages
from sqlml.engines.dialect import Dialect
from sqlml.engines.duckdb.macro_rewriting import add_sort_directions
from sqlml.engines.postgresql import row_security
from sqlml.engines.statements import list_statements
from sqlml.engines.templates import render

# The registry's views come first, because the other views depend on them.
_VIEW_FILES = (
    "registry/views.sql",
    "**/views.sql",
)
_HISTORY_SUFFIX = "_history"
_COLUMN_COMMENT = re.compile(r"(\w+),?  -- (.+)")
_COMMENT_CONTINUATION = re.compile(r"\n *--    +")
_CREATE_STATEMENT = re.compile(r"^CREATE OR REPLACE (\w+) sqlml\.(\w+)", re.MULTILINE)
# The internal routines that public functions call with the caller's privileges.
_CALLER_ROUTINES = ["_has_only_keys"]


@cache
def render_shared_code(dialect: Dialect) -> list[str]:
    """Return the statements that create the shared routines and views."""
    routines = render_routines(dialect)
    views = [
        statement
        for view in list_statements(*_VIEW_FILES)
        for statement in _render_views(dialect, view.path)
    ]
    if not dialect.has_roles:
        return [*routines, *views]
    privileges = _render_files(
        dialect,
        f"engines/{dialect.engine}/privileges.sql",
        views=[name for _, name in list_created_objects(views)],
        routines=[name for _, name in list_created_objects(routines) if not name.startswith("_")],
        caller_routines=_CALLER_ROUTINES,
    )
    return [*routines, *views, *privileges]


def render_routines(dialect: Dialect) -> list[str]:
    """Return the statements that create the shared routines."""
    return _render_files(
        dialect,
        f"engines/{dialect.engine}/routines/*.sql",
        f"engines/{dialect.engine}/routines.sql",
        "*/routines.sql",
        "common/*/routines.sql",
        characters=characters,
        folding=folding,
        languages=list_snowball_languages(),
        row_security=row_security,
    )


def list_created_objects(statements: Iterable[str]) -> list[tuple[str, str]]:
    """Return the kind and the name of each view and routine that `statements` create."""
    return [match for statement in statements for match in _CREATE_STATEMENT.findall(statement)]


def _render_files(dialect: Dialect, *patterns: str, **inputs: object) -> list[str]:
    return [render(dialect, each.path, inputs, {}) for each in list_statements(*patterns)]


def _render_views(dialect: Dialect, path: str) -> Iterator[str]:
    """Render a view. For NAME_history, also render NAME, which has only the live versions.

    The statement's first comment describes the view, and each trailing comment describes a column.
    A comment continues on lines that start with `--` and four spaces.
    """
    name = PurePosixPath(path).name
    header, _, select = _COMMENT_CONTINUATION.sub(" ", dialect.render(path)).partition("\n")
    description = header.removeprefix("-- ")
    comments = dict(_COLUMN_COMMENT.findall(select))
    if name.endswith(_HISTORY_SUFFIX):
        yield from _render_view(dialect, name, select, f"{description} All versions.", comments)
        del comments["version"], comments["is_live"]
        select = f"SELECT {', '.join(comments)}\nFROM sqlml.{name}\nWHERE is_live"
    live_name = name.removesuffix(_HISTORY_SUFFIX)
    yield from _render_view(dialect, live_name, select, description, comments)


def _render_view(
    dialect: Dialect, name: str, select: str, description: str, comments: dict[str, str]
) -> Iterator[str]:
    # A DuckDB view would use the querying session's default_order and default_null_order.
    select = select if dialect.has_procedures else add_sort_directions(select)
    yield f"CREATE OR REPLACE VIEW sqlml.{name}{dialect.ddl.view_options} AS\n{select}"
    targets = {f"VIEW sqlml.{name}": description} | {
        f"COLUMN sqlml.{name}.{column}": comment for column, comment in comments.items()
    }
    yield ";\n".join(
        f"COMMENT ON {target} IS {dialect.literal(comment)}" for target, comment in targets.items()
    )
