"""The options that linear models share."""

from dataclasses import dataclass

from sqlml.core.options import Options, option


@dataclass(frozen=True, kw_only=True)
class LinearOptions(Options):
    l1: float = option(0.0, float, "The lasso penalty, which sets coefficients to 0.", at_least=0)
    l2: float = option(0.0, float, "The ridge penalty, which shrinks them.", at_least=0)
    scale: bool = option(True, bool, "Penalize as if every term had a standard deviation of 1.")
    confidence: float = option(
        0.95, float, "The level of the intervals.", at_least=0.5, at_most=0.9999
    )

    @property
    def is_penalized(self) -> bool:
        return bool(self.l1 or self.l2)
