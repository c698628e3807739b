"""Detects that another session dropped or pruned a version during a read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from sqlml.core.errors import DatabaseError, Error
from sqlml.engines.backend import Backend


class VersionDeletedError(Error):
    """Raised when a concurrent session deletes a version that is being read."""


def require_versions(backend: Backend, model: str, version_ids: Sequence[int]) -> None:
    """Raise VersionDeletedError unless each of `version_ids` exists in the current snapshot."""
    id_list = ", ".join(map(str, version_ids))
    select = f"SELECT count(*) FROM sqlml._versions WHERE version_id IN ({id_list})"
    if backend.fetch_scalar(select) < len(version_ids):
        raise VersionDeletedError(
            f'Another session has just dropped the model "{model}", or pruned the version that '
            "this call was reading. Try again."
        ) from None


@contextmanager
def guard_versions(backend: Backend, model: str, version_ids: Sequence[int]) -> Iterator[None]:
    """Raise VersionDeletedError if any of `version_ids` is deleted during the block.

    VersionDeletedError takes precedence over the block's own exception.
    """
    try:
        yield
    except Exception:
        with suppress(DatabaseError):  # The caller's transaction may be aborted.
            require_versions(backend, model, version_ids)
        raise
    require_versions(backend, model, version_ids)
