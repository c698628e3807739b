"""Plans incremental training: chooses the rows to train on, and stores a version's watermark."""

from collections.abc import Callable
from dataclasses import replace

from sqlml.algorithms.base import Algorithm
from sqlml.core.columns import Column
from sqlml.core.errors import Error
from sqlml.data.sources import Source
from sqlml.plans.plan import TrainingPlan, Update
from sqlml.plans.template_context import TemplateContext
from sqlml.registry.definitions import Definition
from sqlml.training.request import RunRequest


def bind_watermark(algorithm: Algorithm, source: Source) -> Algorithm:
    """Return `algorithm` with the exact name of its watermark column in `source`."""
    if algorithm.watermark is None:
        return algorithm
    column = source.get_column(algorithm.watermark)
    if not _has_basic_type(column):
        raise Error(f'The watermark "{column.name}" must be a number, a time or text.')
    return replace(algorithm, watermark=column.name)


def list_source_columns(algorithm: Algorithm) -> list[str]:
    """List the source columns that a training reads, including the watermark."""
    columns = algorithm.build_task().encoder.source_columns
    return list(dict.fromkeys([*columns, *filter(None, [algorithm.watermark])]))


def plan_training_modes(
    plan: TrainingPlan,
    definition: Definition,
    source: Source,
    request: RunRequest,
    plan_fit: Callable[[], None],
) -> str:
    """Call `plan_fit` for each mode that the run may choose: all the rows, or the new ones.

    Return SQL for the message that explains the choice.
    """
    templates = TemplateContext(
        plan, "training", incremental=request.incremental, source=source.relation
    )
    if definition.algorithm.watermark is None:
        if request.may_be_incremental:
            templates.materialize("training_mode", "explain_missing_watermark")
            templates.warn("warn_about_full_training")
        plan_fit()
    else:
        base_version_id = "NULL"
        if request.may_be_incremental:
            base_version_id = f"(SELECT live_version_id FROM {plan.run})"
        column, dialect = source.get_column(definition.algorithm.watermark), plan.dialect
        templates = templates.derive_context(
            watermark=column.name,
            watermark_type=dialect.macros.get_type_name(
                dialect.quote(column.name), source.relation, column.type
            ),
            base_version_id=base_version_id,
        )
        _plan_watermark_modes(plan, templates, definition, source, request, plan_fit)
    if not request.may_be_incremental:
        return "NULL"
    return f"(SELECT message FROM {templates['training_mode']})"


def render_hashable_column(plan: TrainingPlan, source: Source, name: str) -> str:
    quoted = plan.dialect.quote(name)
    return quoted if _has_basic_type(source.get_column(name)) else f"CAST({quoted} AS TEXT)"


def _plan_watermark_modes(
    plan: TrainingPlan,
    templates: TemplateContext,
    definition: Definition,
    source: Source,
    request: RunRequest,
    plan_fit: Callable[[], None],
) -> None:
    names, base_version_id = list_source_columns(definition.algorithm), templates["base_version_id"]
    hashable_columns = [render_hashable_column(plan, source, name) for name in names]
    summary = templates.materialize("source_summary", "summarize_source", columns=hashable_columns)

    def plan_fit_with_watermark() -> None:
        plan_fit()
        plan.store("_watermarks", summary, columns="highest, mark_type, row_count, checksum")

    if not request.may_be_incremental:
        plan_fit_with_watermark()
        return
    reason = _render_full_training_reason(plan, definition, source, base_version_id)
    templates.materialize("training_mode", "choose_mode", full_training_reason=reason)
    templates.warn("warn_about_full_training")
    with plan.run_if(templates.render_query("has_mode", mode="all")):
        plan_fit_with_watermark()
    with plan.run_if(templates.render_query("has_mode", mode="new")):
        new_rows = templates.materialize("new_rows", "select_new_rows", columns=names)
        plan.update = Update(new_rows, base_version_id)
        plan_fit_with_watermark()
        plan.update = None


def _render_full_training_reason(
    plan: TrainingPlan, definition: Definition, source: Source, base_version_id: str
) -> str:
    """Return SQL for the reason that prevents an incremental update, which is NULL if none does."""
    estimator, encoder = definition.task.estimator, definition.task.encoder
    reason = plan.dialect.literal(f"{definition.algorithm.name} needs all the rows")
    if estimator.is_incremental:
        reason = estimator.render_full_training_reason(
            definition.create_context(plan, base_version_id)
        )
    if any(source.get_column(name).has_time_zone for name in encoder.source_columns):
        local_times = plan.render_query(
            "common/features/find_local_times", version_id=base_version_id
        )
        reason = f"coalesce({reason}, {local_times})"
    return reason


def _has_basic_type(column: Column) -> bool:
    return column.is_number or column.is_time or column.type == "TEXT"
