"""Executes SQL on DuckDB."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from threading import RLock
from typing import Any
from weakref import WeakValueDictionary

import duckdb

from sqlml.core.columns import Column, find_columns
from sqlml.core.errors import Busy, DatabaseError, Error, require_valid_text
from sqlml.core.paths import expand_user_path, get_data_format
from sqlml.core.results import Result
from sqlml.engines.backend import BATCH_ROW_COUNT, Backend, Reader
from sqlml.engines.duckdb.dialect import DUCKDB
from sqlml.engines.duckdb.settings import use_default_semantics
from sqlml.engines.duckdb.workers import run_interruptible_call

_AMBIGUOUS_NAME_MESSAGE = (
    'A DuckDB database named "sqlml" makes every name in the sqlml schema ambiguous. '
    "Give the file another name, such as models.duckdb."
)
ROW_GROUP_SIZE = 122_880
_STRING_TYPE = re.compile(r"VARCHAR[^\[]*|ENUM\(.*\)", re.DOTALL)
_OPERATOR_MEMORY_LIMIT = "operator_memory_limit"
_PROCESS_LOCKS: WeakValueDictionary[tuple[object, str], RLock] = WeakValueDictionary()


class DuckDBBackend(Reader):
    dialect = DUCKDB
    is_shared = False

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, description: str, owns_connection: bool = True
    ) -> None:
        self._connection = connection
        self._owns_connection = owns_connection
        self._spills_early = False
        self.description = description
        self.after_close = ExitStack()

    @classmethod
    def open(cls, path: str, read_only: bool = False) -> DuckDBBackend:
        file = expand_user_path(path)
        if file.name.lower().lstrip(".").split(".")[0] == "sqlml":
            raise Error(_AMBIGUOUS_NAME_MESSAGE)
        if get_data_format(path):  # DuckDB would open a data file in memory, without persistence.
            raise Error(f"{path} is a data file, not a database. Use it as a source instead.")
        if read_only and not os.path.exists(file):
            return cls(duckdb.connect(), f"{path} (the file does not exist)")
        if not path.startswith(":memory:"):
            file = file.absolute()  # Otherwise DuckDB loads an extension for a prefix like md:.
        try:
            connection = duckdb.connect(file, read_only=read_only)
        except duckdb.Error as error:
            if "lock" in str(error) and "Conflicting" in str(error):
                advice = " To change a file while others read it, use --swap (swap=True)."
                raise Busy(
                    f"{path} is busy: another process has it open, and DuckDB allows "
                    "either one writer or many readers. Try again when it has finished."
                    + ("" if read_only else advice)
                ) from None
            raise Error(f"Cannot open {path}: {_format_error(error)}") from None
        # DuckDB's progress bar prints to standard output.
        connection.execute("SET enable_progress_bar = false")
        return cls(connection, path)

    @classmethod
    def adopt_connection(
        cls, connection: duckdb.DuckDBPyConnection, owns_connection: bool
    ) -> DuckDBBackend:
        backend = cls(connection, "this DuckDB database", owns_connection)
        if backend.execute("SELECT 1 FROM duckdb_databases() WHERE lower(database_name) = 'sqlml'"):
            raise Error(_AMBIGUOUS_NAME_MESSAGE)
        return backend

    def execute(self, sql: str) -> Result:
        self._check_statement(sql)
        return self._run_interruptible_fetch(lambda: self._execute_statement(sql))

    def stream(self, sql: str) -> Generator[Result, None, None]:
        with self._reserve_connection_for_streaming(sql):
            batch = self._run_interruptible_fetch(
                lambda: self._execute_statement(sql, BATCH_ROW_COUNT)
            )
            yield batch
            while len(batch) == BATCH_ROW_COUNT:
                batch = self._run_interruptible_fetch(lambda: self._fetch_rows(BATCH_ROW_COUNT))
                yield batch

    def split_table(self, table: str) -> list[str]:
        # A user column named rowid shadows DuckDB's rowid pseudocolumn.
        if find_columns(self.get_columns(table), "rowid"):
            return [table]
        starts = self.execute(
            f"SELECT DISTINCT rowid - rowid % {ROW_GROUP_SIZE} FROM {table} ORDER BY 1"
        )
        return [
            f"(SELECT * FROM {table} WHERE rowid >= {start} AND rowid < {start + ROW_GROUP_SIZE})"
            for (start,) in starts
        ] or [table]

    def _run_interruptible_fetch(self, fetch: Callable[[], Result]) -> Result:
        try:
            return run_interruptible_call(fetch, self.interrupt)
        except (duckdb.Error, UnicodeError, TypeError) as error:
            raise DatabaseError(_format_error(error)) from None

    def _execute_statement(self, sql: str, max_rows: int | None = None) -> Result:
        cursor = self._connection.execute(sql)
        return Result() if cursor is None or not cursor.description else self._fetch_rows(max_rows)

    def _fetch_rows(self, max_rows: int | None) -> Result:
        cursor = self._connection
        names = [column[0] for column in cursor.description]
        return Result(names, cursor.fetchmany(max_rows) if max_rows else cursor.fetchall())

    def fetch_arrow(self, select: str) -> Any:
        try:
            return self._connection.sql(select).to_arrow_table()
        except duckdb.Error as error:
            raise DatabaseError(_format_error(error)) from None

    def in_transaction(self) -> bool:
        # A failed BEGIN would abort the caller's transaction, so compare transaction ids.
        query = "SELECT txid_current()"
        return bool(self.fetch_scalar(query) == self.fetch_scalar(query))

    @contextmanager
    def transaction(self, search_path: str | None = None, snapshot: bool = True) -> Iterator[None]:
        with ExitStack() as restore:
            with suppress(DatabaseError):  # Raised for locked settings or no memory_limit.
                if not self.in_transaction() and self._get_setting(_OPERATOR_MEMORY_LIMIT) is None:
                    self._enable_early_spilling()
                    restore.callback(self._disable_early_spilling)
            with use_default_semantics(self), super().transaction(search_path, snapshot):
                yield

    def read_transaction(self) -> AbstractContextManager[None]:
        return use_default_semantics(self) if self.in_transaction() else self.transaction()

    def _enable_early_spilling(self) -> None:
        """Set operator_memory_limit to half of memory_limit, so that aggregates spill to disk."""
        half = "parse_formatted_bytes(current_setting('memory_limit')) // 2"
        self.execute(f"SET {_OPERATOR_MEMORY_LIMIT} = {half} || ' bytes'")
        self._spills_early = True

    def _disable_early_spilling(self) -> None:
        self._spills_early = False
        self.execute(f"RESET {_OPERATOR_MEMORY_LIMIT}")

    @contextmanager
    def acquire_process_lock(self, resource: str, timeout_seconds: float) -> Iterator[None]:
        lock = _PROCESS_LOCKS.setdefault((self._get_file_path() or id(self), resource), RLock())
        if not lock.acquire(timeout=timeout_seconds):
            raise Busy(f"Another session is changing {resource}. Try again when it has finished.")
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def apply_limits(self, memory: str | None, workers: int | None) -> Iterator[None]:
        slow_optimizer = self.fetch_scalar(
            self.dialect.render_engine_template("find_slow_optimizer")
        )
        settings = {
            "memory_limit": memory,
            "threads": workers,
            "disabled_optimizers": slow_optimizer,
        }
        with ExitStack() as restore:
            for name, value in settings.items():
                if value is not None:
                    # Restore settings on a second cursor, because this transaction may be aborted.
                    other = DuckDBBackend(restore.enter_context(self._connection.cursor()), "")
                    restore.callback(other._restore_setting, name, self._get_setting(name))
                    self.execute(f"SET {name} = '{value}'")
            if memory and self._spills_early:
                self._enable_early_spilling()
            yield

    def _get_setting(self, name: str) -> Any:
        return self.fetch_scalar(f"SELECT current_setting('{name}')")

    def _restore_setting(self, name: str, value: Any) -> None:
        # Try RESET before SET, because current_setting rounds memory sizes down.
        self.execute(f"RESET {name}")
        if self._get_setting(name) != value:
            self.execute(f"SET {name} = '{value}'")

    def interrupt(self) -> None:
        self._connection.interrupt()

    def get_address(self) -> str:
        if not (file := self._get_file_path()):
            raise Error(f"Cannot reopen {self.description}: it is in memory and has no file.")
        return file

    def _get_file_path(self) -> str | None:
        is_current = "database_name = current_database()"
        path = self.fetch_scalar(f"SELECT path FROM duckdb_databases() WHERE {is_current}")
        return os.path.abspath(str(path)) if path else None

    def has_sqlml_table(self, name: str) -> bool:
        return bool(
            self.execute(
                "SELECT 1 FROM duckdb_tables() WHERE database_name = current_database() "
                f"AND schema_name = 'sqlml' AND table_name = '{name}'"
            )
        )

    def get_columns(self, relation: str) -> list[Column]:
        described = self.execute(f"DESCRIBE SELECT * FROM {relation} AS source")
        return [
            Column(name, "TEXT" if _STRING_TYPE.fullmatch(type_name) else type_name)
            for name, type_name, *_ in described
        ]

    @contextmanager
    def open_reader(self) -> Iterator[Reader]:
        yield self

    @contextmanager
    def register_frame(self, frame: Any) -> Iterator[str]:
        name = "_sqlml_frame"
        if any(getattr(getattr(frame, "index", None), "names", ())):
            frame = frame.reset_index(allow_duplicates=True)  # DuckDB ignores a pandas index.
        for column in getattr(frame, "columns", ()):
            if isinstance(column, str):
                require_valid_text("A column's name", column)
        try:
            self._connection.register(name, frame)
        except (duckdb.Error, ImportError) as error:
            raise Error(
                f"Cannot load a {type(frame).__name__}. Give a path, or a pandas, Polars or "
                f"Arrow table. ({_format_error(error)})"
            ) from None
        try:
            yield name
        finally:
            self._connection.unregister(name)

    def create_table_from_reader(self, table: str, reader: Backend, select: str) -> None:
        self.execute(f"CREATE TABLE {table} AS {select}")

    def close(self) -> None:
        if self._owns_connection:
            self._connection.close()
        self.after_close.close()


def is_read_only(sql: str) -> bool:
    """Return whether DuckDB can execute `sql` on a file that it opened read-only."""
    try:
        statements = duckdb.extract_statements(sql)
    except (duckdb.Error, TypeError):
        return True
    return all(statement.type == duckdb.StatementType.SELECT for statement in statements)


def _format_error(error: Exception) -> str:
    """Return DuckDB's message without its excerpt of the statement."""
    return re.split(r"\n+LINE \d+:", str(error))[0].strip()
