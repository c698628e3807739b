"""The training set that a supervised task passes to its estimator, and its holdout."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sqlml.algorithms.supervised.options import SupervisedOptions
from sqlml.data.sources import Source
from sqlml.plans.context import TrainingContext
from sqlml.plans.plan import Query, TrainingPlan
from sqlml.preprocessing.encoder import Fingerprinter, RowEncoder

_MEASUREMENT_COLUMNS = "measured_on, metric, label, predicted, threshold, value, lower, upper"


@dataclass(frozen=True)
class Split:
    """The parameters with which the macros in sql/common/holdout.sql select the holdout."""

    fraction: float
    is_keyed: bool
    is_stratified: bool
    has_only_categories: bool
    has_numeric_fingerprint: bool


@dataclass(frozen=True)
class Holdout:
    rows: str  # The name of the table of held-out examples.
    # A table of (label_id, label, row_count) for the rows that are not held out.
    labels: str | None = None


class TrainingSet(ABC):
    """The training examples. Each has its inputs, and a `label_id` or a numeric `target`."""

    labels: str | None = None  # A table of (label_id, label, row_count), or None in regression.
    row_counts: str  # A table of (rows_used, rows_skipped).
    examples: Query  # The source rows, as the encoder selects them.

    def __init__(
        self,
        context: TrainingContext,
        options: SupervisedOptions,
        encoder: RowEncoder,
        source: Source,
    ) -> None:
        self._context = context
        self._encoder = encoder
        self.source = source
        self.split = None
        if options.holdout:
            self.split = Split(
                fraction=options.holdout,
                is_keyed=options.key is not None,
                is_stratified=options.predicts_labels,
                has_only_categories=encoder.has_only_categories(context.signature),
                has_numeric_fingerprint=encoder.has_numeric_fingerprint,
            )

    @property
    def new_source(self) -> Source:
        """The source of the new rows in an incremental training, and otherwise the whole source."""
        update = self._context.plan.update
        return replace(self.source, relation=update.new_rows) if update else self.source

    @cached_property
    def fingerprinter(self) -> Fingerprinter:
        """The cached function that adds `row_fingerprint` to a query of examples.

        The first access can create a scratch table, so it must be outside any loop or condition.
        """
        return self._encoder.create_fingerprinter(self._context, self.examples)

    @abstractmethod
    def select_fingerprinted_rows(self, sample: str = "") -> Query:
        """Return the usable rows with their `row_fingerprint`. `sample` is a sampling clause."""

    @abstractmethod
    def split_holdout(self, examples: Query | None = None, columns: Sequence[str] = ()) -> Holdout:
        """Select the held-out rows, and number them in `row_id`. `self.split` must be set.

        `examples` replaces the default examples, and must have `row_fingerprint`. In regression,
        `columns` replaces the default select list.
        """

    @abstractmethod
    def store_metrics(self, holdout: Holdout, scores: Query) -> None:
        """Store the metrics of `holdout`, computed from `scores`.

        `scores` is the result of `score_rows` for a model that was fitted without the holdout.
        """

    def _materialize_holdout(self, statement: str, **inputs: object) -> str:
        assert self.split
        plan = self._context.plan
        rows = plan.materialize("holdout", plan.render_query(statement, split=self.split, **inputs))
        keyed = self.split.is_keyed
        plan.warn(plan.render_query("common/warn_empty_holdout", holdout=rows, is_keyed=keyed))
        return rows


def store_measurements(plan: TrainingPlan, measurements: Query | str) -> None:
    plan.store("_measurements", measurements, columns=_MEASUREMENT_COLUMNS)
