"""Loads each language's stop words, inflections and irregular forms from languages.toml."""

from functools import cache
from pathlib import Path
from typing import Any

OTHER_LANGUAGE = "other"  # The fallback language, which has no stemmer or stop words.


@cache
def load_languages() -> dict[str, dict[str, Any]]:
    """Return each language's settings by name, with empty settings for OTHER_LANGUAGE."""
    import tomllib

    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return {**tomllib.loads(text), OTHER_LANGUAGE: {}}


def list_snowball_languages() -> list[str]:
    """Return the languages that have a Snowball stemmer."""
    return [language for language in load_languages() if language != OTHER_LANGUAGE]
