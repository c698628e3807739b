"""Compares two SQL scripts token by token, ignoring whitespace and comments."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cache

_COMMENT = re.compile(r"--(?: [^\n]*|(?=\n))")
_RANDOM_SUFFIX = re.compile(r"(?<=_)[0-9a-f]{16}\b")
_TOKEN = re.compile(r"\w+|[^\s\0]")
_IDENTIFIER = re.compile(r"[a-z_]\w*")
_CONTEXT_TOKENS = 6
_MAX_SHOWN_TOKENS = 60

Tokens = tuple[str, ...]


@dataclass
class Differences:
    # Each element of `renames` is a pair (old identifier, new identifier).
    renames: set[tuple[str, str]] = field(default_factory=set)
    edits: list[str] = field(default_factory=list)  # A word diff of each change except renames.


def compare_scripts(old_sql: str, new_sql: str) -> Differences:
    old, new = _split_statements(old_sql), _split_statements(new_sql)
    differences = Differences()
    for old_run, new_run in _align_statements(old, new, key=tuple):
        for removed, added in _align_statements(old_run, new_run, key=_mask_identifiers):
            if len(removed) != len(added):
                removed, added = [sum(removed, ())], [sum(added, ())]
            for pair in zip(removed, added, strict=True):
                found = _compare_statements(*pair)
                differences.renames |= found.renames
                differences.edits += found.edits
    return differences


def _align_statements(
    old: list[Tokens], new: list[Tokens], key: Callable[[Tokens], Tokens]
) -> Iterator[tuple[list[Tokens], list[Tokens]]]:
    """Yield the aligned sequences of old and new statements that differ."""
    matcher = SequenceMatcher(None, [*map(key, old)], [*map(key, new)], autojunk=False)
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if old[old_start:old_end] != new[new_start:new_end]:
            yield old[old_start:old_end], new[new_start:new_end]


def _split_statements(sql: str) -> list[Tokens]:
    code = _RANDOM_SUFFIX.sub("", _COMMENT.sub("", sql))
    return [tuple(_TOKEN.findall(statement)) for statement in code.split(";")]


@cache
def _mask_identifiers(tokens: Tokens) -> Tokens:
    """Replace each identifier in `tokens` by "_". Upper-case keywords are unchanged."""
    return tuple("_" if _IDENTIFIER.fullmatch(token) else token for token in tokens)


@cache
def _compare_statements(old: Tokens, new: Tokens) -> Differences:
    differences = Differences()
    opcodes = [("equal", 0, len(old), 0, len(new))]
    if _mask_identifiers(old) != _mask_identifiers(new):
        opcodes = SequenceMatcher(None, old, new).get_opcodes()
    for _, old_start, old_end, new_start, new_end in opcodes:
        removed, added = old[old_start:old_end], new[new_start:new_end]
        if _mask_identifiers(removed) == _mask_identifiers(added):
            differences.renames |= {(a, b) for a, b in zip(removed, added, strict=True) if a != b}
        else:
            before = old[max(old_start - _CONTEXT_TOKENS, 0) : old_start]
            after = old[old_end : old_end + _CONTEXT_TOKENS]
            differences.edits.append(
                f"{_join_tokens(before)} [-{_join_tokens(removed)}-] "
                f"{{+{_join_tokens(added)}+}} {_join_tokens(after)}"
            )
    return differences


def _join_tokens(tokens: Tokens) -> str:
    return " ".join(tokens[:_MAX_SHOWN_TOKENS]) + " ..." * (len(tokens) > _MAX_SHOWN_TOKENS)
