"""Finds each algorithm by its name: the class of `random-forest` is in the module random_forest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlml.algorithms.base import Algorithm

_MODULES = {module.name.replace("_", "-"): module.name for module in iter_modules(__path__)}


class _Algorithms(Mapping[str, "type[Algorithm]"]):
    """A mapping that imports only the requested algorithm, to reduce the startup time."""

    def __getitem__(self, name: str) -> type[Algorithm]:
        members = vars(import_module(f"{__name__}.{_MODULES[name]}")).values()
        for member in members:
            if isinstance(member, type) and vars(member).get("name") == name:
                return member
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in _MODULES if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


ALGORITHMS = _Algorithms()
