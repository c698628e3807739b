"""Parses and validates a list of rules from Python objects or a file."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from sqlml.core.errors import Error, UsageError, suggest_name
from sqlml.core.paths import expand_user_path

PREDICTION_PLACEHOLDER = "{prediction}"

_KEYS = ("name", "when", "then")
_FALLBACK_CONDITIONS = ("otherwise", "true")
_MAX_RULE_COUNT = 500
_MAX_TEXT_LENGTH = 20_000
_MIN_PLACEHOLDER_SIMILARITY = 0.8
_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")

RuleSource = str | os.PathLike[str] | Iterable[Mapping[str, str | None]]


@dataclass(frozen=True)
class Rule:
    name: str
    when: str | None  # `when` is None for the fallback rule.
    then: str


@dataclass(frozen=True)
class RuleList:
    version: int
    rules: tuple[Rule, ...]


def read_rules(source: RuleSource, otherwise: str | None = None) -> tuple[Rule, ...]:
    """Parse rules from a file or a list, and run the checks that do not need a model."""
    content = _read_file(os.fspath(source)) if isinstance(source, str | os.PathLike) else source
    if isinstance(content, Mapping | str) or not isinstance(content, Iterable):
        raise UsageError("The rules must be a list, in which each has a name, when and then.")
    entries = [*content, *([] if otherwise is None else [{"then": otherwise}])]
    if len(entries) > _MAX_RULE_COUNT:
        raise UsageError(
            f"A list can have {_MAX_RULE_COUNT} rules at most, but it has {len(entries):,}."
        )
    rules = tuple(_parse_rule(position, entry) for position, entry in enumerate(entries, 1))
    _validate_rule_list(rules)
    return rules


def describe_rule(position: int, name: object) -> str:
    """Return the error message prefix for a rule, such as 'Rule 2 ("turbo")'."""
    is_named = isinstance(name, str) and name.strip() and name != f"rule {position}"
    return f'Rule {position} ("{name}")' if is_named else f"Rule {position}"


def _read_file(path: str) -> Any:
    parse = {".toml": tomllib.loads, ".json": json.loads}.get(os.path.splitext(path)[1].lower())
    if parse is None:
        raise UsageError(f"The rules file {path} must have the extension .toml or .json.")
    try:
        content = parse(expand_user_path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read the rules in {path}: {error}") from None
    if not isinstance(content, dict):
        return content
    if list(content) != ["rules"]:
        keys = ", ".join(content) or "none"
        raise UsageError(f"{path} must contain only a list named rules, but its keys are: {keys}.")
    return content["rules"]


def _parse_rule(position: int, entry: Any) -> Rule:
    if not isinstance(entry, Mapping):
        raise UsageError(f"Rule {position} must be a dictionary of name, when and then: {entry!r}.")
    subject = describe_rule(position, entry.get("name"))
    for key, value in entry.items():
        if key not in _KEYS:
            suggestion = suggest_name(str(key), _KEYS, "keys")
            raise UsageError(f'{subject} has the unknown key "{key}".{suggestion}')
        if value is not None:
            _validate_text(f'{subject}: "{key}"', value)
    name, when, then = map(entry.get, _KEYS)
    if then is None:
        raise UsageError(f'{subject} has no outcome. Set its key "then".')
    for placeholder in re.findall(r"\{[\w ]+\}", then):
        if placeholder != PREDICTION_PLACEHOLDER and get_close_matches(
            placeholder.lower(), [PREDICTION_PLACEHOLDER], cutoff=_MIN_PLACEHOLDER_SIMILARITY
        ):
            raise UsageError(
                f"{subject} has {placeholder} in its outcome. "
                f"Did you mean {PREDICTION_PLACEHOLDER}?"
            )
    if when is None or when.strip().lower() in _FALLBACK_CONDITIONS:
        return Rule(name or "otherwise", None, then)
    return Rule(name or f"rule {position}", when.strip(), then)


def _validate_text(subject: str, value: Any) -> None:
    if not isinstance(value, str):
        raise UsageError(f"{subject} must be text, not {value!r}.")
    if not value.strip():
        raise UsageError(f"{subject} is empty.")
    if len(value) > _MAX_TEXT_LENGTH:
        raise UsageError(f"{subject} is longer than {_MAX_TEXT_LENGTH:,} characters.")
    if match := _INVALID_CHARACTER.search(value):
        raise UsageError(f"{subject} contains {match[0]!a}, which a database cannot store as text.")


def _validate_rule_list(rules: Sequence[Rule]) -> None:
    """Reject duplicate names and conditions, and a fallback that is missing or not last."""
    name_positions: dict[str, int] = {}
    condition_positions: dict[str | None, int] = {}
    for position, rule in enumerate(rules, 1):
        subject = describe_rule(position, rule.name)
        if fallback := condition_positions.get(None):
            raise UsageError(
                f"{subject} is unreachable: it comes after the fallback, rule {fallback}."
            )
        if (first := condition_positions.setdefault(rule.when, position)) != position:
            raise UsageError(f"{subject} is unreachable: rule {first} has the same condition.")
        if (first := name_positions.setdefault(rule.name, position)) != position:
            raise UsageError(f"{subject} has the same name as rule {first}.")
    if None not in condition_positions:
        problem = f"{subject} is the last" if rules else "There are no rules"
        raise UsageError(
            f"{problem}, and there is no fallback for rows that match no rule. "
            "End with a rule that has no condition, or pass --otherwise (otherwise=)."
        )
