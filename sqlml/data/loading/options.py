"""Defines FileOptions, which override the loader's detection of a file's format."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from sqlml.core.errors import UsageError
from sqlml.core.options import Options, option
from sqlml.core.paths import get_data_format


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    null: Sequence[str] = option((), list, "A value that means missing, such as n/a. Repeatable.")
    sheet: str | None = option(None, str, "A workbook's sheet, by name. [default: the first]")
    delimiter: str | None = option(None, str, "CSV: the delimiter, if it is not detected.")
    skip: int | None = option(
        None, int, "The number of rows above the header, if it is not detected.", at_least=0
    )
    header_rows: int | None = option(
        None, int, "The number of header rows, if it is not detected: 0, 1 or more.", at_least=0
    )
    columns: Sequence[str] = option(
        (), list, "Comma-separated column names. They override the header, if there is one."
    )
    baskets: bool = option(False, bool, "Each line is a basket of items. Load a row for each item.")
    unescape: bool = option(True, bool, "CSV: remove the ' that protects text such as '=1 or '@a.")
    encoding: str = option("utf-8", str, "CSV and JSON: the encoding, such as cp1252 or utf-16.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_option("null", tuple(each.strip() for each in self.null))
        self._set_option("delimiter", self.delimiter and self.delimiter.replace("\\t", "\t"))
        names = self.columns[0].split(",") if len(self.columns) == 1 else self.columns
        self._set_option("columns", tuple(name.strip() for name in names))
        if len({name.lower() for name in self.columns if name}) < len(self.columns):
            raise UsageError(f"The option columns takes distinct, non-empty names, not {names!r}.")
        if self.delimiter and len(self.delimiter) != 1:
            raise UsageError(f"The delimiter must be one character, not {self.delimiter!r}.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, ValueError):
            raise UsageError(
                "The option encoding takes a name such as utf-8, cp1252 or utf-16, "
                f"not {self.encoding!r}."
            ) from None

    def adapt_to_file(self, path: Path) -> Self:
        """Return the options for the copy of `path`. A workbook's copy is comma-separated."""
        return replace(self, delimiter=",") if get_data_format(path.name) == "workbook" else self

    def reject_csv_options(self) -> None:
        """Reject the options that apply only to CSV files and workbooks."""
        self._reject_options(["baskets", "header_rows"], "is for CSV files and workbooks")
