"""Builds a version's charts, one for each query in sql/report/figures.sql that returns rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from sqlml.algorithms.nearest_neighbors import NearestNeighbors
from sqlml.algorithms.supervised.options import SupervisedOptions
from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.data.sources import open_source
from sqlml.engines.backend import Backend
from sqlml.preprocessing.tabular.encoder import build_number_feature
from sqlml.registry.definitions import Definition
from sqlml.registry.records import Version
from sqlml.report import charts
from sqlml.training import procedures
from sqlml.training.source_transactions import SourceContext, open_read_transaction

_CHARTS_BY_STATEMENT = {
    "select_confusion_matrix": charts.draw_confusion_matrix,
    "select_roc_curve": charts.draw_roc_curve,
    "select_precision_recall_curve": charts.draw_curve,
    "select_coverage": charts.draw_proportions,
    "select_top_words": charts.draw_grouped_bars,
    "select_label_means": charts.draw_z_scores,
    "select_tested_coefficients": charts.draw_bars,
    "select_untested_coefficients": charts.draw_bars,
    "select_feature_importance": charts.draw_bars,
    "select_tree_nodes": charts.draw_tree,
    "select_centroids": charts.draw_z_scores,
    "select_elbow_curve": charts.draw_dual_axes,
    "select_association_rules": charts.draw_bars,
    "select_popular_items": charts.draw_bars,
    "select_keywords": charts.draw_bars,
    "select_forecast": charts.draw_forecasts,
}


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    query: str
    svg: str
    is_wide: bool


def build_figures(
    backend: Backend, logger: ProgressLogger, definition: Definition, version: Version
) -> Iterator[Figure]:
    model, algorithm = definition.model, definition.algorithm
    version_filter = f"model = '{model}' AND version = {version.number}"
    for statement, chart in _CHARTS_BY_STATEMENT.items():
        yield from _build_figure(backend, statement, chart, version_filter=version_filter)
    # Skip residuals for NearestNeighbors, because each training row is its own nearest neighbor.
    stores_rows = isinstance(algorithm, NearestNeighbors)
    if isinstance(algorithm, SupervisedOptions) and algorithm.predicts_numbers and not stores_rows:
        try:
            yield from _build_residual_figure(
                backend, logger, definition, version, algorithm.target
            )
        except Error as error:
            logger.warn(f"The residual plot is omitted. {error}")
    if metric := definition.task.score_metric:
        yield from _build_figure(
            backend, "select_score_history", charts.draw_error_bars, model=model, metric=metric
        )


def _build_residual_figure(
    backend: Backend, logger: ProgressLogger, definition: Definition, version: Version, target: str
) -> list[Figure]:
    if not version.is_live or definition.signature.is_wide:
        raise Error("Residuals require the live version, with at most 100 features.")
    definition.require_local_source()
    if not procedures.is_owner_session(backend):
        raise Error("Only the model's owner can open its source.")
    origin = SourceContext.from_version(backend, definition, version.id)
    with open_read_transaction(backend, origin):
        source = open_source(backend, definition.source, logger)
        arguments = definition.signature.arguments
        figures = _build_figure(
            backend,
            "select_residuals",
            charts.draw_residuals,
            model=definition.model,
            source=source,
            target=build_number_feature(source, target),
            arguments=arguments,
            columns=[source.get_column(argument.name) for argument in arguments],
        )
    # Redact the source query from the report, because it may contain credentials.
    masked = "source_query" if source.is_query else source.relation
    return [replace(each, query=each.query.replace(source.relation, masked)) for each in figures]


def _build_figure(
    backend: Backend, statement: str, chart: charts.Chart, **arguments: object
) -> list[Figure]:
    """Return a list with the statement's chart, or an empty list if the query returns no rows."""
    lines = backend.dialect.render(f"report/{statement}", **arguments).split("\n")
    comments = list(takewhile(lambda line: line.startswith("-- "), lines))
    title, *caption = (comment.removeprefix("-- ") for comment in comments)
    query = "\n".join(lines[len(comments) :])
    if not (rows := backend.execute(query)):
        return []
    return [Figure(title, " ".join(caption), query, *charts.render_svg(chart, rows))]
