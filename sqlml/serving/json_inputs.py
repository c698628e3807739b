"""Reads a stored function's inputs from the members of one JSON object."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlml.core.columns import Column
from sqlml.engines.dialect import Dialect, ExpressionRenderer

PARSED_JSON_COLUMN = "_sqlml_parsed"  # The SQL column alias of the parsed JSON object.


@dataclass(frozen=True)
class JsonInputs:
    dialect: Dialect
    arguments: Sequence[Column]

    def render_key_check(self, json: str) -> str:
        """Return a condition that raises an error if `json` has a key that is not an argument."""
        keys = ", ".join(self.dialect.literal(argument.name) for argument in self.arguments)
        return f"sqlml._has_only_keys({json}, ARRAY[{keys}])"

    def render_parsed_json(self, json: str) -> str:
        return self.dialect.macros.parse_json(json, [argument.name for argument in self.arguments])

    def render_values(self, parsed_json: str) -> list[str]:
        """Render an expression per argument that extracts it from `parsed_json` and casts it."""
        return [
            self.dialect.render(
                "serving/parse_input",
                text=self.dialect.macros.get_json_text(parsed_json, argument.name, position),
                argument=argument,
            )
            for position, argument in enumerate(self.arguments, 1)
        ]

    def bind_values(self, json: str, render_expression: ExpressionRenderer) -> str:
        """Apply `render_expression` to the members of `json`, each of which is parsed only once."""
        bind_operands = self.dialect.bind_operands
        return bind_operands(
            [self.render_parsed_json(json)],
            lambda parsed: bind_operands(self.render_values(parsed[0]), render_expression),
        )
