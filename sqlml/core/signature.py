"""The arguments and the result type of a model's stored functions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from sqlml.core.columns import Column, find_columns

_MAX_ARGUMENTS = 100  # PostgreSQL's limit on a function's argument count.


@dataclass(frozen=True)
class Signature:
    """The arguments of a model's stored functions, and the type of a prediction."""

    arguments: tuple[Column, ...]
    returns: str

    @property
    def prediction(self) -> Column:
        return Column("prediction", self.returns)

    @property
    def inputs(self) -> list[Column]:
        """The arguments, renamed to input_1, input_2, ... as in table functions and procedures."""
        return [replace(column, name=f"input_{n}") for n, column in enumerate(self.arguments, 1)]

    @property
    def is_wide(self) -> bool:
        """Whether the argument count exceeds _MAX_ARGUMENTS, so inputs must be one JSON object."""
        return len(self.arguments) > _MAX_ARGUMENTS

    def convert_types(self, convert: Callable[[str], str]) -> Self:
        arguments = tuple(replace(column, type=convert(column.type)) for column in self.arguments)
        return replace(self, arguments=arguments, returns=convert(self.returns))

    def find_argument(self, name: str) -> str | None:
        """Return the argument called `name`, or else the only case-insensitive match."""
        matches = find_columns(self.arguments, name)
        return matches[0].name if len(matches) == 1 else None
