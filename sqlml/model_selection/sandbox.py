"""Trains temporary models, which are invisible to other sessions and always rolled back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from sqlml.core.errors import Error, Rollback
from sqlml.engines.backend import Backend
from sqlml.lifecycle.upgrading import prepare_schema
from sqlml.plans.plan import Query
from sqlml.registry import transactions
from sqlml.registry.retraining_settings import RetrainingSettings
from sqlml.training import runs
from sqlml.training.source_transactions import SourceContext, open_source_transaction


class Sandbox:
    """Holds the scratch tables that the folds share, and the temporary models' `version_id`.

    On PostgreSQL a sandbox is one transaction, and each fold rolls back to a savepoint. DuckDB has
    no savepoints, so each fold is a transaction, and the shared tables are temporary.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.version_id = int(backend.fetch_scalar("SELECT nextval('sqlml._run_ids')"))
        self.model = f"_sandbox_{self.version_id}"  # User model names cannot start with "_".
        self._tables: set[str] = set()

    def materialize(self, name: str, query: Query) -> str:
        """Create or replace a scratch table that outlives `roll_back_changes` blocks."""
        dialect = self.backend.dialect
        table = dialect.ddl.qualify_scratch_name(f"{self.model}_{name}")
        self._tables.add(table)
        create = dialect.ddl.create_scratch_table(table, query.sql)
        transactions.execute_statements(self.backend, [f"DROP TABLE IF EXISTS {table}", *create])
        return table

    @contextmanager
    def roll_back_changes(self) -> Iterator[None]:
        """Roll back the `with` block's changes on exit, which also releases its locks."""
        if self.backend.is_shared:
            self.backend.execute("SAVEPOINT fold")
            yield
            self.backend.execute("ROLLBACK TO fold; RELEASE fold")
        else:
            with _open_rollback_transaction(self.backend):
                yield

    def drop_tables(self) -> None:
        for table in self._tables:
            with suppress(Error):  # A lost connection has already dropped its temporary tables.
                self.backend.execute(f"DROP TABLE IF EXISTS {table}")


@contextmanager
def open_sandbox(
    backend: Backend, limits: RetrainingSettings, origin: SourceContext
) -> Iterator[Sandbox]:
    prepare_schema(backend)

    @contextmanager
    def begin_transaction(before_snapshot: str) -> Iterator[None]:
        if backend.is_shared:
            with _open_rollback_transaction(backend, origin.search_path):
                backend.execute(before_snapshot)
                backend.set_owner_role()
                yield
        else:
            with backend.transaction():  # transaction() fails if a transaction is already open.
                pass
            yield

    with open_source_transaction(backend, origin, begin_transaction, limits), ExitStack() as stack:
        sandbox = Sandbox(backend)
        if not backend.is_shared:
            stack.callback(sandbox.drop_tables)
        stack.enter_context(runs.apply_limits(backend, limits))
        yield sandbox


@contextmanager
def _open_rollback_transaction(backend: Backend, search_path: str | None = None) -> Iterator[None]:
    with suppress(Rollback), backend.transaction(search_path):
        yield
        raise Rollback
