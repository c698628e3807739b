"""Reads and writes the versions of a model's rules."""

from collections.abc import Sequence

from sqlml.core.errors import Error
from sqlml.engines.backend import Backend
from sqlml.serving.business_rules.rules import Rule, RuleList


def load_live_rules(backend: Backend, model: str) -> RuleList | None:
    """Return the rules that NAME_decide applies, or None if the model has no live rules."""
    return _load_rules(backend, model, version=None)


def require_rules(backend: Backend, model: str, version: int | None = None) -> RuleList:
    """Return the rules of `version` (default: the live version), or raise Error if missing."""
    versions = _list_versions(backend, model)
    if not versions:
        raise Error(f'The model "{model}" has no business rules.')
    if version in (None, *versions) and (rule_list := _load_rules(backend, model, version)):
        return rule_list
    if version is None:
        raise Error(
            f'The business rules of "{model}" were removed. '
            f"Restore them with: sqlml business-rules restore {model} {versions[-1]}"
        )
    raise Error(
        f'The business rules of "{model}" have no version {version!r}. '
        f"The newest is {versions[-1]}."
    )


def store_rules(backend: Backend, model: str, rules: Sequence[Rule]) -> RuleList:
    """Store `rules` as a new version unless they equal the live rules, and return the RuleList."""
    if (live_rules := load_live_rules(backend, model)) and live_rules.rules == tuple(rules):
        return live_rules
    version = max(_list_versions(backend, model), default=0) + 1
    arguments = {"model": model, "version": version, "rules": rules}
    backend.execute(backend.dialect.render("business_rules/insert_rules", **arguments))
    return RuleList(version, tuple(rules))


def delete_rules(backend: Backend, model: str) -> None:
    """Delete every version of the model's rules."""
    backend.execute(backend.dialect.render("business_rules/delete_rules", model=model))


def _list_versions(backend: Backend, model: str) -> list[int]:
    select = f"SELECT DISTINCT version FROM sqlml._business_rules WHERE model = '{model}'"
    return sorted(version for (version,) in backend.execute(select))


def _load_rules(backend: Backend, model: str, version: int | None) -> RuleList | None:
    select = backend.dialect.render("business_rules/select_rules", model=model, version=version)
    rows = backend.execute(select)
    return RuleList(rows[0][0], tuple(Rule(*row[1:]) for row in rows)) if rows else None
