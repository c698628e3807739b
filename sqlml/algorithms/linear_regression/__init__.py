"""Linear regression: least squares, ridge, lasso and elastic net."""

from dataclasses import dataclass
from typing import ClassVar

from sqlml.algorithms.linear_regression.estimator import LinearRegressionEstimator
from sqlml.algorithms.linear_regression.options import LinearRegressionOptions
from sqlml.algorithms.supervised.regression import RegressionTask
from sqlml.preprocessing.tabular.encoder import TabularEncoder


@dataclass(frozen=True, kw_only=True)
class LinearRegression(LinearRegressionOptions):
    """Predict a number from other columns."""

    name: ClassVar[str] = "linear-regression"

    def build_task(self) -> RegressionTask:
        encoder = TabularEncoder(self, self.reserved_columns)
        return RegressionTask(self, encoder, LinearRegressionEstimator(self, encoder))
