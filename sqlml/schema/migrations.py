"""Reads the sqlml schema's revision, and renders the statements that upgrade it."""

import io
from functools import cache

from sqlml.core import resources
from sqlml.core.errors import DatabaseError, Error
from sqlml.engines.backend import Backend
from sqlml.engines.dialect import Dialect
from sqlml.schema.privileges import SYNC_PRIVILEGES

INTERNAL_PREFIXES = ("_", "alembic_")
SET_REPLICA_IDENTITIES = "CALL sqlml._set_replica_identities()"


@cache
def list_revisions() -> list[str]:
    """List the revisions by their file names, because importing Alembic would slow each command."""
    return sorted(path.name[:4] for path in resources.MIGRATIONS.glob("versions/[0-9]*.py"))


def list_internal_tables(backend: Backend) -> list[str]:
    """List the tables in the sqlml schema, excluding user-created tables."""
    rows = backend.execute(backend.dialect.render_engine_template("list_schema_tables"))
    return [table for table, _ in rows if table and table.startswith(INTERNAL_PREFIXES)]


def get_installed_revision(backend: Backend) -> str | None:
    """Return the schema's revision, or None if not installed. Raise Error if it is unknown."""
    if not backend.has_sqlml_table("alembic_version"):
        return None
    try:
        revision: str | None = backend.fetch_scalar("SELECT version_num FROM sqlml.alembic_version")
    except DatabaseError as error:
        if "permission denied" not in str(error):
            raise
        raise Error(
            "This role does not own the models. A role that was granted one calls it in SQL."
        ) from None
    if revision is not None and revision not in list_revisions():
        raise Error(
            f"The schema in {backend.description} (revision {revision}) is newer than this "
            f"sqlml knows (revision {list_revisions()[-1]}). Upgrade sqlml."
        )
    return revision


def is_installed(backend: Backend) -> bool:
    """Return whether the sqlml schema is installed, at the current or an older revision."""
    return get_installed_revision(backend) is not None


def is_outdated(backend: Backend) -> bool:
    """Return whether the schema exists at an older revision than this release's."""
    return get_installed_revision(backend) not in (None, list_revisions()[-1])


def reject_outdated_schema(backend: Backend) -> None:
    if is_outdated(backend):
        raise Error(
            f"The schema in {backend.description} is at revision "
            f"{get_installed_revision(backend)}, and this sqlml needs {list_revisions()[-1]} to "
            "change it. Upgrade it with: sqlml migrate"
        )


def render_upgrade(backend: Backend) -> list[str]:
    """Return the statements that upgrade the schema to this release's revision."""
    start, end = get_installed_revision(backend), list_revisions()[-1]
    if start == end:
        return []
    # Import lazily, because prediction does not need the dependencies of shared_code.
    from sqlml.schema.shared_code import render_shared_code

    has_schema = backend.execute(backend.dialect.render_engine_template("list_schema_tables"))
    return [
        # CREATE SCHEMA IF NOT EXISTS would still need the privilege to create schemas.
        *([] if has_schema else ["CREATE SCHEMA sqlml"]),
        render_table_changes(backend.dialect, start, end),
        *render_shared_code(backend.dialect),
    ]


def render_maintenance_statements(dialect: Dialect) -> list[str]:
    """Return the statements to run after every migration, even if no revision was applied."""
    # A restore without privileges leaves the functions executable by PUBLIC.
    return [SYNC_PRIVILEGES, SET_REPLICA_IDENTITIES] if dialect.has_roles else []


def apply_statements(backend: Backend, statements: list[str]) -> None:
    try:
        for statement in statements:
            backend.execute(statement)
    except DatabaseError as error:
        advice = (
            "\nThe role needs CREATE on the database, or to own a schema named sqlml."
            if "permission denied" in str(error)
            else ""
        )
        raise DatabaseError(f"Cannot set up the sqlml schema: {error}{advice}") from None


@cache
def render_table_changes(dialect: Dialect, start: str | None, end: str) -> str:
    """Render Alembic's DDL from revision `start`, or from an empty schema, to `end`."""
    from alembic import command
    from alembic.config import Config

    output = io.StringIO()
    config = Config(output_buffer=output, attributes={"engine": dialect.engine})
    config.set_main_option("script_location", str(resources.MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, f"{start or 'base'}:{end}", sql=True)
    return output.getvalue().strip().removesuffix(";")
