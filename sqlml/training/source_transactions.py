"""Opens the transaction in which a job reads its sources.

It prevents or detects changes from concurrent reloads, row-level security and session settings.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

from sqlml.core.errors import DatabaseError, Error
from sqlml.core.progress import ProgressLogger
from sqlml.core.results import Result
from sqlml.data.sources import SourceName, open_source
from sqlml.engines.backend import Backend
from sqlml.engines.duckdb.settings import override_settings
from sqlml.engines.postgresql import row_security
from sqlml.registry import records
from sqlml.registry.definitions import Definition
from sqlml.registry.retraining_settings import RetrainingSettings
from sqlml.training import runs

T = TypeVar("T")

# A BeginTransaction opens a transaction, and executes its SQL argument before the snapshot.
BeginTransaction = Callable[[str], AbstractContextManager[T]]


@dataclass(frozen=True)
class SourceContext:
    """A job's sources, and the session settings under which it reads them."""

    source: SourceName
    search_path: str | None = None
    validate_on: SourceName | None = None
    version_id: str | None = None  # SQL for the version whose recorded settings apply
    row_security: bool = False

    @classmethod
    def from_version(cls, backend: Backend, definition: Definition, version_id: int | str) -> Self:
        """Build the SourceContext of a stored version's source, excluding its validate_on."""
        settings = records.read_settings(backend, definition.model)
        return cls(
            definition.source, definition.search_path, None, str(version_id), settings.row_security
        )

    def allow_row_security(self, is_allowed: bool) -> Self:
        return replace(self, row_security=self.row_security or is_allowed)


@contextmanager
def open_source_transaction(
    backend: Backend,
    origin: SourceContext,
    begin: BeginTransaction[T],
    limits: RetrainingSettings,
    run_id: int | None = None,
) -> Iterator[T]:
    """Run `begin` with the source settings applied. If `run_id` is set, record the settings."""
    if not backend.has_sqlml_table("_source_settings"):  # revision 0001 lacks this table
        with begin("") as value:
            yield value
    elif backend.dialect.has_procedures:
        with _translate_row_security_errors():
            with begin(""), runs.apply_limits(backend, limits):
                _apply_postgres_settings(backend, origin)
                for source in (origin.source, origin.validate_on):
                    if source is not None:
                        open_source(backend, source, ProgressLogger())
                lock_statements = backend.fetch_scalar("SELECT sqlml._render_source_locks()")
            with begin(lock_statements) as value:
                applied_names = _apply_postgres_settings(backend, origin)
                yield value
                backend.execute("CALL sqlml._check_source_snapshot()")
                if run_id is not None:
                    backend.execute(
                        f"CALL sqlml._record_source_settings({run_id}, {applied_names})"
                    )
    else:
        with _apply_duckdb_settings(backend, origin), begin("") as value:
            yield value
            if run_id is not None:
                _run_session_statement(backend, "record_source_settings", run_id)


def open_read_transaction(backend: Backend, origin: SourceContext) -> AbstractContextManager[None]:
    """Open a transaction that reads the sources of `origin`, without locking a model."""

    @contextmanager
    def begin_transaction(before_snapshot: str) -> Iterator[None]:
        with backend.transaction(origin.search_path):
            backend.execute(before_snapshot)
            yield

    return open_source_transaction(backend, origin, begin_transaction, RetrainingSettings())


def _apply_postgres_settings(backend: Backend, origin: SourceContext) -> str:
    """Apply the recorded settings. Return a SQL literal of their names, NULL without a version."""
    arguments = f"{origin.version_id or 'NULL'}, {origin.row_security}"
    names = backend.fetch_scalar(f"SELECT CAST(sqlml._apply_source_settings({arguments}) AS TEXT)")
    return backend.dialect.literal(names if origin.version_id else None)


def _apply_duckdb_settings(backend: Backend, origin: SourceContext) -> AbstractContextManager[None]:
    """Apply the recorded settings, or fail if other session state would change the source's rows.

    Enter this context before the transaction: a failed transaction cannot restore the settings.
    """
    if origin.version_id is None:
        return nullcontext()
    changes = _run_session_statement(backend, "list_changed_source_settings", origin.version_id)
    overrides = []
    for kind, name, recorded_value, session_value in changes:
        if kind != "setting":
            raise Error(_describe_session_change(kind, name, recorded_value, session_value))
        overrides.append((name, recorded_value))
    return override_settings(backend, overrides)


def _run_session_statement(backend: Backend, name: str, version_id: int | str) -> Result:
    render = partial(backend.dialect.render_engine_template, version_id=version_id)
    has_code = bool(backend.execute(render("find_source_with_code")))
    return backend.execute(render(name, has_code=has_code))


def _describe_session_change(
    kind: str, name: str, recorded_value: str | None, session_value: str | None
) -> str:
    if kind == "variable" and recorded_value is None:
        return (
            f'The source reads the variable "{name}", and the model has no record of its value. '
            "Train the model again, in a session with the right value."
        )
    if kind == "variable":
        return (
            f'The source reads the variable "{name}", which differs from when the model '
            "was trained. Give it that value with SET VARIABLE, or train the model again."
        )
    if session_value:
        return (
            f'The temporary {kind} "{name}" shadows the {kind} that the model was trained with. '
            "Drop it, or train the model again."
        )
    return (
        f'The model was trained with the temporary {kind} "{name}", which this session does not '
        "have. Create it, or train the model again."
    )


@contextmanager
def _translate_row_security_errors() -> Iterator[None]:
    try:
        yield
    except Error as error:
        if row_security.ERROR_TEXT not in str(error):
            raise
        raise DatabaseError(f"{error}{row_security.REMEDY}") from None
