"""Tests of forecasting on public and synthetic time series, with statsmodels as the reference."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.seasonal import seasonal_decompose
from statsmodels.tsa.stattools import acf, kpss

import sqlml
from sqlml.algorithms.forecast import estimator
from tests.helpers import (
    approximate_rows,
    fetch_scalar,
    get_live_version,
    load_columns,
    quote_literal,
)

SEASONS = np.array([5.0, -3, 8, -10])


def train_model(db, source="t", **options):
    algorithm = sqlml.Forecast(**{"time": "at", "value": "y", "backtest": 0} | options)
    return db.train("m", algorithm, source, replace=True)


def create_series_table(db, series):
    """Create the table t (shop, at, y) with integer times. None is a missing value."""
    rows = [(name, at, y) for name, ys in series.items() for at, y in enumerate(ys)]
    shop, at, y = zip(*rows, strict=True)
    load_columns(
        db, shop=shop, at=at, y=[None if number is None else float(number) for number in y]
    )


def fetch_column(db, query):
    return np.array([number for (number,) in db.sql(query)], dtype=float)


def generate_quarterly_series(steps, seed=0):
    noise = np.random.default_rng(seed).normal(size=(2, steps))
    return 100 + np.arange(steps) + np.resize(SEASONS, steps) + noise[0].cumsum() + noise[1]


def test_forecast_error_on_public_datasets_is_within_bounds(db, data):
    db.load(data / "air_passengers.csv", "air")
    early = """SELECT * FROM air WHERE "Month" < '1960'"""
    model = train_model(db, early, time="month", value="passengers")
    metrics = model.evaluate("air").metrics
    assert (metrics["rows"], metrics["rows_skipped"]) == (12, 132)
    assert metrics["mape"] < 0.035
    assert metrics["naive_mape"] == pytest.approx(0.0999, abs=1e-4)
    kinds = "SELECT step, period, seasonal_kind FROM sqlml.forecast_series"
    assert db.sql(kinds).rows == [("1 month", 12, "multiplicative")]
    first = db.sql('SELECT "time", forecast FROM sqlml.m_forecast(1)').rows
    assert first == [(date(1960, 1, 1), model.predict("1960-01"))]
    expected = seasonal_decompose(
        fetch_column(db, f'SELECT "Passengers" FROM ({early}) AS early ORDER BY "Month"'),
        "mul",
        period=12,
    )
    remainders = fetch_column(db, "SELECT remainder FROM sqlml.decomposition ORDER BY time")
    np.testing.assert_allclose(remainders, expected.resid)

    # The backtest must match a model that was trained on the earlier rows only.
    full_model = train_model(db, "air", time="month", value="passengers", backtest=None)
    del metrics["rows_skipped"]
    assert full_model.metrics == pytest.approx(metrics)

    db.load(data / "nottingham_temperature.csv", "air", replace=True)
    metrics = train_model(db, "air", time="month", value="temperature", backtest=24).metrics
    assert metrics["mae"] < min(1.8, metrics["naive_mae"])


@pytest.mark.filterwarnings("ignore:The test statistic is outside", "ignore::FutureWarning")
def test_views_and_smoothing_match_statsmodels(db):
    y = generate_quarterly_series(80) - 120
    create_series_table(db, {"a": y})
    train_model(db, trend="linear")

    parts = seasonal_decompose(y, period=4)
    for name, expected in (("trend", parts.trend), ("seasonal", parts.seasonal), ("value", y)):
        actual = fetch_column(db, f"SELECT {name} FROM sqlml.decomposition ORDER BY time_number")
        np.testing.assert_allclose(actual, expected)
    actual = fetch_column(db, "SELECT autocorrelation FROM sqlml.autocorrelations ORDER BY lag")
    np.testing.assert_allclose(actual, acf(y, nlags=24)[1:])
    [(statistic, lags, is_stationary)] = db.sql(
        "SELECT kpss, lags, is_stationary FROM sqlml.stationarity"
    )
    assert (statistic, is_stationary) == (pytest.approx(kpss(y, nlags=lags)[0]), False)

    # For fixed smoothing parameters, the fitted values of ETSModel are linear in the initial state.
    [parameters] = db.sql("SELECT alpha, beta, gamma FROM sqlml.forecast_series")
    reference_model = ETSModel(pd.Series(y), trend="add", seasonal="add", seasonal_periods=4)

    def smooth_from_initial_state(start):
        return reference_model.smooth(np.array([*parameters, *start]))

    fitted = fetch_column(db, "SELECT fitted FROM sqlml.decomposition ORDER BY time_number")
    base = smooth_from_initial_state(np.zeros(6)).fittedvalues.to_numpy()
    effects = np.array(
        [smooth_from_initial_state(start).fittedvalues - base for start in np.eye(6)]
    ).T
    reference_fit = smooth_from_initial_state(
        np.linalg.lstsq(effects, fitted - base, rcond=1e-9)[0]
    )
    np.testing.assert_allclose(fitted, reference_fit.fittedvalues, atol=1e-6)
    reference = reference_fit.get_prediction(80, 87).summary_frame()
    ahead = np.array(db.sql("SELECT forecast, upper FROM sqlml.m_forecast(8)").rows)
    np.testing.assert_allclose(ahead[:, 0], reference["mean"], atol=1e-6)
    widths = (ahead[:, 1] - ahead[:, 0]) / (reference["pi_upper"] - reference["mean"])
    assert widths.between(1, 1.2).all()
    assert reference_fit.mse < 1.1 * reference_model.fit(disp=False).mse
    in_view = db.sql("SELECT forecast, upper FROM sqlml.forecasts ORDER BY steps_ahead LIMIT 8")
    np.testing.assert_allclose(in_view.rows, ahead)


@pytest.mark.parametrize(
    ("start", "frequency", "period", "step"),
    [
        ("1967-01-31", "ME", 12, "1 month"),
        ("2019-03-31", "QE", 4, "3 month"),
        ("1969-12-03", "B", 5, "1 weekday"),
        ("2024-03-29 06:30+00:00", "h", 24, "1 hour"),
    ],
)
def test_training_infers_calendar_step_and_seasonal_period(db, start, frequency, period, step):
    steps = 4 * period + 1
    times = pd.date_range(start, periods=steps + period, freq=frequency)
    times = list(times.to_pydatetime() if times.tz else times.date)
    y = np.resize(np.random.default_rng(1).normal(size=period), len(times))
    indexes = [index for index in range(steps) if index != 6][::-1]
    load_columns(db, at=[times[index] for index in indexes], y=y[indexes])
    model = train_model(db)
    assert db.sql("SELECT step, period, gaps FROM sqlml.forecast_series")[0] == (step, period, 1)
    time = """timezone('UTC', "time")""" if frequency == "h" else '"time"'
    ahead = db.sql(f"SELECT {time}, forecast FROM sqlml.m_forecast({period})").rows
    actual = [at.replace(tzinfo=UTC) if isinstance(at, datetime) else at for at, _ in ahead]
    assert actual == times[steps:]
    np.testing.assert_allclose([forecast for _, forecast in ahead], y[steps:], atol=0.3)
    assert model.predict(times[-1]) == ahead[-1][1]
    assert model.predict(times[0]) is None


def test_short_constant_and_extreme_series_have_expected_forecasts(db):
    name = "O'Hara $$ {{ %s :x;--"
    create_series_table(
        db,
        {
            "one": [7],
            "two": [3, 3],
            "zeros": [0] * 20,
            "stopped": [9] + [0] * 450,
            "line": [4, 2, 0, -2, -4],
            "offset": 1.7e9 + 3 * np.arange(9),
            "huge": [1e90] * 5 + [float("inf"), float("nan"), 1e90],
            name: [None if at == 9 else y for at, y in enumerate(np.tile(SEASONS, 8))],
            None: [1, 2],
        },
    )
    model = train_model(db, by="shop", backtest=None)
    assert model.facts()["rows_skipped"] == 5
    expected = {"one": 7, "two": 3, "zeros": 0, "line": -6, "offset": 1.7e9 + 27, "huge": 1e90}
    actual = dict(db.sql("SELECT series, forecast FROM sqlml.m_forecast(1)").rows)
    assert abs(actual.pop("stopped")) < 0.1
    assert actual.pop(name) == pytest.approx(5, abs=0.3)
    assert actual == pytest.approx(expected, rel=1e-12, abs=1e-9)
    assert model.score(1, "one").rows == [(7, None, None, 1)]
    assert model.score(1, "unseen").rows == [(None, None, None, 1)]
    far = db.sql(f"SELECT * FROM sqlml.m_forecast_series(10000, {quote_literal(name)})")
    assert (len(far), far[-1][0]) == (10_000, 10_031)
    assert not db.sql("SELECT * FROM sqlml.m_forecast(0)")
    with pytest.raises(sqlml.Error, match="at most 10000 steps"):
        db.sql("SELECT * FROM sqlml.m_forecast(10001)")
    for view in ("stationarity", "autocorrelations", "forecasts", "decomposition"):
        assert {row[1] for row in db.sql(f"SELECT * FROM sqlml.{view}")} >= {"zeros", "huge"}

    load_columns(
        db, "requests", id=[1, 2, 3, 4], shop=["line", "line", "new", None], at=[6, None, 6, 6]
    )
    scored = sorted(row[:2] for row in model.predict_table("requests", keep=["id"]))
    assert scored == approximate_rows([(1, -8.0), (2, None), (3, None), (4, None)], 1e-9)
    with pytest.raises(sqlml.Error, match="Drift is not supported for the algorithm forecast"):
        model.drift("t")


def test_repeats_option_aggregates_duplicates_and_gaps_option_fills_steps(db):
    at = ["2001", "2001", "2002", "2004", "2001"]
    load_columns(db, shop=list("aaaab"), at=at, y=[1, 3, 4, 8, 5])
    history = "SELECT value, is_gap FROM sqlml.decomposition ORDER BY series, time"
    train_model(db, by="shop")
    assert db.sql(history).rows == [(2, False), (4, False), (6, True), (8, False), (5, False)]
    train_model(db, by="shop", repeats="sum", gaps="zero")
    assert [number for number, _ in db.sql(history)] == [4, 4, 0, 8, 5, 0, 0, 0]
    assert fetch_scalar(db, """SELECT "time" FROM sqlml.m_forecast_series(1, 'b')""") == date(
        2005, 1, 1
    )


def test_intervals_have_nominal_coverage_and_periods_are_detected(db):
    random = np.random.default_rng(2)
    series = {f"seasons {seed}": generate_quarterly_series(46, seed) for seed in range(30)}
    create_series_table(
        db, series | {f"noise {seed}": random.normal(size=46) for seed in range(30)}
    )
    model = train_model(db, "SELECT * FROM t WHERE t.at < 40", by="shop", confidence=0.8)
    assert model.evaluate("t").metrics["interval_coverage"] == pytest.approx(0.8, abs=0.08)
    periods = db.sql("SELECT series, period FROM sqlml.forecast_series")
    assert sum(period == (4 if name in series else 1) for name, period in periods) >= 57


@pytest.mark.parametrize(
    ("at", "options", "message"),
    [
        (["2024-01", "soon"], {}, 'holds "soon", which is not a time'),
        ([1.5, 2.5], {}, "not a whole number"),
        ([202251, 202252, 202301], {}, "years and weeks"),
        (["1/1/2020", "2/1/2020"], {}, "option date_order"),
        (
            ["2024-01-03 14:27", "2024-01-03 14:28", "2024-01-03 17:00"],
            {"gaps": "zero"},
            "single events.*date_trunc",
        ),
        ([True, False], {}, "takes dates"),
        ([1, 2, 3, 10**9], {}, "not evenly spaced"),
        (["2024-01-01", "2024-01-15", "2024-02-01", "2024-02-15"], {}, "not evenly spaced"),
        ([1, 2], {"seasonal": "multiplicative"}, "values above 0"),
        ([1, 2], {"by": "y"}, "different columns"),
    ],
)
def test_training_rejects_invalid_times_and_options(db, at, options, message):
    load_columns(db, at=at, y=list(range(len(at))))
    with pytest.raises(sqlml.Error, match=message):
        train_model(db, **options)


@pytest.mark.parametrize(
    ("at", "next_time"),
    [
        ([202011, 202012, 202101], 202102),
        (["11/1/2020", "Dec 2020", "1/1/2021"], "2021-2"),
    ],
)
def test_training_parses_formatted_times_and_values(db, at, next_time):
    load_columns(db, at=at, y=["5", " 5.0", "5e0"], shop=["a", " a", "a "])
    model = train_model(db, by="shop", period=1)
    assert [(row[0], row[-1]) for row in model.forecast(1)] == [(date(2021, 2, 1), "a")]
    assert model.predict(next_time, " a") == pytest.approx(5)
    with pytest.raises(sqlml.Error, match=r"^The time 7 is not a time such as"):
        model.predict(7, "a")


def test_prediction_converts_argument_types_and_rejects_invalid_values(db, run):
    times = [datetime(2024, 3, 1, hour, tzinfo=UTC) for hour in range(3)]
    load_columns(db, at=times, y=[1, 2, 3], shop=[7, 7, 7])
    model = train_model(db, by="shop", period=1)
    later = "2024-03-01T06:00+01:00"
    single = model.predict("2024-03-01 05:00:00+00", 7)
    source = f"SELECT CAST('{later}' AS TEXT) AS at, 7 AS shop"
    assert model.predict_table(source, keep=[])[0][0] == single > 3
    by_column = "SELECT sqlml.m_predict(t.at + INTERVAL '5 hours', t.shop) FROM t WHERE y = 1"
    assert fetch_scalar(db, by_column) == single
    assert len(db.sql("SELECT * FROM sqlml.m_forecast_series(2, 7)")) == 2
    with pytest.raises(sqlml.Error, match=r"^The time 3/1/2024 is not"):
        model.predict_table(source.replace(later, "3/1/2024"))
    with pytest.raises(sqlml.Error, match=r"takes a whole number, not 2\.5"):
        model.forecast(2.5)
    assert len(model.forecast(2.0)) == 2
    db.close()
    assert "prediction" in run("predict", "m", f"at={times[0]}", "shop=7").stdout
    stderr = run("predict", "m", "20000", status=2).stderr
    assert "Error: A forecast has at most 10000 steps, not 20000." in stderr


def test_gate_accepts_level_shift_and_rejects_skill_score_decrease(db_and_retrain):
    db, retrain = db_and_retrain
    y = 10 * np.resize(SEASONS, 36) + np.random.default_rng(0).normal(size=36) / 10 + np.arange(36)
    create_series_table(db, {"a": y[:32]})
    model = train_model(db, backtest=4, period=4)
    # The gate must accept a level shift of 500 in the last 3 steps.
    create_series_table(db, {"a": y + 500 * (np.arange(36) >= 33)})
    assert retrain() == ("succeeded", None)
    assert fetch_scalar(db, 'SELECT "time" FROM sqlml.m_forecast(1)') == 36
    assert "level" in [row[0] for row in model.diff()["largest_changes"]]
    assert len(model.describe()["forecast"]) == 12
    db.rollback("m")
    db.unpin("m")
    db.sql("UPDATE t SET y = 0")
    status, message = retrain()
    assert (status, get_live_version(db)) == ("held_back", 1)
    assert "skill" in message


def test_engines_and_copied_model_return_equal_forecasts(pg, new_duckdb):
    duckdb = new_duckdb()
    for db in (duckdb, pg):
        days = list(pd.date_range("2020-01-01", periods=30, freq="W").date)
        load_columns(db, at=days, y=generate_quarterly_series(30))
        train_model(db)
    query = "SELECT * FROM sqlml.m_forecast(9)"
    expected = duckdb.sql(query).rows
    assert pg.sql(query).rows == approximate_rows(expected, 1e-9)
    duckdb.copy("m", pg)
    assert get_live_version(pg) == 2
    assert pg.sql(query).rows == approximate_rows(expected, 1e-12)


def test_forecast_is_independent_of_other_series_and_batch_size(db, monkeypatch):
    create_series_table(
        db, {name: generate_quarterly_series(24, seed) for seed, name in enumerate("abc")}
    )
    alone = train_model(db, "SELECT * FROM t WHERE shop = 'c'", period=4).forecast(4).rows
    monkeypatch.setattr(estimator, "MAX_ROUND_VALUES", 1000)
    together = train_model(db, by="shop", period=4).forecast(4).rows
    assert [row[:4] for row in together[8:]] == approximate_rows(alone, 1e-9)


@settings(max_examples=2)
@given(st.lists(st.lists(st.floats(-1e12, 1e12), min_size=2, max_size=25), min_size=6, max_size=6))
def test_prediction_intervals_are_ordered_and_scale_equivariant(db, series):
    series = {str(index): np.array(ys).round(3) for index, ys in enumerate(series)}
    create_series_table(db, series | {f"x{name}": 8 * ys for name, ys in series.items()})
    train_model(db, by="shop")
    rows = np.array(db.sql("SELECT lower, forecast, upper FROM sqlml.m_forecast(5)").rows)
    assert np.isfinite(rows).all()
    assert (np.diff(rows) >= 0).all()
    np.testing.assert_allclose(8 * rows[:30], rows[30:])
