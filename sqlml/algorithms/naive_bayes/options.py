"""The options of naive Bayes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sqlml.algorithms.supervised.options import CalibratedClassifierOptions
from sqlml.core.errors import UsageError
from sqlml.core.options import option
from sqlml.preprocessing.options import TabularOptions
from sqlml.preprocessing.text.options import TextOptions


@dataclass(frozen=True, kw_only=True)
class NaiveBayesOptions(TextOptions, TabularOptions, CalibratedClassifierOptions):
    text: Sequence[str] = option((), list, "The column or columns of text, if any.")
    features: Sequence[str] = option(
        (), list, "The other columns to learn from. By default every usable one, or with text none."
    )
    variant: str = option(
        "multinomial",
        str,
        "How words count as evidence.",
        choices=("multinomial", "bernoulli", "complement", "word-sum"),
    )
    alpha: float = option(
        0.1, float, "Smoothing: added to every count.", at_least=1e-10, below=1e10
    )
    var_smoothing: float = option(
        1e-9, float, "The share of the largest variance to add to all.", at_least=1e-15, at_most=1
    )
    missing: str = option(
        "ignore", str, "To ignore a missing number, or to drop its row.", choices=("ignore", "drop")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.text:
            self._reject_options(
                ["variant", *TextOptions.get_specs()], "is about words, so it needs text"
            )
        elif not self.features:
            names = [*TabularOptions.get_specs(), "var_smoothing"]
            self._reject_options(names, "is about other columns, so with text it needs features")
        elif self.variant not in ("multinomial", "bernoulli"):
            raise UsageError(
                f"The variant {self.variant} gives no likelihood to combine with that of features. "
                "Use multinomial or bernoulli."
            )
