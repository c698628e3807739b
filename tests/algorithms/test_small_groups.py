"""Tests of grouped linear regression with a group that has fewer rows than terms."""

import numpy as np
from pytest import approx
from sklearn.linear_model import LinearRegression

from tests.helpers import load_columns, train_regression


def test_underdetermined_group_uses_overall_model(db, caplog):
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, 32))
    rows = load_columns(db, a=a, b=b, y=a + 2 * b + noise, shop=["large"] * 30 + ["small"] * 2)
    model = train_regression(db, by="shop")
    overall = LinearRegression().fit(rows[["a", "b"]].values, rows.y)
    large = LinearRegression().fit(rows[["a", "b"]].values[:30], rows.y[:30])
    for shop, reference in (("small", overall), ("large", large)):
        expected = approx(reference.predict([[1, 3]])[0])
        assert (model.predict(1, 3, shop), model.score(1, 3, shop)[0][0]) == (expected, expected)
    assert "serves them: small." in caplog.text
