"""The classification task, which predicts a label and its probability."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sqlml.algorithms.functions import PLACE, VERSION, Function, TableFunction
from sqlml.algorithms.supervised.estimator import SupervisedEstimator, score_by_expressions
from sqlml.algorithms.supervised.labeled_set import LabeledSet
from sqlml.algorithms.supervised.options import ClassifierOptions, DecisionOptions, TaskOptions
from sqlml.algorithms.supervised.regression import infer_task
from sqlml.algorithms.supervised.scores import ScoreSteps
from sqlml.algorithms.supervised.task import SupervisedTask
from sqlml.algorithms.task import number_rows
from sqlml.core.columns import DOUBLE, Column
from sqlml.core.progress import ProgressLogger
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Query
from sqlml.preprocessing.collations import match_stored_labels
from sqlml.preprocessing.encoder import OptionValues

_PROBABILITY = Column("probability", DOUBLE)


class ClassificationTask(SupervisedTask):
    options: ClassifierOptions
    estimator: SupervisedEstimator[LabeledSet]
    batch_columns = ("prediction", "probability")
    score_metric = "accuracy"
    prediction_type = "TEXT"

    def infer_options(
        self, backend: Backend, source: Source, logger: ProgressLogger
    ) -> OptionValues:
        inferred = super().infer_options(backend, source, logger)
        if isinstance(self.options, TaskOptions) and self.options.task == "auto":
            inferred["task"] = infer_task(backend, source, self.options.target, logger)
        return inferred

    def get_result_type(self, source: Source) -> str:
        return source.get_column(self.options.target).type

    def plan_training(self, context: TrainingContext, source: Source) -> Query:
        data = LabeledSet(context, self.options, self.encoder, self.estimator, source)
        self.estimator.fit(context, data)
        self.encoder.store_distribution(context, source, data.row_counts, self)
        if temperature := self._create_steps(context).temperature:
            temperature.warn_if_uncalibrated()
        return Query(f"SELECT * FROM {data.row_counts}")

    def plan_evaluation(self, context: ModelContext, source: Source) -> Query:
        plan, source = context.plan, self.estimator.sample_for_evaluation(context, source)
        source = match_stored_labels(plan, source, self.options.target, context.version_id)
        examples = self.encoder.select_labeled_examples(context, source, is_evaluation=True)
        numbered = plan.render_query("common/classification/number_examples", examples=examples)
        rows = plan.materialize("examples", numbered)
        scores = self._score_rows(context, rows, None)
        return self._create_steps(context).compute_metrics(rows, scores, "source")

    def plan_gate_predictions(self, context: ModelContext, source: Source) -> tuple[str, Query]:
        source = match_stored_labels(context.plan, source, self.options.target, context.version_id)
        rows = self.encoder.select_labeled_examples(context, source)
        examples = number_rows(context, "examples", rows)
        task = self
        if self.options.scales_temperature:
            # Skip temperature scaling: on a small holdout it can make the probabilities nearly
            # uniform, which would disable the gate's association test.
            task = ClassificationTask(self.build_ranking_options(), self.encoder, self.estimator)
        return examples, task.plan_example_predictions(context, examples)

    def build_ranking_options(self) -> ClassifierOptions:
        defaults = {name: getattr(DecisionOptions, name) for name in DecisionOptions.get_specs()}
        return replace(self.options, holdout=0, **defaults)

    def plan_prediction(
        self, context: ModelContext, rows: str, inputs: Sequence[Column] | None
    ) -> Query:
        scores = self._score_rows(context, rows, inputs)
        return self._create_steps(context).select_best_labels(scores, context.signature.returns)

    def predict_in_single_scan(
        self, context: ModelContext, rows: str, inputs: Sequence[Column], kept: str
    ) -> Query | None:
        if not self.estimator.is_inline or self.options.adjusts_scores:
            return None
        steps, gaps = self._create_steps(context), None
        expressions = self.estimator.select_score_expressions(context, inputs)
        if steps.temperature:
            expressions = steps.temperature.weight_score_expressions(expressions)
            gaps = steps.temperature.select_gap_expressions()
        scores = score_by_expressions(context, rows, expressions, carried="*")
        return steps.select_best_labels(scores, context.signature.returns, kept, gaps)

    def select_prediction_drift(self, context: ModelContext, rows: str) -> Query:
        scores = self._score_rows(context, rows, None)
        return context.plan.render_query(
            "common/classification/select_prediction_drift",
            predictions=self._create_steps(context).select_best_labels(scores),
            labels=context.select_stored("_labels"),
            measurements=context.select_stored("_measurements"),
            has_threshold=self.options.threshold is not None,
            temperatures=self.options.scales_temperature and context.select_stored("_temperatures"),
        )

    def render_inline_condition(self, context: ModelContext) -> str | None:
        # An inline threshold needs score expressions, which only `is_inline` estimators have.
        if self.options.adjusts_scores and not self.estimator.is_inline:
            return None
        return super().render_inline_condition(context)

    def render_inline_prediction(
        self, context: ModelContext, inputs: Sequence[Column] | None
    ) -> str:
        return f"CAST({self._render_label(context, inputs)} AS {context.signature.returns})"

    def render_example_prediction(self, context: ModelContext) -> str:
        return self._render_label(context, None)

    def declare_functions(self, signature: Signature) -> Sequence[Function]:
        details = (_PROBABILITY, VERSION, *self.estimator.detail_columns)
        ranking = TableFunction("ranking", (Column("label", "TEXT"), *details, PLACE))
        # `winner` returns only the first row of `ranking`, which is faster with many labels.
        winner = replace(ranking, name="winner")
        score = (signature.prediction, *details)
        return (
            Function.predict(winner, signature, "label"),
            Function("score", winner, score, {"prediction": "label"}, first_only=True),
            Function("rank", ranking, (Column("label", signature.returns), _PROBABILITY)),
            *(
                self.estimator.declare_functions(signature)
                or [self._declare_explain_function(signature)]
            ),
        )

    def render_table_function(self, context: ModelContext, function: TableFunction) -> Query:
        if function.name not in ("ranking", "winner", "explanation"):
            return self.estimator.render_table_function(context, function)
        steps, scores = self._create_steps(context), self.estimator.score_single_row(context)
        if function.name == "explanation":
            return steps.explain_single_row(
                scores, partial(self.estimator.explain_single_row, context), function
            )
        return steps.rank_labels(scores, only_first=function.name == "winner")

    def _declare_explain_function(self, signature: Signature) -> Function:
        """Declare NAME_explain, which returns each input's contribution to the score margin.

        The margin is the score of the predicted label minus that of the second-ranked label.
        """

        def list_columns(label_type: str) -> tuple[Column, ...]:
            labels = (Column(name, label_type) for name in ("prediction", "runner_up"))
            return (*self.encoder.explanation_columns, *labels, Column("contribution", DOUBLE))

        explanation = TableFunction("explanation", (*list_columns("TEXT"), PLACE))
        return Function("explain", explanation, list_columns(signature.returns))

    def _render_label(self, context: ModelContext, inputs: Sequence[Column] | None) -> str:
        if not self.estimator.is_inline:
            return self.estimator.render_inline_prediction(context, inputs)
        expressions = self.estimator.select_score_expressions(context, inputs)
        return self._create_steps(context).render_best_label(expressions)

    def _score_rows(
        self, context: ModelContext, rows: str, inputs: Sequence[Column] | None
    ) -> Query:
        scores = self.estimator.score_rows(context, rows, inputs)
        return self._create_steps(context).adjust_batch_scores(scores)

    def _create_steps(self, context: ModelContext) -> ScoreSteps:
        return ScoreSteps(context, self.options, self.estimator)
