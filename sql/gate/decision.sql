-- The gate's decision: a retrained version is promoted unless a check returns a rejection reason.
--
-- Steps:
-- 1. create_validation_scores, select_overall_scores, check_validation_rows: measure the new and
--    the live version on the rows of validate_on, if the model has that setting.
-- 2. The association test, for a model with a target: see association_test.sql.
-- 3. list_row_reasons, list_label_reasons, list_association_reasons, list_score_reasons: compare
--    the two versions.
-- 4. combine_reasons, warn_if_test_inconclusive: build the run's message.
{% from 'common/baselines/comparison.sql' import format_score %}
{% from 'common/macros.sql' import format_name_list, normalize_stored_key %}
{% from 'gate/assessment.sql' import MIN_OVERWRITTEN_SHARE, compute_conservative_bound %}

{# The gate rejects a version if new row count / live row count is at most a MIN_*_SHARE ratio. #}
{% set MIN_ROW_SHARE = 0.8 %}
{% set MIN_ROW_SHARE_IF_SMALL = 0.55 %}
{% set MIN_FEATURE_ROW_SHARE = 0.1 %}
{% set MIN_LABEL_ROW_SHARE = 0.25 %}
{% set MIN_MINORITY_ROW_SHARE = 0.2 %}

{# Feature and minority label row counts are compared only if the live count >= MIN_LIVE_ROWS. #}
{% set MIN_LIVE_ROWS = 20 %}

{#
The critical value for a decrease in a label's row count is
MIN_CRITICAL_VALUE + RARE_LABEL_WEIGHT * ln(1 + sum(exp(-rows / RARE_LABEL_SCALE))),
summed over the rare labels. The second term is 0 if retained_share >= INTACT_SHARE.
#}
{% set MIN_CRITICAL_VALUE = 5 %}
{% set RARE_LABEL_WEIGHT = 1.6 %}
{% set RARE_LABEL_SCALE = 4 %}
{% set MAX_RARE_LABEL_ROWS = 100 %}
{% set INTACT_SHARE = 0.75 %}

{# LABEL_KINDS maps a kind of label to (plural noun, table, name column, row count column). #}
{% set LABEL_KINDS = {
    'label': ('labels', '_labels', 'label', 'row_count'),
    'group': ('groups', '_regressions', 'label', 'row_count'),
    'series': ('series', '_series', 'series', 'observations'),
} %}

{# If row_count < MIN_CERTAIN_ROWS, the rejection reason adds a small-sample caveat. #}
{% set MIN_CERTAIN_ROWS = 200 %}

{% set MIN_SCORE_DECREASE = 0.01 %}
{% set MIN_COMPARED_ROWS = 30 %}

{# If the live R^2's lower bound exceeds MIN_USEFUL_R2, a new R^2 <= 0 is rejected. #}
{% set MIN_USEFUL_R2 = 0.2 %}

-- name: create_validation_scores() -> (is_new, metric, value, lower, upper)
-- Create the table of scores on the validation rows.
SELECT true AS is_new, metric, value, lower, upper FROM sqlml._measurements WHERE false

-- name: select_overall_scores(measurements)
--     -> (measured_on, metric, label, predicted, threshold, value, lower, upper)
-- Select the overall metrics of a version on the validation rows.
SELECT
    CAST('validation' AS TEXT) AS measured_on,
    metric, label, predicted, threshold, value, lower, upper
FROM {{ measurements }} AS measurements
WHERE label IS NULL AND threshold IS NULL

-- name: check_validation_rows(validation, source_name) -> (message)
-- Check that the validation source has at least one usable row.
SELECT CASE
    WHEN count(*) = 0
    THEN {{ literal('There are no rows with a target and an input in ' ~ source_name ~ '.') }}
    ELSE {{ literal(
        'The users already have every item in ' ~ source_name ~ ', so nothing can be measured. '
        ~ 'Leave those rows out of the source.'
    ) }}
END AS message
FROM {{ validation }}
WHERE metric = 'rows'
HAVING coalesce(max(value), 0) = 0

-- name: list_row_reasons(version_id, live_version_id) -> (reason)
-- List the rejection reasons for a decrease in rows_used, or in a feature's non-NULL row count.
-- The threshold allows for Poisson noise: a count of n has a standard deviation of sqrt(n).
SELECT
    'The usable rows fell from ' || live.rows_used || ' to ' || candidate.rows_used || '.' AS reason
FROM sqlml._versions AS candidate, sqlml._versions AS live
WHERE candidate.version_id = {{ version_id }} AND live.version_id = {{ live_version_id }}
    AND candidate.rows_used <= greatest(
        {{ MIN_ROW_SHARE_IF_SMALL }} * live.rows_used,
        least({{ MIN_ROW_SHARE }} * live.rows_used, live.rows_used - 2 * sqrt(live.rows_used))
    )
UNION ALL
SELECT
    'The rows that have "' || candidate.feature || '" fell from ' || live.row_count
    || ' to ' || candidate.row_count || '.'
FROM sqlml._terms AS candidate
JOIN sqlml._terms AS live
    ON live.version_id = {{ live_version_id }} AND live.term = candidate.term
WHERE candidate.version_id = {{ version_id }} AND candidate.kind = 'number' AND candidate.power = 1
    AND live.row_count >= {{ MIN_LIVE_ROWS }}
    AND candidate.row_count <= {{ MIN_FEATURE_ROW_SHARE }} * live.row_count

-- name: list_label_reasons(label_column, retained_share, validation, version_id, live_version_id)
--     -> (reason)
-- List the labels, regression groups and forecast series that lost their rows or were renamed.
-- The square root of a count has a constant variance, so a loss is significant if
--     (sqrt(expected rows) - sqrt(new rows))^2 >= a critical value.
-- The critical value increases with the number of rare labels, which a sample can omit by chance.
WITH counts AS (
    SELECT
        kind, plural, name,
        coalesce(sum(row_count) FILTER (WHERE NOT is_new), 0) AS live_rows,
        coalesce(sum(row_count) FILTER (WHERE is_new), 0) AS new_rows
    FROM (
        {% for kind, (plural, table, name, row_count) in LABEL_KINDS.items() %}
        {{ 'UNION ALL' if not loop.first }}
        SELECT
            '{{ kind }}', '{{ plural }}',
            {{ as_text(normalize_stored_key(name, label_column) if label_column else name) }},
            {{ row_count }}, version_id = {{ version_id }}
        FROM sqlml.{{ table }}
        WHERE version_id IN ({{ version_id }}, {{ live_version_id }}) AND {{ name }} IS NOT NULL
        {% endfor %}
    ) AS stored (kind, plural, name, row_count, is_new)
    GROUP BY kind, plural, name
),

-- A label is renamed if a new name differs from it only in case or in surrounding spaces.
renamed AS (
    SELECT old.kind, old.name, variant.name AS new_name
    FROM counts AS old
    JOIN counts AS variant
        ON {{ lower_nfc('trim(variant.name)') }} = {{ lower_nfc('trim(old.name)') }}
    WHERE old.live_rows > 0 AND variant.live_rows = 0
        AND variant.new_rows >= {{ MIN_LABEL_ROW_SHARE }} * old.new_rows
),

expectations AS (
    SELECT
        *,
        live_rows * least(
            1, {{ double('sum(new_rows) OVER ()') }} / nullif(sum(live_rows) OVER (), 0)
        ) AS expected_rows,
        -- rare_count counts the rare labels, with weights that decay exponentially in live_rows.
        sum(CASE
            WHEN live_rows BETWEEN 1 AND {{ MAX_RARE_LABEL_ROWS }}
            THEN exp(-{{ double('live_rows') }} / {{ RARE_LABEL_SCALE }})
        END) OVER () AS rare_count
    FROM counts
)

{% set loss %}'"' || name || '" (' || live_rows || ' to ' || new_rows || ')'{% endset %}
{% set rename %}'"' || name || '" as "' || new_name || '"'{% endset %}
SELECT
    'Some ' || plural || ' have lost all or most of their rows: '
    || {{ format_name_list(loss, 'live_rows DESC, name') | indent }}
    || '.' AS reason
FROM expectations
WHERE new_rows <= {{ MIN_LABEL_ROW_SHARE }} * expected_rows
    AND name NOT IN (SELECT name FROM renamed)
    AND power(sqrt(expected_rows) - sqrt(new_rows), 2) >= {{ MIN_CRITICAL_VALUE }} + CASE
        WHEN {{ retained_share }} >= {{ INTACT_SHARE }} THEN 0
        ELSE {{ RARE_LABEL_WEIGHT }} * ln(1 + coalesce(rare_count, 0))
    END
GROUP BY plural
UNION ALL
SELECT
    'A ' || kind || ' has changed in case or whitespace: '
    || {{ format_name_list(rename, 'name, new_name') | indent }}
    || '.'
FROM renamed
GROUP BY kind
{% if not validation %}
UNION ALL
-- Test the minority labels' total row count too, because no single decrease may be significant.
SELECT
    'The rows without the most frequent label fell from ' || live_rows || ' to ' || new_rows || '.'
FROM (
    SELECT sum(live_rows) - max(live_rows) AS live_rows, sum(new_rows) - max(new_rows) AS new_rows
    FROM counts WHERE kind = 'label'
) AS minorities
WHERE live_rows >= {{ MIN_LIVE_ROWS }} AND new_rows <= {{ MIN_MINORITY_ROW_SHARE }} * live_rows
{% endif %}

-- name: list_association_reasons(assessment, target_name, score_metric, version_id) -> (reason)
-- List the reasons from the association test: lost inputs, or a corrupted target.
{% set quoted_target = literal('"' ~ target_name ~ '"') %}
SELECT
    'The target ' || {{ quoted_target }}
    || ' no longer depends on the inputs, as if it had been shuffled: on '
    || row_count || CASE WHEN tested_rows = 'added' THEN ' added' ELSE '' END
    || ' rows, the live version matches it no better than chance'
    || CASE
        WHEN tested_rows = 'all' AND live_score IS NOT NULL
        THEN ' ({{ score_metric }} ' || {{ format_score('live_score') }} || ')' ELSE ''
    END
    || ', and the new version has found no other relation.'
    || CASE
        WHEN row_count < {{ MIN_CERTAIN_ROWS }} AND NOT is_permuted
        THEN ' There are too few rows to be sure: promote the version if they are right.' ELSE ''
    END AS reason
FROM {{ assessment }} AS assessment
WHERE is_at_chance AND NOT has_new_skill AND NOT is_overwritten AND has_collapsed IS NOT TRUE
    AND NOT has_lost_inputs
UNION ALL
SELECT
    'The target ' || {{ quoted_target }} || ' no longer depends on the inputs: an input is now '
    || 'constant or missing, or has only values that the live version does not know.'
FROM {{ assessment }} AS assessment
WHERE has_lost_inputs AND NOT has_new_skill AND NOT is_overwritten AND has_collapsed IS NOT TRUE
UNION ALL
SELECT
    'The target ' || {{ quoted_target }} || ' was overwritten in about '
    || CAST(round(100 * changed_share) AS INTEGER)
    || '% of the rows that the live version learned from, and its {{ score_metric }} is now '
    || {{ format_score('live_score') }} || '. Promote the version if that was intended.'
FROM {{ assessment }} AS assessment
WHERE is_overwritten
UNION ALL
-- A constant target has no prediction error, so a score comparison cannot detect it.
SELECT 'Its target is the same in all the ' || CASE
    WHEN EXISTS (
        SELECT 1 FROM sqlml._measurements
        WHERE version_id = {{ version_id }} AND measured_on = 'holdout'
    ) THEN 'held-out' ELSE 'sampled'
END || ' rows.'
FROM {{ assessment }} AS assessment
WHERE has_collapsed

-- name: list_score_reasons(model, score_metric, min_score, validation, assessment, version_id,
--     live_version_id) -> (reason)
-- List the metrics that decreased significantly, or are below min_score.
{% set measured_on = 'on the validation rows' if validation else 'on held-out rows' %}
WITH scores AS (
    {% if validation %}
    SELECT * FROM {{ validation }}
    {% else %}
    SELECT version_id = {{ version_id }} AS is_new, metric, value, lower, upper
    FROM sqlml._measurements
    WHERE version_id IN ({{ version_id }}, {{ live_version_id }})
        AND measured_on = 'holdout' AND label IS NULL AND threshold IS NULL
    {% endif %}
),

majorities AS (
    SELECT
        version_id = {{ version_id }} AS is_new,
        {{ double('max(row_count)') }} / sum(row_count) AS majority_share
    FROM sqlml._labels
    WHERE version_id IN ({{ version_id }}, {{ live_version_id }})
    GROUP BY version_id
),

-- `skill` is 0 at the baseline and 1 with no errors, which adjusts for a change in class balance.
skills AS (
    SELECT
        scores.*,
        majority_share,
        CASE metric
            WHEN 'accuracy' THEN (value - majority_share) / nullif(1 - majority_share, 0)
            ELSE value
        END AS skill
    FROM scores LEFT JOIN majorities ON majorities.is_new = scores.is_new
    WHERE lower IS NOT NULL
)

SELECT
    'Its ' || candidate.metric || ' {{ measured_on }} fell from '
    || {{ format_score('live.value') }} || ' to ' || {{ format_score('candidate.value') }}
    || '.' AS reason
FROM skills AS candidate
JOIN skills AS live ON live.metric = candidate.metric AND candidate.is_new AND NOT live.is_new
-- The recommender's threshold is relative, because its metrics can be below MIN_SCORE_DECREASE.
WHERE live.value - candidate.value > CASE
        WHEN candidate.metric IN ('ndcg_at_10', 'recall_at_10')
        THEN least({{ MIN_SCORE_DECREASE }}, live.value / 10) ELSE {{ MIN_SCORE_DECREASE }}
    END
    AND (candidate.upper < live.lower OR CASE candidate.metric
        WHEN 'r2' THEN candidate.value <= 0 AND live.lower > {{ MIN_USEFUL_R2 }}
        {% if validation %}
        -- A decrease to majority_share is significant at two standard errors of the difference.
        WHEN 'accuracy' THEN candidate.majority_share BETWEEN candidate.lower AND live.lower
            AND power(live.value - candidate.value, 2)
                > power(live.value - live.lower, 2) + power(candidate.upper - candidate.value, 2)
        {% endif %}
    END)
    {% if assessment and not validation %}
    AND candidate.skill < live.skill
    AND (SELECT min(value) FROM scores WHERE metric = 'rows') >= {{ MIN_COMPARED_ROWS }}
    -- The holdouts differ, so covariate shift can lower the score. Ignore the decrease if the added
    -- rows passed the association test, or if live_score on the new rows is even lower.
    AND NOT EXISTS (
        SELECT 1
        FROM {{ assessment }} AS assessment, skills AS new_main, skills AS live_main
        WHERE new_main.is_new AND new_main.metric = '{{ score_metric }}'
            AND NOT live_main.is_new AND live_main.metric = '{{ score_metric }}'
            AND new_main.skill >= live_main.skill / 2
            AND (
                tested_rows = 'added' AND NOT is_at_chance
                OR tested_rows = 'all' AND changed_share < {{ MIN_OVERWRITTEN_SHARE }}
                    AND {{ compute_conservative_bound('new_main') }}
                        > live_score + 3 * {{ MIN_SCORE_DECREASE }}
            )
    )
    {% endif %}
{% if score_metric %}
UNION ALL
SELECT CASE
    WHEN value IS NULL THEN 'It has no score to compare with min_score: too few rows were held out.'
    ELSE 'Its {{ score_metric }} {{ measured_on }}, ' || {{ format_score('value') }}
        || ', is below min_score, ' || required_score || '.'
END
FROM (
    SELECT coalesce({{ double(min_score) }}, min_score) AS required_score
    FROM sqlml._models WHERE model = '{{ model }}'
) AS settings
LEFT JOIN scores ON is_new AND metric = '{{ score_metric }}'
WHERE required_score IS NOT NULL AND (value >= required_score) IS NOT TRUE
{% endif %}

-- name: combine_reasons(model, reason_queries, assessment, is_gated) -> (reason, warning)
-- Concatenate the rejection reasons. If `reason` is NULL, the new version is promoted.
WITH reasons (priority, reason) AS (
    SELECT 0, 'The model is pinned. Promote a version, or unpin it.'
    FROM sqlml._models WHERE model = '{{ model }}' AND is_pinned
    {% for query in reason_queries %}
    UNION ALL
    SELECT {{ loop.index }}, reason FROM {{ query | indent }} AS reasons
    {% endfor %}
)

SELECT
    string_agg(reason, ' ' ORDER BY priority, reason) AS reason,
    {% if assessment %}
    (
        SELECT 'There are too few rows, for a model of this strength, to tell whether the target '
            || 'still depends on the inputs. The gate could not rule out a shuffle.'
        FROM {{ assessment }} AS assessment
        WHERE is_inconclusive AND {{ is_gated }}
    ) AS warning
    {% else %}
    CAST(NULL AS TEXT) AS warning
    {% endif %}
FROM reasons
WHERE {{ is_gated }}

-- name: warn_if_test_inconclusive(gate_result) -> (message)
-- Warn if the association test was inconclusive.
SELECT warning AS message FROM {{ gate_result }} WHERE reason IS NULL AND warning IS NOT NULL
