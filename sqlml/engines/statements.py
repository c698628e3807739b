"""Finds the named statements in sql/.

A file has a preamble of comments, imports and macros, and then statements with headers such as:

    -- name: count_labels(examples, max_labels=1000) -> (label, row_count)

The statement's path is its directory and its name, as in `common/classification/count_labels`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlml.core import resources

# _HEADER matches a `-- name:` line and its indented continuation lines.
_HEADER = re.compile(r"^-- name: (.*(?:\n--    .*)*)\n", re.MULTILINE)
_DECLARATION = re.compile(r"(\w+)\(([^()]*)\)(?: -> (?:\(([^()]*)\)|expression))?")
_KEYWORDS = {"none": None, "true": True, "false": False}


class StatementError(Exception):
    """Raised for a bug in a SQL template or in its caller, never for user input."""


@dataclass(frozen=True)
class Statement:
    path: str
    file: str  # The file's path relative to sql/.
    line_number: int  # The line of `file` on which `body` starts.
    inputs: tuple[str, ...]
    defaults: Mapping[str, Any]
    # The output column names. Empty for an expression, or a statement that returns no rows.
    outputs: tuple[str, ...]
    body: str

    def bind_inputs(
        self, arguments: Mapping[str, Any], available: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Resolve each input from `arguments`, then `available`, then `defaults`."""
        if undeclared := arguments.keys() - self.inputs:
            raise StatementError(f"{self.path} does not declare the inputs {sorted(undeclared)}.")
        values = {**self.defaults, **available, **arguments}
        if missing := [name for name in self.inputs if name not in values]:
            raise StatementError(f"{self.path} is missing the inputs {missing}.")
        return {name: values[name] for name in self.inputs}


def get_statement(path: str) -> Statement:
    directory, _, name = path.rpartition("/")
    if name not in (statements := _index_directory(directory)):
        raise StatementError(f"No file in sql/{directory} has a statement named {name}.")
    return statements[name]


def list_statements(*patterns: str) -> list[Statement]:
    """Return the statements of the files that match each glob, in order and without duplicates."""
    files = (file for pattern in patterns for file in resources.list_sql_files(pattern))
    return [statement for file in dict.fromkeys(files) for statement in _parse_file(file)[1]]


def get_preamble(file: str) -> str:
    return _parse_file(file)[0]


@cache
def _index_directory(directory: str) -> dict[str, Statement]:
    index: dict[str, Statement] = {}
    for statement in list_statements(f"{directory}/*.sql"):
        name = statement.path.rpartition("/")[2]
        if name in index:
            raise StatementError(f"{index[name].file} and {statement.file} both define {name}.")
        index[name] = statement
    return index


@cache
def _parse_file(file: str) -> tuple[str, list[Statement]]:
    text = (resources.SQL / file).read_text(encoding="utf-8")
    headers = list(_HEADER.finditer(text))
    preamble_end, *ends = [*(header.start() for header in headers), len(text)]
    statements = [
        _parse_statement(file, header, end) for header, end in zip(headers, ends, strict=True)
    ]
    return text[:preamble_end], statements


def _parse_statement(file: str, header: re.Match[str], end: int) -> Statement:
    declaration = _DECLARATION.fullmatch(" ".join(header[1].replace("\n--", " ").split()))
    if not declaration:
        raise StatementError(f"{file} has a malformed header: {header[1]}")
    name, inputs, outputs = declaration.groups()
    parameters = [text.partition("=") for text in _split_list(inputs)]
    return Statement(
        path=f"{file.rpartition('/')[0]}/{name}",
        file=file,
        line_number=header.string.count("\n", 0, header.end()) + 1,
        inputs=tuple(parameter for parameter, _, _ in parameters),
        defaults={parameter: _parse_default(text) for parameter, _, text in parameters if text},
        outputs=_split_list(outputs or ""),
        body=header.string[header.end() : end],
    )


def _split_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def _parse_default(text: str) -> Any:
    from ast import literal_eval

    return _KEYWORDS[text] if text in _KEYWORDS else literal_eval(text)
