"""Tests of tabular feature encoding, and of the stored functions of tabular models."""

import json
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import sqlml
from tests.helpers import (
    fetch_scalar,
    get_coefficients,
    load_columns,
    quote_literal,
    train_regression,
)

NAN, INF = float("nan"), float("inf")


def list_input_names(model):
    return [argument.name for argument in model.signature.arguments]


def train_price_model(db):
    load_columns(
        db, sqft=[10, 20, 30, 50], city=["Oslo", "Oslo", "Rome", "Rome"], y=[20, 40, 70, 110]
    )
    return train_regression(db)


def test_regression_encodes_dates_timestamps_booleans_and_decimals(db):
    random = np.random.default_rng(1)
    days, hours, flag, money = random.integers(0, [[300], [99], [2], [999]], (4, 40)).tolist()
    load_columns(
        db,
        day=[date(2024, 1, 1) + timedelta(day) for day in days],
        at=[datetime(2024, 1, 1) + timedelta(hours=hour) for hour in hours],
        flag=list(map(bool, flag)),
        money=money,
        y=np.dot([2, 1, 7, 0.5], [days, hours, flag, money]),
    )
    source = 'SELECT day, "at", flag, CAST(money AS DECIMAL(9, 2)) AS money, y FROM t'
    model = train_regression(db, source, holdout=0.3)
    assert list(get_coefficients(db).values())[1:] == approx([2, 24, 7, 0.5])
    row = (date(2024, 1, 11), datetime(2024, 1, 1, 3), True, 4)
    assert model.predict(*row) == model.score(*row)[0][0] == approx(32)
    as_json = '{"day": "2024-01-11", "at": "2024-01-01T03:00:00", "flag": true, "money": 4}'
    assert fetch_scalar(db, f"SELECT sqlml.m_predict_json('{as_json}')") == approx(32)
    assert model.evaluate("t").metrics["r2"] == approx(1)


def test_keys_and_free_text_are_excluded_with_warning(db, caplog):
    db.sql("""
        CREATE TABLE t (
            number INTEGER PRIMARY KEY, "orderID" INTEGER, shop_id INTEGER, region_id TEXT,
            paid INTEGER, email TEXT, remark TEXT, tags TEXT[], y INTEGER
        );
        INSERT INTO t
        SELECT i, i % 9, i % 4, 'r' || i % 3, i * i, i || '@example.com',
            'it broke after just ' || i || ' days', ARRAY['a'], i
        FROM generate_series(1, 60) AS numbers (i)
    """)
    assert list_input_names(train_regression(db)) == ["region_id", "paid"]
    for reason in ('"number" (a key)', '"orderID" (a key)', '"remark" (free text)', '"email" ('):
        assert reason in caplog.text
    assert list_input_names(train_regression(db, features="number, shop_id")) == [
        "number",
        "shop_id",
    ]


def test_numbers_stored_as_text_are_parsed(db, caplog):
    db.sql("""
        CREATE TABLE t AS
        SELECT CASE i WHEN 1 THEN ' ' WHEN 2 THEN 'N/A' ELSE i || '.5' END AS charges,
            '0' || i % 3 AS zip, CAST(CASE WHEN i > 2 THEN 2 * i + 1 ELSE 0 END AS TEXT) AS y
        FROM generate_series(1, 200) AS numbers (i)
    """)
    model = train_regression(db)
    assert 'Read as numbers: "charges"' in caplog.text
    assert list(get_coefficients(db))[1:] == [
        "charges",
        "charges (missing)",
        "zip=00",
        "zip=01",
        "zip=02",
    ]
    assert model.predict(1e3, "01") == approx(2000)
    assert (
        fetch_scalar(db, "SELECT max(abs(sqlml.m_predict(charges, zip) - CAST(y AS INT))) FROM t")
        < 1e-9
    )


def test_describe_infers_kind_of_text_that_is_null_in_first_rows(db):
    nulls = [None] * 10_500
    load_columns(
        db,
        kind=["a", "b"] * 5500,
        fee=nulls + [str(row / 4) for row in range(500)],
        remark=nulls + [f"the parcel came {row} days late" for row in range(500)],
        never=["n/a"] * 11_000,
    )
    kinds = [row[2] for row in db.describe("t")["columns"]]
    assert kinds == ["a category", "numbers stored as text", "free text", "a category"]


def test_telco_dataset_trains_without_preprocessing(db, data):
    db.load(pd.read_csv(data / "telco_churn.csv"), "t")
    model = train_regression(db, target="tenure", holdout=0.1)
    assert "customerID" not in list_input_names(model)
    assert {"TotalCharges", "TotalCharges (missing)"} <= get_coefficients(db).keys()
    assert model.metrics["r2"] > 0.8


def test_nan_and_infinity_are_treated_as_missing_values(db):
    db.sql("""
        CREATE TABLE t (x DOUBLE PRECISION, y DOUBLE PRECISION);
        INSERT INTO t VALUES (1, 3), (2, 5), (3, 7), ('NaN', 50), ('Infinity', 50),
            ('-Infinity', 50), (1e300, 50), (9, 'NaN'), (9, 'Infinity')
    """)
    model = train_regression(db)
    assert [model.predict(x) for x in (4, NAN, INF, None)] == approx([9, 50, 50, 50])
    assert fetch_scalar(db, "SELECT sqlml.m_predict('NaN')") == approx(50)
    assert fetch_scalar(db, "SELECT rows_skipped FROM sqlml.models") == 2
    db.train("k", sqlml.KMeans(k=1, features="x"), "t")
    assert fetch_scalar(db, "SELECT value FROM sqlml.centroids") == approx(24 / 5)


@pytest.mark.parametrize(
    ("missing", "filled", "used"), [("mean", 4, 4), ("median", 2, 4), ("drop", 4, 3)]
)
def test_missing_option_imputes_or_drops_missing_numeric_values(db, missing, filled, used):
    load_columns(db, x=[1, 2, 9, None], y=[2, 4, 18, 0])
    model = train_regression(db, missing=missing)
    assert fetch_scalar(db, "SELECT filled_with FROM sqlml.terms WHERE term = 'x'") == filled
    assert fetch_scalar(db, "SELECT rows_used FROM sqlml.models") == used
    assert model.predict(None) == approx(8 if missing == "drop" else 0)


def test_near_zero_probability_in_large_table_does_not_underflow(db):
    p = np.r_[np.random.default_rng(1).random(260_000), 1e-200]
    load_columns(db, p=p, y=3 * p + 1)
    assert train_regression(db).predict(1) == approx(4)
    assert db.train("k", sqlml.KMeans(k=1), "t").predict(0, 1) == 1


def test_missing_level_has_own_term_and_unseen_level_predicts_mean(db):
    load_columns(db, city=["é", " é ", "e\u0301", "b", None, ""], y=[1, 1, 1, 5, 8, 8])
    model = train_regression(db)
    for city, expected in [("e\u0301 ", 1), (None, 8), ("new", 4)]:
        assert model.predict(city) == approx(expected)
        assert model.score(city)[0][0] == approx(expected)


def test_rare_levels_are_merged(db, caplog):
    load_columns(db, city=[*"aaabbcd"], y=[1, 1, 1, 2, 2, 6, 8])
    model = train_regression(db, max_levels=2)
    assert [model.predict(city) for city in "abcz"] == approx([1, 2, 7, 7])
    assert "(other) in: city" in caplog.text


def test_training_rejects_too_many_terms(db):
    load_columns(db, y=range(1200), **{name: [f"v{i % 600}" for i in range(1200)] for name in "ab"})
    with pytest.raises(sqlml.Error, match="1200 terms, and the limit is 1000"):
        train_regression(db, max_levels=600)


def test_numeric_category_has_levels_in_numeric_order(db):
    load_columns(db, grade=[1.0, 2.5, 10.0, 1.0], y=[7, 1, 4, 7])
    model = train_regression(db, categorical="grade")
    assert list(get_coefficients(db))[1:] == ["grade=1", "grade=2.5", "grade=10"]
    assert [model.predict(grade) for grade in (1, 2.5, 10)] == approx([7, 1, 4])


def test_categorical_real_level_uses_shortest_decimal_representation(db):
    load_columns(db, size=[0.1, 0.1, 2.7, 2.7], y=[1, 1, 5, 5])
    source = "SELECT CAST(size AS REAL) AS size, y FROM t"
    model = train_regression(db, source, categorical=["size"])
    assert list(get_coefficients(db)) == ["(intercept)", "size=0.1", "size=2.7"]
    assert model.predict(2.7) == approx(5)
    for rows in (source, "t"):
        assert model.evaluate(rows).metrics["r2"] == approx(1)


def test_clip_option_bounds_outliers_and_preserves_rare_indicator(db):
    x = np.array([-1e9, *range(99), 1e9])
    rare = np.arange(101) == 50
    load_columns(db, x=x, rare=rare.astype(int), y=2 * x.clip(4, 94) + 9 * rare)
    model = train_regression(db, clip=0.05)
    assert get_coefficients(db) == approx({"(intercept)": 0, "x": 2, "rare": 9}, abs=1e-9)
    assert model.predict(1e6, 0) == approx(188)
    assert model.score(-5, 0)[0][0] == approx(8)


def test_retraining_preserves_signature_and_adds_new_levels(db, engine):
    model = train_price_model(db)
    db.sql("CREATE VIEW priced AS SELECT sqlml.m_predict(10, 'Lima') AS price")
    db.sql("ALTER TABLE t ADD COLUMN extra INTEGER")
    db.sql("INSERT INTO t VALUES (10, 'Lima', 99, 1), (NULL, 'Oslo', 7, 2)")
    if engine == "postgresql":
        db.sql("CALL sqlml.retrain('m')")
    else:
        db.retrain("m")
    assert fetch_scalar(db, "SELECT price FROM priced") == approx(99)
    assert model.predict(None, "Oslo") == approx(7)
    db.promote("m", 1)
    assert fetch_scalar(db, "SELECT price FROM priced") == approx(25)


def test_repeatable_read_transaction_reads_one_model_version(pg, postgres_url, connect):
    train_price_model(pg)
    reader, call = connect(postgres_url), "SELECT sqlml.m_predict(10, 'Oslo')"
    reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
    assert fetch_scalar(reader, call) == approx(20)
    pg.sql("UPDATE t SET y = y + 100")
    pg.sql("CALL sqlml.retrain('m')")
    reader.sql("SELECT count(*) FROM t")  # Acquiring a lock refreshes the function cache.
    assert fetch_scalar(reader, call) == approx(20)
    reader.sql("COMMIT")
    assert fetch_scalar(reader, call) == approx(120)

    # Without a new lock the transaction keeps the cached function, which must use the live version.
    reader.sql("BEGIN")
    assert fetch_scalar(reader, call) == approx(120)
    pg.sql("CALL sqlml.rollback('m')")
    assert fetch_scalar(reader, call) == approx(20)
    reader.sql("COMMIT")

    reader.sql(
        "CREATE SCHEMA mine; SET search_path = mine, pg_catalog;"
        "CREATE FUNCTION mine.broken(BIGINT, INTEGER) RETURNS BOOLEAN RETURN 1 / ($1 - $1) > $2;"
        "CREATE OPERATOR mine.= (FUNCTION = mine.broken, LEFTARG = BIGINT, RIGHTARG = INTEGER)"
    )
    assert fetch_scalar(reader, call) == approx(20)


def test_predict_json_accepts_objects_and_rejects_invalid_input(db):
    train_price_model(db)
    call = "SELECT sqlml.m_predict_json({})".format
    assert fetch_scalar(db, call(quote_literal('{"city": "Rome", "sqft": "40"}'))) == approx(90)
    assert fetch_scalar(db, call("""CAST('{"city": "Rome", "sqft": null}' AS JSON)""")) == approx(
        65
    )
    assert fetch_scalar(db, call("to_json(r)") + " FROM (SELECT 40 AS sqft) AS r") == approx(85)
    for invalid_json, message in [('{"sqm": 1}', 'no input "sqm"'), ("[1]", "JSON object")]:
        with pytest.raises(sqlml.Error, match=message):
            db.sql(call(quote_literal(invalid_json)))


def test_predict_accepts_aggregate_and_window_arguments(db):
    train_price_model(db)
    grouped = "SELECT sqlml.m_predict(count(*), city) FROM t GROUP BY city ORDER BY city"
    assert [price for (price,) in db.sql(grouped)] == approx([4, 14])
    running = "SELECT sqlml.m_predict(sum(sqft) OVER (ORDER BY sqft), 'Oslo') FROM t ORDER BY sqft"
    assert [price for (price,) in db.sql(running)] == approx([20, 60, 120, 220])


def test_caller_column_names_do_not_collide_with_function_internals(db):
    load_columns(db, x_2=[1, 2, 3, 5], value=[1, 0, 4, 4], level=[*"abab"], y=[3, 2, 11, 13])
    model = train_regression(db)
    rows = db.sql("""
        SELECT sqlml.m_predict(value, x_2, level), score.prediction, value, x_2, level
        FROM t AS terms, sqlml.m_score(terms.value, terms.x_2, terms.level) AS score
    """)
    for predicted, scored, *arguments in rows:
        assert (predicted, scored) == approx((model.predict(*arguments),) * 2)


def test_batch_prediction_casts_columns_of_other_types(db):
    model = train_price_model(db)
    rows = "SELECT * FROM (VALUES ('40', 'Rome'), ('', NULL)) AS rows (\"SQFT\", city)"
    assert [row[-1] for row in model.predict_table(rows)] == approx([90, 60])
    with pytest.raises(sqlml.Error, match="many"):
        model.predict_table("SELECT 'many' AS sqft, 'Rome' AS city")


special_text = (
    st.text("a'\"%:$\\{}<>#;-/~.é \n[", min_size=1, max_size=6).map("{}z".format).map(str.strip)
)


@settings(max_examples=6)
@given(
    st.lists(special_text | st.sampled_from(["<x>", "$sql$"]), min_size=3, max_size=3, unique=True)
)
def test_special_characters_in_names_and_levels_are_preserved(db, engine, words):
    first, second, group = words
    load_columns(
        db, **{first: words * 2, second: [1, 2, 3, 2, 3, 5], group: [first] * 6, "y": [1, 2, 3] * 2}
    )
    model = train_regression(db, by=group)
    if engine == "postgresql":
        db.sql("CALL sqlml.retrain('m')")
    for expected, level in enumerate(words, 1):
        row = {first: level, second: 1, group: first}
        assert (model.predict(**row), model.score(**row)[0][0]) == approx((expected,) * 2)
        assert fetch_scalar(
            db, f"SELECT sqlml.m_predict_json({quote_literal(json.dumps(row))})"
        ) == approx(expected)
    assert f"{first}={second}" in get_coefficients(db)
    db.drop("m")


def test_describe_reports_statistics_and_correlations(db):
    rows = load_columns(
        db,
        x=[1.0, 2.0, 2.0, 7.0, None],
        y=[5, 3, 4, 0, 1],
        city=["b", "a", "b", " ", None],
        day=[date(2024, 1, day) for day in (1, 1, 2, 4, 7)],
    )
    described = db.describe("t")
    x, _, city, day = (row[3:] for row in described["columns"])
    assert x == approx((4, 1, 3, 3, 2, 2, 1, 7, rows.x.std()))
    assert city == (3, 2, 2, None, None, "b", None, None, None)
    assert day[3:8] == tuple(date(2024, 1, number) for number in (3, 2, 1, 1, 7))
    correlations = {(a, b): r for a, b, r in described["correlations"]}
    assert correlations["x", "y"] == approx(rows.x.corr(rows.y))
    assert db.describe("SELECT city FROM t WHERE false")["columns"][0][3:6] == (0, 0, 0)


def test_cli_describes_trains_and_predicts_tabular_models(run, tmp_path):
    (tmp_path / "homes.csv").write_text("sqft,city,price\n10,Oslo,20\n20,Oslo,40\n30,Rome,70\n")
    run("load", "homes.csv")
    assert "sqft" in run("describe", "homes").stdout
    run("train", "price", "linear-regression", "--from", "homes", "--target", "price")
    scored = run("predict", "price", "city=Rome", "sqft=40", "--format", "json")
    assert json.loads(scored.stdout)[0]["prediction"] == approx(90)
    assert 'Did you mean "sqft"' in run("predict", "price", "sqf=4", "city=Rome", status=2).stderr
    run("train", "kind", "kmeans", "--from", "homes", "--k", "2", "--no-scale")
    assert "Clusters" in run("show", "kind").stdout
    assert (
        "integer or auto"
        in run("train", "k", "kmeans", "--from", "homes", "--k", "x", status=2).stderr
    )


def test_feature_names_do_not_collide_with_model_table_columns(db):
    load_columns(db, version_id=[1, 2, 4], weight=[0, 1, 0], y=[2, 5, 8])
    assert train_regression(db, features=["version_id", "weight"]).predict(3, 1) == approx(7)
