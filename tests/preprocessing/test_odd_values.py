"""Tests that edge-case values and size limits produce the expected result or error message."""

from datetime import datetime

import pytest
from pytest import approx

import sqlml
from sqlml.core.errors import UsageError
from tests.helpers import (
    fetch_scalar,
    get_coefficients,
    load_columns,
    load_rows,
    train_bayes,
    train_regression,
)

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


def test_integers_beyond_double_precision_remain_distinct_levels(db):
    first, second = 2**53, 2**53 + 1
    load_columns(db, code=[first, second, 2] * 2, y=[1, 5, 9] * 2)
    model = train_regression(db, categorical="code")
    assert list(get_coefficients(db))[1:] == ["code=2", f"code={first}", f"code={second}"]
    assert (model.predict(first), model.score(second)[0][0]) == approx((1, 5))
    assert fetch_scalar(db, f"SELECT sqlml.m_predict_json('{{\"code\": {second}}}')") == approx(5)
    for code, expected in [(second, 5), (f"' {second}'", 5), ("2.0", 9), ("2.25", 5)]:
        assert model.predict_table(f"SELECT {code} AS code", keep=[]).rows == [(approx(expected),)]


def test_items_and_levels_are_trimmed_and_normalized_to_nfc(db):
    variants = [COMPOSED, DECOMPOSED, f"\u00a0{COMPOSED} ", f"{DECOMPOSED}\u3000"]
    rows = [(user, item, 1) for user, variant in enumerate(variants) for item in (variant, "tea")]
    load_rows(db, "t", [*rows, (9, "tea", 1)], ["who", "item", "y"])
    rules = db.train("rules", sqlml.AssociationRules(basket="who", item="item"), "t")
    assert rules.predict([DECOMPOSED]) == "tea"
    assert rules.rank(["tea"])[0][:2] == (COMPOSED, approx(0.8))
    shop = db.train("shop", sqlml.Recommender(user="who", item="item", holdout=0), "t")
    assert [(item, users) for item, _, users in shop.similar(DECOMPOSED)] == [("tea", 4)]
    train_regression(db, features="item")
    assert list(get_coefficients(db))[1:] == [f"item={COMPOSED}", "item=tea"]


def test_numeric_input_parses_text_and_rejects_invalid_text(db, engine):
    load_columns(db, **{"it's": [1, 2, 3], "y": [2, 4, 6]})
    model = train_regression(db)
    load_rows(db, "good", [(" 1e-300 ",), ("+.5",), ("",), ("NaN",)], ["it's"])
    assert [row[-1] for row in model.predict_table("good")] == approx([0, 1, 4, 4], abs=1e-9)
    load_rows(db, "bad", [("1",), ("1_000",)], ["it's"])
    message = 'The input "it\'s" takes a number, not "1_000".'
    with pytest.raises(UsageError, match=f"^{message}$"):
        model.predict_table("bad")
    calls = ["""SELECT sqlml.m_predict_json('{"it''s": "1_000"}')"""]
    if engine == "postgresql":
        calls.append("CALL sqlml.predict_table('m', 'bad', 'scored')")
    for call in calls:
        with pytest.raises(sqlml.Error, match=message):
            db.sql(call)


def test_retrain_procedure_rejects_open_transaction(pg):
    load_columns(pg, x=[1, 2, 3], y=[1, 2, 4])
    train_regression(pg)
    for call in ("retrain('m')", "retrain_all()"):
        pg.sql("BEGIN")
        with pytest.raises(sqlml.Error, match="cannot run inside a transaction"):
            pg.sql(f"CALL sqlml.{call}")
        pg.sql("ROLLBACK")


def test_changed_watermark_type_triggers_full_retraining(db_and_retrain):
    db, retrain = db_and_retrain
    load_columns(db, at=[1, 2, 3], x=[1, 2, 3], y=[1, 2, 4])
    train_regression(db, watermark="at")
    load_columns(db, at=[datetime(2024, 1, day) for day in (1, 2, 3)], x=[1, 2, 3], y=[1, 2, 4])
    status, message = retrain(incremental=True)
    assert status == "succeeded"
    assert "the type of the watermark has changed" in message
    assert "no new rows" in retrain(incremental=True)[1]


def test_copy_rejects_same_database_file(connect):
    with sqlml.connect("own.duckdb") as db:
        train_bayes(db)
    with pytest.raises(UsageError, match=r"already in own\.duckdb"):
        connect("own.duckdb", read_only=True).copy("m", "./own.duckdb")


def test_business_rule_rejects_unknown_level(db):
    load_columns(db, city=["Rome", COMPOSED] * 3, shop=[*"abcabc"], y=[1, 2, 3, 4, 5, 7])
    train_regression(db, max_levels=2)
    rules = db.business_rules("m")
    for condition in ("city = 'Roem'", f"city NOT IN ('{COMPOSED}', 'rome')"):
        with pytest.raises(UsageError, match=r'no level "\w+" of city. Did you mean "Rome"'):
            rules.set([{"when": condition, "then": "x"}], otherwise="y")
    # Some levels of shop were merged into (other), so an unknown shop is not rejected.
    rules.set(
        [{"when": "city = 'Rome' AND shop = 'c' OR city LIKE 'Oslo'", "then": "x"}], otherwise="y"
    )
    assert [rules.decide(city, "c")[0][0] for city in ("Rome", "Oslo", "Bern")] == [*"xxy"]


def test_prediction_rejects_text_over_size_limit(db):
    model = train_bayes(db)
    with pytest.raises(UsageError, match=r"^A text has 20000002 bytes, and the limit is 2"):
        model.predict_table("SELECT repeat('a ', 10000001) AS body", keep=[])


@pytest.mark.parametrize(
    "algorithm",
    [
        sqlml.AssociationRules(basket="n", item="long"),
        sqlml.Recommender(user="n", item="long"),
        sqlml.Recommender(user="long", item="n"),
        sqlml.LinearRegression(target="y", features="n", by="long"),
        sqlml.Forecast(time="n", value="y", by="long"),
    ],
)
def test_training_rejects_key_over_size_limit(db, algorithm):
    load_columns(db, n=[1, 2, 3], y=[1, 2, 4], long=["é" * 1001] * 3)
    with pytest.raises(sqlml.Error, match=r'^A value of "long" has 2002 bytes, and the limit is'):
        db.train("m", algorithm, "t")


def test_regression_does_not_underflow_on_near_zero_targets(db):
    load_columns(db, x=[1, 2, 3, 4], y=[1e-170, 3e-170, 5e-324, -2e-170])
    assert train_regression(db).predict(2) == approx(0, abs=1e-169)
