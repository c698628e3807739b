"""Tests that `status` reports a version whose functions fail, and that promotion rejects it."""

import pytest

import sqlml
from tests.helpers import fetch_scalar, get_live_version, train_bayes


def train_enum_model(pg):
    pg.sql(
        "CREATE TYPE verdict AS ENUM ('ok', 'fraud'); CREATE TYPE channel AS ENUM ('web', 'shop');"
        "CREATE TABLE t AS SELECT n AS id, "
        "CAST(CASE WHEN n > 4 THEN 'shop' ELSE 'web' END AS channel) AS channel, "
        "CAST(CASE WHEN n > 2 THEN 'ok' ELSE 'fraud' END AS verdict) AS verdict "
        "FROM generate_series(1, 20) AS n"
    )
    pg.train("m", sqlml.NaiveBayes(target="verdict", features="channel", holdout=0), "t")


def get_health(db, model="m"):
    [row] = [row for row in db.status().to_dicts() if row["model"] == model]
    return row["health"], row["message"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("ALTER TYPE verdict RENAME VALUE 'fraud' TO 'bad'", 'no longer has the value "fraud"'),
        ("ALTER TYPE channel RENAME VALUE 'web' TO 'app'", 'no longer has the value "web"'),
        ("ALTER TYPE verdict RENAME TO outcome", "verdict"),
        ("DROP TYPE channel CASCADE", "does not exist"),
    ],
)
def test_changed_type_is_reported_by_status_and_blocks_promotion(pg, change, cause):
    train_enum_model(pg)
    pg.retrain("m")
    assert get_health(pg)[0] == "ok"
    pg.sql(change)
    health, message = get_health(pg)
    assert health == "broken"
    assert cause in message
    for activate_version in (
        lambda: pg.promote("m", 1),
        lambda: pg.rollback("m"),
        lambda: pg.sql("CALL sqlml.promote('m', 1)"),
        lambda: pg.sql("CALL sqlml.rollback('m')"),
    ):
        with pytest.raises(sqlml.Error, match='Version 1 of "m" no longer works'):
            activate_version()
        assert get_live_version(pg) == 2


def test_retraining_restores_health_after_enum_value_is_renamed(pg):
    train_enum_model(pg)
    pg.train("r", sqlml.Recommender(user="id", item="channel", holdout=0), "t")
    pg.sql("ALTER TYPE channel RENAME VALUE 'web' TO 'app'")
    assert [get_health(pg, model)[0] for model in "mr"] == ["broken", "broken"]
    pg.sql("CALL sqlml.retrain('m')")
    assert [get_health(pg, model)[0] for model in "mr"] == ["ok", "broken"]


@pytest.mark.parametrize("function", ["m_explain", "m_decide"])
def test_status_command_fails_for_dropped_function(run, address, engine, installed, function):
    with sqlml.connect(address) as db:
        train_bayes(db)
        db.business_rules("m").set([], otherwise="all")
    assert "ok" in run("status").stdout
    with sqlml.connect(address) as db:
        db.sql(f"DROP {'MACRO TABLE' if engine == 'duckdb' else 'FUNCTION'} sqlml.{function}")
        assert function in get_health(db)[1]
        assert fetch_scalar(db, "SELECT sqlml.m_predict('win')") == "spam"
    assert "m: broken" in run("status", status=1).stderr
