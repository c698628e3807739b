"""Updates a DuckDB file that has concurrent readers, by atomically replacing it with a copy."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from sqlml.core.errors import Busy, Error
from sqlml.core.paths import expand_user_path
from sqlml.engines.duckdb.backend import DuckDBBackend

# The .wal.checkpoint and .wal.recovery files exist only if a writer was killed during a checkpoint.
_WAL_SUFFIXES = (".wal", ".wal.checkpoint", ".wal.recovery")


def open_swap_backend(path: str) -> DuckDBBackend:
    """Open a backend on a copy of `path`. Closing it replaces `path` with the copy."""
    swap = _stage_swap(path)
    backend = swap.__enter__()
    backend.after_close.push(swap)
    return backend


@contextmanager
def _stage_swap(path: str) -> Iterator[DuckDBBackend]:
    file = expand_user_path(path).resolve()
    try:
        with _lock_swap_directory(path, file) as directory:
            staging_file = directory / file.name
            with _copy_database(path, file, staging_file):
                backend = DuckDBBackend.open(str(staging_file))
                backend.description = path
                yield backend
                if _list_wal_files(staging_file):
                    raise Error(f"The checkpoint failed, so {path} is unchanged.")
                _replace_database(file, staging_file)
    except BlockingIOError:
        raise Busy(f"{path} is busy: another process is about to swap it.") from None
    except OSError as error:
        raise Error(f"Cannot swap {path}: {error}") from None


@contextmanager
def _lock_swap_directory(path: str, file: Path) -> Iterator[Path]:
    try:
        import fcntl
    except ImportError:
        raise Error(
            "--swap (swap=True) needs POSIX file locks, which this system lacks. "
            f"Close the readers of {path}, and run the command without it."
        ) from None
    if not file.exists():
        DuckDBBackend.open(path).close()
    directory = file.with_name(f"{file.name}.swap")
    directory.mkdir(mode=0o700, exist_ok=True)
    descriptor = os.open(directory, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            # The file's owner needs access to the directory even if root created it.
            _copy_owner(path, file, descriptor)
        except Error:
            with suppress(OSError):
                directory.rmdir()
            raise
        yield directory
    finally:
        os.close(descriptor)


@contextmanager
def _copy_database(path: str, file: Path, staging_file: Path) -> Iterator[None]:
    """Copy `file`, and hold a read lock on it so that the swap cannot lose a concurrent write."""
    for leftover in (staging_file, *_list_wal_files(staging_file)):
        leftover.unlink(missing_ok=True)
    # Copy before locking: closing any descriptor of `file` would release DuckDB's POSIX lock.
    modification_times = _get_modification_times(file)
    # Also copy the WAL of a killed writer, so that DuckDB replays it.
    for original in modification_times:
        shutil.copy2(original, staging_file.parent)
    _copy_owner(path, file, staging_file)
    with closing(DuckDBBackend.open(path, read_only=True)):
        if _get_modification_times(file) != modification_times:
            raise Busy(f"{path} is busy: another process has just written to it.")
        yield


def _copy_owner(path: str, file: Path, target: Path | int) -> None:
    status, target_status = file.stat(), os.stat(target)
    if (status.st_uid, status.st_gid) == (target_status.st_uid, target_status.st_gid):
        return
    try:
        os.chown(target, status.st_uid, status.st_gid)
    except PermissionError:
        raise Error(
            f"Cannot swap {path} and keep its owner and group ({status.st_uid}:{status.st_gid}). "
            "Run the command as root, or as that owner with that group."
        ) from None


def _replace_database(file: Path, staging_file: Path) -> None:
    with staging_file.open("rb") as written:
        os.fsync(written.fileno())
    # `staging_file` already includes the WAL's changes, so move the WAL before the replacement.
    with ExitStack() as rollback:
        for wal in _list_wal_files(file):
            rollback.callback(wal.rename(staging_file.with_name(wal.name)).rename, wal)
        os.replace(staging_file, file)
        rollback.pop_all()
    for wal in _list_wal_files(staging_file):
        wal.unlink()


def _get_modification_times(file: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in (file, *_list_wal_files(file))}


def _list_wal_files(file: Path) -> list[Path]:
    return list(filter(Path.exists, (Path(f"{file}{suffix}") for suffix in _WAL_SUFFIXES)))
