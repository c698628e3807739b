"""Tests that training accepts inputs at the limits in docs/limits.md, on synthetic tables."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import sqlml
from tests.helpers import load_columns

ROW_COUNT = 60
MAX_FEATURES = MAX_LABELS = 1000
SLOW = pytest.mark.slow


def create_wide_table(db, feature_count, has_nulls):
    """Create table t with `feature_count` features, and return the feature columns.

    Only the first and last features vary, which limits the cubic cost of the linear solvers.
    """
    random = np.random.default_rng(0)
    columns = {f"f{index}": [1.5] * ROW_COUNT for index in range(feature_count)}
    last = random.normal(size=ROW_COUNT) + np.tile([-4, 4], ROW_COUNT // 2)
    columns["f0"] = list(random.normal(size=ROW_COUNT))
    columns[f"f{feature_count - 1}"] = list(last)
    if has_nulls:
        columns["f0"][::2] = [None] * (ROW_COUNT // 2)
    load_columns(db, **columns, y=3 * last, label=["low", "high"] * (ROW_COUNT // 2))
    return columns


CLASSIFY = {"target": "label", "exclude": "y", "holdout": 0.3}
REGRESS = {"target": "y", "exclude": "label", "holdout": 0.3}
SMALL_TREES = {"trees": 2, "max_depth": 2, "max_features": 1, "min_leaf": 2}
KMEANS = sqlml.KMeans(k=2, restarts=1, scale=False, exclude="y, label")
WIDE_MODELS = [
    pytest.param(sqlml.LinearRegression(**REGRESS), id="linear-regression", marks=SLOW),
    pytest.param(sqlml.LogisticRegression(**CLASSIFY), id="logistic-regression", marks=SLOW),
    pytest.param(sqlml.LinearSVM(**CLASSIFY), id="linear-svm", marks=SLOW),
    pytest.param(sqlml.NaiveBayes(**CLASSIFY), id="naive-bayes", marks=SLOW),
    pytest.param(sqlml.DecisionTree(**CLASSIFY, max_depth=2), id="decision-tree", marks=SLOW),
    pytest.param(sqlml.RandomForest(**CLASSIFY, **SMALL_TREES), id="random-forest", marks=SLOW),
    pytest.param(sqlml.GradientBoosting(**CLASSIFY, **SMALL_TREES), id="boosting", marks=SLOW),
    pytest.param(sqlml.NearestNeighbors(**CLASSIFY, scale=False), id="neighbors", marks=SLOW),
    pytest.param(KMEANS, id="kmeans", marks=SLOW),
]


@pytest.mark.parametrize("algorithm", WIDE_MODELS)
def test_model_accepts_max_features(db, algorithm):
    # In linear and logistic models, NULLs would add an indicator term and exceed the term limit.
    has_nulls = not algorithm.name.startswith(("linear", "logistic"))
    columns = create_wide_table(db, MAX_FEATURES, has_nulls)
    model = db.train("m", algorithm, "t")
    assert len(model.signature.arguments) == MAX_FEATURES

    rows = model.predict_table("t").to_dicts()
    predictions = [row["prediction"] for row in rows]
    if algorithm.name == "linear-regression":
        assert predictions == approx([row["y"] for row in rows])
    elif algorithm.name == "kmeans":
        assert (
            len({(row["label"], row["prediction"]) for row in rows}) == len(set(predictions)) == 2
        )
    else:
        assert predictions == [row["label"] for row in rows]
    assert model.predict(**{name: rows[0][name] for name in columns}) == approx(predictions[0])
    assert model.predict_table("t", into="predictions", keep=["label"]) == ROW_COUNT


@pytest.mark.parametrize(
    ("algorithm", "label_count"),
    [
        pytest.param(sqlml.NaiveBayes(target="label", text="body"), MAX_LABELS, marks=SLOW),
        pytest.param(sqlml.NaiveBayes(target="label", features="x"), MAX_LABELS, marks=SLOW),
        pytest.param(sqlml.NaiveBayes(target="label", features="body"), 300, marks=SLOW),
        pytest.param(sqlml.NearestNeighbors(target="label", features="x"), MAX_LABELS, marks=SLOW),
        pytest.param(sqlml.NearestNeighbors(target="label", text="body"), MAX_LABELS, marks=SLOW),
        pytest.param(sqlml.LogisticRegression(target="label", text="body"), 300, marks=SLOW),
        pytest.param(sqlml.LinearSVM(target="label", text="body"), 300, marks=SLOW),
        pytest.param(
            sqlml.DecisionTree(target="label", features="x", max_depth=12), 250, marks=SLOW
        ),
    ],
    ids=lambda parameter: getattr(parameter, "name", None),
)
def test_classifier_accepts_max_labels(db, algorithm, label_count):
    numbers = np.repeat(np.arange(label_count), 5)
    load_columns(
        db,
        x=numbers + np.tile(np.arange(5) / 100, label_count),
        body=[f"w{number}" for number in numbers],
        label=[f"label {number}" for number in numbers],
    )
    model = db.train("m", algorithm, "t")
    [argument] = model.signature.arguments
    assert len(model.rank({"x": 7.02, "body": "w7"}[argument.name])) >= 1
    assert model.predict_table("t", into="predictions") == len(numbers)
    assert model.evaluate("t").metrics["accuracy"] > 0.5


@SLOW
@pytest.mark.parametrize(
    "algorithm",
    [
        sqlml.KMeans(k=2, restarts=1, features="code", max_levels=1000),
        sqlml.NaiveBayes(target="label", features="code", max_levels=1000),
        sqlml.DecisionTree(target="label", features="code", max_levels=1000, max_depth=2),
    ],
    ids=lambda algorithm: algorithm.name,
)
def test_category_accepts_max_levels(db, algorithm):
    load_columns(db, code=[f"level {index}" for index in range(1000)] * 3, label=["a", "b"] * 1500)
    model = db.train("m", algorithm, "t")
    assert len(db.sql("SELECT 1 FROM sqlml.terms WHERE kind = 'level'")) == 1000
    code, prediction, *_ = model.predict_table("t", keep=["code"]).rows[0]
    assert model.predict(code) == prediction


def test_postgres_accepts_feature_count_above_half_of_column_limit(pg):
    """A query that selects each feature twice exceeds the column limit at 833 or more features."""
    create_wide_table(pg, 840, has_nulls=True)
    model = pg.train("m", replace(KMEANS, k="auto", max_k=3), "t")
    rows = model.predict_table("t", keep=["label"]).rows
    assert len(set(rows)) == len({cluster for _, cluster in rows}) == 2


def test_feature_count_above_limit_is_rejected(db):
    create_wide_table(db, MAX_FEATURES + 1, has_nulls=False)
    with pytest.raises(sqlml.Error, match="1,001 features, and the limit is 1,000"):
        db.train("m", sqlml.LinearRegression(**REGRESS), "t")
