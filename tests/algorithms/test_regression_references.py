"""Tests that compare linear regression with statsmodels, scikit-learn and NIST reference values."""

from hashlib import md5

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import ElasticNet, Ridge
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.stattools import jarque_bera

from tests.helpers import fetch_scalar, get_coefficients, load_columns, train_regression


def approximate_value(expected, rel=1e-8, abs=1e-200):
    return pytest.approx(expected, rel=rel, abs=abs)


def build_design_matrix(rows):
    """Encode `rows` with pandas into the same terms as sqlml does."""
    columns = {"(intercept)": np.ones(len(rows))}
    for name, column in rows.items():
        if pd.api.types.is_numeric_dtype(column):
            columns[name] = column.fillna(column.mean())
            if column.isna().any():
                columns[f"{name} (missing)"] = column.isna()
        else:
            columns |= {f"{name}={level}": column == level for level in sorted(set(column))[1:]}
    return pd.DataFrame(columns, index=rows.index).astype(float)


def load_regression_data(db, row_count=400, seed=1):
    random = np.random.default_rng(seed)
    a, noise = random.normal(50, 10, row_count), random.normal(size=row_count)
    b = a / 3 + random.normal(size=row_count)
    city = random.choice(["Oslo", "Rome", "Lima"], row_count)
    y = 40 + 2 * a - 3 * b + 5 * (city == "Rome") + noise * a / 20
    c, w = random.random(row_count), random.random(row_count) + 0.2
    return load_columns(db, a=a, b=b, c=c, city=city, w=w, y=y)


def assert_matches_statsmodels(db, fit, group=None, alpha=0.05):
    expected = {
        "coefficient": fit.params,
        "std_error": fit.bse,
        "t_value": fit.tvalues,
        "lower": fit.conf_int(alpha)[0],
        "upper": fit.conf_int(alpha)[1],
        "p_value": fit.pvalues,
    }
    for column, values in expected.items():
        actual = get_coefficients(db, column, group)
        # p_value has a tolerance of 1e-6, because it amplifies the t statistic's rounding error.
        rel = 1e-6 if column == "p_value" else 1e-8
        assert {term: actual[term] for term in values.index} == approximate_value(
            dict(values), rel
        ), column
    in_group = f"= '{group}'" if group else "IS NULL"
    [actual] = db.sql(
        "SELECT r2, adjusted_r2, f_statistic, f_p_value, residual_sd "
        f"FROM sqlml.regression_fits WHERE group_value {in_group}"
    )
    assert actual == approximate_value(
        (fit.rsquared, fit.rsquared_adj, fit.fvalue, fit.f_pvalue, fit.scale**0.5)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "target"), [("california_housing", "median_house_value"), ("diamonds", "price")]
)
def test_fit_matches_statsmodels_on_public_data(db, data, file, target):
    db.load(data / f"{file}.csv.gz", "t")
    rows = pd.read_csv(data / f"{file}.csv.gz")
    train_regression(db, target=target, holdout=0.1)
    terms = build_design_matrix(rows.drop(columns=target))
    assert_matches_statsmodels(db, sm.OLS(rows[target], terms).fit(method="qr"))
    inflation = np.diag(np.linalg.inv(terms.iloc[:, 1:].corr()))
    assert [vif for vif in get_coefficients(db, "vif").values() if vif] == approximate_value(
        list(inflation)
    )


def test_log_target_produces_positive_predictions(db, data):
    db.load(data / "diamonds.csv.gz", "t")
    train_regression(db, target="price", log_target=True).predict_table("t", "priced")
    assert fetch_scalar(db, "SELECT min(prediction) FROM priced") > 0


@pytest.mark.parametrize(
    ("name", "degree"),
    [
        ("norris", 1),
        ("longley", 1),
        ("pontius", 2),
        ("filip", 10),
        *((f"wampler{number}", 5) for number in range(1, 6)),
    ],
)
def test_coefficients_match_nist_certified_values(db, data, name, degree):
    db.load(data / "nist" / f"{name}.csv", "t")
    train_regression(db, degree=degree)
    certified = pd.read_csv(data / "nist" / "certified.csv").query("dataset == @name")
    digits = 7 if name == "wampler5" else 8
    assert list(get_coefficients(db).values()) == approximate_value(
        list(certified.estimate), 10.0**-digits
    )
    errors = list(get_coefficients(db, "std_error").values())
    assert errors == approximate_value(
        list(certified.std_error), 1e-6, abs=0 if errors[0] > 1e-6 else 1e-6
    )


def test_weighted_fit_matches_statsmodels_at_custom_confidence(db):
    rows = load_regression_data(db)
    train_regression(db, weight="w", confidence=0.99)
    fit = sm.WLS(rows.y, build_design_matrix(rows[["a", "b", "c", "city"]]), rows.w).fit()
    assert_matches_statsmodels(db, fit, alpha=0.01)


def test_polynomial_fit_with_log_target_matches_statsmodels(db):
    rows = load_regression_data(db)
    model = train_regression(db, features=["a", "c"], degree=3, log_target=True)
    terms = pd.DataFrame({"(intercept)": np.ones(len(rows))})
    for name in "ac":
        terms[[name, f"{name}^2", f"{name}^3"]] = rows[[name]].to_numpy() ** [1, 2, 3]
    fit = sm.OLS(np.log(rows.y), terms).fit(method="qr")
    assert_matches_statsmodels(db, fit)
    inflation = np.diag(np.linalg.inv(terms.iloc[:, 1:].corr()))
    assert list(get_coefficients(db, "vif").values())[1:] == approximate_value(
        list(inflation), 1e-6
    )
    interval = np.exp(fit.get_prediction(terms[:1]).summary_frame().iloc[0])
    expected = (interval["mean"], interval.obs_ci_lower, interval.obs_ci_upper, 1)
    assert model.score(rows.a[0], rows.c[0])[0] == approximate_value(expected)
    assert model.predict(rows.a[0], rows.c[0]) == approximate_value(expected[0])


def test_group_models_match_statsmodels(db):
    rows = load_regression_data(db)
    rows["size"] = np.where(rows.w > 0.7, "big", "small")
    db.load(rows, "t", replace=True)
    model = train_regression(db, features=["a", "b", "size"], by="city", holdout=0.1)
    for city, group_rows in [*rows.groupby("city"), (None, rows)]:
        fit = sm.OLS(group_rows.y, build_design_matrix(group_rows[["a", "b", "size"]])).fit()
        assert_matches_statsmodels(db, fit, city)
        interval = fit.get_prediction([1, 50, 17, 1]).summary_frame().iloc[0]
        inputs = (50, 17, "small", city or "Atlantis")
        assert model.predict(*inputs) == approximate_value(interval["mean"])
        assert model.score(*inputs)[0][1:3] == approximate_value(
            (interval.obs_ci_lower, interval.obs_ci_upper)
        )


def test_residual_tests_match_statsmodels(db):
    rows = load_regression_data(db)
    train_regression(db, features=["a", "b"])
    fit = sm.OLS(rows.y, build_design_matrix(rows[["a", "b"]])).fit()
    [actual] = db.sql(
        "SELECT normality_p_value, skewness, kurtosis, constant_variance_p_value "
        "FROM sqlml.regression_fits"
    )
    variance_p_value = het_breuschpagan(fit.resid, sm.add_constant(fit.fittedvalues))[3]
    assert actual == approximate_value((*jarque_bera(fit.resid)[1:], variance_p_value))


def test_normal_equations_view_uses_source_units(db):
    rows = load_regression_data(db)
    train_regression(db, features=["a", "city"], degree=2, weight="w")
    terms = build_design_matrix(rows[["a", "city", "y"]]).assign(**{"a^2": rows.a**2})
    terms["city=Lima"] = rows.city == "Lima"
    entries = db.sql("SELECT row_term, column_term, value FROM sqlml.normal_equations")
    expected = {(i, j): (rows.w * terms[i] * terms[j]).sum() for i in terms for j in terms}
    assert {(i, j): entry for i, j, entry in entries} == approximate_value(expected, abs=1e-9)


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize(("l1", "l2"), [(0, 0.5), (0.01, 0), (0.7, 0), (0.3, 0.2), (1000, 0)])
def test_penalized_fit_matches_scikit_learn(db, l1, l2, scale):
    rows = load_regression_data(db)
    train_regression(db, exclude="w", l1=l1, l2=l2, scale=scale)
    terms = build_design_matrix(rows[["a", "b", "c", "city"]]).iloc[:, 1:]
    scales = terms.std(ddof=0) if scale else 1
    reference = ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-14, max_iter=100_000)
    reference = (reference if l1 else Ridge(l2 * len(rows))).fit(terms / scales, rows.y)
    expected = dict(pd.Series(reference.coef_, terms.columns) / scales)
    expected |= {"(intercept)": reference.intercept_, "city=Lima": 0}
    assert get_coefficients(db) == approximate_value(expected, 1e-7)
    assert set(get_coefficients(db, "p_value").values()) == {None}


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.integers(2, 14), st.integers(8, 60), st.floats(0.002, 0.3))
def test_lasso_satisfies_optimality_conditions_on_correlated_columns(
    db, seed, feature_count, row_count, l1
):
    random = np.random.default_rng(seed)
    x = random.normal(size=(row_count, feature_count)) @ random.normal(
        size=(feature_count, feature_count)
    )
    y = x @ random.normal(size=feature_count) + random.normal(size=row_count)
    load_columns(db, y=y, **{f"x{i}": x[:, i] for i in range(feature_count)})
    train_regression(db, l1=l1, scale=False)
    intercept, *slopes = get_coefficients(db).values()
    # The Karush-Kuhn-Tucker conditions define the lasso's optimum.
    gradient = x.T @ (y - intercept - x @ slopes) / row_count
    for slope, derivative in zip(slopes, gradient, strict=True):
        if slope:
            assert derivative == approximate_value(l1 * np.sign(slope), 1e-6)
        else:
            assert abs(derivative) <= l1 * (1 + 1e-6)


@pytest.mark.parametrize("row_count", [3, 4, 7, 40, 30_000])
def test_p_values_and_intervals_match_scipy_at_any_degrees_of_freedom(db, row_count):
    random = np.random.default_rng(row_count)
    x = random.normal(size=row_count)
    load_columns(db, x=x, y=x * 9 / row_count**0.5 + random.normal(size=row_count))
    train_regression(db, confidence=0.999)
    select = "SELECT t_value, p_value, (upper - coefficient) / std_error FROM sqlml.coefficients"
    for t, p, critical in db.sql(select):
        assert p == approximate_value(2 * stats.t.sf(abs(t), row_count - 2), 1e-9)
        assert critical == approximate_value(stats.t.isf(0.0005, row_count - 2), 1e-9)


def test_evaluation_matches_statsmodels_and_skips_missing_targets(db):
    rows = load_regression_data(db)
    model = train_regression(db, features=["a", "city"])
    errors = sm.OLS(rows.y, build_design_matrix(rows[["a", "city"]])).fit().resid
    db.sql("INSERT INTO t (a, y) VALUES (1, NULL), (2, 'NaN')")
    assert model.evaluate("t").metrics == approximate_value(
        {
            "rmse": (errors**2).mean() ** 0.5,
            "mae": errors.abs().mean(),
            "r2": 1 - errors.var() / rows.y.var(),
            "rows": 400,
            "rows_skipped": 2,
        }
    )


def test_holdout_metrics_use_model_fitted_without_holdout(db):
    rows = load_regression_data(db).assign(customer=lambda rows: rows.index // 2)
    db.load(rows, "t", replace=True)
    model = train_regression(db, features=["a", "b", "city"], key="customer", holdout=0.25)
    is_holdout = rows.customer.map(lambda key: int(md5(b"%d" % key).hexdigest()[:8], 16) < 2**30)
    terms = build_design_matrix(rows[["a", "b", "city"]])
    errors = rows.y[is_holdout] - sm.OLS(rows.y[~is_holdout], terms[~is_holdout]).fit().predict(
        terms[is_holdout]
    )
    assert model.metrics["rows"] == is_holdout.sum()
    assert model.metrics["mae"] == approximate_value(errors.abs().mean())
    assert_matches_statsmodels(db, sm.OLS(rows.y, terms).fit())
