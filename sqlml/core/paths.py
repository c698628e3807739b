"""Infers a data file's format from its name, and expands glob patterns."""

import glob
import os
from pathlib import Path

from sqlml.core.errors import Error

_FORMATS = {
    **dict.fromkeys(["csv", "tsv", "tab", "txt"], "csv"),
    **dict.fromkeys(["xlsx", "xlsm", "xlsb", "xls", "ods"], "workbook"),
    **dict.fromkeys(["json", "jsonl", "ndjson"], "json"),
    **dict.fromkeys(["parquet", "pq"], "parquet"),
}


def expand_user_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))


def get_data_format(name: str) -> str | None:
    """Return the format of the file `name`: csv, workbook, json, parquet, or None if unknown."""
    return _FORMATS.get(Path(name.lower().removesuffix(".gz")).suffix[1:])


def is_pattern(path: Path) -> bool:
    """Return whether `path` is a glob pattern. An existing file such as sales[1].csv is not."""
    return glob.escape(str(path)) != str(path) and not os.path.isfile(path)


def list_matching_files(path: Path) -> list[Path]:
    """Return the file at `path`, or else the sorted files that match `path` as a glob pattern."""
    if os.path.isfile(path):
        return [path]
    if os.path.isdir(path):
        raise Error(f"{path} is a directory. Name its files, as in '{path / '*.csv'}'.")
    if not is_pattern(path):
        raise Error(f"There is no file {path}.")
    # Exclude the existing parent directory from the glob, because its name can contain brackets.
    directory = next(filter(os.path.isdir, path.parents), Path())
    names = glob.glob(str(path.relative_to(directory)), root_dir=directory, recursive=True)
    # Skip the lock file ~$NAME that Excel creates for an open workbook.
    files = [directory / name for name in sorted(names) if not Path(name).name.startswith("~$")]
    if not (files := list(filter(os.path.isfile, files))):
        raise Error(f"There is no file that matches {path}.")
    return files
