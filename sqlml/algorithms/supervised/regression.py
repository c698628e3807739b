"""The regression task, which predicts a numeric target."""

from collections.abc import Sequence

from sqlml.algorithms.functions import PLACE, VERSION, Function, TableFunction
from sqlml.algorithms.supervised.estimator import SupervisedEstimator
from sqlml.algorithms.supervised.options import SupervisedOptions
from sqlml.algorithms.supervised.task import SupervisedTask
from sqlml.algorithms.supervised.training_set import Holdout, TrainingSet, store_measurements
from sqlml.algorithms.task import number_rows
from sqlml.core.columns import DOUBLE, Column
from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Plan, Query
from sqlml.preprocessing.encoder import OptionValues
from sqlml.preprocessing.feature import Feature
from sqlml.preprocessing.tabular.column_kinds import ColumnKind, infer_column_kinds
from sqlml.preprocessing.tabular.encoder import TabularEncoder, build_number_feature
from sqlml.preprocessing.tabular.steps import ColumnSelection, FeatureSteps

_MAX_INTEGER_LABELS = 20

_CONTRIBUTION = (Column("feature", "TEXT"), Column("value", "TEXT"), Column("contribution", DOUBLE))
_EXPLAIN = Function("explain", TableFunction("explain", (*_CONTRIBUTION, PLACE)), _CONTRIBUTION)


class NumericSet(TrainingSet):
    """A regressor's training set. Its constructor adds steps to count the usable rows."""

    _encoder: TabularEncoder

    def __init__(
        self,
        context: TrainingContext,
        options: SupervisedOptions,
        encoder: TabularEncoder,
        source: Source,
    ) -> None:
        super().__init__(context, options, encoder, source)
        self.row_counts = encoder.count_rows(context, source)
        self.examples = encoder.select_examples(context, source)

    def select_fingerprinted_rows(self, sample: str = "") -> Query:
        return self.fingerprinter(self._encoder.select_examples(self._context, self.source, sample))

    def split_holdout(self, examples: Query | None = None, columns: Sequence[str] = ()) -> Holdout:
        context = self._context
        rows = self._materialize_holdout(
            "common/regression/select_holdout",
            examples=examples or self.select_fingerprinted_rows(),
            row_counts=self.row_counts,
            columns=columns or self._encoder.select_training_columns(context, self.source).columns,
        )
        return Holdout(rows if columns else number_rows(context, "numbered", rows))

    def store_metrics(self, holdout: Holdout, scores: Query) -> None:
        plan = self._context.plan
        predicted = _attach_targets(plan, holdout.rows, scores)
        store_measurements(plan, measure_expression(plan, predicted, "prediction", "holdout"))


class RegressionTask(SupervisedTask):
    encoder: TabularEncoder
    estimator: SupervisedEstimator[NumericSet]
    score_metric = "r2"
    prediction_type = DOUBLE

    def bind_source(self, source: Source) -> OptionValues:
        target = source.get_column(self.options.target)
        if target.is_time or target.is_list:
            raise Error(f'The target "{target.name}" holds {target.type}, not numbers.')
        return super().bind_source(source)

    def get_result_type(self, source: Source) -> str:
        return DOUBLE

    def plan_training(self, context: TrainingContext, source: Source) -> Query:
        data = NumericSet(context, self.options, self.encoder, source)
        self.estimator.fit(context, data)
        self.encoder.store_distribution(context, source, data.row_counts, self)
        return Query(f"SELECT * FROM {data.row_counts}")

    def plan_evaluation(self, context: ModelContext, source: Source) -> Query:
        plan, steps = context.plan, self.encoder.create_steps(context)
        source = self.estimator.sample_for_evaluation(context, source)
        rejects_invalid = self.encoder.options.rejects_invalid_numbers
        rows = steps.select_rows(
            _select_target_and_features(
                source, self.options.target, steps.features, rejects_invalid
            )
        )
        if self.estimator.is_inline:
            return measure_expression(plan, rows, self.render_example_prediction(context), "source")
        examples = number_rows(context, "examples", rows)
        predicted = _attach_targets(plan, examples, self.plan_prediction(context, examples, None))
        return measure_expression(plan, predicted, "prediction", "source")

    def plan_gate_predictions(self, context: ModelContext, source: Source) -> tuple[str, Query]:
        plan, steps = context.plan, self.encoder.create_steps(context)
        rows = steps.select_examples(
            _select_target_and_features(source, self.options.target, steps.features)
        )
        examples = number_rows(context, "examples", rows)
        if self.estimator.is_inline:
            expression = self.render_example_prediction(context)
            return examples, plan.render_query(
                "common/predict_inline", rows=examples, kept="target, ", expression=expression
            )
        predictions = self.plan_prediction(context, examples, None)
        return examples, _attach_targets(plan, examples, predictions)

    def plan_prediction(
        self, context: ModelContext, rows: str, inputs: Sequence[Column] | None
    ) -> Query:
        return self.estimator.score_rows(context, rows, inputs)

    def select_prediction_drift(self, context: ModelContext, rows: str) -> Query:
        bins = f"(SELECT * FROM {context.select_stored('_bins')} AS bins WHERE feature_id = 0)"
        no_terms = "(SELECT * FROM sqlml._terms WHERE false)"
        predictions = self.plan_prediction(context, rows, None)
        return FeatureSteps(context.plan, []).select_drift(predictions, no_terms, bins, DOUBLE)

    def declare_functions(self, signature: Signature) -> Sequence[Function]:
        score = (Column("prediction", DOUBLE), *self.estimator.detail_columns, VERSION)
        estimate = TableFunction("estimate", (*score, PLACE))
        return (
            Function.predict(estimate, signature, "prediction"),
            Function("score", estimate, score, first_only=True),
            *(self.estimator.declare_functions(signature) or [_EXPLAIN]),
        )

    def render_table_function(self, context: ModelContext, function: TableFunction) -> Query:
        if function.name not in ("estimate", "explain"):
            return self.estimator.render_table_function(context, function)
        scores = self.estimator.score_single_row(context)
        return (
            scores
            if function.name == "estimate"
            else self.estimator.explain_single_row(context, scores)
        )


def measure_expression(plan: Plan, rows: Query | str, prediction: str, measured_on: str) -> Query:
    """Return the regression metrics of the expression `prediction` against `rows.target`."""
    return plan.render_query(
        "common/regression/compute_metrics",
        rows=rows,
        prediction=prediction,
        measured_on=measured_on,
    )


def infer_task(backend: Backend, source: Source, target: str, logger: ProgressLogger) -> str:
    """Return "classification" or "regression", inferred from the values of `target`.

    A numeric target is treated as labels if it has at most _MAX_INTEGER_LABELS integer values.
    """
    column = source.get_column(target)
    if column.is_time:
        raise Error(f'The target "{target}" holds {column.type}: neither labels nor numbers.')
    kind = infer_column_kinds(backend, source, [column], find_keys=False)[target]
    is_number = column.is_number or column.is_money or kind is ColumnKind.NUMBER_IN_TEXT
    if is_number:
        plan = Plan(backend.dialect, "task")
        examples = FeatureSteps(plan, []).select_examples(
            _select_target_and_features(source, target)
        )
        profile = plan.render_query(
            "common/regression/profile_target", examples=examples, max_values=_MAX_INTEGER_LABELS
        )
        [(value_count, are_integers, row_count)] = backend.execute(profile.sql)
        max_label_count = min(_MAX_INTEGER_LABELS, max(2, row_count / 3))
        is_number = not are_integers or value_count > max_label_count
    task, other = ("regression", "classification")[:: 1 if is_number else -1]
    logger.warn(
        f'Predicting "{target}" as a {"number" if is_number else "label"} ({task}).'
        + (f" To change that, set task to {other}." if column.is_number else "")
    )
    return task


def _select_target_and_features(
    source: Source, target: str, features: Sequence[Feature] = (), rejects_invalid: bool = False
) -> ColumnSelection:
    columns = {feature.column: feature for feature in features}
    columns["target"] = build_number_feature(source, target, rejects_invalid)
    return ColumnSelection(source, columns, ["target"])


def _attach_targets(plan: Plan, rows: str, predictions: Query) -> Query:
    return plan.render_query("common/regression/attach_targets", rows=rows, predictions=predictions)
