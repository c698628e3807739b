-- Logistic regression and the linear SVM, on columns and on text.
CREATE TABLE sqlml._logits (
    version_id BIGINT NOT NULL,
    label_id INTEGER NOT NULL,
    term_id INTEGER NOT NULL,
    weight DOUBLE PRECISION NOT NULL,  -- this and the mean are of the centred term
    mean DOUBLE PRECISION NOT NULL,
    status TEXT,  -- this and the rest are NULL for a label whose score is always 0
    estimate DOUBLE PRECISION,
    std_error DOUBLE PRECISION,
    p_value DOUBLE PRECISION
);

CREATE TABLE sqlml._linear_fits (
    version_id BIGINT PRIMARY KEY,
    outcome TEXT NOT NULL,
    iterations INTEGER NOT NULL,
    sharpness DOUBLE PRECISION NOT NULL,  -- the stored weights have been multiplied by this
    critical_z DOUBLE PRECISION
);

CREATE TABLE sqlml._text_weights (
    version_id BIGINT NOT NULL,
    term_id BIGINT NOT NULL,
    stem TEXT NOT NULL,
    word TEXT NOT NULL,
    texts BIGINT NOT NULL,
    idf DOUBLE PRECISION NOT NULL,
    weights DOUBLE PRECISION[] NOT NULL  -- by label_id
);

CREATE TABLE sqlml._text_biases (
    version_id BIGINT NOT NULL,
    label_id INTEGER NOT NULL,
    bias DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (version_id, label_id)
);

{% if on_postgres %}
CREATE INDEX ON sqlml._logits (version_id, term_id);
CREATE INDEX ON sqlml._text_weights (version_id, term_id);
{% endif %}
