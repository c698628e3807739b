"""Selects the reader for CSV, Excel, JSON or Parquet files."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from weakref import WeakKeyDictionary

from sqlml.core.errors import Error, UsageError
from sqlml.core.paths import get_data_format, list_matching_files
from sqlml.core.progress import ProgressLogger
from sqlml.data.loading.baskets import read_baskets
from sqlml.data.loading.csv_reader import read_csv
from sqlml.data.loading.json_reader import read_json
from sqlml.data.loading.options import FileOptions
from sqlml.data.loading.raw_data import (
    RawData,
    rename_columns,
    render_file_list,
    translate_read_errors,
)
from sqlml.data.loading.text_files import copy_text
from sqlml.data.loading.type_inference import build_typed_query
from sqlml.engines.backend import Backend, Reader

_COPY_DIRECTORIES: WeakKeyDictionary[Backend, Path] = WeakKeyDictionary()


def render_file_query(reader: Reader, path: Path, logger: ProgressLogger) -> str:
    """Return a query that reads `path` as `load` would, and is valid while `reader` is open."""
    if reader not in _COPY_DIRECTORIES:
        directory = reader.after_close.enter_context(TemporaryDirectory("-sqlml"))
        _COPY_DIRECTORIES[reader] = Path(directory)
    paths = list_matching_files(path)
    data = read_files(reader, paths, _COPY_DIRECTORIES[reader], FileOptions(), logger)
    return build_typed_query(reader, data, logger, {})


def read_files(
    reader: Backend,
    paths: Sequence[Path],
    directory: Path,
    options: FileOptions,
    logger: ProgressLogger,
    last_basket_id: int = 0,
) -> RawData:
    """Copy the files to `directory` and read them. The result is valid while the copies exist."""
    formats = {path: _detect_format(path) for path in paths}
    if options.sheet is not None and "workbook" not in formats.values():
        raise UsageError(f"The option sheet is for workbooks, and {paths[0]} is not one.")
    kinds = {format.replace("workbook", "csv"): path for path, format in formats.items()}
    if len(kinds) > 1:
        raise Error(
            f"{' and '.join(map(str, kinds.values()))} are of different formats. "
            "Load one format at a time, with --append (append=True)."
        )
    if "csv" not in kinds:
        options.reject_csv_options()
    if "parquet" in kinds:
        return rename_columns(reader, _read_parquet(reader, paths), options.columns)
    copies = {path: directory / hashlib.sha256(os.fsencode(path)).hexdigest() for path in paths}
    for path, copy in copies.items():
        if formats[path] == "workbook":
            from sqlml.data.loading.workbooks import copy_sheet

            copy_sheet(path, copy, options.sheet, logger)
        else:
            copy_text(path, copy, options.encoding)
    with translate_read_errors(copies):
        if "json" in kinds:
            return rename_columns(reader, read_json(reader, copies), options.columns)
        if options.baskets:
            return read_baskets(reader, copies, options, logger, last_basket_id)
        return read_csv(reader, copies, options, logger)


def _detect_format(path: Path) -> str:
    format = get_data_format(path.name)
    if format is None:
        raise Error(
            f"Cannot determine the format of {path} from its name. sqlml reads "
            "CSV (.csv, .tsv, .txt), JSON (.json, .jsonl), either of them gzipped (.gz), "
            "workbooks (.xlsx, .xls, .ods) and Parquet (.parquet)."
        )
    if not path.stat().st_size:
        raise Error(f"The file {path} is empty.")
    return format


def _read_parquet(reader: Backend, paths: Sequence[Path]) -> RawData:
    def render_query(*files: Path) -> str:
        return reader.dialect.render("loading/read_parquet", files=render_file_list(reader, files))

    first_columns = None
    for path in paths:
        with translate_read_errors({path: path.absolute()}):
            columns = set(reader.get_columns(f"({render_query(path)})"))
        first_columns = first_columns or columns
        # DuckDB would cast every file to the first file's types, which can round values.
        if different := sorted(column.name for column in columns ^ first_columns):
            raise Error(
                f'{paths[0]} and {path} differ in the column "{different[0]}". '
                "Load one at a time, with --append (append=True)."
            )
    return RawData(render_query(*paths), has_native_numbers=True)
