"""The options that control tokenization and stemming, and their language data."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from sqlml.core.errors import Error, UsageError, suggest_name
from sqlml.core.options import Options, option
from sqlml.core.paths import expand_user_path
from sqlml.core.text.languages import OTHER_LANGUAGE, list_snowball_languages, load_languages

_DEFAULT = "default"


@dataclass(frozen=True, kw_only=True)
class TextOptions(Options):
    """The options of every algorithm that reads text."""

    language: str = option(
        "english", str, "The texts' language: one of Snowball's 15, or 'other' for no stemming."
    )
    stem: bool = option(True, bool, "Count the forms of a word as one word.")
    stop_words: str | Sequence[str] = option(
        _DEFAULT,
        list,
        "Words to ignore, in place of the language's articles: a list, a file, or 'none'.",
    )
    drop_pos: Sequence[str] = option(
        (), list, "Parts of speech to ignore too, such as prepositions,pronouns."
    )
    ngrams: int = option(1, int, "2 also counts pairs of adjacent words.", choices=(1, 2))
    min_count: int = option(1, int, "Ignore terms counted fewer times than this.", at_least=1)
    tokenizer: int = option(
        2,
        int,
        "The version of the rules that split text into words.",
        choices=(1, 2),
        stored_default=1,
    )

    @classmethod
    def from_stored_values(cls, values: Mapping[str, Any]) -> Self:
        # A model without text accepts only the default of each text option.
        is_unused = not values.get("text")
        return super().from_stored_values(
            {**values, "tokenizer": cls.tokenizer} if is_unused else values
        )

    def __post_init__(self) -> None:
        value = self.stop_words
        super().__post_init__()
        self._set_option("language", self.language.lower())
        if self.language not in load_languages():
            known = suggest_name(self.language, load_languages(), "languages")
            raise UsageError(f'sqlml has no stemmer for "{self.language}".{known}')
        if isinstance(value, str | os.PathLike):
            self._set_option("stop_words", _parse_stop_words(os.fspath(value)))
        self._set_option("drop_pos", tuple(_split_words(self.drop_pos)))
        for part in self.drop_pos:
            if part not in self._parts_of_speech:
                known = suggest_name(part, self._parts_of_speech, "parts of speech to choose from")
                raise UsageError(f'There is no list of {self.language} "{part}".{known}')

    @property
    def stems(self) -> bool:
        return self.stem and self.language != OTHER_LANGUAGE

    @property
    def all_stop_words(self) -> list[str]:
        is_default = self.stop_words == _DEFAULT
        parts = [*(["articles"] if is_default else []), *self.drop_pos]
        lists = [self._parts_of_speech.get(part, "") for part in parts]
        return _split_words([*lists, *(() if is_default else self.stop_words)])

    @property
    def irregular_forms(self) -> str:
        return " ".join(self._language.get("irregular", "").split()) if self.stems else ""

    @property
    def stemmable_pattern(self) -> str:
        """A regular expression that a word must match to be passed to the stemmer."""
        return str(self._language.get("stemmable", "."))

    @property
    def root_rules(self) -> list[list[str]]:
        """The (pattern, replacement) pairs that strip the regular suffixes from a word."""
        if not self.stems:
            return []
        endings = "|".join(self._language.get("endings", "").split())
        strip_endings = [[f"(...)(?:{endings})+$", r"\1"]] if endings else []
        return [*self._language.get("root_rules", []), *strip_endings]

    @property
    def _language(self) -> dict[str, Any]:
        return load_languages()[self.language]

    @property
    def _parts_of_speech(self) -> dict[str, str]:
        return dict(self._language.get("parts_of_speech", {}))


def _split_words(lists: Sequence[str]) -> list[str]:
    return re.findall(r"[^\s,]+", " ".join(lists))


def _parse_stop_words(value: str) -> str | tuple[str, ...]:
    """Parse the `stop_words` option. A file is read immediately, so retraining never reads it."""
    if value == _DEFAULT:
        return value
    if value.lower() == "none":
        return ()
    if value.lower() in list_snowball_languages():
        raise UsageError(
            f'There is no stop list named "{value}". Give the words or a file of them, '
            "or choose parts of speech with drop_pos."
        )
    if value.lower().endswith(".txt") or os.sep in value or os.path.isfile(value):
        try:
            value = expand_user_path(value).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise Error(f"Cannot read the stop words in {value} as UTF-8: {error}") from None
    return tuple(_split_words([value]))
