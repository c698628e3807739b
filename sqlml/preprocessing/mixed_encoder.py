"""The encoder for text columns combined with numeric and categorical features."""

from collections.abc import Sequence
from dataclasses import replace

from sqlml.core.columns import Column
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.plans.context import ModelContext
from sqlml.plans.plan import Query
from sqlml.preprocessing.encoder import OptionValues, Predictor, reject_text_column_conflict
from sqlml.preprocessing.feature import Feature
from sqlml.preprocessing.options import TabularOptions
from sqlml.preprocessing.tabular.encoder import TabularEncoder
from sqlml.preprocessing.text.encoder import TextEncoder, plan_word_drift


class MixedEncoder(TabularEncoder):
    """An encoder whose inputs are the text columns, followed by the features.

    An example stores each text column untokenized, like a categorical feature.
    """

    def __init__(
        self, options: TabularOptions, text: TextEncoder, has_boolean_levels: bool = False
    ) -> None:
        super().__init__(options, text.reserved, has_boolean_levels=has_boolean_levels)
        self._text = text

    @property
    def source_columns(self) -> Sequence[str]:
        return list(dict.fromkeys([*self._text.columns, *super().source_columns]))

    def bind_source(self, source: Source) -> OptionValues:
        bound = super().bind_source(source)
        bound["text"] = source.resolve_column_names(self._text.columns)
        reject_text_column_conflict(bound["text"], [bound.get("target")], "the target")
        reject_text_column_conflict(bound["text"], bound["features"], "a feature")
        return bound

    def build_arguments(self, source: Source) -> tuple[Column, ...]:
        return (*self._text.build_arguments(source), *super().build_arguments(source))

    def list_features(self, signature: Signature) -> list[Feature]:
        return [
            replace(feature, is_category=True) if self._is_text(feature) else feature
            for feature in super().list_features(signature)
        ]

    def list_categories(self, signature: Signature) -> list[tuple[str, Feature]]:
        categories = super().list_categories(signature)
        return [(kind, feature) for kind, feature in categories if not self._is_text(feature)]

    def plan_drift(self, context: ModelContext, source: Source, predictor: Predictor) -> Query:
        text = self._text
        _, words = plan_word_drift(context, source, text.options, text.columns)
        return context.plan.render_query(
            "common/features/combine_drift",
            of_columns=super().plan_drift(context, source, predictor),
            of_words=words,
            text_columns=text.columns,
        )

    def _is_text(self, feature: Feature) -> bool:
        return feature.number <= len(self._text.columns)
