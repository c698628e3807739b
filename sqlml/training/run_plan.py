"""Builds the plan of one run from a definition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlml.core.progress import ProgressLogger
from sqlml.data.sources import Source, open_source
from sqlml.engines.backend import Backend
from sqlml.engines.dialect import Dialect
from sqlml.plans.context import TrainingContext
from sqlml.plans.plan import Plan, Query, TrainingPlan, select_version_rows
from sqlml.plans.steps import Step
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.collations import unify_collated_values
from sqlml.registry import pruning
from sqlml.registry.definitions import Definition
from sqlml.training import gate, watermark
from sqlml.training.request import RunRequest

FitPlanner = Callable[[TrainingPlan, Definition, Source], None]


@dataclass(frozen=True)
class Training:
    """A model definition with its opened training source and optional validation source."""

    dialect: Dialect
    definition: Definition
    definition_number: int
    source: Source
    validation: Source | None

    def plan_run(self, request: RunRequest, planner: FitPlanner | None = None) -> list[Step]:
        """Return the steps that store a version, apply the gate, and record the run's outcome.

        `planner` replaces `plan_fit`.
        """
        definition = self.definition.adapt_types(self.dialect)
        model, algorithm = definition.model, definition.algorithm
        plan = TrainingPlan(self.dialect, model, self.definition_number, request.run_id)
        source = unify_collated_values(
            plan,
            self._materialize_source(plan),
            watermark.list_source_columns(algorithm),
            definition.signature,
        )
        message = watermark.plan_training_modes(
            plan,
            definition,
            source,
            request,
            partial(planner or plan_fit, plan, definition, source),
        )
        if request.is_retraining:
            plan.finish_run("'unchanged'", message)
        with plan.run_if(_render_version_condition(plan, plan.version_id, "Evaluate the version")):
            measurements = select_version_rows("_measurements", plan.version_id)
            baselines = TemplateContext(plan, "common/baselines", measurements=measurements)
            with plan.run_if(baselines.render_query("has_holdout_measurements")):
                baselines.warn("warn_if_not_above_baseline")
            reason, warning = gate.plan_gate(plan, definition, source, self.validation, request)
            status = f"CASE WHEN {reason} IS NULL THEN 'succeeded' ELSE 'held_back' END"
            messages = f"nullif(concat_ws(' ', {message}, {warning}), '')"
            plan.finish_run(status, f"coalesce({reason}, {messages})")
        return plan.steps

    def _materialize_source(self, plan: TrainingPlan) -> Source:
        """Return the source as a table. A view, a query or a file is copied to a scratch table."""
        if self.source.table:
            return self.source
        columns = watermark.list_source_columns(self.definition.algorithm)
        copy = plan.render_query(
            "training/copy_source", source=self.source.relation, columns=columns
        )
        return replace(self.source, relation=plan.materialize("source", copy))


def open_training(
    backend: Backend, definition: Definition, number: int, logger: ProgressLogger
) -> Training:
    """Open a stored definition's sources, and fail if a column that it reads is missing."""
    source = open_source(backend, definition.source, logger)
    watermark.bind_watermark(definition.algorithm, source).bind_source(source)
    validate_on = definition.validate_on
    validation = open_source(backend, validate_on, logger) if validate_on else None
    return Training(backend.dialect, definition, number, source, validation)


def plan_fit(plan: TrainingPlan, definition: Definition, source: Source) -> None:
    with plan.open_scope():
        row_counts = definition.task.plan_training(
            TrainingContext.from_plan(plan, definition.signature), source
        )
        plan.store_version(
            plan.render_query("training/describe_version", run=plan.run, row_counts=row_counts)
        )


def plan_release(
    dialect: Dialect, model: str, request: RunRequest, serve: Sequence[str]
) -> list[Step]:
    """Return the steps that promote and prune. The `serve` statements run after the promotion."""
    plan = Plan(dialect, model)
    should_promote = plan.render_query(
        "training/should_promote", run_id=request.run_id, promote=request.promote
    )
    with plan.run_if(should_promote):
        plan.execute(
            plan.render_query("versions/promote_version", model=model, version_id=request.run_id)
        )
        plan.run_statements("Serve the version", serve)
    with plan.run_if(_render_version_condition(plan, request.run_id, "Prune the old versions")):
        pruning.plan_deletion(plan, model, pruning.render_expired_versions(plan, model))
    return plan.steps


def _render_version_condition(plan: Plan, version_id: str, title: str) -> Query:
    return plan.render_query("training/has_version", version_id=version_id, title=title)
