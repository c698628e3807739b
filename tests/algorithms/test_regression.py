"""Tests of linear regression on small inputs with known results."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import sqlml
from tests.helpers import fetch_scalar, get_coefficients, load_columns, train_regression

LINE = {"x": [1, 2, 3, 4], "y": [3, 5, 7, 9]}


def test_null_target_is_skipped_and_null_feature_is_imputed(db):
    load_columns(db, x=[1, 2, 3, 100, None], y=[3, 5, 7, None, 50])
    model = train_regression(db, holdout=0.1)
    assert get_coefficients(db)["x"] == approx(2)
    assert db.sql("SELECT rows_used, rows_skipped FROM sqlml.models").rows == [(4, 1)]
    assert model.predict(None) == approx(50)
    assert model.metrics == {}


def test_warning_names_constant_and_collinear_columns(db, caplog):
    load_columns(db, x=[1, 2, 3, 4], twice=[2, 4, 6, 8], flat=[7.1] * 4, y=LINE["y"])
    assert train_regression(db).predict(5, 10, 7) == approx(11)
    assert "twice (collinear), flat (constant)" in caplog.text
    assert list(get_coefficients(db, "status").values())[1:] == ["fitted", "collinear", "constant"]


@pytest.mark.parametrize(
    ("x", "y", "slope"),
    [
        ([1700000000 + step for step in range(5)], [10, 13, 16, 19, 22], 3),
        ([50000, 60000, 70000], [100001, 120001, 140001], 2),
        ([0, 2, 4, 6], [0, 1, 2, 3], 0.5),
    ],
)
def test_slope_is_exact_for_integer_columns(db, x, y, slope):
    load_columns(db, x=np.array(x, "int32"), y=np.array(y, "int32"))
    assert train_regression(db).predict(x[0] + 1) == approx(y[0] + slope, rel=1e-12)
    assert get_coefficients(db)["x"] == approx(slope, rel=1e-12)


def test_training_accepts_quoted_identifiers(db):
    db.sql('CREATE SCHEMA "My Data"')
    load_columns(db, '"My Data"."2024-q1.v2"', **{"Unit Price": LINE["x"], "order": LINE["y"]})
    train_regression(db, '"My Data"."2024-q1.v2"', target="order")
    assert get_coefficients(db) == approx({"(intercept)": 1, "Unit Price": 2})
    assert fetch_scalar(db, 'SELECT sqlml.m_predict("Unit Price" := 5)') == approx(11)


def test_similar_category_levels_remain_distinct(db):
    cities = ["San Jose", "San_Jose", "san jose", "O'Fallon"]
    load_columns(db, city=cities * 2, y=[1, 2, 3, 4] * 2)
    model = train_regression(db)
    assert [model.predict(city) for city in cities] == approx([1, 2, 3, 4])
    assert get_coefficients(db, "status")["city=O'Fallon"] == "reference"


@pytest.mark.parametrize(
    ("feature_count", "row_count"), [(60, 200), pytest.param(300, 400, marks=pytest.mark.slow)]
)
def test_coefficients_are_exact_for_wide_table(db, feature_count, row_count):
    x = np.random.default_rng(1).normal(size=(row_count, feature_count))
    load_columns(db, y=x.sum(axis=1), **{f"x{i}": x[:, i] for i in range(feature_count)})
    model = train_regression(db)
    assert list(get_coefficients(db).values()) == approx([0] + [1] * feature_count, abs=1e-9)
    assert model.predict(*x[0]) == approx(x[0].sum())
    assert model.score(*x[0])[0][0] == approx(x[0].sum())
    assert fetch_scalar(db, """SELECT sqlml.m_predict_json('{"x7": 1}')""") == approx(
        x.mean(axis=0).sum() - x[:, 7].mean() + 1
    )


@pytest.mark.slow
def test_training_supports_300_levels(db):
    levels = np.arange(900) % 300
    load_columns(db, code=[f"c{level}" for level in levels], y=levels)
    assert train_regression(db).predict("c299") == approx(299)


def test_high_degree_polynomial_fits_values_near_zero(db):
    x = np.linspace(-1, 1, 41) + 1e-17
    load_columns(db, x=x, y=x**3)
    assert train_regression(db, degree=12).predict(0.5) == approx(0.125)


def test_high_degree_polynomial_reports_accurate_r2_with_outliers(db, data):
    diamonds = pd.read_csv(data / "diamonds.csv.gz")[["carat", "x", "y", "z", "price"]]
    db.load(diamonds.sample(frac=1, random_state=3), "t")
    r2 = train_regression(db, target="price", degree=12).evaluate("t").metrics["r2"]
    assert r2 == approx(0.8784, abs=1e-4)
    assert fetch_scalar(db, "SELECT r2 FROM sqlml.regression_fits") == approx(r2, abs=1e-4)


@pytest.mark.parametrize("row_count", [1, 2, 30])
def test_constant_target_is_predicted_and_has_null_r2(db, row_count):
    load_columns(db, x=list(range(row_count)), y=[0.1] * row_count)
    assert train_regression(db).score(7)[0][0] == approx(0.1)
    assert fetch_scalar(db, "SELECT r2 FROM sqlml.regression_fits") is None


def test_contributions_sum_to_prediction(db):
    load_columns(db, x=[1, 2, 3, 6], city=["a", "a", "b", "b"], y=[2, 4, 16, 22])
    explained = train_regression(db).explain(4, "b")
    assert [row[:2] for row in explained] == [("city", "b"), ("x", "4"), ("(baseline)", None)]
    assert [row[2] for row in explained] == approx([5, 2, 11])


def test_zero_or_null_weight_skips_row(db):
    load_columns(db, x=[1, 2, 3, 4, 5], y=[3, 5, 7, 0, 0], w=[1, 2, 3, 0, None])
    assert train_regression(db, weight="w").predict(10) == approx(21)
    assert fetch_scalar(db, "SELECT rows_skipped FROM sqlml.models") == 2


def test_near_zero_weights_do_not_underflow(db):
    x = np.arange(740)
    load_columns(db, x=x, y=2 * x + np.cos(x), w=np.exp(-1.0 * x))
    slope = np.polyfit(x, 2 * x + np.cos(x), 1, w=np.exp(-0.5 * x))[0]
    train_regression(db, weight="w", holdout=0.1)
    assert get_coefficients(db)["x"] == approx(slope)


def test_large_residuals_do_not_overflow(db):
    load_columns(db, x=[1, 2, 3, 4], y=[1e45, 4e45, 5e45, 9e45])
    assert train_regression(db).predict(0) == approx(-1.5e45)
    load_columns(db, **LINE)
    model = train_regression(db, log_target=True)
    metrics = model.evaluate("SELECT * FROM t UNION ALL SELECT 9999, 5").metrics
    assert 1e90 < metrics["rmse"] < 1e100


def test_null_group_has_own_model_and_single_row_group_uses_overall_model(db, caplog):
    x, y = [1, 2, 3, 1, 2, 3, 5], [2, 4, 6, 3, 6, 9, 8]
    load_columns(db, x=x, y=y, shop=[7, 7, 7, *[None] * 3, 12])
    overall = np.polyval(np.polyfit(x, y, 1), 10)
    model = train_regression(db, by="shop")
    assert [model.predict(10, shop) for shop in (7, None, 12)] == approx([20, 30, overall])
    assert "serves them: 12." in caplog.text


def test_residual_tests_cover_every_group_of_large_table(db):
    x, y = np.random.default_rng(1).normal(size=(2, 210_000))
    load_columns(db, x=x, y=y, shop=np.arange(210_000) // 2100)
    train_regression(db, by="shop")
    assert (
        fetch_scalar(db, "SELECT count(*) FROM sqlml.regression_fits WHERE checked_rows = 2100")
        == 100
    )


@pytest.mark.parametrize(
    ("index", "value", "offset"),
    [(-1, 0.5, 0), (-1, np.nan, 0), (-1, 1e200, 0), (0, np.inf, 0), (-1, 0.5, 1e9)],
    ids=["complete", "late_missing", "late_overflow", "early_infinity", "large_offset"],
)
def test_large_sorted_table_matches_least_squares(db, index, value, offset):
    random, row_count = np.random.default_rng(1), 260_000
    x, z = np.sort(random.normal(size=row_count)), random.normal(size=row_count)
    is_last_city = np.arange(row_count) >= row_count - 100
    y = 2 * x - z + 3 * is_last_city + random.normal(size=row_count)
    z[index] = value
    load_columns(db, x=x + offset, z=z, city=np.where(is_last_city, "b", "a"), y=y)
    train_regression(db)

    is_missing = ~(np.abs(z) < 1e100)
    mean = z[~is_missing].mean()
    terms = [x + offset - offset, np.where(is_missing, mean, z), is_last_city, is_missing]
    expected = np.linalg.lstsq(np.column_stack([*terms, np.ones(row_count)]), y, rcond=None)[0]
    coefficients = get_coefficients(db)
    actual = [coefficients.get(term, 0) for term in ("x", "z", "city=b", "z (missing)")]
    assert actual == approx(expected[:4], rel=1e-8, abs=1e-10)
    stored = db.sql("SELECT filled_with, row_count FROM sqlml.terms WHERE term = 'z'").rows
    assert stored == [(approx(mean, abs=1e-12), row_count - is_missing.sum())]


def test_holdout_split_assigns_duplicate_rows_to_one_partition(db):
    # A duplicate of a held-out row in the training set would leak `y` through the feature `pair`.
    noise = np.random.default_rng(1).normal(size=80).repeat(3)
    load_columns(db, pair=[f"p{row // 3}" for row in range(240)], y=noise)
    metrics = train_regression(db, holdout=0.2).metrics
    assert metrics["rows"] % 3 == 0
    assert metrics["r2"] < 0.1


@pytest.mark.parametrize(
    "x", [np.arange(2000), np.arange(2000) * 1e-9, np.arange(2000) + 1.7e15, np.arange(2000) % 3]
)
def test_holdout_fraction_is_independent_of_feature_scale(db, x):
    load_columns(db, x=x, y=np.arange(2000) % 7)
    assert train_regression(db, holdout=0.1).metrics["rows"] == approx(200, abs=40)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": [0, 1, 2, 3]}, {"log_target": True}, '"y" is not in 1 of the rows'),
        ({"w": [1, -1, 1, 1]}, {"weight": "w"}, '"w" is negative in 1'),
        ({"y": ["yes", "no", "no", "yes"]}, {}, '"y" is read as numbers, but has the value'),
        ({}, {"features": ["x", "y"]}, "both a feature and the target"),
        ({"w": [[1]] * 4}, {"weight": "w"}, "cannot be the weight"),
        ({"g": [[1]] * 4}, {"by": "g"}, "cannot be the group"),
        ({}, {"exclude": "x"}, "no column to learn from"),
        ({}, {"features": "z"}, 'no column "z"'),
        ({"x": [1e90, 2e90, 3e90, 4e90]}, {"degree": 2}, "too large|overflow"),
    ],
)
def test_training_rejects_invalid_columns_and_options(db, columns, options, message):
    load_columns(db, **LINE | columns)
    with pytest.raises(sqlml.Error, match=message):
        train_regression(db, **options)
    assert not db.models()


def test_training_rejects_group_variance_lost_to_rounding(db):
    shop, step = np.divmod(np.arange(40), 20)
    load_columns(db, shop=shop, size=shop * 3.3, at=shop * 1e9 + step, y=2 * step + shop)
    with pytest.raises(sqlml.Error, match='"at" varies too little'):
        train_regression(db, by="shop")
    assert train_regression(db, by="shop", features="size").predict(0, 0) == approx(19)


def test_error_names_numeric_input_that_received_text(db):
    load_columns(db, **LINE)
    with pytest.raises(sqlml.Error, match="\"x\" takes a number, not 'many'"):
        train_regression(db).predict(x="many")
