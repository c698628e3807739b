"""Measures how often the gate rejects versions retrained on corrupted and on valid synthetic data.

python -m benchmarks.gate --rows 100 --rows 1000 --rounds 50
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import click
import numpy as np
import pyarrow as pa

import sqlml
from sqlml.algorithms.base import Algorithm
from tests import postgres_server

CORRUPTED_SCENARIOS = ("shuffled", "fresh_shuffled", "label_dropped")
VALID_SCENARIOS = ("grown", "fresh")
# The distance of each label's mean from the decision boundary, for accuracies near 0.69 and 0.95.
SEPARATIONS = {"weak": 0.53, "strong": 1.7}
ALGORITHMS: dict[str, Callable[..., Algorithm]] = {
    "logistic-regression": sqlml.LogisticRegression,
    "naive-bayes": sqlml.NaiveBayes,
    "decision-tree": sqlml.DecisionTree,
    "nearest-neighbors": sqlml.NearestNeighbors,
    "linear-regression": sqlml.LinearRegression,
}
_FEATURES = ("x1", "x2", "x3")
_GROWTH = 0.03


@dataclass(frozen=True)
class RowGenerator:
    """Generates synthetic rows. The target `y` is numeric if `is_regression`, else a label."""

    random: np.random.Generator
    separation: float
    is_regression: bool = False

    def sample_rows(self, row_count: int) -> pa.Table:
        random, shift = self.random, self.separation / np.sqrt(len(_FEATURES))
        if self.is_regression:
            signal = target = random.normal(size=row_count)
        else:
            signal = random.choice([-1, 1], row_count)
            target = np.where(signal > 0, "yes", "no")
        features = {name: random.normal(shift * signal) for name in _FEATURES}
        return pa.table(features | {"y": target})

    def shuffle_target(self, rows: pa.Table) -> pa.Table:
        shuffled = rows["y"].take(self.random.permutation(len(rows)))
        return rows.drop_columns("y").append_column("y", shuffled)

    def generate_retraining_rows(self, kind: str, rows: pa.Table) -> pa.Table:
        if kind == "shuffled":
            return self.shuffle_target(rows)
        if kind == "grown":
            return pa.concat_tables([rows, self.sample_rows(round(_GROWTH * len(rows)))])
        fresh = self.sample_rows(len(rows))
        return self.shuffle_target(fresh) if kind == "fresh_shuffled" else fresh


def simulate_retraining_runs(
    db: sqlml.Database, algorithm: Algorithm, process: RowGenerator, row_count: int, rounds: int
) -> Iterator[tuple[str, str]]:
    """Yield (scenario, outcome) for each retraining. Each round trains a new live version."""
    for _ in range(rounds):
        rows = process.sample_rows(row_count)
        db.load(rows, "t", replace=True)
        live = db.train("m", algorithm, "t", replace=True)
        for kind in ("shuffled", "fresh_shuffled", *VALID_SCENARIOS):
            db.load(process.generate_retraining_rows(kind, rows), "t", replace=True)
            outcome = _retrain_model(db)
            if outcome != "held_back":
                db.promote("m", live.version)
            yield kind, outcome
        if not process.is_regression:
            yield "label_dropped", _simulate_dropped_label(db, algorithm, process, row_count)


def _retrain_model(db: sqlml.Database) -> str:
    """Return "held_back", "live", or "warned" if the gate reports an insufficient sample size."""
    if db.retrain("m").held_back is not None:
        return "held_back"
    (message,) = db.sql("SELECT message FROM sqlml.status WHERE model = 'm'")[0]
    return "warned" if "too few rows" in (message or "") else "live"


def _simulate_dropped_label(
    db: sqlml.Database, algorithm: Algorithm, process: RowGenerator, row_count: int
) -> str:
    """Train with a third label in 15% of the rows, retrain without it, and return the outcome."""
    rows = process.sample_rows(row_count)
    labels = np.where(process.random.random(row_count) < 0.15, "maybe", rows["y"].to_numpy())
    db.load(rows.drop_columns("y").append_column("y", pa.array(labels)), "t", replace=True)
    db.train("m", algorithm, "t", replace=True)
    db.load(process.sample_rows(row_count), "t", replace=True)
    return _retrain_model(db)


@contextmanager
def open_database(engine: str) -> Iterator[sqlml.Database]:
    with ExitStack() as stack:
        database_url = ":memory:"
        if engine == "postgresql":
            server = stack.enter_context(
                postgres_server.open_server(*postgres_server.list_fast_settings())
            )
            if server is None:
                raise click.ClickException(postgres_server.UNAVAILABLE_MESSAGE)
            database_url = stack.enter_context(server.create_database())
        yield stack.enter_context(sqlml.connect(database_url))


@click.command()
@click.option("--engine", type=click.Choice(["duckdb", "postgresql"]), default="postgresql")
@click.option("--algorithm", type=click.Choice(list(ALGORITHMS)), default="logistic-regression")
@click.option("--rows", type=int, multiple=True, default=(100, 1000, 10_000), show_default=True)
@click.option("--strength", type=click.Choice(list(SEPARATIONS)), multiple=True)
@click.option("--holdout", type=float, default=0.1, show_default=True)
@click.option("--rounds", type=int, default=100, show_default=True)
@click.option("--seed", type=int, default=0, show_default=True)
def main(
    engine: str,
    algorithm: str,
    rows: Sequence[int],
    strength: Sequence[str],
    holdout: float,
    rounds: int,
    seed: int,
) -> None:
    """Print how many versions the gate rejected, or promoted with a warning, in each scenario."""
    options = ALGORITHMS[algorithm](target="y", features=_FEATURES, holdout=holdout)
    for row_count in rows:
        for name in strength or SEPARATIONS:
            random = np.random.default_rng([seed, row_count, list(SEPARATIONS).index(name)])
            process = RowGenerator(random, SEPARATIONS[name], algorithm == "linear-regression")
            with open_database(engine) as db:
                nights = Counter(simulate_retraining_runs(db, options, process, row_count, rounds))
            counts = ", ".join(
                f"{kind} {nights[kind, 'held_back']} ({nights[kind, 'warned']} warned)"
                for kind in dict.fromkeys(kind for kind, _ in nights)
            )
            click.echo(f"{row_count} rows, {name}, of {rounds} nights each: {counts}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    main()
