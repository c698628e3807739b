"""Tests that the gate promotes or rejects a retrained version by its row counts and scores."""

import json
from random import Random

import numpy as np
import pytest

import sqlml
from tests.helpers import (
    build_bayes,
    fetch_scalar,
    get_live_version,
    load_columns,
    load_rows,
    train_bayes,
    train_regression,
)


def generate_texts(seed, row_count=600, labels="abc", weights=None):
    """Return labeled synthetic texts, on which a model has an accuracy of about 0.9."""
    random = Random(seed)
    return [
        (
            " ".join(
                f"{random.choice(label * 4 + labels)}{random.randrange(30)}" for _ in range(5)
            ),
            label,
        )
        for label in random.choices(labels, weights, k=row_count)
    ]


def shuffle_labels(rows):
    texts, labels = zip(*rows, strict=True)
    return list(zip(texts, Random(0).sample(labels, len(labels)), strict=True))


def test_gate_promotes_stable_version_and_rejects_degraded_version(db_and_retrain):
    db, retrain = db_and_retrain
    train_bayes(db, generate_texts(0), holdout=0.1)
    for seed in (1, 2, 3):
        load_rows(db, "docs", generate_texts(seed))
        assert retrain() == ("succeeded", None)
    load_rows(db, "docs", shuffle_labels(generate_texts(3)))
    status, reason = retrain()
    assert (status, get_live_version(db)) == ("held_back", 4)
    assert "Its accuracy on held-out rows fell from" in reason
    assert fetch_scalar(db, "SELECT held_back FROM sqlml.versions WHERE version = 5") == reason
    load_rows(db, "docs", generate_texts(3)[:301])
    assert retrain() == ("held_back", "The usable rows fell from 600 to 301.")
    assert db.promote("m", 6).score("a1")[0][2] == 6
    assert retrain()[0] == "succeeded"


def test_gate_rejects_shuffled_labels_with_rare_label_or_small_holdout(db):
    for metric, rows, holdout in [
        ("auc", generate_texts(1, 4000, "ab", [97, 3]), 0.2),
        ("accuracy", generate_texts(0, 200, "ab"), 0.1),  # The confidence intervals overlap.
    ]:
        train_bayes(db, rows, metric, holdout=holdout)
        load_rows(db, "docs", shuffle_labels(rows))
        assert metric in db.retrain_all(metric)[0].held_back


def test_gate_accepts_rescaled_target_and_rejects_r2_decrease(db_and_retrain):
    db, retrain = db_and_retrain

    def load_linear_data(seed, slope, unit=1):
        x, noise = np.random.default_rng(seed).normal(size=(2, 1000))
        load_columns(db, x=x, y=unit * (slope * x + noise))

    load_linear_data(0, 2)
    model = train_regression(db, holdout=0.1)
    load_linear_data(1, 2, unit=100)
    assert retrain()[0] == "succeeded"
    load_linear_data(2, 0)
    assert "Its r2 on held-out rows fell" in retrain()[1]
    assert model.predict(1) == pytest.approx(200, rel=0.1)


@pytest.mark.parametrize(
    "algorithm", [sqlml.KMeans(k=2, features="x"), sqlml.AssociationRules(basket="b", item="x")]
)
def test_gate_compares_row_counts_of_model_without_score(db_and_retrain, algorithm):
    db, retrain = db_and_retrain
    load_columns(db, b=[1, 1, 2, 2, 3, 3], x=[1, 9] * 3)
    with pytest.raises(sqlml.Error, match="has no score"):
        db.train("m", algorithm, "t", min_score=0.5)
    db.train("m", algorithm, "t")
    db.sql("DELETE FROM t WHERE b > 1")
    assert retrain()[0] == "held_back"


def test_gate_rejects_validation_score_decrease(db_and_retrain):
    db, retrain = db_and_retrain
    load_rows(db, "docs", generate_texts(0))
    load_rows(db, "trusted", generate_texts(9, 100))
    db.train("m", build_bayes(), "docs", validate_on="trusted")
    assert retrain()[0] == "succeeded"
    db.sql("UPDATE docs SET label = translate(label, 'abc', 'bca')")
    assert "accuracy on the validation rows fell" in retrain()[1]
    score_query = (
        "SELECT value FROM sqlml.metrics WHERE measured_on = 'validation' AND metric = 'accuracy'"
    )
    assert (
        fetch_scalar(db, f"{score_query} AND version = 2")
        == db.model("m").evaluate("trusted").metrics["accuracy"]
    )
    db.sql("DELETE FROM trusted")
    assert "no rows with a target" in retrain()[1]


def test_gate_rejects_score_below_min_score(db_and_retrain):
    db, retrain = db_and_retrain
    load_rows(db, "docs", generate_texts(0))
    db.train("m", build_bayes(holdout=0.5, calibrate=False), "docs", min_score=0.999)
    assert "is below min_score, 0.999" in retrain()[1]
    db.configure("m", min_score=0.5)
    assert retrain()[0] == "succeeded"


def test_retrain_and_status_commands_report_outcome_in_exit_status(run):
    run(
        "sql",
        "CREATE TABLE docs AS SELECT 'w' || i % 2 || ' n' || i AS body, 'l' || i % 2 AS label "
        "FROM generate_series(1, 300) AS n (i)",
    )
    for name in ("a", "b", "c"):
        source = "docs" if name != "b" else "SELECT * FROM docs WHERE label LIKE 'l%'"
        options = ["--from", source, "--text", "body", "--target", "label", "--no-calibrate"]
        run("train", name, "naive-bayes", *options)
    run("status", "--max-age", "1h")
    assert "a: stale" in run("status", "--max-age", "0.001s", status=1).stderr
    run("retrain", "a", "--validate-on", "docs", "--min-score", "0.9")
    run("rollback", "a")
    assert "pinned" in run("retrain", "--all", status=3).stderr
    run("status", "--max-age", "26h", status=3)
    run("unpin", "a")
    run("sql", "UPDATE docs SET label = upper(label)")
    for name in ("a", "c"):
        assert '"l0" as "L0"' in run("retrain", name, status=3).stderr
    run("promote", "a", "4")
    run("promote", "c", "3")
    job = run("retrain", "--all", "--format", "json", status=1)
    assert [row["model"] for row in json.loads(job.stdout) if row["is_live"]] == ["a", "c"]
    assert 'Retraining "b" failed' in job.stderr
    assert "b: failed" in run("status", "--max-age", "26h", status=1).stderr
    run("configure", "b", "--no-scheduled")
    run("retrain", "--all")
    run("status", "--max-age", "soon", status=2)


def test_retrain_all_procedure_raises_after_retraining_every_model(pg):
    for name in "abc":
        load_rows(pg, name, generate_texts(0, 40))
        pg.train(name, build_bayes(), name)
    pg.sql("CALL sqlml.retrain_all()")
    pg.sql("DROP TABLE a; DELETE FROM b WHERE body > 'a2'")
    with pytest.raises(sqlml.Error, match=r'(?s)Retraining "a" failed.*of "b" was held back'):
        pg.sql("CALL sqlml.retrain_all()")
    assert [row[:3] for row in pg.status()] == [
        ("a", "failed", 2),
        ("b", "held_back", 2),
        ("c", "ok", 3),
    ]


def test_retrain_all_ignores_min_score_for_model_without_score(db):
    train_bayes(db, generate_texts(0), holdout=0.1, calibrate=False)
    db.train("rules", sqlml.AssociationRules(item="label"), "docs")
    assert [model.is_live for model in db.retrain_all(min_score=1)] == [False, True]


def test_gate_rejects_constant_target(db_and_retrain):
    db, retrain = db_and_retrain
    load_columns(db, x=list(range(300)), y=[x + x % 7.0 for x in range(300)])
    train_regression(db, holdout=0.1)
    for constant in (0, 0.1):
        db.sql(f"UPDATE t SET y = {constant}")
        assert retrain() == ("held_back", "Its target is the same in all the held-out rows.")
    db.drop("m")
    rows = generate_texts(0, labels="ab")
    train_bayes(db, rows, holdout=0.1, calibrate=False)
    load_rows(db, "docs", [*rows[:9], *((text, "a") for text, _ in rows[9:])])
    assert "The rows without the most frequent label fell" in retrain()[1]


def test_gate_rejects_numeric_feature_that_became_null(db):
    load_columns(db, x=range(30), z=range(30))
    db.train("m", sqlml.KMeans(k=2, restarts=1), "t")
    db.sql("UPDATE t SET z = NULL")
    assert db.retrain("m").held_back == 'The rows that have "z" fell from 30 to 0.'
