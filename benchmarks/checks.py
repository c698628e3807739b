"""Checks that have no peer library: startup time, scaling, memory, size and retraining."""

import os
import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import processes, training
from benchmarks.cases import CASES, CORE_CASES, TEXT_BAYES_CASE
from benchmarks.databases import ENGINES
from benchmarks.inputs import texts
from benchmarks.results import Figure, Subject, format_number
from benchmarks.timing import (
    measure_best_run,
    measure_call_milliseconds,
    measure_min_seconds,
    measure_seconds,
)

_STARTUP_RUN_COUNT = 7
_TABLE_MEGABYTES, _MIN_MEMORY_LIMIT_MEGABYTES = 520, 64
_SMALL_ROW_COUNT, _RETRAINING_COUNT = 2_000, 60
_MAX_TIME_GROWTH = 12  # The limit on the ratio of training times, for ten times the rows.
_LABEL_COUNT, _TEXTS_PER_LABEL, _WORDS_PER_TEXT = 1_000, 5, 12


def run_checks(names, cases, engines, settings, databases, results):
    for name in names:
        check, supported_cases, supported_engines = CHECKS[name]
        for case in (each for each in cases if each in supported_cases):
            for engine in (each for each in engines if each in supported_engines):
                subject = Subject(case.name, name, engine)
                with results.capture_failure(subject):
                    for figure in check(case, engine, settings, databases):
                        results.add_figure(subject, figure)


def check_startup(case, engine, settings, databases):
    """Time `sqlml predict` against importing the database driver, with and without SQLAlchemy."""
    rows = _generate_rows(case, _SMALL_ROW_COUNT, settings)
    driver = "duckdb" if engine == "duckdb" else "psycopg"
    with databases.create_database(engine, train=rows) as database:
        database.db.train("m", _create_algorithm(case), "train")
        database.disconnect()
        runs = {
            "": partial(
                processes.run_sqlml, database.address, "predict", "m", rows["body"][0].as_py()
            ),
            **{
                modules: partial(processes.run_python, "-c", f"import {modules}")
                for modules in (driver, f"{driver}, sqlalchemy")
            },
        }
        # Interleave the runs, so that transient load affects all of them equally.
        rounds = [[run().seconds for run in runs.values()] for _ in range(_STARTUP_RUN_COUNT)]
    sqlml_seconds, *others = map(min, zip(*rounds, strict=True))
    yield Figure("sqlml predict", sqlml_seconds)
    for modules, import_seconds in zip(list(runs)[1:], others, strict=True):
        yield Figure(
            f"import {modules}",
            import_seconds,
            note=f"sqlml takes {sqlml_seconds / import_seconds:.2f}× as long",
        )


def check_scaling(case, engine, settings, databases):
    large = case.inputs["large"]
    large_row_count = max(large.get_row_count(engine, settings.scale), 10 * large.min_row_count)
    algorithm, times = _create_algorithm(case, **case.no_evaluation_options), []
    # The smaller size has one extra run, so that its timing excludes template compilation.
    sizes = {"train on N": (large_row_count // 10, 1), "train on 10N": (large_row_count, 0)}
    for title, (size, extra_run_count) in sizes.items():
        rows = _generate_rows(case, size, settings)
        with databases.create_database(engine, train=rows) as database:
            repeats = settings.repeats + extra_run_count
            times.append(_time_first_training(database, algorithm, repeats))
        growth = f", {times[1] / times[0]:.1f}× the time" if len(times) > 1 else ""
        yield Figure(title, times[-1], note=f"{len(rows):,} rows{growth}")
    if times[1] > _MAX_TIME_GROWTH * times[0]:
        yield Figure("limit", error=f"Ten times the rows took over {_MAX_TIME_GROWTH}× the time.")


def check_many_labels(case, engine, settings, databases):
    """Measure the training time and the stored size of a model of short texts and many labels."""
    label_count = max(2, int(_LABEL_COUNT * settings.scale))
    rows = texts.generate_balanced_texts(
        np.random.default_rng(settings.seed),
        label_count * _TEXTS_PER_LABEL,
        test_count=0,
        words=_WORDS_PER_TEXT,
        labels=label_count,
    )
    with databases.create_database(engine, train=rows.train) as database:
        initial_megabytes = _measure_megabytes(database)
        database.db.train("m", algorithm := _create_algorithm(case, holdout=0), "train")
        stored_megabytes = _measure_megabytes(database) - initial_megabytes
        yield Figure("stored size", stored_megabytes, unit="MB", note=rows.title)
        for title, each in {"train": algorithm, "train, default": _create_algorithm(case)}.items():
            yield Figure(title, _time_first_training(database, each, settings.repeats))


def check_embedded_duckdb(case, engine, settings, databases):
    """Compare `on="duckdb"` with exporting the same rows and training on a DuckDB file."""
    row_count = case.inputs["large"].get_row_count("duckdb", settings.scale)
    rows = _generate_rows(case, row_count, settings)
    algorithm, repeats = _create_algorithm(case, **case.no_evaluation_options), settings.repeats + 1
    with databases.create_database("duckdb", train=rows) as database:
        duckdb_seconds = _time_first_training(database, algorithm, repeats)
    yield Figure("train in DuckDB", duckdb_seconds, note=f"{len(rows):,} rows")
    with databases.create_database(engine, train=rows) as database:
        export = partial(database.exporter.fetch_frame, "SELECT * FROM train")
        yield Figure("export", export_seconds := measure_best_run(repeats, export))
        seconds = _time_first_training(database, algorithm, repeats, on="duckdb")
    note = f"{seconds / (duckdb_seconds + export_seconds):.2f}× their sum"
    yield Figure("train with --on duckdb", seconds, note=note)


def check_memory(case, engine, settings, databases):
    """Measure Python's peak heap under DuckDB's memory_limit. Table sizes are Arrow sizes."""
    row_bytes = _generate_rows(case, 10_000, settings).nbytes / 10_000
    rows = _generate_rows(case, int(_TABLE_MEGABYTES * 1e6 * settings.scale / row_bytes), settings)
    megabytes = rows.nbytes / 1e6
    limit = max(_MIN_MEMORY_LIMIT_MEGABYTES, int(megabytes / 4))
    with databases.create_database(
        engine, tenth=rows.slice(0, len(rows) // 10), train=rows
    ) as database:
        database.disconnect()
        database.db.sql(f"SET memory_limit = '{limit}MB'")
        # A warm-up training loads the modules and templates before memory tracing starts.
        database.db.train("first", _create_algorithm(case), "tenth")
        for table, title in (("tenth", "a tenth"), ("train", "all")):
            tracemalloc.start()
            try:
                elapsed = training.time_training(database.db, table, _create_algorithm(case), table)
                peak = tracemalloc.get_traced_memory()[1] / 1e6
            finally:
                tracemalloc.stop()
            yield Figure(f"Python's heap, {title}", peak, unit="MB")
    note = f"{len(rows):,} rows, {megabytes:,.0f} MB, {megabytes / limit:.1f}× the limit"
    yield Figure("train, while traced", elapsed, note=note)


def check_incremental_retraining(case, engine, settings, databases):
    """Compare incremental with full retraining, after the table has grown by 1%."""
    rows = _generate_rows(
        case, case.inputs["large"].get_row_count(engine, 1.01 * settings.scale), settings
    )
    old_row_count = len(rows) * 100 // 101
    rows = rows.append_column("id", [range(len(rows))])
    variants = {
        "with_holdout": ("default", {}),
        "without_holdout": ("holdout=0", case.no_evaluation_options),
    }
    with databases.create_database(
        engine, train=rows.slice(0, old_row_count), added=rows.slice(old_row_count)
    ) as database:
        for name, (_, extra_options) in variants.items():
            database.db.train(
                name, _create_algorithm(case, watermark="id", **extra_options), "train"
            )
        database.db.sql("INSERT INTO train SELECT * FROM added")
        for name, (title, _) in variants.items():
            retrain = partial(database.db.retrain, name, promote=False)
            sqlml_seconds, full = (
                measure_min_seconds(
                    settings.repeats,
                    partial(measure_seconds, partial(retrain, incremental=is_incremental)),
                )
                for is_incremental in (True, False)
            )
            note = f"{old_row_count:,} rows, {full / sqlml_seconds:.1f}× as fast as in full"
            yield Figure(f"retrain, {title}", sqlml_seconds, note=note)


def check_repeated_retraining(case, engine, settings, databases):
    """Measure database size and call latency over repeated retraining with the default `keep`."""
    rows = _generate_rows(case, _SMALL_ROW_COUNT, settings)
    half = max(2, int(_RETRAINING_COUNT * min(1, settings.scale) / 2))
    with databases.create_database(engine, train=rows) as database:
        model = database.db.train("m", _create_algorithm(case), "train")
        for first in (1, half + 1):
            size = max(_retrain_and_measure_size(database) for _ in range(half))
            call = measure_call_milliseconds(model.predict, rows["body"][:200].to_pylist())
            title = f"runs {first} to {first + half - 1}"
            yield Figure(
                title, size, unit="MB", note=f"at most; then {format_number(call)} ms a call"
            )


def _retrain_and_measure_size(database):
    database.db.retrain("m")
    return _measure_megabytes(database)


def _measure_megabytes(database):
    if database.is_postgres:
        database.db.sql("VACUUM")  # Reclaim dead tuples, as autovacuum would.
        return database.db.sql("SELECT pg_database_size(current_database())")[0][0] / 1e6
    database.db.sql("CHECKPOINT")  # Flush the write-ahead log, as closing the file would.
    return os.path.getsize(database.address) / 1e6


def _time_first_training(database, algorithm, repeats, on=None):
    """Return the minimum seconds to train a new model on the table `train`."""

    def time_training():
        elapsed = training.time_training(database.db, "timed", algorithm, on=on)
        database.db.drop("timed")
        return elapsed

    database.warm_cache("train")
    return measure_min_seconds(repeats, time_training)


def _create_algorithm(case, **extra_options):
    return case.algorithm(**case.options, **case.inputs["large"].options, **extra_options)


def _generate_rows(case, size, settings):
    """Generate a training table of `size` rows from the case's large input."""
    source = replace(case.inputs["large"], row_count=size, test_ratio=0)
    return source.build_tables("duckdb", replace(settings, scale=1)).train


_BOOSTING_CASE = next(case for case in CASES if case.name == "boosting")
CHECKS = {
    "start-up": (check_startup, [TEXT_BAYES_CASE], ENGINES),
    "scaling": (check_scaling, CASES, ENGINES),
    "many-labels": (check_many_labels, [TEXT_BAYES_CASE], ENGINES),
    "on-duckdb": (check_embedded_duckdb, [_BOOSTING_CASE], ["postgresql"]),
    "memory": (check_memory, CORE_CASES, ["duckdb"]),
    "incremental": (check_incremental_retraining, [TEXT_BAYES_CASE], ENGINES),
    "repeated-retraining": (check_repeated_retraining, [TEXT_BAYES_CASE], ENGINES),
}
