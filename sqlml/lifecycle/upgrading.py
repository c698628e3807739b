"""Applies schema migrations, and regenerates each model's stored functions and procedures."""

from collections.abc import Iterator

from sqlml.core.errors import Error, LockTimeout
from sqlml.core.progress import ProgressLogger
from sqlml.engines.backend import Backend
from sqlml.plans import emitter, runner
from sqlml.registry import records
from sqlml.registry.definitions import Definition
from sqlml.schema import migrations
from sqlml.serving import stored_functions
from sqlml.serving.business_rules.store import load_live_rules
from sqlml.training import procedures
from sqlml.training.run_plan import Training, open_training

_FIRST_REVISION = "0001"
_SCHEMA_LOCK_TIMEOUT_SECONDS = 30


def migrate_schema(backend: Backend, logger: ProgressLogger) -> bool:
    """Install or upgrade the schema, and return whether the database changed."""
    backend.require_writable()
    with (
        backend.acquire_process_lock("the schema", _SCHEMA_LOCK_TIMEOUT_SECONDS),
        backend.transaction(snapshot=False),
    ):
        backend.lock_schema()
        backend.set_owner_role()
        if migrations.is_outdated(backend):
            for model in records.list_model_names(backend):
                backend.lock_model(model)
        statements = _render_migration(backend, logger)
        maintenance = migrations.render_maintenance_statements(backend.dialect)
        migrations.apply_statements(backend, [*statements, *maintenance])
    return bool(statements)


def prepare_schema(backend: Backend) -> None:
    """Install or upgrade the schema before a job that writes to it."""
    backend.require_writable()
    if (revision := migrations.get_installed_revision(backend)) is None:
        migrate_schema(backend, ProgressLogger())
    elif revision != migrations.list_revisions()[-1]:
        upgrade_existing_schema(backend)


def upgrade_existing_schema(backend: Backend) -> None:
    """Upgrade an outdated schema. Raise Error instead if other clients may share the database."""
    backend.require_writable()
    if backend.is_shared:
        migrations.reject_outdated_schema(backend)
    elif migrations.is_outdated(backend):
        migrate_schema(backend, ProgressLogger())


def render_script(backend: Backend, logger: ProgressLogger) -> str:
    """Return the migration as a SQL script that runs in one transaction."""
    dialect = backend.dialect
    with backend.read_transaction():
        if not (statements := _render_migration(backend, logger)):
            return "-- The schema is up to date."
        if migrations.is_installed(backend):
            state_hash = backend.fetch_scalar(dialect.render("registry/hash_model_state"))
            check = dialect.render("registry/check_model_state", expected_hash=state_hash)
            statements.insert(0, check)
    maintenance = migrations.render_maintenance_statements(dialect)
    return emitter.render_script(["BEGIN", *statements, *maintenance, "COMMIT"])


def _render_migration(backend: Backend, logger: ProgressLogger) -> list[str]:
    """Return the migration statements, or [] if the schema is up to date. Needs a transaction."""
    statements = migrations.render_upgrade(backend)
    if statements:
        for model in records.list_model_names(backend):
            code = _render_model_code(backend, records.read_record(backend, model), logger)
            statements += (runner.resolve_dynamic_sql(backend, statement) for statement in code)
    return statements


def _render_model_code(
    backend: Backend, record: records.ModelRecord, logger: ProgressLogger
) -> Iterator[str]:
    dialect = backend.dialect
    if served := stored_functions.get_installed_definition(dialect, record):
        version_id, rules = record.get_version().id, load_live_rules(backend, record.model)
        yield from stored_functions.create_functions(
            dialect, served, record.definitions, version_id
        )
        yield from stored_functions.create_rules(dialect, served, rules)
    if dialect.has_procedures:
        for number, definition in record.definitions.items():
            yield from _render_procedures(backend, definition, number, logger)
    elif migrations.get_installed_revision(backend) == _FIRST_REVISION:
        # Drop the macro here, because a DuckDB migration cannot generate SQL for each model.
        yield f"DROP MACRO IF EXISTS sqlml._{record.model}__formula"


def _render_procedures(
    backend: Backend, definition: Definition, number: int, logger: ProgressLogger
) -> Iterator[str]:
    """Render the procedures of `definition`. Omit the training procedure if none is stored."""
    model, training = definition.model, None
    if _has_training_procedure(backend, model, number):
        try:
            training = _open_sources_in_savepoint(backend, definition, number)
        except LockTimeout:
            raise
        except Error as error:
            if number == records.read_record(backend, model).get_version().definition_number:
                logger.warn(
                    f'CALL sqlml.retrain cannot train "{model}" until "sqlml retrain {model}" has '
                    f"run once, because its source cannot be opened now. {error}"
                )
    yield from procedures.render_procedures(backend.dialect, definition, number, training)


def _has_training_procedure(backend: Backend, model: str, number: int) -> bool:
    if migrations.get_installed_revision(backend) == _FIRST_REVISION:
        return bool(backend.fetch_scalar(f"SELECT to_regproc('sqlml._{model}__train_{number}')"))
    condition = f"model = '{model}' AND definition = {number} AND job = 'train'"
    return bool(backend.execute(f"SELECT 1 FROM sqlml._procedures WHERE {condition}"))


def _open_sources_in_savepoint(backend: Backend, definition: Definition, number: int) -> Training:
    """Open the sources in a savepoint, which limits the scope of their locks and errors."""
    backend.execute("SAVEPOINT sources")
    try:
        backend.execute(f"SET LOCAL search_path = {definition.search_path}")
        return open_training(backend, definition, number, ProgressLogger())
    finally:
        backend.execute("ROLLBACK TO sources; RELEASE sources")
