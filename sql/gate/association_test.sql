-- The association test: a permutation test of dependence between the target and the inputs.
--
-- The live version predicts n sampled rows of the new source. A rank statistic T measures how well
-- its predictions match the targets. Standardized over all permutations of the targets,
--     z = (T - E[T]) / sd(T),
-- it separates two hypotheses:
--     the targets are shuffled:    z ~ N(0, 1), even if the live version is overfitted
--     the relation is unchanged:   z ~ expected_z = the live version's correlation * sqrt(n)
-- The live version is at chance if z < critical_z, which is about expected_z / 2. The relation may
-- then have changed, so a trial version is trained on half of the sample. If it is at chance on
-- the other half too, the gate rejects the new version.
--
-- Steps:
-- 1. hash_rows, compute_fingerprints: store hashes of the inputs and targets with each version.
-- 2. compare_fingerprints: find the added and changed rows, and choose the rows to test.
-- 3. sample_rows: draw the sample, if needs_association_test.
--    remove_duplicates: count each input once.
-- 4. measure_label_association or measure_number_association: compute z for the live version, and
--    for the new one if needs_new_association.
-- 5. split_sample: train a trial version and repeat step 4 for it, if needs_trial_version.
-- 6. assess_associations: compare each z with its critical value. If the inputs have lost their
--    information, expected_z is 0 too, so list_lost_inputs detects that case.
-- Steps 1 and 2 are in fingerprints.sql, step 4 is in statistics.sql, and step 6 and the conditions
-- are in assessment.sql. This file draws the samples. decision.sql uses the result.
{% from 'common/macros.sql' import format_column_value %}
{% from 'common/features/hashing.sql' import hash_integer %}

{% set RANDOM_KEY_RANGE = 2.0 ** 32 %}

{# The inputs are treated as a key if distinct inputs / rows >= MIN_DISTINCT_SHARE. #}
{% set MIN_DISTINCT_SHARE = 0.5 %}

-- name: sample_rows(source, columns, target, predicts_labels, hashed_rows, overlap, sample_size,
--     version_id, live_version_id) -> (..., _sqlml_random_key)
-- Sample the rows to test: the added rows, or else all rows.
-- Rare labels are oversampled, which does not invalidate the permutation test.
{% set column_list = columns | map('quote') | join(', ') %}
SELECT {{ column_list }}, _sqlml_input_hash AS _sqlml_random_key
FROM (
    SELECT *
    FROM {{ hashed_rows }} AS hashed_rows
    WHERE (SELECT tested_rows FROM {{ overlap }}) = 'added'
        AND _sqlml_input_hash < (SELECT hash_limit FROM {{ overlap }})
        AND _sqlml_input_hash NOT IN (
            SELECT input_hash FROM sqlml._row_fingerprints WHERE version_id = {{ live_version_id }}
        )
    ORDER BY _sqlml_input_hash
    LIMIT {{ sample_size }}
) AS added_rows
UNION ALL
SELECT {{ column_list }}, _sqlml_random_key
FROM (
    SELECT {{ column_list }}, {{ hash_integer('row_number() OVER ()') }} AS _sqlml_random_key
    FROM {{ source }} AS source
    WHERE (SELECT tested_rows FROM {{ overlap }}) = 'all'
) AS all_rows
{% if predicts_labels %}
-- Stratify: each of K labels gets at least sample_size / (2 K) rows, or else all of its rows.
LEFT JOIN (
    SELECT label AS _sqlml_label, 2 * count(*) OVER () * row_count AS _sqlml_stratum_rows
    FROM sqlml._labels
    WHERE version_id = {{ version_id }}
) AS strata ON _sqlml_label = {{ format_column_value(quote(target.name), target) }}
{% endif %}
WHERE _sqlml_random_key < {{ literal(RANDOM_KEY_RANGE) }} * {{ sample_size }} / least(
    {{ '_sqlml_stratum_rows,' if predicts_labels }}
    (SELECT rows_used FROM sqlml._versions WHERE version_id = {{ version_id }})
)

-- name: remove_duplicates(sample, columns, inputs, live_version_id) -> (..., _sqlml_random_key)
-- Deduplicate the sample by its inputs, if the distinct fraction is at least MIN_DISTINCT_SHARE.
-- Duplicate rows inflate the variance of z, and leak between the trial version's training and test
-- sets. Low-cardinality inputs are not deduplicated, because they also repeat in independent rows.
WITH numbered AS (
    SELECT
        *,
        row_number() OVER (PARTITION BY {{ hash_row(inputs) }} ORDER BY _sqlml_random_key)
            AS _sqlml_occurrence
    FROM {{ sample }} AS sampled_rows
)

SELECT {{ columns | map('quote') | join(', ') }}, _sqlml_random_key
FROM numbered
WHERE _sqlml_occurrence = 1
    OR (SELECT count(*) FROM numbered WHERE _sqlml_occurrence = 1)
        < {{ MIN_DISTINCT_SHARE }} * least(
            (SELECT count(*) FROM numbered),
            (SELECT rows_used FROM sqlml._versions WHERE version_id = {{ live_version_id }})
        )

-- name: split_sample(sample, columns, target, predicts_labels, is_training) -> (...)
-- Select the training or the test half of the sample, stratified by label.
SELECT {{ columns | map('quote') | join(', ') }}
FROM (
    SELECT
        *,
        row_number() OVER (
            {% if predicts_labels %}
            PARTITION BY CAST({{ quote(target.name) }} AS TEXT)
            {% endif %}
            ORDER BY _sqlml_random_key
        ) AS _sqlml_index
    FROM {{ sample }} AS sampled_rows
) AS numbered
WHERE _sqlml_index % 2 = {{ 1 if is_training else 0 }}
