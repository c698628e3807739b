"""The tokenizer for conditions."""

import re
from dataclasses import dataclass

from sqlml.core.errors import UsageError

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
        | (?P<string>'(?:[^']|'')*+')
        | (?P<quoted_identifier>"(?:[^"]|"")*+")
        | (?P<identifier>[^\W\d]\w*)
        | (?P<symbol>--|/\*|<=|>=|<>|!=|==|\|\||::|\S)
    )""",
    re.VERBOSE,
)
_MAX_EXCERPT_LENGTH = 40
_QUERY_ERROR = "A condition is one expression, and cannot hold a query or a second statement."
_COMMENT_ERROR = "A condition cannot contain a comment."
_ERRORS_BY_TOKEN = {
    "'": "A string literal (') is never closed.",
    '"': 'A quoted identifier (") is never closed.',
    "select": _QUERY_ERROR,
    ";": _QUERY_ERROR,
    "--": _COMMENT_ERROR,
    "/*": _COMMENT_ERROR,
    **{key: f"A condition cannot use {key.upper()}." for key in ("case", "::", "||", "%", "~")},
}


@dataclass(frozen=True)
class Token:
    kind: str  # A group name of _TOKEN, or "end".
    text: str
    offset: int

    @property
    def key(self) -> str:
        return self.text.lower()

    @property
    def value(self) -> str:
        """The text without its enclosing quotes."""
        if self.kind not in ("string", "quoted_identifier"):
            return self.text
        quote = self.text[0]
        return self.text[1:-1].replace(quote * 2, quote)


class TokenStream:
    """A cursor over the tokens of one condition."""

    def __init__(self, condition: str) -> None:
        self._condition = condition
        self._tokens = [
            Token(str(match.lastgroup), match[0].lstrip(), match.start(str(match.lastgroup)))
            for match in _TOKEN.finditer(condition)
        ]
        for token in self._tokens:
            if token.key in _ERRORS_BY_TOKEN:
                raise UsageError(_ERRORS_BY_TOKEN[token.key])
        self._tokens.append(Token("end", "", len(condition)))
        self._index = 0

    @property
    def current(self) -> Token:
        return self._tokens[self._index]

    def consume_token(self) -> Token:
        self._index += 1
        return self._tokens[self._index - 1]

    def accept_token(self, *keys: str) -> str | None:
        """Consume the current token and return its key if the key is in `keys`, else None."""
        return self.consume_token().key if self.current.key in keys else None

    def expect_token(self, *keys: str) -> str:
        """Consume the current token and return its key. Raise UsageError if not in `keys`."""
        if key := self.accept_token(*keys):
            return key
        raise self.build_syntax_error(" or ".join(keys).upper())

    def get_source_since(self, first: Token) -> str:
        """Return the condition's source text from `first` through the last consumed token."""
        return self._condition[first.offset : self.current.offset].strip()

    def build_syntax_error(self, expected: str) -> UsageError:
        prefix = self._condition[: self.current.offset].strip()
        if len(prefix) > _MAX_EXCERPT_LENGTH:
            prefix = f"...{prefix[-_MAX_EXCERPT_LENGTH:]}"
        location = f"after {prefix}" if prefix else "at the start"
        return UsageError(
            f"The condition is not one boolean expression: {location} there should be {expected}, "
            f"but there is {self.current.text or 'nothing'}."
        )
