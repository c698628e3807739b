"""Resolves user-supplied table names against the catalog."""

import re
from collections.abc import Sequence
from secrets import token_hex

from sqlml.core.errors import Error, UsageError
from sqlml.core.options import require_text
from sqlml.engines.backend import Backend, Table
from sqlml.engines.dialect import Dialect
from sqlml.schema.migrations import INTERNAL_PREFIXES

_IDENTIFIER = r'"(?:[^"]|"")+"|`(?:[^`]|``)+`|[^\W\d][\w$]*'


def list_tables(backend: Backend, name: str) -> list[Table]:
    """Return the tables that `name` could refer to, in search path order."""
    tables = backend.list_tables(_split_name(backend.dialect, require_text("A table's name", name)))
    return sorted(tables, key=lambda table: (table.search_order is None, table.search_order))


def find_table(dialect: Dialect, tables: list[Table], name: str) -> Table | None:
    """Return the table called `name`, or else the only case-insensitive match in `tables`."""
    if exact := _find_exact_match(dialect, tables, name):
        return exact
    folded_names = {name.casefold(), ".".join(_split_name(dialect, name)).casefold()}
    matches = [
        table
        for table in tables
        if folded_names & {".".join(each).casefold() for each in table.name_variants}
    ]
    if len({table.name for table in matches}) > 1:
        choices = " or ".join(dialect.quote(*table.path) for table in matches)
        raise Error(f"The table name {name} is ambiguous: it could mean {choices}. Quote it.")
    return matches[0] if matches else None


def _find_exact_match(dialect: Dialect, tables: list[Table], name: str) -> Table | None:
    """Match `name` as a SQL identifier, or else as literal text without quotes."""
    key = tuple(map(dialect.get_identifier_key, _split_name(dialect, name)))
    variants = [(table, parts) for table in tables for parts in table.name_variants]
    matches = [t for t, parts in variants if tuple(map(dialect.get_identifier_key, parts)) == key]
    matches += [table for table, parts in variants if ".".join(parts) == name]
    return matches[0] if matches else None


def resolve_output_table(backend: Backend, name: str, replace: bool) -> tuple[Sequence[str], bool]:
    """Validate the output table `name`. Return its qualified path, and whether it exists."""
    dialect = backend.dialect
    existing = _find_exact_match(dialect, list_tables(backend, name), name)
    if not name.strip():
        raise UsageError("The output table name must not be empty.")
    *schema, table = path = existing.path if existing else _split_name(dialect, name)
    dialect.check_new_name(table)
    if schema and schema[-1].lower() == "sqlml" and table.startswith(INTERNAL_PREFIXES):
        raise Error(f"The name {name} is reserved for sqlml. Choose another.")
    if existing and not existing.is_table:
        raise Error(f"Cannot write to {name}, which is a view. Choose another table name.")
    if existing and not replace:
        raise Error(
            f"The table {name} already exists. "
            "Choose another name, or replace it with --replace (replace=True)."
        )
    return path, existing is not None


def generate_staging_name() -> str:
    """Return a unique name for a staging table, which is later renamed or dropped."""
    return f"sqlml_new_{token_hex(6)}"


def _split_name(dialect: Dialect, name: str) -> tuple[str, ...]:
    """Split a qualified SQL name into unquoted parts. Any other text is a single part."""
    if not re.fullmatch(rf"({_IDENTIFIER})(\.({_IDENTIFIER})){{0,2}}", name):
        return (name,)
    return tuple(
        part[1:-1].replace(2 * part[0], part[0])
        if part[0] in '"`'
        else dialect.fold_identifier(part)
        for part in re.findall(_IDENTIFIER, name)
    )
