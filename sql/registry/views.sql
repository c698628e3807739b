-- The public views of models, versions and runs. Every other view reads sqlml.versions.
{% from 'registry/macros.sql' import is_table_name %}

{# Shows other roles `placeholder` instead of text that may hold a secret, such as an API key. #}
{% macro mask_text(text, is_public, placeholder) -%}
{% if has_roles -%}
CASE
    WHEN {{ text }} IS NULL OR {{ is_public }}
        OR has_table_privilege(CAST('sqlml._definitions' AS regclass), 'SELECT')
    THEN {{ text }}
    ELSE {{ literal(placeholder) }}
END
{%- else -%}
{{ text }}
{%- endif %}
{%- endmacro %}

{% macro mask_source(source) -%}
{{ mask_text(source, is_table_name(source), 'a query') | indent }}
{%- endmacro %}

-- name: versions() -> (...)
-- Every version of every model.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number: 1, 2, ...
    coalesce(
        versions.version_id = models.live_version_id, false
    ) AS is_live,  -- Whether predictions use this version.
    definitions.algorithm,  -- The algorithm's name on the command line.
    versions.trained_at,  -- When its training began.
    versions.rows_used,  -- The source rows that it learned from.
    versions.rows_skipped,  -- The source rows that it could not use, such as those with no label.
    {{ mask_source('definitions.source') }} AS source,  -- The table, view, query or file that it
    --    was trained from. Only the owner sees a query's text.
    definitions.options,  -- The algorithm's options, as JSON text.
    CASE WHEN runs.status = 'held_back' THEN runs.message
    END AS held_back,  -- Why it did not go live when it was trained.
    watermarks.highest AS watermark,  -- The highest value of the watermark column that it has read,
    --    as text.
    {{ mask_source('definitions.validate_on') }} AS validate_on,  -- The rows on which a retraining
    --    compares it with the live version.
    definitions.cluster,  -- The Spark cluster that it was trained on, if any.
    versions.version_id  -- The key of its rows in the tables behind these views.
FROM sqlml._versions AS versions
JOIN sqlml._models AS models ON models.model = versions.model
JOIN sqlml._definitions AS definitions
    ON definitions.model = versions.model AND definitions.definition = versions.definition
LEFT JOIN sqlml._runs AS runs ON runs.run_id = versions.version_id
LEFT JOIN sqlml._watermarks AS watermarks ON watermarks.version_id = versions.version_id
WHERE {{ render_engine_template('may_inspect_model', model='versions.model') }}

-- name: runs() -> (...)
-- Every training run, with its status.
{% set message = mask_text(
    'runs.message', "runs.status <> 'failed'", "Only the model's owner can read the error."
) %}
SELECT
    runs.model,  -- The model's name.
    runs.run_id,  -- Rises with each attempt.
    runs.started_at,  -- When the attempt began.
    runs.finished_at,  -- When it ended, or for a killed one, when a later attempt found it.
    CASE
        WHEN runs.status = 'running' AND {{ render_engine_template('is_run_killed') | indent(8) }}
        THEN 'killed'
        ELSE runs.status
    END AS status,  -- running, succeeded, held_back, unchanged (no new rows), failed or killed.
    {{ message | indent }} AS message,  -- Why it failed, was held back, or could not be
    --    incremental. An error may quote the source, so only the owner sees it.
    runs.version  -- The version that it made.
FROM sqlml._runs AS runs
WHERE {{ render_engine_template('may_inspect_model', model='runs.model') }}

-- name: models() -> (...)
-- Every model that has a live version.
SELECT
    model,  -- The model's name.
    algorithm,  -- The algorithm's name on the command line.
    version,  -- The live version's number.
    trained_at,  -- When its training began.
    rows_used,  -- The source rows that it learned from.
    rows_skipped,  -- The source rows that it could not use, such as those with no label.
    source,  -- The table, view, query or file that it was trained from.
    options  -- The algorithm's options, as JSON text.
FROM sqlml.versions
WHERE is_live

-- name: metrics() -> (...)
-- The metrics of every version, on rows that it was not fitted on.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    measured.measured_on,  -- Which rows: holdout, the share set aside during training, validation,
    --    those of validate_on, or out_of_bag, for a forest.
    measured.metric,  -- The metric's name, such as accuracy. The metric rows counts the rows.
    measured.value,  -- Its value.
    measured.lower,  -- For the scores that the gate compares, such as accuracy: two standard errors
    --    below it.
    measured.upper  -- Two standard errors above it.
FROM sqlml.versions AS versions
JOIN sqlml._measurements AS measured ON measured.version_id = versions.version_id
WHERE measured.label IS NULL AND measured.threshold IS NULL

-- name: status() -> (...)
-- The retraining status and settings of each model.
SELECT
    models.model,  -- The model's name.
    live.version,  -- The live version.
    greatest(live.trained_at, (
        SELECT max(started_at) FROM sqlml._runs WHERE model = models.model AND status = 'unchanged'
    )) AS fresh_at,  -- When the live version was trained, or last found to have no new rows.
    latest.started_at AS last_run_at,  -- When the last attempt began.
    latest.status AS last_run,  -- How it ended.
    latest.message,  -- Why.
    models.is_pinned,  -- Whether retraining must leave the live version as it is.
    models.scheduled,  -- Whether retraining all models includes this one.
    models.keep,  -- How many of the newest versions are kept.
    models.min_score,  -- The least score (accuracy, R squared, NDCG or skill) with which a
    --    retrained version goes live.
    models.time_limit,  -- How long a training may take.
    models.memory,  -- How much memory it may use.
    models.workers  -- How many workers or threads it may use.
FROM sqlml._models AS models
LEFT JOIN sqlml._versions AS live ON live.version_id = models.live_version_id
{# Order by finished_at: a run that found the model locked started after the lock's holder. #}
LEFT JOIN sqlml.runs AS latest ON latest.run_id = (
    SELECT run_id FROM sqlml._runs WHERE model = models.model
    ORDER BY coalesce(finished_at, started_at) DESC, run_id DESC LIMIT 1
)
WHERE {{ render_engine_template('may_inspect_model', model='models.model') }}
