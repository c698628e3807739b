-- Naive Bayes.
CREATE TABLE sqlml._term_counts (
    version_id BIGINT NOT NULL,
    term_id BIGINT NOT NULL,  -- a stem_id, or for a pair, first * 1000000007 + second
    occurrences BIGINT[] NOT NULL  -- by label_id, with NULL for 0
);

CREATE TABLE sqlml._term_weights (
    version_id BIGINT NOT NULL,
    term_id BIGINT NOT NULL,
    stem TEXT NOT NULL,
    word TEXT NOT NULL,
    weights DOUBLE PRECISION[] NOT NULL  -- by label_id
);

CREATE TABLE sqlml._label_weights (
    version_id BIGINT NOT NULL,
    label_id INTEGER NOT NULL,
    smoothing DOUBLE PRECISION NOT NULL,
    denominator DOUBLE PRECISION NOT NULL,
    bias DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (version_id, label_id)
);

CREATE TABLE sqlml._likelihoods (
    version_id BIGINT NOT NULL,
    term_id INTEGER NOT NULL,  -- of sqlml._terms; the intercept holds the prior
    label_id INTEGER NOT NULL,
    row_count BIGINT NOT NULL,
    mean DOUBLE PRECISION,  -- this and the variance are a number's, as measured
    variance DOUBLE PRECISION,
    probability DOUBLE PRECISION,  -- a level's
    centre DOUBLE PRECISION,  -- a number within reach of 0 scores weight - falloff * (x - centre)^2
    falloff DOUBLE PRECISION,
    reach DOUBLE PRECISION,
    weight DOUBLE PRECISION NOT NULL
);

{% if on_postgres %}
CREATE INDEX ON sqlml._term_counts (version_id, term_id);
CREATE INDEX ON sqlml._term_weights (version_id, term_id);
CREATE INDEX ON sqlml._likelihoods (version_id, term_id);
{% endif %}
