-- The rank statistics of the association test, which association_test.sql describes.
--
-- Each measure_* statement returns one row of the table that create_associations creates.

{# A relative variation below TOLERANCE is treated as floating-point rounding error. #}
{% set TOLERANCE = '1e-9' %}

{# Return the Gini impurity, as an aggregate over labels: 1 - sum(relative frequency ^ 2). #}
{% macro compute_gini_impurity(row_count) -%}
(1 - sum(power({{ row_count }}, 2)) / nullif(power(sum({{ row_count }}), 2), 0))
{%- endmacro %}

{# Return the midrank of `number` among all rows: tied values get the mean of their ranks. #}
{% macro compute_midrank(number) -%}
(rank() OVER (ORDER BY {{ number }})
    + {{ double('count(*) OVER (PARTITION BY ' ~ number ~ ') - 1') }} / 2)
{%- endmacro %}

{# Clamp `number` to +/-1e70 and add 1e-70, so that its square neither overflows nor underflows. #}
{% macro clamp_magnitude(number) -%}
least(greatest({{ number }}, -1e70), 1e70) + 1e-70
{%- endmacro %}

-- name: create_associations()
--     -> (role, row_count, effective_rows, degrees_of_freedom, z, implied_z, score, has_collapsed)
-- Create the table of each version's association with the target.
SELECT
    CAST(NULL AS TEXT) AS role,  -- The scored version: 'live', 'new' or 'trial'.
    {{ double('NULL') }} AS row_count,
    {{ double('NULL') }} AS effective_rows,  -- row_count, adjusted for class imbalance
    {{ double('NULL') }} AS degrees_of_freedom,
    {{ double('NULL') }} AS z,
    {{ double('NULL') }} AS implied_z,  -- the expected z, if the predictions are calibrated
    {{ double('NULL') }} AS score,  -- Accuracy (classification) or R^2 (regression).
    false AS has_collapsed  -- whether a numeric target is constant
WHERE false

-- name: measure_label_association(role, examples, predictions, scored_version_id, version_id)
--     -> (role, row_count, effective_rows, degrees_of_freedom, z, implied_z, score, has_collapsed)
-- Test the association between a version's predicted labels and the actual ones.
-- A prediction's weight is the rank of its probability, and T sums the weights of the correct ones.
-- For label k, n_k counts its rows, and w_k and q_k sum the weights and squared weights of its
-- predictions. Over all permutations of the labels, exactly (Hoeffding, 1951):
--     E[T] = sum(w_k n_k) / n
--     Var[T] = (sum(q_k n_k) - sum(q_k n_k^2 + n_k w_k^2) / n + E[T]^2) / (n - 1)
WITH known_labels AS (
    SELECT label, {{ double('row_count') }} AS row_count
    FROM sqlml._labels WHERE version_id = {{ scored_version_id }}
),

confusion_matrix AS (
    SELECT /* summary */
        actual,
        predicted,
        {{ double('count(*)') }} AS row_count,
        sum(weight) AS weights,
        sum(weight * weight) AS squared_weights,
        sum(probability) AS probabilities,
        sum(probability * probability) AS squared_probabilities
    FROM (
        SELECT
            examples.label AS actual, prediction AS predicted, probability,
            {{ compute_midrank('probability') | indent(12) }} AS weight
        FROM {{ examples }} AS examples
        JOIN {{ predictions | indent(8) }} AS predictions ON predictions.row_id = examples.row_id
        WHERE examples.label IN (SELECT label FROM known_labels) AND prediction IS NOT NULL
    ) AS ranked
    GROUP BY actual, predicted
),

-- For K labels and probability p, the margin (K p - 1) / (K - 1) is 0 at p = 1 / K and 1 at p = 1.
by_label AS (
    SELECT
        label,
        sum(actual_rows) AS n_k, sum(correct_rows) AS correct_rows,
        sum(weights) AS w_k, sum(squared_weights) AS q_k,
        sum(margins) AS margins, sum(squared_margins) AS squared_margins, max(k) AS k
    FROM (
        SELECT
            predicted, 0, 0, weights, squared_weights,
            (k * probabilities - row_count) / (k - 1),
            (k * k * squared_probabilities - 2 * k * probabilities + row_count) / power(k - 1, 2),
            k
        FROM confusion_matrix,
            (SELECT {{ double('greatest(count(*), 2)') }} AS k FROM known_labels) AS sizes
        UNION ALL
        SELECT actual, row_count, CASE WHEN actual = predicted THEN row_count END, 0, 0, 0, 0, 0
        FROM confusion_matrix
    ) AS predicted_and_actual (
        label, actual_rows, correct_rows, weights, squared_weights, margins, squared_margins, k
    )
    GROUP BY label
),

totals AS (
    SELECT
        nullif(sum(n_k), 0) AS n,
        {{ compute_gini_impurity('n_k') }} AS impurity,
        (SELECT coalesce(sum(weights), 0) FROM confusion_matrix WHERE actual = predicted) AS t,
        sum(w_k * n_k) AS pair_sum,
        sum(q_k * n_k) AS pair_squares,
        sum(q_k * n_k * n_k + n_k * w_k * w_k) AS marginal_squares,
        sum(squared_margins) * (1 - 1 / max(k)) AS margin_squares,
        sum(margins * margins) - power(sum(margins), 2) / max(k) AS offset_squares,
        (SELECT {{ compute_gini_impurity('row_count') }} FROM known_labels) AS trained_impurity
    FROM by_label
),

moments AS (
    SELECT
        *,
        pair_squares - marginal_squares / n + power(pair_sum / n, 2) AS centered_squares,
        n * least(2 * impurity, 1) AS effective_rows,
        greatest(impurity / (1 - impurity), 1) AS degrees_of_freedom,  -- K - 1 for balanced labels
        greatest(margin_squares - offset_squares / n, 0) * impurity
            / nullif(power(trained_impurity, 2), 0) AS implied_squares
    FROM totals
)

SELECT
    '{{ role }}' AS role,
    n AS row_count,
    effective_rows,
    degrees_of_freedom,
    CASE
        WHEN centered_squares > {{ TOLERANCE }} * pair_squares
        THEN (t - pair_sum / n) / sqrt(centered_squares / (n - 1)) ELSE 0
    END AS z,
    sqrt(degrees_of_freedom * least(implied_squares, effective_rows)) AS implied_z,
    -- `score` is the accuracy on the whole source: per-label recall, weighted by label frequency.
    (
        SELECT coalesce(sum(labels.row_count * correct_rows / nullif(n_k, 0)), 0)
            / sum(labels.row_count)
        FROM sqlml._labels AS labels
        LEFT JOIN by_label ON by_label.label = labels.label
        WHERE version_id = {{ version_id }}
    ) AS score,
    false AS has_collapsed
FROM moments
WHERE n IS NOT NULL

-- name: measure_number_association(role, predictions)
--     -> (role, row_count, effective_rows, degrees_of_freedom, z, implied_z, score, has_collapsed)
-- Test the association between the predictions of a regression model and the targets.
--     z = Spearman's correlation * sqrt(n - 1)
--     implied_z = sqrt(n * Var[prediction] / Var[target])
WITH moments AS (
    SELECT /* summary */
        {{ double('count(*)') }} AS n,
        corr(actual_rank, predicted_rank) AS correlation,
        -- Rounding error can make var_pop positive for a constant column.
        CASE WHEN min(actual) < max(actual) THEN var_pop(actual) END AS actual_variance,
        CASE
            WHEN stddev_pop(predicted) > {{ TOLERANCE }} * abs(avg(predicted))
            THEN var_pop(predicted)
        END AS predicted_variance,
        sum(power(actual - predicted, 2)) AS squared_errors
    FROM (
        SELECT
            {{ clamp_magnitude('target') }} AS actual,
            {{ clamp_magnitude('prediction') }} AS predicted,
            {{ compute_midrank('target') | indent(12) }} AS actual_rank,
            {{ compute_midrank('prediction') | indent(12) }} AS predicted_rank
        FROM {{ predictions | indent(8) }} AS predictions
        WHERE prediction IS NOT NULL
    ) AS ranked
)

SELECT
    '{{ role }}' AS role,
    n AS row_count,
    n AS effective_rows,
    1 AS degrees_of_freedom,
    -- abs(correlation) < 2 is false for NaN, so an undefined correlation results in z = 0.
    CASE WHEN abs(correlation) < 2 THEN correlation * sqrt(n - 1) ELSE 0 END AS z,
    coalesce(sqrt(n * predicted_variance / nullif(actual_variance, 0)), 0) AS implied_z,
    1 - squared_errors / n / nullif(actual_variance, 0) AS score,
    actual_variance IS NULL AND predicted_variance IS NOT NULL AS has_collapsed
FROM moments
WHERE n > 0
