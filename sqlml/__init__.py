"""Machine learning inside DuckDB and PostgreSQL: models are tables, trained by SQL."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlml.api.exports import *  # noqa: F403
else:
    # Importing everything here would double the time that a command takes to start.
    def __getattr__(name: str) -> object:
        if name[0].isupper() or name in ("connect", "__all__"):
            api = import_module("sqlml.api.exports")
            if hasattr(api, name):
                return getattr(api, name)
        raise AttributeError(f"module 'sqlml' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__getattr__("__all__"))
