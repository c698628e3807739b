"""Tests of rollback, pruning, diff and copy of model versions, and of uninstall."""

from datetime import date
from decimal import Decimal

import numpy as np
import pytest
from pytest import approx

import sqlml
from tests.helpers import (
    SPAM_CORPUS,
    approximate_rows,
    build_bayes,
    fetch_scalar,
    generate_corpus,
    get_live_version,
    list_tables,
    load_columns,
    load_rows,
    train_bayes,
    train_regression,
)


def list_versions(db):
    return [version for (version,) in db.sql("SELECT version FROM sqlml.versions ORDER BY 1")]


def test_rollback_follows_promotion_history_and_pins_model(db_and_retrain):
    db, retrain = db_and_retrain
    train_bayes(db)
    retrain()
    db.retrain("m", promote=False)
    retrain()
    assert db.rollback("m").version == 2
    assert retrain() == ("held_back", "The model is pinned. Promote a version, or unpin it.")
    assert db.rollback("m").score("win")[0][2] == 1
    with pytest.raises(sqlml.Error, match="no earlier live version"):
        db.rollback("m")
    db.promote("m", 3)
    assert (retrain()[0], get_live_version(db)) == ("succeeded", 6)


def test_promote_and_rollback_procedures_switch_definitions(pg):
    load_columns(pg, x=[1, 2, 3, 4], z=[0, 1, 1, 0], y=[1, 4, 9, 16])
    for degree in (1, 2):
        model = pg.train(
            "m", sqlml.LinearRegression(target="y", features="x", degree=degree), "t", promote=False
        )
    for call, expected in [("promote('m', 1)", 20), ("promote('m', 2)", 25), ("rollback('m')", 20)]:
        pg.sql(f"CALL sqlml.{call}")
        assert (model.predict(5), model.score(5)[0][0]) == approx((expected, expected))
    assert fetch_scalar(pg, "SELECT is_pinned FROM sqlml.status")
    pg.sql("CALL sqlml.unpin('m')")
    assert not fetch_scalar(pg, "SELECT is_pinned FROM sqlml.status")
    pg.train("m", sqlml.LinearRegression(target="y"), "t", promote=False)
    for call, message in [
        ("promote('m', 3)", "other functions"),
        ("promote('m', 9)", "no version 9"),
        ("rollback('m')", "no earlier"),
        ("pin('z')", "no model"),
    ]:
        with pytest.raises(sqlml.Error, match=message):
            pg.sql(f"CALL sqlml.{call}")


@pytest.mark.parametrize(
    "algorithm", [build_bayes(), sqlml.LinearRegression(target="n", features="label")]
)
def test_predict_table_procedure_matches_python(pg, algorithm):
    load_rows(
        pg,
        "docs",
        [(*row, n) for n, row in enumerate([*SPAM_CORPUS, (None, None)])],
        ["Body", "label", "n"],
    )
    expected = set(pg.train("m", algorithm, "docs").predict_table("docs"))
    pg.sql("""CALL sqlml.predict_table('m', 'docs', '"My Scores"')""")
    assert set(pg.sql('SELECT * FROM "My Scores"')) == expected
    with pytest.raises(sqlml.Error, match="already exists"):
        pg.sql("CALL sqlml.predict_table('m', 'docs', 'docs')")
    pg.sql("CALL sqlml.predict_table('m', 'docs', 'docs', keep => ARRAY['N'], replace => true)")
    assert pg.sql("SELECT * FROM docs").columns[:2] == ["n", "prediction"]
    with pytest.raises(sqlml.Error, match="no column"):
        pg.sql("CALL sqlml.predict_table('m', 'docs', 'other')")


def test_predict_table_procedure_rejects_invalid_arguments(pg):
    load_columns(pg, "docs", shop=[1, 1, 2], y=[3, 3, 5])
    train_regression(pg, "docs", categorical="shop")
    pg.sql("CREATE VIEW scored AS SELECT *, 1 AS prediction FROM docs")
    pg.sql("CREATE TABLE texts (shop) AS VALUES (' 2.0'), ('')")
    pg.sql("CALL sqlml.predict_table('m', 'texts', 'read'); INSERT INTO texts VALUES ('two')")
    assert pg.sql("SELECT * FROM read")[0] == (" 2.0", pytest.approx(5))
    for arguments, message in [
        ("'docs', 'docs', replace => NULL", "already exists"),
        ("'docs', 'scored', replace => true", "is a view"),
        ("'scored', 'other'", "Choose the columns"),
        ("NULL, 'other'", "Name the source"),
        ("'texts', 'other'", '^The input "shop" takes a whole number, not "two".$'),
    ]:
        with pytest.raises(sqlml.Error, match=message):
            pg.sql(f"CALL sqlml.predict_table('m', {arguments})")


def test_pruning_keeps_live_version_and_its_predecessor(db_and_retrain):
    db, retrain = db_and_retrain
    for alpha in (1, 2, 3):
        load_rows(db, "docs", SPAM_CORPUS)
        db.train("m", build_bayes(alpha=alpha), "docs", keep=2)
    db.pin("m")
    for _ in range(4):
        retrain()
    assert list_versions(db) == [2, 3, 6, 7]
    assert fetch_scalar(db, "SELECT count(DISTINCT version_id) FROM sqlml._lexicon") == 4
    assert fetch_scalar(db, "SELECT count(*) FROM sqlml._definitions") == 2
    assert db.prune("m", keep=2) == []
    assert db.rollback("m").score("win")[0][1] == approx(2 / 3)
    assert train_bayes(db).version == 8
    assert fetch_scalar(db, "SELECT count(version) FROM sqlml.runs") == 8


def test_diff_lists_changed_options_and_parameters(db):
    model = train_bayes(db)
    train_bayes(db, [*SPAM_CORPUS, ("cash prize", "spam")], alpha=2)
    changes = model.diff()
    assert {("alpha", 1, 2), ("rows_used", 2, 3)} <= set(changes["differences"])
    assert changes["learned_values"].rows == [(1, 0, 2)]
    assert ("occurrences of prize", None, 1, None) in changes["largest_changes"].rows
    assert not model.diff(2, 2)["largest_changes"]


ALGORITHMS = [
    build_bayes(text="remark", target="grade", ngrams=2, holdout=0.1),
    sqlml.LinearRegression(target="y", features=["x", "day", "city"], by="flag", degree=2),
    sqlml.KMeans(k=3, features=["x", "city"], restarts=2),
    sqlml.AssociationRules(item="remark", separator=" ", min_support=0.05, min_confidence=0),
]


@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda each: each.name)
def test_copy_round_trip_preserves_predictions_and_metrics(pg, connect, caplog, algorithm):
    random, origin = np.random.default_rng(1), connect("origin.duckdb")
    columns = {
        "remark": [text for text, _ in generate_corpus(1, 150)],
        "grade": [Decimal("1.5"), Decimal("2.0")] * 75,
        "x": [None, *random.normal(size=149)],
        "day": [date(2024, 1, 1 + row % 28) for row in range(150)],
        "city": ["O'Fallon", 'a\\"b', None] * 50,
        "flag": random.random(150) < 0.5,
        "y": random.normal(size=150),
    }
    for db in (origin, pg):
        load_columns(db, **columns)
    origin.train("m", algorithm, "t")
    original = origin.retrain("m")
    assert origin.copy("m", pg) == 2
    assert pg.copy("m", "round_trip.duckdb") == 2
    assert "will not be retrained there" in caplog.text
    round_trip = connect("round_trip.duckdb")
    assert round_trip.retrain_all() == []
    load_columns(round_trip, **columns)
    expected = original.predict_table("t", keep=[]).rows
    for db in (pg, round_trip):
        copied = db.model("m")
        assert copied.predict_table("t", keep=[]).rows == approximate_rows(expected, 1e-12)
        assert copied.metrics == original.metrics
        assert {row[2] for row in copied.drift("t")["features"]} == {"none"}
    pg.sql("CALL sqlml.retrain_all()")
    assert origin.copy("m", pg) == 4
    assert pg.model("m").diff()["metrics"].columns == ["metric", "version_3", "version_4"]


def test_copy_preserves_precision_of_numeric_label(pg, connect):
    rows = "SELECT x, 12345678901234567890.5 + x AS y FROM generate_series(1, 3) AS xs (x)"
    pg.train("m", sqlml.DecisionTree(target="y", task="classification", holdout=0), rows)
    target = connect("target.duckdb")
    pg.copy("m", target)
    assert target.model("m").predict(2) == Decimal("12345678901234567892.5")


def test_copied_model_is_unscheduled_if_source_table_is_missing(db, connect, caplog):
    origin = connect("origin.duckdb")
    train_bayes(db)
    load_rows(origin, "docs", SPAM_CORPUS)
    origin.train("m", build_bayes(), "docs", validate_on="SELECT * FROM docs")
    origin.copy("m", db)
    assert "Its validate_on is not a table" in caplog.text
    assert db.retrain_all() == []


def test_uninstall_drops_only_sqlml_objects(address, connect, engine):
    db = connect(address)
    load_columns(db, x=[1, 2, 3], y=[1, 2, 4])
    before = list_tables(db)
    train_regression(db)
    for query in ("SELECT sqlml.m_predict(1)", "SELECT * FROM sqlml.coefficients"):
        db.sql(f"CREATE VIEW user_view AS {query}")
        with pytest.raises(sqlml.Error, match="user_view"):
            db.uninstall()
        assert db.sql("SELECT * FROM user_view")
        db.sql("DROP VIEW user_view")
    assert db.uninstall()
    assert list_tables(db) == before
    assert not db.sql("SELECT 1 FROM information_schema.schemata WHERE schema_name = 'sqlml'")
    assert not db.uninstall()
    train_regression(db)
    db.sql("CREATE TABLE sqlml.user_table AS SELECT 1 AS x")
    db.uninstall()
    assert list_tables(db) == before | {("sqlml", "user_table")}
    assert train_regression(db).version == 1
