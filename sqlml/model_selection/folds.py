"""K-fold cross-validation of several algorithms on the same folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from sqlml.algorithms.supervised.options import SupervisedOptions
from sqlml.algorithms.task import Task
from sqlml.core.errors import Error
from sqlml.core.options import Options, option
from sqlml.core.progress import ProgressLogger
from sqlml.core.signature import Signature
from sqlml.data.sources import Source, open_source
from sqlml.engines.backend import Backend
from sqlml.model_selection.candidates import require_supervised
from sqlml.model_selection.cross_validation import CrossValidation
from sqlml.model_selection.sandbox import Sandbox, open_sandbox
from sqlml.monitoring.evaluate import build_evaluation
from sqlml.plans import runner
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Plan, ReadOnlyPlan, TrainingPlan
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.collations import unify_collated_values
from sqlml.registry.retraining_settings import RetrainingSettings
from sqlml.training import watermark
from sqlml.training.source_transactions import SourceContext


@dataclass(frozen=True, kw_only=True)
class FoldOptions(Options):
    folds: int = option(5, int, "The number of folds.", at_least=2, at_most=100)
    fold_seed: int = option(0, int, "The seed for assigning rows to folds.", at_least=0)
    time_limit: str | None = option(None, str, "The time limit for all folds, such as 30m.")
    memory: str | None = option(None, str, RetrainingSettings.get_specs()["memory"].help)
    workers: int | None = option(None, int, RetrainingSettings.get_specs()["workers"].help)
    row_security: bool = option(False, bool, RetrainingSettings.get_specs()["row_security"].help)


def run_folds(
    backend: Backend,
    logger: ProgressLogger,
    algorithms: Mapping[str, SupervisedOptions],
    origin: SourceContext,
    options: FoldOptions,
    validate_metrics: Callable[[Mapping[str, float]], None] = lambda metrics: None,
) -> list[CrossValidation]:
    """Cross-validate each of `algorithms`, whose keys identify them in error messages.

    `validate_metrics` receives each algorithm's metrics on the first fold.
    """
    fold_logger = _FirstFoldLogger(logger)
    metrics: dict[str, list[dict[str, float]]] = {name: [] for name in algorithms}
    origin = origin.allow_row_security(options.row_security)
    limits = RetrainingSettings(
        time_limit=options.time_limit, memory=options.memory, workers=options.workers
    )
    with open_sandbox(backend, limits, origin) as sandbox:
        source = open_source(backend, origin.source, logger)
        candidates = {
            name: _BoundAlgorithm.from_source(algorithm, backend, source, fold_logger)
            for name, algorithm in algorithms.items()
        }
        templates = _assign_folds(sandbox, source, list(candidates.values()), options)
        step_count = options.folds * len(candidates)
        with logger.track_progress("Cross-validating", step_count) as start_step:
            for fold in range(1, options.folds + 1):
                fold_logger.fold = fold
                sources = {}
                for table, is_test in (("training_rows", False), ("test_rows", True)):
                    rows = templates.render_query("select_fold_rows", fold=fold, is_test=is_test)
                    sources[table] = replace(source, relation=sandbox.materialize(table, rows))
                for name, candidate in candidates.items():
                    step = f"fold {fold} of {options.folds}" + (f", with {name}" if name else "")
                    start_step(step)
                    try:
                        fold_metrics = candidate.evaluate_fold(sandbox, fold_logger, **sources)
                    except Error as error:
                        raise Error(f"In {step}: {error}") from None
                    metrics[name].append(fold_metrics)
                    if fold == 1:
                        validate_metrics(fold_metrics)
    results = [CrossValidation(by_fold) for by_fold in metrics.values()]
    if unknown_count := results[0].sum_row_counts("rows_with_unknown_label"):
        logger.warn(
            f"{unknown_count:,} rows have a label that no other fold has. They count as errors."
        )
    return results


@dataclass(frozen=True)
class _BoundAlgorithm:
    """An algorithm with columns inferred from all rows, so every fold uses the same columns."""

    options: SupervisedOptions
    task: Task
    signature: Signature

    @classmethod
    def from_source(
        cls, options: SupervisedOptions, backend: Backend, source: Source, logger: ProgressLogger
    ) -> Self:
        options = require_supervised(watermark.bind_watermark(options, source)).bind_source(source)
        options = options.infer_options(backend, source, logger)
        if not options.learns_from_holdout:
            options = replace(options, holdout=0)
        task = options.build_task()
        return cls(options, task, task.build_signature(source))

    def evaluate_fold(
        self, sandbox: Sandbox, logger: ProgressLogger, training_rows: Source, test_rows: Source
    ) -> dict[str, float]:
        """Train a temporary model on `training_rows`, and return its metrics on `test_rows`."""
        backend, task, signature = sandbox.backend, self.task, self.signature
        training = TrainingPlan(backend.dialect, sandbox.model, 0, str(sandbox.version_id))
        columns = task.encoder.source_columns
        training_rows = unify_collated_values(training, training_rows, columns, signature)
        task.plan_training(TrainingContext.from_plan(training, signature), training_rows)
        plan = ReadOnlyPlan(backend.dialect)
        version_id = backend.dialect.macros.render_version_id(sandbox.version_id)
        query = task.plan_evaluation(ModelContext(plan, version_id, signature), test_rows)
        with sandbox.roll_back_changes():
            runner.run_steps(backend, training.steps, logger, "")
            evaluation = build_evaluation(backend, runner.select_rows(backend, plan, query))
        if "rows" not in evaluation.metrics:
            raise Error("No test row has both a target and an input. Use fewer folds.")
        return evaluation.metrics | evaluation.baseline_metrics


class _FirstFoldLogger(ProgressLogger):
    """Forwards each distinct warning until the first fold ends, and draws no progress bars."""

    def __init__(self, logger: ProgressLogger) -> None:
        super().__init__()
        self._logger = logger
        self._logged_messages: set[str] = set()
        self.fold = 0

    def warn(self, message: str) -> None:
        if self.fold <= 1 and message not in self._logged_messages:
            self._logged_messages.add(message)
            self._logger.warn(f"In the first fold: {message}" if self.fold else message)


def _assign_folds(
    sandbox: Sandbox, source: Source, candidates: Sequence[_BoundAlgorithm], options: FoldOptions
) -> TemplateContext:
    """Materialize the rows and their folds, and return the context for select_fold_rows."""
    keys = {each.options.key for each in candidates if each.options.key}
    if len(keys) > 1:
        raise Error(f"The candidates must have the same key, not: {', '.join(sorted(keys))}.")
    input_names = {column.name for each in candidates for column in each.signature.arguments}
    column_names = {name for each in candidates for name in each.task.encoder.source_columns}
    templates = TemplateContext(
        Plan(sandbox.backend.dialect, sandbox.model),
        "model_selection",
        columns=[column.name for column in source.columns if column.name in column_names],
        target=source.get_column(candidates[0].options.target),
        fold_count=options.folds,
        has_key=bool(keys),
    )
    rows = templates.render_query("number_labeled_rows", source=source.relation)
    templates = templates.derive_context(labeled_rows=sandbox.materialize("labeled_rows", rows))
    assignments = templates.render_query(
        "assign_folds",
        group_columns=[column for column in source.columns if column.name in (keys or input_names)],
        seed=options.fold_seed,
        is_stratified=candidates[0].options.predicts_labels,
        has_only_categories=all(
            each.task.encoder.has_only_categories(each.signature) for each in candidates
        ),
    )
    templates = templates.derive_context(fold_assignments=sandbox.materialize("folds", assignments))
    check = templates.render_query("check_fold_count", source_name=source.description)
    if message := sandbox.backend.fetch_scalar(check.sql):
        raise Error(message)
    return templates
