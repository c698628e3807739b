"""The options of nearest neighbors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlml.algorithms.supervised.options import DecisionOptions, TaskOptions
from sqlml.core.columns import DOUBLE, Column
from sqlml.core.errors import UsageError
from sqlml.core.options import option
from sqlml.preprocessing.encoder import ReservedColumns
from sqlml.preprocessing.options import TabularOptions
from sqlml.preprocessing.text.options import TextOptions

_ID_TYPES = {"double": DOUBLE, "decimal": "DECIMAL(38,0)"}


@dataclass(frozen=True, kw_only=True)
class NeighborOptions(TextOptions, TabularOptions, TaskOptions):
    target: str = option(None, str, "The column to predict. Without it, the model only searches.")
    id: str | None = option(None, str, "The column that identifies each row.")
    id_type: str = option(
        "auto",
        str,
        "The ids' type in the stored functions.",
        choices=("auto", "bigint", "decimal", "double", "uuid", "text"),
    )
    text: Sequence[str] = option((), list, "Columns of text to compare, in place of features.")
    k: int = option(5, int, "The number of neighbors to find.", at_least=1, at_most=1000)
    distance: str | None = option(
        None,
        str,
        "The distance metric. By default euclidean, and for text cosine.",
        choices=("euclidean", "manhattan", "cosine"),
    )
    scale: bool = option(True, bool, "Give every number a mean of 0 and a deviation of 1.")
    weights: str = option(
        "uniform",
        str,
        "Give the neighbors equal votes, or the nearer ones more.",
        choices=("uniform", "distance"),
    )
    max_measured: int | None = option(
        None, int, "The maximum rows to measure on. The default depends on the data.", at_least=1
    )

    def __post_init__(self) -> None:
        if self.target is None and self.id is None:
            raise UsageError(
                "Give id (the row identifier column), target (the column to predict) or both."
            )
        if self.target is None:
            names = ["task", "key", "weights", "max_measured", *DecisionOptions.get_specs()]
            names += ["holdout"] if self.holdout else []
            self._reject_options(names, "needs the option target")
        super().__post_init__()
        if not self.id:
            self._reject_options(["id_type"], "needs the option id")
        if not self.text:
            self._reject_options(TextOptions.get_specs(), "needs the option text")
            return
        reason = f"applies to features, and {self.name} compares either text or columns"
        self._reject_options([*TabularOptions.get_specs(), "scale"], reason)
        if self.metric != "cosine":
            raise UsageError(f"Texts are compared by cosine, not by {self.distance} distance.")

    @property
    def metric(self) -> str:
        return self.distance or ("cosine" if self.text else "euclidean")

    @property
    def id_column(self) -> Column:
        """Return the id column. Without the option id, a row's id is its point_id."""
        sql_type = _ID_TYPES.get(self.id_type, self.id_type.upper())
        return Column(self.id, sql_type) if self.id else Column("id", "BIGINT")

    @property
    def reserved_columns(self) -> ReservedColumns:
        return replace(super().reserved_columns, id=self.id)
