"""Checks that training is distributed over two Spark workers, and tolerates a worker failure.

Run it as: python -m scripts.spark_cluster
"""

import math
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

import click

import sqlml
from scripts.spark_servers import Cluster, SparkStartError, Worker, start_cluster

_FILE_COUNT = 8
_TOLERANCE = 1e-9
_SYNTHETIC_SHIPMENTS = """
CREATE TABLE shipments USING parquet AS
SELECT *, 5 + 2 * weight + 0.01 * distance + length(carrier) + randn(400) AS cost
FROM (
    SELECT 20 * rand(100) AS weight, 900 * rand(200) AS distance,
        element_at(array('air', 'rail', 'truck'), 1 + int(3 * rand(300))) AS carrier
    FROM range(0, {rows}, 1, {files})
)
"""

CheckResult = tuple[bool, str]  # A tuple (passed, description).


@click.command()
@click.option(
    "--rows",
    type=click.IntRange(10_000),
    default=1_000_000,
    show_default=True,
    help="Rows in the synthetic table.",
)
def main(rows: int) -> None:
    """Train on a Spark cluster, then again while a worker is killed. Exit with 1 on failure."""
    warnings.simplefilter("ignore", FutureWarning)  # PySpark emits FutureWarning about pandas.
    click.echo("Starting a master, two workers and a Connect server")
    settings = {"spark.sql.files.minPartitionNum": _FILE_COUNT, "spark.ui.liveUpdate.period": 0}
    all_passed = True
    try:
        with start_cluster(memory="1g", settings=settings, is_short_lived=True) as spark:
            _create_table(spark, rows)
            for passed, description in _run_checks(spark):
                click.echo(f"{'ok' if passed else 'FAILED':8}{description}")
                all_passed &= passed
    except (SparkStartError, sqlml.Error) as error:
        raise click.ClickException(str(error)) from None
    sys.exit(0 if all_passed else 1)


def _run_checks(spark: Cluster) -> Iterator[CheckResult]:
    surviving_worker, killed_worker = spark.workers
    before = [_count_completed_tasks(spark, worker) for worker in spark.workers]
    expected = _train_model(spark)
    for worker, initial_count in zip(spark.workers, before, strict=True):
        task_count = _count_completed_tasks(spark, worker) - initial_count
        yield task_count > 0, f"{worker.process.name} ran {task_count} tasks of the first training"

    has_ended = Event()
    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(
            _kill_worker_during_task,
            spark,
            killed_worker,
            _count_completed_tasks(spark, killed_worker),
            has_ended,
        )
        try:
            actual = _train_model(spark)
        finally:
            has_ended.set()
    name = killed_worker.process.name
    if (count_at_kill := killing.result()) is None:
        yield False, f"the second training ended before {name} ran a task: raise --rows"
        return
    lost = _get_executor(spark, killed_worker)
    yield (
        not lost["isActive"],
        f"{name} was killed in the second training, with its executor. "
        f"Tasks that Spark lost with it: {lost['failedTasks']}",
    )
    task_count = _count_completed_tasks(spark, surviving_worker) - count_at_kill
    yield (
        task_count > 0,
        f"{surviving_worker.process.name} ran {task_count} more tasks, and the training finished",
    )
    yield _compare_models(expected, actual)


def _create_table(spark: Cluster, rows: int) -> None:
    from pyspark.sql.connect.session import SparkSession

    session = SparkSession(spark.url)
    session.sql(_SYNTHETIC_SHIPMENTS.format(rows=rows, files=_FILE_COUNT))
    session.stop()


def _train_model(spark: Cluster) -> dict[str, float]:
    """Train a model and return its statistics, which a lost or duplicated row would change."""
    with sqlml.connect(":memory:") as db:
        model = db.train("cost", sqlml.LinearRegression(target="cost"), "shipments", on=spark.url)
        terms = db.sql("SELECT term, coalesce(coefficient, 0) FROM sqlml.coefficients")
        return {
            **{f"coefficient of {term}": value for term, value in terms},
            **{f"holdout's {name}": value for name, value in model.metrics.items()},
            "rows used": model.facts()["rows_used"],
        }


def _kill_worker_during_task(
    spark: Cluster, killed_worker: Worker, initial_count: int, has_ended: Event
) -> int | None:
    """Kill `killed_worker` during a task, and return the other workers' count of completed tasks.

    Return None if `has_ended` is set first.
    """
    while not has_ended.wait(0.05):
        executor = _get_executor(spark, killed_worker)
        if executor["completedTasks"] >= initial_count + _FILE_COUNT and executor["activeTasks"]:
            killed_worker.process.kill()
            return sum(
                _count_completed_tasks(spark, each)
                for each in spark.workers
                if each is not killed_worker
            )
    return None


def _compare_models(first: dict[str, float], second: dict[str, float]) -> CheckResult:
    differing = [
        f"{name} was {first.get(name)} and is {second.get(name)}"
        for name in first | second
        if not math.isclose(
            first.get(name, math.nan), second.get(name, math.nan), rel_tol=_TOLERANCE, abs_tol=1e-12
        )
    ]
    if differing:
        return False, f"the models differ: {'; '.join(differing)}"
    return True, f"the models agree to {_TOLERANCE} in all {len(first)} statistics"


def _get_executor(spark: Cluster, worker: Worker) -> Any:
    return next(filter(worker.owns_executor, spark.fetch_metrics("allexecutors")))


def _count_completed_tasks(spark: Cluster, worker: Worker) -> int:
    return int(_get_executor(spark, worker)["completedTasks"])


if __name__ == "__main__":
    main()
