"""The interface through which sqlml executes SQL on a connection."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, ClassVar

from sqlml.core.columns import Column
from sqlml.core.errors import Error, require_valid_text
from sqlml.core.results import Result
from sqlml.engines.dialect import Dialect

BATCH_ROW_COUNT = 5_000


@dataclass(frozen=True)
class Table:
    """A table or view in the catalog."""

    catalog: str
    schema: str
    name: str
    is_table: bool
    # The table's rank in the search path, or None if its name must be qualified.
    search_order: int | None
    is_local: bool

    @property
    def path(self) -> tuple[str, ...]:
        """The parts of the table's qualified name. The catalog is omitted if `is_local`."""
        catalog = "" if self.is_local else self.catalog
        return tuple(filter(None, (catalog, self.schema, self.name)))

    @property
    def name_variants(self) -> Iterator[tuple[str, ...]]:
        """Each qualified or unqualified name that can refer to the table."""
        if self.search_order is not None:
            yield (self.name,)
        yield self.schema, self.name
        yield self.catalog, self.schema, self.name
        if self.schema == "main":
            yield self.catalog, self.name


class Backend(ABC):
    """One connection, which is in autocommit mode outside `transaction`."""

    dialect: ClassVar[Dialect]
    is_shared: ClassVar[bool]  # True if other processes can connect concurrently.
    _BEGIN_SNAPSHOT: ClassVar[str] = "BEGIN"
    _BEGIN_READ_COMMITTED: ClassVar[str] = "BEGIN"
    description: str  # Identifies the database in messages, and never contains a password.
    read_only = False
    _is_streaming = False

    # Statements

    @abstractmethod
    def execute(self, sql: str) -> Result:
        """Execute `sql` and return the rows of its last statement, or raise DatabaseError."""

    def fetch_scalar(self, sql: str) -> Any:
        """Return the first value of a query's first row, or None if it has no rows."""
        rows = self.execute(sql)
        return rows[0][0] if rows else None

    def stream(self, sql: str) -> Generator[Result, None, None]:
        """Yield the rows of `sql` in batches. Other statements fail until the generator ends."""
        yield self.execute(sql)

    @abstractmethod
    def interrupt(self) -> None:
        """Cancel the running statement, from another thread."""

    def require_writable(self) -> None:
        if self.read_only:
            raise Error("This connection is read-only. Connect again without read_only.")

    @contextmanager
    def _reserve_connection_for_streaming(self, sql: str) -> Iterator[None]:
        self._check_statement(sql)
        self._is_streaming = True
        try:
            yield
        finally:
            self._is_streaming = False

    def _check_statement(self, sql: str) -> None:
        require_valid_text("A statement", sql)
        if self._is_streaming:
            raise Error(
                "The connection is still returning batches. "
                "Exhaust or close that iterator first, or use another connection."
            )

    # Transactions and locks

    @contextmanager
    def transaction(self, search_path: str | None = None, snapshot: bool = True) -> Iterator[None]:
        """Open a transaction with the job settings. `snapshot` selects snapshot isolation."""
        if self.in_transaction():
            raise Error("The connection is inside a transaction. Commit it or roll it back first.")
        self.execute(self._BEGIN_SNAPSHOT if snapshot else self._BEGIN_READ_COMMITTED)
        try:
            if settings := self.dialect.get_job_settings(search_path).items():
                self.execute("; ".join(f"SET LOCAL {name} = {value}" for name, value in settings))
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(Error):  # A lost connection has already rolled back.
                self.execute("ROLLBACK")
            raise

    def read_transaction(self) -> AbstractContextManager[None]:
        """Join the caller's transaction if one is open, or else open a new one."""
        return nullcontext() if self.in_transaction() else self.transaction()

    @abstractmethod
    def in_transaction(self) -> bool: ...

    @contextmanager
    def acquire_process_lock(self, resource: str, timeout_seconds: float) -> Iterator[None]:
        """Acquire an in-process lock on `resource`. A no-op if the engine has its own locks."""
        yield

    def lock_schema(self) -> None:
        """Wait for the lock on the sqlml schema, and hold it until the transaction ends."""
        return

    def lock_model(self, name: str, run_id: int | None = None) -> None:
        """Acquire the lock of model `name` until the transaction ends, or raise Busy."""
        return

    def set_owner_role(self) -> None:
        """Switch to the role that owns the models until the transaction ends, if permitted."""
        return

    @abstractmethod
    def apply_limits(self, memory: str | None, workers: int | None) -> AbstractContextManager[None]:
        """Limit a job's memory and number of workers. Call this inside a transaction."""

    # Catalog queries

    @abstractmethod
    def has_sqlml_table(self, name: str) -> bool:
        """Return whether the sqlml schema has the table `name`."""

    def list_tables(self, name_parts: Sequence[str]) -> list[Table]:
        """List tables and views, including every one that `name_parts` could refer to."""
        rows = self.execute(self.dialect.render_engine_template("list_relations"))
        return [Table(*row) for row in rows]

    @abstractmethod
    def get_columns(self, relation: str) -> list[Column]: ...

    def get_search_path(self) -> str | None:
        """Return the search path that resolves a source query's names, or None if it is fixed."""
        return None

    # Sources and batch prediction

    def wrap_query(self, query: str) -> str:
        """Return the user's `query` as a relation for a FROM clause."""
        return f"(\n{query}\n)"  # The query can end in a line comment.

    def split_table(self, table: str) -> list[str]:
        """Split `table` into an ordered list of relations, each of which fits in memory."""
        return [table]

    def prefers_scratch_tables(self) -> bool:
        """Return whether batch prediction should materialize its steps as tables, not as CTEs."""
        return False

    @abstractmethod
    def open_reader(self) -> AbstractContextManager[Reader]:
        """Open the DuckDB connection that reads files and data frames for this database."""

    @abstractmethod
    def create_table_from_reader(self, table: str, reader: Backend, select: str) -> None:
        """Create `table` with the rows that `select` returns on `reader`."""

    # Connection management

    @abstractmethod
    def get_address(self) -> str:
        """Return a path or URL, without a password, that opens this database from any directory."""

    def get_model_database(self) -> Backend:
        """Return the backend of the database that has the sqlml schema."""
        return self

    def connect_to_database(self, database: str) -> Backend:
        """Connect to another `database` on the same server, as the same role."""
        raise Error(f'Cannot connect to "{database}": {self.description} is not on a server.')

    @abstractmethod
    def close(self) -> None: ...


class Reader(Backend):
    """A backend whose queries can read files and data frames."""

    after_close: ExitStack  # Callbacks to run after the connection is closed.

    @abstractmethod
    def register_frame(self, frame: Any) -> AbstractContextManager[str]:
        """Register `frame`, a pandas, Polars or Arrow table, and yield its relation name."""
