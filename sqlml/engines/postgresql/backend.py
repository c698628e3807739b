"""Executes SQL on PostgreSQL."""

from __future__ import annotations

import os
import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import islice
from typing import Any, cast
from urllib.parse import quote, unquote, urlencode

import psycopg
from psycopg.conninfo import make_conninfo

from sqlml.core.columns import Column
from sqlml.core.errors import Busy, DatabaseError, Error, LockTimeout
from sqlml.core.results import Result, Row
from sqlml.engines.backend import BATCH_ROW_COUNT, Backend, Reader
from sqlml.engines.postgresql.dialect import POSTGRES

_MIN_SERVER_VERSION = 14
_URL_PARAMETERS = (
    *("sslmode", "sslcert", "sslkey", "sslrootcert", "sslcrl", "options", "passfile"),
    *("channel_binding", "require_auth", "target_session_attrs"),
)
_LITERAL_OR_COMMENT = re.compile(
    r"""\b[eE]'(?:\\.|''|[^'\\])*' | '[^']*' | "[^"]*" | \$(\w*)\$.*?\$\1\$
    | --[^\n]* | /\*.*?\*/""",
    re.VERBOSE | re.DOTALL,
)
_SCHEMA_LOCK = "hashtext('sqlml schema'), 0"
_CONNECT_TIMEOUT_SECONDS = 10
_LOCK_NOT_AVAILABLE, _PROGRAM_LIMIT_EXCEEDED = "55P03", "54000"  # SQLSTATE codes


class PostgresBackend(Backend):
    dialect = POSTGRES
    is_shared = True
    _BEGIN_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ"
    _BEGIN_READ_COMMITTED = "BEGIN ISOLATION LEVEL READ COMMITTED"

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        connection.autocommit = True
        # A connection pooler may not support prepared statements.
        connection.prepare_threshold = None
        self.description = f'the PostgreSQL database "{connection.info.dbname}"'
        encoding = connection.info.parameter_status("server_encoding")
        if connection.info.server_version < _MIN_SERVER_VERSION * 10_000 or encoding != "UTF8":
            version = connection.info.parameter_status("server_version")
            self.close()
            raise Error(
                f"sqlml needs PostgreSQL {_MIN_SERVER_VERSION} or later and the UTF8 encoding, "
                f"but {self.description} has version {version} and {encoding}."
            )
        # psycopg parses only DateStyle ISO and IntervalStyle postgres.
        for name, style in {"DateStyle": "ISO", "IntervalStyle": "postgres"}.items():
            if (connection.info.parameter_status(name) or style).partition(",")[0] != style:
                self.execute(f"SET {name} = {style}")

    @classmethod
    def open(cls, address: str) -> PostgresBackend:
        defaults: dict[str, Any] = {"client_encoding": "UTF8", "fallback_application_name": "sqlml"}
        if "connect_timeout" not in address and "PGCONNECT_TIMEOUT" not in os.environ:
            defaults["connect_timeout"] = _CONNECT_TIMEOUT_SECONDS
        try:
            connection = psycopg.connect(address, **defaults)
        except (psycopg.Error, UnicodeError) as error:
            reason = _redact_password(" ".join(str(error).split()), address)
        else:
            return cls(connection)
        # Raise outside the except block, because the driver's error can contain the password.
        raise Error(f"Cannot connect to PostgreSQL: {reason}")

    @classmethod
    def from_engine(cls, engine: Any) -> PostgresBackend:
        from sqlalchemy.exc import SQLAlchemyError

        try:
            pooled = engine.raw_connection()
        except (psycopg.Error, SQLAlchemyError) as error:
            raise Error(f"Cannot connect to PostgreSQL: {error}") from None
        connection = pooled.driver_connection
        pooled.detach()  # An autocommit connection must not return to the application's pool.
        connection.commit()
        return cls(connection)

    @contextmanager
    def open_cursor(self) -> Iterator[psycopg.Cursor[Any]]:
        try:
            with self._connection.cursor() as cursor:
                yield cursor
        except psycopg.Error as error:
            if error.sqlstate == _LOCK_NOT_AVAILABLE and "timeout" in str(error):
                raise LockTimeout(
                    "Timed out waiting for a lock that another session holds on a table."
                ) from None
            parts = [error.diag.message_primary or str(error), error.diag.message_detail]
            if error.sqlstate == _PROGRAM_LIMIT_EXCEEDED and "row is too big" in str(error):
                parts.append("Keep fewer columns with --keep (keep=), or use fewer features.")
            raise DatabaseError("\n".join(filter(None, parts))) from None
        except (UnicodeError, NotImplementedError) as error:
            raise DatabaseError(str(error)) from None

    def execute(self, sql: str) -> Result:
        self._check_statement(sql)
        if self.read_only and not self.in_transaction():
            # Set READ ONLY per transaction: a session setting would leak through a pooler.
            sql = f"SET TRANSACTION READ ONLY; {sql}"
        with self.open_cursor() as cursor:
            cursor.execute(sql.encode())
            while cursor.nextset():
                pass
            if cursor.description is None:
                return Result()
            return Result([column.name for column in cursor.description], cursor.fetchall())

    def stream(self, sql: str) -> Generator[Result, None, None]:
        if not _is_single_select(sql):
            yield self.execute(sql)
            return
        names = None
        with (
            self.read_transaction() if self.read_only else nullcontext(),
            self._reserve_connection_for_streaming(sql),
            self.open_cursor() as cursor,
            # Closing psycopg's generator cancels the query and releases the connection.
            closing(cast(Generator[Row, None, None], cursor.stream(sql.encode()))) as rows,
        ):
            while batch := list(islice(rows, BATCH_ROW_COUNT)):
                names = names or [column.name for column in cursor.description or ()]
                yield Result(names, batch)
        if names is None:  # psycopg describes a streamed result only if it has rows.
            relation = self.wrap_query(sql.rstrip().removesuffix(";"))
            yield Result([column.name for column in self.get_columns(relation)], [])

    def in_transaction(self) -> bool:
        return self._connection.info.transaction_status.name in ("INTRANS", "INERROR")

    def lock_schema(self) -> None:
        self.execute(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")

    def lock_model(self, name: str, run_id: int | None = None) -> None:
        try:
            self.execute(f"SELECT sqlml._lock_model('{name}', {self.dialect.literal(run_id)})")
        except DatabaseError as error:
            raise Busy(str(error)) if "Another session" in str(error) else error from None

    def set_owner_role(self) -> None:
        self.execute(self.dialect.render_engine_template("set_owner_role"))

    @contextmanager
    def apply_limits(self, memory: str | None, workers: int | None) -> Iterator[None]:
        if memory:
            self.execute(f"SET LOCAL work_mem = '{memory}'")
        if workers:
            self.execute(f"SET LOCAL max_parallel_workers_per_gather = {workers - 1}")
        self.execute(self.dialect.render_engine_template("enable_connection_check"))
        yield

    def interrupt(self) -> None:
        with suppress(psycopg.Error):
            self._connection.cancel_safe()

    def get_address(self) -> str:
        info = self._connection.info
        parameters = [pair for pair in info.get_parameters().items() if pair[0] in _URL_PARAMETERS]
        query = urlencode(parameters, quote_via=quote)  # libpq does not read + as a space.
        host = f"[{info.host}]" if ":" in info.host else quote(info.host, safe="")
        user, database = quote(info.user, safe=""), quote(info.dbname, safe="")
        return f"postgresql://{user}@{host}:{info.port}/{database}{'?' * bool(query)}{query}"

    def connect_to_database(self, database: str) -> PostgresBackend:
        info = self._connection.info
        return self.open(make_conninfo(info.dsn, dbname=database, password=info.password))

    def has_sqlml_table(self, name: str) -> bool:
        # Unlike to_regclass, this query needs no privileges and finds a newly created schema.
        rows = f"pg_catalog.pg_tables WHERE schemaname = 'sqlml' AND tablename = '{name}'"
        return bool(self.execute(f"SELECT 1 FROM {rows}"))

    def get_search_path(self) -> str:
        schemas = self.fetch_scalar("SELECT CAST(current_schemas(false) AS TEXT[])")
        return ", ".join([*map(self.dialect.quote, schemas), "pg_temp"])

    def prefers_scratch_tables(self) -> bool:
        # Prefer tables if the role can create them, because parallel workers cannot read CTEs.
        return bool(self.fetch_scalar("SELECT has_schema_privilege('sqlml', 'CREATE')"))

    def get_columns(self, relation: str) -> list[Column]:
        self._check_statement(relation)
        with self.open_cursor() as cursor:
            cursor.execute(f"SELECT * FROM {relation} AS source LIMIT 0".encode())
            described = cursor.description or []
        oids = [column.type_code for column in described]
        types: dict[int, str] = dict(
            self.execute(self.dialect.render_engine_template("get_type_names", oids=oids)).rows
        )
        return [
            Column(column.name, types[column.type_code], column.precision) for column in described
        ]

    @contextmanager
    def open_reader(self) -> Iterator[Reader]:
        from sqlml.engines.duckdb.backend import DuckDBBackend

        with closing(DuckDBBackend.open(":memory:")) as reader:
            yield reader

    def create_table_from_reader(self, table: str, reader: Backend, select: str) -> None:
        from sqlml.engines.postgresql.bulk_copy import copy_rows_into_table

        copy_rows_into_table(self, table, reader, select)

    def close(self) -> None:
        self._connection.close()


def _is_single_select(sql: str) -> bool:
    """Return whether `sql` is a single read-only query, which can be streamed."""
    code = _LITERAL_OR_COMMENT.sub(" ", sql.rstrip().removesuffix(";")).lower()
    is_query = re.match(r"[\s(]*(select|with|table|values)\b", code)
    return bool(is_query) and not re.search(r";|\b(into|update|delete)\b", code)


def _redact_password(message: str, address: str) -> str:
    """Redact the password of `address`, because libpq quotes any part that it cannot parse."""
    passwords = re.findall(r"://[^:]*:(.*)@|(?:password|pwd)\s*=\s*(.*)", address, re.S | re.I)
    for password in map("".join, passwords):
        for form in (password, unquote(password)):
            for part in filter(None, [form, *re.split(r"[@/:?#&=,;'\s]", form)]):
                message = re.sub(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", "***", message)
    return message
