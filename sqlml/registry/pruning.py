"""Deletes model versions, and erases their data from run messages, constants and statistics."""

from sqlml.engines.backend import Backend
from sqlml.plans import runner
from sqlml.plans.plan import Plan, Query
from sqlml.schema.migrations import SET_REPLICA_IDENTITIES


def render_expired_versions(plan: Plan, model: str, keep: int | None = None) -> Query:
    """Render the query of the version ids to prune. `keep` overrides the stored `keep`."""
    return plan.render_query("versions/list_expired_versions", model=model, keep=keep)


def plan_deletion(plan: Plan, model: str, versions: Query) -> None:
    """Add steps to `plan` that delete the versions that the query `versions` returns."""
    with plan.run_if(versions):
        if plan.dialect.has_procedures:
            plan.run_statements("Set replica identities", [SET_REPLICA_IDENTITIES])
        plan.execute(plan.render_query("versions/delete_versions", versions=versions))
        plan.execute(plan.render_query("versions/delete_unused_definitions", model=model))


def erase_orphaned_values(backend: Backend, model: str) -> None:
    """Erase the values that deleted versions left in run messages, constants and statistics."""
    statements = backend.dialect.render("versions/erase_orphaned_values", model=model)
    backend.execute(runner.resolve_dynamic_sql(backend, statements))
