"""Renders a model's stored functions on PostgreSQL.

PostgreSQL does not lock a function that a statement has resolved, and a replaced function takes
effect immediately while rows follow the caller's snapshot. So the functions of any version must
return a correct result under any snapshot.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlml.algorithms.functions import PLACE, Function, TableFunction
from sqlml.core.columns import Column
from sqlml.core.signature import Signature
from sqlml.engines.dialect import Dialect
from sqlml.engines.templates import render_dynamic_choice
from sqlml.registry.definitions import Definition
from sqlml.serving.business_rules.query import render_decision_query
from sqlml.serving.business_rules.rules import RuleList
from sqlml.serving.function_builder import FunctionBuilder, list_table_functions
from sqlml.serving.json_inputs import PARSED_JSON_COLUMN

# The suffixes of the internal functions that serve an inline expression.
_INLINE_SUFFIXES = ("formula", "checked", "bound")
# Every tabular model has this table function, so NAME_predict stays valid across algorithms.
_PREDICTION_SUFFIX = "prediction"
_VERSION_VARIABLE = "_sqlml_version_id"


@dataclass(frozen=True)
class _Declaration:
    """A function's signature, which CREATE OR REPLACE cannot change, and required privilege."""

    name: str
    parameters: Sequence[tuple[str, str]]
    columns: Sequence[tuple[str, str]]
    needs_inspect: bool


class PostgresFunctionBuilder(FunctionBuilder):
    def __init__(self, dialect: Dialect, definition: Definition) -> None:
        super().__init__(dialect, definition)
        if self._is_tabular:
            prediction = Column("prediction", _normalize_type(definition.signature.returns))
            table_function = TableFunction(_PREDICTION_SUFFIX, (prediction, PLACE))
            self.functions = [
                each
                if each.returns_table
                else replace(each, table_function=table_function, renamed={})
                for each in self.functions
            ]

    def create_functions(
        self, definitions: Mapping[int, Definition], version_id: int
    ) -> Iterator[str]:
        yield from self.create_table_functions(definitions, version_id)
        yield from self.install_inline_expression(str(version_id))
        yield from self._create_public_functions(self.functions)
        yield self._secure_functions()

    def create_decide_function(self, score: Function, rules: RuleList) -> Iterator[str]:
        # NAME_decide calls the table function by name, so it stays valid after a promotion.
        values = self._render_parameter_references(self._list_parameters(score.table_function))
        score_rows = self._render_call(score.table_function.name, values)
        yield self._render_table_function(
            "create_decide_function",
            self.rule_functions[0].table_function,
            query=render_decision_query(self._dialect, self._definition, rules, score_rows),
            rules_version=rules.version,
        )
        yield from self._create_public_functions(self.rule_functions)
        yield self._secure_functions()

    def drop_functions(self, functions: Sequence[Function]) -> Iterator[str]:
        render = self._dialect.render_engine_template
        yield render("rename_obsolete_functions", model=self._model, functions=[])
        for function, parameters in self._list_overloads(functions):
            yield render("drop_function", name=function.name(self._model), parameters=parameters)
        for table_function in list_table_functions(functions):
            name = self._get_internal_name(table_function.name)
            parameters = self._list_parameters(table_function)
            yield render("drop_function", name=name, parameters=parameters)
        if self._is_tabular and self.functions[0] in functions:
            parameters = self._list_parameters(self.functions[0].table_function)
            yield render("drop_inline_expression", model=self._model, parameters=parameters)

    def create_table_functions(
        self, definitions: Mapping[int, Definition], version_id: int
    ) -> Iterator[str]:
        """Yield table functions that serve each of `definitions` that has compatible types.

        A procedure can change the live version, so the functions read its id on each call.
        """
        builders = {
            number: PostgresFunctionBuilder(self._dialect, definition)
            for number, definition in definitions.items()
            if _accepts_same_calls(self._signature, definition.signature)
        }
        for table_function in list_table_functions(self.functions):
            branches: dict[str, list[int]] = {}
            for number, builder in builders.items():
                if table_function in list_table_functions(builder.functions):
                    branches.setdefault(builder._render_branch(table_function), []).append(number)
            yield self._render_table_function(
                "create_table_function",
                table_function,
                branches=branches,
                version_variable=_VERSION_VARIABLE,
                installed_version_id=version_id,
            )

    def install_inline_expression(self, version_id: str) -> Iterator[str]:
        """Yield the statement that makes a tabular model's NAME_predict serve `version_id`."""
        if not self._is_tabular:
            return
        predict, signature = self.functions[0], self._signature
        parameters = self._list_parameters(predict.table_function)
        values = self._render_parameter_references(parameters)
        fallback = self._select_result(
            predict, self._render_call(predict.table_function.name, values)
        )
        expression = f"({fallback})"
        if condition := self._render_inline_condition(version_id):
            render_prediction = partial(self._render_inline_prediction, version_id=version_id)
            if signature.is_wide:
                prediction = self._json.bind_values(values[0], render_prediction)
            else:
                prediction = render_prediction(values)
            expression = render_dynamic_choice(condition, prediction, expression)
        formats_inputs = self._definition.task.encoder.is_session_dependent(signature)
        yield self._dialect.render_engine_template(
            "install_inline_expression",
            model=self._model,
            version_id=version_id,
            parameters=parameters,
            result_type=predict.columns[0].type,
            expression=expression,
            fallback_query=fallback,
            has_constants=condition or "false",
            formats_values=formats_inputs or signature.prediction.is_time,
        )

    def can_replace(self, old: PostgresFunctionBuilder) -> bool:
        """Return whether these functions can serve in-progress calls to the functions of `old`."""
        has_same_layout = self._is_tabular == old._is_tabular
        return has_same_layout and _accepts_same_calls(self._signature, old._signature)

    def rename_obsolete_functions(self, old: PostgresFunctionBuilder) -> str:
        """Return the statement that renames the functions of `old` whose declarations change.

        In-progress calls still use the renamed functions. The next replacement drops them.
        """
        declarations = self._list_declarations()
        changed = [each for each in old._list_declarations() if each not in declarations]
        return self._dialect.render_engine_template(
            "rename_obsolete_functions", model=self._model, functions=changed
        )

    def _secure_functions(self) -> str:
        """Return the statement that records the functions for grants, and sets their privileges."""
        needs_inspect = dict.fromkeys(map(self._get_internal_name, _INLINE_SUFFIXES), False)
        for function in [*self.functions, *self.rule_functions]:
            for name in (
                function.name(self._model),
                self._get_internal_name(function.table_function.name),
            ):
                needs_inspect[name] = function.table_function.returns_training_rows
        return self._dialect.render_engine_template(
            "secure_functions",
            model=self._model,
            names=list(needs_inspect),
            inspect_names=[name for name in needs_inspect if needs_inspect[name]],
        )

    def _list_declarations(self) -> list[_Declaration]:
        functions = [*self.functions, *self.rule_functions]
        internal = [
            (self._get_internal_name(each.name), self._list_parameters(each), each.columns, each)
            for each in list_table_functions(functions)
        ]
        public = [
            (function.name(self._model), parameters, function.columns, function.table_function)
            for function, parameters in self._list_overloads(functions)
        ]
        return [
            _Declaration(
                name,
                [(parameter.name, _normalize_type(parameter.type)) for parameter in parameters],
                [(column.name, _normalize_type(column.type)) for column in columns],
                table_function.returns_training_rows,
            )
            for name, parameters, columns, table_function in [*internal, *public]
        ]

    def _render_branch(self, table_function: TableFunction) -> str:
        """Return the query that `table_function` runs while this definition is live."""
        if table_function.name != _PREDICTION_SUFFIX:
            return self._render_query(table_function, _VERSION_VARIABLE)
        predict = self._definition.functions[0]
        query = self._render_query(predict.table_function, _VERSION_VARIABLE)
        column = predict.renamed["prediction"]
        return f"(SELECT {column} AS prediction, place FROM {query} AS ranked WHERE place = 1)"

    def _render_table_function(
        self, statement: str, table_function: TableFunction, **arguments: object
    ) -> str:
        parameters, parsed_json = self._list_parameters(table_function), None
        inputs = self._render_parameter_references(parameters)
        if table_function.signature(self._signature).is_wide:
            parsed_json = self._json.render_parsed_json(inputs[0])
            inputs = self._json.render_values(PARSED_JSON_COLUMN)
        return self._dialect.render_engine_template(
            statement,
            model=self._model,
            name=self._get_internal_name(table_function.name),
            parameters=parameters,
            columns=table_function.columns,
            inputs=inputs,
            parsed_json=parsed_json,
            **arguments,
        )

    def _create_public_functions(self, functions: Sequence[Function]) -> Iterator[str]:
        for function, parameters in self._list_overloads(functions):
            values, key_check = self._render_parameter_references(parameters), None
            if function.takes_json:
                json = f"CAST({values[0]} AS {self._dialect.json_types[0]})"
                key_check = self._json.render_key_check(json)
                values = [json] if self._signature.is_wide else self._json.render_values(json)
            if function.returns_table or not self._is_tabular:
                call = self._render_call(function.table_function.name, values)
                body = self._select_result(function, call, key_check)
            else:
                call = self._render_call("formula", values)
                body = f"CASE WHEN {key_check} THEN {call} END" if key_check else call
            yield self._dialect.render_engine_template(
                "create_public_function",
                name=function.name(self._model),
                parameters=parameters,
                function=function,
                body=body,
            )

    def _list_parameters(self, table_function: TableFunction) -> list[Column]:
        """Return one parameter per input, or one JSON parameter if `signature.is_wide`."""
        signature = table_function.signature(self._signature)
        input_types = [argument.type for argument in signature.arguments]
        types = self._dialect.json_types[:1] if signature.is_wide else input_types
        return [Column(f"_sqlml_input_{position}", type) for position, type in enumerate(types, 1)]

    def _render_call(self, suffix: str, values: Sequence[str]) -> str:
        return f"sqlml.{self._get_internal_name(suffix)}({', '.join(values)})"


def _accepts_same_calls(first: Signature, second: Signature) -> bool:
    """Return whether the signatures `first` and `second` are call-compatible for NAME_predict."""
    if _list_types(first) != _list_types(second):
        return False
    first_names, second_names = ([c.name for c in each.arguments] for each in (first, second))
    if first.is_wide:
        return first_names == second_names
    # Reject reordered parameters, which would bind named arguments to the wrong inputs.
    name_pairs = zip(first_names, second_names, strict=True)
    return all(old == new or new not in first_names for old, new in name_pairs)


def _list_types(signature: Signature) -> list[str]:
    return [_normalize_type(each.type) for each in (*signature.arguments, signature.prediction)]


def _normalize_type(type: str) -> str:
    """Convert a built-in type to upper case. A schema-qualified type is case-sensitive."""
    return type if "." in type else type.upper()
