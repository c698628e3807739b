"""Compares the options, metrics and parameters of two versions of a model."""

from dataclasses import asdict
from typing import Any

from sqlml.core.errors import Error
from sqlml.core.results import Result, Row
from sqlml.engines.backend import Backend
from sqlml.monitoring.summary import fetch_version_metadata
from sqlml.plans.plan import Plan, Query
from sqlml.registry.records import ModelRecord, Version, find_predecessor

_COMPARED_METADATA = (
    *("algorithm", "is_live", "trained_at"),
    *("rows_used", "rows_skipped", "source", "held_back"),
)


def diff_versions(
    backend: Backend, record: ModelRecord, old: int | None, new: int | None
) -> dict[str, Result]:
    """Return the tables of `sqlml diff` for the version numbers `old` and `new`."""
    versions = _resolve_versions(backend, record, old, new)
    plan = Plan(backend.dialect, record.model)
    old_query, new_query = (_select_parameters(plan, record, version) for version in versions)
    comparison = plan.render_query(
        "monitoring/compare_parameters", old_parameters=old_query, new_parameters=new_query
    )
    with backend.transaction():
        changes = backend.execute(comparison.sql)
        properties = _join_dicts(*(_fetch_properties(backend, record, each) for each in versions))
        metrics = _join_dicts(*(_fetch_metrics(backend, record, each) for each in versions))
    headings = [f"version_{version.number}" for version in versions]
    counts = changes[0][4:] if changes else (0, 0, 0)
    differences = [row for row in properties if row[1] != row[2]]
    return {
        "differences": Result(["property", *headings], differences),
        "metrics": Result(["metric", *headings], metrics),
        "learned_values": Result(["added", "removed", "changed"], [counts]),
        "largest_changes": Result(["name", *headings, "change"], [row[:4] for row in changes]),
    }


def _resolve_versions(
    backend: Backend, record: ModelRecord, old: int | None, new: int | None
) -> tuple[Version, Version]:
    """Resolve `old` and `new`, which default to the previous live and the newest version."""
    new_version = record.versions[-1] if new is None else record.get_version(new)
    if old is not None:
        return record.get_version(old), new_version
    if old_version := find_predecessor(backend, record) if new_version.is_live else record.live:
        return old_version, new_version
    raise Error(f'"{record.model}" has no earlier live version. Specify OLD and NEW.')


def _select_parameters(plan: Plan, record: ModelRecord, version: Version) -> Query:
    definition = record.get_definition(version)
    context = definition.create_context(plan, str(version.id))
    return definition.task.estimator.select_parameters(context)


def _fetch_properties(backend: Backend, record: ModelRecord, version: Version) -> dict[str, Any]:
    metadata = fetch_version_metadata(backend, version.id)
    options = asdict(record.get_definition(version).algorithm)
    return {name: metadata[name] for name in _COMPARED_METADATA} | options


def _fetch_metrics(backend: Backend, record: ModelRecord, version: Version) -> dict[str, Any]:
    select = backend.dialect.render(
        "monitoring/select_metrics", model=record.model, version=version.number
    )
    return dict(backend.execute(select).rows)


def _join_dicts(old: dict[str, Any], new: dict[str, Any]) -> list[Row]:
    return [(name, old.get(name), new.get(name)) for name in old | new]
