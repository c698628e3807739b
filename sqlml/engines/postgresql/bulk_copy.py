"""Copies rows between DuckDB and PostgreSQL in either direction, through a CSV file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from operator import itemgetter
from pathlib import Path
from selectors import EVENT_READ, DefaultSelector
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, cast

from psycopg import Copy
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus

from sqlml.core.columns import Column
from sqlml.core.errors import DatabaseError, Error
from sqlml.engines.backend import Backend

_COMMON_TYPES = "TEXT BOOLEAN SMALLINT INTEGER BIGINT DATE TIME TIMESTAMP INTERVAL UUID"
_POSTGRES_TYPES = {
    **{name: name for name in _COMMON_TYPES.split()},
    **dict.fromkeys(["TINYINT", "UTINYINT"], "SMALLINT"),
    **dict.fromkeys(["UBIGINT", "HUGEINT", "UHUGEINT", "BIGNUM"], "NUMERIC"),
    **dict.fromkeys(["TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"], "TIMESTAMP"),
    "VARCHAR": "TEXT",
    "USMALLINT": "INTEGER",
    "UINTEGER": "BIGINT",
    "FLOAT": "REAL",
    "DOUBLE": "DOUBLE PRECISION",
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMPTZ",
    "TIME WITH TIME ZONE": "TIMETZ",
}
_BLOCK_BYTES = 1 << 20
_POLL_INTERVAL_SECONDS = 0.1


def copy_rows_into_table(target: Backend, table: str, reader: Backend, select: str) -> None:
    """Create `table` in `target` with the rows that `select` returns on `reader`."""
    definitions = []
    for column in reader.get_columns(f"({select})"):
        target.dialect.check_new_name(column.name)
        name = target.dialect.quote(column.name)
        definitions.append(f"{name} {_translate_column(name, column.type)[0]}")
    target.execute(f"CREATE TABLE {table} ({', '.join(definitions)})")
    send_rows(reader, select, target, table, is_new_table=True)
    target.execute(f"ANALYZE {table}")


def send_rows(
    duckdb: Backend, select: str, postgres: Backend, table: str, is_new_table: bool
) -> None:
    """Append the result of `select` on `duckdb` to `table` on `postgres`, using COPY."""
    values = [
        _translate_column(duckdb.dialect.quote(column.name), column.type)[1]
        for column in duckdb.get_columns(f"({select})")
    ]
    statement = f"COPY {table} FROM STDIN (FORMAT csv, FREEZE {is_new_table})"
    with _create_csv_path() as path:
        duckdb.execute(
            f"COPY (SELECT {', '.join(values)} FROM ({select})) "
            f"TO {duckdb.dialect.literal(str(path))} (HEADER false, FORCE_QUOTE *)"
        )
        try:
            with (
                path.open("rb") as rows,
                _start_copy(postgres, statement) as copy,
            ):
                while block := rows.read(_BLOCK_BYTES):
                    copy.write(block)
        except DatabaseError as error:
            if "0x00" in str(error):
                _reject_nul_characters(duckdb, select)
            raise


def export_rows(
    postgres: Backend,
    relation: str,
    column_pairs: Sequence[tuple[Column, Column]],
    duckdb: Backend,
    table: str,
) -> None:
    """Copy `relation` to a new DuckDB `table`. `column_pairs` has (source, target) columns."""
    export = postgres.dialect.render_engine_template(
        "export_csv", source=relation, column_pairs=column_pairs
    )
    with _create_csv_path() as path:
        with path.open("wb") as output, _start_copy(postgres, export) as copy:
            max_row_bytes = _receive_rows(copy, output)
        duckdb.execute(
            duckdb.dialect.render(
                "engines/postgresql/import_csv",
                table=table,
                path=str(path),
                columns=[column for _, column in column_pairs],
                max_row_bytes=max_row_bytes,
            )
        )


@contextmanager
def _start_copy(postgres: Backend, statement: str) -> Iterator[Copy]:
    # Cast to Any, because importing PostgresBackend here would be a circular import.
    with cast(Any, postgres).open_cursor() as cursor, cursor.copy(statement.encode()) as copy:
        yield copy


@contextmanager
def _create_csv_path() -> Iterator[Path]:
    """Yield a path in a temporary directory that only this user can read."""
    with TemporaryDirectory(prefix="sqlml-") as directory:
        yield Path(directory, "rows.csv")


def _receive_rows(copy: Copy, output: BinaryIO) -> int:
    """Write the rows of the running COPY to `output`, and return the maximum row size in bytes.

    Rows are batched per socket read, which avoids the per-row overhead of psycopg's iterator.
    """
    connection, max_row_bytes = copy.connection.pgconn, 0
    read_row = partial(connection.get_copy_data, 1)  # Non-blocking: empty if no row is buffered.
    with DefaultSelector() as selector:
        selector.register(connection.socket, EVENT_READ)
        while True:
            rows = list(takewhile(len, map(itemgetter(1), iter(read_row, None))))
            output.write(b"".join(rows))
            max_row_bytes = max([max_row_bytes, *map(len, rows)])
            result = connection.get_result()
            if result is None or result.status != ExecStatus.COPY_OUT:
                break
            selector.select(_POLL_INTERVAL_SECONDS)
            connection.consume_input()
    while connection.get_result():
        pass
    if result and result.status != ExecStatus.COMMAND_OK:
        raise error_from_result(result)
    return max_row_bytes


def _reject_nul_characters(reader: Backend, select: str) -> None:
    """Raise an error that names the column with a NUL character. The server's error omits it."""
    [flags] = reader.execute(
        f"SELECT bool_or(contains(CAST(COLUMNS(*) AS TEXT), chr(0))) FROM ({select})"
    )
    for column, has_nul in zip(reader.get_columns(f"({select})"), flags, strict=True):
        if has_nul:
            raise Error(
                f'The column "{column.name}" has a NUL character, which PostgreSQL cannot store.'
            ) from None


def _translate_column(name: str, duckdb_type: str) -> tuple[str, str]:
    """Return a column's PostgreSQL type, and the DuckDB expression that formats its values."""
    if duckdb_type in _POSTGRES_TYPES:
        return _POSTGRES_TYPES[duckdb_type], name
    if duckdb_type.startswith("DECIMAL") and duckdb_type.endswith(")"):
        return duckdb_type, name
    if duckdb_type == "BLOB":
        return "BYTEA", rf"'\x' || hex({name})"
    if element_type := _POSTGRES_TYPES.get(duckdb_type.removesuffix("[]")):
        element = r"""'"' || regexp_replace(CAST(item AS TEXT), '["\\]', '\\\0', 'g') || '"'"""
        elements = f"[coalesce({element}, 'NULL') FOR item IN {name}]"
        return f"{element_type}[]", f"'{{' || array_to_string({elements}, ',') || '}}'"
    return "JSONB", f"to_json({name})"
