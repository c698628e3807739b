-- Linear regression: safeguards against rounding error. They do not change the exact solution.
--
-- With the option by, all groups share each term's center, so a small variance far from that
-- center can be lost in rounding. Training then fails rather than drop the term.
--     Steps: if select_constant_terms has rows: find_varying_features, check_constant_terms
--
-- The normal equations square the condition number of X. Without a penalty, one round of iterative
-- refinement recovers the lost digits, from a second scan for the residuals e = y - X b:
--
--     b <- b + (X'X)^-1 X'e
--
--     Steps: if needs_refinement: compute_residuals, sum X'e (common/linear_algebra),
--            compute_corrections, correct_solution, correct_residual_ss
{% from 'common/features/reading.sql' import is_number %}

{# In a group with fewer than MIN_CHECKED_GROUP_ROWS rows, a constant term is dropped without a
   check. #}
{% set MIN_CHECKED_GROUP_ROWS = 10 %}
{# A numeric feature varies if its range exceeds MIN_RELATIVE_RANGE times its magnitude. #}
{% set MIN_RELATIVE_RANGE = '1e-12' %}
{# A term is nearly collinear if the product of its diagonal entries in (X'X)^-1 and X'X exceeds
   MAX_INFLATION. #}
{% set MAX_INFLATION = '1e5' %}
{# A residual_ss below MIN_RESIDUAL_FRACTION * y'y has lost precision to cancellation. #}
{% set MIN_RESIDUAL_FRACTION = '1e-5' %}

-- name: select_constant_terms(moments, terms, groups) -> (group_id, label, feature_id, feature)
-- Find the numeric features whose computed variance within a group is negligible.
-- Features with a clipping bound (`lowest`) are skipped, because clipping can make them constant.
SELECT group_id, label, feature_id, feature
FROM (
    SELECT group_id, term_id
    FROM {{ moments }}
    WHERE exclusion_reason = 'constant' AND sum_of_squares > 0
) AS constant_terms
JOIN (
    SELECT term_id, feature_id, feature FROM {{ terms }} WHERE power = 1 AND lowest IS NULL
) AS terms USING (term_id)
JOIN {{ groups }} AS groups USING (group_id)
WHERE group_id > 0 AND row_count >= {{ MIN_CHECKED_GROUP_ROWS }}

-- name: find_varying_features(examples, numeric_features) -> (group_id, feature_id, is_varying)
-- Test whether each numeric feature varies within each group.
SELECT
    group_id,
    unnest(ARRAY[{{ numeric_features | map(attribute='number') | join(', ') }}]) AS feature_id,
    unnest(ARRAY[
        {% for x in numeric_features | map(attribute='column') %}
        {% set if_known %}FILTER (WHERE {{ is_number(x) }}){% endset %}
        max({{ x }}) {{ if_known }} - min({{ x }}) {{ if_known }}
            > {{ MIN_RELATIVE_RANGE }} * max(abs({{ x }})) {{ if_known }}{{ ',' if not loop.last }}
        {% endfor %}
    ]) AS is_varying
FROM {{ examples }} AS examples
GROUP BY group_id

-- name: check_constant_terms(varying_features, constant_terms) -> (message)
-- Check that each numeric feature in `constant_terms` is constant in its group's rows.
SELECT 'In the group "' || label || '", "' || feature
    || '" varies too little to fit, relative to its distance from the other groups.'
    || ' Subtract each group''s mean from it, in a SELECT.'
FROM {{ varying_features }} AS varying_features
JOIN {{ constant_terms }} AS constant_terms USING (group_id, feature_id)
WHERE is_varying
ORDER BY group_id, feature_id
LIMIT 1

-- name: needs_refinement(moments, errors, solution) -> (row)
-- Refine the solution if terms are nearly collinear or the fit is nearly exact.
SELECT 1
FROM {{ moments }} AS moments
JOIN {{ errors }} AS errors USING (group_id)
LEFT JOIN {{ solution }} AS solution USING (group_id, term_id)
WHERE inverse[term_id] * sum_of_squares > {{ MAX_INFLATION }}
    OR (term_id = 0 AND residual_ss < {{ MIN_RESIDUAL_FRACTION }} * sum_of_squares)
LIMIT 1

-- name: compute_residuals(examples, fitted) -> (..., fitted, t_0)
-- Add each row's fitted value, and its residual as term 0.
-- x_0 is the uncentered target (select_examples in train.sql).
SELECT *, x_0 - fitted AS t_0
FROM (
    SELECT examples.*, {{ fitted }} AS fitted{{ projection_barrier }}
    FROM {{ examples | indent }} AS examples
) AS predicted

-- name: compute_corrections(solution, residual_products) -> (group_id, term_id, correction)
-- Regress the residuals on the terms, to find each coefficient's rounding error.
WITH gradients AS (
    SELECT group_id, array_agg(coalesce(value, 0) ORDER BY term_id) AS gradient
    FROM {{ solution }} AS solution
    LEFT JOIN (
        SELECT group_id, j AS term_id, value FROM {{ residual_products }}
    ) AS products USING (group_id, term_id)
    GROUP BY group_id
)

SELECT group_id, term_id, sum(part) AS correction
FROM (
    SELECT group_id, term_id, unnest(inverse) * unnest(gradient) AS part
    FROM {{ solution }} AS solution
    JOIN gradients USING (group_id)
) AS parts
GROUP BY group_id, term_id

-- name: correct_solution(solution, corrections)
--     -> (group_id, term_id, is_fitted, coefficient, inverse)
-- Correct the coefficients.
SELECT group_id, term_id, is_fitted, coefficient + coalesce(correction, 0) AS coefficient, inverse
FROM {{ solution }} AS solution
LEFT JOIN {{ corrections }} AS corrections USING (group_id, term_id)

-- name: correct_residual_ss(errors, residual_products, corrections) -> (group_id, residual_ss)
-- Correct the residual sum of squares.
-- The corrected residual_ss is e'e - correction' X'e, where e is the vector of residuals.
SELECT
    errors.group_id,
    greatest(sum(CASE WHEN j = 0 THEN value ELSE -correction * value END), 0) AS residual_ss
FROM {{ errors }} AS errors
LEFT JOIN {{ residual_products }} AS products ON products.group_id = errors.group_id
LEFT JOIN {{ corrections }} AS corrections
    ON corrections.group_id = errors.group_id AND term_id = j
GROUP BY errors.group_id
