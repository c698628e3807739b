-- The decision threshold, and the statements that apply it together with an isotonic calibration.
--
--     decision = label 2 if score_2 - score_1 > cut, where the cut corresponds to the threshold
--
-- The holdout is split into folds (`part`). Fit 0 uses every fold and is stored. Fit n excludes
-- fold n and adjusts that fold's scores, so the metrics are computed out of fold.
--
-- Steps:
--   1. assign_parts divides the holdout.
--   2. The statements of isotonic.sql calibrate the scores.
--   3. compute_cut_points converts the option `threshold`, or chooses the best threshold.
--   4. The remaining statements apply a fit: to a batch, to one row, and to score expressions.
{% from 'common/expansion.sql' import expand_columns, expand_labels %}
{% from 'common/macros.sql' import format_name_list %}
{% from 'common/classification/macros.sql' import
    apply_sigmoid, calibrate_log_odds, convert_log_odds, list_fits, select_positive_id %}

{#
    Calibrate `score`. The query must have the columns `best`, `scale`, `sharpness` and
    `calibrated_odds`.
#}
{% macro calibrate_score(score, label_id) -%}
coalesce(
    ({{ label_id }} - 1) * calibrated_odds,
    -sharpness * asinh((best - {{ score }}) / scale),
    {{ score }}
)
{%- endmacro %}

{#
    Return the predicted label_id, 1 or 2, or NULL if the column `cut` is NULL.
    shift_score_expressions must use the same arithmetic.
#}
{% macro decide_label(score_1, score_2) -%}
CASE WHEN {{ score_2 }} - cut > {{ score_1 }} THEN 2 WHEN cut IS NOT NULL THEN 1 END
{%- endmacro %}

-- name: check_decision_labels(labels, target, options) -> (message)
-- Validate the labels against the options `threshold` and `positive`.
{% set column = literal('The column "' ~ target ~ '"') %}
SELECT message
FROM (
    SELECT CASE
        {% if options.threshold is not none %}
        WHEN count(*) > 2
        THEN {{ column }} || ' has ' || count(*) || ' labels, and a threshold needs two.'
        {% endif %}
        {% if options.positive is not none %}
        WHEN NOT bool_or(label = {{ literal(options.positive) }})
        THEN {{ column }} || {{ literal(
            ' has no label "' ~ options.positive ~ '" to be the positive one. It has: '
        ) }} || {{ format_name_list('label', 'label_id') }} || '.'
        {% endif %}
    END AS message
    FROM {{ labels }} AS labels
) AS checked
WHERE message IS NOT NULL

-- name: warn_frequent_positive_label(labels) -> (message)
-- Warn if the default positive label has over MIN_FREQUENCY_RATIO times the other label's rows.
{% set MIN_FREQUENCY_RATIO = 1.5 %}
SELECT 'The threshold is for the probability of "' || label_2.label || '", the more frequent label.'
    || ' To make it that of "' || label_1.label || '", name that as positive.'
FROM {{ labels }} AS label_1, {{ labels }} AS label_2
WHERE label_1.label_id = 1 AND label_2.label_id = 2
    AND label_2.row_count > {{ MIN_FREQUENCY_RATIO }} * label_1.row_count

-- name: assign_parts(holdout_rows, scores, options, part_count)
--     -> (..., label_id, group_index, part)
-- Assign each held-out row to one of `part_count` folds.
-- Rows with equal row_fingerprint share a fold, unless the option `key` is unset and there are
-- fewer than 2 * part_count distinct fingerprints.
SELECT
    scores.*, numbered.label_id, group_index,
    CAST(1 + group_index % {{ part_count }} AS INTEGER) AS part
FROM (
    SELECT
        row_id,
        label_id,
        CASE
            WHEN {{ literal(options.key is none) }} AND (
                SELECT count(DISTINCT row_fingerprint) FROM {{ holdout_rows }}
            ) < {{ 2 * part_count }}
            THEN row_number() OVER (ORDER BY row_fingerprint, label_id)
            ELSE dense_rank() OVER (ORDER BY row_fingerprint)
        END AS group_index
    FROM {{ holdout_rows }}
) AS numbered
{{ row_join }} {{ scores }} AS scores ON scores.row_id = numbered.row_id

-- name: compute_cut_points(labels, options, part_count, evidence_counts, segments, scaling)
--     -> (fit, positive_id, threshold, is_chosen?, cut, scale, sharpness)
-- Compute each fit's `cut`: the uncalibrated log odds above which label 2 is predicted.
{% set threshold = literal(0.5 if options.threshold in (none, 'auto') else options.threshold) %}
{% set threshold_log_odds %}ln({{ threshold }} / (1 - {{ threshold }})){% endset %}
{% set is_chosen = options.threshold == 'auto' and evidence_counts %}
{# OBJECTIVES maps each threshold_metric to an expression with the same optimal cut point. #}
{% set OBJECTIVES = {
    'f1': '2 * true_positives / (true_positives + false_positives + positives)',
    'balanced_accuracy': 'true_positives * negatives - false_positives * positives',
    'accuracy': 'true_positives - false_positives',
} %}
{% set ROUNDING_TOLERANCE = literal(1e-10) %}
{% set MAX_SINH_ARGUMENT = 300 %}
WITH requested AS (
    SELECT
        fit,
        positive_id,
        CASE WHEN is_binary THEN {{ threshold }} END AS threshold,
        CASE
            WHEN is_binary THEN {{ convert_log_odds('positive_id', threshold_log_odds) }}
        END AS log_odds
    FROM (
        SELECT
            {{ select_positive_id(labels, options.positive) }} AS positive_id,
            count(*) = 2 AS is_binary
        FROM {{ labels }} AS labels
    ) AS resolved
    CROSS JOIN {{ list_fits(part_count) }}
)
{% if segments %}
-- `inverted` evaluates the inverse of the calibration function at the threshold.
, inverted AS (
    SELECT
        fit,
        sinh(least(greatest(
            max(least((log_odds - intercept) / slope, stop))
                FILTER (WHERE intercept + slope * start <= log_odds),
            {{ -MAX_SINH_ARGUMENT }}), {{ MAX_SINH_ARGUMENT }}
        )) AS cut
    FROM requested JOIN {{ segments }} AS segments USING (fit)
    GROUP BY fit
)
{% endif %}
{% if is_chosen %}
, candidates AS (
    SELECT
        fit,
        (evidence + next_evidence) / 2 AS evidence,
        CASE positive_id WHEN 2 THEN total_2 - cumulative_2 ELSE cumulative_1 END AS true_positives,
        CASE positive_id WHEN 2 THEN total_1 - cumulative_1 ELSE cumulative_2 END
            AS false_positives,
        CASE positive_id WHEN 2 THEN total_2 ELSE total_1 END AS positives,
        CASE positive_id WHEN 2 THEN total_1 ELSE total_2 END AS negatives
    FROM {{ evidence_counts }} JOIN requested USING (fit)
    WHERE next_evidence IS NOT NULL
)
, chosen AS (
    SELECT /* summary */ DISTINCT ON (fit) fit, sinh(evidence) AS cut
    FROM candidates
    ORDER BY fit, {{ OBJECTIVES[options.threshold_metric] }} DESC, abs(evidence), evidence
)
{% endif %}

SELECT
    requested.fit,
    positive_id,
    {% if is_chosen %}
    {% set chosen_log_odds %}
    {% if segments %}
    coalesce({{ calibrate_log_odds(segments, 'chosen.cut', 'requested.fit') }}, chosen.cut)
    {%- else %}chosen.cut{% endif %}
    {% endset %}
    CASE
        WHEN chosen.cut IS NULL THEN threshold
        ELSE {{ apply_sigmoid(convert_log_odds('positive_id', chosen_log_odds)) | indent(8) }}
    END AS threshold,
    chosen.cut IS NOT NULL AS is_chosen,
    {% else %}
    threshold,
    {% endif %}
    -- ROUNDING_TOLERANCE makes a probability that equals the threshold a positive prediction.
    coalesce({{ 'chosen.cut, ' if is_chosen }}{{ 'inverted.cut, ' if segments }}log_odds)
        - {{ convert_log_odds('positive_id', ROUNDING_TOLERANCE) }} AS cut,
    {{ 'scale' if scaling else double('NULL') }} AS scale,
    {{ 'sharpness' if scaling else double('NULL') }} AS sharpness
FROM requested
{% if segments %}
LEFT JOIN inverted ON inverted.fit = requested.fit
LEFT JOIN {{ scaling }} AS scaling ON scaling.fit = requested.fit
{% endif %}
{% if is_chosen %}
LEFT JOIN chosen ON chosen.fit = requested.fit
{% endif %}

-- name: select_decision_to_store(decisions, version_id, unless_rows) -> (...)
-- Select the decision rule of fit 0, unless the version already has a row in sqlml._decisions.
SELECT *
FROM {{ decisions }} AS decisions
WHERE fit = 0
    AND NOT EXISTS (SELECT 1 FROM sqlml._decisions WHERE version_id = {{ version_id }})
    {% if unless_rows %}
    AND NOT EXISTS (SELECT 1 FROM {{ unless_rows }})
    {% endif %}

-- name: report_decision(decisions, segments, labels, options) -> (message)
-- Report the chosen threshold, and warn if the holdout is too small to calibrate or tune on.
SELECT string_agg(message, ' ' ORDER BY message_index)
FROM (
    {% if options.is_isotonic %}
    SELECT 1, 'Too few rows were held out, or too few of one label, so the probabilities are not'
        || ' calibrated.'
    FROM {{ decisions }}
    WHERE fit = 0 AND sharpness IS NULL AND NOT EXISTS (SELECT 1 FROM {{ segments }} WHERE fit = 0)
    {% endif %}
    {% if options.threshold == 'auto' %}
    {{ 'UNION ALL' if options.is_isotonic }}
    SELECT 2, CASE
        WHEN is_chosen
        THEN 'It predicts "' || label || '" from a probability of '
            || CAST(threshold AS NUMERIC(5, 4)) || ' up.'
        ELSE 'The held-out rows are too few, or too alike, to choose a threshold, so it is 0.5.'
    END
    FROM {{ decisions }} JOIN {{ labels }} AS labels ON label_id = positive_id
    WHERE fit = 0
    {% endif %}
) AS messages (message_index, message)
HAVING count(*) > 0

-- name: adjust_batch_scores(scores, labels, decisions, segments, fit, options)
--     -> (row_id, log_odds, decided_id, score_*)
-- Calibrate each row's scores, and apply the decision threshold in binary classification.
WITH with_fit AS (
    SELECT
        scores.*,
        {% if options.is_isotonic %}
        greatest({{ expand_labels(labels, 'score_<label_id>') }}) AS best,
        asinh(score_2 - score_1) AS evidence,
        {% endif %}
        fit, cut, scale, sharpness
    FROM {{ scores | indent }} AS scores
    LEFT JOIN {{ decisions }} AS decisions ON decisions.fit = {{ fit }}
    {{ optimization_barrier }}
)

SELECT
    row_id,
    score_2 - score_1 AS log_odds,
    {{ decide_label('score_1', 'score_2') }} AS decided_id,
{% if options.is_isotonic %}
    {% call expand_labels(labels) %}
    {{ calibrate_score('score_<label_id>', '<label_id>') }} AS score_<label_id>
    {% endcall %}
FROM (
    SELECT *, CASE
        WHEN evidence IS NULL THEN evidence
        {% call expand_columns(segments, order_by='fit, start', separator=' ') %}
        WHEN fit = <fit> AND evidence < <stop:double>
        THEN <intercept:double> + <slope:double> * evidence
        {% endcall %}
    END AS calibrated_odds
    FROM with_fit
    {{ optimization_barrier }}
) AS with_odds
{% else %}
    {{ expand_labels(labels, 'score_<label_id>') }}
FROM with_fit
{% endif %}

-- name: adjust_row_scores(scores, decisions, segments, details)
--     -> (label_id, score, is_decided, ...)
-- Calibrate one row's scores, and apply the decision threshold in binary classification.
SELECT
    label_id,
    {{ calibrate_score('score', 'label_id') | indent }} AS score,
    coalesce(label_id = {{ decide_label('first_score', 'second_score') }}, false) AS is_decided
    {%- for column in details %}, {{ column.name }}{% endfor +%}
FROM (
    SELECT
        *,
        {{ calibrate_log_odds(segments, 'second_score - first_score') | indent(8) }}
            AS calibrated_odds
    FROM (
        SELECT
            scores.*,
            max(score) OVER () AS best,
            max(score) FILTER (WHERE label_id = 1) OVER () AS first_score,
            max(score) FILTER (WHERE label_id = 2) OVER () AS second_score
        FROM {{ scores | indent(8) }} AS scores
    ) AS compared
) AS with_odds
LEFT JOIN {{ decisions }} AS decisions ON true

-- name: reverse_explanation(explanation, ranking, columns) -> (..., place)
-- Negate the contributions if the decision threshold selected the label with the lower score.
{% set OPPOSITES = {
    'prediction': 'runner_up', 'runner_up': 'prediction', 'contribution': '0 - contribution'
} %}
SELECT
    {% for column in columns if column.name != 'place' %}
    {% if column.name in OPPOSITES %}
    CASE WHEN is_reversed THEN {{ OPPOSITES[column.name] }} ELSE {{ column.name }} END
        AS {{ column.name }},
    {% else %}
    {{ column.name }},
    {% endif %}
    {% endfor %}
    {# Words are sorted by signed contribution, and features by absolute contribution. #}
    row_number() OVER (ORDER BY
        {{ 'CASE WHEN is_reversed THEN contribution END,' if columns[0].name == 'word' }} place
    ) AS place
FROM (
    SELECT
        *,
        runner_up = (SELECT label FROM {{ ranking | indent(8) }} AS ranking WHERE place = 1)
            AS is_reversed
    FROM {{ explanation | indent }} AS explanation
) AS compared

-- name: shift_score_expressions(scores, decisions) -> (output_id, score)
-- Render each label's score as SQL text, with `cut` subtracted from the score of label 2.
SELECT
    output_id,
    CASE
        WHEN output_id = 2 AND cut IS NOT NULL
        THEN {{ render_pattern('(<score>) - <cut:double>') }}
        ELSE score
    END AS score
FROM {{ scores }} AS scores
LEFT JOIN {{ decisions }} AS decisions ON true
