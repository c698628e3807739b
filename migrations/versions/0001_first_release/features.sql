-- How a model of columns encodes them, and how they were spread.
CREATE TABLE sqlml._terms (
    version_id BIGINT NOT NULL,
    term_id INTEGER NOT NULL,
    feature_id INTEGER NOT NULL,  -- the argument's place, or 0 for the intercept and the target
    feature TEXT,
    kind TEXT NOT NULL,
    power INTEGER NOT NULL,
    level {{ key_text }},
    term TEXT NOT NULL,
    row_count BIGINT NOT NULL,
    fill DOUBLE PRECISION,
    centre DOUBLE PRECISION,  -- a number's term is (x - centre) ^ power
    deviation DOUBLE PRECISION,
    lowest DOUBLE PRECISION,
    highest DOUBLE PRECISION
);

CREATE TABLE sqlml._bins (
    version_id BIGINT NOT NULL,
    feature_id INTEGER NOT NULL,  -- 0 for the prediction
    start DOUBLE PRECISION,  -- the least number in the bin, or NULL for the missing ones
    level TEXT,  -- or else a predicted label or cluster
    row_count BIGINT NOT NULL  -- in a sample
);

{% if on_postgres %}
CREATE INDEX ON sqlml._terms (version_id, term_id);
CREATE INDEX ON sqlml._bins (version_id);
{% endif %}
