"""Defines the benchmarks' training and test tables, whose target column is `y`."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.databases import ENGINES, Skipped
from tests import public_data


@dataclass(frozen=True)
class Settings:
    scale: float = 1
    seed: int = 1
    repeats: int = 1


@dataclass
class Tables:
    title: str
    train: pa.Table
    unseen: pa.Table

    @property
    def input_names(self):
        return [name for name in self.unseen.column_names if name != "y"]

    @property
    def test_inputs(self):
        """The test table with an added `id` column, and without the target column."""
        ids = pa.array(np.arange(len(self.unseen)))
        return self.unseen.select(self.input_names).add_column(0, "id", ids)


@dataclass(frozen=True, eq=False)
class Input:
    """A benchmark data set, whose tables `generate(random, row_count, test_count)` returns.

    For a public data set, `row_count` is None and `generate` takes only `random`.
    A generator draws its parameters before its rows, so that all sizes share one distribution.
    """

    generate: Callable
    row_count: int | None = None  # The number of training rows, baskets, users or series.
    postgres_row_count: int | None = None  # Overrides `row_count` on PostgreSQL.
    test_ratio: float = 0.5  # The number of test rows per training row.
    min_row_count: int = 400
    options: dict = field(default_factory=dict)  # Algorithm options that override Case.options.
    engines: tuple = ENGINES

    def get_row_count(self, engine, scale):
        row_count = (
            self.postgres_row_count
            if engine == "postgresql" and self.postgres_row_count
            else self.row_count
        )
        return int(row_count * scale)

    def build_tables(self, engine, settings):
        random = np.random.default_rng(settings.seed)
        if self.row_count is None:
            return self.generate(random)
        row_count = max(self.min_row_count, self.get_row_count(engine, settings.scale))
        return self.generate(
            random, row_count, max(int(row_count * self.test_ratio), min(row_count, 50))
        )


def sample_zipf(random, value_count, size, flatness=1.0):
    """Sample zero-based ranks, with probability proportional to about 1 / (rank + `flatness`)."""
    ranks = flatness * np.expm1(random.random(size) * np.log1p(value_count / flatness))
    return np.minimum(ranks.astype(np.int32), value_count - 1)


def format_names(prefix, value_count, numbers):
    return pa.array([f"{prefix}{number}" for number in range(value_count)]).take(numbers)


def split_table(title, table, row_count):
    return Tables(title, table.slice(0, row_count), table.slice(row_count))


def read_public_data(name, **read_options):
    if not public_data.DIRECTORY.is_dir():
        raise Skipped(public_data.UNAVAILABLE_MESSAGE)
    return pd.read_csv(public_data.DIRECTORY / name, **read_options)


def to_arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()


def split_rows_randomly(title, frame, random):
    """Shuffle the rows, and hold out 25% of them as the test set."""
    return split_table(
        title, to_arrow(frame.sample(frac=1, random_state=random)), len(frame) * 3 // 4
    )
