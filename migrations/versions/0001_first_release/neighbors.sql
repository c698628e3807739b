-- Nearest neighbours.
CREATE TABLE sqlml._points (
    version_id BIGINT NOT NULL,
    point_id BIGINT NOT NULL,  -- of two rows that are as near, the lower comes first
    id {{ key_text }},
    label_id INTEGER,
    target DOUBLE PRECISION,  -- if it is a number
    x DOUBLE PRECISION[]  -- by feature_id: a scaled number, or a level's term_id; NULL for a text
);

CREATE TABLE sqlml._point_axes (
    version_id BIGINT NOT NULL,
    feature_id INTEGER NOT NULL,
    origin DOUBLE PRECISION NOT NULL,  -- a number is stored as (number - origin) / unit
    unit DOUBLE PRECISION NOT NULL
);

CREATE TABLE sqlml._point_vocabulary (
    version_id BIGINT NOT NULL,
    term_id BIGINT NOT NULL,
    stem TEXT NOT NULL,
    word TEXT NOT NULL,
    texts BIGINT NOT NULL,
    idf DOUBLE PRECISION NOT NULL
);

CREATE TABLE sqlml._point_terms (
    version_id BIGINT NOT NULL,
    term_id BIGINT NOT NULL,
    point_id BIGINT NOT NULL,
    x DOUBLE PRECISION NOT NULL  -- TF-IDF; a text's squares add up to 1
);

{% if on_postgres %}
CREATE INDEX ON sqlml._points (version_id, point_id);
CREATE INDEX ON sqlml._points (version_id, id) WHERE id IS NOT NULL;
CREATE INDEX ON sqlml._point_axes (version_id);
CREATE INDEX ON sqlml._point_vocabulary (version_id, term_id);
CREATE INDEX ON sqlml._point_terms (version_id, term_id);
CREATE INDEX ON sqlml._point_terms (version_id, point_id);
{% endif %}
