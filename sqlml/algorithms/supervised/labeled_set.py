"""The training set of a classifier."""

from collections.abc import Sequence
from typing import Any

from sqlml.algorithms.supervised.estimator import SupervisedEstimator
from sqlml.algorithms.supervised.options import ClassifierOptions
from sqlml.algorithms.supervised.scores import ScoreSteps
from sqlml.algorithms.supervised.training_set import Holdout, TrainingSet, store_measurements
from sqlml.data.sources import Source
from sqlml.plans.context import TrainingContext
from sqlml.plans.plan import Query
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.encoder import RowEncoder

_MAX_LABELS = 1000  # Scoring uses one column per label, and a PostgreSQL row is limited to 8 kB.
_MAX_HOLDOUT_ROWS_IN_UPDATE = 2000


class LabeledSet(TrainingSet):
    """A classifier's training set. Its constructor adds steps to validate and store the labels."""

    labels: str

    def __init__(
        self,
        context: TrainingContext,
        options: ClassifierOptions,
        encoder: RowEncoder,
        estimator: SupervisedEstimator[Any],
        source: Source,
    ) -> None:
        super().__init__(context, options, encoder, source)
        self._options = options
        self._estimator = estimator
        self.examples = self._select_examples(source)
        self._templates = TemplateContext(context.plan, "common/classification")
        self.labels = self._store_labels()
        self.score_steps = self._create_score_steps(self.labels)
        self.score_steps.decision.check_labels()
        if (options.adjusts_scores or options.scales_temperature) and not options.learns_decision:
            self.score_steps.decision.store_default_decision(context.plan)
        self.row_counts = self._templates.materialize("row_counts", "count_used_rows")

    def select_rows(self, sample: str = "") -> Query:
        """Return the usable rows, sampled by the optional sampling clause `sample`."""
        return self._attach_label_ids(self._select_examples(self.source, sample))

    def select_new_rows(self) -> Query:
        return self._attach_label_ids(self._select_examples(self.new_source))

    def select_fingerprinted_rows(self, sample: str = "") -> Query:
        examples = self._select_examples(self.source, sample)
        return self._attach_label_ids(self.fingerprinter(examples))

    def split_holdout(self, examples: Query | None = None, columns: Sequence[str] = ()) -> Holdout:
        plan = self._context.plan
        rows = self._materialize_holdout(
            "common/classification/select_holdout",
            examples=examples or self.fingerprinter(self.examples),
            labels=self.labels,
            max_rows=plan.update and _MAX_HOLDOUT_ROWS_IN_UPDATE,
        )
        if self._options.learns_decision:
            self._create_score_steps().decision.store_default_decision(plan, rows)
        return Holdout(rows, self.count_remaining_labels(rows, "training_labels"))

    def count_remaining_labels(self, rows: str, name: str) -> str:
        """Return a scratch table of the labels, with the counts of `rows` subtracted."""
        return self._templates.materialize(name, "subtract_label_counts", excluded=rows)

    def store_metrics(
        self, holdout: Holdout, scores: Query, is_temperature_stored: bool = False
    ) -> None:
        """Calibrate `scores`, apply the threshold, and store the metrics of `holdout`.

        Each row is adjusted with parameters that are fitted to other rows.
        """
        plan, options = self._context.plan, self._options
        fitted, stored = self._create_score_steps(holdout.labels), self._create_score_steps()
        if fitted.temperature and is_temperature_stored:
            scores = fitted.temperature.calibrate_batch_scores(scores)
        elif fitted.temperature:
            parts = stored.decision.assign_parts(holdout.rows, scores)
            rows = plan.materialize("calibration_rows", parts)
            scores = fitted.temperature.fit_holdout(plan, rows)
        if options.learns_decision:
            scores = fitted.decision.fit_holdout(plan, holdout.rows, scores)
        elif options.adjusts_scores:
            scores = stored.decision.adjust_batch_scores(scores)
        store_measurements(plan, stored.compute_metrics(holdout.rows, scores, "holdout"))

    def _store_labels(self) -> str:
        templates, source, target = self._templates, self.source, self._options.target
        templates.materialize(
            "label_counts", "count_labels", examples=self.examples, max_labels=_MAX_LABELS
        )
        templates.check(
            "check_labels", source_name=source.description, target=target, max_labels=_MAX_LABELS
        )
        labels = templates.materialize(
            "labels", "number_labels", is_numeric=source.get_column(target).is_number
        )
        if self._context.signature.returns != "TEXT":
            templates.check("check_label_type", prediction=self._context.signature.prediction)
        self._context.plan.store("_labels", labels, columns="label_id, label, row_count")
        return labels

    def _select_examples(self, source: Source, sample: str = "") -> Query:
        return self._encoder.select_labeled_examples(
            self._context, source, with_key=True, sample=sample
        )

    def _attach_label_ids(self, examples: Query) -> Query:
        return self._templates.render_query("attach_label_ids", examples=examples)

    def _create_score_steps(self, labels: str | None = None) -> ScoreSteps:
        return ScoreSteps(self._context, self._options, self._estimator, labels)
