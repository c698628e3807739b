"""Renders Python values as the arguments of a stored function."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

from sqlml.core.columns import DOUBLE, Column
from sqlml.core.errors import UsageError, suggest_name
from sqlml.core.signature import Signature
from sqlml.engines.dialect import Dialect

_PANDAS_MISSING_VALUES = ("nan", "<NA>", "NaT")
_INTEGER_UPPER_BOUND = 1e39  # Exceeds every integer type's maximum on both engines.


def render_arguments(
    dialect: Dialect,
    model: str,
    signature: Signature,
    values: Sequence[Any],
    named: Mapping[str, Any],
) -> str:
    """Return the SQL argument list for the positional `values` and the `named` ones."""
    names = [argument.name for argument in signature.arguments]
    inputs = dict(zip(names, values, strict=False))
    for key, value in named.items():
        name = signature.find_argument(key)
        if name is None:
            raise UsageError(f'"{model}" has no input "{key}".{suggest_name(key, names, "inputs")}')
        inputs[name] = value
    if not len(values) + len(named) == len(inputs) == len(names):
        raise UsageError(f'"{model}" needs one value for each of: {", ".join(names)}.')
    if signature.is_wide:
        return dialect.literal(json.dumps({name: _format_value(inputs[name]) for name in names}))
    # Use named notation for `named`, because --replace may reorder the function's parameters.
    return ", ".join(
        f"{dialect.quote(argument.name)} := " * (index >= len(values))
        + _render_argument(dialect, argument, inputs[argument.name])
        for index, argument in enumerate(signature.arguments)
    )


def _render_argument(dialect: Dialect, argument: Column, value: Any) -> str:
    if argument.is_list:
        items = value if _is_collection(value) else [value]
        literals = ", ".join(dialect.literal(_format_value(item)) for item in items)
        return f"CAST(ARRAY[{literals}] AS {argument.type})"
    text = _format_value(value)
    if not text:
        return dialect.literal(text if argument.type == "TEXT" else None)
    if argument.is_time or argument.is_boolean:
        # A plain cast would depend on the session's DateStyle and TimeZone.
        typed_text = f"CAST({dialect.literal(text)} AS TEXT)"
        return dialect.render("serving/parse_input", text=typed_text, argument=argument)
    return dialect.literal(_normalize_number(argument, text) if argument.is_number else text)


def _normalize_number(argument: Column, text: str) -> str:
    """Return `text` in a form that both engines cast to the same value of the argument's type."""
    try:
        number = float(text)
    except ValueError:
        raise UsageError(f'The input "{argument.name}" takes a number, not {text!r}.') from None
    if argument.has_fraction:
        # Pass the parsed float: DuckDB rounds out-of-range text, but PostgreSQL rejects it.
        return repr(number) if argument.type == DOUBLE else text
    # In a cast from text to an integer, DuckDB rounds "2.5" and PostgreSQL rejects "2.0".
    if not abs(number) < _INTEGER_UPPER_BOUND or (exact := Decimal(text)) != int(exact):
        raise UsageError(f'The input "{argument.name}" takes a whole number, not {text}.')
    return str(int(exact))


def _format_value(value: Any) -> str | None:
    """Return a scalar `value` as text, or None if it is missing."""
    if _is_collection(value):
        raise UsageError(
            f"An input must be a scalar, not a {type(value).__name__}. "
            "To predict many rows, use predict_table."
        )
    if value is None or (not isinstance(value, str) and str(value) in _PANDAS_MISSING_VALUES):
        return None
    if isinstance(value, timedelta):  # DuckDB cannot parse str(timedelta).
        return f"{value.days} days {value.seconds}.{value.microseconds:06} seconds"
    # SQL text cannot contain NUL. A space is equivalent, because both separate words.
    return str(value).replace("\0", " ")


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)
