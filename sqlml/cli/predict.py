"""The commands that predict with a model and evaluate it."""

from collections.abc import Sequence
from typing import Any

import click

from sqlml.cli import session
from sqlml.core.errors import Error, UsageError
from sqlml.core.results import Result
from sqlml.core.signature import Signature

_MAX_CONFUSIONS = 15
_CURVES = {"roc": "roc_curve", "precision-recall": "precision_recall_curve"}


@click.command("predict")
@click.argument("name")
@click.argument("values", metavar="[VALUE | INPUT=VALUE]...", nargs=-1)
@click.option("--rank", is_flag=True, help="Print every label or cluster, best first.")
@click.option("--explain", is_flag=True, help="Print an explanation of the prediction.")
@click.option("--similar", is_flag=True, help="Print the most similar items or rows.")
@click.option("--from", "source", metavar="SOURCE", help="Predict every row of this source.")
@click.option("--into", metavar="TABLE", help="Write those predictions to a new table.")
@click.option(
    "--keep", metavar="COLUMNS", multiple=True, help="The source's columns to keep. [default: all]"
)
@click.option("--replace", is_flag=True, help="Replace that table's rows if it exists.")
@session.on_option
def run_prediction(
    name: str,
    values: Sequence[str],
    source: str | None,
    into: str | None,
    keep: Sequence[str],
    replace: bool,
    on: str | None,
    **requested: bool,
) -> None:
    """Predict for one input, or for every row of a source.

    \b
    sqlml predict product "The hinge snapped after two days"
    sqlml predict price sqft=1200 rooms=3 city=Oslo
    sqlml predict upsell butter yogurt
    sqlml predict product --from inbox --into routed --keep id
    """
    if bool(values) == (source is not None):
        raise UsageError("Specify either the values of the inputs, or --from SOURCE.")
    if values and (into is not None or keep or replace or on is not None):
        raise UsageError("--into, --keep, --replace and --on require --from.")
    if sum(requested.values()) + (source is not None) > 1:
        raise UsageError("--rank, --explain, --similar and --from are mutually exclusive.")
    writes = into is not None and on is None
    model = session.open_existing_database().model(name) if writes else session.open_model(name)
    if source is None:
        defaults = (each for each in ("forecast", "score", "rank") if each in model.functions)
        suffix = next(filter(requested.get, requested), None) or next(defaults, "predict")
        keys = (value.partition("=")[0] for value in values if "=" in value)
        if suffix == "forecast" and any(map(model.signature.find_argument, keys)):
            suffix = "score"
        positional, named = split_inputs(model.get_signature(suffix), values)
        result = getattr(model, suffix)(*positional, **named)
        session.print_result(Result(["prediction"], [(result,)]) if suffix == "predict" else result)
    elif into is None:
        session.print_batches(model.predict_batches(source, keep=keep or None, on=on))
    else:
        row_count = model.predict_table(source, into, keep or None, replace, on=on)
        session.print_result(Result(["table", "rows"], [(into, row_count)]))


def split_inputs(signature: Signature, values: Sequence[str]) -> tuple[list[Any], dict[str, str]]:
    """Split `values` into positional and named inputs. NAME=VALUE is a named input."""
    if signature.arguments[0].is_list:
        return [values], {}
    positional, named = [], {}
    are_all_named = len(values) > 1 and all("=" in value for value in values)
    for value in values:
        key, separator, rest = value.partition("=")
        # If `are_all_named`, keep an unknown input name, so that the model reports it as an error.
        if separator and (are_all_named or signature.find_argument(key)):
            named[key] = rest
        else:
            if separator and key.isidentifier():
                session.print_warning(f'"{key}" is not an input name, so it is read as text.')
            positional.append(value)
    return positional, named


@click.command("evaluate")
@click.argument("name")
@click.option(
    "--from", "source", metavar="SOURCE", help="Labeled rows. [default: the training's holdout]"
)
@click.option("--version", type=int, help="The version to evaluate. [default: the live one]")
@click.option(
    "--curve", type=click.Choice(list(_CURVES)), help="Print this curve, and nothing else."
)
@click.option("--positive", metavar="LABEL", help="With --from: the positive label of the curves.")
@session.on_option
def evaluate_model(
    name: str,
    source: str | None,
    version: int | None,
    curve: str | None,
    positive: str | None,
    on: str | None,
) -> None:
    """Evaluate a model on labeled rows.

    Prints the overall metrics. For a classifier, also those of each label, the most frequent
    confusions, and accuracy against coverage. --format json includes the full confusion matrix
    and the curves.

    \b
    sqlml evaluate product --from labelled_last_week
    """
    if positive is not None and source is None:
        raise UsageError("--positive requires --from. The holdout's label is set in training.")
    if on is not None and source is None:
        raise UsageError("--on requires --from.")
    model = session.open_model(name)
    if source is None:
        evaluation = model.holdout(version)
    else:
        evaluation = model.evaluate(source, version, positive=positive, on=on)
    if not evaluation.metrics:
        raise UsageError(f'No rows were held out of "{name}". Specify a source with --from.')
    tables = evaluation.get_tables()
    if source is None:
        session.print_message("Measured during training, on the rows that it held out.")
    if evaluation.roc_curve:
        session.print_message(f'The positive label is "{evaluation.roc_curve[0][0]}".')
    if curve is not None:
        if not tables[_CURVES[curve]]:
            raise Error(
                "A curve needs a classifier, and rows both with and without its positive label. "
                "If there are more than two labels, specify one with --positive."
            )
        session.print_result(tables[_CURVES[curve]])
        return
    if session.get_output_format() == "table":
        tables = {name: table for name, table in tables.items() if name not in _CURVES.values()}
        matrix = tables.pop("confusion_matrix")
        confusions = sorted((row for row in matrix if row[0] != row[1]), key=lambda row: -row[2])
        tables["commonest_confusions"] = Result(matrix.columns, confusions[:_MAX_CONFUSIONS])
    session.print_sections(tables)
