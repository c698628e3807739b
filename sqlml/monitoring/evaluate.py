"""Evaluates a stored version on labeled rows."""

from dataclasses import replace
from typing import Any

from sqlml.algorithms.supervised.options import ClassifierOptions
from sqlml.core.errors import Error, UsageError, suggest_name
from sqlml.core.progress import ProgressLogger
from sqlml.core.results import Result
from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.monitoring.evaluation import Evaluation
from sqlml.plans import runner
from sqlml.plans.plan import ReadOnlyPlan, select_version_rows
from sqlml.registry.definitions import Definition


def load_holdout_evaluation(backend: Backend, version_id: int) -> Evaluation:
    measurements = select_version_rows("_measurements", version_id)
    select = f"SELECT * FROM {measurements} AS measurements WHERE measured_on = 'holdout'"
    return build_evaluation(backend, backend.execute(select))


def build_evaluation(backend: Backend, measurements: Result) -> Evaluation:
    """Return the evaluation, with its baseline, for rows in the format of sqlml._measurements."""
    evaluation = Evaluation.from_measurements(measurements)
    rows = [r for r in measurements.to_dicts() if r["predicted"] is None and r["threshold"] is None]
    if not rows:
        return evaluation
    select = backend.dialect.render("common/baselines/compare_literal_scores", rows=rows)
    return replace(evaluation, baseline=backend.execute(select))


def evaluate_version(
    backend: Backend,
    logger: ProgressLogger,
    definition: Definition,
    version_id: int,
    source: Source,
) -> Evaluation:
    plan, definition = ReadOnlyPlan(backend.dialect), definition.adapt_types(backend.dialect)
    context = definition.create_context(plan, backend.dialect.macros.render_version_id(version_id))
    query = definition.task.plan_evaluation(context, source)
    with logger.track_progress(f"Evaluating {definition.model}", None):
        evaluation = build_evaluation(backend, runner.select_rows(backend, plan, query))
    require_evaluated_rows(evaluation, source)
    if unknown_count := evaluation.metrics.get("rows_with_unknown_label"):
        logger.warn(
            f"{unknown_count:,} of {evaluation.metrics['rows']:,} rows have a label that the model "
            "never learned. They count as errors."
        )
    if evaluation.beats_baseline is False:
        logger.warn("The model does not beat the baseline on these rows.")
    return evaluation


def require_evaluated_rows(evaluation: Evaluation, source: Source) -> None:
    if "rows" not in evaluation.metrics:
        raise Error(f"There are no rows with a target and an input in {source.description}.")


def replace_positive_label(
    backend: Backend, definition: Definition, version_id: int, label: Any
) -> Definition:
    """Return `definition` with `positive` set to `label`. A stored threshold is unchanged."""
    model, label_rows = definition.model, select_version_rows("_labels", version_id)
    labels = [name for (name,) in backend.execute(f"SELECT label FROM {label_rows} AS labels")]
    if not labels or not isinstance(definition.algorithm, ClassifierOptions):
        raise UsageError(f'"{model}" is not a classifier, so it has no positive label.')
    algorithm = replace(definition.algorithm, positive=label)
    if algorithm.positive not in labels:
        suggestion = suggest_name(str(label), sorted(labels), "labels")
        raise Error(f'"{model}" has no label "{algorithm.positive}".{suggestion}')
    return replace(definition, algorithm=algorithm)
