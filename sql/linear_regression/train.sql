-- Linear regression: training by least squares, ridge, lasso or elastic net.
--
-- Each feature becomes one or more terms, which are the columns of a matrix X: a centered number
-- and its powers, or an indicator for each level of a category. Term 1 is the intercept, and the
-- centered target y is term 0. common/linear_algebra/cross_products.sql defines the terms.
-- With row weights w (by default 1) whose total is W, the coefficients b minimize
--
--     sum(w * (y - X b)^2) / (2 W)  +  l2 / 2 * sum((s * b)^2)  +  l1 * sum(s * |b|)
--
-- where s is the term's weighted population standard deviation (1 if the option scale is false,
-- 0 for the intercept). The rows matter only through their cross-products, which are summed in SQL.
-- In this directory, X'X and X'y include the row weights: they mean X' diag(w) X and X' diag(w) y.
-- If l1 = 0, b solves the normal equations
--
--     (X'X + l2 * W * diag(s^2)) b = X'y
--
-- common/linear_algebra/sweep.sql solves them and inverts the matrix. If l1 > 0, it follows the
-- lasso path on the same matrix. With the option by, each group has its own equations, and
-- group 0 has all rows.
--
-- Steps:  1. select_examples, check_weights_and_target
--         2. learn the terms (common/features)
--         3. select_groups, check_group_count, assign_groups
--         4. sum the cross-products (common/linear_algebra), check_overflow;
--            incremental training adds the stored ones (incremental.sql), and a large table
--            can take the terms' means from the same scan (single_pass.sql)
--         5. compute_moments, build_tableau, and sweep the tableau, which gives `solution`
--         6. compute_weights, which gives the model that predict.sql applies
--         7. compute_residual_ss, which gives `errors`
--         8. check the precision in each group, and refine the solution (precision.sql)
--         9. compute standard errors and p-values, and store the model (statistics.sql)
--
-- If can_measure_holdout, steps 5 and 6 first run on the cross-products minus those of the
-- held-out rows, and that model's errors on the held-out rows are stored as metrics.
-- The stored model is always fitted to all rows.
{% from 'common/macros.sql' import normalize_stored_key %}
{% from 'common/features/reading.sql' import normalize_level %}
{% from 'common/linear_algebra/sweep.sql' import PIVOT_TOLERANCE, initialize_sweep_columns %}

{% set MAX_SUM_OF_SQUARES = 1e300 %}
{# A term is constant up to rounding error if its values differ by less than RELATIVE_PRECISION
   times their mean. #}
{% set RELATIVE_PRECISION = '1e-15' %}

-- name: select_examples(rows, options) -> (..., x_0)
-- Select the training rows, with the value to fit as x_0.
SELECT examples.*, {{ 'ln(target)' if options.log_target else 'target' }} AS x_0
FROM {{ rows }} AS examples

-- name: check_weights_and_target(rows, options) -> (message)
-- Check that no weight is negative, and that the target is positive if log_target is set.
{% if options.weight %}
SELECT 'The weight ' || {{ literal(quote(options.weight)) }} || ' is negative in ' || count(*)
    || ' of the rows.'
FROM {{ rows }} AS examples
WHERE weight < 0
HAVING count(*) > 0
{% endif %}
{% if options.weight and options.log_target %}
UNION ALL
{% endif %}
{% if options.log_target %}
SELECT 'log_target needs a target above 0, but ' || {{ literal(quote(options.target)) }}
    || ' is not in ' || count(*)
    || ' of the rows. Exclude them with a SELECT, or do not set log_target.'
FROM {{ rows }} AS examples
WHERE target <= 0
HAVING count(*) > 0
{% endif %}

-- name: select_groups(row_counts, levels) -> (group_id, label, row_count)
-- List the groups, each of which has a separate model. Group 0 contains all rows.
{# `levels` has the values of the column `by`, if that option is set. #}
SELECT 0 AS group_id, {{ as_text('NULL') }} AS label, rows_used AS row_count FROM {{ row_counts }}
{% if levels %}
UNION ALL
SELECT CAST(row_number() OVER (ORDER BY as_number, level) AS INTEGER), level, row_count
FROM {{ levels }} AS levels
{% endif %}

-- name: check_group_count(groups, terms, options, max_entries) -> (message)
-- Check that the groups' matrices have at most `max_entries` entries in total.
SELECT {{ literal(quote(options.by)) }} || ' makes ' || group_count || ' groups of ' || term_count
    || ' terms each, but the limit for so many terms is '
    || CAST(floor({{ max_entries }} / (term_count * term_count)) AS BIGINT)
    || ' groups. Use fewer groups or features.'
FROM (SELECT count(*) - 1 AS group_count FROM {{ groups }}) AS groups,
    (SELECT count(*) AS term_count FROM {{ terms }}) AS terms
WHERE group_count * term_count * term_count > {{ max_entries }}

-- name: assign_groups(examples, groups, by) -> (..., group_id)
-- Add each row's group_id.
{% set stored_label = normalize_stored_key('label', by.argument) %}
SELECT
    examples.*,
    {% call dynamic_sql() %}
    SELECT {{ render_lookup(literal(normalize_level(by.column)), stored_label, 'group_id') }}
    FROM {{ groups }} WHERE group_id > 0
    {% endcall %} AS group_id
FROM {{ examples }} AS examples

-- name: check_overflow(cross_products, terms) -> (message)
-- Check that no sum of squares overflowed.
SELECT 'The squares of ' || term
    || ' are too large to add up. Scale that column down, or lower the degree.'
FROM {{ cross_products }} AS cross_products
JOIN {{ terms }} AS terms ON term_id = i AND term_id = j
WHERE NOT abs(value) < {{ literal(MAX_SUM_OF_SQUARES) }}
ORDER BY term_id
LIMIT 1

-- name: can_measure_holdout(row_counts, holdout_rows) -> (row)
-- Fit a model without the holdout, and evaluate it on the held-out rows.
SELECT 1
FROM {{ row_counts }}
WHERE (SELECT count(*) FROM {{ holdout_rows }}) BETWEEN 1 AND rows_used - 1

-- name: compute_moments(cross_products, terms) -> (group_id, term_id, feature_id, kind,
--     total_weight, mean, sum_of_squares, target_product, centered_ss, exclusion_reason)
-- Compute each term's mean and sum of squares from the cross-products.
-- centered_ss is the sum of squares about the mean, and target_product is the term's X'y.
-- A term with an exclusion_reason has a coefficient of 0. A categorical feature's first level is
-- excluded, because the level indicators sum to the intercept term.
WITH moments AS (
    SELECT
        totals.group_id,
        terms.*,
        totals.value AS total_weight,
        coalesce(sums.value, 0) / totals.value AS mean,
        coalesce(squares.value, 0) AS sum_of_squares,
        coalesce(with_target.value, 0) AS target_product,
        coalesce(squares.value, 0) - coalesce(sums.value / totals.value * sums.value, 0)
            AS centered_ss
    FROM {{ cross_products }} AS totals
    CROSS JOIN {{ terms }} AS terms
    LEFT JOIN {{ cross_products }} AS sums
        ON sums.group_id = totals.group_id
        AND sums.i = least(1, term_id) AND sums.j = greatest(1, term_id)
    LEFT JOIN {{ cross_products }} AS squares
        ON squares.group_id = totals.group_id AND squares.i = term_id AND squares.j = term_id
    LEFT JOIN {{ cross_products }} AS with_target
        ON with_target.group_id = totals.group_id AND with_target.i = 0 AND with_target.j = term_id
    WHERE totals.i = 1 AND totals.j = 1
)

SELECT
    group_id, term_id, feature_id, kind,
    total_weight, mean, sum_of_squares, target_product, centered_ss,
    CASE
        WHEN kind = 'intercept' THEN NULL
        WHEN kind = 'level' AND term_id = min(term_id) OVER (PARTITION BY group_id, feature_id)
            THEN 'reference'
        WHEN sum_of_squares = 0 AND kind IN ('level', 'other', 'missing') THEN 'no rows'
        WHEN centered_ss <= {{ PIVOT_TOLERANCE }} * sum_of_squares THEN 'constant'
        -- The term is constant up to floating-point rounding error.
        WHEN power(centered_ss / total_weight, {{ double('0.5') }} / greatest(power, 1))
            < {{ RELATIVE_PRECISION }} * abs(centre) THEN 'constant'
    END AS exclusion_reason
FROM moments

-- name: build_tableau(moments, cross_products, options) -> (group_id, term_id, min_pivot,
--     l1_weight, matrix_row, rhs, l1_slope, active_sign, sweep_count, is_done)
-- Build the normal equations, with a row for each term.
-- matrix_row is the term's row of X'X, plus the ridge penalty on the diagonal, and rhs is X'y.
-- The solver scales the objective by total_weight, so l1_weight is total_weight * the term's scale.
WITH terms AS (
    SELECT
        *,
        CASE
            WHEN kind = 'intercept' OR exclusion_reason IS NOT NULL THEN 0
            ELSE {{ 'centered_ss / total_weight' if options.scale else double(1) }}
        END AS squared_scale
    FROM {{ moments }}
    WHERE term_id > 0
),

matrix AS (
    SELECT
        a.group_id,
        a.term_id,
        array_agg(
            coalesce(value, 0) + CASE
                WHEN a.term_id = b.term_id
                THEN {{ literal(options.l2) }} * a.total_weight * a.squared_scale
                ELSE 0
            END
            ORDER BY b.term_id
        ) AS matrix_row
    FROM terms AS a
    JOIN terms AS b ON b.group_id = a.group_id
    LEFT JOIN {{ cross_products }} AS cross_products
        ON cross_products.group_id = a.group_id
        AND i = least(a.term_id, b.term_id) AND j = greatest(a.term_id, b.term_id)
    GROUP BY a.group_id, a.term_id
)

SELECT
    group_id,
    term_id,
    CASE WHEN exclusion_reason IS NULL THEN {{ PIVOT_TOLERANCE }} * sum_of_squares END AS min_pivot,
    total_weight * sqrt(squared_scale) AS l1_weight,
    matrix_row,
    target_product AS rhs,
    {{ initialize_sweep_columns() }}
FROM terms
JOIN matrix USING (group_id, term_id)

-- name: compute_weights(solution, moments, terms)
--     -> (group_id, output_id, term_id, mean, coefficient, weight)
-- Compute the weight of each centered term in a prediction.
-- The weight is the coefficient, with the target's center added to the intercept. A level with no
-- rows is assigned the mean effect of its categorical feature.
SELECT
    group_id, group_id AS output_id, term_id, mean, coefficient,
    CASE
        WHEN is_unseen THEN sum(coefficient * mean) OVER (PARTITION BY group_id, feature_id)
        ELSE coefficient
    END AS weight
FROM (
    SELECT
        group_id,
        term_id,
        feature_id,
        mean,
        kind IN ('level', 'other') AND sum_of_squares = 0 AS is_unseen,
        coefficient + CASE
            WHEN term_id = 1 THEN (SELECT centre FROM {{ terms }} WHERE term_id = 0) ELSE 0
        END AS coefficient
    FROM {{ solution }} AS solution
    JOIN {{ moments }} AS moments USING (group_id, term_id)
) AS coefficients

-- name: compute_residual_ss(solution, cross_products) -> (group_id, residual_ss)
-- Compute the residual sum of squares.
-- residual_ss is b'Ab, for the cross-product matrix A and the coefficients b, with b[target] = -1.
WITH b AS (
    SELECT group_id, term_id, coefficient FROM {{ solution }}
    UNION ALL
    SELECT group_id, 0, -1 FROM {{ solution }} WHERE term_id = 1
)

SELECT
    cross_products.group_id,
    greatest(
        sum(CASE WHEN i = j THEN 1 ELSE 2 END * b_i.coefficient * value * b_j.coefficient), 0
    ) AS residual_ss
FROM {{ cross_products }} AS cross_products
JOIN b AS b_i ON b_i.group_id = cross_products.group_id AND b_i.term_id = i
JOIN b AS b_j ON b_j.group_id = cross_products.group_id AND b_j.term_id = j
GROUP BY cross_products.group_id
