"""Compares the working tree with release 0.1.0, each in its own process on the same tables."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import processes
from benchmarks.release_workload import measure_workload
from benchmarks.results import Figure, Subject

RELEASE, _COMMIT = "0.1.0", "48589b1"
_ROOT = Path(__file__).parent.parent


def run_comparisons(cases, shapes, engines, settings, databases, results):
    with TemporaryDirectory(prefix="sqlml-release-") as directory:
        archive = Path(directory, "release.tar")
        processes.capture_output(["git", "-C", _ROOT, "archive", "--output", archive, _COMMIT])
        shutil.unpack_archive(archive, directory, filter="data")
        for case in cases:
            for shape in shapes:
                for engine in case.inputs[shape].engines if shape in case.inputs else ():
                    subject = Subject(case.name, f"against {RELEASE}, {shape} inputs", engine)
                    if engine in engines:
                        with results.capture_failure(subject):
                            arguments = case, case.inputs[shape], engine, settings, databases
                            for figure in _compare_with_release(directory, *arguments):
                                results.add_figure(subject, figure)


def _compare_with_release(release_directory, case, source, engine, settings, databases):
    tables = source.build_tables(engine, settings)
    options = {**case.options, **source.options}
    variants = {"train": options | case.no_evaluation_options}
    if case.no_evaluation_options:
        variants["train, default"] = options
    workload = case.algorithm.__name__, variants, settings.repeats
    with databases.create_database(
        engine, train=tables.train, unseen=tables.test_inputs
    ) as database:
        database.db.uninstall()  # Each release installs its own schema.

        def measure_release(directory):
            database.drop_table("scored")
            database.disconnect()
            run = processes.run_function(measure_workload, directory, database.address, *workload)
            scored = database.exporter.fetch_frame("SELECT * FROM scored ORDER BY id")
            return json.loads(run.last_line), float(case.quality(tables, scored))

        (current, released), qualities = zip(
            *map(measure_release, [str(_ROOT), release_directory]), strict=True
        )
    for name, (value, unit) in current.items():
        yield Figure(name, value, released[name][0], unit)
    yield Figure("quality", *qualities, "", case.quality.title)
