-- Classification: from scores to labels and probabilities.
--
--     prediction = the label with the greatest score, or the label that the threshold selects
--     P(label)   = exp(score - best) / sum over the labels of exp(score - best)
--
-- where best is the greatest score. A batch has a column for each label's score, and a table
-- function has a row for each.
{% from 'common/expansion.sql' import expand_columns, expand_label_sum, expand_labels, expand_sum %}
{% from 'common/classification/macros.sql' import get_label, render_best_label, round_probability %}
{# A probability below MIN_ROUNDED_PROBABILITY is not rounded, to keep its significant digits. #}
{% set MIN_ROUNDED_PROBABILITY = 0.0001 %}
{% set MIN_HOLDOUT_ROWS_FOR_DRIFT = 200 %}

-- name: evaluate_score_expressions(rows, expressions, carried) -> (..., score_*)
-- Compute each row's score for every label.
SELECT
    {{ carried }},
    {{ expand_columns(expressions, '<score> AS score_<output_id>', 'output_id') }}
FROM {{ rows }} AS all_rows
{{ optimization_barrier }}

-- name: select_best_labels(scores, labels, kept, label_type, gap_expressions, is_adjusted)
--     -> (..., prediction?, probability?, predicted_id?, score_gaps?, log_odds?)
-- Select each row's predicted label.
{#
    If `label_type` is set, the result has `prediction` and `probability`. Otherwise it has the
    columns that evaluate.sql reads.
#}
{# If `gap_expressions` is set, it contains the SQL that calibrates the weighted `scores`. #}
{% set argmax %}
CASE best {{ expand_labels(labels, 'WHEN score_<label_id> THEN <label_id>', ' ') }} END
{%- endset %}
{% set predicted_id = 'coalesce(decided_id, ' ~ argmax ~ ')' if is_adjusted else argmax %}
{% set total %}
{% if gap_expressions %}
{{ expand_sum(gap_expressions, exp('<score_gap>'), 'label_id') }}
{%- else %}
{{ expand_label_sum(labels, exp('score_<label_id> - best')) }}
{%- endif %}
{% endset %}
{% set probability %}
{% if is_adjusted %}
CASE decided_id
    WHEN 1 THEN {{ exp('score_1 - best') }}
    WHEN 2 THEN {{ exp('score_2 - best') }}
    ELSE 1
END / {{ total }}
{%- else %}
1 / {{ total }}
{%- endif %}
{% endset %}
SELECT
    {{ kept }}
    {% if label_type %}
    CAST({{ get_label(labels, predicted_id) }} AS {{ label_type }}) AS prediction,
    {{ round_probability(probability) }} AS probability
    {% else %}
    {{ predicted_id }} AS predicted_id,
    ARRAY[{{ expand_labels(labels, 'score_<label_id> - best') }}] AS score_gaps,
    {{ 'log_odds' if is_adjusted else 'score_2 - score_1 AS log_odds' }}
    {% endif %}
FROM (
    SELECT scores.*, greatest({{ expand_labels(labels, 'score_<label_id>') }}) AS best
    FROM {{ scores | indent }} AS scores
    {{ optimization_barrier }}
) AS with_best

-- name: render_label_expression(expressions, labels) -> expression
{{ render_best_label(labels, expressions) }}

-- name: rank_labels(scores, labels, version_id, details, only_first, is_calibrated, is_adjusted)
--     -> (label, probability, place, version, ...)
-- Rank the labels by their scores for one input row.
{# `sort_key` is a single value, so that DuckDB finds the first row without a full sort. #}
{# `weighted_score` sorts like the calibrated score, so NAME_predict needs no window function. #}
{% set sort_key %}
{% if is_adjusted %}
ROW(NOT is_decided, -score, softmax.label_id)
{%- else %}
ROW(-{{ 'weighted_score' if is_calibrated else 'score' }}, softmax.label_id)
{%- endif %}
{% endset %}
WITH with_best AS (
    SELECT scores.*, {{ 0 if is_calibrated else 'max(score) OVER ()' }} AS best
    FROM {{ scores | indent }} AS scores
),

softmax AS (
    SELECT *, {{ exp('score - best') }} / sum({{ exp('score - best') }}) OVER () AS p
    FROM with_best
)

SELECT
    labels.label,
    CASE
        WHEN p > {{ MIN_ROUNDED_PROBABILITY }} THEN {{ round_probability('p') }} ELSE p
    END AS probability,
    {{ 1 if only_first else 'row_number() OVER (ORDER BY ' ~ sort_key ~ ')' }} AS place,
    (SELECT version FROM sqlml._versions WHERE version_id = {{ version_id }}) AS version
    {%- for column in details %}, {{ column.name }}{% endfor +%}
{% if only_first %}
FROM (SELECT * FROM softmax ORDER BY {{ sort_key }} LIMIT 1) AS softmax
{% else %}
FROM softmax
{% endif %}
JOIN {{ labels }} AS labels ON labels.label_id = softmax.label_id

-- name: select_prediction_drift(predictions, labels, measurements, has_threshold, temperatures)
--     -> (feature, bin, start, is_unknown, trained, seen)
-- Count the predictions of each label in the holdout (`trained`) and in the source (`seen`).
-- If the holdout has fewer than MIN_HOLDOUT_ROWS_FOR_DRIFT rows, `trained` is the label's training
-- row count, unless a threshold or a positive prior_weight shifts the predicted frequencies.
{% set departs_from_prior %}
{% if has_threshold %}
true
{%- elif temperatures %}
EXISTS (SELECT 1 FROM {{ temperatures }} AS fit WHERE prior_weight > 0)
{%- else %}
false
{%- endif %}
{% endset %}
{% set confusions %}
(SELECT * FROM {{ measurements }} AS measured WHERE predicted IS NOT NULL)
{%- endset %}
SELECT
    '(prediction)' AS feature, label AS bin, {{ double('NULL') }} AS start, false AS is_unknown,
    trained, seen
FROM {{ labels }} AS labels
JOIN (
    SELECT
        label_id,
        CASE
            WHEN (SELECT sum(value) FROM {{ confusions }} AS confusions) >= CASE
                WHEN {{ departs_from_prior }} THEN 1 ELSE {{ MIN_HOLDOUT_ROWS_FOR_DRIFT }}
            END
            THEN (
                SELECT coalesce(sum(value), 0)
                FROM {{ confusions }} AS confusions
                WHERE predicted = labels.label
            )
            WHEN NOT {{ departs_from_prior }} THEN row_count
        END AS trained
    FROM {{ labels }} AS labels
) AS expected USING (label_id)
LEFT JOIN (
    SELECT predicted_id AS label_id, count(*) AS seen
    FROM {{ predictions | indent }} AS predictions
    GROUP BY predicted_id
) AS predicted USING (label_id)
