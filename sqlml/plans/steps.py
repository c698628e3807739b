"""The types of a plan's steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from sqlml.engines.backend import Backend


@dataclass(frozen=True)
class Execute:
    title: str
    statements: Sequence[str]


@dataclass(frozen=True)
class Check:
    """A step that fails the plan if `select` returns a row, which contains the error message."""

    title: str
    select: str


@dataclass(frozen=True)
class Warn:
    """A step that logs a warning if `select` returns a row, which contains the message."""

    title: str
    select: str


@dataclass(frozen=True)
class Stem:
    """A step that creates `table` with the columns (word, stem) from the words of `select`."""

    title: str
    table: str
    select: str
    language: str


@dataclass(frozen=True)
class Repeat:
    """A loop that runs `steps` while `select` returns a row, or at most once if `once` is set."""

    title: str
    select: str
    steps: Sequence[Step]
    once: bool
    has_constant_sql: bool = False  # Whether every round resolves to the same dynamic SQL.


@dataclass(frozen=True)
class Remote:
    """A step that runs `steps` on another engine. A stored procedure cannot contain it.

    `open_backend` copies their inputs to that engine on entry, and their results back on exit.
    """

    title: str
    steps: Sequence[Step]
    open_backend: Callable[[], AbstractContextManager[Backend]]


Step = Execute | Check | Warn | Stem | Repeat | Remote


def get_title(sql: str) -> str:
    """Return the title of a statement, which is the comment on its first line."""
    return sql.partition("\n")[0].removeprefix("-- ").rstrip(".")
