"""Explicit tables of Unicode letters and case mappings, independent of any engine's locale."""

import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import groupby

_FIRST_TWO_PLANES = range(0x20000)
_IDEOGRAPHS = "\U00020000-\U0003fffd"
# Unicode classifies variation selectors as marks, but they follow emoji and not letters.
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)


@cache
def build_word_ranges() -> str:
    """Return the contents of a regex class for letters, digits and combining marks."""
    assigned = (code for code in _FIRST_TWO_PLANES if unicodedata.category(chr(code)) != "Cn")
    # Ranges span unassigned code points, which halves the length of the regex class.
    runs = (list(run) for is_word, run in groupby(assigned, _is_word_code_point) if is_word)
    return _format_runs(runs) + _IDEOGRAPHS


@cache
def build_lower_case_map() -> dict[str, str]:
    """Map each non-ASCII upper-case letter to its lower-case form."""
    letters = (chr(code) for code in _FIRST_TWO_PLANES[128:])
    return {letter: letter.lower()[0] for letter in letters if letter.lower() != letter}


def build_upper_case_ranges() -> str:
    """Return the contents of a regex class for the non-ASCII upper-case letters."""
    return format_ranges(build_lower_case_map())


def format_ranges(members: Iterable[str]) -> str:
    """Return the contents of a regex class that matches exactly the non-ASCII `members`."""
    numbered = enumerate(sorted(map(ord, members)))
    runs = groupby(numbered, lambda pair: pair[1] - pair[0])
    return _format_runs([code for _, code in run] for _, run in runs)


def is_word_character(character: str) -> bool:
    return _is_word_code_point(ord(character))


def _is_word_code_point(code: int) -> bool:
    category = unicodedata.category(chr(code))
    return (category[0] in "LN" or category in ("Mn", "Mc")) and code not in _VARIATION_SELECTORS


def _format_runs(runs: Iterable[list[int]]) -> str:
    return "".join(chr(run[0]) + (f"-{chr(run[-1])}" if len(run) > 1 else "") for run in runs)
