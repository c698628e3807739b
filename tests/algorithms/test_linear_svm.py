"""Tests that compare the linear SVM on tabular features with scikit-learn."""

from hashlib import md5

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.svm import LinearSVC

import sqlml
from sqlml.algorithms.linear_classifier import tabular
from tests.algorithms.test_logistic_regression import load_classification_data
from tests.helpers import fetch_scalar, get_coefficients, load_columns


def train_svm(db, source="t", **options):
    algorithm = sqlml.LinearSVM(**{"target": "y", "holdout": 0} | options)
    return db.train("m", algorithm, source, replace=True)


def encode_terms(rows):
    """Return the design matrix (standardized numeric features, one-hot levels) and its scales."""
    numbers = rows[["a", "b"]].fillna(rows.b.mean())
    deviations = numbers.std(ddof=0)
    levels = pd.get_dummies(rows.city, prefix="city", prefix_sep="=")
    terms = ((numbers - numbers.mean()) / deviations).join(levels)
    terms["b (missing)"] = rows.b.isna()
    return terms.astype(float), deviations.reindex(terms.columns, fill_value=1)


def fit_reference_svm(terms, labels, **options):
    return LinearSVC(dual=False, tol=1e-12, max_iter=10_000, **options).fit(terms, labels)


def compute_reference_scores(fit, terms):
    scores = fit.decision_function(terms)
    return scores if scores.ndim == 2 else np.column_stack([0 * scores, scores])


@pytest.mark.parametrize(
    ("label_count", "c", "class_weight"), [(2, 0.05, "balanced"), (3, 1, None)]
)
def test_fit_matches_scikit_learn(db, label_count, c, class_weight):
    rows = load_classification_data(db, label_count)
    model, (terms, scales) = train_svm(db, c=c, class_weight=class_weight), encode_terms(rows)
    fit = fit_reference_svm(terms, rows.y, C=c, class_weight=class_weight)
    actual = model.describe()["weights"].to_pandas().set_index(["label", "term"]).weight
    for label, expected in zip(fit.classes_[-len(fit.coef_) :], fit.coef_, strict=True):
        assert list(actual[str(label)][terms.columns] * scales) == approx(list(expected), abs=1e-5)
    assert len(actual) == len(fit.coef_) * (1 + terms.shape[1])

    [(outcome, sharpness)] = db.sql("SELECT outcome, sharpness FROM sqlml.svm_fits")
    expected = softmax(sharpness * compute_reference_scores(fit, terms), axis=1)
    batch = model.predict_table("t").to_pandas()
    by_row = db.sql("SELECT sqlml.m_predict(a, b, city) FROM t ORDER BY id")
    assert list(batch.prediction) == [label for (label,) in by_row] == list(fit.predict(terms))
    assert list(batch.probability) == approx(list(expected.max(axis=1)), abs=1e-4)
    logistic = LogisticRegression(class_weight=class_weight).fit(terms, rows.y)
    assert log_loss(rows.y, expected) < 1.02 * log_loss(rows.y, logistic.predict_proba(terms))
    (_, first), (_, second), *_ = model.rank(61, None, "Rome")
    explained = model.explain(61, None, "Rome").to_pandas()
    assert explained.contribution.sum() == approx(np.log(first / second))
    assert outcome == "converged"
    assert not db.sql("SELECT * FROM sqlml.logistic_fits")
    assert set(get_coefficients(db, "odds_ratio").values()) == {None}


def test_holdout_metrics_use_model_fitted_without_holdout(db):
    rows = load_classification_data(db)
    is_holdout = rows.id.map(lambda key: int(md5(b"%d" % key).hexdigest()[:8], 16) < 2**30)
    metrics = train_svm(db, features="a", key="id", holdout=0.25, calibrate=False).metrics
    load_columns(db, a=rows.a[~is_holdout], y=rows.y[~is_holdout])
    load_columns(db, "holdout", a=rows.a[is_holdout], y=rows.y[is_holdout])
    expected = train_svm(db).evaluate("holdout").metrics
    assert metrics["rows"] == is_holdout.sum()
    assert metrics["log_loss"] == approx(expected["log_loss"], rel=1e-3)


@settings(max_examples=4)
@given(seed=st.integers(0, 999), c=st.sampled_from([1e-3, 1, 1e4]), noise=st.sampled_from([0, 1]))
def test_gradient_is_zero_even_if_rows_are_separable(db, seed, c, noise):
    random = np.random.default_rng(seed)
    x = random.standard_t(2, size=(30, 2))
    x -= x.mean(axis=0)
    score = x @ random.normal(size=2) + noise * random.normal(size=30)
    y = np.where(score > np.quantile(score, 0.8), 1, -1)
    load_columns(db, p=x[:, 0], q=x[:, 1], y=y)
    train_svm(db, c=c, scale=False)
    weights, terms = np.array(list(get_coefficients(db).values())), np.column_stack([y * y, x])
    expected = 2 * c * terms.T @ (y * np.maximum(0, 1 - y * (terms @ weights)))
    assert list(weights) == approx(list(expected), rel=1e-3, abs=1e-6)


def test_retrain_procedure_converges_and_copy_preserves_probabilities(pg, connect):
    load_classification_data(pg, label_count=3)
    model = train_svm(pg, features=["a", "city"], holdout=0.2)
    pg.sql("DELETE FROM t WHERE id < 20")
    pg.sql("CALL sqlml.retrain('m')")
    model = pg.model("m")
    assert (model.version, fetch_scalar(pg, "SELECT outcome FROM sqlml.svm_fits")) == (
        2,
        "converged",
    )
    assert model.diff()["learned_values"].rows == [(0, 0, 15)]
    assert {row[2] for row in model.drift("t")["features"]} == {"none"}
    pg.copy("m", other := connect("other.duckdb"))
    assert dict(other.model("m").rank(70, "Rome").rows) == approx(dict(model.rank(70, "Rome").rows))


def test_auc_matches_scikit_learn_on_telco(connect, data):
    db = connect(":memory:")
    db.load(data / "telco_churn.csv", "t")
    rows = pd.read_csv(data / "telco_churn.csv", na_values=" ").drop(columns="customerID")
    terms = pd.get_dummies(rows.drop(columns="Churn").fillna(0), dtype=float)
    terms = (terms - terms.mean()) / terms.std()
    expected = roc_auc_score(
        rows.Churn, LinearSVC().fit(terms, rows.Churn).decision_function(terms)
    )
    assert train_svm(db, target="Churn").evaluate("t").metrics["auc"] == approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        (sqlml.LinearSVM, {"c": 0}, "c must be at least"),
        (sqlml.LinearSVM, {"min_count": 2}, "needs the option text"),
        (sqlml.LinearSVM, {"text": "body", "features": "a"}, "either text or columns"),
        (sqlml.LogisticRegression, {"text": "body", "l1": 0.1}, "l1 applies only to columns"),
        (sqlml.LinearSVM, {"text": "body", "l2": 1}, 'LinearSVM has no option "l2"'),
    ],
)
def test_constructor_rejects_invalid_options(algorithm, options, message):
    with pytest.raises(sqlml.Error, match=message):
        algorithm(target="y", **options)


def test_warm_start_from_sample_converges_to_weights_of_full_fit(db, engine, monkeypatch):
    load_classification_data(db, label_count=3, row_count=4000)
    db.sql("UPDATE t SET city = CASE WHEN id < 12 THEN '$sql$ it''s rare' ELSE city END")
    select_weights = (
        "SELECT coefficient FROM sqlml.coefficients WHERE model = '{}' ORDER BY label, place"
    )
    small = db.train("small", sqlml.LinearSVM(target="y", calibrate=False), "t")
    monkeypatch.setattr(tabular, "_SAMPLING_THRESHOLD", 2000)
    monkeypatch.setattr(tabular, "_SAMPLE_ROWS", 1500)
    db.train("large", sqlml.LinearSVM(target="y", calibrate=False), "t")
    if engine == "postgresql":
        db.sql("CALL sqlml.retrain('large')")
    assert db.model("large").metrics["log_loss"] == approx(small.metrics["log_loss"], rel=5e-3)
    expected = [approx(row, abs=1e-3) for row in db.sql(select_weights.format("small"))]
    assert db.sql(select_weights.format("large")).rows == expected
