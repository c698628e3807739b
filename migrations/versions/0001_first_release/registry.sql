-- Models, their definitions, runs and versions.
CREATE TABLE sqlml._models (
    model TEXT PRIMARY KEY,
    live_version_id BIGINT,
    is_pinned BOOLEAN NOT NULL DEFAULT false,
    scheduled BOOLEAN NOT NULL DEFAULT true,
    keep INTEGER NOT NULL DEFAULT 10,
    min_score DOUBLE PRECISION,
    time_limit TEXT,
    memory TEXT,
    workers INTEGER,
    {% if on_postgres %}
    -- What the live functions read. It stays out of their text, which every role can see.
    numbers DOUBLE PRECISION[],  -- this and the lookups are the constants of the formula
    lookups JSONB[],
    rules_query TEXT,
    {% endif %}
    rules_version INTEGER  -- the live list of business rules
);

CREATE TABLE sqlml._definitions (
    model TEXT NOT NULL,
    definition INTEGER NOT NULL,
    algorithm TEXT NOT NULL,
    options TEXT NOT NULL,
    source TEXT NOT NULL,
    search_path TEXT,
    signature TEXT NOT NULL,
    validate_on TEXT,
    cluster TEXT,
    PRIMARY KEY (model, definition)
);

CREATE SEQUENCE sqlml._run_ids;
CREATE TABLE sqlml._runs (
    run_id BIGINT PRIMARY KEY DEFAULT nextval('sqlml._run_ids'),
    model TEXT NOT NULL,
    started_at TIMESTAMPTZ NOT NULL DEFAULT now(),
    finished_at TIMESTAMPTZ,
    status TEXT NOT NULL DEFAULT 'running',
    message TEXT,
    version INTEGER
);

CREATE TABLE sqlml._versions (
    version_id BIGINT PRIMARY KEY,  -- the id of the run that made it
    model TEXT NOT NULL,
    version INTEGER NOT NULL,
    definition INTEGER NOT NULL,
    trained_at TIMESTAMPTZ NOT NULL,
    rows_used BIGINT NOT NULL,
    rows_skipped BIGINT NOT NULL,
    promotion INTEGER,  -- the order of going live; NULL if it never did, or was rolled back
    UNIQUE (model, version)
);

CREATE TABLE sqlml._measurements (
    version_id BIGINT NOT NULL,
    measured_on TEXT NOT NULL,
    metric TEXT NOT NULL,
    label TEXT,
    predicted TEXT,
    threshold DOUBLE PRECISION,
    value DOUBLE PRECISION,
    lower DOUBLE PRECISION,  -- the scores that the gate compares have an interval
    upper DOUBLE PRECISION
);

CREATE TABLE sqlml._watermarks (
    version_id BIGINT PRIMARY KEY,
    highest TEXT,
    mark_type TEXT NOT NULL,
    row_count BIGINT NOT NULL,
    checksum TEXT NOT NULL  -- by the engine's own hash
);

CREATE TABLE sqlml._business_rules (
    model TEXT NOT NULL,
    version INTEGER NOT NULL,  -- the list's own, which outlasts the model's versions
    place INTEGER NOT NULL,
    rule TEXT NOT NULL,
    condition TEXT,  -- NULL in the fallback
    outcome TEXT NOT NULL,
    defined_at TIMESTAMPTZ NOT NULL DEFAULT now(),
    PRIMARY KEY (model, version, place)
);

{% if on_postgres %}
CREATE INDEX ON sqlml._runs (model, run_id);
CREATE INDEX ON sqlml._measurements (version_id);

CREATE TABLE sqlml._grants (
    model TEXT NOT NULL,
    role TEXT NOT NULL,
    inspects BOOLEAN NOT NULL,
    PRIMARY KEY (model, role)
);
{% endif %}
