-- The public views of linear regression. `coefficients` also covers the linear classifiers.

{# Beyond this, exp overflows or underflows. #}
{% set MAX_EXPONENT = 700 %}

-- name: coefficients_history() -> (...)
-- The coefficients of a regression or a linear SVM of columns, in the units of the source.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    fitted.group_value,  -- With the option by, the group. NULL for the model of all the rows.
    fitted.label,  -- The label, against the first (logistic regression) or all others (SVM).
    terms.term_id AS place,  -- The term's position.
    terms.term,  -- (intercept), or a name such as sqft, sqft^2, sqft (missing) or city=Oslo.
    terms.feature,  -- The source's column.
    terms.level,  -- A category's value.
    fitted.estimate
        AS coefficient,  -- The change in the target, log odds or score per unit. 0 if not fitted.
    CASE
        WHEN versions.algorithm = 'logistic-regression'
        THEN exp(least(greatest(fitted.estimate, -{{ MAX_EXPONENT }}), {{ MAX_EXPONENT }}))
    END AS odds_ratio,  -- The factor by which one unit of the term multiplies the odds.
    fitted.std_error,  -- The coefficient's standard error. NULL under a penalty.
    fitted.estimate / nullif(fitted.std_error, 0)
        AS t_value,  -- The coefficient divided by its standard error.
    fitted.p_value,  -- The two-sided p-value of the hypothesis that the coefficient is 0.
    fitted.estimate - fitted.critical_t * fitted.std_error
        AS lower,  -- The lower bound of the confidence interval.
    fitted.estimate + fitted.critical_t * fitted.std_error
        AS upper,  -- The upper bound of the confidence interval.
    fitted.vif,  -- The variance inflation factor: 1 / (1 - R squared) of the term on the others.
    fitted.status  -- fitted, reference, constant, collinear, zeroed (by l1 or a margin) or no rows.
FROM sqlml.versions AS versions
JOIN (
    SELECT
        version_id, label AS group_value, NULL AS label, term_id,
        estimate, std_error, p_value, critical_t, vif, status
    FROM sqlml._regressions
    JOIN sqlml._coefficients USING (version_id, group_id)
    UNION ALL
    SELECT version_id, NULL, label, term_id, estimate, std_error, p_value, critical_z, NULL, status
    FROM sqlml._linear_fits
    JOIN sqlml._logits USING (version_id)
    JOIN sqlml._labels USING (version_id, label_id)
    WHERE status IS NOT NULL
) AS fitted ON fitted.version_id = versions.version_id
JOIN sqlml._terms AS terms
    ON terms.version_id = fitted.version_id AND terms.term_id = fitted.term_id
WHERE terms.kind <> 'other' OR terms.row_count > 0

-- name: regression_fits_history() -> (...)
-- How well a regression fits the rows that it learned from. sqlml.metrics has the held-out figures.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    fits.label AS group_value,  -- With the option by, the group. NULL for the model of all rows.
    fits.row_count,  -- The number of training rows.
    fits.model_df,  -- The number of fitted terms, without the intercept.
    fits.residual_df,  -- The residual degrees of freedom: row_count - model_df - 1.
    fits.r2,  -- The fraction of the target's variance that the model explains.
    fits.adjusted_r2,  -- R squared, adjusted for the number of terms.
    sqrt(fits.variance) AS residual_sd,  -- The residuals' standard deviation.
    fits.f_statistic,  -- The F statistic of all the terms together.
    fits.f_p_value,  -- The p-value of the hypothesis that every slope is 0.
    fits.confidence,  -- The level of the confidence and prediction intervals.
    fits.checked_rows,  -- The number of rows whose residuals were tested. A large table is sampled.
    fits.skewness,  -- The residuals' skewness. A normal distribution has 0.
    fits.kurtosis,  -- The residuals' kurtosis. A normal distribution has 3.
    fits.normality_p_value,  -- The Jarque-Bera test. Small if the residuals are not normal.
    fits.constant_variance_p_value  -- The Breusch-Pagan test. Small if their variance changes.
FROM sqlml.versions AS versions
JOIN sqlml._regressions AS fits ON fits.version_id = versions.version_id

-- name: normal_equations_history() -> (...)
-- The matrix X'X of a regression, with the target's row and column, in the units of the source.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    fits.label AS group_value,  -- With the option by, the group. NULL for the model of all rows.
    row_terms.term AS row_term,  -- The term or target of the matrix row.
    column_terms.term AS column_term,  -- The term or target of the matrix column.
    coalesce(sums.value, 0) AS value  -- The sum over the rows of weight * row_term * column_term.
FROM sqlml.versions AS versions
JOIN sqlml._regressions AS fits ON fits.version_id = versions.version_id
JOIN sqlml._terms AS row_terms ON row_terms.version_id = versions.version_id
JOIN sqlml._terms AS column_terms ON column_terms.version_id = versions.version_id
LEFT JOIN (
    SELECT
        products.version_id, group_id, a.term_id AS row_id, b.term_id AS column_id,
        sum(a.factor * value * b.factor) AS value
    FROM (
        SELECT version_id, group_id, i, j, value FROM sqlml._cross_products
        UNION ALL
        SELECT version_id, group_id, j, i, value FROM sqlml._cross_products WHERE i < j
    ) AS products
    JOIN sqlml._expansions AS a ON a.version_id = products.version_id AND a.part_id = i
    JOIN sqlml._expansions AS b ON b.version_id = products.version_id AND b.part_id = j
    GROUP BY products.version_id, group_id, a.term_id, b.term_id
) AS sums
    ON sums.version_id = fits.version_id AND sums.group_id = fits.group_id
    AND sums.row_id = row_terms.term_id AND sums.column_id = column_terms.term_id
WHERE (row_terms.kind <> 'other' OR row_terms.row_count > 0)
    AND (column_terms.kind <> 'other' OR column_terms.row_count > 0)
