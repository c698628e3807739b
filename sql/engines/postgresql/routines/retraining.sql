-- Retraining without Python. The call hierarchy is:
--     retrain, retrain_all, retrain_scheduled
--         _retrain                    loops over the models, and raises their errors at the end
--             _attempt                records one run, and controls its transactions
--                 _open_sources       finds the tables to lock
--                 _begin_snapshot     locks them, in a new transaction
--                 _train              runs the model's stored code, through _call_procedure
{% from 'registry/macros.sql' import is_table_name %}

{% set JOB_LOCK_KEY = "pg_catalog.hashtext('sqlml job'), 0" %}
{% set BEGIN_SNAPSHOT = 'sqlml._begin_snapshot(INOUT failure TEXT, INOUT failure_code TEXT)' %}
{% set HELD_BACK_SQLSTATE = 'ML003' %}
{% set QUERY_CANCELED_SQLSTATE = '57014' %}

{# Returns statement_timeout as an INTERVAL, or NULL if the timeout is disabled. #}
{% macro get_statement_timeout() -%}
nullif(CAST(pg_catalog.current_setting('statement_timeout') AS INTERVAL), '0')
{%- endmacro %}

{% macro set_lock_timeout() -%}
PERFORM pg_catalog.set_config('lock_timeout', {{ get_job_settings(none)['lock_timeout'] }}, true)
{%- endmacro %}

{% macro catch_failure() -%}
EXCEPTION WHEN OTHERS OR query_canceled THEN
    failure := SQLERRM;
    failure_code := SQLSTATE;
{%- endmacro %}

{# Declare a routine SECURITY DEFINER, so it runs as the owner and cannot SET ROLE. #}
{% macro run_as_owner() -%}
LANGUAGE plpgsql SECURITY DEFINER
{%- for setting, value in get_job_settings('pg_catalog, pg_temp').items() +%}
SET {{ setting }} = {{ value }}
{%- endfor %}
{%- endmacro %}

-- name: create_apply_limits()
-- Apply the memory, workers and time_limit settings to this transaction, and return the deadline.
CREATE OR REPLACE FUNCTION sqlml._apply_limits(TEXT) RETURNS TIMESTAMPTZ
LANGUAGE plpgsql
AS $$
DECLARE
    limits RECORD;
BEGIN
    SELECT memory, workers, CAST(time_limit AS INTERVAL) AS time_limit INTO limits
    FROM sqlml._models WHERE model OPERATOR(pg_catalog.=) $1;
    IF limits.memory IS NOT NULL THEN
        PERFORM pg_catalog.set_config('work_mem', limits.memory, true);
    END IF;
    IF limits.workers IS NOT NULL THEN
        PERFORM pg_catalog.set_config(
            'max_parallel_workers_per_gather', CAST(limits.workers - 1 AS TEXT), true
        );
    END IF;
    IF limits.time_limit < CAST(pg_catalog.current_setting('lock_timeout') AS INTERVAL) THEN
        PERFORM pg_catalog.set_config(
            'lock_timeout', EXTRACT(epoch FROM limits.time_limit) || 's', true
        );
    END IF;
    RETURN pg_catalog.clock_timestamp() + limits.time_limit;
END
$$

-- name: create_check_deadline()
-- Fail if the deadline has passed.
-- A procedure cannot set its own statement_timeout, so it calls this between steps.
CREATE OR REPLACE FUNCTION sqlml._check_deadline(deadline TIMESTAMPTZ) RETURNS VOID
LANGUAGE plpgsql
AS $$
BEGIN
    IF pg_catalog.clock_timestamp() > deadline THEN
        RAISE 'The training ran past its time limit.'
            USING ERRCODE = 'configuration_limit_exceeded';
    END IF;
END
$$

-- name: create_call_procedure()
-- Run one job (train, serve or score) of a model's definition. `arguments` is SQL text.
-- The procedure is dropped before the commit, so other roles cannot read it and no dump has it.
CREATE OR REPLACE PROCEDURE sqlml._call_procedure(
    model_name TEXT, definition_number INTEGER, job_name TEXT, arguments TEXT
)
LANGUAGE plpgsql
AS $$
DECLARE
    procedure_name TEXT := pg_catalog.format(
        'sqlml._%s__%s_%s', model_name, job_name, pg_catalog.pg_backend_pid()
    );
    procedure_code TEXT;
BEGIN
    SELECT code INTO STRICT procedure_code
    FROM sqlml._procedures
    WHERE (model, definition, job) = (model_name, definition_number, job_name);
    EXECUTE pg_catalog.format('CREATE PROCEDURE %s%s', procedure_name, procedure_code);
    EXECUTE pg_catalog.format('CALL %s(%s)', procedure_name, arguments);
    -- Run an empty body first to free the cached plans, which DROP PROCEDURE does not release.
    EXECUTE pg_catalog.format(
        'CREATE OR REPLACE PROCEDURE %1$s(%2$s) LANGUAGE plpgsql AS ''BEGIN END''; CALL %1$s(%3$s)',
        procedure_name,
        pg_catalog.pg_get_function_arguments(pg_catalog.to_regproc(procedure_name)),
        arguments
    );
    EXECUTE pg_catalog.format('DROP PROCEDURE %s', procedure_name);
END
$$

-- name: create_open_sources()
-- Open a model's sources, and return the statements that lock their tables.
CREATE OR REPLACE FUNCTION sqlml._open_sources(model_name TEXT) RETURNS TEXT
{{ run_as_owner() }}
AS $$
DECLARE
    stored RECORD;
    relations TEXT[];
    relation TEXT;
BEGIN
    SELECT version_id, source, validate_on, search_path, cluster, job INTO STRICT stored
    FROM sqlml._current_versions
    JOIN sqlml._definitions USING (model, definition)
    LEFT JOIN (SELECT * FROM sqlml._procedures WHERE job = 'train') AS training_procedures
        USING (model, definition)
    WHERE model = model_name;
    IF stored.cluster IS NOT NULL THEN
        RAISE 'It trains on Spark, so it needs the command: sqlml retrain %', model_name;
    ELSIF stored.job IS NULL THEN
        RAISE 'Its source was missing when it was copied or migrated. %',
            'Train it here first, or retrain it with the command.';
    END IF;
    relations := ARRAY(
        SELECT CASE
            WHEN {{ is_table_name('source') }} THEN source
            ELSE E'(\n' || source || E'\n)'
        END
        FROM unnest(ARRAY[stored.source, stored.validate_on]) AS source
        WHERE source IS NOT NULL
    );

    PERFORM sqlml._apply_limits(model_name), sqlml._apply_source_settings(
        stored.version_id, model_name IN (SELECT model FROM sqlml._row_security_models)
    );
    PERFORM set_config('search_path', stored.search_path, true);
    FOREACH relation IN ARRAY relations LOOP
        EXECUTE pg_catalog.format('SELECT FROM %s AS source LIMIT 0', relation);
    END LOOP;
    RETURN pg_catalog.format(
        'SET LOCAL lock_timeout = %L; %s',
        pg_catalog.current_setting('lock_timeout'), sqlml._render_source_locks()
    );
END
$$

-- name: create_begin_snapshot()
-- Start a REPEATABLE READ transaction that has locked the sources, and has no snapshot yet.
-- EXECUTE would take the snapshot, so LOCK must be static SQL. sqlml._attempt replaces this
-- body for each run, and the new body's ROLLBACK restores it.
CREATE OR REPLACE PROCEDURE {{ BEGIN_SNAPSHOT }}
LANGUAGE plpgsql
AS 'BEGIN END'

-- name: create_train()
-- Train a new version under the current version's recorded settings.
CREATE OR REPLACE PROCEDURE sqlml._train(
    model_name TEXT, this_run BIGINT, incremental BOOLEAN, promote BOOLEAN,
    min_score DOUBLE PRECISION
)
{{ run_as_owner() }}
AS $$
DECLARE
    current RECORD;
    applied_names TEXT[];
BEGIN
    SELECT * INTO STRICT current FROM sqlml._current_versions WHERE model = model_name;
    applied_names := sqlml._apply_source_settings(
        current.version_id, model_name IN (SELECT model FROM sqlml._row_security_models)
    );
    CALL sqlml._call_procedure(
        model_name, current.definition, 'train',
        format('%s, %L, %L, %L', this_run, incremental IS TRUE, promote, min_score)
    );
    CALL sqlml._check_source_snapshot();
    CALL sqlml._record_source_settings(this_run, applied_names);
END
$$

-- name: create_attempt(row_security)
-- Retrain one model, and record the outcome in sqlml._runs instead of raising an error.
-- The procedure commits, so it cannot have a SET clause.
CREATE OR REPLACE PROCEDURE sqlml._attempt(
    model_name TEXT, incremental BOOLEAN, promote BOOLEAN, min_score DOUBLE PRECISION,
    INOUT this_run BIGINT DEFAULT NULL, INOUT failure_code TEXT DEFAULT NULL
)
LANGUAGE plpgsql
AS $$
DECLARE
    failure TEXT;
    begin_snapshot_body TEXT := $body$
        BEGIN
            ROLLBACK;
            SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
            BEGIN
                %s
            {{ catch_failure() | indent(12) }}
            END;
        END
    $body$;
BEGIN
    {{ set_lock_timeout() }};
    {{ render('registry/start_run', model='model_name') | indent }} INTO this_run;
    {{ render('registry/close_killed_runs', model='model_name') | indent }};
    COMMIT;

    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    BEGIN
        {{ set_lock_timeout() }};
        CALL sqlml._sync_privileges();
    {{ catch_failure() | indent }}
    END;
    COMMIT;

    IF failure IS NULL THEN
        BEGIN
            {{ set_lock_timeout() }};
            PERFORM sqlml._lock_model(model_name, this_run);
            EXECUTE pg_catalog.format(
                'CREATE OR REPLACE PROCEDURE %s LANGUAGE plpgsql AS %L',
                '{{ BEGIN_SNAPSHOT }}',
                pg_catalog.format(begin_snapshot_body, sqlml._open_sources(model_name))
            );
        {{ catch_failure() | indent(8) }}
        END;
    END IF;
    IF failure IS NULL THEN
        CALL sqlml._begin_snapshot(failure, failure_code);
    END IF;
    IF failure IS NULL THEN
        BEGIN
            PERFORM sqlml._lock_model(model_name, this_run);
            CALL sqlml._train(model_name, this_run, incremental, promote, min_score);
        {{ catch_failure() | indent(8) }}
        END;
    END IF;
    COMMIT;

    {{ set_lock_timeout() }};
    IF pg_catalog.strpos(failure, {{ literal(row_security.ERROR_TEXT) }}) > 0 THEN
        failure := failure || {{ literal(row_security.REMEDY) }};
    END IF;
    UPDATE sqlml._runs
    SET finished_at = pg_catalog.clock_timestamp(),
        status = CASE WHEN failure IS NULL THEN status ELSE 'failed' END,
        message = coalesce(failure, message)
    WHERE run_id = this_run;
    COMMIT;
END
$$

-- name: create_require_autocommit()
-- Fail if the caller has opened a transaction.
-- COMMIT and ROLLBACK fail in an EXCEPTION block. Their messages are equal only inside
-- the caller's transaction, for any value of lc_messages.
CREATE OR REPLACE PROCEDURE sqlml._require_autocommit()
LANGUAGE plpgsql
AS $$
DECLARE
    commit_error TEXT;
BEGIN
    BEGIN
        COMMIT;
    EXCEPTION WHEN invalid_transaction_termination THEN
        commit_error := SQLERRM;
    END;
    BEGIN
        ROLLBACK;
    EXCEPTION WHEN invalid_transaction_termination THEN
        IF SQLERRM = commit_error THEN
            RAISE 'Retraining commits its own work, so it cannot run inside a transaction. '
                'Send the CALL alone, in autocommit.'
                USING ERRCODE = 'invalid_transaction_termination';
        END IF;
    END;
END
$$

-- name: create_retrain_models()
-- Retrain each model. After the runs are committed, raise one error for those that failed or
-- that the gate rejected. With is_serialized, wait for the other scheduled jobs first.
CREATE OR REPLACE PROCEDURE sqlml._retrain(
    models TEXT[], incremental BOOLEAN, is_serialized BOOLEAN DEFAULT false
)
LANGUAGE plpgsql
AS $$
DECLARE
    model_name TEXT;
    this_run BIGINT;
    failure_code TEXT;
    error_code TEXT := '{{ HELD_BACK_SQLSTATE }}';
    error_messages TEXT[];
    skipped_message TEXT := 'It was not started, because the job was canceled or reached '
        || 'statement_timeout. Give each model its own CALL, as sqlml schedule does.';
BEGIN
    CALL sqlml._require_autocommit();
    IF is_serialized THEN
        SET LOCAL lock_timeout = 0;
        PERFORM pg_catalog.pg_advisory_lock({{ JOB_LOCK_KEY }});
        COMMIT;
    END IF;
    FOREACH model_name IN ARRAY models LOOP
        -- statement_timeout fires only once, so the remaining models would run without a timeout.
        IF failure_code = '{{ QUERY_CANCELED_SQLSTATE }}' THEN
            INSERT INTO sqlml._runs (model, finished_at, status, message)
            VALUES (model_name, pg_catalog.now(), 'failed', skipped_message)
            RETURNING run_id INTO this_run;
            COMMIT;
        ELSE
            failure_code := NULL;
            CALL sqlml._attempt(model_name, incremental, true, NULL, this_run, failure_code);
        END IF;
        error_code := coalesce(failure_code, error_code);
        error_messages := error_messages || ARRAY(
            SELECT CASE status
                WHEN 'failed' THEN pg_catalog.format('Retraining "%s" failed: %s', model, message)
                ELSE pg_catalog.format(
                    'Version %s of "%s" was held back: %s', version, model, message
                )
            END
            FROM sqlml._runs WHERE run_id = this_run AND status IN ('failed', 'held_back')
        );
    END LOOP;
    IF is_serialized THEN
        PERFORM pg_catalog.pg_advisory_unlock({{ JOB_LOCK_KEY }});
    END IF;
    IF pg_catalog.cardinality(error_messages) > 0 THEN
        RAISE '%', pg_catalog.array_to_string(error_messages, pg_catalog.chr(10))
            USING ERRCODE = error_code;
    END IF;
END
$$

-- name: create_retrain()
-- Retrain one model. The CALL must be a single statement in autocommit mode.
CREATE OR REPLACE PROCEDURE sqlml.retrain(model TEXT, incremental BOOLEAN DEFAULT false)
LANGUAGE plpgsql
AS $$
BEGIN
    PERFORM sqlml._require_model(model);
    CALL sqlml._retrain(ARRAY[model], incremental);
END
$$

-- name: create_list_scheduled_models()
-- List the scheduled models, least recently trained first.
CREATE OR REPLACE FUNCTION sqlml._list_scheduled_models() RETURNS SETOF TEXT
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    RETURN QUERY
    {{ render('registry/list_scheduled_models', timeout=get_statement_timeout()) | indent }};
END
$$

-- name: create_retrain_all()
-- Retrain all the scheduled models.
CREATE OR REPLACE PROCEDURE sqlml.retrain_all(incremental BOOLEAN DEFAULT false)
LANGUAGE plpgsql
AS $$
DECLARE
    models TEXT[] := ARRAY(SELECT sqlml._list_scheduled_models());
BEGIN
    CALL sqlml._retrain(models, incremental);
END
$$

-- name: create_retrain_scheduled()
-- Run a pg_cron job: retrain `model` if scheduled, or all models not in `excluded` if it is NULL.
-- An advisory lock serializes the jobs, unless statement_timeout is set, which includes lock waits.
CREATE OR REPLACE PROCEDURE sqlml.retrain_scheduled(
    model TEXT DEFAULT NULL, excluded TEXT[] DEFAULT '{}', incremental BOOLEAN DEFAULT false
)
LANGUAGE plpgsql
AS $$
DECLARE
    models TEXT[] := ARRAY(
        SELECT name FROM sqlml._list_scheduled_models() AS name
        WHERE name = coalesce(model, name) AND name <> ALL (excluded)
    );
    is_serialized BOOLEAN := {{ get_statement_timeout() }} IS NULL;
BEGIN
    CALL sqlml._retrain(models, incremental, is_serialized);
END
$$
