-- The routines that lock a model and change its versions. Each runs in the caller's transaction.
{% from 'versions/macros.sql' import promote_version, roll_back_to_version, select_predecessor %}

{# Create a public procedure that runs the call block under the advisory lock of the model $1. #}
{% macro create_model_procedure(signature) -%}
CREATE OR REPLACE PROCEDURE sqlml.{{ signature }}
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET lock_timeout = {{ get_job_settings(none)['lock_timeout'] }}
AS $$
#variable_conflict use_column
DECLARE
    target_id BIGINT;
    target_definition INTEGER;
BEGIN
    PERFORM sqlml._require_model($1), sqlml._lock_model($1);
    CALL sqlml._sync_privileges();
    {{ caller() | indent }}
END
$$
{%- endmacro %}

{# Run `update` to make target_id the live version, then the `serve` procedure to install and
   health-check its functions. #}
{% macro switch_live_version(update) -%}
SELECT target.definition INTO target_definition
FROM sqlml._versions AS versions
JOIN sqlml._definitions AS target USING (model, definition)
JOIN sqlml._current_versions AS current USING (model)
JOIN sqlml._definitions AS serving
    ON serving.model = current.model AND serving.definition = current.definition
WHERE versions.version_id = target_id
    AND target.signature = serving.signature AND target.algorithm = serving.algorithm;
IF target_definition IS NULL THEN
    RAISE 'That version of "%" has other functions, which applications may be calling. '
        'Use the command, with --replace.', $1;
END IF;
{{ update }};
BEGIN
    CALL sqlml._call_procedure($1, target_definition, 'serve', CAST(target_id AS TEXT));
EXCEPTION WHEN raise_exception OR data_exception OR syntax_error_or_access_rule_violation THEN
    RAISE 'Version % of "%" no longer works, so it was not promoted. %',
        (SELECT version FROM sqlml._versions WHERE version_id = target_id), $1, SQLERRM;
END;
{%- endmacro %}

-- name: create_require_model()
-- Raise an error unless the model exists.
CREATE OR REPLACE FUNCTION sqlml._require_model(TEXT) RETURNS VOID
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM sqlml._models WHERE model = $1) THEN
        RAISE 'There is no model named "%". sqlml.status lists them.', $1
            USING ERRCODE = 'undefined_object';
    END IF;
END
$$

-- name: create_lock_model()
-- Take a model's advisory lock until the transaction ends, or fail without waiting.
-- The view sqlml.runs reads the second advisory lock to report that run_id is in progress.
CREATE OR REPLACE FUNCTION sqlml._lock_model(model TEXT, run_id BIGINT DEFAULT NULL) RETURNS VOID
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF NOT {{ render_engine_template('try_lock_model', model='model') | indent }} THEN
        RAISE 'Another session is changing the model "%". Try again when it has finished.', model
            USING ERRCODE = 'lock_not_available';
    END IF;
    PERFORM pg_try_advisory_xact_lock(hashtext('sqlml run'), CAST(run_id AS INTEGER));
END
$$

-- name: create_promote()
-- Make a stored version live, and unpin the model.
{% call create_model_procedure('promote(model TEXT, version INTEGER)') %}
SELECT version_id INTO target_id FROM sqlml._versions WHERE model = $1 AND version = $2;
IF target_id IS NULL THEN
    RAISE 'The model "%" has no version %. sqlml.versions lists them.', $1, $2
        USING ERRCODE = 'undefined_object';
END IF;
{{ switch_live_version(promote_version('$1', 'target_id')) }}
{% endcall %}

-- name: create_rollback()
-- Restore the previous live version, and pin the model.
{% call create_model_procedure('rollback(model TEXT)') %}
target_id := ({{ select_predecessor('$1') | indent }});
IF target_id IS NULL THEN
    RAISE 'The model "%" has no earlier live version to roll back to.', $1
        USING ERRCODE = 'undefined_object';
END IF;
{{ switch_live_version(roll_back_to_version('$1', 'target_id')) }}
{% endcall %}

-- name: create_pin()
-- Set is_pinned, which prevents retraining from promoting a new version.
{% call create_model_procedure('pin(model TEXT)') %}
UPDATE sqlml._models SET is_pinned = true WHERE model = $1;
{% endcall %}

-- name: create_unpin()
-- Clear is_pinned, which allows retraining to promote a new version.
{% call create_model_procedure('unpin(model TEXT)') %}
UPDATE sqlml._models SET is_pinned = false WHERE model = $1;
{% endcall %}

-- name: create_set_replica_identities()
-- Set REPLICA IDENTITY FULL on tables without a primary key, so DELETE works under a publication.
-- ALTER TABLE waits for every reader and blocks new readers, so lock_timeout is 250 ms. After a
-- timeout, the next migration or version deletion retries.
CREATE OR REPLACE PROCEDURE sqlml._set_replica_identities()
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
SET lock_timeout = '250ms'
AS $$
DECLARE
    statements TEXT := (
        SELECT string_agg(format('ALTER TABLE sqlml.%I REPLICA IDENTITY FULL', relname), '; ')
        FROM pg_class
        WHERE relnamespace = CAST('sqlml' AS regnamespace) AND starts_with(relname, '_')
            AND relkind = 'r' AND relpersistence = 'p' AND relreplident = 'd'
            AND pg_has_role(relowner, 'USAGE')
            AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)
    );
BEGIN
    IF statements IS NOT NULL THEN
        -- Lock sqlml._models first, in the same order as a prediction, to prevent a deadlock.
        LOCK TABLE sqlml._models;
        EXECUTE statements;
    END IF;
EXCEPTION WHEN lock_not_available THEN
    NULL;
END
$$
