-- Incremental retraining: choosing between all the rows, only the new ones, and none.
--
-- Each version stores its highest watermark, its row count, and the sum of its rows' hashes. A row
-- is new if its watermark is higher than the base version's. Adding only the new rows is valid if
-- the other rows have the stored count and checksum.
-- Steps: 1. summarize_source  2. choose_mode  3. warn_about_full_training
-- 4. has_mode  5. select_new_rows

{# The condition is NULL if the base version has no watermark of type `watermark_type`. #}
{% macro is_new_row(watermark, watermark_type, base_version_id) -%}
{{ quote(watermark) }} > (
    SELECT CAST(highest AS {% call dynamic_sql() %}SELECT {{ watermark_type }}{% endcall %})
    FROM sqlml._watermarks
    WHERE version_id = {{ base_version_id }} AND mark_type = {{ watermark_type }}
)
{%- endmacro %}

-- name: summarize_source(source, columns, watermark, watermark_type, base_version_id)
--     -> (highest, mark_type, row_count, checksum, new_row_count, old_checksum)
-- Compare the source with the rows that the live version read.
SELECT
    CAST(highest AS TEXT) AS highest, {{ watermark_type }} AS mark_type,
    row_count, checksum, new_row_count, old_checksum
FROM (
    SELECT /* summary */
        max(watermark) AS highest,
        count(*) AS row_count,
        CAST(coalesce(sum(hash), 0) AS TEXT) AS checksum,
        count(*) FILTER (WHERE is_new) AS new_row_count,
        CAST(coalesce(sum(hash) FILTER (WHERE is_new IS NOT TRUE), 0) AS TEXT) AS old_checksum
    FROM (
        SELECT
            {{ quote(watermark) }} AS watermark,
            {{ is_new_row(watermark, watermark_type, base_version_id) | indent(12) }} AS is_new,
            {{ hash_row(columns) }} AS hash
        FROM {{ source }} AS source
    ) AS hashed
) AS totals

-- name: choose_mode(source_summary, base_version_id, incremental, full_training_reason)
--     -> (mode, message)
-- Choose between training on all the rows, on the new ones, and on none.
{# `full_training_reason` is SQL for the reason why the algorithm needs all rows, or NULL. #}
SELECT
    CASE
        WHEN NOT {{ incremental }} OR reason IS NOT NULL THEN 'all'
        WHEN new_row_count > 0 THEN 'new'
        ELSE 'none'
    END AS mode,
    CASE
        WHEN NOT {{ incremental }} THEN NULL
        WHEN reason IS NOT NULL THEN 'Retrained in full, because ' || reason || '.'
        WHEN new_row_count = 0 THEN 'There are no new rows, so no version was made.'
    END AS message
FROM (
    SELECT
        new_row_count,
        CASE
            WHEN base.highest IS NULL THEN 'the live version has no watermark to start from'
            WHEN base.mark_type <> summary.mark_type THEN 'the type of the watermark has changed'
            WHEN summary.row_count - new_row_count > base.row_count
                THEN 'rows were added at or below the watermark'
            WHEN summary.row_count - new_row_count < base.row_count
                THEN 'older rows were deleted or given a newer watermark'
            WHEN old_checksum <> base.checksum THEN 'older rows have changed'
            WHEN new_row_count > 0 THEN {{ full_training_reason }}
        END AS reason
    FROM {{ source_summary }} AS summary
    LEFT JOIN sqlml._watermarks AS base ON base.version_id = {{ base_version_id }}
) AS compared

-- name: explain_missing_watermark(incremental) -> (message)
-- Explain why the training is not incremental.
{# Without a watermark, this statement replaces summarize_source and choose_mode. #}
SELECT CASE
    WHEN {{ incremental }} THEN 'Retrained in full, because the model has no watermark.'
END AS message

-- name: warn_about_full_training(training_mode) -> (message)
-- Report why the new rows cannot be added incrementally.
SELECT message FROM {{ training_mode }} WHERE message IS NOT NULL

-- name: has_mode(training_mode, mode) -> (row)
-- Train on {{ 'all the' if mode == 'all' else 'the new' }} rows.
SELECT 1 FROM {{ training_mode }} WHERE mode = '{{ mode }}'

-- name: select_new_rows(source, columns, watermark, watermark_type, base_version_id) -> (...)
-- Read the new rows.
SELECT {{ columns | map('quote') | join(', ') }}
FROM {{ source }} AS source
WHERE {{ is_new_row(watermark, watermark_type, base_version_id) }}
