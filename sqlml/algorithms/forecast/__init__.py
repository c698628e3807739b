"""Forecasts by exponential smoothing. The mathematics is in sql/forecast/train.sql."""

from dataclasses import dataclass
from typing import ClassVar

from sqlml.algorithms.base import Algorithm
from sqlml.algorithms.forecast.encoder import SeriesEncoder
from sqlml.algorithms.forecast.estimator import SmoothingEstimator
from sqlml.algorithms.forecast.options import ForecastOptions
from sqlml.algorithms.forecast.task import ForecastTask


@dataclass(frozen=True, kw_only=True)
class Forecast(ForecastOptions, Algorithm):
    """Forecast a series over time, or many at once."""

    name: ClassVar[str] = "forecast"
    trains_on_spark: ClassVar[bool] = False

    def build_task(self) -> ForecastTask:
        return ForecastTask(self.name, SeriesEncoder(self), SmoothingEstimator(self))
