"""The interface of a task, through which the rest of sqlml uses a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from sqlml.algorithms.estimator import Estimator
from sqlml.algorithms.functions import Function, TableFunction
from sqlml.core.columns import Column
from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Query
from sqlml.preprocessing.encoder import Encoder, OptionValues, RowEncoder


class Task(ABC):
    """A task defines a model's prediction, its metrics and its stored functions."""

    batch_columns: tuple[str, ...] = ("prediction",)
    score_metric: str | None = None  # The metric that the gate and min_score compare.

    def __init__(self, algorithm_name: str, encoder: Encoder, estimator: Estimator) -> None:
        self.algorithm_name = algorithm_name
        self.encoder = encoder
        self.estimator = estimator

    def bind_source(self, source: Source) -> OptionValues:
        return self.encoder.bind_source(source)

    def infer_options(
        self, backend: Backend, source: Source, logger: ProgressLogger
    ) -> OptionValues:
        return self.encoder.infer_options(backend, source, logger)

    def build_signature(self, source: Source) -> Signature:
        return Signature(self.encoder.build_arguments(source), self.get_result_type(source))

    @abstractmethod
    def get_result_type(self, source: Source) -> str:
        """Return the type that NAME_predict returns."""

    @abstractmethod
    def plan_training(self, context: TrainingContext, source: Source) -> Query:
        """Add the steps that store a version, and return (rows_used, rows_skipped)."""

    def plan_evaluation(self, context: ModelContext, source: Source) -> Query:
        """Return rows with the columns of sqlml._measurements."""
        raise Error(
            f"A model of {self.algorithm_name} has no target, so there is nothing to evaluate."
        )

    @abstractmethod
    def plan_drift(self, context: ModelContext, source: Source) -> Query:
        """Return the frequency of each value, in the training rows and in `source`.

        The columns are feature, bin, start (of a numeric bin), is_unknown, trained and seen. The
        caller sums the rows of each bin.
        """

    def plan_prediction(
        self, context: ModelContext, rows: str, inputs: Sequence[Column] | None
    ) -> Query:
        """Return `row_id` and the `batch_columns` for `rows`. An omitted row gets NULLs.

        `inputs` lists the input columns of `rows`. If it is None, `rows` contains examples.
        """
        raise NotImplementedError

    def predict_in_single_scan(
        self, context: ModelContext, rows: str, inputs: Sequence[Column], kept: str
    ) -> Query | None:
        """Return the select list `kept` and the `batch_columns`, if one scan can compute them."""
        if not self.estimator.is_inline:
            return None
        expression = self.render_inline_prediction(context, inputs)
        return context.plan.render_query(
            "common/predict_inline", rows=rows, kept=kept, expression=expression
        )

    def render_inline_condition(self, context: ModelContext) -> str | None:
        return self.estimator.render_inline_condition(context)

    def render_inline_prediction(
        self, context: ModelContext, inputs: Sequence[Column] | None
    ) -> str:
        """Return the value of NAME_predict as an SQL expression of `inputs`.

        The `name` of each column in `inputs` can itself be an SQL expression.
        """
        return self.estimator.render_inline_prediction(context, inputs)

    def list_functions(self, signature: Signature) -> Sequence[Function]:
        """Return the stored functions, starting with NAME_predict."""
        functions = self.declare_functions(signature)
        if not self.encoder.accepts_json:
            return functions
        of_inputs = [each for each in functions if each.table_function.arguments is None]
        others = [each for each in functions if each not in of_inputs]
        as_json = [replace(each, takes_json=True) for each in of_inputs]
        return [*as_json, *others] if signature.is_wide else [*of_inputs, as_json[0], *others]

    @abstractmethod
    def declare_functions(self, signature: Signature) -> Sequence[Function]:
        """Return the functions of `list_functions`, without their variants that take JSON."""

    @abstractmethod
    def render_table_function(self, context: ModelContext, function: TableFunction) -> Query:
        """Return the query of a table function that `declare_functions` refers to."""


class RowTask(Task):
    """A task that predicts one value for each row. It implements the `Predictor` protocol."""

    encoder: RowEncoder
    prediction_type: str  # The prediction's SQL type, before any cast to the target's type.

    def plan_drift(self, context: ModelContext, source: Source) -> Query:
        return self.encoder.plan_drift(context, source, self)

    def attach_predictions(self, context: ModelContext, rows: Query) -> str:
        plan, statement = context.plan, "common/features/add_predictions"
        if self.estimator.is_inline:
            formula = self.render_example_prediction(context)
            predicted = plan.render_query(statement, rows=rows, formula=formula)
            return plan.materialize("predicted", predicted)
        numbered = number_rows(context, "to_predict", rows)
        predictions = self.plan_example_predictions(context, numbered)
        predicted = plan.render_query(
            statement, rows=numbered, formula=None, predictions=predictions
        )
        return plan.materialize("predicted", predicted)

    def render_example_prediction(self, context: ModelContext) -> str:
        """Return an example's prediction as an expression of the type `prediction_type`."""
        return self.estimator.render_inline_prediction(context, None)

    def plan_example_predictions(self, context: ModelContext, examples: str) -> Query:
        """Return the predictions for `examples`, with the SQL type `prediction_type`."""
        signature = replace(context.signature, returns=self.prediction_type)
        return self.plan_prediction(replace(context, signature=signature), examples, None)

    def select_prediction_drift(self, context: ModelContext, rows: str) -> Query:
        raise NotImplementedError

    def select_group_levels(self, context: ModelContext) -> str | None:
        return self.estimator.select_group_levels(context)


def number_rows(context: ModelContext, name: str, rows: Query | str) -> str:
    """Return a scratch table of `rows` with the additional column `row_id`."""
    plan = context.plan
    return plan.materialize(name, plan.render_query("common/number_rows", rows=rows))
