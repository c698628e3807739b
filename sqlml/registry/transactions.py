"""Opens the transactions and acquires the locks that serialize changes to a model."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from sqlml.core.errors import Busy
from sqlml.engines.backend import Backend
from sqlml.plans import runner
from sqlml.registry import records
from sqlml.schema import migrations

# _LOCK_TIMEOUT_SECONDS allows the server time to release the lock of a killed client.
_LOCK_TIMEOUT_SECONDS = 2
_LOCK_RETRY_SECONDS = 0.1


def find_writable_record(backend: Backend, model: str) -> records.ModelRecord:
    """Return the record of `model`. Raise Error if read-only or if the schema is outdated."""
    backend.require_writable()
    migrations.reject_outdated_schema(backend)
    return records.find_record(backend, model)


def acquire_process_lock(backend: Backend, model: str) -> AbstractContextManager[None]:
    """Acquire the in-process lock of `model`, waiting up to _LOCK_TIMEOUT_SECONDS."""
    return backend.acquire_process_lock(f'the model "{model}"', _LOCK_TIMEOUT_SECONDS)


@contextmanager
def open_model_transaction(
    backend: Backend,
    model: str,
    search_path: str | None = None,
    run_id: int | None = None,
    before_snapshot: str = "",
) -> Iterator[records.ModelRecord]:
    """Open a transaction that locks `model`. `before_snapshot` may contain only SET and LOCK."""
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while True:
        # Retry in a new transaction: blocking on the lock would leave a stale snapshot.
        try:
            with ExitStack() as attempt:
                attempt.enter_context(backend.transaction(search_path))
                if before_snapshot:
                    backend.execute(before_snapshot)
                backend.lock_model(model, run_id)
                transaction = attempt.pop_all()
                break
        except Busy:
            if time.monotonic() > deadline:
                raise
            time.sleep(_LOCK_RETRY_SECONDS)
    with transaction:
        backend.set_owner_role()
        yield records.read_record(backend, model)


def execute_statements(backend: Backend, statements: Iterable[str]) -> None:
    """Execute each statement, after resolving its dynamic SQL."""
    for statement in statements:
        backend.execute(runner.resolve_dynamic_sql(backend, statement))
