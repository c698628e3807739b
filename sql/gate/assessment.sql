-- The critical values and the outcome of the association test, which association_test.sql defines.
-- `python -m benchmarks.gate` computes the error rates for these constants.

{# These critical z values have one-sided p-values of 3%, 1.4%, 0.3%, 0.1% and 0.02%. #}
{% set MIN_CRITICAL_Z = 1.9 %}
{% set SMALL_SAMPLE_CRITICAL_Z = 2.2 %}
{% set TRIAL_CRITICAL_Z = 2.75 %}
{% set CONCLUSIVE_Z = 3.1 %}
{% set MAX_CRITICAL_Z = 3.5 %}

{# LARGE_SAMPLE_CRITICAL_Z has a one-sided p-value of 3e-7, and is the maximum critical value. #}
{% set LARGE_SAMPLE_CRITICAL_Z = 5 %}

{# CRITICAL_CORRELATION is a quarter of the correlation of a weak model (accuracy 0.69). #}
{% set CRITICAL_CORRELATION = 0.11 %}

{# MIN_CRITICAL_Z is capped at MAX_CRITICAL_SHARE * expected_z, for low-accuracy models. #}
{% set MAX_CRITICAL_SHARE = 0.75 %}

{# The test requires MIN_ROWS rows, and expected_z >= STRONG_EXPECTED_Z below MIN_ROWS_IF_WEAK. #}
{% set MIN_ROWS = 30 %}
{% set MIN_ROWS_IF_WEAK = 80 %}
{% set STRONG_EXPECTED_Z = 4.5 %}
{% set MIN_ROWS_IF_COLLAPSED = 10 %}

{# Confidence intervals are unreliable for a holdout of fewer than MIN_HOLDOUT_ROWS rows. #}
{% set MIN_HOLDOUT_ROWS = 50 %}

{# The live version is extrapolating if its implied correlation > MAX_IMPLIED_CORRELATION. #}
{% set MAX_IMPLIED_CORRELATION = 1.5 %}

{# new_implied_z < SHUFFLED_IMPLIED_RATIO * live_implied_z is evidence of shuffled targets. #}
{% set SHUFFLED_IMPLIED_RATIO = 0.35 %}

{#
    Targets are partly overwritten if changed_share is within these bounds, and new_implied_z is
    below both OVERWRITTEN_IMPLIED_RATIO * live_implied_z and live_implied_z - MIN_IMPLIED_DECREASE.
#}
{% set MIN_OVERWRITTEN_SHARE = 0.1 %}
{% set MAX_OVERWRITTEN_SHARE = 0.9 %}
{% set OVERWRITTEN_IMPLIED_RATIO = 0.8 %}
{% set MIN_IMPLIED_DECREASE = 4 %}

{# Targets are relabeled if changed_share > MIN_RELABELED_SHARE and score < MAX_RELABELED_*. #}
{% set MIN_RELABELED_SHARE = 0.5 %}
{% set MAX_RELABELED_ACCURACY = 0.5 %}
{% set MAX_RELABELED_R2 = 0 %}

{# A feature counts as lost if the values that it no longer has covered at least the fraction
   MIN_LOST_SHARE of the live version's training rows. #}
{% set MIN_LOST_SHARE = 0.2 %}

{# A text input is lost if its in-vocabulary token rate is below MIN_KNOWN_WORD_SHARE. #}
{% set MIN_KNOWN_WORD_SHARE = 0.1 %}

{# Return `value` minus about four standard errors, for `row`, a row of sqlml._measurements. #}
{% macro compute_conservative_bound(row) -%}
(2 * {{ row }}.lower - {{ row }}.value)
{%- endmacro %}

-- name: needs_association_test(overlap, run, is_gated) -> (row)
-- Run the association test, unless tested_rows is 'none' or there is no live version.
SELECT 1
FROM {{ overlap }} AS overlap, {{ run }} AS run
WHERE tested_rows <> 'none' AND live_version_id IS NOT NULL AND {{ is_gated }}

-- name: needs_new_association(associations, overlap) -> (row)
-- Test the new version too, if z < LARGE_SAMPLE_CRITICAL_Z or changed_share > 0.
SELECT 1
FROM {{ associations }} AS associations, {{ overlap }} AS overlap
WHERE z < {{ LARGE_SAMPLE_CRITICAL_Z }} OR changed_share > 0

-- name: needs_trial_version(assessment) -> (row)
-- Train on half of the sample, to distinguish shuffled targets from concept drift.
SELECT 1
FROM {{ assessment }} AS assessment
WHERE is_at_chance AND NOT has_new_skill AND NOT is_overwritten AND has_collapsed IS NOT TRUE

-- name: list_lost_inputs(version_id, live_version_id) -> (feature_id)
-- List the inputs that became constant, NULL or out-of-vocabulary for the live version.
-- A numeric feature is lost if it has one histogram bin, and had two or more in the live version.
SELECT feature_id
FROM sqlml._bins
WHERE version_id IN ({{ version_id }}, {{ live_version_id }}) AND feature_id > 0
GROUP BY feature_id
HAVING count(*) FILTER (WHERE version_id = {{ version_id }}) = 1
    AND max(row_count) FILTER (WHERE version_id = {{ live_version_id }})
        <= (1 - {{ MIN_LOST_SHARE }})
            * sum(row_count) FILTER (WHERE version_id = {{ live_version_id }})
UNION ALL
-- A categorical feature counts as lost if it had two or more levels, and retains at most one.
SELECT live.feature_id
FROM sqlml._terms AS live
LEFT JOIN sqlml._terms AS candidate
    ON candidate.version_id = {{ version_id }} AND candidate.feature_id = live.feature_id
    AND candidate.level = live.level
WHERE live.version_id = {{ live_version_id }} AND live.level IS NOT NULL
GROUP BY live.feature_id
HAVING count(*) > 1 AND count(candidate.level) <= 1
    AND sum(live.row_count) FILTER (WHERE candidate.level IS NULL)
        >= {{ MIN_LOST_SHARE }} * sum(live.row_count)
UNION ALL
-- The text input is lost if its in-vocabulary token rate is below MIN_KNOWN_WORD_SHARE.
SELECT NULL
FROM sqlml._lexicon AS candidate
LEFT JOIN sqlml._lexicon AS live
    ON live.version_id = {{ live_version_id }} AND live.word = candidate.word
WHERE candidate.version_id = {{ version_id }}
HAVING sum(CASE WHEN live.word IS NULL THEN 0 ELSE candidate.occurrences END)
    < {{ MIN_KNOWN_WORD_SHARE }} * sum(candidate.occurrences)

-- name: assess_associations(associations, overlap, lost_inputs, predicts_labels, version_id,
--     live_version_id)
--     -> (tested_rows, retained_share, changed_share, is_permuted, row_count, live_score,
--     has_collapsed, has_lost_inputs, is_at_chance, has_new_skill, is_overwritten,
--     is_inconclusive)
-- Decide whether the target still depends on the inputs.
WITH holdouts AS (
    SELECT
        measured.*,
        max(value) FILTER (WHERE metric = 'rows') OVER (PARTITION BY version_id) AS holdout_rows
    FROM sqlml._measurements AS measured
    WHERE version_id IN ({{ version_id }}, {{ live_version_id }})
        AND measured_on = 'holdout' AND label IS NULL AND threshold IS NULL
),

-- The live version's correlation on its holdout bounds implied_z, which overfitting inflates.
live_strength AS (
    SELECT
        {% for bound in ('lower', 'upper') %}
        max(CASE metric
            WHEN 'auc' THEN ({{ bound }} - 0.5) * sqrt({{ double(3) }})
            WHEN 'r2' THEN sqrt(greatest({{ bound }}, 0))
        END) AS {{ bound }}_correlation{{ ',' if loop.first }}
        {% endfor %}
    FROM holdouts
    WHERE version_id = {{ live_version_id }} AND holdout_rows >= {{ MIN_HOLDOUT_ROWS }}
),

evidence AS (
    SELECT
        overlap.*,
        live.row_count, live.effective_rows, live.degrees_of_freedom,
        live.z, live.score, live.has_collapsed,
        least(live.implied_z, sqrt(live.effective_rows * live.degrees_of_freedom))
            AS live_implied_z,
        candidate.implied_z AS new_implied_z,
        trial.z AS trial_z,
        trial.effective_rows AS trial_rows,
        -- Added rows can be outside the training range, where the holdout metrics do not apply.
        tested_rows = 'added' AND live.implied_z
            > {{ MAX_IMPLIED_CORRELATION }} * sqrt(live.effective_rows * live.degrees_of_freedom)
            AS is_extrapolating,
        CASE WHEN tested_rows = 'all' THEN lower_correlation END AS lower_correlation,
        upper_correlation
    FROM {{ overlap }} AS overlap
    CROSS JOIN live_strength
    LEFT JOIN {{ associations }} AS live ON live.role = 'live'
    LEFT JOIN {{ associations }} AS candidate ON candidate.role = 'new'
    LEFT JOIN {{ associations }} AS trial ON trial.role = 'trial'
),

expectations AS (
    SELECT
        *,
        least(
            greatest(live_implied_z, lower_correlation * sqrt(effective_rows)),
            upper_correlation * sqrt(effective_rows * degrees_of_freedom)
        ) AS expected_z,
        -- min_expected_z increases with effective_rows, up to LARGE_SAMPLE_CRITICAL_Z.
        CASE
            WHEN effective_rows < {{ MIN_ROWS_IF_WEAK }} THEN {{ STRONG_EXPECTED_Z }}
            ELSE least(
                2 * {{ CRITICAL_CORRELATION }} * sqrt(effective_rows), {{ LARGE_SAMPLE_CRITICAL_Z }}
            )
        END AS min_expected_z
    FROM evidence
),

thresholds AS (
    SELECT
        *,
        NOT has_collapsed AND expected_z >= min_expected_z AND NOT is_extrapolating
            AND effective_rows >= {{ MIN_ROWS }} AS is_testable,
        CASE
            -- There is prior evidence of shuffled targets, so critical_z >= MAX_CRITICAL_Z.
            WHEN is_permuted OR new_implied_z < {{ SHUFFLED_IMPLIED_RATIO }} * live_implied_z
            THEN greatest(
                {{ MAX_CRITICAL_Z }},
                least(
                    {{ LARGE_SAMPLE_CRITICAL_Z }},
                    expected_z / 2,
                    {{ CRITICAL_CORRELATION }} * sqrt(effective_rows * degrees_of_freedom)
                )
            )
            -- critical_z is expected_z / 2, clamped because expected_z may be inflated.
            ELSE greatest(
                least({{ MIN_CRITICAL_Z }}, {{ MAX_CRITICAL_SHARE }} * expected_z),
                least(
                    {{ MAX_CRITICAL_Z }},
                    expected_z / 2,
                    greatest(
                        {{ SMALL_SAMPLE_CRITICAL_Z }},
                        {{ CRITICAL_CORRELATION }} * sqrt(effective_rows * degrees_of_freedom)
                    )
                )
            )
        END AS critical_z,
        -- trial_critical_z increases with trial_rows, so that the false acceptance rate decreases.
        -- It requires min(live correlation / 2, 2 * CRITICAL_CORRELATION).
        greatest(
            {{ TRIAL_CRITICAL_Z }},
            least(
                {{ LARGE_SAMPLE_CRITICAL_Z }},
                expected_z / 2 * sqrt(trial_rows / nullif(effective_rows, 0)),
                2 * {{ CRITICAL_CORRELATION }} * sqrt(trial_rows)
            )
        ) AS trial_critical_z,
        -- Lost inputs lower expected_z too, so derive the critical value from
        -- CRITICAL_CORRELATION instead.
        -- z is NULL if the live version predicts none of the rows.
        tested_rows = 'all' AND EXISTS (SELECT 1 FROM {{ lost_inputs }} AS lost_inputs)
            AND coalesce(
                effective_rows >= {{ MIN_ROWS }} AND z < least(
                    {{ MAX_CRITICAL_Z }},
                    greatest(
                        {{ MIN_CRITICAL_Z }}, {{ CRITICAL_CORRELATION }} * sqrt(effective_rows)
                    )
                ),
                (SELECT rows_used FROM sqlml._versions WHERE version_id = {{ live_version_id }})
                    >= {{ MIN_ROWS }},
                false
            ) AS has_lost_inputs
    FROM expectations
),

-- If the new version beats chance out of sample, assume concept drift instead of shuffled targets.
outcomes AS (
    SELECT
        *,
        coalesce((is_testable OR is_permuted) AND z < critical_z, false) OR has_lost_inputs
            AS is_at_chance,
        coalesce(trial_z >= trial_critical_z, false) AS has_trial_skill,
        tested_rows = 'all' AND EXISTS (
            SELECT 1 FROM holdouts
            WHERE version_id = {{ version_id }} AND holdout_rows >= {{ MIN_HOLDOUT_ROWS }}
                AND {{ compute_conservative_bound('holdouts') }}
                    > CASE metric WHEN 'auc' THEN 0.5 WHEN 'r2' THEN 0 END
        ) AS has_holdout_skill
    FROM thresholds
)

SELECT
    tested_rows,
    retained_share,
    changed_share,
    is_permuted,
    CAST(row_count AS BIGINT) AS row_count,
    score AS live_score,
    has_collapsed AND tested_rows = 'all' AND row_count >= {{ MIN_ROWS_IF_COLLAPSED }}
        AS has_collapsed,
    has_lost_inputs,
    is_at_chance,
    has_trial_skill OR has_holdout_skill AS has_new_skill,
    coalesce(
        {{ literal(predicts_labels) }} AND changed_share > {{ MAX_OVERWRITTEN_SHARE }}
            AND z < critical_z
        -- A consistent relabeling does not lower new_implied_z, so test the live version's score.
        -- A change of the target's SQL type also changes every hash, but not that score.
        OR changed_share > {{ MIN_RELABELED_SHARE }}
            AND score < {{ MAX_RELABELED_ACCURACY if predicts_labels else MAX_RELABELED_R2 }}
            AND (z >= {{ CONCLUSIVE_Z }} AND NOT is_at_chance
                OR has_trial_skill OR has_holdout_skill)
        -- Label noise in a subset of the rows lowers new_implied_z relative to live_implied_z.
        OR changed_share BETWEEN {{ MIN_OVERWRITTEN_SHARE }} AND {{ MAX_OVERWRITTEN_SHARE }}
            AND (z >= critical_z OR has_trial_skill OR has_holdout_skill)
            AND new_implied_z < least(
                {{ OVERWRITTEN_IMPLIED_RATIO }} * live_implied_z,
                live_implied_z - {{ MIN_IMPLIED_DECREASE }}
            ),
        false
    ) AS is_overwritten,
    CASE
        WHEN is_at_chance THEN NOT has_holdout_skill AND trial_z < {{ CONCLUSIVE_Z }}
        ELSE (SELECT rows_used FROM sqlml._versions WHERE version_id = {{ version_id }})
            < {{ MIN_ROWS }} OR tested_rows = 'all' AND coalesce(
                z < {{ CONCLUSIVE_Z }} OR effective_rows < {{ MIN_ROWS }}, true
            )
    END AS is_inconclusive
FROM outcomes
