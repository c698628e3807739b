"""The encoder that converts a source's text columns to training examples."""

from collections.abc import Sequence

from sqlml.core.columns import Column
from sqlml.data.sources import Source
from sqlml.plans.context import ModelContext
from sqlml.plans.plan import Query
from sqlml.preprocessing.encoder import (
    Fingerprinter,
    OptionValues,
    Predictor,
    ReservedColumns,
    RowEncoder,
    check_reserved_columns,
    reject_text_column_conflict,
)
from sqlml.preprocessing.text.options import TextOptions
from sqlml.preprocessing.text.steps import TextSteps


class TextEncoder(RowEncoder):
    """An encoder that concatenates `columns` into the `text` column of an example."""

    has_only_text = True
    explanation_columns = (
        Column("word", "TEXT"),
        Column("stem", "TEXT"),
        Column("occurrences", "INTEGER"),
    )

    def __init__(
        self,
        options: TextOptions,
        columns: Sequence[str],
        reserved: ReservedColumns,
        allows_nested_target: bool = False,
    ) -> None:
        super().__init__(reserved)
        self.options = options
        self.columns = columns
        self._allows_nested_target = allows_nested_target

    @property
    def source_columns(self) -> Sequence[str]:
        return [*self.columns, *self.reserved.names_by_option.values()]

    @property
    def has_numeric_fingerprint(self) -> bool:
        return False

    def bind_source(self, source: Source) -> OptionValues:
        bound = self.reserved.bind_source(source)
        bound["text"] = source.resolve_column_names(self.columns)
        reject_text_column_conflict(bound["text"], [bound["target"]], "the target")
        if not self._allows_nested_target:
            check_reserved_columns(source, {"target": bound["target"]})
        return bound

    def build_arguments(self, source: Source) -> tuple[Column, ...]:
        return tuple(Column(name, "TEXT") for name in self.columns)

    def select_labeled_examples(
        self,
        context: ModelContext,
        source: Source,
        *,
        with_key: bool = False,
        is_evaluation: bool = False,
        sample: str = "",
    ) -> Query:
        steps, key = TextSteps(context.plan, self.options), self.reserved.key if with_key else None
        return steps.select_examples(
            source, self.columns, self.reserved.names_by_option["target"], key
        )

    def create_fingerprinter(self, context: ModelContext, examples: Query) -> Fingerprinter:
        return lambda rows: rows  # An example's text or key is already its fingerprint.

    def plan_drift(self, context: ModelContext, source: Source, predictor: Predictor) -> Query:
        texts, words = plan_word_drift(context, source, self.options, self.columns)
        labels = predictor.select_prediction_drift(context, texts)
        return Query(f"SELECT * FROM {words} AS words UNION ALL SELECT * FROM {labels} AS labels")


def plan_word_drift(
    context: ModelContext, source: Source, options: TextOptions, columns: Sequence[str]
) -> tuple[str, Query]:
    """Return a table of the source's texts, and the drift rows of their words."""
    steps = TextSteps(context.plan, options)
    texts = steps.read_texts(source, columns)
    return texts, steps.select_word_drift(texts, ", ".join(columns), context.version_id)
