"""Declares NAME_decide, and renders the query that applies a list of rules to a prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlml.algorithms.functions import PLACE, Function, TableFunction
from sqlml.core.columns import Column
from sqlml.core.errors import Error, UsageError
from sqlml.engines.dialect import Dialect
from sqlml.preprocessing.feature import Feature
from sqlml.registry.definitions import Definition
from sqlml.serving.business_rules.conditions import compile_condition
from sqlml.serving.business_rules.context import LATEST_TOKENIZER, RuleContext
from sqlml.serving.business_rules.references import Domain
from sqlml.serving.business_rules.rules import (
    PREDICTION_PLACEHOLDER,
    Rule,
    RuleList,
    describe_rule,
)

_DECISION_COLUMNS = Column("outcome", "TEXT"), Column("rule", "TEXT")
_RULES_VERSION = Column("rules_version", "INTEGER")


def find_score_function(definition: Definition) -> Function | None:
    """Return the stored function NAME_score, which business rules require, or None."""
    return next((each for each in definition.functions if each.suffix == "score"), None)


def require_score_function(definition: Definition) -> Function:
    if score := find_score_function(definition):
        return score
    raise UsageError(
        f"Business rules need a model with a score, and {definition.algorithm.name} has none."
    )


def declare_decide_function(score: Function) -> Function:
    columns = (*_DECISION_COLUMNS, *score.columns, _RULES_VERSION)
    table_function = TableFunction("decide", (*columns, PLACE))
    return replace(
        score, suffix="decide", table_function=table_function, columns=columns, renamed={}
    )


def get_categories(definition: Definition) -> dict[Domain, Feature]:
    """Return the categorical input features, including the grouping feature, keyed by Domain."""
    categories = definition.task.encoder.list_categories(definition.signature)
    return {Domain(kind, feature.argument.name): feature for kind, feature in categories}


def validate_rules(
    dialect: Dialect,
    definition: Definition,
    rules: Sequence[Rule],
    labels: Sequence[str] = (),
    levels: Mapping[Domain, Sequence[str | None]] | None = None,
) -> None:
    """Raise UsageError unless `rules` compile for the model, with its `labels` and `levels`."""
    context = replace(_build_context(dialect, definition), labels=labels, levels=levels)
    _compile_conditions(rules, context)


def render_decision_query(
    dialect: Dialect, definition: Definition, rule_list: RuleList, score_rows: str
) -> str:
    """Return the query of NAME_decide. `score_rows` calls the table function of NAME_score."""
    context = _build_context(dialect, definition)
    conditions = _compile_conditions(rule_list.rules, context)
    return dialect.render(
        "business_rules/select_decision",
        rules=rule_list.rules,
        rules_version=rule_list.version,
        conditions=conditions,
        placeholder=PREDICTION_PLACEHOLDER,
        prediction=definition.signature.prediction,
        score=context.score,
        score_rows=score_rows,
        probability_labels=context.probability_labels,
        searched_inputs=context.searched_inputs,
        tokenizer=context.tokenizer,
    )


def render_references(dialect: Dialect, definition: Definition, rules: Sequence[Rule]) -> str:
    """Render the statements that store the labels and levels referenced by `rules`."""
    references = []
    for rule in rules:
        context = _build_context(dialect, definition)
        _compile_conditions([rule], context)
        references += [(rule.name, reference) for reference in dict.fromkeys(context.references)]
    return dialect.render(
        "business_rules/store_references", model=definition.model, references=references
    )


def _build_context(dialect: Dialect, definition: Definition) -> RuleContext:
    score = require_score_function(definition)
    # mentions() uses the model's tokenizer, so that an upgrade does not change what it matches.
    tokenizer = getattr(definition.algorithm, "tokenizer", LATEST_TOKENIZER)
    categories = get_categories(definition)
    return RuleContext(dialect, definition.signature.arguments, score, categories, tokenizer)


def _compile_conditions(rules: Sequence[Rule], context: RuleContext) -> list[str]:
    conditions = []
    for position, rule in enumerate(rules, 1):
        try:
            conditions.append(compile_condition(rule.when or "true", context))
        except Error as error:
            raise UsageError(f"{describe_rule(position, rule.name)}: {error}") from None
    return conditions
