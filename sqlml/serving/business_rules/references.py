"""Represents and validates the labels and levels that conditions reference."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from unicodedata import combining, normalize

from sqlml.core.columns import Column
from sqlml.core.errors import UsageError, suggest_name

_MIN_TYPO_SIMILARITY = 0.75


@dataclass(frozen=True)
class Domain:
    """A set of values that a version stores: its labels, or one feature's levels or groups."""

    kind: str  # One of "label", "level" and "group".
    feature: str = ""


LABELS = Domain("label")


@dataclass(frozen=True)
class Reference:
    """A constant that a condition compares with the prediction or with a category."""

    domain: Domain
    value: str
    ignores_case: bool = False
    is_pattern: bool = False

    @property
    def pattern(self) -> str:
        """`value` as a LIKE pattern, with "!" as the escape character."""
        return re.sub("!" if self.is_pattern else "[!%_]", r"!\g<0>", self.value)


def normalize_level(text: str) -> str:
    return normalize("NFC", text).strip()


def get_collation_key(level: str, column: Column) -> str:
    """Strip accents from `level` and lowercase it, as the collation of `column` requires."""
    if column.ignores_accents:
        level = "".join(each for each in normalize("NFD", level) if not combining(each))
    return level.lower() if column.ignores_case else level


def validate_level(level: str, known_levels: Sequence[str | None], category: str) -> None:
    """Raise UsageError if `level` is not in `known_levels`, where None stands for merged levels.

    Merged levels are not stored. So if there are any, `level` is rejected only if its similarity
    to a known level is at least _MIN_TYPO_SIMILARITY.
    """
    levels = [known for known in known_levels if known]
    if not levels or level in levels:
        return
    if None in known_levels and not _is_likely_typo(level, levels):
        return
    raise UsageError(
        f'The model has seen no level "{level}" of {category}.'
        f"{suggest_name(level, levels, 'levels')} "
        "To test for a new level, use LIKE."
    )


def _is_likely_typo(level: str, levels: Sequence[str]) -> bool:
    # Codes that differ in a digit, such as SKU-1001 and SKU-1002, are distinct levels.
    digits = re.findall(r"\d", level)
    candidates = [known.casefold() for known in levels if re.findall(r"\d", known) == digits]
    return bool(get_close_matches(level.casefold(), candidates, 1, _MIN_TYPO_SIMILARITY))
