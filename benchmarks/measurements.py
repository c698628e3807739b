"""Lists the measurements of every benchmark case, in execution order."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.harness import CaseRunner

OPERATIONS = ("train", "batch", "single")
INTERFACES = ("python", "command", "procedure", "function")


@dataclass(frozen=True)
class Measurement:
    name: str
    operation: str
    interface: str
    measure: Callable
    needs_postgres: bool = False
    # If `is_expensive`, a case with `is_slow` runs this measurement only on its "small" input.
    is_expensive: bool = False


MEASUREMENTS = (
    Measurement("train", "train", "python", CaseRunner.measure_training),
    Measurement(
        "train, default", "train", "python", CaseRunner.measure_default_training, is_expensive=True
    ),
    Measurement(
        "train, on DuckDB",
        "train",
        "python",
        CaseRunner.measure_training_on_duckdb,
        needs_postgres=True,
    ),
    Measurement("batch", "batch", "python", CaseRunner.measure_batch_prediction),
    Measurement(
        "CALL predict_table",
        "batch",
        "procedure",
        CaseRunner.measure_batch_by_procedure,
        needs_postgres=True,
    ),
    Measurement("function over table", "batch", "function", CaseRunner.measure_batch_by_function),
    Measurement("one call, Python", "single", "python", CaseRunner.measure_python_call),
    Measurement("one call, stored", "single", "function", CaseRunner.measure_driver_call),
    Measurement(
        "pgbench", "single", "function", CaseRunner.measure_pgbench_rate, needs_postgres=True
    ),
    Measurement(
        "command: batch", "batch", "command", CaseRunner.measure_batch_by_command, is_expensive=True
    ),
    Measurement(
        "CALL retrain",
        "train",
        "procedure",
        CaseRunner.measure_training_by_procedure,
        needs_postgres=True,
        is_expensive=True,
    ),
    Measurement(
        "command: train",
        "train",
        "command",
        CaseRunner.measure_training_by_command,
        is_expensive=True,
    ),
)
