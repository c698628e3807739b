"""The declarations of a model's stored functions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from sqlml.core.columns import Column
from sqlml.core.signature import Signature

PLACE = Column("place", "BIGINT")  # The rank of a row in a table function's result.
VERSION = Column("version", "INTEGER")


@dataclass(frozen=True)
class TableFunction:
    """An internal table function that evaluates a model on one set of inputs.

    The function's query reads the one-row relation `_sqlml_inputs (row_id, input_1, ...)`, and
    returns the rank of each result row in the column `place`.
    """

    name: str
    columns: tuple[Column, ...]
    arguments: tuple[Column, ...] | None = None  # If None, the arguments are those of NAME_predict.
    returns_training_rows: bool = False  # If true, a caller needs `grant --inspect`.

    def signature(self, default: Signature) -> Signature:
        return default if self.arguments is None else Signature(self.arguments, default.returns)


@dataclass(frozen=True)
class Function:
    """The public function NAME_suffix or NAME_suffix_json. It wraps a table function."""

    suffix: str
    table_function: TableFunction
    columns: tuple[Column, ...]
    # Maps a result column's name to the name of the table function's column.
    renamed: Mapping[str, str] = field(default_factory=dict)
    first_only: bool = False
    returns_table: bool = True
    takes_json: bool = False

    def name(self, model: str) -> str:
        return f"{model}_{self.suffix}{'_json' * self.takes_json}"

    @classmethod
    def predict(cls, function: TableFunction, signature: Signature, column: str) -> Self:
        """Declare NAME_predict, which returns `column` from the first row of `function`."""
        columns, renamed = (signature.prediction,), {"prediction": column}
        return cls("predict", function, columns, renamed, first_only=True, returns_table=False)
