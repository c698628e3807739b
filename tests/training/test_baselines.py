"""Tests that each model score is reported with a baseline score computed on the same rows."""

import json

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import root_mean_squared_error

import sqlml
from tests.helpers import generate_corpus, load_columns, train_bayes, train_regression


def get_baseline(evaluation):
    [row] = evaluation.baseline.to_dicts()
    return row


def test_classifier_baseline_matches_dummy_classifier(db, caplog):
    rows = generate_corpus(0)
    model = train_bayes(db, rows, holdout=0.3)
    texts, labels = zip(*rows, strict=True)
    evaluation = model.evaluate("docs")
    assert get_baseline(evaluation) == {
        "metric": "accuracy",
        "value": evaluation.metrics["accuracy"],
        "baseline": "majority label",
        "baseline_value": pytest.approx(DummyClassifier().fit(texts, labels).score(texts, labels)),
        "beats_baseline": True,
    }
    holdout = model.holdout()
    expected = max(row[1] for row in holdout.labels) / holdout.metrics["rows"]
    assert get_baseline(holdout)["baseline_value"] == pytest.approx(expected)
    assert db.models().to_dicts()[0]["baseline_accuracy"] == pytest.approx(expected)
    stored = db.sql("SELECT metric, value, baseline, baseline_value FROM sqlml.baselines")
    assert stored[0] == holdout.baseline[0][:4] == model.describe()["baseline"][0][:4]
    assert "baseline" not in caplog.text
    folds = db.cross_validate(model, folds=2).metrics
    assert folds["baseline_accuracy"] == pytest.approx(labels.count("a") / len(labels), abs=0.01)


@pytest.mark.parametrize("noise", [0, 1])
def test_regression_baseline_matches_dummy_regressor(db, noise):
    x, errors = np.random.default_rng(0).normal(size=(2, 300))
    y = 3 * x + noise * errors
    load_columns(db, x=x, y=y)
    model = train_regression(db, holdout=0.2)
    expected = root_mean_squared_error(y, DummyRegressor().fit(x, y).predict(x))
    assert get_baseline(model.evaluate("t"))["baseline_value"] == pytest.approx(expected)
    other = train_regression(db, name="other")
    assert db.compare([model, other], "t").to_dicts()[0]["baseline_rmse"] == pytest.approx(expected)
    assert model.evaluate("SELECT x, -y AS y FROM t").beats_baseline is False
    stored_baseline = get_baseline(model.holdout())
    # Release 0.1.0 did not store the baseline_rmse metric.
    db.sql("DELETE FROM sqlml._measurements WHERE metric = 'baseline_rmse'")
    assert model.holdout().beats_baseline
    if noise:
        assert get_baseline(model.holdout()) == pytest.approx(stored_baseline)


def test_recommender_and_forecast_report_their_baselines(db):
    load_columns(
        db,
        user_id=[i // 8 for i in range(400)],
        item_id=[i % 8 + i // 8 % 5 * 8 for i in range(400)],
    )
    model = db.train("items", sqlml.Recommender(user="user_id", item="item_id"), "t")
    row = get_baseline(model.holdout())
    assert (row["baseline"], row["beats_baseline"]) == ("popularity", True)
    assert row["baseline_value"] == model.metrics["popular_ndcg_at_10"]
    load_columns(db, day=range(40), y=[2.0 * day + day % 3 / 10 for day in range(40)])
    model = db.train("trend", sqlml.Forecast(time="day", value="y"), "t")
    row = get_baseline(model.holdout())
    assert (row["baseline"], row["beats_baseline"]) == ("naive forecast", True)
    assert row["baseline_value"] == model.metrics["naive_mae"]


def test_commands_warn_if_score_does_not_exceed_baseline(run, tmp_path):
    run(
        "sql",
        "CREATE TABLE docs AS SELECT 'same n' || i AS body, "
        "CASE WHEN i % 9 = 0 THEN 'b' ELSE 'a' END AS label FROM generate_series(1, 300) AS n (i)",
    )
    options = ["--from", "docs", "--text", "body", "--target", "label", "--format", "json"]
    warning = "does not beat the baseline"
    for result in (
        run("train", "m", "naive-bayes", *options, "--no-calibrate"),
        run("retrain", "m", "--format", "json"),
    ):
        [row] = json.loads(result.stdout)
        assert list(row)[-2:] == ["holdout_accuracy", "baseline_accuracy"]
        assert row["baseline_accuracy"] >= row["holdout_accuracy"]
        assert warning in result.stderr
    for command in ("show", "evaluate"):
        [shown] = json.loads(run(command, "m", "--format", "json").stdout)["baseline"]
        assert shown["baseline_value"] == row["baseline_accuracy"]
        assert shown["beats_baseline"] is False
    other_rows = "SELECT 'same' AS body, label FROM docs"
    assert warning in run("evaluate", "m", "--from", other_rows).stderr
    run("report", "m")
    assert warning in (tmp_path / "m.html").read_text()
