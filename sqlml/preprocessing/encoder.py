"""The interface of an encoder, which maps a source's columns to a model's inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sqlml.core.columns import Column
from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Query
from sqlml.preprocessing.feature import Feature

OptionValues = dict[str, Any]
Fingerprinter = Callable[[Query], Query]


@dataclass(frozen=True)
class ReservedColumns:
    """The names of the columns that are not inputs, such as the target and the key."""

    target: str | None = None
    weight: str | None = None
    by: str | None = None
    id: str | None = None
    key: str | None = None
    watermark: str | None = None
    is_target_numeric: bool = False

    @property
    def names_by_option(self) -> dict[str, str]:
        """A mapping from each column option that is set to its column name, except `watermark`."""
        options = ("target", "weight", "by", "id", "key")
        return {option: name for option in options if (name := getattr(self, option)) is not None}

    def bind_source(self, source: Source) -> OptionValues:
        return {
            option: source.get_column(name).name for option, name in self.names_by_option.items()
        }


class Predictor(Protocol):
    """The task interface with which an encoder computes prediction drift."""

    prediction_type: str

    def attach_predictions(self, context: ModelContext, rows: Query) -> str:
        """Return a table of `rows` with the additional column `prediction`."""

    def select_prediction_drift(self, context: ModelContext, rows: str) -> Query:
        """Return the drift rows of the predictions for `rows`, which must have `row_id`."""

    def select_group_levels(self, context: ModelContext) -> str | None:
        """Return a SELECT of (feature_id, level, row_count) for the groups of the `by` option."""


class Encoder(ABC):
    accepts_json = False  # Whether the stored functions also accept one JSON object.

    @property
    @abstractmethod
    def source_columns(self) -> Sequence[str]:
        """The names of the source columns that training reads."""

    @abstractmethod
    def bind_source(self, source: Source) -> OptionValues:
        """Validate the column options, and return them with the exact names from `source`."""

    def infer_options(
        self, backend: Backend, source: Source, logger: ProgressLogger
    ) -> OptionValues:
        """Return values for the unset options, inferred from the rows of `source`."""
        return {}

    @abstractmethod
    def build_arguments(self, source: Source) -> tuple[Column, ...]:
        """Return the arguments of the stored functions."""

    def is_session_dependent(self, signature: Signature) -> bool:
        """Return whether an argument is cast to text in a format that session settings affect."""
        return any(argument.type != "TEXT" for argument in signature.arguments)

    def list_categories(self, signature: Signature) -> list[tuple[str, Feature]]:
        """Return the categorical inputs, each with the kind of its values: level or group."""
        return []

    def has_only_categories(self, signature: Signature) -> bool:
        return False


class RowEncoder(Encoder):
    """An encoder for which each source row is one example."""

    has_only_text = False
    # The result columns of NAME_explain that identify the input of each contribution.
    explanation_columns: tuple[Column, ...] = (Column("feature", "TEXT"), Column("value", "TEXT"))

    def __init__(self, reserved: ReservedColumns) -> None:
        self.reserved = reserved

    @abstractmethod
    def select_labeled_examples(
        self,
        context: ModelContext,
        source: Source,
        *,
        with_key: bool = False,
        is_evaluation: bool = False,
        sample: str = "",
    ) -> Query:
        """Return every source row's inputs and its `label`, which is NULL in a row to skip.

        `with_key` makes the key the `row_fingerprint`. `is_evaluation` keeps the incomplete rows
        that training drops. `sample` is a sampling clause.
        """

    @property
    def has_numeric_fingerprint(self) -> bool:
        """Whether `row_fingerprint` is a numeric hash instead of a key or a document's text."""
        return self.reserved.key is None

    @abstractmethod
    def create_fingerprinter(self, context: ModelContext, examples: Query) -> Fingerprinter:
        """Return a function that adds `row_fingerprint` to any subset of `examples`.

        Duplicate rows share a fingerprint, so that the holdout does not separate them.
        """

    def store_distribution(
        self, context: TrainingContext, source: Source, row_counts: str, predictor: Predictor
    ) -> None:
        """Store the training distribution that `plan_drift` reads. The model is already stored."""
        return

    @abstractmethod
    def plan_drift(self, context: ModelContext, source: Source, predictor: Predictor) -> Query:
        """Return the training and `source` frequency of each value, as `Task.plan_drift` does."""


def reject_text_column_conflict(
    text_columns: Sequence[str], names: Sequence[str | None], role: str
) -> None:
    for name in text_columns:
        if name in names:
            raise Error(f'The column "{name}" cannot be both the text and {role}.')


def check_reserved_columns(
    source: Source, reserved: Mapping[str, str], features: Sequence[str] = ()
) -> None:
    """Reject a column that has two roles or a nested type. Any column can be the key."""
    roles = dict.fromkeys(features, "a feature")
    for option, name in reserved.items():
        if option == "key":
            continue
        role = "the group" if option == "by" else f"the {option}"
        if name in roles:
            raise Error(f'The column "{name}" cannot be both {roles[name]} and {role}.')
        if (column := source.get_column(name)).is_nested:
            raise Error(f'The column "{name}" holds {column.type}, which cannot be {role}.')
        roles[name] = role
