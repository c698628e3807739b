"""The commands that change a model's versions, without training."""

from collections.abc import Sequence

import click

from sqlml.cli import session
from sqlml.core.results import Result

replace_option = click.option(
    "--replace", is_flag=True, help="Allow the stored functions' signature to change."
)


@click.command("promote")
@click.argument("name")
@click.argument("version", type=int)
@replace_option
@session.add_swap_option
def promote_version(name: str, version: int, replace: bool) -> None:
    """Make a stored version live, and unpin the model."""
    session.open_existing_database().promote(name, version, replace=replace)
    session.print_message(f"Version {version} of {name} is live.")


@click.command("rollback")
@click.argument("name")
@replace_option
@session.add_swap_option
def roll_back_model(name: str, replace: bool) -> None:
    """Restore the previous live version, and pin it."""
    model = session.open_existing_database().rollback(name, replace=replace)
    session.print_message(
        f"Version {model.version} of {name} is live, until you promote another or unpin it."
    )


@click.command("pin")
@click.argument("name")
@session.add_swap_option
def pin_model(name: str) -> None:
    """Prevent retraining from changing the live version."""
    session.open_existing_database().pin(name)
    session.print_message(f"Pinned {name}.")


@click.command("unpin")
@click.argument("name")
@session.add_swap_option
def unpin_model(name: str) -> None:
    """Allow retraining to change the live version."""
    session.open_existing_database().unpin(name)
    session.print_message(f"Unpinned {name}.")


@click.command("prune")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--keep", type=int, help="The number of versions to keep. [default: the model's]")
@session.add_swap_option
def prune_versions(names: Sequence[str], keep: int | None) -> None:
    """Delete old versions, by default of every model.

    The live version is always kept, and so is its predecessor unless --keep is 1. With
    --keep 1, the messages of earlier runs are erased too.
    """
    db = session.open_existing_database()
    pruned = [(name, db.prune(name, keep=keep)) for name in names or db.model_names()]
    session.print_result(Result(["model", "deleted_versions"], pruned))


@click.command("drop")
@click.argument("name")
@session.add_swap_option
def drop_model(name: str) -> None:
    """Remove a model, with all its versions and functions.

    The command fails if one of your views calls the model.
    """
    session.open_existing_database().drop(name)
    session.print_message(f"Dropped {name}.")


@click.command("copy")
@click.argument("name")
@click.option("--to", metavar="DB", required=True, help="A DuckDB file or a postgresql:// URL.")
@replace_option
@session.add_swap_option
def copy_model(name: str, to: str, replace: bool) -> None:
    """Copy a model's live version to another database."""
    db = session.open_database(writes=False)
    version = db.copy(name, to, replace=replace, swap=session.is_swap_enabled())
    session.print_result(Result(["model", "version"], [(name, version)]))
