"""Locates the sql/ and migrations/ directories in an installed wheel or a source checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_ROOT = _PACKAGE if (_PACKAGE / "sql").is_dir() else _PACKAGE.parent

SQL = _ROOT / "sql"
MIGRATIONS = _ROOT / "migrations"


def list_sql_files(pattern: str) -> list[str]:
    """Return the paths, relative to sql/, of the files that match a glob pattern."""
    return sorted(path.relative_to(SQL).as_posix() for path in SQL.glob(pattern))


def render_install_command(extra: str) -> str:
    """Return a pip command for the dependencies of `extra`, which does not resolve sqlml itself."""
    from importlib.metadata import requires

    requirements = (line.partition(";") for line in requires("sqlml") or ())
    packages = (name for name, _, marker in requirements if marker.split()[-1:] == [repr(extra)])
    return " ".join(["pip install", *(f'"{package}"' for package in packages)])
