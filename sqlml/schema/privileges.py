"""Keeps the privileges in the sqlml schema equal to the recorded grants."""

from sqlml.engines.backend import Backend

SYNC_PRIVILEGES = "CALL sqlml._sync_privileges()"


def sync_privileges(backend: Backend) -> None:
    """Apply the recorded grants. Requires READ COMMITTED to see concurrently committed grants."""
    if backend.dialect.has_roles:
        backend.execute(SYNC_PRIVILEGES)


def commit_privileges(backend: Backend) -> None:
    """Synchronize the privileges in a separate READ COMMITTED transaction."""
    if backend.dialect.has_roles:
        with backend.transaction(snapshot=False):
            sync_privileges(backend)
