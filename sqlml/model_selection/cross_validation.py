"""Defines CrossValidation, which aggregates the metrics of all folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from sqlml.core.results import Result
from sqlml.monitoring.evaluation import sort_metric_names


def list_score_names(metrics: Mapping[str, float]) -> list[str]:
    """Return the names of the `metrics` that are not row counts."""
    return [name for name in metrics if not name.startswith("rows")]


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """An algorithm's metrics on each fold, after training on the other folds."""

    by_fold: Sequence[Mapping[str, float]]

    @property
    def metrics(self) -> dict[str, float]:
        """The mean of each metric over the folds in which the metric is defined."""
        return {name: fmean(values) for name, values in self._collect_scores().items()}

    @property
    def std(self) -> dict[str, float | None]:
        """Each metric's sample standard deviation, or None if it is defined in only one fold."""
        scores = self._collect_scores()
        return {name: stdev(values) if len(values) > 1 else None for name, values in scores.items()}

    @property
    def summary(self) -> Result:
        means, deviations = self.metrics, self.std
        rows = [
            (name, means[name], deviations[name], min(values), max(values), len(values))
            for name, values in self._collect_scores().items()
        ]
        return Result(["metric", "mean", "std", "min", "max", "folds"], rows)

    @property
    def folds(self) -> Result:
        names = ["rows", *self._collect_scores()]
        rows = [(fold, *map(metrics.get, names)) for fold, metrics in enumerate(self.by_fold, 1)]
        return Result(["fold", *names], rows)

    def get_statistics(self) -> dict[str, float | None]:
        """Return each metric's mean, followed by its standard deviation as METRIC_std."""
        statistics: dict[str, float | None] = {}
        for name, mean, deviation, *_ in self.summary:
            statistics |= {name: mean, f"{name}_std": deviation}
        return statistics

    def sum_row_counts(self, name: str) -> int:
        """Return the sum over all folds of the row count `name`."""
        return int(sum(metrics.get(name, 0) for metrics in self.by_fold))

    def __repr__(self) -> str:
        return repr(self.summary)

    def _repr_html_(self) -> str:
        return self.summary._repr_html_()

    def _collect_scores(self) -> dict[str, list[float]]:
        """Map each metric name, except row counts, to its per-fold values."""
        names = {name for metrics in self.by_fold for name in list_score_names(metrics)}
        return {
            name: [metrics[name] for metrics in self.by_fold if name in metrics]
            for name in sort_metric_names(names)
        }
