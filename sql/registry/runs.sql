-- The record of a run, and the rows of the version that it creates.
-- Steps: 1. start_run  2. close_killed_runs  3. describe_run  4. store_rows  5. finish_run
-- 6. close_run
-- Only steps 3 to 5 are in the training's transaction, so that a failure is recorded too.

-- name: start_run(model) -> (run_id)
-- Record the start of a run.
INSERT INTO sqlml._runs (model) VALUES ({{ model }}) RETURNING run_id

-- name: close_killed_runs(model)
-- Close the runs that were killed.
{#
A run that has not yet acquired its lock also appears killed. Holding the model lock ensures that
such a run has no snapshot yet, so this UPDATE cannot cause it a serialization failure.
#}
UPDATE sqlml._runs
SET
    status = 'killed',
    finished_at = now(),
    message = 'Its process or connection ended first. Nothing was changed.'
WHERE run_id IN (
    SELECT run_id FROM sqlml.runs
    WHERE model = {{ model }} AND status = 'killed' AND finished_at IS NULL
) AND {{ render_engine_template('try_lock_model', model=model) }}

-- name: describe_run(model, definition, run_id)
--     -> (version_id, model, version, definition, previous_version_id, live_version_id)
-- Number the new version.
SELECT
    CAST({{ run_id }} AS BIGINT) AS version_id,
    CAST('{{ model }}' AS TEXT) AS model,
    coalesce(max(version), 0) + 1 AS version,
    {{ definition }} AS definition,
    max(version_id) FILTER (WHERE definition = {{ definition }}) AS previous_version_id,
    (SELECT live_version_id FROM sqlml._models WHERE model = '{{ model }}') AS live_version_id
FROM sqlml._versions
WHERE model = '{{ model }}'

-- name: store_rows(run, table, columns, rows, key)
-- Store the {{ table[1:].split('_') | join(' ') }}.
INSERT INTO sqlml.{{ table }} (version_id, {{ columns }})
SELECT (SELECT version_id FROM {{ run }}), {{ columns }}
FROM {{ rows }} AS new_rows
{% if key %}
ORDER BY {{ key }}
{% endif %}

-- name: finish_run(run, status, message)
-- Record the run's status and message.
-- The run's status commits in the same transaction as the version, so they are consistent.
UPDATE sqlml._runs
SET
    finished_at = now(),
    version = (SELECT version FROM sqlml._versions WHERE version_id = run_id),
    status = {{ status }},
    message = {{ message }}
WHERE run_id = (SELECT version_id FROM {{ run }})

-- name: close_run(run_id, error)
-- Set finished_at, and record `error` unless the run has already committed another status.
UPDATE sqlml._runs
{% if error %}
SET finished_at = now(), status = 'failed', message = {{ literal(error) }}
WHERE run_id = {{ run_id }} AND status IN ('running', 'killed')
{% else %}
SET finished_at = now()
WHERE run_id = {{ run_id }}
{% endif %}
