"""Drops the database objects that sqlml created, and preserves user objects."""

from contextlib import suppress

from sqlml.core.errors import DatabaseError, Error
from sqlml.engines.backend import Backend
from sqlml.lifecycle import upgrading, versions
from sqlml.registry import records
from sqlml.schema import migrations
from sqlml.schema.shared_code import list_created_objects, render_shared_code


def uninstall_schema(backend: Backend) -> bool:
    """Drop the sqlml schema without CASCADE, and return whether it was installed."""
    upgrading.upgrade_existing_schema(backend)
    if not migrations.is_installed(backend):
        return False
    render = backend.dialect.render_engine_template
    with backend.transaction(snapshot=False):
        backend.lock_schema()
        for model in records.list_model_names(backend):
            backend.lock_model(model)
            versions.delete_model(backend, records.read_record(backend, model))
        objects = list_created_objects(render_shared_code(backend.dialect))
        views = [name for kind, name in objects if kind == "VIEW"]
        if dependents := backend.execute(render("list_view_dependents", views=views)):
            raise Error(
                f"The views of sqlml are used by: {', '.join(name for (name,) in dependents)}. "
                "Drop or change those first."
            )
        tables = migrations.list_internal_tables(backend)
        backend.execute(render("uninstall_schema", objects=objects[::-1], tables=tables))
    with suppress(DatabaseError):  # This fails if the schema has user objects or another owner.
        backend.execute("DROP SCHEMA sqlml")
    return True
