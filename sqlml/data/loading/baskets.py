"""Unpivots a file with one basket per line into a CSV file with one row per item."""

import csv
from dataclasses import replace
from itertools import islice
from pathlib import Path

from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.data.loading.csv_layout import DELIMITERS, HEAD_LENGTH
from sqlml.data.loading.csv_reader import read_csv
from sqlml.data.loading.options import FileOptions
from sqlml.data.loading.raw_data import FileCopies, RawData
from sqlml.engines.backend import Backend

BASKET_COLUMNS = ("basket", "item")


def read_baskets(
    reader: Backend, copies: FileCopies, options: FileOptions, logger: ProgressLogger, last_id: int
) -> RawData:
    """Read the baskets, and number them from `last_id` + 1 in the order of files and lines."""
    for path, copy in copies.items():
        last_id = _unpivot_baskets(path, copy, options.adapt_to_file(path), last_id)
    data = read_csv(reader, copies, replace(options, delimiter=",", skip=0, header_rows=1), logger)
    basket, item = data.candidate_formats
    # Skip type inference for the item column, so that "1.1" and "1.10" remain distinct.
    return replace(data, candidate_formats={basket: data.candidate_formats[basket], item: ()})


def _unpivot_baskets(path: Path, copy: Path, options: FileOptions, last_id: int) -> int:
    """Unpivot `copy` in place, with basket IDs from `last_id` + 1. Return the last basket ID."""
    unpivoted = copy.with_suffix(".items")
    with (
        copy.open(encoding="utf-8", newline="") as lines,
        unpivoted.open("w", encoding="utf-8", newline="") as output,
    ):
        delimiter = options.delimiter or max(DELIMITERS, key=lines.read(HEAD_LENGTH).count)
        lines.seek(0)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        writer = csv.writer(output, lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writerow(BASKET_COLUMNS)
        try:
            for row in islice(reader, (options.skip or 0) + (options.header_rows or 0), None):
                items = [item for item in map(str.strip, row) if item and item not in options.null]
                last_id += bool(items)
                writer.writerows((last_id, item) for item in items)
        except csv.Error as error:
            raise Error(
                f"Cannot read line {reader.line_num} of {path}: {error}. "
                "Check for an unmatched quote."
            ) from None
    unpivoted.replace(copy)
    return last_id
