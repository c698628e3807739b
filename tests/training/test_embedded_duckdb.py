"""Tests that jobs with on="duckdb" return the same results as jobs that run in PostgreSQL."""

import tempfile
from decimal import Decimal

import pytest

import sqlml
from sqlml.algorithms import ALGORITHMS
from tests.equal_models import (
    COLUMNS,
    assert_close,
    assert_same_scores,
    assert_same_version,
    generate_rows,
)

FEATURES = {"features": COLUMNS, "holdout": 0}
REGRESSION = sqlml.LinearRegression(features="x", target="y", watermark="id")
MODELS = [
    sqlml.NaiveBayes(text="body", target="label"),
    sqlml.LinearRegression(features=COLUMNS, target="y"),
    sqlml.LogisticRegression(**FEATURES, target="label"),
    sqlml.LinearSVM(**FEATURES, target="label", calibrate=False),
    sqlml.DecisionTree(**FEATURES, target="label", max_depth=2),
    sqlml.RandomForest(**FEATURES, target="y", trees=2, max_depth=2),
    sqlml.GradientBoosting(**FEATURES, target="y", trees=2, max_depth=2),
    sqlml.KMeans(features=COLUMNS[:2], k=2, restarts=1, max_iterations=2),
    sqlml.AssociationRules(item="items", min_support=0.05, max_length=3),
    sqlml.NearestNeighbors(**FEATURES, target="label"),
    sqlml.Recommender(user="user", item="item"),
    sqlml.Forecast(time="id", value="y"),
]

TYPED_ROWS = r"""
CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy');
CREATE TABLE t AS
SELECT
    n AS id,
    CAST((ARRAY['sad', 'ok', 'happy'])[n % 3 + 1] AS mood) AS mood,
    (ARRAY['', NULL, 'a,"b"', E'c\r\nd', '\.', U&'\FEFF'])[n % 6 + 1] AS "Odd ""name",
    CAST(n % 4 AS CHAR(3)) AS "odd ""name",
    CAST((ARRAY['NaN', '1e400', '0.1'])[n] AS NUMERIC) AS invalid,
    n / 7.0 AS rowid,
    CAST(n / 10.0 AS REAL) AS ratio,
    CAST(n AS MONEY) AS price,
    12345678901234567890.25 + n % 2 / 4.0 AS code,
    n % 5 = 0 AS flag,
    TIMESTAMPTZ '1880-03-14 00:30+01' + n % 4 * INTERVAL '5000 days' AS zoned,
    CAST((ARRAY['0044-03-15 BC', 'infinity', '2024-02-29'])[n % 3 + 1] AS DATE) AS day,
    make_interval(n % 3, n % 2, days => -n, secs => n) AS duration,
    CAST('10.0.0.' || n % 2 AS INET) AS address,
    CASE WHEN n > 1 THEN ARRAY[['a,"', NULL], ['{' || n % 2, 'NULL']] END AS items,
    sin(n) + n % 3 AS y
FROM generate_series(1, 60) AS n
"""
TYPED_FEATURES = [
    *("mood", 'Odd "name', 'odd "name', "invalid", "rowid", "ratio", "price", "code", "flag"),
    *("zoned", "day", "duration", "address"),
]


@pytest.fixture(autouse=True)
def _check_temporary_files(tmp_path, monkeypatch):
    (directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    yield
    assert not list(directory.iterdir())


def assert_same_training(pg, algorithm, source="t"):
    expected = pg.train("native", algorithm, source, replace=True)
    model = pg.train("embedded", algorithm, source, replace=True, on="duckdb")
    assert model.call == expected.call.replace("native", "embedded")
    # The arrays of a recommender's histories are unordered, so compare its predictions instead.
    assert_same_version(model, expected, ignored={"_recommender_histories"})
    if algorithm.name == "recommender":
        assert_close(*(each.predict_table(source, keep="id") for each in (model, expected)))
    return model


def test_comparison_cases_cover_every_algorithm():
    assert {algorithm.name for algorithm in MODELS} == set(ALGORITHMS)


@pytest.mark.parametrize("algorithm", MODELS, ids=lambda algorithm: algorithm.name)
def test_embedded_duckdb_stores_same_version_as_postgres(pg, algorithm):
    pg.load(generate_rows(200), "t")
    assert_same_training(pg, algorithm)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", MODELS, ids=lambda algorithm: algorithm.name)
def test_embedded_duckdb_predictions_and_metrics_match_postgres(pg, algorithm):
    pg.load(generate_rows(200), "t")
    model = pg.train("m", algorithm, "SELECT * FROM t WHERE id < 180", on="duckdb")
    assert_same_scores(model, "duckdb")


def test_embedded_duckdb_preserves_postgres_type_semantics(pg):
    pg.sql(f"{TYPED_ROWS}; SET TimeZone = 'Europe/Amsterdam'")
    options = {"features": TYPED_FEATURES, "categorical": ["code", "zoned"], "holdout": 0}
    model = assert_same_training(pg, sqlml.LinearRegression(**options, target="y", l2=1))
    assert_same_scores(model, "duckdb")
    for target in ("mood", "code"):
        model = assert_same_training(pg, sqlml.NaiveBayes(features="y", target=target, holdout=0))
        assert_same_scores(model, "duckdb")
    assert model.predict(0) in [Decimal(f"12345678901234567890.{n}") for n in (25, 5)]
    assert_same_training(pg, sqlml.AssociationRules(item="items"))


def test_batch_prediction_preserves_postgres_types_and_values(pg):
    pg.sql(TYPED_ROWS)
    model = pg.train("m", sqlml.NaiveBayes(features="y", target="mood", holdout=0), "t")
    kept = ["id", *TYPED_FEATURES, "items"]
    model.predict_table("t", "native", kept)
    assert model.predict_table("t", "embedded", kept, on="duckdb") == 60
    values = "SELECT to_jsonb(scored) - 'probability' FROM {} AS scored ORDER BY id"
    types = "SELECT atttypid, atttypmod FROM pg_attribute WHERE attrelid = '{}'::regclass"
    for query in (values, f"{types} ORDER BY attnum"):
        assert pg.sql(query.format("embedded")).rows == pg.sql(query.format("native")).rows
    [batch] = model.predict_batches("t", keep="id", on="duckdb")
    assert len(batch) == 60


def test_case_insensitive_query_source_matches_postgres(pg):
    options = "provider = icu, locale = 'und-u-ks-level2', deterministic = false"
    pg.sql(f"CREATE COLLATION folded ({options})")
    source = """
        SELECT (ARRAY['Red', 'red', 'RED', 'blue', 'Red'])[n % 5 + 1] COLLATE folded AS color,
            sin(n) AS y, repeat('w', CASE n WHEN 1 THEN 9000000 ELSE 1 END) AS row_key
        FROM generate_series(1, 40) AS n -- a comment"""
    algorithm = sqlml.LinearRegression(features="color", target="y", key="row_key")
    assert_same_training(pg, algorithm, source)


def test_retraining_can_alternate_between_engines(pg):
    pg.load(generate_rows(900), "all_rows")
    pg.sql("CREATE TABLE t AS SELECT * FROM all_rows WHERE id < 500")
    pg.train("m", REGRESSION, "t", on="duckdb")
    pg.sql("INSERT INTO t SELECT * FROM all_rows WHERE id BETWEEN 500 AND 699")
    pg.sql("CALL sqlml.retrain('m', incremental => true)")
    pg.sql("INSERT INTO t SELECT * FROM all_rows WHERE id >= 700")
    model = pg.retrain("m", incremental=True, on="duckdb")
    assert pg.sql("SELECT DISTINCT status, message FROM sqlml.runs").rows == [("succeeded", None)]
    assert model.version == 3
    assert model.predict(100) == pytest.approx(pg.train("full", REGRESSION, "t").predict(100))
    pg.sql("DELETE FROM t WHERE id >= 100")
    assert "rows" in pg.retrain("m", on="duckdb").held_back


def test_failed_job_raises_error_and_stores_no_version(pg):
    pg.sql("CREATE TABLE t AS SELECT n AS id, n AS x, n AS y FROM generate_series(1, 50) AS n")
    model = pg.train("m", REGRESSION, "t")
    with pytest.raises(sqlml.Error, match="takes duckdb, or a Spark Connect URL"):
        pg.retrain("m", on="duck")
    with pytest.raises(sqlml.Error, match="division by zero"):
        model.evaluate("SELECT x, 1 / (40 - y) AS y FROM t", on="duckdb")
    labels = sqlml.NaiveBayes(features="x", target="y")
    with pytest.raises(sqlml.Error, match='"y" need 41 digits'):
        pg.train("wide", labels, "SELECT x, 1e40 + y % 2 AS y FROM t", on="duckdb")
    endless = sqlml.RandomForest(features="x", target="y", trees=1000, holdout=0)
    with pytest.raises(sqlml.Error, match="time limit"):
        pg.train("slow", endless, "t", on="duckdb", time_limit="0.3s")
    assert pg.model_names() == ["m"]


def test_cli_accepts_on_duckdb_option_on_both_engines(db, run, engine):
    db.load(generate_rows(50), "t")
    db.close()
    train = ["train", "m", "linear-regression", "--from", "t", "--target", "y", "--features", "x"]
    listing = run(*train, "--on", "duckdb", "--dry-run").output
    assert ("embedded DuckDB" in listing) == (engine == "postgresql")
    run(*train, "--on", "duckdb")
    assert run("predict", "m", "100").output
