"""The commands for a model's business rules."""

from collections.abc import Sequence

import click

from sqlml.cli import session
from sqlml.cli.predict import split_inputs
from sqlml.core.errors import UsageError
from sqlml.core.results import Result


@click.group("business-rules")
def manage_business_rules() -> None:
    """Manage the rules that map predictions to outcomes.

    The first rule whose condition is true applies. Applications call sqlml.NAME_decide.
    """


@manage_business_rules.command("set")
@click.argument("name")
@click.option(
    "--rule",
    "rules",
    metavar="RULE WHEN THEN",
    nargs=3,
    multiple=True,
    help="A rule's name, condition and outcome. Repeatable, in priority order.",
)
@click.option("--otherwise", metavar="THEN", help="The outcome when no rule matches.")
@click.option("--file", metavar="FILE", help="A TOML or JSON file of rules.")
@session.add_swap_option
def set_rules(
    name: str, rules: Sequence[tuple[str, str, str]], otherwise: str | None, file: str | None
) -> None:
    """Store a new version of a model's rules, and make it live.

    In an outcome, {prediction} is replaced by the model's prediction.

    \b
    sqlml business-rules set product \\
        --rule safety "mentions('fire', 'smoke')" "safety team" \\
        --rule unsure "probability < 0.6" "a person" \\
        --otherwise "{prediction}"
    """
    if (file and rules) or not (file or rules or otherwise):
        raise UsageError("Specify the rules either with --rule or with --file.")
    rule_mappings = [dict(zip(("name", "when", "then"), rule, strict=True)) for rule in rules]
    model_rules = session.open_existing_database().business_rules(name)
    version = model_rules.set(rule_mappings if file is None else file, otherwise=otherwise)
    row = (name, version, model_rules.function)
    session.print_result(Result(["model", "rules_version", "function"], [row]))


@manage_business_rules.command("decide")
@click.argument("name")
@click.argument("values", metavar="[VALUE | INPUT=VALUE]...", nargs=-1, required=True)
def decide_outcome(name: str, values: Sequence[str]) -> None:
    """Show the outcome and the matching rule for one input."""
    db = session.open_database(writes=False)
    positional, named = split_inputs(db.model(name).signature, values)
    session.print_result(db.business_rules(name).decide(*positional, **named))


@manage_business_rules.command("show")
@click.argument("name")
@click.option("--version", type=int, help="The rules' version to show. [default: the live one]")
def show_rules(name: str, version: int | None) -> None:
    """Show a model's rules.

    The output of --format json is valid input for set --file.
    """
    session.print_result(session.open_database(writes=False).business_rules(name).rules(version))


@manage_business_rules.command("versions")
@click.argument("name")
def list_rule_versions(name: str) -> None:
    """List the versions of a model's rules."""
    session.print_result(session.open_database(writes=False).business_rules(name).versions())


@manage_business_rules.command("restore")
@click.argument("name")
@click.argument("version", type=int)
@session.add_swap_option
def restore_rules(name: str, version: int) -> None:
    """Make an earlier version of the rules live."""
    session.open_existing_database().business_rules(name).restore(version)
    session.print_message(f"Version {version} of the business rules of {name} is live.")


@manage_business_rules.command("remove")
@click.argument("name")
@session.add_swap_option
def remove_rules(name: str) -> None:
    """Drop NAME_decide. The rules can be restored.

    The command fails if one of your views calls the function.
    """
    session.open_existing_database().business_rules(name).remove()
    session.print_message(f"Removed the business rules of {name}.")


for _command in manage_business_rules.commands.values():
    session.add_shared_options(_command)
