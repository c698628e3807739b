"""Reads CSV files as text, and skips the rows that are not data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Literal

from sqlml.core import formatting
from sqlml.core.errors import DatabaseError, Error
from sqlml.core.paths import get_data_format
from sqlml.core.progress import ProgressLogger
from sqlml.core.results import Result
from sqlml.data.loading.csv_layout import CsvLayout, detect_layout, find_line_number
from sqlml.data.loading.options import FileOptions
from sqlml.data.loading.raw_data import (
    FileCopies,
    RawData,
    execute_statement,
    render_file_list,
    translate_read_errors,
)
from sqlml.data.loading.value_formats import INFERRED_FORMATS
from sqlml.engines.backend import Backend

# A byte-level prefilter for escaped formulas, which avoids a second scan of most files.
# 0xEF is the first UTF-8 byte of a full-width sign.
_POSSIBLE_ESCAPE = re.compile(rb"'[ \t\n]*[-+=@\t\n\xef]")


@dataclass(frozen=True)
class CsvScan:
    """The parameters of the read_csv statement. Files with equal parameters share one scan."""

    layout: CsvLayout
    on_malformed_row: Literal["fail", "record", "skip"] = "fail"
    skips_empty_rows: bool = False
    repeated_headers: Sequence[list[str]] = ()  # The normalized header rows to skip in the data.
    sum_row_label: str | None = None  # The first value of the totals row, which is skipped.
    unescapes_formulas: bool = False

    def render_query(self, reader: Backend, copies: Sequence[Path]) -> str:
        files = render_file_list(reader, copies)
        return reader.dialect.render(
            "loading/read_csv", files=files, scan=self, formatting=formatting
        )

    def inspect_file(self, reader: Backend, copy: Path, statement: str, **inputs: object) -> Result:
        """Execute `statement` on the rows that this scan reads from `copy`."""
        query = self.render_query(reader, [copy])
        return execute_statement(reader, statement, raw_query=query, **inputs)


def read_csv(
    reader: Backend, copies: FileCopies, options: FileOptions, logger: ProgressLogger
) -> RawData:
    workbooks = {path for path in copies if get_data_format(path.name) == "workbook"}
    scans = {}
    for path, copy in copies.items():
        with translate_read_errors({path: copy}):
            scan = _plan_scan(reader, path, copy, options, logger)
            if options.unescape and path not in workbooks:
                scan = _detect_formula_escapes(reader, path, copy, scan, logger)
            scans[path] = scan
    layouts = {path: scan.layout for path, scan in scans.items()}
    if options.columns:
        _require_equal_headers(layouts)
    _log_missing_columns(layouts, logger)
    query = "\nUNION ALL BY NAME\n".join(
        scan.render_query(reader, [copies[path] for path in paths])
        for scan, paths in groupby(scans, key=scans.__getitem__)
    )
    return RawData(
        query,
        {name: INFERRED_FORMATS for layout in layouts.values() for name in layout.names},
        unnamed_columns={name for layout in layouts.values() for name in layout.generated_names},
        may_use_decimal_comma=any(layout.delimiter != "," for layout in layouts.values()),
        has_native_numbers=bool(workbooks),
    )


def _plan_scan(
    reader: Backend, path: Path, copy: Path, options: FileOptions, logger: ProgressLogger
) -> CsvScan:
    """Scan all of `copy` to find the rows to skip, or raise an error for a malformed row."""
    layout = detect_layout(path, copy, options.adapt_to_file(path), logger)
    scan, names = CsvScan(layout), layout.names
    header_values = sorted({"", *chain.from_iterable(layout.header_rows)})
    inputs = {"names": names, "header_values": header_values}
    try:
        profile = scan.inspect_file(reader, copy, "profile_rows", **inputs)
    except DatabaseError as error:
        # DuckDB rejects a whitespace-only line for having too few columns. Skip only such lines.
        if not re.search(r"Original Line:[ \t]*\n+Expected", str(error)):
            raise
        _reject_malformed_rows(reader, copy, scan)
        scan = replace(scan, on_malformed_row="skip")
        profile = scan.inspect_file(reader, copy, "profile_rows", **inputs)
    [(empty_row_count, total_label, header_like_rows)] = profile
    if empty_row_count:
        logger.warn(f"Skipped {empty_row_count:,} row(s) in which every cell is empty.")
    if total_label and scan.inspect_file(
        reader, copy, "find_sum_row", names=names, label=total_label
    ):
        logger.warn(
            f"Skipped the row {total_label!r} of {path.name}, which is the sum of the other rows."
        )
        scan = replace(scan, sum_row_label=total_label)
    elif total_label:
        logger.warn(
            f"A row of {path.name} starts with {total_label!r}, and is loaded as data. "
            "Delete it if it is the sum of the other rows."
        )
    if options.header_rows is None:
        _reject_ambiguous_headers(path, copy, layout, header_like_rows)
    repeated = [row for row in header_like_rows if len(row) > 1 and row in layout.header_rows]
    if repeated:
        logger.warn(f"Skipped the lines of {path.name} that repeat its header.")
    return replace(scan, skips_empty_rows=empty_row_count > 0, repeated_headers=repeated)


def _reject_malformed_rows(reader: Backend, copy: Path, scan: CsvScan) -> None:
    """Raise DatabaseError for the first malformed row of `copy` that is not whitespace-only."""
    try:
        query = replace(scan, on_malformed_row="record").render_query(reader, [copy])
        reader.execute(f"SELECT count(*) FROM ({query})")
        if message := reader.fetch_scalar(reader.dialect.render("loading/find_malformed_row")):
            raise DatabaseError(message)
    finally:
        reader.execute("DROP TABLE IF EXISTS _sqlml_bad_rows; DROP TABLE IF EXISTS _sqlml_scans")


def _reject_ambiguous_headers(
    path: Path, copy: Path, layout: CsvLayout, rows: Sequence[list[str]]
) -> None:
    """Reject a repeated header in `rows` if it is reordered, has one column or follows a title."""
    for row in rows:
        [header] = layout.header_rows
        if sorted(row) == sorted(header) and (row != header or len(row) == 1 or layout.has_titles):
            raise Error(
                f"Line {find_line_number(copy, layout, row) or '?'} of {path} repeats the header"
                f"{'' if row == header else ', in another order'}. Split the file there, or "
                "delete the repeated lines. If it is data, load it with --header-rows 1 "
                "(header_rows=)."
            )


def _detect_formula_escapes(
    reader: Backend, path: Path, copy: Path, scan: CsvScan, logger: ProgressLogger
) -> CsvScan:
    """Set `unescapes_formulas` if every formula in `copy` is escaped with an apostrophe."""
    with copy.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
        if not _POSSIBLE_ESCAPE.search(content):
            return scan
    counts = scan.inspect_file(reader, copy, "count_formula_escapes", formatting=formatting)
    [(escaped_count, unescaped_count)] = counts
    if unescaped_count or not escaped_count:
        return scan
    logger.warn(
        f"Removed the leading ' that keeps {escaped_count:,} value(s) of {path.name} from running "
        "as spreadsheet formulas. To keep it, load it with --no-unescape (unescape=False)."
    )
    return replace(scan, unescapes_formulas=True)


def _require_equal_headers(layouts: dict[Path, CsvLayout]) -> None:
    """Raise an error if the files' headers differ, because `columns` renames by position."""
    paths_by_header = {
        tuple(layout.header_rows[0]): path for path, layout in layouts.items() if layout.header_rows
    }
    if len(paths_by_header) > 1:
        first, second, *_ = paths_by_header.values()
        raise Error(
            f"{first} and {second} have different headers, so the option columns cannot name "
            "both. Load one at a time, with --append (append=True)."
        )


def _log_missing_columns(layouts: dict[Path, CsvLayout], logger: ProgressLogger) -> None:
    keys_by_path = {path: {name.lower() for name in each.names} for path, each in layouts.items()}
    names_by_key = {
        name.lower(): name
        for layout in layouts.values()
        for name in layout.names
        if name not in layout.generated_names
    }
    for key, name in names_by_key.items():
        if paths := [path for path, keys in keys_by_path.items() if key not in keys]:
            logger.warn(
                f'{len(paths)} of the files, such as {paths[0]}, have no column "{name}". '
                "It is NULL in their rows."
            )
