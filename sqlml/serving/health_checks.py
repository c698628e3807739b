"""Checks that a stored version is still callable after its types or functions change."""

from sqlml.algorithms.functions import Function
from sqlml.core.columns import Column
from sqlml.engines.dialect import Dialect
from sqlml.plans.plan import Plan
from sqlml.plans.steps import Step
from sqlml.plans.template_context import TemplateContext
from sqlml.registry.definitions import Definition
from sqlml.serving.business_rules.query import (
    declare_decide_function,
    find_score_function,
    get_categories,
)


def plan_health_checks(
    dialect: Dialect, definition: Definition, version_id: str, has_rules: bool = False
) -> list[Step]:
    """Return steps that fail unless the live version is callable. `version_id` is SQL text."""
    templates = TemplateContext(Plan(dialect, definition.model), "serving")
    if columns := _list_user_typed_columns(definition):
        templates.check("check_enum_values", columns=columns, version_id=version_id)
    functions = list(definition.functions)
    if has_rules and (score := find_score_function(definition)):
        functions.append(declare_decide_function(score))
    for function in functions:
        templates.check(
            "check_function_call",
            name=function.name(definition.model),
            arguments=_render_null_arguments(definition, function),
            returns_table=function.returns_table,
        )
    return templates.plan.steps


def _render_null_arguments(definition: Definition, function: Function) -> str:
    if function.takes_json:
        return "'{}'"
    return ", ".join(
        "NULL" for _ in function.table_function.signature(definition.signature).arguments
    )


def _list_user_typed_columns(definition: Definition) -> list[tuple[str, Column]]:
    """Return (kind of stored value, column) for each column of a schema-qualified type."""
    signature, algorithm = definition.signature, definition.algorithm
    columns = [
        (domain.kind, feature.argument) for domain, feature in get_categories(definition).items()
    ]
    if algorithm.name == "recommender":
        columns += [("user", signature.arguments[0]), ("item", signature.prediction)]
    elif algorithm.name == "forecast":
        columns += [("series", argument) for argument in signature.arguments[1:]]
    else:
        has_target = getattr(algorithm, "target", None) is not None
        columns.append(("label" if has_target else "id", signature.prediction))
    return [(kind, column) for kind, column in columns if "." in column.type]
