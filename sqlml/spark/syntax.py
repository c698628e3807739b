"""Parses a plan's statement, and renders it for Spark or for DuckDB.

SQLGlot's translations of functions are disabled: they are approximate, and a model must be equal
on every engine. The macros of sql/engines/spark/functions.sql replace them.
"""

import re
from functools import cache
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.dialects.spark import Spark
from sqlglot.generators.duckdb import DuckDBGenerator
from sqlglot.generators.spark import SparkGenerator
from sqlglot.parsers.duckdb import DuckDBParser

from sqlml.core.text import characters, folding
from sqlml.engines import templates
from sqlml.engines.duckdb.dialect import DUCKDB
from sqlml.spark import normalization, rewrites

_SPECIAL_SYNTAX_FUNCTIONS = ("CAST", "TRY_CAST", "STRING_AGG", "EXTRACT")
_RANKING_FUNCTIONS = ("row_number", "rank", "dense_rank")


class _PlanDialect(DuckDB):
    INDEX_OFFSET = 0  # SQLGlot does not adjust array subscripts at offset 0.

    class Parser(DuckDBParser):
        FUNCTIONS: ClassVar[dict[str, Any]] = {"ARRAY": DuckDBParser.FUNCTIONS["ARRAY"]}
        FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
            name: DuckDBParser.FUNCTION_PARSERS[name] for name in _SPECIAL_SYNTAX_FUNCTIONS
        }

    class Generator(DuckDBGenerator):
        pass


class _SparkGenerator(SparkGenerator):
    TRANSFORMS: ClassVar[dict[Any, Any]] = {
        node_type: transform
        for node_type, transform in SparkGenerator.TRANSFORMS.items()
        if node_type not in (exp.Select, exp.Unnest, exp.Table, exp.ArrayContainedBy)
    }
    EXPRESSIONS_WITHOUT_NESTED_CTES: ClassVar[set[Any]] = set()

    def anonymous_sql(self, expression: exp.Anonymous) -> str:
        arguments = expression.expressions
        if arguments and isinstance(order := arguments[-1], exp.Order):
            return self._render_ordered_aggregate(expression.name.lower(), order)
        macro = getattr(_load_function_macros(), expression.name.lower(), None)
        if macro is None:
            return super().anonymous_sql(expression)
        if expression.name.lower().startswith("regexp_"):
            _translate_regex(*arguments[1:3])
        return str(macro(*map(self.sql, arguments)))

    def bracket_sql(self, expression: exp.Bracket) -> str:
        array, [index] = self.sql(expression, "this"), expression.expressions
        if not isinstance(index, exp.Slice):
            return str(_load_function_macros().get_element(array, self.sql(index)))
        return str(
            _load_function_macros().slice_array(
                array, self.sql(index, "this"), self.sql(index, "expression")
            )
        )

    def cast_sql(self, expression: exp.Cast, safe_prefix: str | None = None) -> str:
        if expression.this.is_string and expression.to.is_type("array"):
            elements = exp.Literal.string(expression.name.strip("[]"))
            return f"CAST(split({self.sql(elements)}, ',') AS {self.sql(expression.to)})"
        return super().cast_sql(expression, safe_prefix)

    def extract_sql(self, expression: exp.Extract) -> str:
        unit = self.sql(exp.Literal.string(expression.name.lower()))
        return str(_load_function_macros().date_part(unit, self.sql(expression, "expression")))

    def limit_sql(self, expression: exp.Limit, top: bool = False) -> str:
        return f" LIMIT int({self.sql(expression, 'expression')})"

    def div_sql(self, expression: exp.Div) -> str:
        # Cast to double, because Spark's decimal division can round to six decimal places.
        return f"double({self.sql(expression, 'this')}) / {self.sql(expression, 'expression')}"

    def arraycontainedby_sql(self, expression: exp.ArrayContainedBy) -> str:
        return str(
            _load_function_macros().is_subset(self.sql(expression.left), self.sql(expression.right))
        )

    def window_sql(self, expression: exp.Window) -> str:
        window = super().window_sql(expression)
        # Spark's ranking functions return INTEGER, which can overflow in arithmetic.
        return f"bigint({window})" if expression.this.name.lower() in _RANKING_FUNCTIONS else window

    def _render_ordered_aggregate(self, name: str, order: exp.Order) -> str:
        if name not in ("array_agg", "list"):
            raise NotImplementedError(f"The aggregate {name} is not supported with ORDER BY.")
        if isinstance(order.this, exp.Distinct):
            return f"sort_array(collect_set({self.expressions(order.this)}))"
        keys = [
            f"{'-' * bool(key.args.get('desc'))}({self.sql(key.this)})" for key in order.expressions
        ]
        return str(_load_function_macros().collect_ordered(self.sql(order.this), keys))


def parse_statement(sql: str) -> exp.Expr:
    [statement] = _PlanDialect().parse(sql)
    assert statement is not None
    return statement


def render_duckdb_sql(node: exp.Expr) -> str:
    return node.sql(_PlanDialect, comments=False)


def render_spark_sql(node: exp.Expr) -> str:
    generator = _SparkGenerator(dialect=Spark, comments=False, normalize_functions=False)
    return generator.generate(rewrites.rewrite_query_for_spark(node.copy()), copy=False)


def render_plain_text_macros() -> str:
    """Render the DuckDB macros that the local database needs to tokenize text."""
    return DUCKDB.render("common/text/create_tokenizers", characters=characters, folding=folding)


@cache
def _load_function_macros() -> Any:
    return templates.load_macros(
        DUCKDB,
        "engines/spark/functions.sql",
        normalization=normalization,
        folding=folding,
        render_plain_text=_render_plain_text,
    )


def _render_plain_text(tokenizer: int, text: str) -> str:
    """Inline a tokenizer's routine, because sqlml stores no functions on Spark."""
    return _translate_tokenizer(tokenizer).replace("_sqlml_text", text)


@cache
def _translate_tokenizer(tokenizer: int) -> str:
    render_body = templates.load_macros(DUCKDB, "common/text/tokenizers.sql").normalize_text
    body = render_body(tokenizer, "_sqlml_text", "fold_text(_sqlml_text)", characters)
    return render_spark_sql(parse_statement(body))


def _translate_regex(pattern: exp.Expr, replacement: exp.Expr | None = None) -> None:
    """Adapt a regex to Java, where $ also matches before a final newline and \\v is a class."""
    pattern.set("this", re.sub(r"\$(?=[|)]|\Z)", r"\\z", pattern.name).replace(r"\v", r"\x0B"))
    if replacement is not None:
        replacement.set("this", re.sub(r"\\(\d)", r"$\1", replacement.name))
