"""The options of linear regression."""

from dataclasses import dataclass, replace

from sqlml.algorithms.linear_options import LinearOptions
from sqlml.algorithms.supervised.options import SupervisedOptions
from sqlml.core.options import option
from sqlml.preprocessing.encoder import ReservedColumns
from sqlml.preprocessing.options import TabularOptions


@dataclass(frozen=True, kw_only=True)
class LinearRegressionOptions(LinearOptions, TabularOptions, SupervisedOptions):
    degree: int = option(1, int, "Add each number's powers up to this.", at_least=1, at_most=12)
    log_target: bool = option(False, bool, "Fit the target's logarithm.")
    weight: str | None = option(None, str, "The column that says how much each row counts.")
    by: str | None = option(None, str, "Fit a model for each value of this column.")

    @property
    def predicts_numbers(self) -> bool:
        return True

    @property
    def allows_single_pass(self) -> bool:
        """Whether the encoding needs only feature means, which the cross-product scan computes."""
        needs_quantiles = self.clip or self.missing == "median"
        return self.degree == 1 and not (needs_quantiles or self.weight or self.by)

    @property
    def reserved_columns(self) -> ReservedColumns:
        return replace(super().reserved_columns, weight=self.weight, by=self.by)
