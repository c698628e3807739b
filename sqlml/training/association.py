"""Tests whether a model's target still depends on its inputs. It needs no holdout."""

from collections.abc import Sequence
from dataclasses import replace

from sqlml.algorithms.supervised.task import SupervisedTask
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Plan, Query, TrainingPlan
from sqlml.plans.steps import Repeat, Step, Warn
from sqlml.plans.template_context import TemplateContext
from sqlml.training.watermark import render_hashable_column

SAMPLE_SIZE = 2000
# Fingerprinting scans the source, so `train` (but not `retrain`) skips it above this row count.
_MAX_ROWS_TO_FINGERPRINT_IN_TRAIN = 200_000


class AssociationTest:
    """Plans the permutation test of target-input dependence in sql/gate/association_test.sql."""

    def __init__(
        self,
        plan: TrainingPlan,
        sql: TemplateContext,
        task: SupervisedTask,
        signature: Signature,
        source: Source,
    ) -> None:
        self._plan = plan
        self._task = task
        self.target = task.options.target
        self._signature = signature
        column_names = list(dict.fromkeys(task.encoder.source_columns))
        columns = [source.get_column(name) for name in column_names]
        self._source = replace(source, columns=columns, table=None)
        self._sql = sql.derive_context(
            "gate_",
            source=source.relation,
            columns=column_names,
            inputs=[render_hashable_column(plan, source, c.name) for c in signature.arguments],
            target=source.get_column(self.target),
            target_value=render_hashable_column(plan, source, self.target),
            predicts_labels=task.options.predicts_labels,
            max_rows=SAMPLE_SIZE,
        )

    def plan_fingerprints(self) -> None:
        """Store the fingerprints of a version that `train` creates, for its next retraining."""
        sql = self._sql
        is_small = sql.render_query("is_small_version", max_rows=_MAX_ROWS_TO_FINGERPRINT_IN_TRAIN)
        with self._plan.run_if(is_small):
            self._store_fingerprints(sql.render_query("hash_rows", columns=[]))

    def plan_assessment(self) -> str:
        """Add the test's steps, and return the table that holds its one-row result."""
        plan, sql = self._plan, self._sql
        self._store_fingerprints(sql.materialize("hashed_rows", "hash_rows"))
        sql.materialize("overlap", "compare_fingerprints")
        sql.materialize("associations", "create_associations")
        lost_inputs = sql.render_query("list_lost_inputs")
        assessment = sql.render_query("assess_associations", lost_inputs=lost_inputs)
        with plan.run_if(sql.render_query("needs_association_test")):
            live_version_id = sql["live_version_id"]
            live_context = ModelContext(plan, live_version_id, self._signature)
            sample_size = self._task.estimator.limit_scored_rows(live_context, SAMPLE_SIZE)
            sampled_rows = sql.materialize("sampled_rows", "sample_rows", sample_size=sample_size)
            sample = sql.materialize("sample", "remove_duplicates", sample=sampled_rows)
            self._measure_association(plan, self._task, "live", live_version_id, sample)
            with plan.run_if(sql.render_query("needs_new_association")):
                self._measure_association(plan, self._task, "new", plan.version_id, sample)
            with plan.run_if(sql.render_query("needs_trial_version", assessment=assessment)):
                plan.extend(_remove_warnings(self._build_trial_steps()))
        return sql.materialize("assessment", assessment)

    def _store_fingerprints(self, hashed_rows: Query | str) -> None:
        fingerprints = self._sql.render_query("compute_fingerprints", hashed_rows=hashed_rows)
        self._plan.store("_row_fingerprints", fingerprints)

    def _build_trial_steps(self) -> list[Step]:
        """Train a temporary version on half of the sample, and test it on the other half.

        The version's model name starts with "_" and its id is negative, so neither can collide.
        """
        outer, sql = self._plan, self._sql
        task = self._task.build_ranking_options().build_task()
        assert isinstance(task, SupervisedTask)
        plan = TrainingPlan(outer.dialect, f"_{outer.model}", 0, f"-{outer.version_id}")
        rows = plan.materialize("training_half", sql.render_query("split_sample", is_training=True))
        with plan.open_scope():
            source = replace(self._source, relation=rows)
            task.plan_training(TrainingContext.from_plan(plan, self._signature), source)
        rows = plan.materialize("test_half", sql.render_query("split_sample", is_training=False))
        self._measure_association(plan, task, "trial", plan.version_id, rows)
        plan.execute(plan.render_query("versions/delete_versions", versions=plan.run))
        return plan.steps

    def _measure_association(
        self, plan: Plan, task: SupervisedTask, role: str, version_id: str, rows: str
    ) -> None:
        source = replace(self._source, relation=rows)
        with plan.open_scope():
            context = ModelContext(plan, version_id, self._signature)
            examples, predictions = task.plan_gate_predictions(context, source)
            sql = self._sql.derive_context(
                role=role, scored_version_id=version_id, examples=examples, predictions=predictions
            )
            kind = "label" if task.options.predicts_labels else "number"
            association = sql.render_query(f"measure_{kind}_association")
            plan.append_rows(sql["associations"], f"{association} AS association")


def _remove_warnings(steps: Sequence[Step]) -> list[Step]:
    return [
        replace(step, steps=_remove_warnings(step.steps)) if isinstance(step, Repeat) else step
        for step in steps
        if not isinstance(step, Warn)
    ]
