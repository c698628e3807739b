"""The options that logistic regression and the linear SVM share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from sqlml.algorithms.supervised.options import ClassifierOptions
from sqlml.core.errors import UsageError
from sqlml.core.options import option
from sqlml.preprocessing.options import TabularOptions
from sqlml.preprocessing.text.options import TextOptions

_MIN_WEIGHT = 1e-9
_MAX_WEIGHT = 1e9


@dataclass(frozen=True, kw_only=True)
class LinearClassifierOptions(TextOptions, TabularOptions, ClassifierOptions):
    tabular_only: ClassVar[tuple[str, ...]]  # the subclass's options that do not apply to text

    text: Sequence[str] = option((), list, "Columns of text to learn from, in place of features.")
    ngrams: int = option(2, int, "2 also counts pairs of neighbouring words.", choices=(1, 2))
    class_weight: Sequence[str] | Mapping[object, float] = option(
        (), list, "balanced, or LABEL=WEIGHT for each label that should count more or less."
    )

    def __post_init__(self) -> None:
        if isinstance(self.class_weight, Mapping):
            pairs = (
                (str(label).lower() if isinstance(label, bool) else label, weight)
                for label, weight in self.class_weight.items()
            )
            self._set_option("class_weight", [f"{label}={weight}" for label, weight in pairs])
        super().__post_init__()
        if not all(_MIN_WEIGHT < weight < _MAX_WEIGHT for weight in self.weights_by_label.values()):
            raise UsageError(
                "The option class_weight takes balanced, or LABEL=WEIGHT with a weight above 0."
            )
        if not self.text:
            self._reject_options(
                TextOptions.get_specs(), "applies only to text, so it needs the option text"
            )
        else:
            reason = f"applies only to columns, and {self.name} learns from either text or columns"
            self._reject_options([*TabularOptions.get_specs(), *self.tabular_only], reason)

    @property
    def is_balanced(self) -> bool:
        return self.class_weight == ("balanced",)

    @property
    def weights_by_label(self) -> dict[str, float]:
        entries = () if self.is_balanced else self.class_weight
        parts = (str(entry).rpartition("=") for entry in entries)
        return {label: _parse_weight(weight) if label else math.nan for label, _, weight in parts}


def _parse_weight(text: str) -> float:
    """Parse `text` as a class weight. Return NaN if it is invalid, so the range check fails."""
    try:
        return float(text)
    except ValueError:
        return math.nan
