"""Grants and revokes a PostgreSQL role's privilege to call a model's functions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqlml.core.errors import Error, UsageError
from sqlml.core.options import require_text
from sqlml.engines.backend import Backend
from sqlml.registry import records, transactions
from sqlml.schema import migrations
from sqlml.schema.privileges import commit_privileges, sync_privileges

_READ_COMMITTED = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"


def grant_models(backend: Backend, role: str, models: Sequence[str], can_inspect: bool) -> None:
    """Allow `role` to call `models`. `can_inspect=False` keeps an existing inspect privilege."""
    dialect, role = backend.dialect, _resolve_role(backend, role)
    if not models:
        raise UsageError("Name the model to grant.")
    for model in models:
        transactions.find_writable_record(backend, model)
    for model in models:
        with _open_grant_transaction(backend, model):
            # Revoking this grant later would remove privileges that the owner needs.
            if backend.fetch_scalar(f"SELECT current_user = {dialect.literal(role)}"):
                raise Error(f'The role "{role}" owns the models, and needs no grant.')
            backend.execute(
                dialect.render(
                    "serving/upsert_grant", model=model, role=role, can_inspect=bool(can_inspect)
                )
            )


def revoke_models(backend: Backend, role: str, models: Sequence[str]) -> list[str]:
    """Revoke `role`'s grants on `models` (all models if empty). Return the revoked models."""
    has_role = f"role = {backend.dialect.literal(_resolve_role(backend, role))}"
    for model in models:
        records.find_record(backend, model)
    if not migrations.is_installed(backend):
        return []
    backend.require_writable()
    migrations.reject_outdated_schema(backend)
    commit_privileges(backend)  # The role may have been renamed since the grant.
    granted = backend.execute(f"SELECT model FROM sqlml._grants WHERE {has_role} ORDER BY model")
    revoked = [model for (model,) in granted if model in models or not models]
    for model in revoked:
        with _open_grant_transaction(backend, model):
            backend.execute(f"DELETE FROM sqlml._grants WHERE model = '{model}' AND {has_role}")
    return revoked


def delete_access_records(backend: Backend, model: str) -> None:
    """Delete a dropped model's access records. The caller then synchronizes the privileges."""
    role_tables = ["_grants", "_routines"] if backend.dialect.has_roles else []
    for table in ["_row_security_models", *role_tables]:
        backend.execute(f"DELETE FROM sqlml.{table} WHERE model = '{model}'")


@contextmanager
def _open_grant_transaction(backend: Backend, model: str) -> Iterator[None]:
    """Open a transaction for `model`, and synchronize privileges with _grants before commit."""
    commit_privileges(backend)  # A new role must not inherit the grants of a dropped one.
    with transactions.open_model_transaction(backend, model, before_snapshot=_READ_COMMITTED):
        records.find_record(backend, model)
        yield
        sync_privileges(backend)


def _resolve_role(backend: Backend, role: str) -> str:
    """Return the rolname that matches `role` exactly, or else after case folding."""
    dialect = backend.dialect
    if not dialect.has_roles:
        raise Error("DuckDB has no roles. Any user who can read the file can read every model.")
    for name in (require_text("A role", role), dialect.fold_identifier(role)):
        select = f"SELECT 1 FROM pg_catalog.pg_roles WHERE rolname = {dialect.literal(name)}"
        if backend.execute(select):
            return name
    raise Error(f'There is no role "{role}".')
