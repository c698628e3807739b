-- The routines that isolate a source's rows from concurrent reloads and from session settings.
--
-- Reloads. TRUNCATE, and a swap of tables or partitions, ignore snapshots: a transaction with an
-- older snapshot sees the new table as empty. So a job opens its sources once to find their tables,
-- and locks those at the start of its own transaction, before it takes the snapshot.
--
-- Settings. A version records in sqlml._source_settings the settings that can change its rows:
--     kind          value                  in a retraining
--     setting       the setting's value    the recorded value applies
--     digest        its SHA-256            the job fails if the caller's value differs
--     unresolved    the function called    the job fails: the object `name` reads a setting whose
--                                          name is computed, so its value could not be recorded
{% from 'registry/macros.sql' import render_text_array %}

{# These built-in settings affect query semantics. get_job_settings() sets the output formats. #}
{% set BUILTIN_SETTINGS = [
    'timezone', 'timezone_abbreviations', 'datestyle', 'lc_monetary', 'lc_numeric', 'lc_time',
    'default_text_search_config', 'standard_conforming_strings', 'array_nulls',
    'transform_null_equals', 'quote_all_identifiers', 'xmlbinary', 'xmloption',
    'gin_fuzzy_search_limit', 'pg_trgm.similarity_threshold', 'pg_trgm.word_similarity_threshold',
    'pg_trgm.strict_word_similarity_threshold',
] %}
{# OTHER_JOB_SETTINGS lists the settings that a job sets in addition to get_job_settings(). #}
{% set OTHER_JOB_SETTINGS = ['max_parallel_workers_per_gather', 'role', 'row_security'] %}
{# The maximum number of nested functions that forward a setting's name to current_setting. #}
{% set MAX_FORWARDING_DEPTH = 4 %}

{% macro raise_unresolved_error(setting, model) -%}
RAISE '"%" cannot be retrained safely: % calls %() with a computed setting name, %',
    {{ model }}, {{ setting }}.name, {{ setting }}.value,
    'so the value of that setting is not recorded. Write the name as one string literal and '
        || 'train the model again, or use train instead of retrain.'
    USING ERRCODE = 'object_not_in_prerequisite_state';
{%- endmacro %}

{% macro escape_regexp(text) -%}
regexp_replace({{ text }}, $re$[][\\^$.|?*+(){}]$re$, $re$\\\&$re$, 'g')
{%- endmacro %}

-- name: create_list_source_relations()
-- List the users' tables and views that this transaction has opened.
CREATE OR REPLACE FUNCTION sqlml._list_source_relations() RETURNS SETOF OID
LANGUAGE sql
SET search_path = pg_catalog, pg_temp
AS $$
    SELECT relation FROM (
        {{ render_engine_template('list_source_relations') | indent(8) }}
    ) AS opened
$$

-- name: create_render_source_locks()
-- Return the LOCK statements for the source relations. LOCK recurses into partitions and views.
CREATE OR REPLACE FUNCTION sqlml._render_source_locks() RETURNS TEXT
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    relations OID[] := ARRAY(SELECT sqlml._list_source_relations() ORDER BY 1);
    relation REGCLASS;
    lock_statement TEXT;
    lock_statements TEXT := '';
BEGIN
    FOREACH relation IN ARRAY relations LOOP
        CONTINUE WHEN EXISTS (
            SELECT FROM pg_inherits
            WHERE inhrelid = relation AND inhparent = ANY (relations)
                AND has_table_privilege(inhparent, 'SELECT')
        );
        lock_statement := format('LOCK TABLE %s IN ACCESS SHARE MODE;', relation);
        BEGIN
            EXECUTE lock_statement;
            lock_statements := lock_statements || lock_statement;
        EXCEPTION WHEN insufficient_privilege THEN
            NULL;  -- The role has only column privileges, or reads the relation through a view.
        END;
    END LOOP;
    RETURN lock_statements;
END
$$

-- name: create_check_source_snapshot()
-- Fail if a table was reloaded after the snapshot, such as one that only a function reads.
CREATE OR REPLACE PROCEDURE sqlml._check_source_snapshot()
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    message TEXT;
BEGIN
    FOR message IN
        {{ render_engine_template('check_reloaded_tables') | indent(8) }}
    LOOP
        RAISE '%', message USING ERRCODE = 'serialization_failure';
    END LOOP;
END
$$

-- name: create_get_setting()
-- Return a setting's value or its digest, or '' if it is not set.
-- A custom setting is NULL in a new session, and '' once it has been reset.
CREATE OR REPLACE FUNCTION sqlml._get_setting(name TEXT, as_digest BOOLEAN) RETURNS TEXT
LANGUAGE sql STABLE
RETURN CASE
    WHEN as_digest AND current_setting(name, true) <> ''
    THEN encode(sha256(convert_to(name || '=' || current_setting(name), 'UTF8')), 'hex')
    ELSE coalesce(current_setting(name, true), '')
END

-- name: create_apply_source_settings()
-- Apply a version's recorded settings until the transaction ends, and return their names.
CREATE OR REPLACE FUNCTION sqlml._apply_source_settings(version_id BIGINT, row_security BOOLEAN)
RETURNS TEXT[]
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    setting RECORD;
BEGIN
    -- When row_security is off, a query fails if a policy applies to it.
    PERFORM set_config('row_security', CAST(row_security AS TEXT), true);
    FOR setting IN SELECT * FROM sqlml._source_settings WHERE run_id = version_id LOOP
        IF setting.kind = 'unresolved' THEN
            {{ raise_unresolved_error('setting', 'setting.model') | indent(12) }}
        END IF;
        CONTINUE WHEN setting.value = sqlml._get_setting(setting.name, setting.kind = 'digest');
        IF setting.name = 'session_authorization' THEN
            RAISE 'The source depends on session_user. Log in as the role that trained "%".',
                setting.model USING ERRCODE = 'object_not_in_prerequisite_state';
        ELSIF setting.kind = 'digest' THEN
            RAISE 'The source reads the setting %, which differs from when "%" was trained. %',
                setting.name, setting.model,
                'Give it that value in this session, or train the model again with '
                    || '--row-security (row_security=True), which stores the value.'
                USING ERRCODE = 'object_not_in_prerequisite_state';
        END IF;
        BEGIN
            PERFORM set_config(setting.name, setting.value, true);
        EXCEPTION WHEN invalid_parameter_value THEN
            -- Ignore a locale (lc_*) that is not installed, as after a restore to another server.
            IF NOT starts_with(setting.name, 'lc_') THEN
                RAISE;
            END IF;
        END;
    END LOOP;
    RETURN ARRAY(SELECT name FROM sqlml._source_settings WHERE run_id = version_id);
END
$$

-- name: create_list_source_code()
-- List the text of the queries, and of the views, policies and functions that they have used.
-- PostgreSQL does not track the functions that a function calls, so this follows their names.
-- `code` is in lower case, without comments, double quotes and casts to text.
CREATE OR REPLACE FUNCTION sqlml._list_source_code(queries TEXT[])
RETURNS TABLE (description TEXT, function_oid OID, code TEXT)
LANGUAGE sql
SET search_path = pg_catalog, pg_temp
SET jit = off
-- The planner overestimates the recursion's rows, and would allocate work_mem for its hash table.
SET work_mem = '256kB'
AS $$
    WITH RECURSIVE relations AS (
        SELECT oid, relkind FROM pg_class
        WHERE oid = ANY (ARRAY(SELECT sqlml._list_source_relations()))
    ),

    objects (description, function_oid, code) AS (
        SELECT 'the source query', CAST(NULL AS OID), unnest(queries) COLLATE "C"
        UNION
        SELECT 'the view ' || CAST(oid AS regclass), NULL, pg_get_viewdef(oid)
        FROM relations WHERE relkind = 'v'
        UNION
        SELECT 'a policy on ' || CAST(polrelid AS regclass), NULL, pg_get_expr(polqual, polrelid)
        FROM pg_policy JOIN relations ON relations.oid = polrelid
        WHERE polcmd IN ('r', '*') AND CAST(current_setting('row_security') AS BOOLEAN)
        UNION
        SELECT
            'the function ' || CAST(oid AS regprocedure), oid,
            coalesce(pg_get_function_sqlbody(oid), prosrc)
        FROM objects
        CROSS JOIN regexp_matches(
            code, $re$(?:"([^"]+)"|([^][\s"'(),.:;=<>|+*/-]+))\s*[(]$re$, 'g'
        ) AS called
        JOIN pg_proc ON proname = CAST(coalesce(called[1], lower(called[2])) AS name)
        WHERE pronamespace <> CAST('pg_catalog' AS regnamespace)
            AND (pronamespace, proname) <> (CAST('sqlml' AS regnamespace), '_read_lookup')
    )

    SELECT description, function_oid, regexp_replace(
        lower(translate(code, '"', '')),
        $re$('[^']*')|--[^\n]*|/[*](?:[^*]|[*]+[^*/])*[*]+/|::(?:text|character varying)\M$re$,
        $re$\1$re$, 'g'
    )
    FROM objects
$$

-- name: create_list_source_settings()
-- List the settings that the sources read. PostgreSQL cannot list a session's custom settings.
--
-- The argument of current_setting must be a string literal, or the enclosing function's first
-- parameter, with an optional literal prefix. Calls of that function then follow the same rule:
--     get_context(key) returns current_setting('app.' || key)
--     get_context('tenant') reads app.tenant
-- For any other argument, `name` describes the caller and unresolved_callee is the function.
{% set opening_quote = "(?:e?'+|[$](?:[a-z_]\\w*)?[$])" %}
{% set closing_quote = "(?:'+|[$](?:[a-z_]\\w*)?[$])" %}
CREATE OR REPLACE FUNCTION sqlml._list_source_settings(queries TEXT[])
RETURNS TABLE (name TEXT, unresolved_callee TEXT)
LANGUAGE sql
SET search_path = pg_catalog, pg_temp
SET jit = off
-- The planner overestimates the recursion's rows, and would allocate work_mem for its hash table.
SET work_mem = '256kB'
AS $$
    WITH RECURSIVE objects AS MATERIALIZED (
        SELECT
            description, code, function_name,
            -- parameter_names lists the aliases of parameter $1, or is NULL if the code assigns to
            -- $1.
            CASE WHEN code !~ format(
                $re$(?<!\w)(%1$s|[$]1)(\s+\w+)?\s*:?=|\minto\s+(strict\s+)?(%1$s|[$]1)(?!\w)$re$,
                {{ escape_regexp("coalesce(parameter, '$1')") }}
            ) THEN ARRAY['$1', parameter, function_name || '.' || parameter] END AS parameter_names
        FROM sqlml._list_source_code(queries)
        LEFT JOIN (
            SELECT
                oid,
                lower(proname) COLLATE "default" AS function_name,
                CASE WHEN coalesce(proargmodes[1], 'i') = 'i'
                    THEN nullif(lower(proargnames[1]), '') COLLATE "default"
                END AS parameter
            FROM pg_proc
        ) AS functions ON oid = function_oid
    ),

    -- setting_name is NULL if it is unresolved, and is only a prefix if forwarder is not NULL.
    calls (description, callee, setting_name, forwarder, depth) AS (
        SELECT '', '', '', 'current_setting', 0
        UNION
        SELECT
            objects.description,
            forwarder,
            CASE
                WHEN is_forwarded THEN setting_name || coalesce(argument[1], '')
                WHEN argument[2] = '' THEN setting_name || argument[1]
            END,
            CASE WHEN is_forwarded THEN function_name END,
            depth + 1
        FROM calls
        CROSS JOIN objects
        CROSS JOIN regexp_split_to_table(
            code, $re$(?<!\w)$re$ || {{ escape_regexp('forwarder') }} || $re$\s*[(]$re$
        ) WITH ORDINALITY AS fragments (after_call, fragment_index)
        -- Parse the first argument of the call into ARRAY[string literal, identifier].
        CROSS JOIN regexp_match(
            regexp_replace(after_call, $re$^\s*[(]([^()]*)[)]$re$, $re$\1$re$),
            $re$^\s*(?:{{ opening_quote }}([\w.]*){{ closing_quote }}\s*)?$re$
                || $re$(?:[|][|]\s*)?([$]\d+|[\w.]*)\s*[,)]$re$
        ) AS argument
        CROSS JOIN LATERAL (
            SELECT argument[2] = ANY (parameter_names) AND depth < {{ MAX_FORWARDING_DEPTH }}
        ) AS flags (is_forwarded)
        WHERE fragment_index > 1
    )

    SELECT setting_name, NULL FROM calls WHERE forwarder IS NULL AND setting_name <> ''
    UNION
    SELECT description, min(callee) FROM calls WHERE setting_name IS NULL GROUP BY description
    UNION
    SELECT shown[1], NULL
    FROM objects, regexp_matches(code, $re$\mshow\s+(\w+(?:[.]\w+)+)$re$, 'g') AS shown
    UNION
    SELECT 'session_authorization', NULL FROM objects WHERE code ~ $re$\msession_user\M$re$
$$

-- name: create_record_source_settings()
-- Record the new version's settings. Call it after the sources have been read.
-- applied_names is NULL unless the run is a retraining.
{% set job_names = get_job_settings('public') | map('lower') | list + OTHER_JOB_SETTINGS %}
CREATE OR REPLACE PROCEDURE sqlml._record_source_settings(new_run_id BIGINT, applied_names TEXT[])
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    builtin_names TEXT[] := {{ render_text_array(BUILTIN_SETTINGS) | indent }};
    job_names TEXT[] := {{ render_text_array(job_names) | indent }};
    stores_values BOOLEAN := current_setting('row_security');
    model_name TEXT;
    queries TEXT[];
    setting RECORD;
BEGIN
    SELECT model, ARRAY[source, validate_on] INTO model_name, queries
    FROM sqlml._versions JOIN sqlml._definitions USING (model, definition)
    WHERE version_id = new_run_id;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    INSERT INTO sqlml._source_settings (model, run_id, kind, name, value)
    SELECT model_name, new_run_id, 'setting', name, current_setting(name)
    FROM unnest(builtin_names) AS name
    WHERE current_setting(name, true) <> '';

    FOR setting IN
        SELECT kind, name, coalesce(
            unresolved_callee, sqlml._get_setting(name, kind = 'digest')
        ) AS value
        FROM sqlml._list_source_settings(queries)
        CROSS JOIN LATERAL (
            SELECT CASE
                WHEN unresolved_callee IS NOT NULL THEN 'unresolved'
                WHEN stores_values AND name <> 'session_authorization' THEN 'setting'
                ELSE 'digest'
            END
        ) AS kinds (kind)
        WHERE name <> ALL (builtin_names || job_names)
    LOOP
        IF applied_names IS NOT NULL AND setting.kind = 'unresolved' THEN
            {{ raise_unresolved_error('setting', 'model_name') | indent(12) }}
        ELSIF setting.name <> ALL (applied_names) AND setting.value <> '' THEN
            RAISE 'The source reads the setting %, and "%" has no record of its value. %',
                setting.name, model_name,
                'Train the model again, in a session with the right value.'
                USING ERRCODE = 'object_not_in_prerequisite_state';
        END IF;
        INSERT INTO sqlml._source_settings (model, run_id, kind, name, value)
        VALUES (model_name, new_run_id, setting.kind, setting.name, setting.value);
    END LOOP;
END
$$
