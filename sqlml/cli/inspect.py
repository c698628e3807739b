"""The read-only commands that list, inspect and compare models."""

import click

from sqlml.cli import session
from sqlml.core.results import Result


@click.command("list")
def list_models() -> None:
    """List the models."""
    db = session.open_database(writes=False)
    models = db.models()
    if not models:
        session.print_message(f"There are no models in {db.description}. Try: sqlml demo")
    if models or session.get_output_format() != "table":
        session.print_result(models)


@click.command("show")
@click.argument("name")
@click.option("--version", type=int, help="The version to show. [default: the live one]")
def show_model(name: str, version: int | None) -> None:
    """Show a model's options, metrics and parameters."""
    session.print_sections(session.open_database(writes=False).model(name).describe(version))


@click.command("report")
@click.argument("name")
@click.option("--output", "-o", metavar="FILE", help="The output file. [default: NAME.html]")
@click.option("--version", type=int, help="The version to report on. [default: the live one]")
@click.option("--replace", is_flag=True, help="Overwrite a file that is not a report.")
def write_report(name: str, output: str | None, version: int | None, replace: bool) -> None:
    """Write a model's report as one HTML page."""
    page = session.open_database(writes=False).model(name).report(version)
    page.save(file := output or f"{name}.html", replace)
    session.print_result(Result(["report"], [(file,)]))


@click.command("emit")
@click.argument("name")
def emit_sql(name: str) -> None:
    """Print the SQL of a model's functions and training."""
    click.echo(session.open_database(writes=False).emit(name))


@click.command("diff")
@click.argument("name")
@click.argument("old", type=int, required=False)
@click.argument("new", type=int, required=False)
def diff_versions(name: str, old: int | None, new: int | None) -> None:
    """Show the differences between two versions.

    NEW defaults to the latest version, and OLD to the version that was live when NEW was trained.
    """
    session.print_sections(session.open_database(writes=False).model(name).diff(old, new))


@click.command("drift")
@click.argument("name")
@click.option("--from", "source", metavar="SOURCE", required=True, help="The new rows.")
def measure_drift(name: str, source: str) -> None:
    """Compare new rows with a model's training data.

    --format json also includes the share of rows in each feature's bins.
    """
    sections = session.open_database(writes=False).model(name).drift(source)
    if session.get_output_format() == "table":
        del sections["bins"]
    session.print_sections(sections)
