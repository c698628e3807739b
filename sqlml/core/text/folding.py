"""Lookup tables with which tokenizer version 2 folds all Unicode variants of a word to one form.

The result is Unicode's NFKC_Casefold without optional marks. Only PostgreSQL has NFKC, and no
engine has case folding, so each engine applies the steps of `fold_text` from these tables.
"""

import re
import unicodedata
from functools import cache

from sqlml.core.text import characters

# Unicode's Default_Ignorable_Code_Point, which unicodedata does not expose.
_IGNORABLE = (
    "\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_HEBREW_POINTS = "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\ufb1e"
# Madda and hamza (U+0653 to U+0655) are omitted, because they compose into distinct letters.
_ARABIC_MARKS = (
    "\u0610-\u061a\u064b-\u0652\u0656-\u065f\u0670\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed"
    "\u08ca-\u08ff"
)
_TATWEEL = "\u0640"
_SYRIAC_POINTS = "\u0730-\u074a"
_DELETED = _IGNORABLE + _HEBREW_POINTS + _ARABIC_MARKS + _TATWEEL + _SYRIAC_POINTS
DELETED_PATTERN = f"[{_DELETED}]+"

# Thai, Lao, Myanmar and Khmer separate words with a zero-width space. Replacement: \1 and a space.
WORD_BREAK_PATTERN = "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff])\u200b"

_STRESS = "\u0300\u0301\u0340\u0341"
_DOT_ABOVE, _DIAERESIS = "\u0307", "\u0308"
# Cyrillic and Greek letters whose stress marks are optional. Greek capitals omit them.
_STRESSED_LETTERS = "аиоуыэюяъієїрαεηιουωϊϋ"
# Combining marks that are optional after certain letters only. Replacement: \1\2\3.
OPTIONAL_MARK_PATTERN = (
    f"(\N{CYRILLIC SMALL LETTER IE})[{_STRESS}{_DIAERESIS}]+"
    f"|([{_STRESSED_LETTERS}]{_DIAERESIS}?)[{_STRESS}]+"
    f"|(i){_DOT_ABOVE}"
)

# The dotless i folds to i, because both upper-case to I. U+02BC separates words, as ' does.
_EXTRA_REPLACEMENTS = str.maketrans("ı\N{MODIFIER LETTER APOSTROPHE}", "i ")
_CASED_PLANES = range(0x80, 0x20000)


def fold_text(text: str) -> str:
    """Return `text` case-folded and normalized, by the same steps as the engines' SQL."""
    lowered = text.translate(str.maketrans(characters.build_lower_case_map())).lower()
    visible = re.sub(DELETED_PATTERN, "", re.sub(WORD_BREAK_PATTERN, r"\1 ", lowered))
    return _compose_text(visible.translate(str.maketrans(build_replacements())))


@cache
def build_replacements() -> dict[str, str]:
    """Map each character to its folded form, unless lower-casing and NFC produce that form.

    No replacement contains a key, a quote or a backslash. The most frequent keys come first.
    """
    candidates = filter(_is_folding_candidate, map(chr, _CASED_PLANES))
    replacements = {
        character: folded
        for character in sorted(candidates, key=lambda each: "\u0500" <= each < "\ufb00")
        if (folded := _fold_character(character)) is not None
        and folded != unicodedata.normalize("NFC", character.lower()[0])
    }
    return replacements | {"Σ": "σ"}  # Spark lower-cases a final sigma to ς.


@cache
def serialize_replacements() -> str:
    """Concatenate each key, its replacement and a |, for engines that search a string."""
    return "".join(f"{key}{folded}|" for key, folded in build_replacements().items())


def get_max_entry_length() -> int:
    return max(map(len, serialize_replacements().split("|")))


@cache
def build_replaced_class() -> str:
    """Return a regex class for the keys of `build_replacements`."""
    return f"[{characters.format_ranges(build_replacements())}]"


def build_affected_class() -> str:
    """Return a regex class of the characters that need folding beyond lower-casing and NFC."""
    keys = characters.format_ranges(build_replacements())
    return f"[{keys}{_DELETED}{_STRESS}{_DOT_ABOVE}{_DIAERESIS}]"


def _is_folding_candidate(character: str) -> bool:
    is_cased = character.upper() != character.lower()
    is_extra = ord(character) in _EXTRA_REPLACEMENTS
    return (is_cased or is_extra or bool(unicodedata.decomposition(character))) and not re.match(
        DELETED_PATTERN, character
    )


def _fold_character(character: str) -> str | None:
    """Return the folded `character`, or None for a symbol that contains no letter or digit."""
    decomposed = unicodedata.normalize("NFKD", character)
    # casefold() maps Cherokee to upper case, but the engines' lower() maps it to lower case.
    folded = decomposed.casefold().lower().translate(_EXTRA_REPLACEMENTS)
    if not characters.is_word_character(character) and not any(map(str.isalnum, folded)):
        return None
    if character.isalpha() and decomposed.startswith(" "):
        folded = folded.lstrip()  # `character` is the isolated form of an Arabic mark.
    folded = _compose_text(re.sub(DELETED_PATTERN, "", folded))
    folded = "".join(each if characters.is_word_character(each) else " " for each in folded)
    return f" {folded} " if _is_separate_word(character, decomposed) else folded


def _is_separate_word(character: str, decomposed: str) -> bool:
    """Return whether `character` is a separate token: true for ™ and ½, false for the unit ㎏."""
    is_unit = unicodedata.decomposition(character).startswith("<square>")
    return (
        len(decomposed) > 1
        and unicodedata.category(character) in ("So", "Sc", "No")
        and not is_unit
    )


def _compose_text(text: str) -> str:
    return unicodedata.normalize("NFC", re.sub(OPTIONAL_MARK_PATTERN, r"\1\2\3", text))
