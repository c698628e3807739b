"""Forecasting peers: statsmodels and StatsForecast, which fit each series with a given period.

Each peer fits only SAMPLE_SIZE series. The time for the rest is extrapolated, as if on all cores.
"""

import os
import warnings

import numpy as np

from benchmarks.peers import Peer
from benchmarks.timing import measure_seconds

PERIOD, SAMPLE_SIZE = 12, 30


def create_forecasters(tables, algorithm):
    return [Statsmodels(), StatsForecast()]


class _Forecaster(Peer):
    def fit(self, rows):
        self._models, times = {}, []
        for shop, series in rows[rows.shop < SAMPLE_SIZE].sort_values("sold_in").groupby("shop"):
            times.append(measure_seconds(lambda: self._fit_series(shop, series)))  # noqa: B023
        skipped_count = rows.shop.nunique() - len(times)
        self.extrapolated_seconds = float(np.median(times)) * skipped_count / os.cpu_count()

    def _fit_series(self, shop, series):
        with warnings.catch_warnings(action="ignore"):
            model = self._fit_model(series.y.to_numpy())
        self._models[shop] = model, _convert_to_month_numbers([series.sold_in.iloc[-1]])[0]

    def predict(self, rows):
        months, predictions = _convert_to_month_numbers(rows.sold_in), np.empty(len(rows))
        for shop, row_indexes in rows.groupby("shop").indices.items():
            predictions[row_indexes] = self._predict_months(shop, months[row_indexes])
        return {"prediction": predictions}

    def predict_row(self, values):
        return self._predict_months(values[1], _convert_to_month_numbers(values[:1]))[0]

    def _predict_months(self, shop, months):
        model, last = self._models[shop]
        return self._forecast_steps(model, int(months.max() - last))[months - last - 1]


class Statsmodels(_Forecaster):
    """A single Holt-Winters model, without model selection."""

    name, imports = "statsmodels", ("statsmodels.tsa.holtwinters",)

    def _fit_model(self, values):
        from statsmodels.tsa.holtwinters import ExponentialSmoothing

        return ExponentialSmoothing(values, "add", seasonal="mul", seasonal_periods=PERIOD).fit()

    def _forecast_steps(self, model, steps):
        return model.forecast(steps)


class StatsForecast(_Forecaster):
    """The AutoETS peer, which selects among exponential smoothing models as sqlml does."""

    name, imports = "StatsForecast", ("statsforecast.models",)

    def _fit_model(self, values):
        from statsforecast.models import AutoETS

        return AutoETS(season_length=PERIOD).fit(values)

    def _forecast_steps(self, model, steps):
        return model.predict(steps)["mean"]


def _convert_to_month_numbers(dates):
    return np.array([12 * date.year + date.month for date in dates])
