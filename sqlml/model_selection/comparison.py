"""Evaluates several stored versions on the same rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlml.core.errors import Error, UsageError
from sqlml.core.progress import ProgressLogger
from sqlml.core.results import Result
from sqlml.data.sources import Source, SourceName, open_source
from sqlml.engines.backend import Backend
from sqlml.model_selection.candidates import StoredCandidate
from sqlml.model_selection.cross_validation import list_score_names
from sqlml.model_selection.folds import FoldOptions, run_folds
from sqlml.monitoring.evaluate import build_evaluation, require_evaluated_rows
from sqlml.plans import runner
from sqlml.plans.plan import ReadOnlyPlan
from sqlml.training.source_transactions import SourceContext, open_read_transaction

_MIN_OVERLAP_FOR_WARNING = 0.01  # Lower fractions can be coincidental duplicate rows.
_SOURCE_ALIAS = "_sqlml_compared"


def compare_versions(
    backend: Backend,
    logger: ProgressLogger,
    candidates: Sequence[StoredCandidate],
    source: SourceName | None,
    fold_options: FoldOptions | None,
) -> Result:
    """Evaluate `candidates` on `source`. With `fold_options` or no `source`, cross-validate."""
    _require_comparable(candidates)
    if source is not None and fold_options is None:
        rows = _score_versions(backend, logger, candidates, open_source(backend, source, logger))
    else:
        options = fold_options or FoldOptions()
        rows = _cross_validate_versions(backend, logger, candidates, source, options)
    if len({row["rows"] for row in rows}) > 1:
        logger.warn(
            "The models were evaluated on different rows, "
            "because each skips the rows that lack its inputs."
        )
    identifiers = (
        {"model": c.definition.model, "version": c.version.number, "algorithm": c.algorithm.name}
        for c in candidates
    )
    return Result.from_dicts([key | row for key, row in zip(identifiers, rows, strict=True)])


def _require_comparable(candidates: Sequence[StoredCandidate]) -> None:
    if len({str(each) for each in candidates}) != len(candidates) or len(candidates) < 2:
        raise UsageError("Specify two or more different model versions, such as churn:1 churn:2.")
    targets = {
        str(each): f'"{each.algorithm.target}" as a '
        + ("label" if each.algorithm.predicts_labels else "number")
        for each in candidates
    }
    if len({target.casefold() for target in targets.values()}) > 1:
        details = ", ".join(f"{name} predicts {target}" for name, target in targets.items())
        raise Error(f"The models have different targets: {details}.")


def _cross_validate_versions(
    backend: Backend,
    logger: ProgressLogger,
    candidates: Sequence[StoredCandidate],
    source: SourceName | None,
    options: FoldOptions,
) -> list[dict[str, Any]]:
    origins = [
        c.get_origin(backend) if source is None else SourceContext(source) for c in candidates
    ]
    if source is None and len({origin.source for origin in origins}) > 1:
        raise UsageError(
            "The models were trained from different sources. Pass one with --from (source=)."
        )
    algorithms = {str(each): each.algorithm for each in candidates}
    if len(set(algorithms.values())) < len(algorithms):
        logger.warn(
            "Versions with equal options get equal metrics, because each fold trains a new model. "
            "To compare the stored versions, pass a source of unseen rows and omit folds."
        )
    return [
        {"measured_on": f"{options.folds} folds", "rows": result.sum_row_counts("rows")}
        | result.get_statistics()
        for result in run_folds(backend, logger, algorithms, origins[0], options)
    ]


def _score_versions(
    backend: Backend, logger: ProgressLogger, candidates: Sequence[StoredCandidate], source: Source
) -> list[dict[str, Any]]:
    with logger.track_progress("Comparing", None):
        combined = _evaluate_versions(backend, candidates, source)
    rows = []
    for index, candidate in enumerate(candidates):
        measurements = replace(combined, rows=[row for row in combined if row[0] == index])
        evaluation = build_evaluation(backend, measurements)
        require_evaluated_rows(evaluation, source)
        metrics = evaluation.metrics
        overlap = _compute_training_overlap(backend, candidate, source)
        _warn_about_overlap(logger, candidate, overlap)
        row = {"measured_on": "source", "rows": metrics["rows"], "in_training": overlap}
        intervals = {r["metric"]: r for r in measurements.to_dicts() if r["lower"] is not None}
        for name in list_score_names(metrics):
            row[name] = metrics[name]
            if name in intervals:
                row |= {f"{name}_{bound}": intervals[name][bound] for bound in ("lower", "upper")}
        rows.append(row | evaluation.baseline_metrics)
    return rows


def _evaluate_versions(
    backend: Backend, candidates: Sequence[StoredCandidate], source: Source
) -> Result:
    """Evaluate `candidates` in one statement, so that they read the same snapshot of `source`."""
    dialect, evaluations = backend.dialect, []
    shared = source if source.table else replace(source, relation=_SOURCE_ALIAS)
    for candidate in candidates:
        plan, definition = ReadOnlyPlan(dialect), candidate.definition
        version_id = dialect.macros.render_version_id(candidate.version.id)
        query = definition.task.plan_evaluation(definition.create_context(plan, version_id), shared)
        evaluations.append(plan.render_select(query))
    plan = ReadOnlyPlan(dialect)
    query = plan.render_query(
        "model_selection/evaluate_versions",
        evaluations=evaluations,
        source=None if source.table else source.relation,
        source_alias=_SOURCE_ALIAS,
    )
    return runner.select_rows(backend, plan, query)


def _compute_training_overlap(
    backend: Backend, candidate: StoredCandidate, source: Source
) -> float | None:
    """Return the fraction of `source` rows that are in the training source, or None if unknown."""
    try:
        origin = candidate.get_origin(backend)
        with open_read_transaction(backend, origin):
            training_source = open_source(backend, origin.source, ProgressLogger())
            training_names = {column.name for column in training_source.columns}
            names = [column.name for column in source.columns if column.name in training_names]
            select = backend.dialect.render(
                "model_selection/compute_overlap",
                source=source.relation,
                training_source=training_source.relation,
                columns=names,
            )
            return float(backend.fetch_scalar(select)) if names else None
    except Error:
        return None


def _warn_about_overlap(
    logger: ProgressLogger, candidate: StoredCandidate, overlap: float | None
) -> None:
    if overlap is None:
        logger.warn(
            f"The source of {candidate} cannot be read, so its overlap with these rows is unknown."
        )
    elif overlap >= _MIN_OVERLAP_FOR_WARNING:
        logger.warn(
            f"{overlap:.0%} of these rows are also in the source of {candidate}. If it was trained "
            "on them, its metrics are optimistic. Use --folds (folds=) to cross-validate instead."
        )
