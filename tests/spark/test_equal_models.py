"""Tests that Spark and DuckDB train equal models and return equal predictions."""

from contextlib import nullcontext
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import sqlml
from sqlml.spark.cluster import Cluster
from sqlml.training.association import SAMPLE_SIZE
from tests.equal_models import COLUMNS, assert_same_scores, assert_same_version, generate_rows
from tests.helpers import build_bayes
from tests.spark.mirror import create_view

short = pytest.mark.short


TRAINED_ON_SPARK = {
    "bayes_text": (sqlml.NaiveBayes(text="body", target="label"), short),
    "bayes_both": (sqlml.NaiveBayes(text="body", features=COLUMNS, target="grade", ngrams=2),),
    "linear": (sqlml.LinearRegression(features=COLUMNS, target="y"), short),
    "linear_by": (sqlml.LinearRegression(features=COLUMNS[:2], by="kind", target="y", degree=2),),
    "logistic": (sqlml.LogisticRegression(features=COLUMNS[:3], target="label", holdout=0),),
    "logistic_3": (sqlml.LogisticRegression(features=COLUMNS, target="grade", calibrate=True),),
    "logistic_text": (sqlml.LogisticRegression(text="body", target="label", holdout=0),),
    "svm": (sqlml.LinearSVM(features=COLUMNS, target="label", holdout=0),),
    "kmeans": (sqlml.KMeans(features=COLUMNS[:2], k=2, restarts=1, max_iterations=2),),
    "kmeans_auto": (sqlml.KMeans(features=COLUMNS[:2], max_k=3, restarts=1),),
    "rules": (sqlml.AssociationRules(item="items", min_support=0.02, max_length=3),),
    "tree": (sqlml.DecisionTree(features=COLUMNS, target="label", max_depth=2, holdout=0),),
    "forest": (sqlml.RandomForest(features=COLUMNS, target="y", trees=4, max_depth=6),),
    "boosting": (
        sqlml.GradientBoosting(
            features=COLUMNS, target="grade", task="classification", trees=2, max_depth=2
        ),
    ),
    "huber": (sqlml.GradientBoosting(features=COLUMNS, target="y", loss="huber", trees=1),),
}
TRAINED_IN_DATABASE = {
    "neighbors": sqlml.NearestNeighbors(features=COLUMNS, target="label"),
    "neighbors_number": sqlml.NearestNeighbors(features=COLUMNS, target="y"),
    "neighbors_text": sqlml.NearestNeighbors(text="body", id="id"),
    "recommender": sqlml.Recommender(user="user", item="item"),
}


def load_into_both_engines(db, spark, name, rows):
    db.load(rows, name, replace=True)
    create_view(spark, name, rows)


@pytest.mark.parametrize(
    "algorithm",
    [pytest.param(a, id=name, marks=marks) for name, (a, *marks) in TRAINED_ON_SPARK.items()],
)
def test_spark_trains_same_model_as_duckdb(new_duckdb, spark, algorithm):
    load_into_both_engines(db := new_duckdb(), spark, "t", generate_rows())
    local, remote = db.train("local", algorithm, "t"), db.train("remote", algorithm, "t", on=spark)
    assert_same_version(remote, local, ignored={"_row_fingerprints"})  # Hashes differ by engine.
    assert_same_scores(remote, spark)
    assert not spark.sql("SHOW TABLES LIKE 'sqlml_*'").filter("isTemporary").count()


@pytest.mark.parametrize("name", TRAINED_IN_DATABASE)
def test_spark_scores_model_trained_in_database(new_duckdb, spark, name):
    load_into_both_engines(db := new_duckdb(), spark, "t", generate_rows(seed=1))
    db.load(generate_rows(), "earlier")
    with pytest.raises(sqlml.Error, match="does not train on Spark"):
        db.train("m", TRAINED_IN_DATABASE[name], "t", on=spark)
    assert_same_scores(db.train("m", TRAINED_IN_DATABASE[name], "earlier"), spark)


@pytest.mark.parametrize(
    "time",
    [
        lambda n: date(2020 + n // 12, n % 12 + 1, 1),
        lambda n: datetime(2024, 3, 30, 0, 0, 0, 999_999) + timedelta(hours=n),
        lambda n: f"{2000 + n // 4}-Q{n % 4 + 1}",
        lambda n: n,
    ],
    ids=["months", "hours", "text", "numbers"],
)
def test_spark_forecasts_match_duckdb(new_duckdb, spark, time):
    steps = [(shop, n) for shop in "ab" for n in range(54)]
    rows = pa.Table.from_pylist(
        [
            {"shop": s, "at": time(n), "sold": 9 + n % 4 + n / 5 + n * 7 % 5 / 9, "n": n}
            for s, n in steps
        ]
    )
    load_into_both_engines(db := new_duckdb(), spark, "t", rows)
    forecast = sqlml.Forecast(time="at", value="sold", by="shop")
    model = db.train("m", forecast, "SELECT * FROM t WHERE n < 48")
    assert_same_scores(model, spark, keep=("shop", "n"))


@pytest.mark.parametrize(
    "algorithm",
    [
        *(
            TRAINED_ON_SPARK[name][0]
            for name in ("bayes_text", "logistic", "kmeans", "rules", "tree")
        ),
        sqlml.LinearRegression(features=["x", "id"], categorical="id", max_levels=3, target="y"),
        sqlml.NaiveBayes(features="id", categorical="id", max_levels=3, target="label"),
        sqlml.NaiveBayes(text="body", target="id"),
    ],
    ids=lambda algorithm: algorithm.name,
)
def test_training_does_not_collect_source_rows(new_duckdb, spark, monkeypatch, algorithm):
    """With 20,000 source rows, every statement must return fewer than 1,600 rows."""
    sizes, fingerprint_counts, fetch_arrow = [], [], Cluster.fetch_arrow

    def record_row_count(cluster, sql):
        rows = fetch_arrow(cluster, sql)
        is_fingerprints = rows.column_names == ["input_hash", "row_count", "target_checksum"]
        (fingerprint_counts if is_fingerprints else sizes).append(len(rows))
        return rows

    monkeypatch.setattr(Cluster, "fetch_arrow", record_row_count)
    create_view(spark, "t", generate_rows(20_000))
    is_rejected = getattr(algorithm, "target", None) == "id"
    with pytest.raises(sqlml.Error, match="20000 different") if is_rejected else nullcontext():
        new_duckdb().train("m", algorithm, "t", on=spark)
    assert max(sizes) < 1600
    assert sum(fingerprint_counts) <= SAMPLE_SIZE  # The gate stores this many row hashes.


def test_kmeans_matches_duckdb_with_many_features(new_duckdb, spark):
    points = np.random.default_rng(0).normal(size=(300, 30))
    rows = pa.table({"id": range(300), **{f"x{n}": x for n, x in enumerate(points.T)}})
    load_into_both_engines(db := new_duckdb(), spark, "t", rows)
    algorithm = sqlml.KMeans(k=2, restarts=1, max_iterations=1)
    local, remote = db.train("local", algorithm, "t"), db.train("remote", algorithm, "t", on=spark)
    assert remote.predict_table("t", keep="id").rows == local.predict_table("t", keep="id").rows


def test_timestamps_do_not_depend_on_session_time_zone(new_duckdb, spark):
    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    hours = [datetime(2021, 3, 14, 0, 30) + timedelta(hours=n % 9) for n in range(40)]
    zoned = pa.array(hours, pa.timestamp("us", "UTC"))
    rows = pa.table(
        {"id": range(40), "plain": hours, "zoned": zoned, "kind": zoned, "y": range(40)}
    )
    load_into_both_engines(db := new_duckdb(), spark, "t", rows)
    db.sql("SET TimeZone = 'UTC'")
    for options in ({"features": ["plain", "zoned"]}, {"features": "kind", "categorical": "kind"}):
        algorithm = sqlml.LinearRegression(target="y", holdout=0, watermark="zoned", **options)
        model = db.train("m", algorithm, "t", on=spark, replace=True)
        assert_same_scores(model, spark)
    assert db.retrain("m", incremental=True, on=spark).version == 2


def test_spark_predicts_postgres_numeric_labels_exactly(pg, spark):
    labels = "CAST(id % 2 / 2500 AS DECIMAL(6, 4)) AS y, CAST(id % 2 AS TINYINT) AS small"
    rows = f"SELECT 'w' || id % 2 AS body, {labels}, INTERVAL '1' YEAR AS unused FROM range(8)"
    for target in ("y", "small"):
        model = pg.train(target, build_bayes(target=target), rows, on=spark)
        assert all(a == b for a, b, _ in model.predict_table(rows, keep=target, on=spark))
    assert pg.model("y").predict("w1") == Decimal("0.0004")
