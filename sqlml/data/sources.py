"""Opens a source of rows for training or prediction: a table, a view, a SELECT or a file."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sqlml.core.columns import Column, find_columns
from sqlml.core.errors import DatabaseError, Error, UsageError, suggest_name
from sqlml.core.paths import expand_user_path, get_data_format
from sqlml.core.progress import ProgressLogger
from sqlml.data.loading.files import render_file_query
from sqlml.data.table_names import find_table, list_tables
from sqlml.engines.backend import Backend, Table

SourceName = str | os.PathLike[str]

MASKED_QUERY = "a query"

_QUERY = re.compile(r"(\s|\(|--.*\n|/\*[\s\S]*?\*/)*(select|with|from|values)\b[\s(*]", re.I)


@dataclass(frozen=True)
class Source:
    relation: str  # The SQL for a FROM clause, without an alias.
    qualified_name: str  # A name that resolves to this source from any working directory.
    description: str
    columns: Sequence[Column]
    table: Table | None = None  # The catalog entry, or None for a view, query or file.
    is_query: bool = False

    def get_column(self, name: str) -> Column:
        """Return the column called `name`, or else the only case-insensitive match."""
        matches = find_columns(self.columns, name)
        if len(matches) > 1:
            names = " and ".join(f'"{column.name}"' for column in matches)
            raise Error(f'The column "{name}" is ambiguous: {self.description} has {names}.')
        if not matches:
            suggestion = suggest_name(name, (column.name for column in self.columns), "columns")
            raise Error(f'There is no column "{name}" in {self.description}.{suggestion}')
        return matches[0]

    def resolve_column_names(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return the exact column names for `names`. An entry may be a comma-separated list."""
        split_names: list[str] = []
        for name in names:
            is_column = find_columns(self.columns, name)
            split_names += [name] if is_column else map(str.strip, name.split(","))
        return tuple(dict.fromkeys(self.get_column(name).name for name in split_names))


def mask_query(source: str) -> str:
    """Replace a query with a placeholder, because its text may contain credentials."""
    return MASKED_QUERY if _QUERY.match(source) else source


def open_source(backend: Backend, source_name: SourceName, logger: ProgressLogger) -> Source:
    if not isinstance(source_name, str | os.PathLike):
        raise UsageError(
            f"source must be a table name, a SELECT or a path, not a {type(source_name).__name__}. "
            "To use a data frame, call load() first."
        )
    name = os.fspath(source_name)
    tables = list_tables(backend, name)
    if table := find_table(backend.dialect, tables, name):
        relation = backend.dialect.quote(*table.path)
        columns = _describe_columns(backend, relation)
        return Source(relation, relation, name, columns, table if table.is_table else None)
    if name == MASKED_QUERY:
        raise Error(
            "The model's source query was not copied to this database. Train it here first."
        )
    if _QUERY.match(name):
        return _open_query(backend, name)
    if get_data_format(name):
        return _open_file(backend, name, logger)
    user_tables = (table for table in tables if table.schema.lower() != "sqlml")
    suggestion = suggest_name(
        name, (".".join(next(t.name_variants)) for t in user_tables), "tables"
    )
    quoted_name = name if '"' in name else f'"{name}"'
    raise Error(f"There is no table or view {quoted_name} in {backend.description}.{suggestion}")


def _open_query(backend: Backend, query: str) -> Source:
    query = re.sub(r""";[\s;]*(--[^\n'"]*\s*)?\Z""", "", query).strip()
    try:
        relation = backend.wrap_query(query)
        columns = _describe_columns(backend, relation)
    except DatabaseError as error:
        raise type(error)(f"The source query failed: {error}") from None
    return Source(relation, query, "the source query", columns, is_query=True)


def _open_file(backend: Backend, name: str, logger: ProgressLogger) -> Source:
    with backend.open_reader() as reader:
        if reader is not backend:
            raise Error(
                f"PostgreSQL cannot read the file {name}. Load it into a table with sqlml load."
            )
        path = expand_user_path(name).absolute()
        relation = f"({render_file_query(reader, path, logger)})"
    return Source(relation, str(path), name, _describe_columns(backend, relation))


def _describe_columns(backend: Backend, relation: str) -> list[Column]:
    """Return the relation's columns, with `ignores_case` and `ignores_accents` set."""
    columns = backend.get_columns(relation)
    text_columns = [column for column in columns if column.type == "TEXT"]
    names = [backend.dialect.get_identifier_key(column.name) for column in columns]
    # The statement probe_collations cannot reference a duplicate column name.
    if not backend.dialect.has_collations or not text_columns or len(set(names)) < len(names):
        return columns
    probe = backend.dialect.render(
        "common/features/probe_collations", source=relation, columns=text_columns
    )
    [(ignores_case, ignores_accents)] = backend.execute(probe)
    probed = {
        column.name: replace(column, ignores_case=case, ignores_accents=accents)
        for column, case, accents in zip(text_columns, ignores_case, ignores_accents, strict=True)
    }
    return [probed.get(column.name, column) for column in columns]
