"""Compiles a condition to an engine's SQL.

A condition is parsed and regenerated, and its text is never passed through. It therefore has the
same semantics on every engine, and can read only a model's inputs and score under any privileges.

    expression  = conjunction {OR conjunction}
    conjunction = negation {AND negation}
    negation    = NOT negation | comparison [IS [NOT] (NULL | TRUE | FALSE)]
    comparison  = sum [operator sum | [NOT] (IN (list) | BETWEEN sum AND sum | [I]LIKE sum)]
    sum         = product {(+ | -) product}
    product     = unary {(* | /) unary}
    unary       = (+ | -) unary | primary
    primary     = (expression) | literal | function(list) | [namespace.]column
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from sqlml.core.errors import UsageError
from sqlml.serving.business_rules.context import RuleContext
from sqlml.serving.business_rules.expressions import (
    Expression,
    ValueType,
    coerce_to_temporal,
    compile_number,
    get_exact_operands,
    unify_types,
)
from sqlml.serving.business_rules.functions import compile_call
from sqlml.serving.business_rules.tokens import Token, TokenStream

_MAX_DEPTH = 40
_UNDERFLOW_GUARD = 1e-130
_OPERATOR_ALIASES = {"!=": "<>", "==": "="}
_TEMPORAL_KEYWORDS = {
    "date": ValueType.DATE,
    "timestamp": ValueType.DATE,
    "time": ValueType.TIME,
    "interval": ValueType.INTERVAL,
}
_RESERVED_WORDS = ("and", "or", "not", "is", "in", "between", "like", "ilike")


def compile_condition(condition: str, context: RuleContext) -> str:
    tokens = TokenStream(condition)
    result = _Parser(tokens, context).parse_expression()
    if tokens.current.kind != "end":
        raise tokens.build_syntax_error("a comparison, AND, OR or the end")
    if result.type != ValueType.BOOLEAN:
        raise UsageError(
            f"The condition is not one boolean expression: {result.source} is {result.type}."
        )
    return result.sql


class _Parser:
    """A recursive descent parser that emits SQL for each production of the grammar."""

    def __init__(self, tokens: TokenStream, context: RuleContext) -> None:
        self._tokens = tokens
        self._context = context
        self._dialect = context.dialect
        self._depth = 0

    def parse_expression(self) -> Expression:
        with self._increase_depth():
            return self._parse_logical("OR", self._parse_conjunction)

    def _parse_conjunction(self) -> Expression:
        return self._parse_logical("AND", self._parse_negation)

    def _parse_logical(self, operator: str, parse_operand: Callable[[], Expression]) -> Expression:
        first, operands = self._tokens.current, [parse_operand()]
        while self._tokens.accept_token(operator.lower()):
            operands.append(parse_operand())
        if len(operands) == 1:
            return operands[0]
        checked = (operand.get_checked_sql(ValueType.BOOLEAN, operator) for operand in operands)
        return self._build_predicate(first, f" {operator} ".join(checked))

    def _parse_negation(self) -> Expression:
        first = self._tokens.current
        if not self._tokens.accept_token("not"):
            return self._parse_is_predicate()
        with self._increase_depth():
            operand = self._parse_negation().get_checked_sql(ValueType.BOOLEAN, "NOT")
        return self._build_predicate(first, f"NOT {operand}")

    def _parse_is_predicate(self) -> Expression:
        tokens = self._tokens
        first, operand = tokens.current, self._parse_comparison()
        if not tokens.accept_token("is"):
            return operand
        negation = "NOT " if tokens.accept_token("not") else ""
        value = tokens.expect_token("null", "true", "false").upper()
        expected = operand.type if value == "NULL" else ValueType.BOOLEAN
        sql = operand.get_checked_sql(expected, f"IS {value}")
        return self._build_predicate(first, f"{sql} IS {negation}{value}")

    def _parse_comparison(self) -> Expression:
        tokens = self._tokens
        first, left = tokens.current, self._parse_sum()
        if operator := tokens.accept_token("=", "<>", "<", "<=", ">", ">=", *_OPERATOR_ALIASES):
            operator = _OPERATOR_ALIASES.get(operator, operator)
            [pair] = self._pair_operands(left, [self._parse_sum()], operator in ("=", "<>"))
            return self._build_predicate(first, f" {operator} ".join(pair))
        negation = "NOT " if tokens.accept_token("not") else ""
        read_keyword = tokens.expect_token if negation else tokens.accept_token
        match read_keyword("in", "between", "like", "ilike"):
            case None:
                return left
            case "in":
                sql = self._parse_in_list(left)
            case "between":
                sql = self._parse_bounds(left)
            case keyword:
                sql = self._parse_pattern(left, ignores_case=keyword == "ilike")
        return self._build_predicate(first, f"{negation}({sql})")

    def _parse_in_list(self, left: Expression) -> str:
        """Return the IN predicate, with separate lists for exact numbers and for doubles."""
        self._tokens.expect_token("(")
        lists: dict[str, list[str]] = {}
        for left_sql, item in self._pair_operands(left, self._parse_list(), is_equality=True):
            lists.setdefault(left_sql, []).append(item)
        return " OR ".join(f"{sql} IN ({', '.join(items)})" for sql, items in lists.items())

    def _parse_bounds(self, left: Expression) -> str:
        """Return the BETWEEN predicate, or two comparisons if only one bound is exact."""
        lower_bound = self._parse_sum()
        self._tokens.expect_token("and")
        bounds = [lower_bound, self._parse_sum()]
        lower, upper = self._pair_operands(left, bounds, is_equality=False)
        if lower[0] == upper[0]:
            return f"{lower[0]} BETWEEN {lower[1]} AND {upper[1]}"
        return f"{' >= '.join(lower)} AND {' <= '.join(upper)}"

    def _parse_pattern(self, left: Expression, ignores_case: bool) -> str:
        pattern = self._parse_sum()
        operands = [each.get_checked_sql(ValueType.TEXT, "LIKE") for each in (left, pattern)]
        if left.category:
            column = left.category.argument
            ignores_case = ignores_case or column.ignores_case
            operands[1] = self._dialect.render(
                "business_rules/fold_pattern", pattern=operands[1], column=column
            )
        self._context.record_pattern(left, pattern, ignores_case)
        if ignores_case:
            operands = [self._dialect.macros.lower_nfc(operand) for operand in operands]
        return f"{' LIKE '.join(operands)} ESCAPE ''"

    def _pair_operands(
        self, left: Expression, others: Sequence[Expression], is_equality: bool
    ) -> list[list[str]]:
        """Return the two SQL operands that compare `left` with each of `others`.

        A pair uses `exact_sql` if both of its operands have one, regardless of the other pairs.
        """
        left, *others = unify_types(self._dialect, [left, *others])
        for other in others:
            self._context.validate_comparison(left, other, is_equality)
            self._context.validate_comparison(other, left, is_equality)
        if is_equality:
            left, *others = self._context.convert_to_levels([left, *others])
        return [get_exact_operands([left, other]) or [left.sql, other.sql] for other in others]

    def _parse_sum(self) -> Expression:
        return self._parse_arithmetic(("+", "-"), self._parse_product)

    def _parse_product(self) -> Expression:
        return self._parse_arithmetic(("*", "/"), self._parse_unary)

    def _parse_arithmetic(
        self, operators: Sequence[str], parse_operand: Callable[[], Expression]
    ) -> Expression:
        first, result, outer_depth = self._tokens.current, parse_operand(), self._depth
        while operator := self._tokens.accept_token(*operators):
            with self._increase_depth():
                sql, exact_sql = self._compile_arithmetic(result, operator, parse_operand())
            result = self._build_number(first, sql, exact_sql)
            self._depth += 1  # Each chained operator adds one level to the expression tree.
        self._depth = outer_depth
        return result

    def _compile_arithmetic(
        self, left: Expression, operator: str, right: Expression
    ) -> tuple[str, str | None]:
        """Compile a binary operation to (double SQL, arbitrary-precision SQL or None)."""
        left_sql, right_sql = (
            operand.get_checked_sql(ValueType.NUMBER, operator) for operand in (left, right)
        )
        if operator == "*":
            return f"{self._guard_underflow(left_sql)} * {self._guard_underflow(right_sql)}", None
        if operator == "/":
            dividend = left_sql if right.is_probability else self._guard_underflow(left_sql)
            # nullif makes x / 0 NULL. It would be an error on PostgreSQL and infinity on DuckDB.
            return f"{dividend} / nullif({right_sql}, 0)", None
        if exact_operands := get_exact_operands([left, right]):
            exact = f"({exact_operands[0]} {operator} {exact_operands[1]})"
            return self._dialect.render_engine_template("cast_exact_to_double", exact=exact), exact
        return f"{left_sql} {operator} {right_sql}", None

    def _guard_underflow(self, number: str) -> str:
        """Flush `number` to 0 below about 1e-146, because underflow is an error on PostgreSQL."""
        guard = self._dialect.literal(_UNDERFLOW_GUARD)
        return f"({number} + {guard} - {guard})"

    def _parse_unary(self) -> Expression:
        first = self._tokens.current
        sign = self._tokens.accept_token("-", "+") or ""
        if not sign or self._tokens.current.kind == "number":
            return replace(self._parse_primary(sign), source=self._tokens.get_source_since(first))
        with self._increase_depth():
            operand = self._parse_unary()
        sql = sign + operand.get_checked_sql(ValueType.NUMBER, sign)
        exact_sql = operand.exact_sql and f"({sign.strip('+')}{operand.exact_sql})"
        return self._build_number(first, sql, exact_sql)

    def _parse_primary(self, sign: str = "") -> Expression:
        tokens, dialect = self._tokens, self._dialect
        if tokens.accept_token("("):
            expression = self.parse_expression()
            tokens.expect_token(")")
            return expression
        if tokens.current.kind in ("symbol", "end") or tokens.current.key in _RESERVED_WORDS:
            raise tokens.build_syntax_error("a column or a value")
        token = tokens.consume_token()
        if token.kind == "number":
            return compile_number(dialect, sign + token.text)
        if token.kind == "string":
            sql = dialect.as_text(dialect.literal(token.value))
            return Expression(f"({sql})", ValueType.TEXT, constant=token.value)
        return self._parse_identifier(token)

    def _parse_identifier(self, token: Token) -> Expression:
        """Parse the keyword literal, function call or column that starts with `token`."""
        tokens = self._tokens
        if token.key in ("true", "false"):
            return Expression(token.key, ValueType.BOOLEAN, constant=token.key == "true")
        if token.key == "null":
            raise UsageError("NULL cannot be an operand. To test for it, write IS NULL.")
        if token.key in _TEMPORAL_KEYWORDS and tokens.current.kind == "string":
            type = _TEMPORAL_KEYWORDS[token.key]
            return coerce_to_temporal(self._dialect, self._parse_primary(), type)
        if tokens.accept_token("("):
            arguments = [] if tokens.accept_token(")") else self._parse_list()
            return compile_call(token.key, arguments, self._context)
        if not tokens.accept_token("."):
            return self._context.resolve_column(token.value)
        if tokens.current.kind not in ("identifier", "quoted_identifier"):
            raise tokens.build_syntax_error("a column")
        return self._context.resolve_column(tokens.consume_token().value, token.value.lower())

    def _parse_list(self) -> list[Expression]:
        """Parse comma-separated expressions and the closing parenthesis."""
        items = [self.parse_expression()]
        while self._tokens.expect_token(",", ")") == ",":
            items.append(self.parse_expression())
        return items

    def _build_predicate(self, first: Token, sql: str) -> Expression:
        return Expression(f"({sql})", ValueType.BOOLEAN, self._tokens.get_source_since(first))

    def _build_number(self, first: Token, sql: str, exact_sql: str | None) -> Expression:
        source = self._tokens.get_source_since(first)
        return Expression(f"({sql})", ValueType.NUMBER, source, exact_sql=exact_sql)

    @contextmanager
    def _increase_depth(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise UsageError(f"The condition nests more than {_MAX_DEPTH} operations.")
        yield
        self._depth -= 1
