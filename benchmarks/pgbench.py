"""Measures a stored function's calls per second with pgbench."""

import re
import shutil

from benchmarks.databases import Skipped
from benchmarks.processes import capture_output
from tests import postgres_server

CLIENT_COUNT, _DURATION_SECONDS, _INPUT_COUNT = 2, 2, 20


def measure_call_rate(database, render_call, columns):
    """Return calls per second. `render_call` receives arguments from the table `unseen`."""
    program = shutil.which("pgbench", path=postgres_server.find_bin_directory()) or shutil.which(
        "pgbench"
    )
    if not program:
        raise Skipped("pgbench is not installed.")
    options = [
        "-n",
        "-M",
        "prepared",
        f"-c{CLIENT_COUNT}",
        f"-j{CLIENT_COUNT}",
        f"-T{_DURATION_SECONDS}",
    ]
    as_text = ", ".join(f'CAST("{name}" AS TEXT)' for name in columns)
    # pgbench cannot generate random text, so write one script per input row for it to sample.
    for row_index, values in enumerate(
        database.db.sql(f"SELECT {as_text} FROM unseen LIMIT {_INPUT_COUNT}")
    ):
        arguments = []
        for column_index, value in enumerate(values):
            arguments.append(f":v{row_index}_{column_index}" if value else "NULL")
            options += ["-D", f"v{row_index}_{column_index}={value}"] if value else []
        (script := database.directory / f"call_{row_index}.sql").write_text(render_call(arguments))
        options += ["-f", script]
    report = capture_output([program, *options, database.address])
    return float(re.search(r"^tps = ([\d.]+)", report, re.MULTILINE)[1])
