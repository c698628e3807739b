"""Opens the backend for a path, a URL or an existing connection.

Each engine's driver is imported only when it is needed, because the imports are slow.
"""

from __future__ import annotations

import os
import re
from typing import Any

from sqlml.core.errors import UsageError, require_valid_text
from sqlml.engines.backend import Backend

DEFAULT_DATABASE = "models.duckdb"

_POSTGRES_SCHEME = re.compile(r"^\s*postgres(ql)?(\+\w+)?://", re.IGNORECASE)
_LIBPQ_KEYWORD = re.compile(r"\s*([A-Za-z][\w ]*?)\s*=")
_DUCKDB_SUFFIXES = (".duckdb", ".ddb", ".db")
# A URL scheme has at least two letters, which distinguishes it from a Windows drive letter.
_URL_OR_CREDENTIALS = re.compile(r"^\s*[a-z][a-z0-9+]+:|://|:.*@|password\s*=", re.IGNORECASE)


def get_default_database() -> str:
    return os.environ.get("SQLML_DB") or DEFAULT_DATABASE


def open_backend(database: Any, read_only: bool, swap: bool = False) -> Backend:
    """Open a backend for a path, a URL, a SQLAlchemy Engine or a DuckDB connection."""
    is_swap = swap and not read_only
    backend = _open_for_swap(database) if is_swap else _open_database(database, read_only)
    backend.read_only = read_only
    return backend


def is_postgres(address: str) -> bool:
    """Return whether `address` is a PostgreSQL URL or keyword/value string, valid or not."""
    require_valid_text("The database's address", address)
    if not (keyword := _LIBPQ_KEYWORD.match(address)):
        return bool(_POSTGRES_SCHEME.match(address))
    if not address.lower().endswith(_DUCKDB_SUFFIXES):
        return True
    from psycopg.pq import Conninfo

    # dbname=shop.db is a connection string, and year=2024/models.duckdb is a path.
    return keyword[1].encode() in (option.keyword for option in Conninfo.get_defaults())


def _open_for_swap(database: Any) -> Backend:
    if not isinstance(database, str | os.PathLike) or is_postgres(os.fspath(database)):
        raise UsageError("Only a DuckDB file can be swapped.")
    from sqlml.engines.duckdb.swap import open_swap_backend

    return open_swap_backend(_parse_duckdb_path(os.fspath(database)))


def _open_database(database: Any, read_only: bool) -> Backend:
    if isinstance(database, str | os.PathLike):
        return _open_address(os.fspath(database), read_only)
    if hasattr(database, "raw_connection"):
        return _adopt_engine(database, read_only)
    if type(database).__name__ == "DuckDBPyConnection":
        from sqlml.engines.duckdb.backend import DuckDBBackend

        return DuckDBBackend.adopt_connection(database, owns_connection=False)
    raise UsageError(
        f"Cannot connect to a {type(database).__name__}. "
        "Give a path, a URL, a SQLAlchemy Engine or a DuckDB connection."
    )


def _open_address(address: str, read_only: bool) -> Backend:
    if is_postgres(address):
        from sqlml.engines.postgresql.backend import PostgresBackend

        return PostgresBackend.open(_POSTGRES_SCHEME.sub("postgresql://", address))
    from sqlml.engines.duckdb.backend import DuckDBBackend

    return DuckDBBackend.open(_parse_duckdb_path(address), read_only)


def _adopt_engine(engine: Any, read_only: bool) -> Backend:
    if engine.dialect.name == "duckdb":
        from sqlml.engines.duckdb.backend import DuckDBBackend

        with engine.connect() as pooled:
            connection = pooled.connection.driver_connection.duplicate()
            return DuckDBBackend.adopt_connection(connection, owns_connection=True)
    if engine.dialect.driver == "psycopg":
        from sqlml.engines.postgresql.backend import PostgresBackend

        return PostgresBackend.from_engine(engine)
    return _open_address(engine.url.render_as_string(hide_password=False), read_only)


def _parse_duckdb_path(address: str) -> str:
    path = address.removeprefix("duckdb:///")
    # The message omits the address, which may contain a password.
    if not path or _URL_OR_CREDENTIALS.search(path):
        raise UsageError(
            "The database must be a DuckDB file, a postgresql:// URL or a libpq keyword/value "
            "string. Put ./ before a file name that looks like a URL."
        )
    return path
