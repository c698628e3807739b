-- Row fingerprints: steps 1 and 2 of the association test, which association_test.sql describes.
--
-- Each version stores the hashes of a deterministic sample of its rows. Comparing two versions'
-- hashes estimates the fractions of retained, added and changed rows, without the previous source.

{# INPUT_HASH_RANGE keeps a hash exact as a double. TARGET_HASH_RANGE prevents BIGINT overflow. #}
{% set INPUT_HASH_RANGE = 2 ** 52 %}
{% set TARGET_HASH_RANGE = 2 ** 32 %}

{# If retained_share >= MIN_RETAINED_SHARE, the source is treated as an update, not a resample. #}
{% set MIN_RETAINED_SHARE = 0.5 %}
{% set MIN_MATCHED_ROWS = 20 %}

{#
    The test is skipped if at most MAX_CHANGED_SHARE of the matched rows changed, at least
    MIN_MATCHED_SHARE of the rows match, and fewer than MIN_ADDED_ROWS rows were added.
#}
{% set MAX_CHANGED_SHARE = 0.02 %}
{% set MIN_MATCHED_SHARE = 0.8 %}
{% set MIN_ADDED_ROWS = 200 %}

{# is_permuted requires these minimum fractions of retained inputs and of changed targets. #}
{% set MIN_RETAINED_SHARE_IF_PERMUTED = 0.9 %}
{% set MIN_CHANGED_SHARE_IF_PERMUTED = 0.2 %}

-- name: is_small_version(version_id, max_rows) -> (row)
-- Fingerprint the rows, if rows_used is at most {{ max_rows }}.
SELECT 1 FROM sqlml._versions WHERE version_id = {{ version_id }} AND rows_used <= {{ max_rows }}

-- name: hash_rows(source, columns, inputs, target, target_value, max_rows)
--     -> (..., _sqlml_input_hash, _sqlml_target_hash)
-- Read the rows whose inputs have the lowest hashes.
-- Every run selects the same rows, regardless of their order in the source.
SELECT
    {% for column in columns %}
    {{ quote(column) }},
    {% endfor %}
    CAST(abs({{ hash_row(inputs) }} % {{ INPUT_HASH_RANGE }}) AS BIGINT) AS _sqlml_input_hash,
    CAST(abs({{ hash_row([target_value]) }} % {{ TARGET_HASH_RANGE }}) AS BIGINT)
        AS _sqlml_target_hash
FROM {{ source }} AS source
WHERE {{ quote(target.name) }} IS NOT NULL
ORDER BY _sqlml_input_hash
LIMIT {{ max_rows }}

-- name: compute_fingerprints(hashed_rows) -> (input_hash, row_count, target_checksum)
-- Count the rows that have the same inputs, and sum their targets' hashes.
SELECT /* summary */
    _sqlml_input_hash AS input_hash,
    count(*) AS row_count,
    CAST(sum(_sqlml_target_hash) AS BIGINT) AS target_checksum
FROM {{ hashed_rows }} AS hashed_rows
GROUP BY _sqlml_input_hash

-- name: compare_fingerprints(run, max_rows)
--     -> (hash_limit, retained_share, changed_share, is_permuted, tested_rows)
-- Compare the new version's rows with the live version's, and choose the rows to test.
-- If the live version has no fingerprints, retained_share is 0.
WITH fingerprints AS (
    SELECT stored.*, stored.version_id = run.version_id AS is_new
    FROM {{ run }} AS run
    JOIN sqlml._row_fingerprints AS stored
        ON stored.version_id IN (run.version_id, run.live_version_id)
),

-- A sample truncated at max_rows is complete only below its maximum input_hash (hash_limit).
hash_range AS (
    SELECT coalesce(min(max_hash), {{ INPUT_HASH_RANGE }}) AS hash_limit
    FROM (
        SELECT max(input_hash) AS max_hash FROM fingerprints
        GROUP BY version_id HAVING sum(row_count) >= {{ max_rows }}
    ) AS full_samples
),

paired AS (
    SELECT
        coalesce(sum(row_count) FILTER (WHERE NOT is_new), 0) AS live_rows,
        coalesce(sum(row_count) FILTER (WHERE is_new), 0) AS new_rows,
        sum(CASE WHEN is_new THEN target_checksum ELSE -target_checksum END) AS checksum_change
    FROM fingerprints, hash_range
    WHERE input_hash < hash_limit
    GROUP BY input_hash
),

totals AS (
    SELECT
        {% for name, condition in [
            ('new_total', 'true'),
            ('added_rows', 'live_rows = 0'),
            ('matched_rows', 'live_rows = new_rows'),
            ('changed_rows', 'live_rows = new_rows AND checksum_change <> 0'),
            ('unique_rows', 'live_rows = 1 AND new_rows = 1'),
            ('changed_unique_rows', 'live_rows = 1 AND new_rows = 1 AND checksum_change <> 0'),
        ] %}
        {{ double('coalesce(sum(new_rows) FILTER (WHERE ' ~ condition ~ '), 0)') }} AS {{ name }},
        {% endfor %}
        sum(live_rows) AS live_total,
        sum(checksum_change) FILTER (WHERE live_rows = new_rows) AS matched_checksum_change
    FROM paired
),

shares AS (
    SELECT
        *,
        coalesce(matched_rows / nullif(live_total, 0), 0) AS retained_share,
        changed_rows > {{ MAX_CHANGED_SHARE }} * matched_rows AS has_changes
    FROM totals
)

SELECT
    hash_limit,
    retained_share,
    -- changed_share is the fraction of changed targets among the rows with a unique input_hash.
    -- Low-cardinality inputs can match by chance, but then retained_share is low.
    CASE
        WHEN retained_share >= {{ MIN_RETAINED_SHARE }} AND unique_rows >= {{ MIN_MATCHED_ROWS }}
        THEN changed_unique_rows / unique_rows ELSE 0
    END AS changed_share,
    -- is_permuted is true if the same target values are now assigned to different input rows.
    retained_share >= {{ MIN_RETAINED_SHARE_IF_PERMUTED }}
        AND matched_rows >= {{ MIN_MATCHED_ROWS }}
        AND changed_rows >= {{ MIN_CHANGED_SHARE_IF_PERMUTED }} * matched_rows
        AND matched_checksum_change = 0 AS is_permuted,
    CASE
        WHEN retained_share < {{ MIN_RETAINED_SHARE }} OR has_changes THEN 'all'
        WHEN added_rows >= {{ MIN_ADDED_ROWS }} THEN 'added'
        WHEN matched_rows >= {{ MIN_MATCHED_SHARE }} * new_total THEN 'none'
        ELSE 'all'
    END AS tested_rows
FROM shares, hash_range
