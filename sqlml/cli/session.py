"""State and helpers that all commands share: the database connection and the output."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from functools import partial
from itertools import chain
from shutil import get_terminal_size
from typing import TYPE_CHECKING

import click

from sqlml.api.model import Model
from sqlml.core import formatting
from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.core.results import Result
from sqlml.engines.backend import Backend
from sqlml.engines.connection import (
    DEFAULT_DATABASE,
    get_default_database,
    is_postgres,
    open_backend,
)
from sqlml.schema import migrations

if TYPE_CHECKING:
    from sqlml.api.database import Database


def _store_value(context: click.Context, option: click.Parameter, value: object) -> None:
    """Store an option's `value` in `context.meta`, which all levels of a command share."""
    if value is not None:
        context.meta[f"sqlml.{option.name}"] = value


_context_option = partial(click.option, expose_value=False, callback=_store_value)
_db_option = _context_option(
    "--db",
    metavar="DB",
    help="A DuckDB file, a postgresql:// URL or a libpq string. "
    f"[default: $SQLML_DB, or {DEFAULT_DATABASE}]",
)
_format_option = _context_option(
    "--format",
    type=click.Choice(["table", "csv", "json"]),
    help="The output format. [default: table]",
)
add_swap_option = _context_option(
    "--swap",
    is_flag=True,
    help="Write to a copy of the DuckDB file and then swap it in, without blocking readers.",
)
on_option = click.option(
    "--on",
    metavar="duckdb|URL",
    help="Compute in an embedded DuckDB, or on the Spark cluster that has the tables (sc://...).",
)


def add_shared_options(command: click.Command) -> click.Command:
    """Add --db and --format to a command. If an option is repeated, its last value applies."""
    return _format_option(_db_option(command))


def is_swap_enabled() -> bool:
    return bool(click.get_current_context().meta.get("sqlml.swap"))


def is_database_given() -> bool:
    return "sqlml.db" in click.get_current_context().meta


def get_address() -> str:
    return str(click.get_current_context().meta.get("sqlml.db", get_default_database()))


def open_database(*, writes: bool) -> Database:
    """Open the database until the command ends. It is read-only unless `writes` is true."""
    from sqlml.api.database import Database

    return Database(_open_backend(writes), _TerminalLogger())


def open_model(name: str) -> Model:
    """Open a model read-only. This avoids the slow imports of `open_database`."""
    return Model(_open_backend(writes=False), _TerminalLogger(), name)


def _open_backend(writes: bool) -> Backend:
    backend = open_backend(get_address(), read_only=not writes, swap=is_swap_enabled())
    return click.get_current_context().with_resource(closing(backend))


def open_existing_database() -> Database:
    """Open the database for writing. Raise Error for a DuckDB file without the sqlml schema."""
    if not is_postgres(get_address()):
        with closing(open_backend(get_address(), read_only=True)) as backend:
            if not migrations.get_installed_revision(backend):
                raise Error(f"There are no models in {backend.description}.")
    return open_database(writes=True)


def get_output_format() -> str:
    return str(click.get_current_context().meta.get("sqlml.format", "table"))


def print_message(message: str) -> None:
    """Print `message` to standard error, because standard output is reserved for results."""
    click.echo(formatting.escape_control_characters(message), err=True)


def print_warning(message: str) -> None:
    print_message(f"Warning: {message}")


def print_result(result: Result) -> None:
    _print_rows([result])


def print_batches(batches: Generator[Result, None, None]) -> None:
    """Stream `batches` to standard output. Print nothing if the result has no columns."""
    with closing(batches):  # Close `batches` before the connection, even after BrokenPipeError.
        if (first := next(batches)).columns:
            _print_rows(chain([first], batches))


def _print_rows(batches: Iterable[Result]) -> None:
    match get_output_format():
        case "json":
            texts = formatting.render_json(batches)
        case "csv":
            texts = formatting.render_csv(batches)
        case _:
            max_width = get_terminal_size().columns if sys.stdout.isatty() else None
            texts = formatting.render_table(batches, max_width)
    for text in texts:
        click.echo(text, nl=False, color=True)  # color=True preserves ANSI escapes in `text`.


def print_sections(sections: Mapping[str, Result]) -> None:
    """Print each table under its heading. With --format csv, print only the first table."""
    if get_output_format() == "json":
        objects: dict[str, object] = {
            name: dict(table.rows) if list(table.columns[1:]) == ["value"] else table
            for name, table in sections.items()
        }
        click.echo(formatting.format_json(objects))
    elif get_output_format() == "csv":
        print_result(next(iter(sections.values())))
    else:
        for position, (heading, table) in enumerate(each for each in sections.items() if each[1]):
            click.secho("\n" * bool(position) + heading.replace("_", " ").capitalize(), bold=True)
            print_result(table)


class _TerminalLogger(ProgressLogger):
    def __init__(self) -> None:
        super().__init__(show_progress=sys.stderr.isatty())

    def warn(self, message: str) -> None:
        print_warning(message)
