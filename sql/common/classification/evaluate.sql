-- Classification: metrics, for the holdout and for `sqlml evaluate`.
--
-- Steps:
--   1. compare_predictions computes each row's probability, log loss and true label rank.
--   2. count_outcomes aggregates the rows to a confusion matrix for each probability threshold.
--   3. compute_label_metrics, compute_coverage and compute_overall_metrics read the counts.
--   4. compute_cumulative_counts, compute_curve_areas and select_curve give the ROC and
--      precision-recall curves of the positive label.
--   5. collect_measurements returns all metrics with the columns of sqlml._measurements.
{% from 'engines/' ~ engine ~ '/arrays.sql' import sum_elements %}
{% from 'common/classification/macros.sql' import
    apply_sigmoid, calibrate_log_odds, convert_log_odds, round_probability, select_positive_id %}
{% set THRESHOLDS = [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999] %}
{% set MACHINE_EPSILON = 2.0 ** -52 %}
{% set MAX_CURVE_STEPS = 200 %}

{# Compute the index of the ROC curve step that contains (`false_positives`, `true_positives`). #}
{% macro get_curve_step(true_positives, false_positives) -%}
floor({{ MAX_CURVE_STEPS // 2 }}
    * (({{ true_positives }}) / all_positives + ({{ false_positives }}) / all_negatives))
{%- endmacro %}

-- name: number_examples(examples) -> (row_id, ...)
-- Assign a row_id to each evaluation row.
SELECT row_number() OVER () AS row_id, examples.* FROM {{ examples }} AS examples

-- name: select_positive_label(labels, name) -> (positive_id, is_binary, positive)
-- Select the positive label: `name` if it is set, otherwise label 2 of a binary classifier.
SELECT
    positive_id,
    is_binary,
    (SELECT label FROM {{ labels }} AS labels WHERE label_id = positive_id) AS positive
FROM (
    SELECT {{ select_positive_id(labels, name) }} AS positive_id, count(*) = 2 AS is_binary
    FROM {{ labels }} AS labels
) AS resolved

-- name: compare_predictions(examples, predictions, labels, positive)
--     -> (actual, predicted_id, probability, loss, is_positive, evidence, actual_rank)
-- Compare each prediction with the true label, which may be absent from the training labels.
{% set positive_id %}(SELECT positive_id FROM {{ positive }}){% endset %}
{% set is_ranked_higher -%}
CASE WHEN cell > actual_gap OR cell = actual_gap AND place < actual_id THEN 1 ELSE 0 END
{%- endset %}
WITH compared AS (
    SELECT
        examples.label AS actual,
        actual.label_id AS actual_id,
        best.predicted_id,
        {{ sum_elements('score_gaps', exp('cell')) | indent(8) }} AS total,
        best.log_odds,
        best.score_gaps,
        best.score_gaps[actual.label_id] AS actual_gap
    FROM {{ examples }} AS examples
    {{ row_join }} {{ predictions }} AS best ON best.row_id = examples.row_id
    LEFT JOIN {{ labels }} AS actual ON actual.label = examples.label
    {{ optimization_barrier }}
)

SELECT
    actual,
    predicted_id,
    {{ round_probability(exp('score_gaps[predicted_id]') ~ ' / total') }} AS probability,
    -- The probability is clamped to MACHINE_EPSILON, so that `loss` is finite.
    least(ln(total) - actual_gap, -ln({{ literal(MACHINE_EPSILON) }})) AS loss,
    actual_id = {{ positive_id }} AS is_positive,
    -- `evidence` sorts the rows like the positive label's probability, but does not saturate.
    CASE
        WHEN (SELECT is_binary FROM {{ positive }})
        THEN {{ convert_log_odds(positive_id, 'log_odds') }}
        ELSE score_gaps[{{ positive_id }}] - ln(total)
    END AS evidence,
    CASE
        WHEN actual_id = predicted_id THEN 1
        WHEN actual_id IS NOT NULL THEN greatest(2, 1 + CAST(
            {{ sum_elements('score_gaps', is_ranked_higher) | indent(12) }} AS INTEGER
        ))
    END AS actual_rank
FROM compared
WHERE actual IS NOT NULL

-- name: count_outcomes(outcomes, labels)
--     -> (actual, predicted_id, min_probability, row_count, unknown_rows, correct_rows, top3_rows,
--     expected_correct_rows, loss, predicted)
-- Count the rows by true label, predicted label and probability bin (`min_probability`).
SELECT counts.*, labels.label AS predicted
FROM (
    SELECT /* summary */
        actual,
        predicted_id,
        CASE
            {% for threshold in THRESHOLDS | reverse %}
            WHEN probability >= {{ literal(threshold) }} THEN {{ literal(threshold) }}
            {% endfor %}
        END AS min_probability,
        {{ double('count(*)') }} AS row_count,
        {{ double('count(*) - count(actual_rank)') }} AS unknown_rows,
        {{ double('count(*) FILTER (WHERE actual_rank = 1)') }} AS correct_rows,
        {{ double('count(*) FILTER (WHERE actual_rank <= 3)') }} AS top3_rows,
        sum(probability) AS expected_correct_rows,
        sum(loss) AS loss
    FROM {{ outcomes }}
    GROUP BY 1, 2, 3
) AS counts
LEFT JOIN {{ labels }} AS labels ON labels.label_id = counts.predicted_id

-- name: compute_label_metrics(outcome_counts) -> (label, row_count, precision, recall, f1)
-- Compute precision, recall and F1 for each label that was true or predicted. 0 / 0 counts as 0.
WITH by_label AS (
    SELECT
        label,
        sum(actual_rows) AS actual_rows,
        sum(predicted_rows) AS predicted_rows,
        sum(correct_rows) AS correct_rows
    FROM (
        SELECT actual, row_count, 0, correct_rows FROM {{ outcome_counts }}
        UNION ALL
        SELECT predicted, 0, row_count, 0 FROM {{ outcome_counts }}
    ) AS margins (label, actual_rows, predicted_rows, correct_rows)
    GROUP BY label
)

SELECT
    label,
    actual_rows AS row_count,
    correct_rows / greatest(predicted_rows, 1) AS precision,
    correct_rows / greatest(actual_rows, 1) AS recall,
    2 * correct_rows / (actual_rows + predicted_rows) AS f1
FROM by_label

-- name: compute_coverage(outcome_counts) -> (threshold, coverage, accuracy)
-- Compute the coverage and the accuracy of the predictions at or above each probability threshold.
SELECT
    threshold,
    coalesce(sum(row_count) FILTER (WHERE min_probability >= threshold), 0) / sum(row_count)
        AS coverage,
    sum(correct_rows) FILTER (WHERE min_probability >= threshold)
        / sum(row_count) FILTER (WHERE min_probability >= threshold) AS accuracy
FROM {{ outcome_counts }}
CROSS JOIN unnest(ARRAY[
    {% for threshold in THRESHOLDS %}
    {{ literal(threshold) }}{{ ',' if not loop.last }}
    {% endfor %}
]) AS thresholds (threshold)
GROUP BY threshold

-- name: compute_cumulative_counts(outcomes)
--     -> (evidence, positives, negatives, true_positives, false_positives, all_positives,
--     all_negatives, point_count)
-- Count the positive and negative rows at or above each value of the ranking score `evidence`.
WITH points AS (
    SELECT
        evidence,
        {{ double('count(*) FILTER (WHERE is_positive)') }} AS positives,
        {{ double('count(*) FILTER (WHERE NOT is_positive)') }} AS negatives
    FROM {{ outcomes }}
    WHERE is_positive IS NOT NULL
    GROUP BY evidence
)

SELECT *
FROM (
    SELECT
        *,
        sum(positives) OVER descending AS true_positives,
        sum(negatives) OVER descending AS false_positives
    FROM points
    WINDOW descending AS (ORDER BY evidence DESC ROWS UNBOUNDED PRECEDING)
) AS cumulative
CROSS JOIN (
    SELECT sum(positives) AS all_positives, sum(negatives) AS all_negatives, count(*) AS point_count
    FROM points
) AS totals
WHERE all_positives > 0 AND all_negatives > 0

-- name: compute_curve_areas(roc_points) -> (auc, average_precision, harmonic_rows)
-- Compute the ROC AUC and the average precision.
-- The AUC is the probability that a positive row outscores a negative one, where ties count half.
SELECT /* summary */
    sum(negatives * (true_positives - positives / 2)) / (max(all_positives) * max(all_negatives))
        AS auc,
    sum(positives * true_positives / (true_positives + false_positives)) / max(all_positives)
        AS average_precision,
    2 / (1 / max(all_positives) + 1 / max(all_negatives)) AS harmonic_rows
FROM {{ roc_points }}

-- name: compute_overall_metrics(outcome_counts, label_metrics, positive) -> (metric, value)
-- Compute the aggregate metrics, such as accuracy, log loss and macro F1.
WITH by_row AS (
    SELECT
        sum(row_count) AS row_count,
        sum(unknown_rows) AS unknown_labels,
        sum(correct_rows) / sum(row_count) AS accuracy,
        sum(top3_rows) / sum(row_count) AS top3_accuracy,
        sum(loss) / sum(row_count) AS log_loss
    FROM {{ outcome_counts }}
),

by_label AS (
    SELECT
        avg(precision) AS precision,
        avg(recall) AS recall,
        avg(f1) AS f1,
        avg(recall) FILTER (WHERE row_count > 0) AS balanced_accuracy
    FROM {{ label_metrics }}
),

of_positive AS (
    SELECT precision, recall, f1
    FROM {{ label_metrics }}
    JOIN {{ positive }} AS positive ON label = positive.positive
),

-- For each of 10 probability bins, subtract the sum of probabilities from the correct count.
calibration_bins AS (
    SELECT sum(row_count) AS row_count, sum(correct_rows - expected_correct_rows) AS surplus
    FROM {{ outcome_counts }}
    GROUP BY least(min_probability, {{ literal(0.9) }})
)

SELECT 'rows' AS metric, row_count AS value FROM by_row WHERE row_count > 0
UNION ALL SELECT 'rows_with_unknown_label', unknown_labels FROM by_row WHERE unknown_labels > 0
UNION ALL SELECT 'accuracy', accuracy FROM by_row
UNION ALL SELECT 'top3_accuracy', top3_accuracy FROM by_row
UNION ALL SELECT 'log_loss', log_loss FROM by_row
UNION ALL SELECT 'macro_precision', precision FROM by_label
UNION ALL SELECT 'macro_recall', recall FROM by_label
UNION ALL SELECT 'macro_f1', f1 FROM by_label
UNION ALL SELECT 'balanced_accuracy', balanced_accuracy FROM by_label
UNION ALL SELECT 'precision', precision FROM of_positive
UNION ALL SELECT 'recall', recall FROM of_positive
UNION ALL SELECT 'f1', f1 FROM of_positive
UNION ALL SELECT 'calibration_error', sum(abs(surplus)) / sum(row_count) FROM calibration_bins

-- name: select_curve(roc_points, positive, segments)
--     -> (threshold, recall, false_positive_rate, precision)
-- Select the points of the ROC and precision-recall curves.
-- A curve with many points is downsampled to its endpoints and one point for each ROC step.
{% set log_odds %}
{% if segments %}
{% set calibrated = calibrate_log_odds(segments, convert_log_odds('positive_id', 'evidence')) %}
coalesce({{ convert_log_odds('positive_id', calibrated) }}, evidence)
{%- else %}
evidence
{%- endif %}
{% endset %}
WITH points AS MATERIALIZED (
    SELECT /* summary */ *
    FROM {{ roc_points }}
    WHERE point_count <= {{ MAX_CURVE_STEPS }}
        OR true_positives + false_positives = positives + negatives
        OR {{ get_curve_step('true_positives', 'false_positives') | indent(8) }}
            > {{ get_curve_step('true_positives - positives', 'false_positives - negatives') }}
)

SELECT
    threshold,
    max(true_positives / all_positives) AS recall,
    max(false_positives / all_negatives) AS false_positive_rate,
    max(true_positives) / max(true_positives + false_positives) AS precision
FROM (
    SELECT *, CASE
        WHEN is_binary THEN {{ apply_sigmoid(log_odds) | indent(8) }}
        ELSE {{ exp('evidence') }}
    END AS threshold
    FROM points CROSS JOIN {{ positive }} AS positive
) AS with_thresholds
GROUP BY threshold
UNION ALL
SELECT {{ double("'Infinity'") }}, 0, 0, NULL WHERE EXISTS (SELECT 1 FROM points)

-- name: collect_measurements(
--     outcome_counts, overall, areas, label_metrics, coverage, curve, positive, examples,
--     measured_on)
--     -> (metric, label, predicted, threshold, value, lower, upper, measured_on)
-- Collect the classification metrics.
-- `lower` and `upper` are the Wilson score interval at z = 2. For the AUC, the sample size is the
-- harmonic mean of the two class sizes.
SELECT
    measured.*,
    (value * n + 2 - 2 * sqrt(greatest(value * (1 - value), 0) * n + 1)) / (n + 4) AS lower,
    (value * n + 2 + 2 * sqrt(greatest(value * (1 - value), 0) * n + 1)) / (n + 4) AS upper,
    {{ literal(measured_on) }} AS measured_on
FROM (
    SELECT 'rows', actual, predicted, {{ double('NULL') }}, sum(row_count)
    FROM {{ outcome_counts }}
    GROUP BY actual, predicted
    UNION ALL SELECT metric, NULL, NULL, NULL, value FROM {{ overall | indent }} AS overall
    UNION ALL SELECT 'auc', NULL, NULL, NULL, auc FROM {{ areas }}
    UNION ALL SELECT 'average_precision', NULL, NULL, NULL, average_precision FROM {{ areas }}
    UNION ALL SELECT 'rows', label, NULL, NULL, row_count FROM {{ label_metrics }}
    UNION ALL SELECT 'precision', label, NULL, NULL, precision FROM {{ label_metrics }}
    UNION ALL SELECT 'recall', label, NULL, NULL, recall FROM {{ label_metrics }}
    UNION ALL SELECT 'f1', label, NULL, NULL, f1 FROM {{ label_metrics }}
    UNION ALL SELECT 'coverage', NULL, NULL, threshold, coverage FROM {{ coverage }}
    UNION ALL SELECT 'accuracy', NULL, NULL, threshold, accuracy FROM {{ coverage }}
    UNION ALL
    SELECT
        unnest(ARRAY['recall', 'false_positive_rate', 'precision']),
        positive.positive, NULL, threshold,
        unnest(ARRAY[recall, false_positive_rate, precision])
    FROM {{ curve | indent }} AS curve, {{ positive }} AS positive
    {% if measured_on != 'holdout' %}
    UNION ALL
    SELECT /* summary */ 'rows_skipped', NULL, NULL, NULL, count(*)
    FROM {{ examples }}
    WHERE label IS NULL
    {% endif %}
) AS measured (metric, label, predicted, threshold, value)
LEFT JOIN (
    SELECT 'accuracy' AS score, sum(row_count) AS n FROM {{ label_metrics }}
    UNION ALL SELECT 'auc', harmonic_rows FROM {{ areas }}
) AS sizes ON score = metric AND threshold IS NULL
WHERE value IS NOT NULL
