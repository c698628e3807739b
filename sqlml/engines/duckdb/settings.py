"""Overrides a DuckDB session's settings during a job. DuckDB has no SET LOCAL."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from sqlml.engines.backend import Backend

# The default values of the settings that affect the semantics of operators, sorts and comparisons.
_DEFAULT_SEMANTICS = {
    "Calendar": "gregorian",
    "default_collation": "",
    "default_null_order": "NULLS_LAST",
    "default_order": "ASCENDING",
    "ieee_floating_point_ops": "true",
    "integer_division": "false",
}


def use_default_semantics(backend: Backend) -> AbstractContextManager[None]:
    """Return a context manager that applies _DEFAULT_SEMANTICS. Enter it before BEGIN."""
    [values] = backend.execute(f"SELECT {', '.join(map(_render_setting, _DEFAULT_SEMANTICS))}")
    defaults = _DEFAULT_SEMANTICS.items()
    overrides = [pair for pair, value in zip(defaults, values, strict=True) if value != pair[1]]
    return override_settings(backend, overrides)


@contextmanager
def override_settings(backend: Backend, settings: Iterable[tuple[str, str]]) -> Iterator[None]:
    with ExitStack() as restore:
        for name, value in settings:
            # The setting search_path includes the current schema.
            saved_name = "search_path" if name == "schema" else name
            saved_value = backend.fetch_scalar(f"SELECT {_render_setting(saved_name)}")
            _set_setting(backend, name, value)
            restore.callback(_restore_setting, backend, saved_name, saved_value)
        yield


def _render_setting(name: str) -> str:
    return f"CAST(current_setting('{name}') AS TEXT)"


def _set_setting(backend: Backend, name: str, value: str) -> None:
    backend.execute(f"SET SESSION {backend.dialect.quote(name)} = {backend.dialect.literal(value)}")


def _restore_setting(backend: Backend, name: str, value: str) -> None:
    # Try RESET before SET, because a session value would shadow a later SET GLOBAL.
    backend.execute(f"RESET SESSION {backend.dialect.quote(name)}")
    if backend.fetch_scalar(f"SELECT {_render_setting(name)}") != value:
        _set_setting(backend, name, value)
