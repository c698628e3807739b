"""Defines RawData, a file's values before type inference, and the readers' shared helpers."""

import glob
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from sqlml.core.errors import DatabaseError, Error
from sqlml.core.results import Result
from sqlml.data.loading.value_formats import ValueFormat
from sqlml.engines.backend import Backend

# Maps each of the user's files to the normalized copy that DuckDB reads.
FileCopies = Mapping[Path, Path]

BASKETS_ADVICE = "If each line is a basket of items, load it with --baskets (baskets=True)."
_MAX_ERROR_LINES = 8
_MAX_ERROR_LINE_LENGTH = 200


@dataclass(frozen=True)
class RawData:
    query: str
    # Maps each text column's name to its candidate formats for type inference.
    candidate_formats: Mapping[str, Sequence[ValueFormat]] = field(default_factory=dict)
    # The columns without a header, which are dropped if they are empty.
    unnamed_columns: Set[str] = frozenset()
    # Maps each column in which the reader rounded numbers to one example of such a number.
    rounded_numbers: Mapping[str, str] = field(default_factory=dict)
    may_use_decimal_comma: bool = False  # True if the CSV delimiter is not a comma.
    # Whether the file has typed numbers, which use a decimal point even if its text uses commas.
    has_native_numbers: bool = False


def execute_statement(reader: Backend, statement: str, /, **inputs: object) -> Result:
    """Render `statement` of sql/loading/ with `inputs`, and execute it on `reader`."""
    return reader.execute(reader.dialect.render(f"loading/{statement}", **inputs))


def rename_columns(reader: Backend, data: RawData, names: Sequence[str]) -> RawData:
    """Rename the columns of `data` to `names` by position, for formats that store column names."""
    if not names:
        return data
    old_names = [column.name for column in reader.get_columns(f"({data.query})")]
    require_name_count(names, len(old_names), "the data")
    renames = dict(zip(old_names, names, strict=True))
    query = reader.dialect.render("loading/rename_columns", raw_query=data.query, new_names=renames)
    return replace(
        data,
        query=query,
        candidate_formats={renames[name]: each for name, each in data.candidate_formats.items()},
        rounded_numbers={renames[name]: each for name, each in data.rounded_numbers.items()},
    )


def require_name_count(names: Sequence[str], column_count: int, source: str) -> None:
    if len(names) != column_count:
        raise Error(
            f"The option columns has {len(names)} name(s), but {source} has {column_count} "
            "column(s). Specify one name per column."
        )


def render_file_list(reader: Backend, paths: Iterable[Path]) -> str:
    # Escape the paths, or DuckDB would read "sales[1].csv" as a glob pattern.
    names = (reader.dialect.literal(glob.escape(str(path.absolute()))) for path in paths)
    return f"[{', '.join(names)}]"


@contextmanager
def translate_read_errors(copies: FileCopies) -> Iterator[None]:
    """Convert DatabaseError to Error, with the original path from `copies` in its message."""
    try:
        yield
    except DatabaseError as error:
        cause = re.split(r"\n\s*(Possible (fixes|Solution)|Try |file = )", str(error))[0]
        paths = [path for path, copy in copies.items() if str(copy) in cause] or list(copies)
        cause = cause.replace(str(copies[paths[0]]), str(paths[0]))
        lines = [line[:_MAX_ERROR_LINE_LENGTH] for line in cause.splitlines() if line.strip()]
        message = "\n".join(lines[:_MAX_ERROR_LINES]).removeprefix("Invalid Input Error: ")
        if re.search("invalid state|unterminated quote", cause):
            message += "\nCheck for an unmatched quote."
        elif "Expected Number of Columns" in cause:
            message += (
                "\nEach row needs as many fields as the header. If the header or the delimiter "
                "was misdetected, load it with --skip (skip=) or --delimiter (delimiter=). "
                f"{BASKETS_ADVICE}"
            )
        source = paths[0] if len(paths) == 1 else "the files"
        raise Error(f"Cannot read {source}: {message}") from None
