"""Detects target leakage: a single feature that determines the target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.plans.plan import Plan
from sqlml.preprocessing.feature import Feature, build_argument
from sqlml.preprocessing.tabular.steps import ColumnSelection, FeatureSteps

_MIN_ROWS = 10
# _MIN_CORRELATION is below 1 so that a rounded copy of the target is detected.
_MIN_CORRELATION = 0.999999
_MAX_VALUES = 100_000  # The limit on rows times features in each half of a sample.


class Leak(Enum):
    EQUAL = "equal to it"
    LINEAR = "a linear function of it"
    THRESHOLDS = "its ranges separate the target's values"
    RECODING = "each of its values has one target value"
    MISSINGNESS = "it is missing for exactly one target value"


@dataclass(frozen=True)
class _SamplingPass:
    max_rows: int  # The maximum row count of each half of the sample.
    is_random: bool
    min_rows_per_value: float  # The minimum mean row count per value for a leak to be reported.


# The first pass tests the first rows of the source. The second pass tests a random sample, only
# for the features that the first pass flagged as leaks.
_PASSES = (_SamplingPass(500, False, 1.25), _SamplingPass(5000, True, 3))


@dataclass(frozen=True)
class _Dependence:
    """The dependence of the target on one feature, from the statement measure_dependence."""

    row_count: int
    known_row_count: int
    value_count: int
    label_count: int
    run_count: int  # The number of runs of equal labels, in order of the feature's value.
    has_one_label_per_value: bool
    equals_label: bool
    has_two_pure_labels: bool  # Each value, including NULL, has one label, and not all are equal.
    correlation: float | None

    def classify_leak(self, feature: Feature, min_rows_per_value: float) -> Leak | None:
        if self.row_count < _MIN_ROWS:
            return None
        if self.label_count == 1:
            return Leak.MISSINGNESS if self.has_two_pure_labels else None
        if 2 * self.known_row_count < self.row_count:
            return None
        # The upper bound of 2 excludes an invalid correlation, and NaN fails both comparisons.
        if self.value_count > 2 and _MIN_CORRELATION < abs(self.correlation or 0) < 2:
            return Leak.LINEAR
        if not self.has_one_label_per_value:
            return None
        if self.equals_label:
            return Leak.EQUAL
        if self.known_row_count >= min_rows_per_value * self.value_count:
            return Leak.RECODING
        is_separated = not feature.is_category and self.run_count == self.label_count
        has_support = self.known_row_count >= min_rows_per_value * self.label_count
        return Leak.THRESHOLDS if is_separated and has_support else None


def find_leaks(
    backend: Backend, source: Source, features: Sequence[Feature], target: str
) -> dict[str, Leak]:
    """Map the name of each feature that determines `target` to its kind of `Leak`."""
    leaks: dict[Feature, Leak] = {}
    for sampling in _PASSES:
        if features:
            leaks = _find_leaks_in_sample(backend, source, features, target, sampling)
        features = list(leaks)
    return {feature.argument.name: leak for feature, leak in leaks.items()}


def _find_leaks_in_sample(
    backend: Backend,
    source: Source,
    features: Sequence[Feature],
    target: str,
    sampling: _SamplingPass,
) -> dict[Feature, Leak]:
    steps = FeatureSteps(Plan(backend.dialect, "leakage"), features)
    target_column = source.get_column(target)
    sample = steps.render_query(
        "sample_rows_by_target",
        source=source.relation,
        names=[target, *(feature.argument.name for feature in features)],
        target=target,
        row_limit=min(sampling.max_rows, _MAX_VALUES // len(features)),
        is_random=sampling.is_random,
    )
    columns = steps.features_by_column | {"y": Feature(0, build_argument(target_column))}
    sampled_source = replace(source, relation=str(sample))
    selection = ColumnSelection(sampled_source, columns, (), {"label": target_column})
    query = steps.render_query("measure_dependence", rows=steps.select_rows(selection))
    by_number, leaks = {feature.number: feature for feature in features}, {}
    for number, *row in sorted(backend.execute(query.sql)):
        feature = by_number[number]
        if leak := _Dependence(*row).classify_leak(feature, sampling.min_rows_per_value):
            leaks[feature] = leak
    return leaks
