"""The result of an evaluation: its measurements, pivoted into tables."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from sqlml.core.results import Result, format_html_tables

_PRIMARY_METRICS = (
    *("accuracy", "top3_accuracy", "auc", "average_precision", "log_loss", "calibration_error"),
    *("precision", "recall", "f1", "rmse", "mae", "r2", "mape", "skill"),
    *("ndcg_at_10", "recall_at_10", "popular_ndcg_at_10", "popular_recall_at_10"),
)


@dataclass(frozen=True, repr=False)
class Evaluation:
    """A version's metrics on labeled rows."""

    metrics: dict[str, float]
    labels: Result
    confusion_matrix: Result
    coverage: Result
    roc_curve: Result
    precision_recall_curve: Result
    baseline: Result = field(default_factory=Result)

    @classmethod
    def from_measurements(cls, measurements: Result) -> Self:
        """Pivot rows in the format of sqlml._measurements."""
        metrics: dict[str, float] = {}
        by_label: dict[str, dict[str, float]] = {}
        by_threshold: dict[float, dict[str, float]] = {}
        curve: dict[tuple[str, float], dict[str, float]] = {}
        confusion = []
        for row in measurements.to_dicts():
            metric = row["metric"]
            value = int(row["value"]) if metric.startswith(("rows", "users")) else row["value"]
            if row["predicted"] is not None:
                confusion.append((row["label"], row["predicted"], value))
            elif row["label"] is not None and row["threshold"] is not None:
                curve.setdefault((row["label"], row["threshold"]), {})[metric] = value
            elif row["label"] is not None:
                by_label.setdefault(row["label"], {})[metric.replace("rows", "row_count")] = value
            elif row["threshold"] is not None:
                by_threshold.setdefault(row["threshold"], {})[metric] = value
            elif not metric.startswith("baseline_"):
                metrics[metric] = value
        points = sorted(curve.items(), reverse=True)
        roc = [(*key, point["false_positive_rate"], point["recall"]) for key, point in points]
        precisions = [(*key, p["precision"], p["recall"]) for key, p in points if "precision" in p]
        return cls(
            {name: metrics[name] for name in sort_metric_names(metrics)},
            _build_table(by_label, ["label", "row_count", "precision", "recall", "f1"]),
            Result(["actual", "predicted", "row_count"], sorted(confusion)),
            _build_table(by_threshold, ["threshold", "coverage", "accuracy"]),
            Result(["label", "threshold", "false_positive_rate", "true_positive_rate"], roc),
            Result(["label", "threshold", "precision", "recall"], precisions),
        )

    @property
    def beats_baseline(self) -> bool | None:
        """Whether the primary metric is better than the baseline's, or None without a baseline."""
        return self.baseline.to_dicts()[0]["beats_baseline"] if self.baseline else None

    @property
    def baseline_metrics(self) -> dict[str, float]:
        """The baseline's score, keyed by a metric name such as baseline_accuracy."""
        return {f"baseline_{metric}": value for metric, _, _, value, _ in self.baseline}

    def get_tables(self) -> dict[str, Result]:
        """Return a mapping from section headings to result tables."""
        return {
            "metrics": Result(["metric", "value"], list(self.metrics.items())),
            "baseline": self.baseline,
            "labels": self.labels,
            "confusion_matrix": self.confusion_matrix,
            "coverage": self.coverage,
            "roc_curve": self.roc_curve,
            "precision_recall_curve": self.precision_recall_curve,
        }

    def __repr__(self) -> str:
        metrics = self.get_tables()["metrics"]
        return f"{metrics}\n\n{self.baseline}" if self.baseline else repr(metrics)

    def _repr_html_(self) -> str:
        tables, headings = self.get_tables(), ("metrics", "baseline", "labels")
        return format_html_tables({heading: tables[heading] for heading in headings})


def sort_metric_names(metrics: Collection[str]) -> list[str]:
    """Sort `metrics`: _PRIMARY_METRICS first, and names with the prefix baseline_ last."""
    primary = [name for name in _PRIMARY_METRICS if name in metrics]
    others = set(metrics) - set(primary)
    return [*primary, *sorted(others, key=lambda name: (name.startswith("baseline_"), name))]


def _build_table(metrics_by_key: dict[Any, dict[str, float]], columns: Sequence[str]) -> Result:
    rows = [(key, *map(metrics_by_key[key].get, columns[1:])) for key in sorted(metrics_by_key)]
    return Result(columns, rows)
