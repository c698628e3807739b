"""Renders a model's stored functions as DuckDB macros.

sql/engines/duckdb/functions.sql explains the marker types, by which a macro finds its database.
A copy of a file shares its markers only until either file's model changes.
"""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

from sqlml.algorithms.functions import Function, TableFunction
from sqlml.core.columns import Column
from sqlml.engines.dialect import Dialect
from sqlml.engines.duckdb import macro_rewriting
from sqlml.engines.templates import RewrittenStatement, render_dynamic_choice
from sqlml.registry.definitions import Definition
from sqlml.serving.business_rules.query import render_decision_query
from sqlml.serving.business_rules.rules import RuleList
from sqlml.serving.function_builder import FunctionBuilder, list_table_functions
from sqlml.serving.json_inputs import PARSED_JSON_COLUMN

# The rules change independently of the other functions, so each group has its own marker.
_MODEL_GROUP, _RULES_GROUP = "model", "rules"


class DuckDBFunctionBuilder(FunctionBuilder):
    def create_functions(
        self, definitions: Mapping[int, Definition], version_id: int
    ) -> Iterator[str]:
        marker = self._generate_marker(_MODEL_GROUP)
        yield self._replace_marker(_MODEL_GROUP, marker)
        for table_function in list_table_functions(self.functions):
            query = self._render_query(table_function, str(version_id))
            yield self._create_table_function(table_function, query)
        for function, parameters in self._list_overloads(self.functions):
            yield self._create_public_function(function, parameters, marker, str(version_id))

    def create_decide_function(self, score: Function, rules: RuleList) -> Iterator[str]:
        # The marker type also identifies the live version, so call this after each promotion.
        marker = self._generate_marker(_RULES_GROUP)
        yield self._replace_marker(_RULES_GROUP, marker)
        score_rows = self._dialect.render_engine_template(
            "call_from_table_function",
            name=self._get_internal_name(score.table_function.name),
            schema_parameter=macro_rewriting.SCHEMA_PARAMETER,
            marker=marker,
        )
        query = render_decision_query(self._dialect, self._definition, rules, score_rows)
        [(decide, parameters)] = self._list_overloads(self.rule_functions)
        yield self._create_table_function(decide.table_function, f"(\n{query}\n)")
        yield self._create_public_function(decide, parameters, marker, version_id="")
        yield self._dialect.render_engine_template(
            "set_rules_version", model=self._model, rules_version=rules.version
        )

    def drop_functions(self, functions: Sequence[Function]) -> Iterator[str]:
        render_drop = partial(self._dialect.render_engine_template, "drop_function")
        for function in functions:
            yield render_drop(name=function.name(self._model), returns_table=function.returns_table)
        for table_function in list_table_functions(functions):
            yield render_drop(name=self._get_internal_name(table_function.name), returns_table=True)
        yield self._replace_marker(_RULES_GROUP, None)
        if self.functions[0] in functions:
            yield self._replace_marker(_MODEL_GROUP, None)

    def _generate_marker(self, group: str) -> str:
        return f"{self._get_internal_name(group)}_{secrets.token_hex(8)}"

    def _replace_marker(self, group: str, marker: str | None) -> str:
        return self._dialect.render_engine_template(
            "replace_marker_type", prefix=self._get_internal_name(group), name=marker
        )

    def _create_table_function(self, table_function: TableFunction, query: str) -> str:
        statement = self._dialect.render_engine_template(
            "create_table_function",
            name=self._get_internal_name(table_function.name),
            schema_parameter=macro_rewriting.SCHEMA_PARAMETER,
            columns=table_function.columns,
            query=query,
        )

        def rewrite_statement(sql: str) -> str:
            header, separator, body = sql.partition(" AS TABLE")
            return header + separator + macro_rewriting.qualify_tables(self._rewrite_body(body))

        return RewrittenStatement(statement, rewrite_statement)

    def _create_public_function(
        self, function: Function, parameters: Sequence[Column], marker: str, version_id: str
    ) -> str:
        # Substitute user parameter names last, so that no template parses them as patterns.
        placeholders = [f"_sqlml_input_{position}" for position in range(1, len(parameters) + 1)]
        values = [f"CAST({placeholders[0]} AS JSON)"] if function.takes_json else placeholders
        body = self._select_from_table_function(function, parameters, values, marker)
        can_be_inline = self._is_tabular and not function.returns_table
        if can_be_inline and (condition := self._render_inline_condition(version_id)):
            body = render_dynamic_choice(
                condition, self._render_inline_body(function, values, version_id), body
            )
        statement = self._dialect.render_engine_template(
            "create_public_function",
            name=function.name(self._model),
            parameters=placeholders,
            function=function,
            body=body,
        )
        names = dict(zip(placeholders, self._render_parameter_references(parameters), strict=True))
        return RewrittenStatement(
            statement, lambda sql: macro_rewriting.substitute_names(self._rewrite_body(sql), names)
        )

    def _render_inline_body(
        self, function: Function, values: Sequence[str], version_id: str
    ) -> str:
        render_prediction = partial(self._render_inline_prediction, version_id=version_id)
        if not function.takes_json:
            return render_prediction(values)
        prediction = self._json.bind_values(values[0], render_prediction)
        return f"CASE WHEN {self._json.render_key_check(values[0])} THEN {prediction} END"

    def _select_from_table_function(
        self, function: Function, parameters: Sequence[Column], values: Sequence[str], marker: str
    ) -> str:
        call = self._dialect.render_engine_template(
            "call_from_public_function",
            name=self._get_internal_name(function.table_function.name),
            first_parameter=values[0],
            marker=marker,
        )
        inputs, parsed_json, key_check = values, None, None
        if function.takes_json:
            inputs = self._json.render_values(PARSED_JSON_COLUMN)
            parsed_json = self._json.render_parsed_json(values[0])
            key_check = self._json.render_key_check(values[0])
        return self._dialect.render_engine_template(
            "select_with_inputs",
            parameter_names=[parameter.name.lower() for parameter in parameters],
            values=values,
            arguments=function.table_function.signature(self._signature).arguments,
            inputs=inputs,
            parsed_json=parsed_json,
            query=self._select_result(function, call, key_check),
        )

    def _rewrite_body(self, sql: str) -> str:
        """Make a macro's body independent of the caller's current database and sort settings."""
        inlined = macro_rewriting.inline_macros(sql, _get_shared_macros(self._dialect))
        return macro_rewriting.add_sort_directions(inlined)


@cache
def _get_shared_macros(dialect: Dialect) -> dict[str, macro_rewriting.ScalarMacro]:
    from sqlml.schema.shared_code import render_routines

    return macro_rewriting.parse_scalar_macros(";".join(render_routines(dialect)))
