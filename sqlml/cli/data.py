"""The commands `load`, `describe` and `sql`, which operate on user tables."""

import sys
from typing import Any

import click

from sqlml.cli import session
from sqlml.cli.options import build_options, select_given_values
from sqlml.core.results import Result
from sqlml.data.loading.load import derive_table_name
from sqlml.data.loading.options import FileOptions
from sqlml.engines.connection import is_postgres

_MAX_CORRELATIONS = 20


@click.command("load")
@click.argument("files", nargs=-1, required=True)
@click.option("--into", metavar="TABLE", help="The table. [default: the file's name]")
@click.option("--replace", is_flag=True, help="Replace the table's rows if it exists.")
@click.option("--append", is_flag=True, help="Add the rows to the table if it exists.")
@click.option(
    "--type",
    metavar="COLUMN=TYPE",
    multiple=True,
    help="A column's type, such as zip=text, day=date:dmy or price=double:comma. Repeatable.",
)
@session.add_swap_option
def load_files(files: tuple[str, ...], into: str | None, **options: Any) -> None:
    """Load CSV, Excel, JSON or Parquet files into a table.

    The load is atomic. CSV and JSON may be gzipped.

    \b
    sqlml load complaints.csv --into complaints
    sqlml load 'sales/*.xlsx' --into sales --append --null n/a
    """
    into = derive_table_name(files) if into is None else into
    row_count = session.open_database(writes=True).load(files, into, **select_given_values(options))
    session.print_result(Result(["table", "rows"], [(into, row_count)]))


load_files.params += build_options(FileOptions)


@click.command("describe")
@click.argument("source")
def describe_source(source: str) -> None:
    """Summarize the columns of a table, view, SELECT or file.

    Prints counts, missing values, mean, median, mode, range, standard deviation and the strongest
    correlations. --format json includes every correlation.

    \b
    sqlml describe listings
    """
    sections = session.open_database(writes=False).describe(source)
    if session.get_output_format() == "table":
        correlations = sections.pop("correlations")
        strongest = correlations.rows[:_MAX_CORRELATIONS]
        sections["strongest_correlations"] = Result(correlations.columns, strongest)
    session.print_sections(sections)


@click.command("sql", context_settings={"ignore_unknown_options": True})
@click.argument("query")
@session.add_swap_option
def run_sql(query: str) -> None:
    """Run SQL and print its rows.

    With - as the query, it is read from standard input.

    \b
    sqlml sql "SELECT * FROM sqlml.class_priors"
    """
    query = sys.stdin.read() if query == "-" else query
    db = session.open_database(writes=_needs_write_access(query))
    session.print_batches(db.sql_batches(query))


def _needs_write_access(query: str) -> bool:
    if is_postgres(session.get_address()):
        return True
    from sqlml.engines.duckdb.backend import is_read_only

    return not is_read_only(query)
