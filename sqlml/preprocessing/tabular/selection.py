"""Selects the features among a source's columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from sqlml.core.columns import Column
from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.preprocessing.collations import remove_collations
from sqlml.preprocessing.encoder import OptionValues, ReservedColumns
from sqlml.preprocessing.feature import Feature, build_argument, is_numeric_type
from sqlml.preprocessing.options import MAX_TERMS, TabularOptions
from sqlml.preprocessing.tabular.column_kinds import (
    ColumnKind,
    find_high_cardinality_text,
    infer_column_kinds,
)
from sqlml.preprocessing.tabular.leakage import Leak, find_leaks
from sqlml.preprocessing.tabular.row_numbers import find_row_numbers
from sqlml.preprocessing.tabular.steps import FREE_TEXT_ADVICE

# An ExclusionRule returns the reason to exclude a column by default, or None to keep it.
ExclusionRule = Callable[[Column, ColumnKind], str | None]


def is_category(options: TabularOptions, argument: Column) -> bool:
    if argument.name in options.categorical:
        return True
    return argument.name not in options.numeric and not is_numeric_type(argument)


def select_features(
    backend: Backend,
    source: Source,
    logger: ProgressLogger,
    options: TabularOptions,
    reserved: ReservedColumns,
    exclusion_rule: ExclusionRule | None,
) -> OptionValues:
    unavailable = {*options.exclude, *reserved.names_by_option.values(), reserved.watermark}
    names = options.features or [
        column.name for column in source.columns if column.name not in unavailable
    ]
    typed = (*options.categorical, *options.numeric)
    untyped = [source.get_column(name) for name in names if name not in typed]
    kinds = infer_column_kinds(backend, source, untyped, find_keys=not options.features)
    excluded = {} if options.features else _find_exclusions(untyped, kinds, exclusion_rule)
    features = tuple(name for name in names if name not in excluded)
    _check_feature_count(source, features, excluded)
    free_text = [name for name in features if kinds.get(name) is ColumnKind.FREE_TEXT]
    # Reject only high-cardinality text, because long repeated values are valid category levels.
    for name in find_high_cardinality_text(backend, source, free_text):
        raise Error(f'The column "{name}" holds free text, not a category. {FREE_TEXT_ADVICE}')

    parsed = [name for name in features if kinds.get(name) is ColumnKind.NUMBER_IN_TEXT]
    options = replace(options, numeric=[*options.numeric, *parsed])
    leaks, row_numbers = _find_leakage(backend, source, options, features, reserved.target)
    excluded |= dict.fromkeys(row_numbers, ColumnKind.ROW_NUMBER.value)
    features = tuple(name for name in features if name not in row_numbers)
    if excluded:
        logger.warn(f"Left out: {_format_reasons(excluded)}.")
    if parsed_names := ", ".join(f'"{name}"' for name in parsed if name in features):
        other = "" if options.rejects_invalid_numbers else ", with any other text as missing"
        logger.warn(f"Read as numbers{other}: {parsed_names}.")
    if reasons := {name: leak.value for name, leak in leaks.items() if name in features}:
        logger.warn(
            f'Possible target leakage. Each of these alone determines "{reserved.target}": '
            f"{_format_reasons(reasons)}. Exclude any that is not known when a prediction is made."
        )
    return {
        "features": features,
        # Clear `exclude`, so that the user can drop the excluded columns from the source.
        "exclude": (),
        "categorical": [name for name in features if name in options.categorical],
        "numeric": [name for name in features if name in options.numeric],
    }


def _find_exclusions(
    columns: Sequence[Column], kinds: Mapping[str, ColumnKind], rule: ExclusionRule | None
) -> dict[str, str]:
    """Map the name of each column that is excluded by default to the reason."""
    reasons = {}
    for column in columns:
        kind = kinds[column.name]
        if reason := (rule and rule(column, kind)) or (None if kind.is_usable else kind.value):
            reasons[column.name] = reason
    return reasons


def _check_feature_count(
    source: Source, features: Sequence[str], excluded: Mapping[str, str]
) -> None:
    if not features:
        advice = f" Left out: {_format_reasons(excluded)}. Name any to use in features."
        raise Error(
            f"There is no column to learn from in {source.description}."
            + (advice if excluded else "")
        )
    if len(features) > MAX_TERMS:
        raise Error(f"There are {len(features):,} features, and the limit is {MAX_TERMS:,}.")


def _find_leakage(
    backend: Backend,
    source: Source,
    options: TabularOptions,
    names: Sequence[str],
    target: str | None,
) -> tuple[dict[str, Leak], list[str]]:
    """Return the features that determine the target, and the row numbers to exclude."""
    source = remove_collations(source)
    arguments = [
        build_argument(source.get_column(name), name in options.categorical) for name in names
    ]
    features = [
        Feature(number, argument, is_category(options, argument))
        for number, argument in enumerate(arguments, 1)
    ]
    leaks = find_leaks(backend, source, features, target) if target else {}
    if options.features:
        return leaks, []
    suspects = [name for name, leak in leaks.items() if leak is Leak.THRESHOLDS]
    row_numbers = find_row_numbers(backend, source, features, suspects)
    # If every feature is a row number, exclude none, because no feature would remain.
    return leaks, row_numbers if len(row_numbers) < len(names) else []


def _format_reasons(reasons: Mapping[str, str]) -> str:
    return ", ".join(f'"{name}" ({reason})' for name, reason in reasons.items())
