"""Records each run in sqlml._runs, and enforces its limits."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from threading import TIMEOUT_MAX, Event, Thread

from sqlml.core.errors import Error
from sqlml.engines.backend import Backend
from sqlml.registry import transactions
from sqlml.registry.records import ModelRecord
from sqlml.registry.retraining_settings import RetrainingSettings, parse_duration
from sqlml.schema.privileges import commit_privileges

# An interrupt that arrives between two statements has no effect, so it is repeated.
_INTERRUPT_INTERVAL_SECONDS = 0.05


@contextmanager
def open_run(backend: Backend, model: str) -> Iterator[tuple[int, ModelRecord]]:
    """Open a run's transaction, and yield the run's id and the model's record."""
    with (
        transactions.acquire_process_lock(backend, model),
        log_run(backend, model) as run_id,
        transactions.open_model_transaction(backend, model, run_id=run_id) as record,
    ):
        yield run_id, record


@contextmanager
def log_run(backend: Backend, model: str) -> Iterator[int]:
    """Record a run outside the training's transaction, so that a failure is recorded too."""
    literal, render = backend.dialect.literal, backend.dialect.render
    commit_privileges(backend)
    with backend.transaction(snapshot=False):
        run_id = backend.fetch_scalar(render("registry/start_run", model=literal(model)))
        backend.execute(render("registry/close_killed_runs", model=literal(model)))

    def close_run(error_message: str | None = None) -> None:
        # Suppress errors, because the connection may be lost. A committed status is preserved.
        with suppress(Error), backend.transaction(snapshot=False):
            backend.execute(render("registry/close_run", run_id=run_id, error=error_message))

    try:
        yield run_id
    except BaseException as error:
        close_run(str(error) or "Interrupted.")
        raise
    close_run()


@contextmanager
def apply_limits(backend: Backend, settings: RetrainingSettings) -> Iterator[None]:
    """Apply the settings memory, workers and time_limit to the block."""
    limit = settings.time_limit
    with (
        backend.apply_limits(settings.memory, settings.workers),
        _enforce_time_limit(backend, limit) if limit else nullcontext(),
    ):
        yield


@contextmanager
def _enforce_time_limit(backend: Backend, time_limit: str) -> Iterator[None]:
    finished, timed_out = Event(), Event()

    def interrupt_after_timeout() -> None:
        timeout = min(parse_duration("time_limit", time_limit).total_seconds(), TIMEOUT_MAX)
        while not finished.wait(timeout):
            timed_out.set()
            backend.interrupt()
            timeout = _INTERRUPT_INTERVAL_SECONDS

    watchdog = Thread(target=interrupt_after_timeout, daemon=True)
    watchdog.start()
    try:
        yield
    except Error:
        if not timed_out.is_set():
            raise
    finally:
        finished.set()
        watchdog.join()
    if timed_out.is_set():
        raise Error(f"The training ran past its time limit of {time_limit}.")
