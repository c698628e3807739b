"""Promotes, rolls back, prunes and deletes the versions of a model."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.engines.backend import Backend
from sqlml.lifecycle.upgrading import upgrade_existing_schema
from sqlml.plans import runner
from sqlml.plans.plan import Plan, Query
from sqlml.registry import pruning, records, transactions
from sqlml.registry.records import ModelRecord, Version
from sqlml.registry.retraining_settings import RetrainingSettings
from sqlml.schema.privileges import commit_privileges
from sqlml.serving import access, stored_functions
from sqlml.serving.business_rules import store as stored_rules
from sqlml.serving.health_checks import plan_health_checks
from sqlml.training.gate import validate_gate_settings


@contextmanager
def modify_model(backend: Backend, model: str) -> Iterator[ModelRecord]:
    """Upgrade an outdated schema, lock `model` in a transaction, and yield its record."""
    upgrade_existing_schema(backend)
    records.find_record(backend, model)
    commit_privileges(backend)  # Synchronize first, so that a renamed role keeps its grant.
    with (
        transactions.acquire_process_lock(backend, model),
        transactions.open_model_transaction(backend, model),
    ):
        yield records.find_record(backend, model)
    commit_privileges(backend)  # Revoke the privileges of roles whose last grant was deleted.


def promote_version(backend: Backend, model: str, number: int, replace: bool) -> None:
    with modify_model(backend, model) as record:
        version = record.get_version(number)
        _switch_live_version(backend, record, version, "versions/promote_version", replace)


def roll_back_model(backend: Backend, model: str, replace: bool) -> None:
    with modify_model(backend, model) as record:
        if (previous := records.find_predecessor(backend, record)) is None:
            raise Error(f'The model "{model}" has no earlier live version to roll back to.')
        _switch_live_version(backend, record, previous, "versions/roll_back", replace)


def set_pinned(backend: Backend, model: str, is_pinned: bool) -> None:
    with modify_model(backend, model):
        backend.execute(f"UPDATE sqlml._models SET is_pinned = {is_pinned} WHERE model = '{model}'")


def update_settings(backend: Backend, model: str, changes: dict[str, Any]) -> None:
    with modify_model(backend, model) as record:
        settings = dataclasses.replace(records.read_settings(backend, model), **changes)
        definition, min_score = record.current_definition, changes.get("min_score")
        validate_gate_settings(definition.algorithm, definition.validate_on, min_score)
        backend.execute(records.render_settings_update(backend.dialect, model, settings))


def prune_versions(backend: Backend, model: str, keep: int | None) -> list[int]:
    """Delete expired versions and return their numbers. `keep` overrides the stored `keep`."""
    keep = None if keep is None else RetrainingSettings(keep=keep).keep
    with modify_model(backend, model) as record:
        expired = pruning.render_expired_versions(Plan(backend.dialect, model), model, keep)
        _delete_versions(backend, model, expired)
        if (keep or records.read_settings(backend, model).keep) == 1:
            pruning.erase_orphaned_values(backend, model)
        remaining = records.read_record(backend, model).versions
        return [version.number for version in record.versions if version not in remaining]


def drop_model(backend: Backend, model: str) -> None:
    with modify_model(backend, model) as record:
        delete_model(backend, record)
        pruning.erase_orphaned_values(backend, model)


def delete_model(backend: Backend, record: ModelRecord) -> None:
    """Delete a model in the caller's transaction. Its rows in sqlml._runs remain."""
    model = record.model
    if served := stored_functions.get_installed_definition(backend.dialect, record):
        transactions.execute_statements(backend, stored_functions.drop_functions(backend, served))
    access.delete_access_records(backend, model)
    stored_rules.delete_rules(backend, model)
    all_versions = Query(f"SELECT version_id FROM sqlml._versions WHERE model = '{model}'")
    _delete_versions(backend, model, all_versions)
    backend.execute(f"DELETE FROM sqlml._models WHERE model = '{model}'")


def check_version_health(backend: Backend, record: ModelRecord, version: Version) -> None:
    """Raise Error if a health check fails. The stored functions must already serve `version`."""
    has_rules = stored_rules.load_live_rules(backend, record.model) is not None
    definition = record.get_definition(version)
    steps = plan_health_checks(backend.dialect, definition, str(version.id), has_rules)
    runner.run_steps(backend, steps, ProgressLogger(), f"Checking {record.model}")


def _delete_versions(backend: Backend, model: str, versions: Query) -> None:
    plan = Plan(backend.dialect, model)
    pruning.plan_deletion(plan, model, versions)
    runner.run_steps(backend, plan.steps, ProgressLogger(), f"Deleting from {model}")


def _switch_live_version(
    backend: Backend, record: ModelRecord, version: Version, update_path: str, replace: bool
) -> None:
    """Install and health-check `version`. The SQL template `update_path` marks it as live."""
    definition = record.get_definition(version)
    install = stored_functions.switch_version(backend, record, definition, version.id, replace)
    update = backend.dialect.render(update_path, model=record.model, version_id=version.id)
    try:
        transactions.execute_statements(backend, [*install, update])
        check_version_health(backend, record, version)
    except Error as error:
        raise Error(
            f'Version {version.number} of "{record.model}" no longer works, '
            f"so it was not promoted. {error}"
        ) from None
