-- Forecasts.
CREATE TABLE sqlml._series (
    version_id BIGINT NOT NULL,
    series_id INTEGER NOT NULL,
    series TEXT NOT NULL,
    unit TEXT NOT NULL,  -- from here to origin_t, see sql/forecast/clock.sql
    step BIGINT NOT NULL,
    at_month_end BOOLEAN NOT NULL,
    lead BIGINT NOT NULL,
    origin BIGINT NOT NULL,
    origin_t INTEGER NOT NULL,
    n INTEGER NOT NULL,  -- the last step
    observations INTEGER NOT NULL,
    known INTEGER NOT NULL,  -- the values that were smoothed
    scale DOUBLE PRECISION NOT NULL,
    period INTEGER NOT NULL,
    trend_kind TEXT NOT NULL,
    multiplies BOOLEAN NOT NULL,
    alpha DOUBLE PRECISION NOT NULL,
    beta DOUBLE PRECISION NOT NULL,
    gamma DOUBLE PRECISION NOT NULL,
    phi DOUBLE PRECISION NOT NULL,
    level DOUBLE PRECISION NOT NULL,
    trend DOUBLE PRECISION NOT NULL,
    seasons DOUBLE PRECISION[] NOT NULL,  -- the next step's first
    last_values DOUBLE PRECISION[] NOT NULL,
    sigma DOUBLE PRECISION,
    critical_t DOUBLE PRECISION NOT NULL
);

CREATE TABLE sqlml._series_points (
    version_id BIGINT NOT NULL,
    series_id INTEGER NOT NULL,
    t INTEGER NOT NULL,
    moment BIGINT NOT NULL,
    value DOUBLE PRECISION NOT NULL,
    is_gap BOOLEAN NOT NULL,
    trend DOUBLE PRECISION,
    seasonal DOUBLE PRECISION,
    fitted DOUBLE PRECISION
);

CREATE TABLE sqlml._backtests (
    version_id BIGINT NOT NULL,
    series_id INTEGER NOT NULL,
    ahead INTEGER NOT NULL,
    moment BIGINT NOT NULL,
    actual DOUBLE PRECISION NOT NULL,
    forecast DOUBLE PRECISION NOT NULL,
    lower DOUBLE PRECISION,
    upper DOUBLE PRECISION,
    naive DOUBLE PRECISION NOT NULL
);

{% if on_postgres %}
CREATE INDEX ON sqlml._series (version_id, series);
CREATE INDEX ON sqlml._series (version_id, series_id);
CREATE INDEX ON sqlml._series_points (version_id, series_id);
CREATE INDEX ON sqlml._backtests (version_id, series_id);
{% endif %}
