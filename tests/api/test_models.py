"""Tests of model versions, function signatures and failed training runs."""

import datetime
import tracemalloc
from decimal import Decimal

import pytest

import sqlml
from tests.helpers import (
    SPAM_CORPUS,
    build_bayes,
    fetch_scalar,
    generate_corpus,
    get_probabilities,
    list_tables,
    load_rows,
    train_bayes,
)

SWAPPED_CORPUS = [("win win cash", "ham"), ("lunch lunch cash", "spam")]


def test_training_adds_version_and_keeps_earlier_versions(db):
    model = train_bayes(db)
    load_rows(db, "docs", SWAPPED_CORPUS)
    assert db.retrain("m").version == 2
    assert model.predict("win") == "ham"
    versions = db.sql("SELECT version, is_live FROM sqlml.versions ORDER BY version")
    assert versions.rows == [(1, False), (2, True)]
    wins = "SELECT label FROM sqlml.word_probabilities{} word = 'win' AND occurrences > 0"
    assert fetch_scalar(db, wins.format(" WHERE")) == "ham"
    assert fetch_scalar(db, wins.format("_history WHERE version = 1 AND")) == "spam"
    assert model.evaluate("docs", version=1).metrics["accuracy"] == 0


def test_models_in_shared_tables_are_isolated(db):
    first, second = train_bayes(db, name="first"), train_bayes(db, SWAPPED_CORPUS, name="second")
    assert (first.predict("win"), second.predict("win")) == ("spam", "ham")
    db.drop("second")
    assert first.predict("win") == "spam"
    assert db.model_names() == ["first"]


def test_unpromoted_version_does_not_affect_predictions(db):
    model = train_bayes(db)
    unpromoted = db.train("m", build_bayes(alpha=2, ngrams=2), "docs", promote=False)
    assert (unpromoted.version, unpromoted.is_live) == (2, False)
    assert model.score("win")[0][1:3] == (pytest.approx(0.75), 1)
    assert db.retrain("m").score("win")[0][1:3] == (pytest.approx(0.75), 3)
    assert db.promote("m", 2).score("win")[0][1:3] == (pytest.approx(2 / 3), 2)
    with pytest.raises(sqlml.Error, match="no version 9"):
        db.promote("m", 9)


def test_predict_without_live_version_suggests_promote(db):
    load_rows(db, "docs", SPAM_CORPUS)
    model = db.train("m", build_bayes(), "docs", promote=False)
    with pytest.raises(sqlml.Error, match="sqlml promote m 1"):
        model.predict("win")
    assert db.promote("m", 1).predict("win") == "spam"


def test_signature_change_requires_replace_and_no_dependent_view(db):
    train_bayes(db)
    db.sql("CREATE VIEW routed AS SELECT sqlml.m_predict(body) AS route FROM docs")
    db.train("m", build_bayes(ngrams=2), "docs")
    assert len(db.sql("SELECT * FROM routed")) == 2
    renamed = "SELECT body AS message, label FROM docs"
    with pytest.raises(sqlml.Error, match=r"(?s)m_predict\(body TEXT\).*--replace"):
        db.train("m", build_bayes(text="message"), renamed)
    with pytest.raises(sqlml.Error, match=r"used by: view .*routed"):
        db.train("m", build_bayes(text="message"), renamed, replace=True)
    with pytest.raises(sqlml.Error, match=r"used by: view .*routed"):
        db.drop("m")
    db.sql("DROP VIEW routed; CREATE VIEW mention AS SELECT 'sqlml.m_predict(x)' AS text")
    assert (
        db.train("m", build_bayes(text="message"), renamed, replace=True).predict(message="win")
        == "spam"
    )
    with pytest.raises(sqlml.Error, match="--replace"):
        db.promote("m", 1)
    assert db.promote("m", 1, replace=True).predict(body="win") == "spam"


def test_drop_deletes_model_rows_and_functions_but_not_run_log(db, engine):
    model = train_bayes(db, generate_corpus(1), holdout=0.2)
    db.train("m", build_bayes(alpha=3), "docs")
    db.drop("m")
    internal_tables = [
        name for schema, name in list_tables(db) if schema == "sqlml" and name.startswith("_")
    ]
    assert [
        name for name in internal_tables if fetch_scalar(db, f"SELECT count(*) FROM sqlml.{name}")
    ] == ["_runs"]
    catalog = {"duckdb": "duckdb_functions()", "postgresql": "(SELECT proname FROM pg_proc)"}[
        engine
    ]
    column = {"duckdb": "function_name", "postgresql": "proname"}[engine]
    names = db.sql(f"SELECT {column} FROM {catalog} AS functions")
    assert [name for (name,) in names if name.lstrip("_").startswith("m_")] == []
    with pytest.raises(sqlml.Error, match='no model named "m"'):
        model.predict("win")
    assert train_bayes(db).version == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("DELETE FROM docs", "no rows in"),
        ("UPDATE docs SET label = 'spam'", 'only one label, "spam"'),
        ("UPDATE docs SET body = ''", "None of the 2 rows"),
        ("UPDATE docs SET body = 'the ... a'", "No words are left"),
        ("ALTER TABLE docs RENAME body TO boddy", 'no column "body".*Did you mean "boddy"'),
        ("ALTER TABLE docs RENAME TO doc", "no table or view"),
    ],
)
def test_failed_training_rolls_back_and_records_run(db, change, cause):
    model = train_bayes(db)
    db.sql(change)
    before = list_tables(db)
    with pytest.raises(sqlml.Error, match=cause) as failure:
        db.retrain("m")
    assert list_tables(db) == before
    assert model.score("win")[0] == ("spam", pytest.approx(0.75), 1, 1)
    runs = db.sql(
        "SELECT status, message, finished_at >= started_at FROM sqlml.runs ORDER BY run_id"
    )
    assert runs.rows == [("succeeded", None, True), ("failed", str(failure.value), True)]


def test_interrupted_training_persists_no_model_or_scratch_table(db, monkeypatch):
    def raise_interrupt(backend, step):
        raise KeyboardInterrupt

    load_rows(db, "docs", SPAM_CORPUS)
    db.migrate()
    before = list_tables(db)
    monkeypatch.setattr("sqlml.plans.runner._select_stems", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        db.train("m", build_bayes(), "docs")
    assert (list_tables(db), db.model_names()) == (before, [])
    assert fetch_scalar(db, "SELECT message FROM sqlml.runs") == "Interrupted."


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        ("9", "10", 9),
        ("false", "true", False),
        ("DATE '2024-02-29'", "DATE '2025-01-01'", datetime.date(2024, 2, 29)),
        ("CAST(1.5 AS DECIMAL(4, 2))", "CAST(2 AS DECIMAL(4, 2))", Decimal("1.50")),
        ("CAST(0.1 AS DOUBLE PRECISION)", "CAST(2 AS DOUBLE PRECISION)", 0.1),
        ("CAST('ab' AS VARCHAR(2))", "CAST('cd' AS VARCHAR(2))", "ab"),
    ],
)
def test_predictions_have_target_type(db, low, high, expected):
    db.sql(
        f"CREATE TABLE docs AS SELECT 'win' AS body, {low} AS label UNION ALL SELECT 'x', {high}"
    )
    model = db.train("m", build_bayes(), "docs")
    predictions = [
        model.predict("win"),
        model.predict("a tie"),
        model.rank("win")[0][0],
        model.predict_table("SELECT 'win' AS body")[0][1],
    ]
    assert [(prediction, type(prediction)) for prediction in predictions] == [
        (expected, type(expected))
    ] * 4
    assert model.evaluate("docs").metrics["accuracy"] == 1


def test_retraining_preserves_signature_when_column_type_changes(db):
    model = train_bayes(db, [("win", 1), ("lunch", 2)])
    load_rows(db, "docs", [("win", 2.0), ("lunch", 1.0), ("cash", float("nan"))])
    assert db.retrain("m").predict("win") == 2
    assert model.evaluate("docs").metrics["accuracy"] == 1
    load_rows(db, "docs", [("win", 1.5), ("lunch", 1.0)])
    with pytest.raises(sqlml.Error, match=r"1\.5"):
        db.retrain("m")


@pytest.mark.slow
def test_training_enforces_limit_of_1000_labels(db):
    rows = [(f"word{number} shared", f"label{number:04}") for number in range(1001)]
    model = train_bayes(db, rows[:1000] * 2, holdout=0.1)
    assert model.predict("word777") == "label0777"
    assert model.evaluate("docs").metrics["accuracy"] == 1
    assert model.predict_table("docs", "scored") == 2000
    with pytest.raises(sqlml.Error, match="1001 different labels, and the limit is 1000"):
        train_bayes(db, rows)


def test_python_memory_is_independent_of_row_count(db):
    train_bayes(db, generate_corpus(1), holdout=0.1)
    peaks = []
    for copies in (1, 200):
        source = f"SELECT docs.* FROM docs, generate_series(1, {copies}) AS copies"
        tracemalloc.start()
        db.train("m", build_bayes(holdout=0.1), source).predict_table(
            source, "scored", replace=True
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_nondeterministic_source_produces_consistent_model(db):
    load_rows(db, "docs", [("one two", "a"), ("one two", "b")] * 200)
    model = db.train("m", build_bayes(), "SELECT * FROM docs WHERE random() < 0.5")
    words = fetch_scalar(db, "SELECT sum(occurrences) FROM sqlml.word_probabilities")
    assert words == 2 * model.facts()["rows_used"]
    assert sum(get_probabilities(model, "one").values()) == pytest.approx(1)
