"""Loads files or a data frame into a table."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlml.core.errors import UsageError
from sqlml.core.paths import expand_user_path, is_pattern, list_matching_files
from sqlml.core.progress import ProgressLogger
from sqlml.data.loading.baskets import BASKET_COLUMNS
from sqlml.data.loading.files import read_files
from sqlml.data.loading.options import FileOptions
from sqlml.data.loading.raw_data import RawData, rename_columns
from sqlml.data.loading.target_types import (
    derive_table_types,
    parse_type_option,
    resolve_column_names,
)
from sqlml.data.loading.type_inference import build_typed_query
from sqlml.data.table_names import resolve_output_table
from sqlml.data.table_writer import list_dependent_objects, write_table
from sqlml.data.target_table import TargetTable
from sqlml.engines.backend import Backend


def derive_table_name(names: Sequence[str | os.PathLike[str]]) -> str:
    if len(names) != 1 or is_pattern(expand_user_path(names[0])):
        raise UsageError("Cannot derive a table name from the input. Specify --into (into=).")
    return re.sub(r"\W+", "_", Path(names[0]).name.split(".")[0]).strip("_").lower()


def load_table(
    backend: Backend,
    logger: ProgressLogger,
    data: Any,
    into: str | None,
    replace: bool,
    append: bool,
    types: Any,
    options: FileOptions,
) -> int:
    """Load `data` into the table `into`, and return the number of rows loaded."""
    if replace and append:
        raise UsageError("--replace and --append are mutually exclusive. Choose one.")
    names = _list_file_names(data)
    matches = (path for name in names for path in list_matching_files(expand_user_path(name)))
    paths = list(dict.fromkeys(matches))
    into = derive_table_name(names) if into is None else into
    # Validate the table's name before reading the files, which is slow.
    table_path, exists = resolve_output_table(backend, into, replace or append)
    keeps_columns = exists and (append or bool(list_dependent_objects(backend, table_path)))
    target = TargetTable(backend, into, table_path) if keeps_columns else None
    with ExitStack() as stack:
        reader = stack.enter_context(backend.open_reader())
        explicit_types = parse_type_option(reader, types)
        start_step = stack.enter_context(logger.track_progress(f"Loading {into}", 2))
        start_step("Infer the column types")
        if paths:
            directory = Path(stack.enter_context(TemporaryDirectory("-sqlml")))
            last_basket_id = 0
            if options.baskets and target and append:
                last_basket_id = target.fetch_max_integer((options.columns or BASKET_COLUMNS)[0])
            raw_data = read_files(reader, paths, directory, options, logger, last_basket_id)
        else:
            options.reject_csv_options()
            frame = stack.enter_context(reader.register_frame(data))
            raw_data = RawData(f"SELECT * FROM {frame}", has_native_numbers=True)
            raw_data = rename_columns(reader, raw_data, options.columns)
        columns = reader.get_columns(f"({raw_data.query})")
        target_types = derive_table_types(target, columns) if target else {}
        target_types |= resolve_column_names(explicit_types, columns)
        query = build_typed_query(reader, raw_data, logger, target_types, options.null)
        start_step("Copy the rows")
        if target and append:
            with backend.transaction():
                return target.append_rows(reader, query, logger)
        with write_table(backend, into, replace) as table:
            backend.create_table_from_reader(table, reader, query)
            row_count = int(backend.fetch_scalar(f"SELECT count(*) FROM {table}"))
    if append:
        logger.warn(f"Created the table {into}, as there was none to append to.")
    return row_count


def _list_file_names(data: Any) -> list[str | os.PathLike[str]]:
    """Return the paths or patterns in `data`, or an empty list if it is a data frame."""
    names = list(data) if isinstance(data, list | tuple) else [data]
    if not names:
        raise UsageError("The list of files to load is empty.")
    return names if all(isinstance(name, str | os.PathLike) for name in names) else []
