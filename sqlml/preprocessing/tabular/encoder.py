"""The encoder of numeric and categorical columns."""

from collections.abc import Mapping, Sequence

from sqlml.core.columns import DOUBLE, Column
from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Query
from sqlml.preprocessing.encoder import (
    Fingerprinter,
    OptionValues,
    Predictor,
    ReservedColumns,
    RowEncoder,
    check_reserved_columns,
)
from sqlml.preprocessing.feature import Feature, build_argument
from sqlml.preprocessing.options import TabularOptions
from sqlml.preprocessing.tabular.selection import ExclusionRule, is_category, select_features
from sqlml.preprocessing.tabular.steps import ColumnSelection, Encoding, FeatureSteps

DISTRIBUTION_SAMPLE_SIZE = 5000


class TabularEncoder(RowEncoder):
    """An encoder whose inputs are the features, followed by the `by` column.

    An example stores the inputs in the columns x_1, x_2, ...
    """

    accepts_json = True

    def __init__(
        self,
        options: TabularOptions,
        reserved: ReservedColumns,
        exclusion_rule: ExclusionRule | None = None,
        has_boolean_levels: bool = False,
    ) -> None:
        super().__init__(reserved)
        self.options = options
        self.encoding = Encoding(options.missing == "median", options.clip, options.max_levels)
        self._exclusion_rule = exclusion_rule
        self._has_boolean_levels = has_boolean_levels

    @property
    def source_columns(self) -> Sequence[str]:
        return [*self.options.features, *self.reserved.names_by_option.values()]

    def bind_source(self, source: Source) -> OptionValues:
        options, reserved = self.options, self.reserved.bind_source(source)
        exclude = source.resolve_column_names(options.exclude)
        features = [
            name for name in source.resolve_column_names(options.features) if name not in exclude
        ]
        if options.features and not features:
            raise Error("The option exclude leaves none of the features.")
        categorical, numeric = map(
            source.resolve_column_names, (options.categorical, options.numeric)
        )
        check_reserved_columns(source, reserved, features)
        for name in (*features, *categorical, *numeric):
            if (column := source.get_column(name)).is_nested:
                raise Error(f'The column "{name}" holds {column.type}, which cannot be a feature.')
            if name in categorical and name in numeric:
                raise Error(f'The column "{name}" cannot be both categorical and numeric.')
        return reserved | {
            "features": features,
            "exclude": exclude,
            "categorical": categorical,
            "numeric": numeric,
        }

    def infer_options(
        self, backend: Backend, source: Source, logger: ProgressLogger
    ) -> OptionValues:
        return select_features(
            backend, source, logger, self.options, self.reserved, self._exclusion_rule
        )

    def build_arguments(self, source: Source) -> tuple[Column, ...]:
        by = [self.reserved.by] if self.reserved.by else []
        return tuple(
            build_argument(source.get_column(name), name in (*self.options.categorical, *by))
            for name in (*self.options.features, *by)
        )

    def list_features(self, signature: Signature) -> list[Feature]:
        rejects_invalid = self.options.rejects_invalid_numbers
        return [
            Feature(number, argument, self._is_category(argument), rejects_invalid)
            for number, argument in enumerate(signature.arguments, 1)
        ]

    def create_steps(self, context: ModelContext) -> FeatureSteps:
        return FeatureSteps(context.plan, self.list_features(context.signature))

    def map_features_to_inputs(
        self, context: ModelContext, inputs: Sequence[Column] | None
    ) -> Mapping[Feature, Column] | None:
        """Map each feature to its column in `inputs`. Return None if there are no `inputs`."""
        features = self.list_features(context.signature)
        return dict(zip(features, inputs, strict=True)) if inputs else None

    def list_categories(self, signature: Signature) -> list[tuple[str, Feature]]:
        return [
            ("group" if feature.argument.name == self.reserved.by else "level", feature)
            for feature in self.list_features(signature)
            if feature.is_category
        ]

    def is_session_dependent(self, signature: Signature) -> bool:
        categories = (feature.argument for _, feature in self.list_categories(signature))
        return any(argument.type != "TEXT" and not argument.is_boolean for argument in categories)

    def has_only_categories(self, signature: Signature) -> bool:
        return all(
            feature.is_category and feature.argument.name in self.options.features
            for feature in self.list_features(signature)
        )

    def select_training_columns(
        self,
        context: ModelContext,
        source: Source,
        with_key: bool = False,
        is_evaluation: bool = False,
    ) -> ColumnSelection:
        """Return the selection of the inputs and the reserved columns that training reads."""
        reserved, inputs = self.reserved, self.create_steps(context).features_by_column
        label = None if reserved.is_target_numeric else reserved.target
        numbers = {"target": not label and reserved.target, "weight": reserved.weight}
        texts = {"id": reserved.id, "target": label, "row_key": with_key and reserved.key}
        required = {
            alias: build_number_feature(source, name, self.options.rejects_invalid_numbers)
            for alias, name in numbers.items()
            if isinstance(name, str)
        }
        drops_incomplete = self.options.missing == "drop" and not is_evaluation
        numeric_aliases = [alias for alias, feature in inputs.items() if not feature.is_category]
        required_aliases = [*required, *(numeric_aliases if drops_incomplete else ())]
        text_columns = {
            alias: source.get_column(name) for alias, name in texts.items() if isinstance(name, str)
        }
        return ColumnSelection(source, inputs | required, required_aliases, text_columns)

    def select_labeled_examples(
        self,
        context: ModelContext,
        source: Source,
        *,
        with_key: bool = False,
        is_evaluation: bool = False,
        sample: str = "",
    ) -> Query:
        selection = self.select_training_columns(context, source, with_key, is_evaluation)
        return context.plan.render_query(
            "common/classification/select_tabular_examples",
            rows=self.create_steps(context).select_rows(selection, sample),
            columns=selection.columns,
            target=selection.text_columns["target"],
            is_keyed="row_key" in selection.text_columns,
        )

    def select_examples(self, context: ModelContext, source: Source, sample: str = "") -> Query:
        """Return the usable rows of an unlabeled `source`, including any numeric `target`."""
        selection = self.select_training_columns(context, source, with_key=True)
        return self.create_steps(context).select_examples(selection, sample)

    def count_rows(self, context: ModelContext, source: Source) -> str:
        """Return a table of (rows_used, rows_skipped). The plan fails if no row is usable."""
        selection = self.select_training_columns(context, source, with_key=True)
        return self.create_steps(context).count_rows(selection)

    def create_fingerprinter(self, context: ModelContext, examples: Query) -> Fingerprinter:
        if self.reserved.key is None:
            return self.create_steps(context).create_fingerprinter(examples)
        if self.reserved.is_target_numeric:
            return lambda rows: context.plan.render_query(
                "common/regression/add_key_fingerprints", examples=rows
            )
        return lambda rows: rows  # A labeled example's key is already its fingerprint.

    def store_distribution(
        self, context: TrainingContext, source: Source, row_counts: str, predictor: Predictor
    ) -> None:
        plan, steps = context.plan, self.create_steps(context)
        sample = steps.render_sampling_clause(
            row_counts, DISTRIBUTION_SAMPLE_SIZE, DISTRIBUTION_SAMPLE_SIZE
        )
        examples = steps.select_examples(self.select_training_columns(context, source), sample)
        rows = predictor.attach_predictions(context, examples)
        predicts_numbers = predictor.prediction_type == DOUBLE
        steps.store_bins(plan, rows, predicts_numbers)
        if not predicts_numbers:
            plan.store("_bins", steps.render_query("count_predicted_levels", rows=rows))

    def plan_drift(self, context: ModelContext, source: Source, predictor: Predictor) -> Query:
        steps = self.create_steps(context)
        inputs = steps.select_rows(ColumnSelection(source, steps.features_by_column))
        return steps.select_drift(
            predictor.attach_predictions(context, inputs),
            context.select_stored("_terms"),
            context.select_stored("_bins"),
            predictor.prediction_type,
            predictor.select_group_levels(context),
        )

    def _is_category(self, argument: Column) -> bool:
        if self._has_boolean_levels and argument.is_boolean:
            return argument.name not in self.options.numeric
        return argument.name == self.reserved.by or is_category(self.options, argument)


def build_number_feature(source: Source, name: str, rejects_invalid: bool = False) -> Feature:
    """Return a Feature for the numeric non-input column `name`, such as a target or a weight."""
    return Feature(
        0, build_argument(source.get_column(name)), rejects_invalid_numbers=rejects_invalid
    )
