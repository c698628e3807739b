-- The session settings under which each version read its sources.
CREATE TABLE sqlml._source_settings (
    model TEXT NOT NULL,
    run_id BIGINT NOT NULL,  -- the version's id; not named version_id, so that it is never copied
    kind TEXT NOT NULL,  -- the file sources.sql of each engine lists the kinds
    name TEXT NOT NULL,
    value TEXT NOT NULL,  -- only a SHA-256, where the value may be a secret
    PRIMARY KEY (run_id, kind, name)
);

-- The models whose setting row_security is true.
CREATE TABLE sqlml._row_security_models (model TEXT PRIMARY KEY);

{% if on_postgres %}
-- Each definition's procedures. Every role can read pg_proc, and they hold the source query.
CREATE TABLE sqlml._procedures (
    model TEXT NOT NULL,
    definition INTEGER NOT NULL,
    job TEXT NOT NULL,
    code TEXT NOT NULL,  -- what follows the name in CREATE PROCEDURE
    PRIMARY KEY (model, definition, job)
);

DO $$
DECLARE
    routine REGPROCEDURE;
BEGIN
    FOR routine IN
        SELECT oid FROM pg_catalog.pg_proc
        WHERE pronamespace = CAST('sqlml' AS regnamespace) AND prokind = 'p'
            AND proname ~ '^_[a-z0-9_]+__(train|serve|score)_[0-9]+$'
    LOOP
        EXECUTE 'DROP PROCEDURE ' || routine;
    END LOOP;
END
$$;
{% endif %}
