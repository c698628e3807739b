"""The commands for cross-validation, tuning and model comparison."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any

import click

from sqlml.algorithms import ALGORITHMS
from sqlml.algorithms.base import Algorithm
from sqlml.algorithms.supervised.options import SupervisedOptions
from sqlml.api.database import Database
from sqlml.cli import session
from sqlml.cli.options import build_options, parse_grid, select_given_values
from sqlml.core.errors import UsageError, suggest_name
from sqlml.core.results import Result
from sqlml.model_selection.folds import FoldOptions
from sqlml.model_selection.tuning import format_option_value
from sqlml.registry.definitions import check_model_name

_SUPERVISED = {
    name: each for name, each in ALGORITHMS.items() if issubclass(each, SupervisedOptions)
}
_MAIN_METRICS = ("accuracy", "auc", "f1", "log_loss", "calibration_error", "r2", "rmse", "mae")

_TuningTarget = Algorithm | str


class _AlgorithmOrModelGroup(click.Group):
    """A group whose subcommand is an algorithm or a stored model, which it passes to `action`."""

    def __init__(self, action: click.Command) -> None:
        assert action.callback is not None
        self._action: Callable[..., None] = action.callback
        self._options = [*action.params, *build_options(FoldOptions)]
        metavar = "ALGORITHM --from SOURCE [OPTIONS] | MODEL [OPTIONS]"
        super().__init__(action.name, help=action.help, subcommand_metavar=metavar)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUPERVISED)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in ALGORITHMS and args[1:] and args[1] in ALGORITHMS:
            raise UsageError(f"This command takes no name. Usage: sqlml {self.name} {args[1]} ...")
        return super().resolve_command(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        algorithm = _SUPERVISED.get(cmd_name)
        if algorithm is None and cmd_name in ALGORITHMS:
            raise UsageError(f"Cross-validation needs a target, and {cmd_name} has no target.")
        if algorithm is None and "-" in cmd_name:
            suggestion = suggest_name(cmd_name, _SUPERVISED, "algorithms")
            raise UsageError(f'There is no algorithm "{cmd_name}".{suggestion}')

        def run_action(**values: Any) -> None:
            target: _TuningTarget = cmd_name
            if algorithm:
                options = {name: values.pop(name) for name in algorithm.get_specs()}
                target = algorithm(**select_given_values(options))
            self._action(target, **values)

        usage = "A table, view, SELECT or file." + ("" if algorithm else " [default: the model's]")
        options = [
            click.Option(
                ["--from", "source"], metavar="SOURCE", required=bool(algorithm), help=usage
            ),
            *self._options,
            *(build_options(algorithm) if algorithm else ()),
        ]
        help = algorithm.__doc__ if algorithm else "Use a stored model's options."
        command = click.Command(cmd_name, callback=run_action, params=options, help=help)
        return session.add_shared_options(session.add_swap_option(command))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("After the algorithm or model"):
            formatter.write_dl(filter(None, (each.get_help_record(ctx) for each in self._options)))
        with formatter.section(f"Algorithms (sqlml {self.name} ALGORITHM --help has the options)"):
            formatter.write_dl([(name, each.__doc__ or "") for name, each in _SUPERVISED.items()])


@_AlgorithmOrModelGroup
@click.command("cross-validate")
def run_cross_validation(target: _TuningTarget, **options: Any) -> None:
    """Cross-validate an algorithm or a model's options.

    \b
    sqlml cross-validate naive-bayes --from complaints --text body --target product
    sqlml cross-validate product --folds 10
    """
    result = _open_target_database(target).cross_validate(target, **select_given_values(options))
    folds = _select_main_columns(result.folds, 2)
    session.print_sections({"metrics": result.summary, "folds": folds})


@_AlgorithmOrModelGroup
@click.command("tune")
@click.option(
    "--try",
    "grid_entries",
    metavar="OPTION=VALUE,...",
    multiple=True,
    required=True,
    help="Values to try. Every combination is a candidate.",
)
@click.option("--metric", help="The metric to optimize. [default: accuracy or r2]")
@click.option("--into", metavar="TABLE", help="Write the results to a new table.")
@click.option("--replace", is_flag=True, help="Replace that table if it exists.")
@click.option("--train", "name", metavar="NAME", help="Train this model with the best options.")
def tune_options(
    target: _TuningTarget, grid_entries: Sequence[str], name: str | None, **options: Any
) -> None:
    """Run a cross-validated grid search over option values.

    \b
    sqlml tune naive-bayes --from complaints --text body --target product --try alpha=0.1,1
    sqlml tune product --try alpha=0.1,1 --try ngrams=1,2 --into trials --train product
    """
    if name is not None:
        check_model_name(name)
    db = _open_target_database(target)
    base = db.algorithm(target) if isinstance(target, str) else target
    grid = parse_grid(base, grid_entries)
    tuning = db.tune(target, grid=grid, **select_given_values(options))
    session.print_result(_select_main_columns(tuning.results, len(grid) + 3))
    session.print_message(f"The best by {tuning.metric}: {_format_flags(tuning.best_options)}")
    if name is not None:
        model = tuning.train(name)
        session.print_message(f"Trained version {model.version}. Call it from SQL: {model.call}")


@click.command("compare")
@click.argument("models", metavar="MODEL[:VERSION]...", nargs=-1, required=True)
@click.option(
    "--from", "source", metavar="SOURCE", help="Labeled rows, ideally unseen in training."
)
@session.add_swap_option
def compare_models(models: Sequence[str], source: str | None, **values: Any) -> None:
    """Evaluate several models or versions on the same rows.

    With --from, the stored versions are evaluated. Without it, or with --folds, their options are
    cross-validated on the same folds.

    \b
    sqlml compare product:1 product:2 --from labelled_last_week
    sqlml compare product product_svm
    """
    fold_options = select_given_values(values)
    is_read_only = source is not None and not fold_options
    db = session.open_database(writes=False) if is_read_only else session.open_existing_database()
    comparison = db.compare(models, source, **fold_options)
    session.print_result(_select_main_columns(comparison, 9 if is_read_only else 7))


compare_models.params += build_options(FoldOptions)


def _open_target_database(target: _TuningTarget) -> Database:
    if isinstance(target, str):
        return session.open_existing_database()
    return session.open_database(writes=True)


def _select_main_columns(result: Result, leading_count: int) -> Result:
    """For --format table, keep only the leading columns and the main metrics."""
    if session.get_output_format() != "table":
        return result
    names = result.columns
    indexes = [i for i, name in enumerate(names) if i < leading_count or name in _MAIN_METRICS]
    return Result([names[i] for i in indexes], [tuple(row[i] for i in indexes) for row in result])


def _format_flags(options: dict[str, Any]) -> str:
    arguments = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            arguments.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            for each in value if isinstance(value, tuple) else [value]:
                arguments += [f"--{flag}", format_option_value(each)]
    return shlex.join(arguments) or "the defaults"
