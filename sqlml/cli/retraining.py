"""The commands that run, monitor, schedule and configure retraining."""

from collections.abc import Sequence
from typing import Any

import click

from sqlml.cli import session
from sqlml.cli.options import build_options, select_given_values
from sqlml.cli.train import no_promote_option, summarize_versions, validate_on_option
from sqlml.core.errors import Error, SomeFailed, UsageError
from sqlml.engines.connection import is_postgres
from sqlml.lifecycle.scheduling import DEFAULT_TIME
from sqlml.registry.retraining_settings import RetrainingSettings

_HELD_BACK_EXIT_STATUS = 3

_incremental_option = click.option(
    "--incremental", is_flag=True, help="Train only on the rows past the model's watermark."
)


@click.command("retrain")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--all", "all_models", is_flag=True, help="Retrain every scheduled model.")
@_incremental_option
@no_promote_option
@validate_on_option
@click.option("--min-score", type=float, help="The minimum accuracy or R squared, for this run.")
@session.on_option
@session.add_swap_option
def retrain_models(
    names: Sequence[str], all_models: bool, no_promote: bool, **options: Any
) -> None:
    """Retrain models on their sources' current rows.

    Each model uses its live version's source and options. A failure does not stop the others.
    A version that is worse than the live one is held back, with exit status 3.

    \b
    sqlml retrain product
    """
    if bool(names) == all_models:
        raise UsageError("Specify either model names or --all.")
    db = session.open_existing_database()
    try:
        models = db.retrain_all(names or None, promote=not no_promote, **options)
    except SomeFailed as failure:
        if failure.models:
            session.print_result(summarize_versions(failure.models))
        raise
    if not models:
        session.print_message("There are no models to retrain.")
        return
    session.print_result(summarize_versions(models))
    if any(model.held_back and not model.is_live for model in models):
        click.get_current_context().exit(_HELD_BACK_EXIT_STATUS)


@click.command("status")
@click.option("--max-age", metavar="TIME", help="The maximum age of a model, such as 26h.")
def show_status(max_age: str | None) -> None:
    """Show each model's health and retraining status.

    Calls each model. The exit status is 1 if a model is broken. With --max-age it is also 1 if a
    model is stale or its last training failed, and 3 if one was held back.
    """
    db = session.open_database(writes=False)
    models = db.status(max_age)
    session.print_result(models)
    if max_age is not None and not models:
        raise Error(f"There are no models in {db.description}.")
    unhealthy = {name: health for name, health, *_ in models if health != "ok"}
    if max_age is None:
        unhealthy = {name: health for name, health in unhealthy.items() if health == "broken"}
    if set(unhealthy.values()) - {"held_back"}:
        raise Error("; ".join(f"{name}: {health}" for name, health in unhealthy.items()) + ".")
    if unhealthy:
        click.get_current_context().exit(_HELD_BACK_EXIT_STATUS)


@click.command("schedule")
@click.option("--at", default=DEFAULT_TIME, show_default=True, help="A time, or a cron schedule.")
@_incremental_option
@click.option("--remove", is_flag=True, help="Remove the job from pg_cron.")
def schedule_retraining(at: str, incremental: bool, remove: bool) -> None:
    """Schedule nightly retraining.

    If the role can use pg_cron, each model gets a job there. Otherwise this prints a crontab line.
    """
    is_server = is_postgres(session.get_address())
    db = session.open_database(writes=is_server)
    if remove:
        session.print_message("Removed the job." if db.unschedule() else "pg_cron has no such job.")
        return
    job = db.schedule(at, incremental=incremental)
    click.echo(job.line)
    if job.is_registered:
        session.print_message(
            "Registered with pg_cron. cron.job_run_details and sqlml status report on it."
        )
    else:
        session.print_message("Nothing is scheduled yet: add that line with crontab -e.")
        if is_server:
            session.print_message(
                "This role cannot use pg_cron here. Put any password in ~/.pgpass."
            )


@click.command("configure")
@click.argument("name")
@click.option(
    "--unset",
    type=click.Choice(["min-score", "time-limit", "memory", "workers"]),
    multiple=True,
    help="Remove a limit.",
)
@session.add_swap_option
def configure_retraining(name: str, unset: Sequence[str], **options: Any) -> None:
    """Show or change a model's retraining settings.

    \b
    sqlml configure product --min-score 0.8 --time-limit 30m
    """
    settings = select_given_values(options) | {each.replace("-", "_"): None for each in unset}
    db = session.open_existing_database() if settings else session.open_database(writes=False)
    if settings:
        db.configure(name, **settings)
    session.print_result(db.model(name).describe()["settings"])


configure_retraining.params[1:1] = build_options(RetrainingSettings)
