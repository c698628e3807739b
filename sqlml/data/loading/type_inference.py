"""Infers each column's type, and logs a warning for each conversion or parse failure."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.data.loading.profile import ParseResult, profile_columns, select_best_matches
from sqlml.data.loading.raw_data import RawData, execute_statement
from sqlml.data.loading.target_types import TargetType
from sqlml.data.loading.value_formats import CONFLICTING_CONVENTIONS, FLOAT_TYPES, ValueFormat
from sqlml.engines.backend import Backend

_DATE_WORD = re.compile(r"(?<![A-Za-z])(?i:date|datum|day|timestamp)(?![a-z])|[a-z]Date|_(at|on)$")
_MAX_NULL_MARKER_LENGTH = 12
_MAX_SHOWN_LENGTH = 60
_ALTER_TYPE_ADVICE = "Alter the column's type first."


def build_typed_query(
    reader: Backend,
    data: RawData,
    logger: ProgressLogger,
    target_types: Mapping[str, TargetType],
    null_markers: Sequence[str] = (),
) -> str:
    """Return a query that converts each column to its target type, or else its inferred type."""
    columns = reader.get_columns(f"({data.query})")
    candidates: dict[str, Sequence[ValueFormat]] = {}
    for column in columns:
        if not (target := target_types.get(column.name)):
            candidates[column.name] = data.candidate_formats.get(column.name, ())
        elif not target.matches_column(column):
            candidates[column.name] = target.formats
    if data.has_native_numbers:
        candidates = {
            name: _reject_mixed_decimal_separators(each) for name, each in candidates.items()
        }
    query = reader.dialect.render(
        "loading/prepare_values",
        raw_query=data.query,
        columns=columns,
        text_columns=candidates.keys() & target_types.keys(),
        null_markers=null_markers,
    )
    profiles = profile_columns(reader, query, candidates)
    conventions = _infer_conventions(profiles) - ({"point"} if data.has_native_numbers else set())
    inferrer = TypeInferrer(
        reader, query, logger, target_types, conventions, data.may_use_decimal_comma
    )
    for name, number in data.rounded_numbers.items():
        inferrer.report_rounding(name, number, "DOUBLE")
    empty_columns = {
        name
        for name, results in profiles.items()
        if name not in target_types and not any(result.value_count for result in results)
    }
    dropped_columns = empty_columns & data.unnamed_columns
    return reader.dialect.render(
        "loading/convert_columns",
        raw_query=query,
        names=[column.name for column in columns if column.name not in dropped_columns],
        formats={
            name: inferrer.choose_format(name, results)
            for name, results in profiles.items()
            if name not in empty_columns
        },
    )


def _reject_mixed_decimal_separators(formats: Sequence[ValueFormat]) -> Sequence[ValueFormat]:
    """Make the decimal-comma `formats` reject a point, so that a native 1.234 is never 1234."""
    if all(format.convention != "point" for format in formats):
        return formats  # The option `type` has the modifier "comma".
    return [replace(each, rejects_decimal_point=each.convention == "comma") for each in formats]


def _infer_conventions(profiles: Mapping[str, Sequence[ParseResult]]) -> set[str]:
    """Return the decimal separator and date order shared by all unambiguous `profiles`."""
    unambiguous = [
        each[0] for each in map(select_best_matches, profiles.values()) if len(each) == 1
    ]
    required = {result.format.convention for result in unambiguous if result.value_count}
    return {
        convention
        for convention, conflict in CONFLICTING_CONVENTIONS.items()
        if convention in required and conflict not in required
    }


@dataclass(frozen=True)
class TypeInferrer:
    reader: Backend
    query: str
    logger: ProgressLogger
    target_types: Mapping[str, TargetType]
    conventions: set[str]  # The decimal and date conventions of the file's unambiguous columns.
    may_use_decimal_comma: bool

    def choose_format(self, name: str, results: Sequence[ParseResult]) -> ValueFormat | None:
        """Return the format of the column `name`, or None if its type remains TEXT."""
        if not (matches := select_best_matches(results)):
            self._report_invalid_values(name, results)
            return None
        first = matches[0]
        if not first.value_count:
            return first.format
        if first.format.requires_explicit_type:
            reason = f"{_quote_value(first.example)} has a two-digit year"
            self._report_ambiguity(name, reason, matches)
            return None
        consistent = (match for match in matches if match.format.convention in self.conventions)
        chosen = next(consistent, None) if len(matches) > 1 else first
        is_uncertain = False
        if chosen is None:
            has_integers = has_trailing_zeros = False
            if first.format.is_standard:
                [(has_integers, has_trailing_zeros)] = execute_statement(
                    self.reader, "profile_decimal_points", raw_query=self.query, name=name
                )
            # If integers (950) and trailing zeros (1.200) both occur, "." may group thousands.
            if not first.format.is_standard or (has_integers and has_trailing_zeros):
                descriptions = " or ".join(match.format.description for match in matches)
                reason = f"it could hold {descriptions}, such as {_quote_value(first.example)}"
                self._report_ambiguity(name, reason, matches)
                return None
            chosen, is_uncertain = first, self.may_use_decimal_comma or has_integers
        if chosen.inexact_value:
            self.report_rounding(name, chosen.inexact_value, chosen.format.type)
        if is_uncertain or not chosen.format.is_standard:
            self._report_conversion(name, chosen, [each for each in matches if each is not chosen])
        elif name not in self.target_types and _is_likely_excel_date(name, chosen.example):
            self.logger.warn(
                f'The column "{name}" holds numbers such as {chosen.example}. If they are '
                f"Excel's day numbers, load it with {_format_type_option(name, 'date:excel')}."
            )
        return chosen.format

    def report_rounding(self, name: str, value: str, type: str) -> None:
        """Warn that `type` rounds `value`. Raise Error if the target type must be exact."""
        target = self.target_types.get(name)
        if target and not (target.is_explicit and type in FLOAT_TYPES):
            advice = "Specify another type." if target.is_explicit else _ALTER_TYPE_ADVICE
            if type in FLOAT_TYPES:
                option = _format_type_option(name, _format_type_name(type))
                advice += f" To round it, load it with {option}."
            reason = f"{type} cannot hold {self._describe_value(name, value)} exactly"
            self._report_failure(name, reason, advice)
        self.logger.warn(
            f'The column "{name}" has more digits than {type} keeps: '
            f"{_quote_value(value)} is rounded."
        )

    def _report_conversion(
        self, name: str, result: ParseResult, alternatives: Sequence[ParseResult]
    ) -> None:
        query = self.reader.dialect.render(
            "loading/convert_example", format=result.format, value=result.example
        )
        message = (
            f'Read the column "{name}" as {result.format.description}: '
            f"{_quote_value(result.example)} is {self.reader.fetch_scalar(query)}."
        )
        if alternatives:
            options = _format_type_options(name, alternatives)
            message += f" If that is wrong, load it with {options}."
        self.logger.warn(message)

    def _report_invalid_values(self, name: str, results: Sequence[ParseResult]) -> None:
        # Prefer the highest `value_count`, which comes from a full scan rather than the sample.
        closest = min(results, key=lambda result: (-result.value_count, result.invalid_count))
        invalid_count, value_count = closest.invalid_count, closest.value_count
        if not invalid_count:
            reason = f"it mixes {closest.min_unit} and {closest.max_unit}"
            self._report_failure(name, reason, "Use a separate column for each unit.")
            return
        value, kind = closest.min_invalid_value or "", closest.format.kind
        extremes = (value, closest.max_invalid_value or "")
        if all(map(_is_double_overflow, extremes)):
            raise Error(
                f'The column "{name}" holds {self._describe_value(name, value)}, which is out of '
                f"range for a double. Correct it, or load it with "
                f"{_format_type_option(name, 'text')}."
            )
        has_one_invalid_value = extremes[0] == extremes[1] and invalid_count < value_count
        advice = _suggest_fix(name, value, closest.format)
        if kind == "numbers" and all(re.fullmatch(r"[0+]\d+", each) for each in extremes):
            description = self._describe_value(name, value)
            reason = f"{description} is a code, and a number would lose its leading {value[0]}"
            advice = f"To read numbers, load it with {_format_type_option(name, 'bigint')}."
        elif name in self.target_types:
            reason = f"it holds {self._describe_value(name, value)}"
        elif invalid_count <= value_count / 2 or (
            has_one_invalid_value and _is_likely_null_marker(value)
        ):
            share = "most" if invalid_count < value_count / 2 else "some"
            reason = f"{share} of it is {kind}, but not {_quote_value(value)}"
        else:
            return  # Most values fail to parse, so keep the type TEXT without a warning.
        self._report_failure(name, reason, advice)

    def _report_ambiguity(self, name: str, reason: str, matches: Sequence[ParseResult]) -> None:
        advice = f"To specify the format, load it with {_format_type_options(name, matches)}."
        self._report_failure(name, reason, advice)

    def _report_failure(self, name: str, reason: str, advice: str) -> None:
        """Raise Error if the column `name` has a target type. Otherwise log a warning."""
        if target := self.target_types.get(name):
            type = "NUMERIC" if target.type == "TEXT" and target.formats else target.type
            raise Error(f'Cannot load the column "{name}" as {type}: {reason}. {advice}'.strip())
        self.logger.warn(f'The column "{name}" stays text: {reason}. {advice}'.strip())

    def _describe_value(self, name: str, value: str) -> str:
        """Quote `value`. Add its row number, which costs a scan, if `name` has a target type."""
        if name not in self.target_types:
            return _quote_value(value)
        inputs = {"raw_query": self.query, "name": name, "value": value.replace("\0", "")}
        rows = execute_statement(self.reader, "find_row_number", **inputs)
        return _quote_value(value) + (f" (row {rows[0][0]:,} of the data)" if rows else "")


def _is_double_overflow(value: str) -> bool:
    """Return True for 1e400 and 1.2E+345, but not for 12E345, which is probably an identifier."""
    is_number = re.fullmatch(r"-?\d+(\.\d*[eE]\+?|e\+?|E\+)\d+", value)
    return bool(is_number) and math.isinf(float(value))


def _is_likely_excel_date(name: str, example: str | None) -> bool:
    """Return whether `name` matches _DATE_WORD and `example` is an Excel date in 1954-2064."""
    is_serial_date = re.fullmatch(r"[2-5]\d{4}(\.\d+)?", example or "")
    return bool(is_serial_date and _DATE_WORD.search(name))


def _is_likely_null_marker(value: str) -> bool:
    has_digit = re.search(r"\d", value.removeprefix("#DIV/0"))
    return len(value) <= _MAX_NULL_MARKER_LENGTH and not has_digit


def _suggest_fix(name: str, invalid_value: str, format: ValueFormat) -> str:
    if _is_likely_null_marker(invalid_value):
        return f"If that means missing, load it with --null {shlex.quote(invalid_value)} (null=)."
    if format.kind == "dates":
        option = _format_type_option(name, "date:dmy")
        return f"To specify the order or the format, load it with an option such as {option}."
    is_number = re.fullmatch(r"[-+]?\d*\.?\d+", invalid_value)
    if format.kind == "numbers" and format.is_standard and is_number:
        return f"To read numbers anyway, load it with {_format_type_option(name, 'double')}."
    return ""


def _format_type_options(name: str, results: Sequence[ParseResult]) -> str:
    """Return the --type options that select each result's format."""
    options = []
    for result in results:
        is_date = result.format.requires_explicit_type and ":" not in (result.example or "")
        type_name = "date" if is_date else _format_type_name(result.format.type)
        options.append(_format_type_option(name, f"{type_name}:{result.format.convention}"))
    return " or ".join(options)


def _format_type_name(type: str) -> str:
    """Return the type name for --type. TEXT represents a number of more than 38 digits."""
    return {"FLOAT": "real", "TEXT": "double"}.get(type, type.lower())


def _format_type_option(name: str, type: str) -> str:
    return f"--type {shlex.quote(f'{name}={type}')}"


def _quote_value(value: str | None) -> str:
    return repr(value and value[:_MAX_SHOWN_LENGTH])
