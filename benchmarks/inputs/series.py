"""Generates benchmark tables of monthly time series."""

import numpy as np
import pyarrow as pa

from benchmarks.inputs import Tables
from benchmarks.peers.series import PERIOD, SAMPLE_SIZE

_MONTH_COUNT = 96


def generate_monthly_series(random, series_count, test_count):
    """Generate series with a random-walk level and seasonality, multiplicative in half of them.

    The test rows are the next year of the series that the peers fit.
    """
    steps, column_shape = np.arange(_MONTH_COUNT + PERIOD), (series_count, 1)
    walk = random.normal(
        random.normal(0.002, 0.003, column_shape), 0.012, (series_count, len(steps))
    )
    level = np.exp(walk.cumsum(axis=1))
    seasons = random.normal(size=(series_count, PERIOD)) * random.uniform(0.02, 0.12, column_shape)
    seasonal = seasons[:, steps % PERIOD] * np.where(random.random(column_shape) < 0.5, level, 1)
    noise = random.normal(1, random.uniform(0.01, 0.05, column_shape), level.shape)
    y = 10 ** random.uniform(1, 4, column_shape) * (level + seasonal) * noise
    shop, step = np.divmod(np.arange(y.size), len(steps))
    month = (np.datetime64("2015-01") + step).astype("datetime64[D]")
    table = pa.table({"sold_in": month, "shop": shop, "y": y.ravel()})
    test = table.filter((step >= _MONTH_COUNT) & (shop < SAMPLE_SIZE))
    return Tables(
        f"{series_count:,} series of {_MONTH_COUNT} months", table.filter(step < _MONTH_COUNT), test
    )
