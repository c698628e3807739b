"""Rewrites a DuckDB macro so that its result does not depend on the caller's session.

DuckDB binds a macro's body again in each call, with the caller's current database and settings.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

SCHEMA_PARAMETER = "_sqlml_schema"

_TOKEN = re.compile(
    r"""--[^\n]* | /\*.*?\*/ | ( \s+ | '[^']*(?:''[^']*)*' | "[^"]*(?:""[^"]*)*"
    | \$(\w*)\$.*?\$\2\$ | sqlml\._\w+ | \w+ | . )""",
    re.VERBOSE | re.DOTALL,
)
_INTERNAL_PREFIX = "sqlml._"
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")
_AFTER_ORDER_BY = ("LIMIT", "OFFSET", "ROWS", "RANGE", "GROUPS", *_CLOSING, ";", "")
_MACRO_HEADER = re.compile(r"CREATE OR REPLACE MACRO (sqlml\._\w+)\(([\w,\s]*)\) AS\s(?!TABLE)")


@dataclass(frozen=True)
class ScalarMacro:
    parameters: Sequence[str]
    body: str


def parse_scalar_macros(script: str) -> dict[str, ScalarMacro]:
    """Return the internal scalar macros that `script` creates, by qualified name."""
    macros, statement = {}, []
    for token in [*_tokenize_sql(script), ";"]:
        if token != ";":
            statement.append(token)
            continue
        text, statement = "".join(statement).strip(), []
        if header := _MACRO_HEADER.match(text):
            parameters = re.findall(r"\w+", header[2])
            macros[header[1]] = ScalarMacro(parameters, text[header.end() :])
    return macros


def inline_macros(sql: str, macros: Mapping[str, ScalarMacro]) -> str:
    """Inline each call to `macros` in `sql`, because the current database may not define them."""
    tokens, output = _tokenize_sql(sql), []
    for token in tokens:
        if macro := macros.get(token):
            arguments = (f"({argument})" for argument in _read_arguments(tokens))
            body = substitute_names(macro.body, dict(zip(macro.parameters, arguments, strict=True)))
            token = f"({inline_macros(body, macros)})"
        output.append(token)
    return "".join(output)


def substitute_names(sql: str, replacements: Mapping[str, str]) -> str:
    return "".join(replacements.get(token, token) for token in _tokenize_sql(sql))


def qualify_tables(sql: str) -> str:
    """Make `sql` read each internal table from the database and schema in SCHEMA_PARAMETER."""
    return "".join(
        f"query_table({SCHEMA_PARAMETER} || '{token.removeprefix('sqlml')}')"
        if token.startswith(_INTERNAL_PREFIX)
        else token
        for token in _tokenize_sql(sql)
    )


def add_sort_directions(sql: str) -> str:
    """Add ASC and NULLS LAST to each sort key that does not specify them.

    Otherwise the settings default_order and default_null_order would apply.
    """
    output: list[str] = []
    # One stack entry per open bracket: the current sort key's words, or None outside ORDER BY.
    sort_keys: list[list[str] | None] = [None]
    previous = ""
    for token in [*_tokenize_sql(sql), ""]:
        word, sort_key = token.upper(), sort_keys[-1]
        if token.isspace():
            output.append(token)
            continue
        if sort_key:
            is_end = previous != "." and (word == "," or word in _AFTER_ORDER_BY)
            if (is_end or word == "NULLS") and not {"ASC", "DESC", "NULLS"} & {*sort_key}:
                output.append(" ASC ")
            if is_end:
                output.append("" if "NULLS" in sort_key else " NULLS LAST ")
                sort_keys[-1] = [] if word == "," else None
        if sort_key is not None:
            sort_key.append(word)
        if (previous, word) == ("ORDER", "BY"):
            sort_keys[-1] = []
        elif word in _OPENING:
            sort_keys.append(None)
        elif word in _CLOSING:
            sort_keys.pop()
        output.append(token)
        previous = word
    return "".join(output)


def _tokenize_sql(sql: str) -> Iterator[str]:
    """Split `sql` into tokens. A comment becomes a space, and quoted text is one token."""
    return iter([token or " " for token, _ in _TOKEN.findall(sql)])


def _read_arguments(tokens: Iterator[str]) -> list[str]:
    """Consume a parenthesized argument list from `tokens`, and return the arguments."""
    arguments: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token in _OPENING) - (token in _CLOSING)
        if depth == 0:
            break
        if depth == 1 and token == ",":
            arguments.append([])
        else:
            arguments[-1].append(token)
    return ["".join(argument) for argument in [arguments[0][1:], *arguments[1:]]]
