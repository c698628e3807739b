"""The options that decision trees, random forests and gradient boosting share."""

from dataclasses import dataclass
from typing import ClassVar

from sqlml.algorithms.supervised.options import TaskOptions
from sqlml.core.errors import UsageError
from sqlml.core.options import Options, option
from sqlml.preprocessing.options import TabularOptions

MAX_DEPTH = 30  # The 32-bit column `node` uses one bit for each tree level.


@dataclass(frozen=True, kw_only=True)
class SamplingOptions(Options):
    """The row sampling options of tree ensembles: random forests and gradient boosting."""

    sample: float = option(
        1.0, float, "The fraction of the rows that each tree draws.", at_least=0.001, at_most=1
    )
    seed: int = option(0, int, "The same seed gives the same trees.", at_least=0, below=2**31)


@dataclass(frozen=True, kw_only=True)
class TreeOptions(TabularOptions, TaskOptions):
    is_boosted: ClassVar[bool] = False
    is_single_tree: ClassVar[bool] = False

    missing: str = option(
        "keep", str, "Keep or drop a row with a missing number.", choices=("keep", "drop")
    )
    min_leaf: int | None = option(
        None, int, "The minimum rows in a leaf. The default depends on the data.", at_least=1
    )
    max_leaves: int | None = option(
        None, int, "The maximum number of leaves in a tree.", at_least=2
    )
    max_rows: int | None = option(
        None, int, "In a large table, about how many rows each tree is grown on.", at_least=100
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clip:
            raise UsageError(
                "Trees do not support the option clip: they use only the order of values."
            )

    @property
    def counts_labels(self) -> bool:
        """Return whether nodes store a row count per label, as in non-boosted classification."""
        return not self.predicts_numbers and not self.is_boosted


@dataclass(frozen=True, kw_only=True)
class BaggingOptions(TreeOptions):
    criterion: str = option(
        "gini", str, "The impurity measure for classification.", choices=("gini", "entropy")
    )
