-- Linear regression.
CREATE TABLE sqlml._cross_products (  -- of the centred terms; a cell that is 0 has no row
    version_id BIGINT NOT NULL,
    group_id INTEGER NOT NULL,  -- 0 for all the rows
    i INTEGER NOT NULL,
    j INTEGER NOT NULL,  -- at least i
    value DOUBLE PRECISION NOT NULL
);

CREATE TABLE sqlml._expansions (  -- a term in the users' units is the sum of factor * centred part
    version_id BIGINT NOT NULL,
    term_id INTEGER NOT NULL,
    part_id INTEGER NOT NULL,
    factor DOUBLE PRECISION NOT NULL
);

CREATE TABLE sqlml._coefficients (
    version_id BIGINT NOT NULL,
    group_id INTEGER NOT NULL,
    term_id INTEGER NOT NULL,
    weight DOUBLE PRECISION NOT NULL,  -- this and the next two are of the centred term
    mean DOUBLE PRECISION NOT NULL,
    inverse DOUBLE PRECISION[] NOT NULL,  -- its row of the inverse of X'X
    status TEXT NOT NULL,
    estimate DOUBLE PRECISION NOT NULL,
    std_error DOUBLE PRECISION,
    p_value DOUBLE PRECISION,
    vif DOUBLE PRECISION
);

CREATE TABLE sqlml._regressions (
    version_id BIGINT NOT NULL,
    group_id INTEGER NOT NULL,
    label {{ key_text }},
    row_count BIGINT NOT NULL,
    total_weight DOUBLE PRECISION NOT NULL,
    model_df BIGINT NOT NULL,
    residual_df BIGINT NOT NULL,
    variance DOUBLE PRECISION,
    r2 DOUBLE PRECISION,
    adjusted_r2 DOUBLE PRECISION,
    f_statistic DOUBLE PRECISION,
    f_p_value DOUBLE PRECISION,
    confidence DOUBLE PRECISION NOT NULL,
    critical_t DOUBLE PRECISION,
    checked_rows BIGINT,
    skewness DOUBLE PRECISION,
    kurtosis DOUBLE PRECISION,
    normality_p_value DOUBLE PRECISION,
    constant_variance_p_value DOUBLE PRECISION
);

{% if on_postgres %}
CREATE INDEX ON sqlml._cross_products (version_id);
CREATE INDEX ON sqlml._expansions (version_id);
CREATE INDEX ON sqlml._coefficients (version_id, group_id);
CREATE INDEX ON sqlml._regressions (version_id, label);
{% endif %}
