-- Linear regression: standard errors, hypothesis tests, and the rows that are stored.
--
-- For n rows, p fitted terms besides the intercept, and the residual sum of squares RSS:
--
--     variance      = RSS / (n - p - 1)
--     std_error[j]  = sqrt(variance * (X'X)^-1[j, j])
--     r2            = 1 - RSS / TSS, where TSS is the target's sum of squares about its mean
--     f_statistic   = (TSS - RSS) / (p * variance)
--     vif[j]        = (X'X)^-1[j, j] * term j's sum of squares about its mean
--
-- A penalty biases the coefficients, so a penalized fit has no variance and no tests of them.
--
-- Steps: 1. compute_residual_moments
--        2. summarize_fits
--        3. compute_estimates
--        4. list_f_tests, and compute their tails (common/distributions.sql)
--        5. add_fit_p_values, stored in sqlml._regressions
--        6. add_coefficient_p_values, stored in sqlml._coefficients
--        7. warn_dropped_terms, warn_underdetermined_groups
{% from 'common/distributions.sql' import compute_log_f %}
{% from 'common/features/encoding.sql' import flush_underflow %}
{% from 'common/macros.sql' import format_name_list %}

{# The test_id of a coefficient's test is its term_id, so the model-level tests have negative
   ids. #}
{% set MODEL_TEST_ID = -1 %}
{% set BREUSCH_PAGAN_TEST_ID = -2 %}
{# The fourth power of a residual below MIN_RESIDUAL could underflow. #}
{% set MIN_RESIDUAL = 1e-50 %}

{# Select the groups of `fits` that have fewer rows than terms, and so have no unique solution. #}
{% macro select_underdetermined_groups(fits) -%}
SELECT group_id
FROM {{ fits }}
WHERE group_id > 0
    AND residual_df <= 0
    AND row_count <= (SELECT model_df FROM {{ fits }} WHERE group_id = 0)
{%- endmacro %}

-- name: compute_residual_moments(residuals, options)
--     -> (group_id, checked_rows, skewness, kurtosis, variance_r2)
-- Compute the skewness and kurtosis of the residuals.
-- variance_r2 is the R squared of the squared residual on the fitted value.
{% set residual = 't_0 * sqrt(weight)' if options.weight else 't_0' %}
SELECT
    group_id,
    checked_rows,
    (m3 - 3 * m1 * m2 + 2 * power(m1, 3))
        / nullif(power(greatest(m2 - m1 * m1, 0), 1.5), 0) AS skewness,
    (m4 - 4 * m1 * m3 + 6 * m1 * m1 * m2 - 3 * power(m1, 4))
        / nullif(power(m2 - m1 * m1, 2), 0) AS kurtosis,
    CASE WHEN correlation * correlation < 1 THEN correlation * correlation END AS variance_r2
FROM (
    SELECT /* summary */
        group_id,
        count(*) AS checked_rows,
        avg(e) AS m1,
        avg(e * e) AS m2,
        sum(e * e * e) / count(*) AS m3,
        sum(e * e * e * e) / count(*) AS m4,
        corr(e * e, fitted) AS correlation
    FROM (
        SELECT
            {{ 'group_id' if options.by else '0 AS group_id' }},
            fitted,
            {{ flush_underflow(residual, MIN_RESIDUAL) }} AS e{{ projection_barrier }}
        FROM {{ residuals | indent(8) }} AS residuals
    ) AS weighted
    GROUP BY group_id
) AS moments

-- name: summarize_fits(groups, errors, moments, solution, residual_moments, options)
--     -> (group_id, label, row_count, total_weight, model_df, residual_df, residual_ss, variance,
--     r2, adjusted_r2, f_statistic, checked_rows, skewness, kurtosis, jarque_bera, breusch_pagan)
-- Summarize each group's fit.
WITH with_r2 AS (
    SELECT
        *,
        row_count - model_df - 1 AS residual_df,
        CASE WHEN exclusion_reason IS NULL THEN 1 - residual_ss / centered_ss END AS r2
    FROM {{ groups }} AS groups
    JOIN {{ errors }} AS errors USING (group_id)
    JOIN (
        SELECT group_id, total_weight, centered_ss, exclusion_reason
        FROM {{ moments }}
        WHERE term_id = 0
    ) AS target USING (group_id)
    JOIN (
        SELECT group_id, count(*) - 1 AS model_df
        FROM {{ solution }}
        WHERE is_fitted
        GROUP BY group_id
    ) AS fitted USING (group_id)
),

with_variance AS (
    SELECT
        *,
        CASE
            WHEN residual_df > 0 AND {{ literal(not options.is_penalized) }}
            THEN residual_ss / residual_df
        END AS variance
    FROM with_r2
)

SELECT
    with_variance.group_id, label, row_count, total_weight, model_df, residual_df, residual_ss,
    variance, r2,
    CASE WHEN residual_df > 0 THEN 1 - (1 - r2) * (row_count - 1) / residual_df END AS adjusted_r2,
    (centered_ss - residual_ss) / nullif(model_df * variance, 0) AS f_statistic,
    checked_rows, skewness, kurtosis,
    checked_rows * (skewness * skewness + power(kurtosis - 3, 2) / 4) / 6 AS jarque_bera,
    CASE
        WHEN checked_rows > 2 THEN (checked_rows - 2) * variance_r2 / (1 - variance_r2)
    END AS breusch_pagan
FROM with_variance
-- The residuals of an exact fit are only rounding error, so they are not tested.
LEFT JOIN {{ residual_moments }} AS residual_moments
    ON residual_moments.group_id = with_variance.group_id AND r2 < 1

-- name: compute_estimates(weights, expansions, solution, moments, cross_products, fits, options)
--     -> (group_id, term_id, weight, mean, inverse, estimate, residual_df, status, std_error, vif)
-- Convert the coefficients to the source's units, and compute their standard errors.
{# `expansions` is the result of expand_centered_terms, in common/linear_algebra. #}
WITH uncentered AS (
    SELECT group_id, part_id AS term_id, sum(inverse_factor * coefficient) AS estimate
    FROM {{ weights }} AS weights
    JOIN {{ expansions }} AS expansions USING (term_id)
    GROUP BY group_id, part_id
),

-- Compute the diagonal of (X'X)^-1 for the uncentered terms.
diagonal AS (
    SELECT
        group_id,
        a.part_id AS term_id,
        greatest(sum(a.inverse_factor * inverse[b.term_id] * b.inverse_factor), 0) AS diagonal
    FROM {{ expansions }} AS a
    JOIN {{ expansions }} AS b ON b.part_id = a.part_id AND b.term_id > 0
    JOIN {{ solution }} AS solution ON solution.term_id = a.term_id
    GROUP BY group_id, a.part_id
),

-- Compute each uncentered term's sum of squares about its mean.
term_variation AS (
    SELECT
        a_moments.group_id,
        a.term_id,
        sum(
            a.factor
            * (coalesce(value, 0) - a_moments.total_weight * a_moments.mean * b_moments.mean)
            * b.factor
        ) AS centered_ss
    FROM {{ expansions }} AS a
    JOIN {{ expansions }} AS b ON b.term_id = a.term_id AND a.part_id > 1 AND b.part_id > 1
    JOIN {{ moments }} AS a_moments ON a_moments.term_id = a.part_id
    JOIN {{ moments }} AS b_moments
        ON b_moments.term_id = b.part_id AND b_moments.group_id = a_moments.group_id
    LEFT JOIN {{ cross_products }} AS cross_products
        ON cross_products.group_id = a_moments.group_id
        AND i = least(a.part_id, b.part_id) AND j = greatest(a.part_id, b.part_id)
    GROUP BY a_moments.group_id, a.term_id
)

SELECT
    group_id, term_id, weight, weights.mean, inverse, estimate, residual_df,
    CASE
        WHEN is_fitted THEN 'fitted'
        ELSE coalesce(exclusion_reason, '{{ 'zeroed' if options.l1 else 'collinear' }}')
    END AS status,
    CASE WHEN is_fitted THEN sqrt(variance) * sqrt(diagonal) END AS std_error,
    CASE
        WHEN is_fitted AND {{ literal(not options.is_penalized) }}
        THEN diagonal * term_variation.centered_ss
    END AS vif
FROM {{ solution }} AS solution
JOIN {{ weights }} AS weights USING (group_id, term_id)
JOIN {{ moments }} AS moments USING (group_id, term_id)
JOIN uncentered USING (group_id, term_id)
JOIN diagonal USING (group_id, term_id)
LEFT JOIN term_variation USING (group_id, term_id)
JOIN {{ fits }} AS fits USING (group_id)

-- name: list_f_tests(estimates, fits) -> (group_id, test_id, d1, d2, z)
-- List the F tests: of each coefficient, of the whole model, and of constant variance.
-- d1 and d2 are the degrees of freedom, and z is ln F. A coefficient's F is its t squared.
SELECT group_id, test_id, d1, d2, {{ compute_log_f('f') }} AS z
FROM (
    SELECT group_id, term_id, 1, residual_df, power(estimate / nullif(std_error, 0), 2)
    FROM {{ estimates }}
    UNION ALL
    SELECT group_id, {{ MODEL_TEST_ID }}, model_df, residual_df, f_statistic
    FROM {{ fits }}
    UNION ALL
    SELECT group_id, {{ BREUSCH_PAGAN_TEST_ID }}, 1, checked_rows - 2, breusch_pagan
    FROM {{ fits }}
) AS tests (group_id, test_id, d1, d2, f)
WHERE f IS NOT NULL

-- name: select_degrees_of_freedom(fits) -> (d2)
-- Select the degrees of freedom that need a critical t.
SELECT residual_df AS d2 FROM {{ fits }} WHERE variance IS NOT NULL

-- name: add_fit_p_values(fits, tails, critical_values, options) -> (group_id, label, row_count,
--     total_weight, model_df, residual_df, variance, r2, adjusted_r2, f_statistic, f_p_value,
--     confidence, critical_t, checked_rows, skewness, kurtosis, normality_p_value,
--     constant_variance_p_value)
-- Add each fit's p-values and critical t.
-- The Jarque-Bera statistic is chi-squared with two degrees of freedom.
SELECT
    fits.group_id, label, row_count, total_weight, model_df, residual_df, variance,
    r2, adjusted_r2, f_statistic,
    model_test.tail AS f_p_value,
    {{ literal(options.confidence) }} AS confidence,
    critical_t,
    checked_rows, skewness, kurtosis,
    CASE WHEN jarque_bera IS NOT NULL THEN {{ exp('-jarque_bera / 2') }} END AS normality_p_value,
    variance_test.tail AS constant_variance_p_value
FROM {{ fits }} AS fits
LEFT JOIN {{ tails }} AS model_test
    ON model_test.group_id = fits.group_id AND model_test.test_id = {{ MODEL_TEST_ID }}
LEFT JOIN {{ tails }} AS variance_test
    ON variance_test.group_id = fits.group_id
    AND variance_test.test_id = {{ BREUSCH_PAGAN_TEST_ID }}
LEFT JOIN {{ critical_values }} AS critical_values ON critical_values.d2 = fits.residual_df

-- name: add_coefficient_p_values(estimates, tails, fits, options)
--     -> (group_id, term_id, weight, mean, inverse, status, estimate, std_error, p_value, vif)
-- Add each coefficient's p-value.
-- A nonzero coefficient with a standard error of 0 has a p-value of 0.
SELECT
    estimates.group_id, term_id, weight, mean, inverse, status, estimate, std_error,
    coalesce(tail, CASE WHEN std_error = 0 AND estimate <> 0 THEN 0 END) AS p_value,
    vif
FROM {{ estimates }} AS estimates
LEFT JOIN {{ tails }} AS tails ON tails.group_id = estimates.group_id AND test_id = term_id
{% if not options.is_penalized %}
-- An underdetermined group stores no coefficients, so it uses the coefficients of group 0.
WHERE estimates.group_id NOT IN (
    {{ select_underdetermined_groups(fits) | indent }}
)
{% endif %}

-- name: warn_dropped_terms(estimates, terms) -> (message)
-- Warn about constant and collinear terms.
SELECT 'Dropped, with a coefficient of 0: '
    || {{ format_name_list("term || ' (' || status || ')'", 'term_id') }} || '.'
FROM {{ estimates }} AS estimates
JOIN {{ terms }} AS terms USING (term_id)
WHERE group_id = 0 AND status IN ('constant', 'collinear')
HAVING count(*) > 0

-- name: warn_underdetermined_groups(fits) -> (message)
-- Warn about the groups that have too few rows for their own model.
SELECT 'These groups have fewer rows than terms, so the model of all the rows serves them: '
    || {{ format_name_list('label', 'group_id') }} || '.'
FROM {{ fits }}
WHERE group_id IN (
    {{ select_underdetermined_groups(fits) | indent }}
)
HAVING count(*) > 0
