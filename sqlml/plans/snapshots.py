"""Detects a reload that a transaction's snapshot would show as missing rows."""

from sqlml.core.errors import Error
from sqlml.engines.backend import Backend


def check_snapshot(backend: Backend) -> None:
    """Raise Error if a table that the transaction has read was reloaded after its snapshot.

    Only PostgreSQL needs this check, because its TRUNCATE is not MVCC-safe.
    """
    dialect = backend.dialect
    if dialect.has_roles and (
        message := backend.fetch_scalar(dialect.render_engine_template("check_reloaded_tables"))
    ):
        raise Error(message)
