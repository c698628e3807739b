"""The functions that a condition can call."""

from collections.abc import Sequence
from dataclasses import replace

from sqlml.core.errors import UsageError, suggest_name
from sqlml.engines.dialect import Dialect
from sqlml.serving.business_rules.context import RuleContext
from sqlml.serving.business_rules.expressions import (
    Expression,
    ValueType,
    get_exact_operands,
    unify_types,
)

_NUMBER_FUNCTIONS = ("abs", "floor", "ceil")
_TEXT_FUNCTIONS = ("length", "lower", "trim")
_VARIADIC_FUNCTIONS = ("coalesce", "least", "greatest")
_NAMES = ("mentions", "probability_of", *_NUMBER_FUNCTIONS, *_TEXT_FUNCTIONS, *_VARIADIC_FUNCTIONS)


def compile_call(name: str, arguments: Sequence[Expression], context: RuleContext) -> Expression:
    if name not in _NAMES:
        suggestion = suggest_name(name, _NAMES, "functions")
        raise UsageError(f'A condition cannot call the function "{name}".{suggestion}')
    if name == "mentions":
        phrases = [each.constant for each in arguments if isinstance(each.constant, str)]
        if not phrases:
            raise UsageError("mentions needs words in single quotes, as in mentions('fire').")
        inputs = [each for each in arguments if not isinstance(each.constant, str)]
        return context.compile_mentions(inputs, phrases)
    if name in _VARIADIC_FUNCTIONS:
        return _compile_variadic_call(name, arguments, context)
    if len(arguments) != 1:
        raise UsageError(f"{name} takes one argument, not {len(arguments)}.")
    if name == "probability_of":
        return context.compile_label_probability(arguments[0])
    if name in _NUMBER_FUNCTIONS:
        return _compile_number_call(name, arguments[0], context.dialect)
    return _compile_text_call(name, arguments[0], context.dialect)


def _compile_variadic_call(
    name: str, arguments: Sequence[Expression], context: RuleContext
) -> Expression:
    if len(arguments) < 2:
        raise UsageError(f"{name} takes at least two arguments, not {len(arguments)}.")
    operands = context.convert_to_levels(unify_types(context.dialect, arguments))
    exact_operands = get_exact_operands(operands)
    return Expression(
        f"{name}({', '.join(operand.sql for operand in operands)})",
        operands[0].type,
        exact_sql=f"{name}({', '.join(exact_operands)})" if exact_operands else None,
        category=next((operand.category for operand in operands if operand.category), None),
    )


def _compile_number_call(name: str, argument: Expression, dialect: Dialect) -> Expression:
    sql = dialect.double(f"{name}({argument.get_checked_sql(ValueType.NUMBER, name)})")
    exact_sql = None
    if name == "abs" and argument.exact_sql:
        exact_sql = dialect.render_engine_template("compute_exact_abs", exact=argument.exact_sql)
    return Expression(sql, ValueType.NUMBER, exact_sql=exact_sql)


def _compile_text_call(name: str, argument: Expression, dialect: Dialect) -> Expression:
    """Compile length, lower or trim. lower and trim preserve `domain` and `category`."""
    text = argument.get_checked_sql(ValueType.TEXT, name)
    if name == "length":
        return Expression(dialect.double(f"length({text})"), ValueType.NUMBER)
    if name == "lower":
        lowered = dialect.macros.lower_nfc(text)
        return replace(argument, sql=lowered, constant=None, is_lower_case=True)
    return replace(argument, sql=f"trim({text}, ' ')", constant=None)
