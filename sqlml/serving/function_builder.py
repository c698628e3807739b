"""The engine-independent part of rendering a model's stored functions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sqlml.algorithms.functions import Function, TableFunction
from sqlml.core.columns import Column
from sqlml.engines.dialect import Dialect
from sqlml.plans.context import ModelContext
from sqlml.plans.plan import Plan
from sqlml.registry.definitions import Definition
from sqlml.serving.business_rules.query import declare_decide_function, find_score_function
from sqlml.serving.business_rules.rules import RuleList
from sqlml.serving.json_inputs import JsonInputs


def list_table_functions(functions: Sequence[Function]) -> list[TableFunction]:
    """Return the distinct table functions that `functions` call."""
    return list(dict.fromkeys(function.table_function for function in functions))


class FunctionBuilder(ABC):
    """Renders the DDL of one definition's stored functions.

    A public function has the user's parameter names. It delegates to an internal table function,
    so that those names cannot shadow the columns of the model's query.

    Attributes:
        functions: The public functions, starting with NAME_predict and without NAME_decide.
        rule_functions: NAME_decide, if the model supports rules. It requires live rules.
    """

    def __init__(self, dialect: Dialect, definition: Definition) -> None:
        self._dialect = dialect
        self._definition = definition
        self._model = definition.model
        self._signature = definition.signature
        self._json = JsonInputs(dialect, definition.signature.arguments)
        self.functions = definition.functions
        score = find_score_function(definition)
        self.rule_functions = [declare_decide_function(score)] if score else []
        # All tabular models share one function structure, so that one can replace another.
        self._is_tabular = any(function.takes_json for function in self.functions)

    @abstractmethod
    def create_functions(
        self, definitions: Mapping[int, Definition], version_id: int
    ) -> Iterator[str]:
        """Yield the statements that create or replace `functions`."""

    @abstractmethod
    def create_decide_function(self, score: Function, rules: RuleList) -> Iterator[str]:
        """Yield the statements that make NAME_decide apply `rules` to the result of `score`."""

    @abstractmethod
    def drop_functions(self, functions: Sequence[Function]) -> Iterator[str]:
        """Yield the statements that drop `functions` and their internal objects."""

    def _render_inline_condition(self, version_id: str) -> str | None:
        return self._definition.task.render_inline_condition(self._create_context(version_id))

    def _render_inline_prediction(self, values: Sequence[str], version_id: str) -> str:
        inputs = [
            replace(argument, name=f"CAST({value} AS {argument.type})")
            for value, argument in zip(values, self._signature.arguments, strict=True)
        ]
        context = self._create_context(version_id)
        return self._definition.task.render_inline_prediction(context, inputs)

    def _render_query(self, table_function: TableFunction, version_id: str) -> str:
        context = self._create_context(version_id)
        return str(self._definition.task.render_table_function(context, table_function))

    def _select_result(self, function: Function, call: str, condition: str | None = None) -> str:
        return self._dialect.render(
            "serving/select_function_result", function=function, call=call, condition=condition
        )

    def _list_overloads(
        self, functions: Sequence[Function]
    ) -> Iterator[tuple[Function, Sequence[Column]]]:
        """Yield each function with its parameters, once for each JSON type if it takes JSON."""
        for function in functions:
            if function.takes_json:
                for type in self._dialect.json_types:
                    yield function, [Column("features", type)]
            else:
                yield function, function.table_function.signature(self._signature).arguments

    def _render_parameter_references(self, parameters: Sequence[Column]) -> list[str]:
        return [
            self._dialect.macros.render_parameter(position, parameter.name)
            for position, parameter in enumerate(parameters, 1)
        ]

    def _get_internal_name(self, suffix: str) -> str:
        return f"_{self._model}__{suffix}"

    def _create_context(self, version_id: str) -> ModelContext:
        return self._definition.create_context(Plan(self._dialect, self._model), version_id)
