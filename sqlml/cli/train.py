"""The training commands, whose options are generated from each algorithm's class."""

from collections.abc import Sequence
from typing import Any

import click

from sqlml.algorithms import ALGORITHMS
from sqlml.algorithms.base import Algorithm
from sqlml.api.model import Model
from sqlml.cli import session
from sqlml.cli.options import build_options, select_given_values
from sqlml.cli.versions import replace_option
from sqlml.core.errors import UsageError
from sqlml.core.results import Result
from sqlml.registry.retraining_settings import RetrainingSettings

_VERSION_COLUMNS = ("model", "version", "is_live", "rows_used", "rows_skipped")
_MAIN_METRICS = ("accuracy", "rmse", "r2", "ndcg_at_10", "popular_ndcg_at_10", "skill")

no_promote_option = click.option(
    "--no-promote", is_flag=True, help="Store the new version without making it live."
)
validate_on_option = click.option(
    "--validate-on",
    metavar="SOURCE",
    help="Labeled rows on which a retrained version must score as well as the live one.",
)


class _AlgorithmGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lacks_name = sum(each in ALGORITHMS for each in args) == 1 and args[0] in ALGORITHMS
        if not lacks_name:
            return super().parse_args(ctx, args)
        if args[1:] in (["-h"], ["--help"]):
            return super().parse_args(ctx, ["NAME", *args])
        raise UsageError(f"Name the model first: sqlml train NAME {args[0]} ...")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Algorithms (sqlml train ALGORITHM --help lists the options)"):
            formatter.write_dl(
                [(name, command.help or "") for name, command in self.commands.items()]
            )


@click.group("train", cls=_AlgorithmGroup, subcommand_metavar="ALGORITHM --from SOURCE [OPTIONS]")
@click.argument("name")
@click.option("--dry-run", is_flag=True, hidden=True)
def train_model(name: str, dry_run: bool) -> None:
    """Train a model, or a new version of one.

    \b
    sqlml train product naive-bayes --from complaints --text body --target product
    """


def _build_training_command(algorithm: type[Algorithm]) -> click.Command:
    @click.command(algorithm.name, help=algorithm.__doc__)
    @click.option(
        "--from", "source", metavar="SOURCE", required=True, help="A table, view, SELECT or file."
    )
    @no_promote_option
    @validate_on_option
    @session.on_option
    @session.add_swap_option
    @replace_option
    @click.option("--dry-run", is_flag=True, help="Print the SQL without running it.")
    @click.pass_context
    def train_algorithm(
        context: click.Context,
        /,
        source: str,
        no_promote: bool,
        validate_on: str | None,
        on: str | None,
        replace: bool,
        dry_run: bool,
        **options: Any,
    ) -> None:
        assert context.parent is not None
        name = context.parent.params["name"]
        settings = select_given_values(
            {key: options.pop(key) for key in RetrainingSettings.get_specs()}
        )
        settings |= {
            "promote": not no_promote,
            "replace": replace,
            "validate_on": validate_on,
            "on": on,
        }
        configured = algorithm(**select_given_values(options))
        dry_run = dry_run or context.parent.params["dry_run"]
        db = session.open_database(writes=not dry_run)
        if dry_run:
            click.echo(db.training_sql(name, configured, source, **settings))
            return
        model = db.train(name, configured, source, **settings)
        session.print_result(summarize_versions([model]))
        if model.is_live:
            session.print_message(f"Call it from SQL: {model.call}")

    train_algorithm.params[1:1] = build_options(algorithm)
    train_algorithm.params += build_options(RetrainingSettings)
    return session.add_shared_options(train_algorithm)


for _algorithm in ALGORITHMS.values():
    train_model.add_command(_build_training_command(_algorithm))


def summarize_versions(models: Sequence[Model]) -> Result:
    rows = [_summarize_version(model) for model in models]
    available = Result.from_dicts(rows).columns
    leading = [*_VERSION_COLUMNS, *(f"holdout_{name}" for name in _MAIN_METRICS)]
    columns = list(dict.fromkeys(name for name in (*leading, *available) if name in available))
    return Result(columns, [tuple(map(row.get, columns)) for row in rows])


def _summarize_version(model: Model) -> dict[str, Any]:
    metadata, evaluation = model.facts(), model.holdout()
    row = {name: metadata[name] for name in _VERSION_COLUMNS}
    row |= {
        f"holdout_{name}": value
        for name, value in evaluation.metrics.items()
        if name in _MAIN_METRICS
    }
    row |= {f"holdout_{metric}": value for metric, value, *_ in evaluation.baseline}
    return row | evaluation.baseline_metrics
