"""Tests that compare random forests and gradient boosting with scikit-learn."""

import numpy as np
import pytest
from pytest import approx
from sklearn import ensemble

import sqlml
from sqlml.engines.templates import get_environment
from tests.algorithms.test_trees import FEATURES, load_synthetic_rows, predict_batch, train_trees
from tests.helpers import fetch_scalar, get_live_version, load_columns


def train_gradient_boosting(db, **options):
    return train_trees(db, sqlml.GradientBoosting, **{"early_stopping": 0} | options)


@pytest.mark.parametrize("label_count", [None, 2, 3])
def test_boosting_matches_scikit_learn(db, label_count):
    rows = load_synthetic_rows(db, label_count)
    model = train_gradient_boosting(
        db, trees=4, max_depth=3, learning_rate=0.3, min_leaf=20, holdout=0.1
    )
    reference_class = (
        ensemble.HistGradientBoostingClassifier
        if label_count
        else ensemble.HistGradientBoostingRegressor
    )
    reference = reference_class(max_iter=4, max_depth=3, learning_rate=0.3, l2_regularization=1)
    reference.fit(rows[FEATURES], rows.y)
    first_row = rows[FEATURES].iloc[0]
    explained = sum(row[-1] for row in model.explain(*first_row))
    if label_count:
        expected = reference.predict_proba(rows[FEATURES])
        assert predict_batch(model, "probability") == approx(list(expected.max(axis=1)), abs=1e-4)
        runner_up, best = np.sort(expected[0])[-2:]
        assert explained == approx(np.log(best / runner_up), abs=1e-4)
    else:
        assert predict_batch(model) == approx(list(reference.predict(rows[FEATURES])), abs=1e-6)
        assert explained == approx(model.predict(*first_row))


def test_boosting_stops_early_when_loss_does_not_improve(db):
    random = np.random.default_rng(0)
    load_columns(db, x=random.random(1000), y=random.random(1000) > 0.5)
    train_gradient_boosting(db, early_stopping=2, max_depth=3, learning_rate=0.5)
    assert fetch_scalar(db, "SELECT max(tree) FROM sqlml.tree_nodes") in (4, 5)


def test_huber_loss_is_robust_to_outliers(db):
    x = np.arange(400) % 2
    load_columns(
        db, x=x, y=10 * x + np.where(np.arange(400) % 23 == 0, 1e6, np.sin(np.arange(400)))
    )
    model = train_gradient_boosting(db, loss="huber", trees=8, max_depth=1, learning_rate=0.8)
    assert [model.predict(0), model.predict(1)] == approx([0, 10], abs=0.5)


def test_bootstrap_weights_rows_by_draw_count(db):
    load_columns(db, x=range(200), y=np.arange(200) + 0.5)
    train_trees(db, sqlml.RandomForest, trees=10, min_leaf=1)
    leaves = db.sql("SELECT tree, row_count, value FROM sqlml.tree_rules").to_pandas()
    shares = leaves.row_count.value_counts()[[1, 2, 3]] / 2000
    assert list(shares) == approx([1 / np.e, 1 / np.e / 2, 1 / np.e / 6], abs=0.03)
    roots = db.sql("SELECT tree, row_count, value FROM sqlml.tree_nodes WHERE node = 1")
    assert len({mean for _, _, mean in roots}) == 10
    for tree, row_count, mean in roots:
        tree_leaves = leaves[leaves.tree == tree]
        assert row_count == tree_leaves.row_count.sum()
        assert mean == approx(np.average(tree_leaves.value, weights=tree_leaves.row_count))


@pytest.mark.parametrize("label_count", [None, 2])
def test_forest_scores_match_scikit_learn(db, label_count):
    unseen, rows = (
        load_synthetic_rows(db, label_count, seed=1),
        load_synthetic_rows(db, label_count),
    )
    db.load(unseen, "unseen")
    model = train_trees(db, sqlml.RandomForest, trees=30, max_depth=6, min_leaf=3, holdout=0.2)
    reference_class = (
        ensemble.RandomForestClassifier if label_count else ensemble.RandomForestRegressor
    )
    reference = reference_class(
        30, max_depth=6, min_samples_leaf=3, max_features=2, oob_score=True, random_state=0
    )
    reference.fit(rows[FEATURES], rows.y)
    metric = "accuracy" if label_count else "r2"
    score = model.evaluate("unseen").metrics[metric]
    assert score == approx(reference.score(unseen[FEATURES], unseen.y), abs=0.025)
    out_of_bag = (
        f"SELECT value FROM sqlml.metrics WHERE measured_on = 'out_of_bag' AND metric = '{metric}'"
    )
    assert fetch_scalar(db, out_of_bag) == approx(reference.oob_score_, abs=0.025)
    assert model.metrics[metric] == approx(score, abs=0.08)


@pytest.mark.parametrize("key", [None, "person"])
def test_duplicate_rows_have_same_out_of_bag_assignment(db, key):
    random = np.random.default_rng(3)
    x, y = np.tile(random.normal(size=(2, 200)), 5)
    load_columns(
        db, x=x + np.arange(1000) * (1e-7 if key else 0), y=y, person=np.arange(1000) % 200
    )
    train_trees(db, sqlml.RandomForest, features=["x"], trees=8, max_depth=10, key=key)
    out_of_bag = (
        "SELECT value FROM sqlml.metrics WHERE measured_on = 'out_of_bag' AND metric = 'r2'"
    )
    assert fetch_scalar(db, out_of_bag) < 0


@pytest.mark.parametrize(
    ("algorithm", "label_count"),
    [(sqlml.RandomForest, None), (sqlml.RandomForest, 3), (sqlml.GradientBoosting, 2)],
)
def test_joins_and_case_expressions_give_equal_predictions(db, monkeypatch, algorithm, label_count):
    rows = load_synthetic_rows(db, label_count)
    load_columns(db, id=rows.id, a=rows.a.where(rows.a < 20), b=rows.b // 3, c=rows.c, y=rows.y)
    model = train_trees(db, algorithm, trees=4, max_depth=6, categorical=["b"])
    column = "probability" if label_count else "prediction"
    expected = predict_batch(model, column)
    monkeypatch.setitem(get_environment(db._backend.dialect).globals, "max_expression_nodes", 0)
    assert predict_batch(model, column) == approx(expected)


def test_every_tree_has_rows_at_minimal_sample_size(db):
    load_columns(db, x=range(200), y=np.arange(200) * 1.5)
    assert train_gradient_boosting(db, sample=0.001, trees=2, max_depth=1).predict(3) < 140


def test_forest_samples_rows_and_features(db):
    load_synthetic_rows(db)
    train_trees(
        db,
        sqlml.RandomForest,
        trees=30,
        max_depth=1,
        bootstrap=False,
        sample=0.25,
        max_features=0.3,
    )
    roots = "SELECT avg(row_count), count(DISTINCT feature) FROM sqlml.tree_nodes WHERE node = 1"
    [(mean_row_count, feature_count)] = db.sql(roots)
    assert (float(mean_row_count), feature_count) == (approx(200, abs=10), 3)


@pytest.mark.slow
def test_stored_function_predicts_with_1200_trees(db):
    load_columns(db, x=range(120), y=[f"label {n // 3:02}" for n in range(120)])
    model = train_gradient_boosting(db, trees=30, max_depth=1, min_leaf=1)
    assert fetch_scalar(db, "SELECT max(tree) FROM sqlml.tree_nodes") == 1200
    assert fetch_scalar(db, "SELECT sqlml.m_predict(61)") == "label 20"
    assert model.evaluate("t").metrics["accuracy"] == 1


def test_tree_version_replaces_linear_version_and_rollback_restores_it(db):
    load_columns(db, x=range(60), y=[20 <= n < 40 for n in range(60)])
    db.train("m", sqlml.LogisticRegression(target="y"), "t")
    db.sql("CREATE VIEW application AS SELECT sqlml.m_predict(30)")
    db.train("m", sqlml.DecisionTree(target="y"), "t")
    assert fetch_scalar(db, "SELECT * FROM application") is True
    db.rollback("m")
    assert fetch_scalar(db, "SELECT * FROM application") is False


@pytest.mark.parametrize(
    ("algorithm", "label_count"), [(sqlml.RandomForest, None), (sqlml.GradientBoosting, 2)]
)
def test_ensemble_retrains_reproducibly_and_gate_rejects_drifted_source(
    db_and_retrain, connect, algorithm, label_count
):
    db, retrain = db_and_retrain
    load_synthetic_rows(db, label_count, row_count=1500)
    model = train_trees(db, algorithm, trees=2, max_depth=3, holdout=0.2, seed=7)
    before = model.predict(3, 20, 7)
    assert retrain()[0] == "succeeded"
    assert db.model("m").predict(3, 20, 7) == before
    db.copy("m", other := connect("other.duckdb"))
    assert other.model("m").predict(3, 20, 7) == before
    db.sql("UPDATE t SET a = id % 7, b = 100 + id % 5, c = id % 3")
    assert {row[0]: row[1] for row in model.drift("t")["features"]}["b"] > 1
    assert retrain()[0] == "held_back"
    assert get_live_version(db) == 2


@pytest.mark.parametrize(
    ("algorithm", "auc"), [(sqlml.RandomForest, 0.912), (sqlml.GradientBoosting, 0.924)]
)
@pytest.mark.slow
def test_ensemble_reaches_expected_auc_on_adult(connect, data, algorithm, auc):
    db = connect(":memory:")
    db.load(data / "adult_test.csv.gz", "test")
    model = db.train("m", algorithm(target="income"), data / "adult_train.csv.gz")
    unseen = "SELECT * REPLACE (rtrim(income, '.') AS income) FROM test"
    assert model.evaluate(unseen).metrics["auc"] >= auc
