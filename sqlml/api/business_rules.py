"""The Python interface to a model's business rules."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

from sqlml.api.arguments import render_arguments
from sqlml.core.errors import DatabaseError, Error
from sqlml.core.progress import ProgressLogger
from sqlml.core.results import Result
from sqlml.engines.backend import Backend
from sqlml.lifecycle.versions import modify_model
from sqlml.registry import records, transactions
from sqlml.serving import stored_functions
from sqlml.serving.business_rules import query, store
from sqlml.serving.business_rules.references import LABELS
from sqlml.serving.business_rules.rules import RuleList, RuleSource, read_rules


class BusinessRules:
    """An ordered list of conditions and outcomes. The first matching rule applies."""

    def __init__(self, backend: Backend, model: str) -> None:
        self._backend = backend
        self._signature = records.find_record(backend, model).current_definition.signature
        self.model = model

    def __repr__(self) -> str:
        return f"<sqlml.BusinessRules of {self.model}, version {self.version}>"

    @property
    def version(self) -> int | None:
        """The live version number of the business rules, or None if no version is live."""
        live_rules = store.load_live_rules(self._backend, self.model)
        return live_rules.version if live_rules else None

    @property
    def function(self) -> str:
        """The stored function that applies the rules. It takes the arguments of NAME_score."""
        return f"sqlml.{self.model}_decide{'_json' * self._signature.is_wide}"

    def set(self, rules: RuleSource, *, otherwise: str | None = None) -> int:
        """Store and activate `rules`, and return their version number.

        `rules` is the path of a TOML or JSON file, or dictionaries of `name`, `when` and `then`.
        The last rule has no `when`, unless `otherwise` gives the fallback's outcome.
        """
        parsed = read_rules(rules, otherwise)
        with modify_model(self._backend, self.model) as record:
            rule_list = store.store_rules(self._backend, self.model, parsed)
            return self._activate_rules(record, rule_list)

    def restore(self, version: int) -> int:
        """Make an earlier `version` of the rules live, if it is still valid for the model."""
        with modify_model(self._backend, self.model) as record:
            rule_list = store.require_rules(self._backend, self.model, version)
            return self._activate_rules(record, rule_list)

    def remove(self) -> None:
        """Drop NAME_decide. The versions of the rules are kept, and can be restored."""
        backend = self._backend
        with modify_model(backend, self.model) as record:
            store.require_rules(backend, self.model)
            statements = stored_functions.drop_rules(backend, record.current_definition)
            transactions.execute_statements(backend, statements)

    def rules(self, version: int | None = None) -> Result:
        """Return the rules of `version`, by default the live one. `set` accepts `to_dicts()`."""
        rule_list = store.require_rules(self._backend, self.model, version)
        return Result(["name", "when", "then"], [astuple(rule) for rule in rule_list.rules])

    def versions(self) -> Result:
        select = self._backend.dialect.render("business_rules/list_versions", model=self.model)
        return self._backend.execute(select)

    def decide(self, /, *values: Any, **named: Any) -> Result:
        """Return one row with the outcome, the matching rule and the model's score."""
        try:
            return self._call_function(values, named)
        except DatabaseError:
            # Raise a more specific error if the model has no live rules.
            store.require_rules(self._backend, self.model)
            raise

    def _call_function(self, values: Sequence[Any], named: Mapping[str, Any]) -> Result:
        dialect = self._backend.dialect
        arguments = render_arguments(dialect, self.model, self._signature, values, named)
        return self._backend.execute(f"SELECT * FROM {self.function}({arguments})")

    def _activate_rules(self, record: records.ModelRecord, rule_list: RuleList) -> int:
        backend, definition = self._backend, record.current_definition
        # Also validate against the newest version, so that rules can change before its promotion.
        versions = [record.get_live_version(), record.versions[-1]]
        _validate_rules(backend, record, rule_list, versions)
        statements = stored_functions.create_rules(backend.dialect, definition, rule_list)
        transactions.execute_statements(backend, statements)
        self._signature = definition.signature
        # Call the function before the commit, because engines validate its query only at call time.
        self._call_function([None] * len(self._signature.arguments), {})
        return rule_list.version


def warn_about_invalid_rules(backend: Backend, logger: ProgressLogger, model: str) -> None:
    """Warn if the live rules are invalid for the live version, which may have bypassed the gate."""
    if rule_list := store.load_live_rules(backend, model):
        try:
            record = records.find_record(backend, model)
            _validate_rules(backend, record, rule_list, [record.get_live_version()])
        except Error as error:
            logger.warn(f'Review the business rules of "{model}". {error}')


def _validate_rules(
    backend: Backend,
    record: records.ModelRecord,
    rule_list: RuleList,
    versions: Sequence[records.Version],
) -> None:
    """Raise UsageError if a rule fails to compile or references a value unknown to `versions`."""
    definition = record.current_definition
    select = backend.dialect.render(
        "business_rules/list_known_values", version_ids=[version.id for version in versions]
    )
    rows = backend.execute(select).rows
    labels = [value for kind, _, value in rows if kind == LABELS.kind]
    levels = {
        domain: [
            value
            for kind, feature, value in rows
            if kind == domain.kind and feature in (domain.feature, "")
        ]
        for domain in query.get_categories(definition)
    }
    query.validate_rules(backend.dialect, definition, rule_list.rules, labels, levels)
