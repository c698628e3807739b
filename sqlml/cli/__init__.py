"""The command-line interface, which wraps the Python API."""

import atexit
import gc
import io
import sys
from functools import cache
from importlib import import_module
from typing import Any

import click

from sqlml.cli.session import add_shared_options
from sqlml.core.errors import Error, UsageError, redact_passwords
from sqlml.core.formatting import escape_control_characters

# Maps each command to its module, in help order. Only the invoked command's module is imported.
_COMMAND_MODULES = {
    "demo": "demo",
    **dict.fromkeys(["load", "describe"], "data"),
    "train": "train",
    **dict.fromkeys(["predict", "evaluate"], "predict"),
    "business-rules": "business_rules",
    **dict.fromkeys(["cross-validate", "tune", "compare"], "model_selection"),
    **dict.fromkeys(["retrain", "status", "schedule", "configure"], "retraining"),
    **dict.fromkeys(["list", "show", "report", "diff", "drift", "emit"], "inspect"),
    "sql": "data",
    **dict.fromkeys(["promote", "rollback", "pin", "unpin", "prune", "drop", "copy"], "versions"),
    **dict.fromkeys(["grant", "revoke", "migrate", "uninstall"], "admin"),
}


@cache
def _load_command(name: str) -> click.Command:
    members = vars(import_module(f"{__name__}.{_COMMAND_MODULES[name]}")).values()
    [command] = (each for each in members if isinstance(each, click.Command) and each.name == name)
    return add_shared_options(command)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_MODULES)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMAND_MODULES:  # Load all commands for click's typo suggestions.
            self.commands = {name: _load_command(name) for name in _COMMAND_MODULES}
        return super().resolve_command(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load_command(cmd_name) if cmd_name in _COMMAND_MODULES else None

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except click.ClickException as error:
            error.message = redact_passwords(error.message)  # type: ignore[misc]
            raise
        except BrokenPipeError:
            raise  # click handles BrokenPipeError by exiting silently.
        except (Error, OSError) as error:
            message = "\n".join(map(escape_control_characters, str(error).split("\n")))
            click.echo(f"Error: {message}", err=True)
            ctx.exit(2 if isinstance(error, UsageError) else 1)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sqlml")
def cli() -> None:
    """Machine learning inside DuckDB and PostgreSQL: models are tables, trained by SQL.

    \b
    sqlml load complaints.csv --into complaints
    sqlml train product naive-bayes --from complaints --text body --target product
    sqlml predict product "The hinge snapped after two days"

    Exit status: 0 success, 1 failure, 2 usage error, 3 trained but held back.
    """


add_shared_options(cli)


def main() -> None:
    gc.set_threshold(100_000)  # Defer garbage collection, which would slow down the imports.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    cli.main(sys.argv[1:], prog_name="sqlml")
