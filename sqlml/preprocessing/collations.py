"""Support for case- and accent-insensitive columns: citext and nondeterministic collations."""

from collections.abc import Sequence
from dataclasses import replace

from sqlml.core.columns import Column
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.plans.plan import Plan, select_version_rows


def remove_collations(source: Source) -> Source:
    """Return `source` with its columns marked as case- and accent-sensitive.

    Reading the result does not need the case-folding routines in the sqlml schema.
    """
    columns = [
        replace(column, ignores_case=False, ignores_accents=False) for column in source.columns
    ]
    return replace(source, columns=columns)


def unify_collated_values(
    plan: Plan, source: Source, names: Sequence[str], signature: Signature
) -> Source:
    """Return the columns `names` of `source`, with collation-equal values made identical.

    The most frequent variant is used. A column that is an argument in `signature` uses that
    argument's collation, as the stored functions do.
    """
    arguments = {
        argument.name: argument for argument in signature.arguments if not argument.is_list
    }
    columns = [arguments.get(name, source.get_column(name)) for name in names]
    if not any(map(_is_collated, columns)):
        return source
    unified = plan.render_query(
        "common/features/unify_collated_values",
        source=source.relation,
        columns=columns,
        collated_columns=list(filter(_is_collated, columns)),
    )
    return replace(source, relation=plan.materialize("unified_source", unified))


def match_stored_labels(plan: Plan, source: Source, target: str, version_id: str) -> Source:
    """Return `source` with each value of `target` replaced by the matching stored label."""
    column = source.get_column(target)
    if not (_is_collated(column) or column.has_time_zone):
        return source
    matched = plan.render_query(
        "common/features/match_stored_labels",
        source=source,
        target=column,
        labels=select_version_rows("_labels", version_id),
    )
    columns = [Column(target, "TEXT") if other == column else other for other in source.columns]
    return replace(source, relation=str(matched), columns=columns, table=None)


def _is_collated(column: Column) -> bool:
    return column.ignores_case or column.ignores_accents
