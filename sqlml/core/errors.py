"""The errors that sqlml raises, and helpers for their messages."""

import re
from collections.abc import Iterable
from typing import Any

_MAX_LISTED_NAMES = 20
_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")
_PASSWORD_KEYWORD = re.compile(r"(?i)(password\s*=\s*)('(\\.|[^'\\])*'|(\\.|\S)+)")


class Error(Exception):
    """The base class of sqlml's exceptions."""

    def __init__(self, message: str) -> None:
        # Escape surrogates and NUL, so that printing or logging `message` cannot fail.
        message = message.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
        super().__init__(redact_passwords(message))


class UsageError(Error):
    """A name, option or argument that is invalid regardless of the database's contents."""


class DatabaseError(Error):
    """The database rejected a statement."""

    def __init__(self, message: str) -> None:
        # SQL raises input errors with an invalid cast of "[sqlml: message]". Extract the message.
        match = re.match(r".*?\[sqlml: (.*?\.)\]", message)
        super().__init__(match[1] if match else message)
        self.is_about_input = match is not None


class LockTimeout(DatabaseError):
    """A statement timed out while it waited for a lock on a table."""


class Busy(Error):
    """Another session holds a lock that the operation needs."""


class SomeFailed(Error):
    """Retraining failed for at least one model. `models` lists the models that succeeded."""

    def __init__(self, message: str, models: list[Any]) -> None:
        super().__init__(message)
        self.models = models


class Rollback(Exception):
    """Raised and suppressed around `Backend.transaction`, to roll back a successful block."""


def require_valid_text(subject: str, text: str) -> str:
    """Return `text`, or raise UsageError if it contains a surrogate or a NUL character."""
    if match := _INVALID_CHARACTER.search(text):
        cause = "a NUL character" if match[0] == "\0" else f"invalid UTF-8 ({match[0]!a})"
        raise UsageError(
            f"{subject} has {cause}, which SQL text cannot hold. "
            "Remove it, or convert the text to UTF-8."
        )
    return text


def redact_passwords(text: str) -> str:
    """Redact the passwords and tokens in `text`, which may quote a connection string."""
    text = _PASSWORD_KEYWORD.sub(r"\1***", text)
    text = re.sub(r"(;token=)[^;\s\"']*", r"\1***", text)
    return re.sub(r"(:/+[^\s:/]*:)\S*@", r"\1***@", text)


def suggest_name(name: str, known: Iterable[str], kind: str) -> str:
    """Return a hint with the `known` name closest to `name`, or else with all `known` names."""
    from difflib import get_close_matches

    names = {known_name.casefold(): known_name for known_name in known}
    if closest := get_close_matches(name.casefold(), names, n=1):
        return f' Did you mean "{names[closest[0]]}"?'
    if not names:
        return f" There are no {kind}."
    shown = list(names.values())[:_MAX_LISTED_NAMES]
    return f" The {kind} are: {', '.join(shown)}{', ...' if len(names) > len(shown) else '.'}"
