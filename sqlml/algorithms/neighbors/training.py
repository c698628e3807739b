"""Plans the steps of sql/neighbors/train.sql."""

from dataclasses import replace

from sqlml.algorithms.neighbors.space import MAX_MONITORING_COMPARISONS, VectorSpace
from sqlml.algorithms.supervised.training_set import TrainingSet
from sqlml.plans.plan import Query, TrainingPlan
from sqlml.preprocessing.tabular.steps import FeatureSteps


def store_points(
    plan: TrainingPlan, space: VectorSpace, examples: Query, row_counts: str, labels: str | None
) -> None:
    rows = space.sql.materialize("rows", "number_examples", examples=examples)
    if space.options.id:
        space.sql.check("check_ids")
    encoded_rows = space.fit(plan, rows, row_counts)
    points = space.sql.render_query("select_points", rows=encoded_rows, labels=labels)
    plan.store("_points", points, key="point_id")


def measure_holdout(plan: TrainingPlan, space: VectorSpace, data: TrainingSet) -> None:
    """After `store_points`, predict a sample of the holdout from the training rows."""
    options, sql = space.options, space.sql
    inputs = ["text"] if options.text else [feature.column for feature in space.steps.features]
    columns = [*inputs, "label" if options.predicts_labels else "target"]
    rows = Query(f"SELECT * FROM {sql['rows']}")
    if not options.key:  # With the option key, `rows` already has row_fingerprint.
        rows = space.add_fingerprints(sql["rows"])
        rows = sql.render_query("select_fingerprints", fingerprinted_rows=rows, columns=columns)
    holdout = data.split_holdout(rows, ["point_id", "point_id AS row_id", *columns])
    sql = sql.derive_context(holdout_rows=holdout.rows)
    max_rows = options.max_measured or space.select_max_queries(MAX_MONITORING_COMPARISONS)
    measured_rows = sql.materialize("measured_rows", "sample_holdout", max_rows=max_rows)
    sql.warn("report_holdout_sample")
    search = space.search_holdout(sql.render_query("exclude_holdout"), holdout.rows, measured_rows)
    sql.materialize("search_result", search)
    sql = sql.derive_context(points=sql.render_query("exclude_holdout", rows=sql["points"]))
    sql.materialize("neighbors", "rank_neighbors")
    scores = sql.materialize("votes", "score_rows", rows=measured_rows, labels=holdout.labels)
    data.store_metrics(replace(holdout, rows=measured_rows), Query(f"SELECT * FROM {scores}"))
    if options.predicts_numbers:
        FeatureSteps(plan, []).store_bins(plan, scores, with_predictions=True)
