"""A test regression model, and the Python and SQL procedure calls that retrain it."""

import pytest

import sqlml

REGRESSION = sqlml.LinearRegression(target="y", features=["x"], holdout=0)

RETRAIN_METHODS = {
    "python": lambda db: db.retrain("m"),
    "procedure": lambda db: db.sql("CALL sqlml.retrain_all()"),
}

parametrize_retrain_method = pytest.mark.parametrize(
    "retrain", RETRAIN_METHODS.values(), ids=RETRAIN_METHODS
)
