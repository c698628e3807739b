"""The option groups of the algorithms that use numeric and categorical features."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlml.core.options import Options, option

# A PostgreSQL row is limited to 8 kB, and solving a linear system is cubic in the term count.
MAX_TERMS = 1000


@dataclass(frozen=True, kw_only=True)
class NumberParsingOptions(Options):
    invalid_numbers: str = option(
        "error",
        str,
        "Whether text that is not a number, in a column of numbers, is an error or is missing.",
        choices=("error", "missing"),
        stored_default="missing",
    )

    @property
    def rejects_invalid_numbers(self) -> bool:
        return self.invalid_numbers == "error"


@dataclass(frozen=True, kw_only=True)
class TabularOptions(NumberParsingOptions):
    features: Sequence[str] = option(
        (), list, "The columns to learn from. By default, every usable one."
    )
    exclude: Sequence[str] = option((), list, "Columns to leave out.")
    categorical: Sequence[str] = option((), list, "Columns of numbers to treat as categories.")
    numeric: Sequence[str] = option((), list, "Columns of text to read as numbers.")
    missing: str = option(
        "mean",
        str,
        "What to fill a missing number with, or to drop its row.",
        choices=("mean", "median", "drop"),
    )
    clip: float = option(
        0.0, float, "The fraction of each number to clip, at either end.", at_least=0, below=0.5
    )
    max_levels: int = option(
        300, int, "The maximum number of levels of a category.", at_least=1, at_most=MAX_TERMS
    )
