"""Runs commands and functions in a new Python process, and measures time and peak memory."""

import os
import pickle
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

_BENCHMARKS_DIRECTORY = Path(__file__).parent


@dataclass
class ProcessResult:
    seconds: float
    megabytes: float  # The peak resident set size of the process.
    last_line: str


def capture_output(command, **run_options):
    completed = subprocess.run(command, capture_output=True, **run_options)
    if completed.returncode:
        reason = completed.stderr.decode().strip().splitlines()[-3:]
        raise RuntimeError(
            " ".join(reason) or f"The process exited with status {completed.returncode}."
        )
    return completed.stdout.decode()


def run_python(*arguments, stdin=b""):
    command = [
        sys.executable,
        "-IS",
        _BENCHMARKS_DIRECTORY / "launcher.py",
        sys.executable,
        *arguments,
    ]
    # Allow bytecode caching, because an installed package has compiled bytecode.
    environment = {
        name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"
    }
    output = capture_output(command, input=stdin, cwd=_BENCHMARKS_DIRECTORY.parent, env=environment)
    *printed, figures = output.splitlines()
    seconds, size = map(float, figures.split())
    return ProcessResult(seconds, size / 1e6, "".join(printed[-1:]))


def run_sqlml(address, *arguments):
    return run_python("-m", "sqlml", "--db", address, *arguments)


def run_function(function, *arguments):
    """Call `function` in a new process. The result's `last_line` is its return value."""
    return run_python("-m", "benchmarks.child", stdin=pickle.dumps(partial(function, *arguments)))


def select_fastest_run(repeats, run):
    return min((run() for _ in range(repeats)), key=lambda result: result.seconds)
