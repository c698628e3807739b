-- Promoting, copying and deleting versions.
{% from 'versions/macros.sql' import select_predecessor, promote_version, roll_back_to_version %}

-- name: promote_version(model, version_id)
-- Make the version live.
{{ promote_version(literal(model), version_id) }}

-- name: find_predecessor(model) -> (version_id)
-- Find the version that was live before the live one.
{{ select_predecessor(literal(model)) }}

-- name: roll_back(model, version_id)
-- Make the earlier version live, and pin the model.
{{ roll_back_to_version(literal(model), version_id) }}

-- name: describe_copied_version(run, metadata)
--     -> (model, version, definition, trained_at, rows_used, rows_skipped)
-- Build the copied version's row of sqlml._versions.
-- Its number is the maximum of its original number and the next number in this database.
SELECT
    model,
    greatest(version, {{ metadata.version }}) AS version,
    definition,
    CAST({{ literal(metadata.trained_at.isoformat()) }} AS TIMESTAMPTZ) AS trained_at,
    {{ metadata.rows_used }} AS rows_used,
    {{ metadata.rows_skipped }} AS rows_skipped
FROM {{ run }}

-- name: list_expired_versions(model, keep=none) -> (version_id)
-- List the versions to prune: all except the newest `keep`, the live one and its predecessor.
-- With keep = 1, also prune the predecessor, and an unpromoted version that precedes a run with
-- the status 'unchanged', because it contains rows that were deleted from the source.
{% set kept_count = keep or 'models.keep' %}
SELECT version_id
FROM (
    SELECT *, row_number() OVER (ORDER BY version DESC) AS recency_rank
    FROM sqlml._versions
    WHERE model = '{{ model }}'
) AS versions
JOIN sqlml._models AS models USING (model)
WHERE version_id IS DISTINCT FROM live_version_id AND CASE
    WHEN {{ kept_count }} > 1 THEN recency_rank > {{ kept_count }} AND version_id NOT IN (
        {{ select_predecessor(literal(model)) | indent(8) }}
    )
    ELSE recency_rank > 1 OR version_id < (
        SELECT max(run_id) FROM sqlml._runs WHERE model = '{{ model }}' AND status = 'unchanged'
    )
END

-- name: list_versioned_tables() -> (table_name)
-- List the internal tables that have a version_id column, excluding scratch and user tables.
SELECT table_name
FROM (
    {{ render_engine_template('list_schema_tables') | indent }}
) AS tables
WHERE is_versioned AND {{ regexp_matches('table_name', '^(_[a-z]+)+$') }}

-- name: delete_versions(versions)
-- Delete the versions' rows from every table.
{% call dynamic_sql() %}
SELECT string_agg(
    {{ render_pattern('DELETE FROM sqlml.<table_name> WHERE version_id IN (<ids>); ') }},
    '' ORDER BY table_name
)
FROM (
    {{ render('versions/list_versioned_tables') | indent }}
) AS tables, (
    SELECT coalesce(string_agg(CAST(version_id AS TEXT), ', '), 'NULL') AS ids
    FROM {{ versions | indent }} AS versions
) AS deleted
{% endcall %}

-- name: delete_unused_definitions(model)
-- Delete the settings, procedures and definitions that no version uses.
DELETE FROM sqlml._source_settings
WHERE model = '{{ model }}'
    AND run_id NOT IN (SELECT version_id FROM sqlml._versions WHERE model = '{{ model }}')
{%- for table in (['_definitions', '_procedures'] if has_procedures else ['_definitions']) %};
DELETE FROM sqlml.{{ table }}
WHERE model = '{{ model }}'
    AND definition NOT IN (SELECT definition FROM sqlml._versions WHERE model = '{{ model }}')
{%- endfor %}

-- name: erase_orphaned_values(model)
-- Erase deleted versions' values from run messages, inline constants and planner statistics.
-- A run's message can contain labels and values. Messages after the last successful run are kept.
UPDATE sqlml._runs
SET message = 'The message was erased.'
WHERE model = '{{ model }}' AND message IS NOT NULL AND status <> 'unchanged'
    AND run_id <= coalesce(
        (
            SELECT max(run_id)
            FROM sqlml._runs
            JOIN sqlml._models USING (model)
            WHERE model = '{{ model }}' AND (run_id = live_version_id OR status = 'unchanged')
        ),
        run_id
    )
{%- if has_procedures %};

-- Without an inline expression, `numbers` and `lookups` belong to a deleted version, so clear them.
UPDATE sqlml._models SET numbers = NULL, lookups = NULL
WHERE model = '{{ model }}' AND to_regclass('sqlml._{{ model }}__serving') IS NULL;

-- Refresh the planner's statistics, which contain sampled values of each column.
{% call dynamic_sql() %}
SELECT 'ANALYZE (SKIP_LOCKED) sqlml._models, sqlml._runs, '
    || string_agg('sqlml.' || table_name, ', ')
FROM (
    {{ render('versions/list_versioned_tables') | indent }}
) AS tables
{% endcall %}
{% endif %}
