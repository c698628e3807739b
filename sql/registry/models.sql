-- Queries on the registered models, and the statements that migrate and uninstall their schema.

{# A failed run counts as timed out if it lasted at least MIN_TIMEOUT_SHARE * statement_timeout. #}
{% set MIN_TIMEOUT_SHARE = 0.9 %}

-- name: insert_definition(model, number, values)
INSERT INTO sqlml._definitions (
    model, definition, algorithm, options, source, search_path, signature, validate_on, cluster
)
VALUES ('{{ model }}', {{ number }}{% for value in values %}, {{ literal(value) }}{% endfor %})

-- name: update_settings(model, values, row_security)
UPDATE sqlml._models
SET
    {% for column, value in values.items() %}
    {{ column }} = {{ literal(value) }}{{ ',' if not loop.last }}
    {% endfor %}
WHERE model = '{{ model }}';
{% if row_security %}
INSERT INTO sqlml._row_security_models VALUES ('{{ model }}') ON CONFLICT DO NOTHING
{% else %}
DELETE FROM sqlml._row_security_models WHERE model = '{{ model }}'
{% endif %}

-- name: list_models()
--     -> (model, algorithm, version, is_live, trained_at, rows_used, holdout_accuracy,
--     holdout_r2, baseline_accuracy)
-- List every model, with its live version, or else its newest.
SELECT
    versions.model,
    versions.algorithm,
    versions.version,
    versions.is_live,
    versions.trained_at,
    versions.rows_used,
    {% for metric in ('accuracy', 'r2') %}
    (
        SELECT value FROM sqlml.metrics
        WHERE model = versions.model AND version = versions.version
            AND measured_on = 'holdout' AND metric = '{{ metric }}'
    ) AS holdout_{{ metric }},
    {% endfor %}
    baselines.baseline_value AS baseline_accuracy
FROM sqlml._current_versions AS current
JOIN sqlml.versions AS versions ON versions.version_id = current.version_id
LEFT JOIN (
    {{ render('common/baselines/compare_scores', measurements='sqlml._measurements') | indent }}
) AS baselines
    ON baselines.version_id = versions.version_id
    AND baselines.measured_on = 'holdout' AND baselines.metric = 'accuracy'
ORDER BY versions.model

-- name: list_model_health(max_age_seconds)
--     -> (model, health, version, is_pinned, fresh_at, last_run_at, last_run, message)
-- List each model's health: the most severe state that applies to it.
SELECT
    model,
    CASE
        WHEN last_run IN ('failed', 'killed') THEN last_run
        WHEN version IS NULL THEN 'not_live'
        WHEN date_part('epoch', now()) - date_part('epoch', fresh_at)
            > {{ double(literal(max_age_seconds)) }} THEN 'stale'
        WHEN last_run = 'held_back' THEN last_run
        ELSE 'ok'
    END AS health,
    version, is_pinned, fresh_at, last_run_at, last_run, message
FROM sqlml.status
ORDER BY model

-- name: list_scheduled_models(timeout=none) -> (model)
-- List the scheduled models, least recently trained first, to prevent starvation after a timeout.
-- A run that promoted no version also affects the order, if it completed or reached `timeout`.
SELECT model
FROM sqlml._models AS models
JOIN sqlml._current_versions USING (model)
JOIN sqlml._versions AS versions USING (model, version_id)
WHERE scheduled
ORDER BY greatest(versions.trained_at, (
    SELECT max(started_at)
    FROM sqlml._runs AS runs
    WHERE runs.model = models.model AND (
        status IN ('held_back', 'unchanged')
        {% if timeout %}
        OR (
            status = 'failed'
            AND finished_at - started_at >= {{ MIN_TIMEOUT_SHARE }} * {{ timeout }}
        )
        {% endif %}
    )
)), model

-- name: hash_model_state() -> (state_hash)
-- Hash the definitions, live version ids and rule versions that the stored code depends on.
SELECT md5(coalesce(string_agg(
    concat_ws(
        ':', model, definition, md5(options || source),
        coalesce(live_version_id, 0), coalesce(rules_version, 0)
    ),
    ' ' ORDER BY model, definition
), '')) AS state_hash
FROM sqlml._models
JOIN sqlml._definitions USING (model)

-- name: check_model_state(expected_hash) -> (is_stale)
-- Fail if the models have changed since this script was printed.
{% from 'common/macros.sql' import format_error %}
{% set message = 'The models have changed. Print the script again with sqlml migrate --sql.' %}
SELECT CAST(CASE WHEN state_hash <> {{ literal(expected_hash) }}
    THEN {{ format_error(literal(message)) }}
END AS INTEGER) AS is_stale
FROM (
    {{ render('registry/hash_model_state') | indent }}
) AS models

-- name: drop_schema_objects(objects, tables)
{% for kind, name in objects %}
DROP {{ kind }} sqlml.{{ name }};
{% endfor %}
{% for table in tables %}
DROP TABLE sqlml.{{ quote(table) }};
{% endfor %}
DROP SEQUENCE sqlml._run_ids;
