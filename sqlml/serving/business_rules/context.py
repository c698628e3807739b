"""Resolves the columns, labels and levels that a model's conditions refer to."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal

from sqlml.algorithms.functions import VERSION, Function
from sqlml.core.columns import Column, find_columns
from sqlml.core.errors import UsageError, suggest_name
from sqlml.engines.dialect import Dialect
from sqlml.preprocessing.feature import Feature
from sqlml.preprocessing.text.options import TextOptions
from sqlml.serving.business_rules.expressions import (
    Expression,
    ValueType,
    compile_column,
    get_value_type,
    parse_utc_timestamp,
)
from sqlml.serving.business_rules.phrases import build_search_string
from sqlml.serving.business_rules.references import (
    LABELS,
    Domain,
    Reference,
    get_collation_key,
    normalize_level,
    validate_level,
)

LATEST_TOKENIZER = TextOptions.tokenizer
_MAX_SAFE_INTEGER = 2**53 - 1  # Above this, distinct integers can round to the same double.
_LABEL_PARSERS: dict[ValueType, Callable[[str], object]] = {
    ValueType.NUMBER: Decimal,
    ValueType.DATE: parse_utc_timestamp,
}


@dataclass
class RuleContext:
    """The symbol table for a model's conditions: its inputs and the columns of its score."""

    dialect: Dialect
    inputs: Sequence[Column]
    score: Function
    categories: Mapping[Domain, Feature] = field(default_factory=dict)
    tokenizer: int = LATEST_TOKENIZER
    labels: Sequence[str] = ()  # If empty, label constants are not validated.
    # If `levels` is None, constants compared with categorical inputs are not validated.
    levels: Mapping[Domain, Sequence[str | None]] | None = None
    # Compilation records the 1-based positions of the inputs that mentions() searches, the
    # arguments of probability_of(), and the labels and levels that the conditions compare with.
    searched_inputs: set[int] = field(default_factory=set)
    probability_labels: list[str] = field(default_factory=list)
    references: list[Reference] = field(default_factory=list)

    def resolve_column(self, name: str, namespace: str | None = None) -> Expression:
        """Return the column `name` of `namespace`: "input", "score" or None for both."""
        namespace, column = self._find_column(name, namespace)
        if namespace == "input":
            return self._compile_input(column)
        return replace(
            compile_column(self.dialect, self.dialect.quote(column.name), column),
            domain=LABELS if column.name == "prediction" else None,
            is_probability=column.name == "probability",
        )

    def convert_to_levels(self, operands: Sequence[Expression]) -> list[Expression]:
        """Normalize the string literals in `operands` as levels, if an operand is categorical."""
        category = next((each.category for each in operands if each.category), None)
        if category is None:
            return list(operands)
        text_feature = replace(category, argument=replace(category.argument, type="TEXT"))
        return [
            operand
            if operand.constant is None
            else replace(operand, sql=self._render_level(text_feature, operand.sql))
            for operand in operands
        ]

    def compile_mentions(self, inputs: Sequence[Expression], phrases: Sequence[str]) -> Expression:
        """Compile a search for any of `phrases` in `inputs` (default: all text inputs)."""
        text_positions = {
            self._compile_input(column).sql: position
            for position, column in enumerate(self.inputs, 1)
            if get_value_type(column) == ValueType.TEXT
        }
        for each in inputs:
            if each.sql not in text_positions:
                raise UsageError(f"mentions searches text inputs, and {each.source} is not one.")
        if not text_positions:
            raise UsageError("mentions searches text inputs, and the model has none.")
        positions = [text_positions[each.sql] for each in inputs] or list(text_positions.values())
        self.searched_inputs.update(positions)
        substrings = [build_search_string(phrase, self.tokenizer) for phrase in phrases]
        tests = (
            f"strpos(words_{position}, {self.dialect.literal(substring)}) > 0"
            for position in positions
            for substring in substrings
        )
        return Expression(f"({' OR '.join(tests)})", ValueType.BOOLEAN)

    def compile_label_probability(self, constant: Expression) -> Expression:
        if not {"label", "probability"} <= {c.name for c in self.score.table_function.columns}:
            raise UsageError("probability_of needs a classifier, and this model is not one.")
        if constant.constant is None:
            raise UsageError(f"probability_of takes a constant label, not {constant.source}.")
        label = self._resolve_label(constant)
        self.references.append(Reference(LABELS, label))
        if label not in self.probability_labels:
            self.probability_labels.append(label)
        column = f"probability_{self.probability_labels.index(label) + 1}"
        return Expression(column, ValueType.NUMBER, is_probability=True)

    def validate_comparison(self, left: Expression, right: Expression, is_equality: bool) -> None:
        """Validate the constant `right` against `left`, and record label and level references."""
        if right.constant is None:
            return
        if left.is_probability and not 0 <= float(right.constant) <= 1:
            raise UsageError(f"A probability must be from 0 to 1, not {right.source}.")
        if not is_equality:
            return
        is_unsafe = isinstance(right.constant, int) and abs(right.constant) > _MAX_SAFE_INTEGER
        if is_unsafe and left.exact_sql is None and self.levels is not None:
            raise UsageError(
                f"{left.source} is a double, which cannot distinguish {right.source} from adjacent "
                "integers. To compare an input exactly, list it in the option categorical."
            )
        if left.domain == LABELS:
            label = self._resolve_label(right, left.is_lower_case)
            self.references.append(Reference(LABELS, label, left.is_lower_case))
        elif left.domain:
            self._record_level(left, left.domain, right)

    def record_pattern(self, text: Expression, pattern: Expression, ignores_case: bool) -> None:
        if text.domain and isinstance(pattern.constant, str):
            ignores_case = ignores_case or text.is_lower_case
            reference = Reference(text.domain, pattern.constant, ignores_case, is_pattern=True)
            self.references.append(reference)

    def _find_column(self, name: str, namespace: str | None) -> tuple[str, Column]:
        """Return the namespace and the column that `name` identifies."""
        score_columns = [column for column in self.score.columns if column != VERSION]
        namespaces = {"input": list(self.inputs), "score": score_columns}
        if namespace is not None:
            if namespace not in namespaces:
                raise UsageError(f'Only input or score can qualify a column, not "{namespace}".')
            namespaces = {namespace: namespaces[namespace]}
        matches = [
            (key, column) for key in namespaces for column in find_columns(namespaces[key], name)
        ]
        if not matches:
            names = [column.name for columns in namespaces.values() for column in columns]
            suggestion = suggest_name(name, names, "columns")
            advice = "" if suggestion.endswith("?") else " String literals need single quotes."
            raise UsageError(f'There is no column "{name}".{suggestion}{advice}')
        if len(dict(matches)) > 1:
            raise UsageError(
                f'"{name}" is both an input and a result of the model. '
                f"Write input.{name} or score.{name}."
            )
        if len(matches) > 1:
            raise UsageError(f'Several inputs match "{name}" ignoring case. Use the exact name.')
        return matches[0]

    def _compile_input(self, column: Column) -> Expression:
        sql = f"input_{self.inputs.index(column) + 1}"
        domain = next((key for key in self.categories if key.feature == column.name), None)
        expression = replace(compile_column(self.dialect, sql, column), domain=domain)
        if domain is None or expression.type != ValueType.TEXT:
            return expression
        category = self.categories[domain]
        level = self._render_level(category, sql)
        return replace(expression, sql=f"nullif({level}, '')", category=category)

    def _render_level(self, feature: Feature, value: str) -> str:
        level = self.dialect.render("business_rules/convert_to_level", feature=feature, value=value)
        return f"({level})"

    def _record_level(self, category: Expression, domain: Domain, constant: Expression) -> None:
        """Validate `constant` as a level of `domain`, and add it to `references`."""
        column = self.categories[domain].argument
        ignores_case = category.is_lower_case or column.ignores_case
        level = normalize_level(self._format_constant(constant, domain))
        if self.levels and category.type == ValueType.TEXT:
            if not level:
                raise UsageError(
                    f"A blank {category.source} is NULL, so it never equals {constant.source}. "
                    "Write IS NULL or IS NOT NULL."
                )
            known_levels = [
                known and get_collation_key(known.lower() if ignores_case else known, column)
                for known in self.levels.get(domain, ())
            ]
            validate_level(get_collation_key(level, column), known_levels, category.source)
        if level:
            self.references.append(Reference(domain, level, ignores_case))

    def _resolve_label(self, constant: Expression, is_lower_case: bool = False) -> str:
        """Return the stored label that equals `constant`, or raise UsageError."""
        text = self._format_constant(constant, LABELS)
        labels = [label.lower() for label in self.labels] if is_lower_case else self.labels
        if not labels or text in labels:
            return text
        if parse_label := _LABEL_PARSERS.get(constant.type):
            for label in labels:
                with suppress(ValueError, ArithmeticError):
                    if parse_label(label) == parse_label(text):
                        return label
        raise UsageError(f'The model has no label "{text}".{suggest_name(text, labels, "labels")}')

    def _format_constant(self, constant: Expression, domain: Domain) -> str:
        """Format `constant` as the text of a stored label or level of `domain`."""
        text = str(constant.constant)
        if constant.type != ValueType.DATE:
            return text.lower() if constant.type == ValueType.BOOLEAN else text
        if domain == LABELS:
            [column] = find_columns(self.score.columns, "prediction")
        else:
            column = self.categories[domain].argument
        timestamp = str(parse_utc_timestamp(text))
        if column.type.upper() == "DATE":
            return timestamp.removesuffix(" 00:00:00")
        return f"{timestamp}+00" if column.has_time_zone else timestamp
