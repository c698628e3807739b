"""Declares and validates options. Python and the command line share each declaration."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Self

from sqlml.core.errors import UsageError, require_valid_text, suggest_name


@dataclass(frozen=True)
class OptionSpec:
    """An option's type and constraints. If `kind` is list, a single string is also accepted."""

    kind: type
    help: str
    required: bool = False
    choices: Sequence[Any] = ()
    keyword: str | None = None  # A keyword, such as "auto", that is accepted instead of a number.
    at_least: float = -math.inf
    at_most: float = math.inf
    below: float = 2**63
    # The value for stored definitions that predate this option, if it differs from the default.
    stored_default: Any = None

    def validate_value(self, name: str, value: Any) -> Any:
        """Return `value` as a built-in type, or raise UsageError for the option `name`."""
        if isinstance(value, str) and value == self.keyword:
            return value
        if self.kind is list:
            value = parse_strings(name, value)
        if value is None or (self.kind is list and not value):
            if self.required:
                raise UsageError(f"The option {name} is missing. {self.help}")
            if self.kind is list:
                return value
        accepted = {float: Real, int: Integral, list: tuple}.get(self.kind, self.kind)
        if not isinstance(value, accepted) or isinstance(value, bool) != (self.kind is bool):
            expected = " or ".join(filter(None, [_KIND_DESCRIPTIONS[self.kind], self.keyword]))
            raise UsageError(f"The option {name} takes {expected}, not {value!r}.")
        for text in parse_strings(name, value) if self.kind in (str, list) else ():
            require_valid_text(f"The option {name}", text)
        if self.choices and value not in self.choices:
            choices = ", ".join(map(str, self.choices))
            raise UsageError(f"The option {name} takes one of {choices}, not {value!r}.")
        return self._validate_range(name, value) if self.kind in (int, float) else value

    def _validate_range(self, name: str, number: Any) -> Any:
        if not self.at_least <= number < self.below or number > self.at_most:
            bounds = f"at least {self.at_least:g}"
            if self.below < OptionSpec.below or number > 1e18:
                bounds += f" and below {self.below:g}"
            if self.at_most < math.inf:
                bounds += f" and at most {self.at_most:g}"
            raise UsageError(f"The option {name} must be {bounds}, not {number}.")
        return self.kind(number)


_KIND_DESCRIPTIONS = {str: "text", bool: "True or False", int: "an integer", float: "a number"}


def option(default: Any, kind: type, help: str, **constraints: Any) -> Any:
    """Declare a field of an Options class. `constraints` are passed to OptionSpec."""
    return field(default=default, metadata={"spec": OptionSpec(kind, help, **constraints)})


@dataclass(frozen=True, kw_only=True)
class Options:
    def __new__(cls, *positional: Any, **options: Any) -> Self:
        if positional:
            raise UsageError(f"{cls.__name__} takes its options by name.")
        for name in options.keys() - cls.get_specs():
            suggestion = suggest_name(name, cls.get_specs(), "options")
            raise UsageError(f'{cls.__name__} has no option "{name}".{suggestion}')
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, spec in self.get_specs().items():
            value = getattr(self, name)
            is_unset = value is None and getattr(type(self), name) is None and not spec.required
            if not is_unset:
                self._set_option(name, spec.validate_value(name, value))

    @classmethod
    def get_specs(cls) -> dict[str, OptionSpec]:
        return {member.name: member.metadata["spec"] for member in fields(cls)}

    @classmethod
    def from_stored_values(cls, values: Mapping[str, Any]) -> Self:
        """Build options from a definition's `values`, using `stored_default` for missing keys."""
        defaults = {name: spec.stored_default for name, spec in cls.get_specs().items()}
        defaults = {name: value for name, value in defaults.items() if value is not None}
        return cls(**{**defaults, **values})

    def _reject_options(self, options: Iterable[str], reason: str) -> None:
        """Raise UsageError with `reason` if any of `options` differs from its default."""
        specs = self.get_specs()
        for name in options:
            value = getattr(self, name)
            is_stored_default = value is not None and value == specs[name].stored_default
            if value != getattr(type(self), name) and not is_stored_default:
                raise UsageError(f"The option {name} {reason}.")

    def _set_option(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)


def require_text(subject: str, value: Any) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{subject} must be text, not {value!r}.")
    return require_valid_text(subject, value)


def parse_strings(name: str, value: Any) -> tuple[str, ...]:
    """Convert the value of the option `name`, one string or several, to a tuple."""
    if value is None:
        return ()
    if isinstance(value, str | os.PathLike):
        return (os.fspath(value),)
    items = tuple(value) if isinstance(value, Iterable) else (value,)
    if all(isinstance(item, str) for item in items):
        return items
    raise UsageError(f"The option {name} takes text or a list of texts, not {value!r}.")
