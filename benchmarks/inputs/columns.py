"""Tabular inputs for regression, classification and clustering."""

import numpy as np
import pyarrow as pa

from benchmarks.inputs import (
    format_names,
    read_public_data,
    sample_zipf,
    split_rows_randomly,
    split_table,
)

CLUSTER_COUNT = 8
_LEVEL_COUNTS = {"channel": 6, "brand": 35, "town": 90}


def load_diamonds(random):
    table = read_public_data("diamonds.csv.gz").rename(columns={"y": "width", "price": "y"})
    return split_rows_randomly("diamonds", table, random)


def load_telco(random):
    table = read_public_data("telco_churn.csv", na_values=" ").drop(columns="customerID")
    churn = table.pop("Churn")
    return split_rows_randomly("Telco", table.assign(y=churn == "Yes"), random)


def load_titanic(random):
    table = read_public_data("titanic.csv").drop(columns=["PassengerId", "Name", "Ticket", "Cabin"])
    survived = table.pop("Survived")
    return split_rows_randomly("Titanic", table.assign(y=survived == 1), random)


def load_housing(random):
    table = read_public_data("california_housing.csv.gz").select_dtypes("number")
    return split_rows_randomly("California housing", table, random)


def generate_regression(random, row_count, test_count, width=10, is_skewed=False):
    """Generate a target y that is linear in the columns, with noise."""
    columns, signal, _ = _generate_features(random, row_count + test_count, width, is_skewed)
    noise = random.standard_t(4, len(signal)) if is_skewed else random.normal(size=len(signal))
    columns["y"] = 900 + 140 * (signal + 0.5 * noise)
    return split_table(_format_title(row_count, width, is_skewed), pa.table(columns), row_count)


def generate_classification(random, row_count, test_count, width=10, is_skewed=False):
    """Generate labels from a linear term, a step and an interaction. `is_skewed` makes y rare."""
    columns, signal, (first, second, third, *_) = _generate_features(
        random, row_count + test_count, width, is_skewed
    )
    log_odds = 1.8 * signal + 0.8 * first * second + 1.5 * (np.abs(third) > 0.7) - 0.7
    columns["y"] = log_odds + random.logistic(size=len(log_odds)) > 4 * is_skewed
    return split_table(_format_title(row_count, width, is_skewed), pa.table(columns), row_count)


def generate_clusters(random, row_count, test_count, width=10, is_skewed=False):
    """Generate overlapping clusters of unequal variance. `is_skewed` gives them Zipf sizes."""
    size, units = row_count + test_count, _sample_scales_and_shifts(random, width)
    centers = random.normal(0, 5 / width**0.5, (width, CLUSTER_COUNT))
    deviations = random.uniform(0.6, 1.4, (width, CLUSTER_COUNT))
    cluster = (
        sample_zipf(random, CLUSTER_COUNT, size, 0.3)
        if is_skewed
        else random.integers(0, CLUSTER_COUNT, size)
    )
    values = random.standard_t(4, (width, size)) if is_skewed else random.normal(size=(width, size))
    for column, center, deviation in zip(values, centers, deviations, strict=True):
        column *= deviation[cluster]
        column += center[cluster]
    table = pa.table(_build_numeric_columns(random, values, units, is_skewed))
    return split_table(f"{row_count:,} × {width}", table, row_count)


def _generate_features(random, size, width, is_skewed):
    """Return correlated features, a linear signal with variance near 1, and unscaled values."""
    units, weights = _sample_scales_and_shifts(random, width), random.normal(size=width)
    effects = {name: random.normal(0, 0.3, count) for name, count in _LEVEL_COUNTS.items()}
    values = random.normal(size=(width, size))
    for index in range(1, width):
        values[index] = 0.4 * values[index - 1] + 0.9 * values[index]
    if is_skewed:
        values[1::2] = np.expm1(values[1::2]) / 2
    signal = weights / np.linalg.norm(weights) @ values
    columns = _build_numeric_columns(random, values, units, is_skewed)
    for name, count in _LEVEL_COUNTS.items() if is_skewed else ():
        level = sample_zipf(random, count, size)
        columns[name] = format_names(
            f"{name} ", count, pa.array(level, mask=random.random(size) < 0.02)
        )
        signal += effects[name][level]
    return columns, signal, values


def _sample_scales_and_shifts(random, width):
    scales = 10 ** random.uniform(-1, 3, width)
    return list(zip(scales, scales * random.uniform(-2, 8, width), strict=True))


def _build_numeric_columns(random, values, units, has_nulls):
    """Scale and shift `values`. With `has_nulls`, every third column is 8% NULL."""
    return {
        f"x{index}": pa.array(
            column * scale + shift,
            mask=random.random(len(column)) < 0.08 if has_nulls and index % 3 == 0 else None,
        )
        for index, (column, (scale, shift)) in enumerate(zip(values, units, strict=True))
    }


def _format_title(row_count, width, is_skewed):
    return f"{row_count:,} × {width}" + f" and {len(_LEVEL_COUNTS)} categories" * is_skewed
