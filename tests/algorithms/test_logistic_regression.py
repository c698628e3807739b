"""Tests that compare logistic regression with statsmodels and scikit-learn."""

from hashlib import md5

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import sqlml
from sqlml.algorithms.linear_classifier import tabular
from tests.algorithms.test_regression_references import build_design_matrix
from tests.helpers import fetch_scalar, get_coefficients, load_columns

FEATURES = ["a", "b", "city"]


def train_logistic_regression(db, **options):
    algorithm = sqlml.LogisticRegression(**{"target": "y", "holdout": 0} | options)
    return db.train("m", algorithm, "t", replace=True)


def load_classification_data(db, label_count=2, row_count=600):
    random = np.random.default_rng(label_count)
    a, b = random.normal(size=(2, row_count))
    city = random.choice(["Lima", "Oslo", "Rome"], row_count)
    scores = np.column_stack([a, b, city == "Rome"]) @ random.normal(size=(3, label_count))
    y = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    b = np.where(random.random(row_count) < 0.1, None, b).tolist()
    return load_columns(db, id=range(row_count), a=50 + 9 * a, b=b, city=city, y=y)


def get_fit_outcome(db):
    return fetch_scalar(db, "SELECT outcome FROM sqlml.logistic_fits")


@pytest.mark.parametrize("label_count", [2, 4])
def test_fit_matches_statsmodels(db, label_count):
    rows = load_classification_data(db, label_count)
    model, terms = train_logistic_regression(db, holdout=0.1), build_design_matrix(rows[FEATURES])
    fit = sm.MNLogit(rows.y, terms).fit(disp=False, tol=1e-12)
    actual = db.sql("SELECT * FROM sqlml.coefficients").to_pandas().set_index(["label", "term"])
    for label in range(1, label_count):
        label_terms = actual.loc[str(label)].loc[terms.columns]
        assert list(label_terms.coefficient) == approx(list(fit.params[label - 1]), rel=1e-6)
        assert list(label_terms.odds_ratio) == approx(list(np.exp(fit.params[label - 1])), rel=1e-6)
        assert list(label_terms.std_error) == approx(list(fit.bse[label - 1]), rel=1e-6)
        assert list(label_terms.p_value) == approx(list(fit.pvalues[label - 1]), rel=1e-4)
        assert list(label_terms.upper) == approx(
            list(fit.conf_int().loc[str(label), "upper"]), rel=1e-5
        )
    expected = fit.predict(terms).to_numpy()
    batch = model.predict_table("t").to_pandas()
    assert list(batch.prediction) == list(expected.argmax(axis=1))
    assert list(batch.probability) == approx(list(expected.max(axis=1)))
    by_row = db.sql("SELECT sqlml.m_predict(a, b, city) FROM t ORDER BY id")
    assert [label for (label,) in by_row] == list(batch.prediction)
    assert dict(model.rank(*rows[FEATURES].iloc[0]).rows) == approx(dict(enumerate(expected[0])))
    assert model.evaluate("t").metrics["log_loss"] == approx(log_loss(rows.y, expected))
    assert get_fit_outcome(db) == "converged"


@pytest.mark.parametrize(
    ("l1", "l2", "class_weight"), [(0, 0.05, "balanced"), (0.02, 0, None), (0.01, 0.01, {1: 3})]
)
def test_penalized_fit_with_class_weights_matches_scikit_learn(db, l1, l2, class_weight):
    rows = load_classification_data(db)
    train_logistic_regression(db, l1=l1, l2=l2, class_weight=class_weight)
    terms = build_design_matrix(rows[FEATURES]).iloc[:, 1:]
    total = len(rows) + 2 * rows.y.sum() * isinstance(class_weight, dict)
    reference = LogisticRegression(
        C=1 / (total * (l1 + l2)),
        l1_ratio=l1 / (l1 + l2),
        class_weight=class_weight,
        solver="saga",
        tol=1e-12,
        max_iter=10_000,
    ).fit((terms - terms.mean()) / terms.std(ddof=0), rows.y)
    actual = get_coefficients(db)
    assert [actual[term] for term in terms] == approx(
        list(reference.coef_[0] / terms.std(ddof=0)), abs=1e-7
    )


def test_separable_rows_are_classified_and_reported(db, caplog):
    load_columns(db, x=[1, 2, 3, 7, 8, 9], twice=[2, 4, 6, 14, 16, 18], y=[False] * 3 + [True] * 3)
    model = train_logistic_regression(db)
    assert [model.predict(x, 2 * x) for x in (-1e6, 4, 6, 1e6)] == [False, False, True, True]
    assert get_fit_outcome(db) == "separated"
    assert "perfectly separable" in caplog.text
    assert "collinear, with a coefficient of 0: twice" in caplog.text


def test_separable_rows_are_fitted_with_smoothed_labels(db):
    rows = load_columns(db, x=[1, 2, 3, 7, 8, 9, 10, 12], y=[False] * 3 + [True] * 5)
    model = train_logistic_regression(db)
    smoothed = (8 * rows.y + 2 * rows.y.mean()) / (8 + 2)
    reference = sm.GLM(smoothed, sm.add_constant(rows.x), sm.families.Binomial()).fit()
    assert get_coefficients(db)["x"] == approx(reference.params["x"], rel=1e-6)
    assert model.score(6)[0][1] < 0.8


def test_quasi_separated_level_is_shrunk_as_in_scikit_learn(db, caplog):
    cities, targets = ["Lima"] * 40 + ["Oslo"] * 30 + ["Rome"] * 2, [1, 0] * 20 + [1, 0, 0] * 10
    rows = load_columns(db, city=cities, y=[*targets, 1, 1])
    train_logistic_regression(db)
    terms = build_design_matrix(rows[["city"]]).iloc[:, 1:]
    reference = LogisticRegression(tol=1e-12).fit(terms, rows.y)
    assert [get_coefficients(db)[term] for term in terms] == approx(
        list(reference.coef_[0]), abs=1e-6
    )
    assert get_fit_outcome(db) == "steadied"
    assert "their levels or missing values: city." in caplog.text


def test_holdout_metrics_use_model_fitted_without_holdout(db):
    rows = load_classification_data(db)
    model = train_logistic_regression(db, key="id", holdout=0.25)
    is_holdout = rows.id.map(lambda key: int(md5(b"%d" % key).hexdigest()[:8], 16) < 2**30)
    terms = build_design_matrix(rows[FEATURES])
    expected = (
        sm.Logit(rows.y[~is_holdout], terms[~is_holdout]).fit(disp=False).predict(terms[is_holdout])
    )
    assert model.metrics["log_loss"] == approx(log_loss(rows.y[is_holdout], expected), rel=1e-4)


def test_contributions_sum_to_log_odds(db):
    load_classification_data(db, label_count=3)
    model = train_logistic_regression(db)
    for city in ("Rome", "Atlantis"):
        (best, first), (second_best, second), _ = model.rank(61, None, city)
        explained = model.explain(61, None, city).to_pandas().set_index("feature")
        assert explained.contribution.sum() == approx(np.log(first / second))
        assert (explained.prediction["a"], explained.runner_up["a"]) == (best, second_best)
    assert explained.contribution["city"] == approx(0)


def test_warm_start_from_sample_converges_within_three_iterations(db):
    rows = load_classification_data(db, row_count=260_000)
    model = train_logistic_regression(db, features="a", key="id", holdout=0.01)
    fit = sm.Logit(rows.y, build_design_matrix(rows[["a"]])).fit(disp=False)
    assert get_coefficients(db) == approx(dict(fit.params), rel=1e-6)
    assert fetch_scalar(db, "SELECT iterations FROM sqlml.logistic_fits") <= 3
    holdout = rows[
        rows.id.map(lambda key: int(md5(b"%d" % key).hexdigest()[:8], 16) < 0.01 * 2**32)
    ]
    expected = log_loss(holdout.y, fit.predict(sm.add_constant(holdout.a)))
    assert model.metrics["log_loss"] == approx(expected, rel=1e-4)


def test_sampled_fit_with_many_levels_and_rare_level_matches_statsmodels(db, monkeypatch):
    """Level 12 is rare or absent in the sample, and the rows are sorted by label."""
    monkeypatch.setattr(tabular, "_SAMPLE_ROWS", 500)
    random = np.random.default_rng(0)
    x, level = random.normal(size=4000), random.integers(0, 12, 4000)
    y = x + level / 6 - 1 > random.logistic(size=4000)
    level[:4], y[:4] = 12, [True, True, True, False]
    order = y.argsort()
    rows = load_columns(db, x=x[order], city=[f"c{n}" for n in level[order]], y=y[order])
    train_logistic_regression(db, holdout=0.1)
    fit = sm.Logit(rows.y, build_design_matrix(rows[["x", "city"]])).fit(disp=False, tol=1e-12)
    for column, expected in [("coefficient", fit.params), ("std_error", fit.bse)]:
        actual = get_coefficients(db, column)
        assert [actual[term] for term in expected.index] == approx(list(expected), rel=1e-6)
    assert get_fit_outcome(db) == "converged"


def test_copy_preserves_predictions_and_gate_rejects_corrupted_source(db_and_retrain, connect):
    db, retrain = db_and_retrain
    load_classification_data(db, row_count=2000)
    db.sql(
        "CREATE VIEW v AS SELECT a, city, CASE y WHEN 1 THEN 'it''s' ELSE 'a\\b' END AS y FROM t"
    )
    model = db.train("m", sqlml.LogisticRegression(target="y", holdout=0.3), "v")
    assert retrain() == ("succeeded", None)
    assert {row[2] for row in model.drift("v")["features"]} == {"none"}
    db.copy("m", other := connect("other.duckdb"))
    assert (
        other.model("m").predict(70, "Rome")
        == model.predict(70, "Rome")
        == model.score(70, "Rome")[0][0]
    )
    db.sql("UPDATE t SET y = id % 2")
    assert retrain()[0] == "held_back"


@pytest.mark.slow
def test_model_reaches_expected_auc_on_adult(db, data):
    db.load(data / "adult_train.csv.gz", "t")
    target = db.sql("SELECT * FROM t LIMIT 0").columns[-1]
    test = pd.read_csv(data / "adult_test.csv.gz")
    db.load(test.assign(**{target: test[target].str.rstrip(".")}), "test")
    assert train_logistic_regression(db, target=target).evaluate("test").metrics["auc"] >= 0.903


@pytest.mark.parametrize(
    ("class_weight", "message"), [("heavy", "LABEL=WEIGHT"), ("1=-2", "above 0"), ({9: 2}, '"9"')]
)
def test_training_rejects_invalid_class_weights(db, class_weight, message):
    load_classification_data(db, row_count=20)
    with pytest.raises(sqlml.Error, match=message):
        train_logistic_regression(db, class_weight=class_weight)
