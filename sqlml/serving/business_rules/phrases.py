"""Converts a phrase of mentions() to the substring to search for."""

import re
import unicodedata

from sqlml.core.errors import UsageError
from sqlml.core.text import characters, folding


def build_search_string(phrase: str, tokenizer: int) -> str:
    """Return the substring that finds `phrase` in a text whose words are delimited by spaces.

    'Smoke alarm' becomes ' smoke alarm ', and 'burn*' becomes ' burn'.
    """
    pattern = phrase.strip()
    if "*" in pattern.strip("*"):
        raise UsageError(
            f"mentions allows the wildcard * only at the start or the end: '{phrase}'."
        )
    words = re.findall(f"[{characters.build_word_ranges()}]+", _fold_text(pattern, tokenizer))
    if not words:
        raise UsageError(f"mentions matches words, and '{phrase}' has none. Use LIKE for symbols.")
    if symbol := _find_significant_symbol(pattern.strip("*")):
        raise UsageError(
            f"mentions ignores symbols, so '{phrase}' would match without its {symbol}. "
            "Use LIKE or ILIKE for it."
        )
    prefix = "" if pattern.startswith("*") else " "
    suffix = "" if pattern.endswith("*") else " "
    return prefix + " ".join(words) + suffix


def _find_significant_symbol(phrase: str) -> str | None:
    """Return a leading or trailing symbol of a word in `phrase` (C++, $5, .NET), or None."""
    for word in phrase.split():
        stripped = word.lstrip("(\"'").rstrip(".,;:!?)\"'")
        for character in stripped[:1] + stripped[-1:]:
            if character in "#%@." or unicodedata.category(character).startswith("S"):
                return character
    return None


def _fold_text(text: str, tokenizer: int) -> str:
    """Case-fold and normalize `text`, matching the SQL function of version `tokenizer`."""
    if tokenizer > 1:
        return folding.fold_text(text)
    composed = unicodedata.normalize("NFC", text)
    return "".join(character.lower()[0] for character in composed).replace("ς", "σ")
