"""The commands that manage the schema and privileges."""

import sys
from collections.abc import Sequence

import click

from sqlml.cli import session


@click.command("grant")
@click.argument("role")
@click.option("--model", "models", metavar="NAME", required=True, multiple=True, help="The model.")
@click.option("--inspect", is_flag=True, help="Also grant the model's rows in the views.")
def grant_access(role: str, models: Sequence[str], inspect: bool) -> None:
    """Allow a PostgreSQL role to call a model's functions."""
    session.open_existing_database().grant(role, models, inspect=inspect)
    session.print_message(f"{role} can call{' and inspect' * inspect}: {', '.join(models)}.")


@click.command("revoke")
@click.argument("role")
@click.option("--model", "models", metavar="NAME", multiple=True, help="The model. [default: all]")
def revoke_access(role: str, models: Sequence[str]) -> None:
    """Revoke a role's access to models."""
    revoked = session.open_existing_database().revoke(role, models)
    message = f"Revoked: {', '.join(revoked)}." if revoked else f"{role} had no such grant."
    session.print_message(message)


@click.command("migrate")
@click.option("--sql", "print_only", is_flag=True, help="Print the SQL without running it.")
def migrate_schema(print_only: bool) -> None:
    """Install or upgrade the sqlml schema."""
    db = session.open_database(writes=not print_only)
    if print_only:
        click.echo(db.migration_sql())
    elif db.migrate():
        session.print_message("The schema is now up to date.")
    else:
        session.print_message("Nothing to migrate.")


@click.command("uninstall")
@click.option("--yes", is_flag=True, help="Skip the confirmation prompt.")
def uninstall_schema(yes: bool) -> None:
    """Drop all models and all other sqlml objects.

    The command fails if one of your views depends on any of them.
    """
    db = session.open_existing_database()
    if sys.stdin.isatty() and not yes:
        click.confirm(f"Delete all the models in {db.description}?", abort=True, err=True)
    session.print_message("Uninstalled." if db.uninstall() else "sqlml is not installed there.")
