"""Arguments and checks for columns that an algorithm reads directly, and not as features."""

from dataclasses import replace

from sqlml.core.columns import Column
from sqlml.data.sources import Source
from sqlml.plans.plan import Plan
from sqlml.plans.template_context import TemplateContext

_NARROW_INTEGER_TYPES = ("TINYINT", "SMALLINT", "INTEGER", "UTINYINT", "USMALLINT", "UINTEGER")


def widen_integer(column: Column) -> Column:
    """Widen an integer `column` to BIGINT. PostgreSQL never narrows an argument implicitly."""
    is_narrow = column.type.upper() in _NARROW_INTEGER_TYPES
    return replace(column, type="BIGINT") if is_narrow else column


def check_keys(plan: Plan, table: str, key: str, column_name: str) -> None:
    """Reject a value of `table.key` that is too long to index. The error names `column_name`."""
    templates = TemplateContext(plan, "common/features")
    templates.check("check_key_lengths", table=table, key=key, column_name=column_name)


def check_numbers(
    plan: Plan, source: Source, name: str, rejects_invalid_numbers: bool = False
) -> None:
    """Add a check that fails if the column `name` is text and contains no numbers.

    If only some values are not numbers, the check is an error if `rejects_invalid_numbers` is true,
    and otherwise a warning.
    """
    column = source.get_column(name)
    if column.type != "TEXT":
        return
    templates = TemplateContext(plan, "common/features", source=source.relation, column=column)
    templates.check("count_invalid_numbers", is_error=True)
    if rejects_invalid_numbers:
        templates.check("find_invalid_number")
    else:
        templates.warn("count_invalid_numbers", is_error=False)
