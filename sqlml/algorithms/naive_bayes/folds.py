"""Out-of-fold scores for naive Bayes. A fold's model is the full counts minus the fold's."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sqlml.algorithms.supervised.calibration import MIN_CALIBRATION_ROWS
from sqlml.algorithms.supervised.labeled_set import LabeledSet
from sqlml.plans.plan import Query, TrainingPlan
from sqlml.plans.template_context import TemplateContext

# A callback whose arguments are the rows to exclude, the label counts of the remaining rows, and
# the rows to score.
OutOfSampleScorer = Callable[[str, str, str], Query]


def fit_out_of_fold_calibration(
    plan: TrainingPlan,
    data: LabeledSet,
    inputs: Sequence[str],
    score_out_of_sample: OutOfSampleScorer,
) -> None:
    """Fit temperature scaling to out-of-fold scores and store it, if the options enable it.

    `inputs` lists the names of the examples' input columns.
    """
    steps = data.score_steps.temperature
    if not steps:
        return
    templates = TemplateContext(plan, "naive_bayes", min_rows=MIN_CALIBRATION_ROWS)
    fold_rows = templates.render_query(
        "assign_folds",
        split=data.split,
        examples=data.fingerprinter(data.examples),
        labels=data.labels,
        inputs=inputs,
        max_rows=steps.select_max_rows(),
    )
    with plan.open_scope():
        templates.materialize("fold_rows", fold_rows)
        templates.materialize("pending_folds", "list_folds")
        fold_scores = templates.materialize("fold_scores", "create_fold_scores")
        with plan.repeat_while(templates.render_query("has_pending_fold")):
            fold = templates.materialize("current_fold", "select_current_fold")
            labels = data.count_remaining_labels(fold, "fold_labels")
            scores = score_out_of_sample(fold, labels, f"(SELECT * FROM {fold} WHERE is_scored)")
            labeled = templates.render_query("attach_fold_labels", scores=scores)
            plan.append_rows(fold_scores, f"{steps.unpivot_scores(labeled)} AS label_scores")
            templates.recompute("pending_folds", "list_remaining_folds")
        steps.fit_out_of_fold_scores(plan, fold_scores)
