-- Linear regression: prediction, and inspection of a stored version.
--
-- With the vector x of a row's centered terms, and the weights in sqlml._coefficients:
--
--     fitted     = sum(weight * x)
--     interval   = fitted +/- critical_t * sqrt(variance * (1 / mean row weight + x'(X'X)^-1 x))
--     prediction = fitted, or exp(fitted) with the option log_target
--
-- `weight` is a term's coefficient, not a row weight. The intercept's weight includes the target's
-- center.
-- variance is RSS / residual_df (statistics.sql), and critical_t is the (1 + confidence) / 2
-- quantile of Student's t with residual_df degrees of freedom. If l1 > 0, l2 > 0 or
-- residual_df <= 0, variance is NULL, and so are the interval's bounds.
--
-- With the option by, a row uses its group's weights, or those of group 0 if it has none.
--
-- NAME_predict and batch prediction: render_prediction. Its `fitted` is the sum above, which
--     common/features writes out as an expression with the weights as constants.
-- NAME_score:   1. select_input_terms  2. predict_with_interval
-- NAME_explain: 1. select_input_terms  2. explain_prediction
{% from 'common/macros.sql' import normalize_stored_key %}
{% from 'common/features/reading.sql' import normalize_level, read_feature %}

{# A log-scale prediction is clipped to [-700, 230]: exp(-700) does not underflow, and exp(230) is
   about 1e100, so a squared error does not overflow. #}
{% set MIN_LOG_PREDICTION = -700 %}
{% set MAX_LOG_PREDICTION = 230 %}
{% set MAX_SHOWN_FITS = 50 %}

{% macro convert_to_target_units(fitted, options) -%}
{% if options.log_target %}
exp(least(greatest({{ fitted }}, {{ MIN_LOG_PREDICTION }}), {{ MAX_LOG_PREDICTION }}))
{%- else %}
{{ fitted }}
{%- endif %}
{%- endmacro %}

-- name: render_prediction(fitted, options) -> expression
{{ convert_to_target_units(fitted, options) }}

-- name: select_input_terms(term_values, coefficients, fits, by)
--     -> (term_id, feature_id, feature, given, weight, mean, inverse, group_id, value)
-- Select the value and the weight of each term, for one row of inputs.
-- If the input level was absent from training, each indicator of that feature is set to its mean.
{# `given` is the feature's input as text. #}
SELECT
    term_id, feature_id, feature, given, weight, mean, inverse, group_id,
    CASE
        WHEN kind IN ('level', 'other') AND max(value * mean) OVER (PARTITION BY feature_id) = 0
        THEN mean
        ELSE value
    END AS value
FROM {{ term_values }} AS term_values
JOIN {{ coefficients }} AS coefficients USING (term_id)
{% if by %}
WHERE group_id = (
    SELECT coalesce(max(group_id), 0)
    FROM {{ fits }} AS fits, _sqlml_inputs
    WHERE {{ normalize_stored_key('label', by.argument) }}
            = {{ normalize_level(read_feature(by, 'input_' ~ by.number)) }}
        AND group_id IN (SELECT group_id FROM {{ coefficients }} AS coefficients WHERE term_id = 1)
)
{% endif %}

-- name: predict_with_interval(input_terms, fits, version_id, options)
--     -> (prediction, lower, upper, version, place)
-- Compute one row's prediction and prediction interval, assuming the mean sample weight.
WITH input_terms AS MATERIALIZED {{ input_terms }},

totals AS (
    SELECT
        min(group_id) AS group_id,
        sum(weight * value ORDER BY term_id) AS fitted,
        array_agg(value ORDER BY term_id) AS x
    FROM input_terms
),

-- The leverage is x'(X'X)^-1 x. `inverse` is the term's row of (X'X)^-1.
leverage AS (
    SELECT sum(part) AS leverage
    FROM (
        SELECT value * unnest(inverse) * unnest(x) AS part FROM input_terms, totals WHERE value <> 0
    ) AS parts
),

margin AS (
    SELECT
        fitted,
        critical_t * sqrt(variance * (row_count / total_weight + greatest(leverage, 0))) AS margin
    FROM totals
    JOIN {{ fits }} AS fits USING (group_id)
    CROSS JOIN leverage
)

SELECT
    {{ convert_to_target_units('fitted', options) }} AS prediction,
    CASE
        WHEN margin IS NOT NULL THEN {{ convert_to_target_units('fitted - margin', options) }}
    END AS lower,
    CASE
        WHEN margin IS NOT NULL THEN {{ convert_to_target_units('fitted + margin', options) }}
    END AS upper,
    (SELECT version FROM sqlml._versions WHERE version_id = {{ version_id }}) AS version,
    1 AS place
FROM margin

-- name: explain_prediction(input_terms) -> (feature_id, feature, value, contribution, place)
-- Compute each feature's contribution to one prediction.
-- The contributions are differences from the baseline, which is the prediction for the mean row.
WITH input_terms AS MATERIALIZED {{ input_terms }}

SELECT *, row_number() OVER (ORDER BY feature_id = 0, abs(contribution) DESC, feature_id) AS place
FROM (
    SELECT feature_id, feature, given AS value, sum(weight * (value - mean)) AS contribution
    FROM input_terms
    WHERE feature_id > 0
    GROUP BY feature_id, feature, given
    UNION ALL
    SELECT 0, '(baseline)', NULL, sum(weight * mean) FROM input_terms
) AS contributions

{# ---- sqlml diff and sqlml show ---- #}

-- name: select_parameters(version_id) -> (name, value)
-- Select the coefficients of a regression or of a linear classifier.
SELECT coalesce(group_value || ': ', label || ': ', '') || term AS name, coefficient AS value
FROM sqlml.coefficients_history AS coefficients
JOIN sqlml._versions USING (model, version)
WHERE version_id = {{ version_id }}

-- name: show_fit(model, version, options) -> (group_value?, row_count, r2, adjusted_r2,
--     residual_sd, f_statistic, f_p_value, normality_p_value, constant_variance_p_value)
-- Show the statistics of each group's fit.
SELECT
    {% if options.by %}
    group_value,
    {% endif %}
    row_count, r2, adjusted_r2, residual_sd, f_statistic, f_p_value,
    normality_p_value, constant_variance_p_value
FROM sqlml.regression_fits_history
WHERE model = '{{ model }}' AND version = {{ version }}
ORDER BY group_value NULLS FIRST
LIMIT {{ MAX_SHOWN_FITS }}

-- name: show_coefficients(model, version)
--     -> (term, coefficient, std_error, p_value, lower, upper, vif, status)
-- Show the coefficients of the pooled model, which is fitted to all rows.
SELECT term, coefficient, std_error, p_value, lower, upper, vif, nullif(status, 'fitted') AS status
FROM sqlml.coefficients_history
WHERE model = '{{ model }}' AND version = {{ version }} AND group_value IS NULL
ORDER BY place
