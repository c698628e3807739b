"""Benchmarks sqlml against Spark MLlib on one cluster: python -m benchmarks.spark"""

import logging
import sys
import warnings
from collections import namedtuple
from functools import partial
from itertools import count

import click
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql.connect.client.retries import DefaultPolicy

import sqlml
from benchmarks.spark_metrics import IoMeter
from benchmarks.spark_workloads import WORKLOADS
from benchmarks.timing import measure_best_run, measure_seconds
from scripts.spark_servers import SparkStartError, start_cluster

_WORKER_COUNT = 2
_SMALL_SIZE_DIVISOR = 4
_MAX_TEST_ROWS = 100_000
_SETTINGS = {
    "spark.sql.ui.retainedExecutions": 1_000_000,
    # With memory control, the Connect server saves each model to disk, inflating MLlib's timings.
    "spark.connect.session.connectML.mlCache.memoryControl.enabled": "false",
}

TrainingResult = namedtuple("TrainingResult", "small_seconds seconds quality io_metrics")


@click.command()
@click.option(
    "--workload",
    "names",
    type=click.Choice(WORKLOADS),
    multiple=True,
    default=("naive-bayes", "linear-regression"),
    show_default=True,
)
@click.option("--rows", type=click.IntRange(1000), help="Overrides each workload's row count.")
@click.option("--repeats", type=click.IntRange(1), default=1, help="Runs for each timing.")
@click.option("--cores", type=click.IntRange(1), default=64, help="The cores to extrapolate to.")
@click.option("--memory", default="4g", show_default=True, help="For each executor and the driver.")
@click.option("--seed", default=1, show_default=True)
def main(names, rows, repeats, cores, memory, seed):
    """Compare sqlml with Spark MLlib on synthetic tables. A ratio above 1 favors sqlml."""
    warnings.simplefilter("ignore", FutureWarning)  # PySpark emits FutureWarning about pandas.
    logging.getLogger("sqlml").setLevel(logging.ERROR)
    click.echo(f"{_WORKER_COUNT} workers of one core, best of {repeats} after a warm-up")
    has_failed = False
    try:
        with (
            start_cluster(_WORKER_COUNT, memory, _SETTINGS) as spark,
            _connect_session(spark.url) as session,
        ):
            for name in names:
                workload = WORKLOADS[name]
                size = rows or workload.row_count
                try:
                    _run_workload(
                        name, workload, SparkComparison(spark, session, repeats), size, cores, seed
                    )
                except (sqlml.Error, PySparkException) as error:
                    click.echo(f"  {name} failed: {str(error).strip().splitlines()[0][:500]}")
                    has_failed = True
    except SparkStartError as error:
        raise click.ClickException(str(error)) from None
    sys.exit(has_failed)


def _connect_session(url):
    session = SparkSession.builder.remote(url).getOrCreate()
    # Limit max_retries: at exit the client frees MLlib's models, and by default would retry the
    # stopped server for ten minutes.
    session.client.set_retry_policies([DefaultPolicy(max_retries=2)])
    return session


class SparkComparison:
    """Times training on the tables `small` and `large`, and evaluates on the table `fresh`."""

    def __init__(self, spark, session, repeats):
        self._spark, self._session, self._repeats = spark, session, repeats

    def create_table(self, table, query):
        """Create a Parquet table, and return its size in bytes."""
        self._session.sql(f"DROP TABLE IF EXISTS {table}")
        self._session.sql(f"CREATE TABLE {table} USING parquet AS {query}")
        files = (self._spark.directory / "warehouse" / table).glob("*.parquet")
        return sum(file.stat().st_size for file in files)

    def measure_sqlml(self, workload, algorithm):
        # Train under a new model name each time, because retraining would reuse stored stems.
        names, url = (f"model_{number}" for number in count()), self._spark.url
        with sqlml.connect(":memory:") as db:
            return self._measure_training(
                lambda table: db.train(next(names), algorithm, table, on=url),
                partial(workload.quality.score_sqlml, self._session, url, db),
            )

    def measure_mllib(self, workload):
        return self._measure_training(
            lambda table: workload.fit(self._session.table(table)),
            partial(workload.quality.score_mllib, self._session),
        )

    def _measure_training(self, train, measure):
        train("small")
        small_seconds = measure_best_run(self._repeats, partial(train, "small"))
        meter, models = IoMeter(self._spark), []
        times = [measure_seconds(lambda: models.append(train("large")))]
        io_metrics = meter.collect_metrics("large")
        times += [measure_seconds(partial(train, "large")) for _ in range(self._repeats - 1)]
        return TrainingResult(small_seconds, min(times), measure(models[0]), io_metrics)


def _run_workload(name, workload, comparison, rows, cores, seed):
    small = rows // _SMALL_SIZE_DIVISOR
    comparison.create_table("small", workload.render_table(small, seed))
    comparison.create_table("fresh", workload.render_table(min(rows, _MAX_TEST_ROWS), seed + 1))
    size = comparison.create_table("large", workload.render_table(rows, seed))
    click.echo(f"\n{name}: {rows:,} rows, {size / 1e6:,.0f} MB of Parquet")
    mllib_outcome = comparison.measure_mllib(workload)
    sqlml_outcomes = {
        title: comparison.measure_sqlml(workload, each)
        for title, each in workload.algorithms.items()
    }

    def print_line(title, format_cell, has_peer=True):
        cells = [
            *map(format_cell, sqlml_outcomes.values()),
            format_cell(mllib_outcome) if has_peer else "",
        ]
        click.echo(_format_line(title, cells))

    click.echo(_format_line("", [*sqlml_outcomes, "MLlib"]))
    print_line(f"seconds for {small:,} rows", lambda outcome: f"{outcome.small_seconds:.1f}")
    print_line(f"seconds for {rows:,} rows", lambda outcome: f"{outcome.seconds:.1f}")
    print_line(
        "ratio", lambda outcome: f"{mllib_outcome.seconds / outcome.seconds:.2f}", has_peer=False
    )
    print_line(workload.quality.name, lambda outcome: f"{outcome.quality:.6g}")
    # MLlib also reads cached blocks of the source, so source_rows is reported only for sqlml.
    print_line(
        "passes over the source",
        lambda outcome: f"{outcome.io_metrics.source_rows / rows:.2f}",
        False,
    )
    print_line(
        "the same, with scratch rows",
        lambda outcome: f"{outcome.io_metrics.all_rows / rows:.2f}",
        False,
    )
    print_line("MB shuffled", lambda outcome: f"{outcome.io_metrics.shuffled_bytes / 1e6:.2f}")
    print_line(
        "MB of scratch written",
        lambda outcome: f"{outcome.io_metrics.written_bytes / 1e6:.2f}",
        False,
    )
    for each in sorted({_WORKER_COUNT, cores}):
        format_cell = partial(_extrapolate_minutes, small=small, rows=rows, cores=each)
        print_line(f"minutes for 10^9 rows, {each} cores", format_cell)


def _extrapolate_minutes(outcome, small, rows, cores):
    """Extrapolate linearly to 10^9 rows. More cores reduce the slope, but not the intercept."""
    if outcome.seconds <= outcome.small_seconds:
        return "too few rows"
    # Prefix "~" if `seconds` < 1.5 * `small_seconds`, because noise then dominates the slope.
    prefix = "~" * (outcome.seconds < 1.5 * outcome.small_seconds)
    seconds_per_row = (outcome.seconds - outcome.small_seconds) / (rows - small)
    fixed_seconds = max(0, outcome.seconds - seconds_per_row * rows)
    return f"{prefix}{(fixed_seconds + 1e9 * seconds_per_row * _WORKER_COUNT / cores) / 60:,.1f}"


def _format_line(title, cells):
    return f"  {title:36}{''.join(f'{cell:>14}' for cell in cells)}".rstrip()


if __name__ == "__main__":
    main()
