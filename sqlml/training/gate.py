"""The gate, which compares a retrained version with the live one before it is promoted."""

from sqlml.algorithms.base import Algorithm
from sqlml.algorithms.supervised.options import ClassifierOptions
from sqlml.algorithms.supervised.task import SupervisedTask
from sqlml.algorithms.supervised.training_set import store_measurements
from sqlml.core.errors import UsageError
from sqlml.data.sources import Source, SourceName
from sqlml.plans.plan import TrainingPlan
from sqlml.plans.template_context import TemplateContext
from sqlml.registry.definitions import Definition
from sqlml.training.association import AssociationTest
from sqlml.training.request import RunRequest


def validate_gate_settings(
    algorithm: Algorithm, validate_on: SourceName | None, min_score: float | None
) -> None:
    """Reject `validate_on` and `min_score` if the algorithm has no score to apply them to."""
    if algorithm.build_task().score_metric is None and (validate_on, min_score) != (None, None):
        raise UsageError(f"{algorithm.name} has no score, so it takes no validate_on or min_score.")
    if min_score is not None and validate_on is None and not getattr(algorithm, "holdout", 0):
        raise UsageError("min_score needs a holdout, or validate_on.")


def plan_gate(
    plan: TrainingPlan,
    definition: Definition,
    source: Source,
    validation: Source | None,
    request: RunRequest,
) -> tuple[str, str]:
    """Return SQL expressions for the gate's rejection reason and warning. Each may be NULL."""
    sql = TemplateContext(
        plan,
        "gate",
        model=plan.model,
        run=plan.run,
        version_id=plan.version_id,
        live_version_id=f"(SELECT live_version_id FROM {plan.run})",
        is_gated=request.promote,
        min_score=request.min_score,
        score_metric=definition.task.score_metric,
        validation=None,
        assessment=None,
        retained_share="0",
    )
    if validation:
        sql.materialize("validation", "create_validation_scores")
        _plan_validation(plan, sql, definition, validation, is_new=True)
        sql.check("check_validation_rows", source_name=validation.description)
    task, association_test = definition.task, None
    if isinstance(task, SupervisedTask):
        association_test = AssociationTest(plan, sql, task, definition.signature, source)
    if not request.is_retraining:
        if association_test:
            association_test.plan_fingerprints()
        return "NULL", "NULL"
    if validation:
        _plan_validation(plan, sql, definition, validation, is_new=False)
    association_reasons = []
    if association_test:
        assessment = association_test.plan_assessment()
        retained_share = f"(SELECT retained_share FROM {assessment})"
        sql = sql.derive_context(assessment=assessment, retained_share=retained_share)
        association_reasons.append(
            sql.render_query("list_association_reasons", target_name=association_test.target)
        )
    algorithm = definition.algorithm
    is_classifier = isinstance(algorithm, ClassifierOptions)
    label_name = getattr(algorithm, "target" if is_classifier else "by", None)
    label_column = source.get_column(label_name) if label_name else None
    reason_queries = [
        sql.render_query("list_row_reasons"),
        sql.render_query("list_label_reasons", label_column=label_column),
        plan.render_query("business_rules/list_lost_references", run=plan.run, model=plan.model),
        *association_reasons,
        sql.render_query("list_score_reasons"),
    ]
    result = sql.materialize("gate_result", "combine_reasons", reason_queries=reason_queries)
    sql.warn("warn_if_test_inconclusive")
    return f"(SELECT reason FROM {result})", f"(SELECT warning FROM {result})"


def _plan_validation(
    plan: TrainingPlan, sql: TemplateContext, definition: Definition, source: Source, is_new: bool
) -> None:
    """Plan the evaluation on `source` of the new version if `is_new`, else of the live version."""
    version_id = plan.version_id if is_new else sql["live_version_id"]
    title = f"Validate the {'new' if is_new else 'live'} version"
    with plan.run_if(plan.render_query("training/has_version", title=title, version_id=version_id)):
        context = definition.create_context(plan, version_id)
        metrics = definition.task.plan_evaluation(context, source)
        scores = sql.materialize("overall_scores", "select_overall_scores", measurements=metrics)
        rows = f"(SELECT {is_new}, metric, value, lower, upper FROM {scores}) AS scores"
        plan.append_rows(sql["validation"], rows)
        if is_new:
            store_measurements(plan, scores)
