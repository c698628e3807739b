"""Compares the distribution of new rows with that of a version's training rows."""

from itertools import groupby
from typing import Any

from sqlml.core.errors import Error
from sqlml.core.results import Result, Row
from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.plans import runner
from sqlml.plans.plan import ReadOnlyPlan
from sqlml.registry.definitions import Definition

_PSI_THRESHOLDS = {"large": 0.25, "moderate": 0.1}  # The minimum PSI of each drift severity.
_NOISE_FACTOR = 2  # Severity is based on psi - _NOISE_FACTOR * expected_psi.
_FEATURE_COLUMNS = (
    *("feature", "psi", "drift"),
    *("unknown", "unknown_in_training", "commonest_unknown"),
)
_PREDICTION_FEATURE = "(prediction)"


def measure_drift(
    backend: Backend, definition: Definition, version_id: int, source: Source
) -> dict[str, Result]:
    """Compute the drift of a source, and return the tables `features`, `predictions` and `bins`."""
    plan = ReadOnlyPlan(backend.dialect)
    context = definition.create_context(plan, backend.dialect.macros.render_version_id(version_id))
    counts = definition.task.plan_drift(context, source)
    query = plan.render_query("monitoring/compute_drift", counts=counts)
    bins = runner.select_rows(backend, plan, query).to_dicts()
    if not any(row["seen"] for row in bins):
        raise Error(f"There are no rows in {source.description}.")
    by_feature = groupby(bins, key=lambda row: row["feature"])
    features = [_summarize_feature(list(feature_bins)) for _, feature_bins in by_feature]
    shares = [(r["feature"], _format_bin(r), r["trained_share"], r["share"]) for r in bins]
    columns = ["feature", "bin", "in_training", "now"]
    return {
        "features": Result(_FEATURE_COLUMNS, sorted(features, key=lambda row: -(row[1] or 0))),
        "predictions": Result(columns[1:], [r[1:] for r in shares if r[0] == _PREDICTION_FEATURE]),
        "bins": Result(columns, [row for row in shares if row[0] != _PREDICTION_FEATURE]),
    }


def _summarize_feature(bins: list[dict[str, Any]]) -> Row:
    """Return the `_FEATURE_COLUMNS` for one feature's `bins`."""
    feature, psi, severity = bins[0]["feature"], bins[0]["psi"], None
    if psi is not None:
        excess = psi - _NOISE_FACTOR * bins[0]["expected_psi"]
        exceeded = (name for name, threshold in _PSI_THRESHOLDS.items() if excess >= threshold)
        severity = next(exceeded, "none")
    for row in bins:
        if row["bin"] == "(unknown)":
            return feature, psi, severity, row["share"], row["trained_share"], row["examples"]
    return feature, psi, severity, 0.0, 0.0, None


def _format_bin(row: dict[str, Any]) -> str:
    return str(row["bin"]) if row["start"] is None else f"from {row['start']:.6g}"
