-- Separation: the adjustments that keep an unpenalized logistic regression's coefficients finite.
--
-- If some rows are linearly separable, the loss decreases without a minimum. There are two cases:
--
--     quasi-separation   A level, or a missing value, never occurs with some label. This is found
--                        before the fit, and the feature's indicator terms get a ridge penalty.
--     any other          The Newton decrement falls only linearly (newton.sql), and the fit
--                        restarts with smoothed labels.
--
-- Steps: 1. disable_smoothing
--        2. if has_indicator_terms: find_quasi_separated_features
--        3. fit the rows; if needs_smoothing: smooth_labels, and fit them again
{% from 'common/expansion.sql' import expand_columns %}

-- name: declare_quasi_separated_features() -> (feature_id)
-- Create the table for the quasi-separated features.
SELECT 0 AS feature_id WHERE false

-- name: has_indicator_terms(terms) -> (row)
-- Check for quasi-separation if there are categorical features or missing values.
SELECT 1 FROM {{ terms }} WHERE kind IN ('other', 'missing') LIMIT 1

-- name: find_quasi_separated_features(rows, terms, classes) -> (feature_id)
-- Find the features with a level, or a missing value, that never occurs with some label.
-- Without a penalty, that term's coefficient would be infinite, even if it has only one row.
{# Render an expression for each categorical feature or missing-value indicator, which returns the
   term_id whose value is 1 in the row. #}
{% set indicators %}
(
    SELECT
        term_id,
        CASE kind
            WHEN 'other' THEN {{ render_pattern('x_<feature_id>') }}
            ELSE {{ render_pattern('CAST(t_<term_id> AS INTEGER) * <term_id>') }}
        END AS active_term
    FROM {{ terms }}
    WHERE kind IN ('other', 'missing')
)
{% endset %}
SELECT DISTINCT feature_id
FROM (
    SELECT /* summary */ DISTINCT label_id, term_id
    FROM (
        SELECT
            label_id,
            unnest(ARRAY[{{ expand_columns(indicators, '<active_term>', 'term_id') }}]) AS term_id
        FROM {{ rows }} AS encoded
    ) AS unpivoted
) AS observed
JOIN {{ terms }} AS terms USING (term_id)
GROUP BY feature_id, term_id
HAVING count(*) < (SELECT count(*) FROM {{ classes }})

-- name: disable_smoothing(classes) -> (label_id, retained, added)
-- Use the labels without smoothing.
SELECT label_id, {{ double(1) }} AS retained, {{ double(0) }} AS added FROM {{ classes }}

-- name: needs_smoothing(state, smoothing) -> (row)
-- Restart with smoothed labels if some rows are separable.
SELECT 1 FROM {{ state }}
WHERE outcome = 'separated' AND (SELECT min(retained) FROM {{ smoothing }}) = 1
LIMIT 1

-- name: smooth_labels(row_counts, state, classes) -> (label_id, retained, added)
-- Smooth the labels, as if each fitted term added one row with a random label.
-- A row's target for a label becomes retained * [it has the label] + added. Unlike a ridge
-- penalty, this keeps collinear terms collinear.
WITH fractions AS (
    SELECT rows_used / (rows_used + term_count) AS retained
    FROM {{ row_counts }} AS row_counts, (
        SELECT {{ double('greatest(count(DISTINCT term_id), 1)') }} AS term_count
        FROM {{ state }}
        WHERE coefficient <> 0
    ) AS fitted
)

SELECT
    label_id,
    retained,
    (1 - retained) * weight * row_count / sum(weight * row_count) OVER () AS added
FROM {{ classes }} AS classes, fractions
