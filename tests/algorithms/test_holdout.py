from random import Random

import pytest

from tests.helpers import build_bayes, fetch_scalar, generate_corpus, load_rows, train_bayes


def test_small_table_has_no_holdout_metrics(db, caplog):
    model = train_bayes(db, generate_corpus(1, rows=40), holdout=0.1)
    assert "Too few rows" in caplog.text
    assert model.metrics == {}
    assert fetch_scalar(db, "SELECT count(*) FROM sqlml.metrics") == 0
    assert fetch_scalar(db, "SELECT rows_used FROM sqlml.models") == 40


def test_split_assigns_duplicate_rows_to_one_partition(db):
    random = Random(1)
    noise = [(f"only{number}", random.choice("ab")) for number in range(400)]
    assert train_bayes(db, noise * 5, holdout=0.2, calibrate=False).metrics["accuracy"] < 0.7


def test_split_assigns_rows_with_equal_key_to_one_partition(db):
    random = Random(1)
    labels = [random.choice("ab") for _ in range(200)]
    rows = [(f"customer{n} note{i}", labels[n], n) for n in range(200) for i in range(8)]
    load_rows(db, "docs", rows, ["body", "label", "customer"])
    assert db.train("m", build_bayes(holdout=0.2), "docs").metrics["accuracy"] > 0.95
    assert db.train("m", build_bayes(holdout=0.2, key="customer"), "docs").metrics["accuracy"] < 0.7


def test_low_cardinality_rows_are_split_by_row_count(db):
    model = train_bayes(
        db, [("win", "spam")] * 300 + [("lunch", "ham")] * 100, holdout=0.1, calibrate=False
    )
    assert [row[:2] for row in model.holdout().labels] == [("ham", 10), ("spam", 30)]


def test_split_keeps_training_rows_for_rare_label(db):
    rare = [(f"rare{number}", f"rare{number}") for number in range(30)]
    model = train_bayes(db, generate_corpus(1) + rare, holdout=0.5, calibrate=False)
    assert {actual for actual, _, _ in model.holdout().confusion_matrix} == set("abcd")


def test_views_report_holdout_metrics(db):
    model = train_bayes(db, generate_corpus(1), holdout=0.2)
    measured = model.holdout()
    stored = db.sql("SELECT metric, value FROM sqlml.metrics WHERE measured_on = 'holdout'")
    assert dict(stored.rows) == measured.metrics
    for view, table in [
        ("label_metrics", measured.labels),
        ("confusion_matrix", measured.confusion_matrix),
        ("coverage", measured.coverage),
    ]:
        rows = db.sql(f"SELECT {', '.join(table.columns)} FROM sqlml.{view} WHERE model = 'm'")
        assert sorted(rows) == table.rows != []


def test_evaluation_counts_unknown_labels_as_errors(db, caplog):
    model = train_bayes(db)
    load_rows(db, "later", [("win", "spam"), ("win", "eggs")])
    measured = model.evaluate("later").metrics
    assert (measured["accuracy"], measured["top3_accuracy"]) == (0.5, 0.5)
    assert measured["log_loss"] == pytest.approx((0.2877 + 36.0437) / 2, abs=1e-3)
    assert "1 of 2 rows have a label that the model never learned" in caplog.text
