"""Grid search: the candidates of a grid of option values, and their ranking."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from sqlml.algorithms.supervised.options import SupervisedOptions
from sqlml.core.columns import DOUBLE, Column
from sqlml.core.errors import UsageError, suggest_name
from sqlml.core.results import Result
from sqlml.data.table_writer import write_table
from sqlml.engines.backend import Backend
from sqlml.model_selection.cross_validation import CrossValidation, list_score_names

_MAX_CANDIDATES = 200
_FIXED_OPTIONS = ("target", "key", "task", "watermark")
_DEFAULT_METRICS = ("accuracy", "r2", "rmse")  # The first available metric is the default.
_LOSS_METRICS = ("log_loss", "calibration_error", "rmse", "mae")
_SIGNIFICANT_DIGITS = 12  # Round scores to this precision when detecting ties.
_SQL_TYPES = {bool: "BOOLEAN", int: "BIGINT", float: DOUBLE, str: "TEXT"}


@dataclass(frozen=True, repr=False)
class Ranking:
    results: Result
    metric: str
    best: SupervisedOptions
    best_options: dict[str, Any]  # best_options contains only the options that the grid varies.


class Grid:
    """The Cartesian product of the option `values`, applied to the algorithm `base`."""

    def __init__(
        self, base: SupervisedOptions, values: Mapping[str, Any], metric: str | None
    ) -> None:
        if not isinstance(values, Mapping) or not values:
            raise UsageError('grid must map option names to values, such as {"alpha": [0.1, 1]}.')
        value_lists = [_list_option_values(base, name, each) for name, each in values.items()]
        if (count := math.prod(map(len, value_lists))) > _MAX_CANDIDATES:
            raise UsageError(
                f"The grid has {count:,} candidates, and the limit is {_MAX_CANDIDATES}."
            )
        self._option_names, self._metric = list(values), metric
        candidates = (
            replace(base, **dict(zip(values, combination, strict=True)))
            for combination in product(*value_lists)
        )
        # Each key of `candidates` is a description such as "alpha=0.1, stem=false".
        self.candidates = {self._describe_candidate(c): c for c in dict.fromkeys(candidates)}

    def validate_metric(self, metrics: Mapping[str, float]) -> None:
        """Raise UsageError unless the grid's metric is among a fold's `metrics`."""
        names = list_score_names(metrics)
        if self._metric is not None and self._metric not in names:
            suggestion = suggest_name(str(self._metric), names, "metrics")
            raise UsageError(f'The folds have no metric "{self._metric}".{suggestion}')

    def rank_candidates(self, results: Sequence[CrossValidation]) -> Ranking:
        """Sort the candidates by their `results`, best first. Ties keep the order of the grid."""
        metric = self._metric or next(n for n in _DEFAULT_METRICS if n in results[0].metrics)
        sign = 1 if metric in _LOSS_METRICS else -1

        def get_loss(pair: tuple[SupervisedOptions, CrossValidation]) -> float:
            loss = sign * pair[1].metrics.get(metric, sign * math.inf)
            return float(f"{loss:.{_SIGNIFICANT_DIGITS}g}")

        pairs = sorted(zip(self.candidates.values(), results, strict=True), key=get_loss)
        # The None placeholders put the columns of `metric` before those of the other metrics.
        rows = [
            {"place": rank, **self._get_grid_values(candidate), metric: None, f"{metric}_std": None}
            | result.get_statistics()
            for rank, (candidate, result) in enumerate(pairs, 1)
        ]
        best = pairs[0][0]
        table = _unify_column_types(Result.from_dicts(rows))
        return Ranking(table, metric, best, self._get_grid_values(best))

    def _get_grid_values(self, candidate: SupervisedOptions) -> dict[str, Any]:
        return {name: getattr(candidate, name) for name in self._option_names}

    def _describe_candidate(self, candidate: SupervisedOptions) -> str:
        values = self._get_grid_values(candidate)
        return ", ".join(f"{name}={format_option_value(value)}" for name, value in values.items())


def format_option_value(value: Any) -> str:
    """Format an option's value in the syntax of the command line."""
    if isinstance(value, tuple | list):
        return ",".join(value)
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def write_results(backend: Backend, results: Result, into: str, replace_table: bool) -> None:
    columns = [
        Column(name, next((_SQL_TYPES[type(x)] for x in values if x is not None), DOUBLE))
        for name, values in zip(results.columns, zip(*results, strict=True), strict=True)
    ]
    with write_table(backend, into, replace_table) as table:
        inputs = {"table": table, "columns": columns, "rows": results.rows}
        backend.execute(backend.dialect.render("model_selection/create_results_table", **inputs))


def _list_option_values(base: SupervisedOptions, name: str, values: Any) -> list[Any]:
    """Validate one entry of the grid, and return its `values` as a list."""
    if name not in base.get_specs():
        suggestion = suggest_name(str(name), base.get_specs(), "options")
        raise UsageError(f'{base.name} has no option "{name}".{suggestion}')
    if name in _FIXED_OPTIONS:
        raise UsageError(f"The option {name} must be the same for every candidate.")
    is_collection = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    if not (value_list := list(values) if is_collection else [values]):
        raise UsageError(f"The grid has no values of {name}.")
    return value_list


def _unify_column_types(results: Result) -> Result:
    """Convert to text each column that contains lists or values of mixed types."""
    columns = []
    for values in zip(*results, strict=True):
        types = {type(value) for value in values if value is not None}
        has_sql_type = len(types) <= 1 and types <= _SQL_TYPES.keys()
        columns.append([x if has_sql_type or x is None else format_option_value(x) for x in values])
    return Result(results.columns, list(zip(*columns, strict=True)))
