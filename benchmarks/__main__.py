"""Benchmarks sqlml against exporting the rows to a Python library: python -m benchmarks"""

import logging
import os
import sys
from pathlib import Path

import click

from benchmarks import checks, harness, markdown, release
from benchmarks.cases import CASES, SHAPES
from benchmarks.databases import ENGINES, DatabaseFactory
from benchmarks.inputs import Settings
from benchmarks.measurements import INTERFACES, MEASUREMENTS, OPERATIONS
from benchmarks.results import Results, read_figures


def _create_filter_option(flag, choices, help):
    return click.option(flag, type=click.Choice(list(choices)), multiple=True, help=help)


@click.command()
@_create_filter_option("--algorithm", (case.name for case in CASES), "Only this algorithm.")
@_create_filter_option("--shape", SHAPES, "Only inputs of this shape.")
@_create_filter_option("--engine", ENGINES, "Only this engine.")
@_create_filter_option("--work", OPERATIONS, "Only training, batch scoring or single calls.")
@_create_filter_option("--interface", INTERFACES, "Only this interface.")
@_create_filter_option("--check", checks.CHECKS, "Only this check, and no comparisons.")
@click.option(
    "--against-release",
    is_flag=True,
    help=f"Compare with release {release.RELEASE} and nothing else, by default on small inputs.",
)
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="The factor by which to multiply the row counts of synthetic inputs.",
)
@click.option("--repeats", type=click.IntRange(1), default=1, help="Runs for each timing.")
@click.option("--seed", type=click.IntRange(0), default=1, help="The seed of synthetic inputs.")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Append the figures to this file, as lines of JSON.",
)
@click.option(
    "--markdown",
    "as_markdown",
    is_flag=True,
    help="Print a Markdown table at the end. With --output, it has that file's latest figures.",
)
@click.option("--no-run", is_flag=True, help="Measure nothing: only print the table of --output.")
def main(algorithm, shape, engine, work, interface, check, output, as_markdown, no_run, **settings):
    """Compare sqlml with exporting to a library. A ratio above 1 favors sqlml.

    The filter options are repeatable. With no filter except --engine, the checks run too.
    """
    against_release = settings.pop("against_release")
    if no_run and not (output and output.exists()):
        raise click.UsageError("--no-run needs --output, with a file that an earlier run wrote.")
    logging.getLogger("sqlml").setLevel(logging.ERROR)
    results = Results(output, **settings)
    cases = [case for case in CASES if case.name in algorithm or not algorithm]
    measurements = [
        measurement
        for measurement in MEASUREMENTS
        if measurement.operation in (work or OPERATIONS)
        and measurement.interface in (interface or INTERFACES)
    ]
    if not no_run:
        click.echo(
            f"{os.cpu_count()} cores, "
            + ", ".join(f"{name} {value}" for name, value in settings.items())
        )
        with DatabaseFactory() as databases:
            context = Settings(**settings), databases, results
            if against_release:
                release.run_comparisons(cases, shape or ["small"], engine or ENGINES, *context)
            elif not check:
                harness.run_comparisons(
                    cases, shape or SHAPES, engine or ENGINES, measurements, *context
                )
            if check or not (algorithm or shape or work or interface or against_release):
                checks.run_checks(check or checks.CHECKS, cases, engine or ENGINES, *context)
        click.echo(f"\n{results.minutes:.1f} minutes, {results.failures} failed\n")
    if as_markdown or no_run:
        click.echo(
            markdown.render_tables(
                read_figures(output) if output and output.exists() else results.figures
            )
        )
    sys.exit(bool(results.failures))


main()
