"""Writes the SQL of each case and dialect to a directory, without training anything.

Usage: python -m scripts.sql_diff.render OUTPUT_DIRECTORY [CASE_PREFIX ...]
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from scripts.sql_diff.cases import CASES, SOURCE
from sqlml.algorithms.base import Algorithm
from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.data.sources import Source, open_source
from sqlml.engines.backend import Backend
from sqlml.engines.connection import open_backend
from sqlml.engines.dialect import Dialect
from sqlml.engines.duckdb.dialect import DUCKDB
from sqlml.engines.postgresql.dialect import POSTGRES
from sqlml.plans import emitter
from sqlml.plans.context import ModelContext
from sqlml.plans.plan import Plan, Query
from sqlml.registry.definitions import Definition
from sqlml.schema.shared_code import render_shared_code
from sqlml.serving import batch, stored_functions
from sqlml.serving.business_rules.rules import RuleList, read_rules
from sqlml.spark.dialect import SPARK
from sqlml.training import procedures, watermark
from sqlml.training.request import RunRequest
from sqlml.training.run_plan import Training, plan_release

DIALECTS = {"duckdb": DUCKDB, "postgresql": POSTGRES, "spark": SPARK}
SHARED_CASE = "schema"
_RULES = RuleList(1, read_rules([{"name": "r", "when": "prediction IS NULL", "then": "a"}], "b"))


class _SilentLogger(ProgressLogger):
    def warn(self, message: str) -> None:
        pass


def build_definition(backend: Backend, source: Source, algorithm: Algorithm) -> Definition:
    algorithm = watermark.bind_watermark(algorithm, source).bind_source(source)
    algorithm = algorithm.infer_options(backend, source, _SilentLogger())
    signature = algorithm.build_task().build_signature(source)
    return Definition("m", algorithm, source.qualified_name, "public", signature)


def render_model(dialect: Dialect, definition: Definition, source: Source) -> Iterator[tuple]:
    """Yield (part, SQL) for each job of a model."""
    task, signature = definition.task, definition.signature

    def render_job(build_query: Callable[[ModelContext], Query]) -> str:
        plan = Plan(dialect, "m")
        try:
            plan.execute(build_query(definition.create_context(plan, "7")))
        except Error as error:
            return str(error)
        return emitter.render_listing(plan.steps)

    validation = source if task.score_metric and definition.algorithm.watermark else None
    training = Training(dialect, definition, 1, source, validation)
    request = RunRequest("0", "true", "is_incremental", "NULL")
    yield (
        "train",
        emitter.render_listing(
            training.plan_run(request) + plan_release(dialect, "m", request, [])
        ),
    )
    yield "evaluate", render_job(partial(task.plan_evaluation, source=source))
    yield "drift", render_job(partial(task.plan_drift, source=source))
    inputs = signature.inputs
    yield (
        "batch",
        render_job(lambda c: batch.plan_predictions(c.plan, definition, "7", "t", inputs, "a, ")),
    )
    if dialect is SPARK:
        return
    yield "parameters", render_job(task.estimator.select_parameters)
    summary = task.estimator.select_summary(Plan(dialect, "m"), "m", 1)
    yield "summary", emitter.render_script(query.sql for query in summary.values())
    yield (
        "functions",
        emitter.render_script(
            stored_functions.create_functions(dialect, definition, {1: definition}, 7)
        ),
    )
    yield (
        "procedures",
        emitter.render_script(procedures.render_procedures(dialect, definition, 1, None)),
    )
    try:
        yield (
            "business_rules",
            emitter.render_script(stored_functions.create_rules(dialect, definition, _RULES)),
        )
    except Error as error:
        yield "business_rules", str(error)


def render_cases(
    dialects: Mapping[str, Dialect], prefixes: tuple[str, ...] = ("",)
) -> Iterator[tuple[str, str]]:
    """Yield (file name, SQL) for the cases whose names start with one of `prefixes`."""
    for engine, dialect in dialects.items():
        if SHARED_CASE.startswith(prefixes) and dialect is not SPARK:
            yield (
                f"{SHARED_CASE}.{engine}.shared.sql",
                emitter.render_script(render_shared_code(dialect)),
            )
    with closing(open_backend(":memory:", read_only=False)) as backend:
        backend.execute(f"CREATE TABLE tickets AS {SOURCE}")
        source = open_source(backend, "tickets", _SilentLogger())
        for case in (name for name in CASES if name.startswith(prefixes)):
            definition = build_definition(backend, source, CASES[case])
            for engine, dialect in dialects.items():
                for part, sql in render_model(dialect, definition, source):
                    yield f"{case}.{engine}.{part}.sql", sql


def write_cases(output_directory: Path, prefixes: tuple[str, ...]) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    for file_name, sql in render_cases(DIALECTS, prefixes):
        (output_directory / file_name).write_text(sql, encoding="utf-8")


if __name__ == "__main__":
    write_cases(Path(sys.argv[1]), tuple(sys.argv[2:]) or ("",))
