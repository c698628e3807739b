"""The tables of Unicode's composed form, NFC, for sql/engines/spark/unicode.sql.

No table contains a quote, and only the regular expressions contain backslashes.
"""

import string
import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import NamedTuple

_HANGUL_VOWELS = range(0x1161, 0x1176)
_HANGUL_FINALS = range(0x11A8, 0x11C3)
_BLOCK_SIZE = 2048
_RANKS = string.digits + string.ascii_uppercase + string.ascii_lowercase


class Translation(NamedTuple):
    """Maps each character of `source` to the character at the same index of `target`."""

    source: str
    target: str


@cache
def map_base_characters() -> Translation:
    """Map each non-Hangul character to the first character of its canonical decomposition."""
    return _build_translation(
        {composite: parts[0] for composite, parts in _load_decompositions().items()}
    )


@cache
def map_combining_characters() -> Translation:
    """Map each character that decomposes into two characters to the second one."""
    pairs = {
        composite: parts[1] for composite, parts in _load_decompositions().items() if parts[1:]
    }
    return _build_translation(pairs)


@cache
def get_max_depth() -> int:
    """Return the maximum recursion depth of a character's canonical decomposition."""
    return max(map(_measure_depth, _load_decompositions()))


@cache
def map_class_ranks() -> Translation:
    """Map each mark to a letter or digit that sorts like its combining class."""
    classes = sorted(set(map(unicodedata.combining, _list_marks())))
    ranks = {mark: _RANKS[classes.index(unicodedata.combining(mark))] for mark in _list_marks()}
    return _build_translation(ranks)


@cache
def serialize_compositions() -> str:
    """Serialize each composition as a space, two characters and their composite, Latin last."""
    return "".join(
        f" {a}{b}{composite}" for composite, (a, b) in reversed(_load_composites().items())
    )


@cache
def build_mark_class() -> str:
    """Return a regex class for the characters whose combining class is above zero."""
    return _build_regex_class(_list_marks())


@cache
def build_combining_character_class() -> str:
    """Return a regex class for characters that NFC can reorder or compose with a preceding one."""
    followers = {*_list_marks(), *_list_combining_characters()}
    composites = (char for char in _load_decompositions() if _decompose_text(char)[0] in followers)
    return _build_regex_class([*followers, *composites])


@cache
def build_quick_check_pattern() -> str:
    """Return a regex that matches all non-NFC text, with occasional false positives."""
    excluded = _load_decompositions().keys() - _load_composites().keys()
    # Vowel signs, as in Tamil, are frequent, so match them only after a letter in before_vowels.
    vowels = {char for char in _list_combining_characters() if not unicodedata.combining(char)}
    before_vowels = {first for first, second in _load_composites().values() if second in vowels}
    starting_with_vowel = {
        char for char in _load_composites() if _decompose_text(char)[0] in vowels
    }
    hangul = {chr(code) for code in (*_HANGUL_VOWELS, *_HANGUL_FINALS)}
    always_suspect = (
        excluded | (_list_combining_characters() - vowels) | starting_with_vowel | hangul
    )
    pair = f"(?<={_build_regex_class(before_vowels)}){_build_regex_class(vowels - hangul)}"
    # Java tests a Unicode category in constant time. Marks unknown to the JVM have category Cn.
    non_marks = _build_regex_class(
        c for c in always_suspect | vowels if unicodedata.category(c)[0] != "M"
    )
    category_guard = rf"(?=[\p{{M}}\p{{Cn}}{non_marks}])"
    return (
        f"{category_guard}(?:{_build_regex_class(always_suspect)}|{build_mark_class()}{{2}}|{pair})"
    )


@cache
def _list_normalizable_characters() -> str:
    """Return the characters with a decomposition or a combining class, all in planes 0 to 2."""
    characters = map(chr, range(0x30000))
    return "".join(
        c for c in characters if unicodedata.decomposition(c) or unicodedata.combining(c)
    )


@cache
def _load_decompositions() -> dict[str, str]:
    mappings = ((char, unicodedata.decomposition(char)) for char in _list_normalizable_characters())
    return {
        composite: "".join(chr(int(code, 16)) for code in codes.split())
        for composite, codes in mappings
        if codes and not codes.startswith("<") and not "가" <= composite <= "힣"
    }


@cache
def _load_composites() -> dict[str, tuple[str, str]]:
    return {
        composite: (parts[0], parts[1])
        for composite, parts in _load_decompositions().items()
        if unicodedata.is_normalized("NFC", composite)
    }


@cache
def _list_marks() -> list[str]:
    return list(filter(unicodedata.combining, _list_normalizable_characters()))


def _list_combining_characters() -> set[str]:
    hangul = map(chr, (*_HANGUL_VOWELS, *_HANGUL_FINALS))
    return {second for _, second in _load_composites().values()}.union(hangul)


def _decompose_text(text: str) -> str:
    return unicodedata.normalize("NFD", text)


def _measure_depth(character: str) -> int:
    parts = _load_decompositions().get(character)
    return 1 + max(map(_measure_depth, parts)) if parts else 0


def _build_translation(table: dict[str, str]) -> Translation:
    return Translation("".join(table), "".join(table.values()))


def _build_regex_class(characters: Iterable[str]) -> str:
    """Build a regex class with one guard range per block, because Java tests ranges linearly."""
    codes = sorted(set(map(ord, characters)))
    blocks = (list(block) for _, block in groupby(codes, lambda code: code // _BLOCK_SIZE))
    return _add_range_guard(
        codes, "".join(_add_range_guard(block, _format_ranges(block)) for block in blocks)
    )


def _add_range_guard(codes: list[int], inner: str) -> str:
    return f"[{chr(codes[0])}-{chr(codes[-1])}&&[{inner}]]"


def _format_ranges(codes: list[int]) -> str:
    runs = groupby(enumerate(codes), lambda pair: pair[1] - pair[0])
    texts = ("".join(chr(code) for _, code in run) for _, run in runs)
    return "".join(text if len(text) < 3 else f"{text[0]}-{text[-1]}" for text in texts)
