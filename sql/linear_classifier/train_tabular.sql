-- Linear classifiers on tabular features: the steps before and after Newton's method.
--
-- The terms are those of linear regression (see common/linear_algebra/cross_products.sql). With
-- the option scale, a coefficient is penalized as if its term had a standard deviation of 1.
-- In an unpenalized logistic regression, the standard errors come from the Hessian H:
--
--     std_error[j] = sqrt(H^-1[j, j])
--
-- Steps: 1. learn the terms (common/features)
--        2. check_coefficient_count, list_parameters, list_label_pairs
--        3. choose_sample_size, encode_rows
--        4. with a holdout: exclude_holdout_rows, fit the rest (newton.sql), and evaluate the model
--        5. fit all rows (newton.sql)
--        6. compute_estimates, compute_weights
--        7. for logistic regression: warn_adjusted_coefficients, list_wald_tests
--        8. combine_coefficients, stored in sqlml._logits
{% from 'common/distributions.sql' import compute_log_f %}
{% from 'common/expansion.sql' import expand_columns %}
{% from 'common/features/encoding.sql' import render_term, attach_inputs %}
{% from 'common/macros.sql' import format_name_list %}

{# Each ridge penalty is the precision of a normal prior: INDICATOR_PRIOR_RIDGE for an indicator's
   coefficient, and INTERCEPT_PRIOR_RIDGE for the intercept. #}
{% set INDICATOR_PRIOR_RIDGE = 1 %}
{% set INTERCEPT_PRIOR_RIDGE = 0.01 %}
{# A sample has SAMPLE_FRACTION of the rows, but at least MIN_SAMPLE_ROWS, and ROWS_PER_TERM rows of
   the rarest label for each term. It is used only if it has under 1 / MIN_REDUCTION of the rows. #}
{% set SAMPLE_FRACTION = 0.05 %}
{% set MIN_SAMPLE_ROWS = 10000 %}
{% set ROWS_PER_TERM = 100 %}
{% set MIN_REDUCTION = 2.5 %}
{# LABEL_PAIR_BASE exceeds every label_id. #}
{% set LABEL_PAIR_BASE = 10000 %}

{# Return the group_id of the Hessian's block for the labels a <= b. #}
{% macro encode_label_pair(a, b) %}{{ a }} * {{ LABEL_PAIR_BASE }} + {{ b }}{% endmacro %}

-- name: check_coefficient_count(classes, outputs, terms, objective) -> (message)
-- Check that the coefficient count is at most objective.max_coefficients.
SELECT (SELECT count(*) FROM {{ classes }}) || ' labels and ' || term_count || ' terms make '
    || output_count * term_count
    || ' coefficients, and the limit is {{ objective.max_coefficients }}.'
    || ' Use fewer labels or features, or a lower max_levels.'
FROM (SELECT count(*) AS output_count FROM {{ outputs }}) AS outputs,
    (SELECT count(*) AS term_count FROM {{ terms }} WHERE row_count > 0) AS terms
WHERE output_count * term_count > {{ objective.max_coefficients }}

-- name: list_parameters(terms, row_counts, outputs, classes, objective, options)
--     -> (parameter_id, matrix_index, problem_id, label_id, term_id, feature_id, kind,
--     mean_weight, is_reference, penalty_scale, initial_value, prior_ridge)
-- List the coefficients, one for each term and each label whose score is learned.
-- matrix_index is the coefficient's row in the Hessian of its problem. It is NULL if the
-- coefficient stays at 0, because its level is the reference or has no rows.
{% set is_reference = "kind = 'level' AND term_id = min(term_id) OVER (PARTITION BY feature_id)"
    if objective.loss == 'logistic' else 'false' %}
{% set squared_scale = 'variance' if options.scale else double(1) %}
SELECT
    CAST(row_number() OVER (ORDER BY label_id, term_id) AS INTEGER) AS parameter_id,
    CASE WHEN is_free THEN CAST(
        count(*) FILTER (WHERE is_free) OVER (PARTITION BY problem_id ORDER BY label_id, term_id)
        AS INTEGER
    ) END AS matrix_index,
    problem_id, label_id, term_id, feature_id, kind,
    total_weight / rows_used AS mean_weight,
    is_reference,
    {% if objective.loss == 'logistic' %}
    -- The reference level's coefficient is fixed at 0, and the intercept is not penalized.
    CASE WHEN kind = 'intercept' THEN 0 ELSE {{ squared_scale }} END AS penalty_scale,
    {{ double("CASE WHEN kind = 'intercept' THEN ln(label_weight / first_weight) ELSE 0 END") }}
        AS initial_value,
    {% else %}
    -- Every level is fitted, and the intercept is penalized.
    CASE WHEN kind = 'number' THEN {{ squared_scale }} ELSE 1 END AS penalty_scale,
    {{ double(0) }} AS initial_value,
    {% endif %}
    CASE
        WHEN kind = 'number' THEN 0
        WHEN kind = 'intercept' THEN {{ INTERCEPT_PRIOR_RIDGE }}
        ELSE {{ INDICATOR_PRIOR_RIDGE }}
    END AS prior_ridge
FROM (
    SELECT
        terms.*,
        rows_used,
        {{ is_reference }} AS is_reference,
        NOT ({{ is_reference }}) AND (kind <> 'other' OR row_count > 0) AS is_free,
        {{ double('row_count') }} / rows_used * CASE
            WHEN kind = 'number' THEN power(coalesce(deviation, 0), 2)
            ELSE 1 - {{ double('row_count') }} / rows_used
        END AS variance
    FROM {{ terms }} AS terms, {{ row_counts }} AS row_counts
) AS terms
CROSS JOIN {{ outputs }} AS outputs
JOIN (
    SELECT
        label_id,
        weight * row_count AS label_weight,
        sum(weight * row_count) OVER () AS total_weight,
        first_value(weight * row_count) OVER (ORDER BY label_id) AS first_weight
    FROM {{ classes }}
) AS totals USING (label_id)

-- name: list_label_pairs(outputs) -> (group_id, a, b)
-- List the pairs of labels that have a block in the Hessian.
SELECT
    {{ encode_label_pair('a.label_id', 'b.label_id') }} AS group_id,
    a.label_id AS a,
    b.label_id AS b
FROM {{ outputs }} AS a
JOIN {{ outputs }} AS b ON a.problem_id = b.problem_id AND a.label_id <= b.label_id

-- name: choose_sample_size(row_counts, terms, classes, max_sample_rows, large_row_count)
--     -> (rows_used, sample_size, threshold, is_sampled, is_large)
-- Choose the size of the sample on which Newton's method starts.
{% set threshold %}least({{ MIN_REDUCTION }} * sample_size, {{ large_row_count }}){% endset %}
SELECT
    rows_used,
    sample_size,
    {{ threshold }} AS threshold,
    rows_used > {{ threshold }} AS is_sampled,
    rows_used > {{ large_row_count }} AS is_large
FROM (
    SELECT
        rows_used,
        CAST(least({{ max_sample_rows }}, floor(greatest(
            {{ MIN_SAMPLE_ROWS }},
            {{ SAMPLE_FRACTION }} * rows_used,
            {{ double('rows_used') }} * {{ ROWS_PER_TERM }} * (SELECT count(*) FROM {{ terms }})
                / (SELECT min(row_count) FROM {{ classes }})
        ))) AS INTEGER) AS sample_size
    FROM {{ row_counts }}
) AS sizes

-- name: is_sampled(sampling, expected=true) -> (row)
-- Continue if the source is {{ 'sampled' if expected else 'encoded in full' }}.
SELECT 1 FROM {{ sampling }} WHERE is_sampled = {{ literal(expected) }}

-- name: render_source_query(encoded_source) -> (relation)
-- Render the query that encodes all rows.
-- A sampled source is encoded on each scan, which avoids a copy.
SELECT '(' || {{ render_text_expression(encoded_source.sql) }} || ')' AS relation

-- name: encode_rows(examples, features, terms, classes, options)
--     -> (label_id, class_weight, t_*, x_*)
-- Encode the rows.
-- t_<term_id> is a numeric term's value, and x_<feature_id> is the term_id of a category's level.
{% set columns = features | map(attribute='column') | list %}
SELECT
    label_id,
    {% if options.class_weight %}
    (ARRAY[{{ expand_columns(classes, '<weight:double>', 'label_id') }}])[label_id] AS class_weight,
    {% else %}
    {{ double(1) }} AS class_weight,
    {% endif %}
    {% call dynamic_sql() %}
    SELECT string_agg(
        {# A category has exactly one term of the kind `other`. #}
        CASE
            WHEN kind = 'other' THEN x || ' AS x_' || feature_id
            ELSE {{ render_term('is_complete') | indent(12) }} || ' AS t_' || term_id
        END,
        ', ' ORDER BY term_id
    )
    FROM (
        {{ attach_inputs(terms, features, columns) | indent(8) }}
    ) AS terms
    WHERE kind <> 'level'
    {% endcall %}

FROM {{ examples }} AS examples

-- name: exclude_holdout_rows(encoded, encoded_holdout) -> (...)
-- Remove the held-out rows from the encoded rows.
SELECT * FROM {{ encoded }} EXCEPT ALL SELECT * FROM {{ encoded_holdout }}

-- name: cancel_holdout_rows(source_rows, encoded_holdout, terms) -> (label_id, class_weight, ...)
-- Cancel the held-out rows in every sum, by appending them with a negative weight.
{% set encoded_terms %}
(
    SELECT
        term_id,
        CASE kind WHEN 'other' THEN 'x_' || feature_id ELSE 't_' || term_id END AS column_name
    FROM {{ terms }}
    WHERE kind <> 'level'
)
{% endset %}
SELECT * FROM {{ source_rows }} AS source_rows
UNION ALL
SELECT label_id, -class_weight, {{ expand_columns(encoded_terms, '<column_name>', 'term_id') }}
FROM {{ encoded_holdout }}

-- name: has_holdout_rows(holdout_rows) -> (row)
-- Fit a model without the holdout, and evaluate it on the held-out rows.
SELECT 1 FROM {{ holdout_rows }} LIMIT 1

-- name: compute_estimates(parameters, state, expansions, objective)
--     -> (label_id, term_id, estimate, std_error, status)
-- Convert the coefficients to the source's units, and compute their standard errors.
{# `expansions` is the result of expand_centered_terms, in common/linear_algebra. #}
WITH solved AS (
    SELECT
        label_id, term_id, parameters.matrix_index, is_reference,
        coalesce(coefficient, 0) AS coefficient, is_fitted, inverse
    FROM {{ parameters }} AS parameters
    LEFT JOIN {{ state }} AS state USING (label_id, term_id)
),

parts AS (
    SELECT label_id, term_id, matrix_index, part_id, inverse_factor, coefficient, inverse
    FROM solved
    JOIN {{ expansions }} AS expansions USING (term_id)
),

uncentered AS (
    SELECT
        a.label_id,
        a.part_id AS term_id,
        sum(a.inverse_factor * a.coefficient) FILTER (WHERE a.term_id = b.term_id) AS estimate,
        sqrt(greatest(sum(a.inverse_factor * a.inverse[b.matrix_index] * b.inverse_factor), 0))
            AS std_error
    FROM parts AS a
    JOIN (SELECT label_id, term_id, matrix_index, part_id, inverse_factor FROM parts) AS b
        ON b.label_id = a.label_id AND b.part_id = a.part_id
    GROUP BY a.label_id, a.part_id
)

SELECT
    label_id, term_id, estimate,
    CASE WHEN is_fitted AND {{ literal(not objective.is_penalized) }} THEN std_error END
        AS std_error,
    {# Under the hinge loss, a term's coefficient is 0 if all its rows are outside the margin. #}
    CASE
        WHEN is_fitted THEN 'fitted'
        WHEN is_reference THEN 'reference'
        ELSE '{{ 'zeroed' if objective.l1 or objective.loss == 'hinge' else 'collinear' }}'
    END AS status
FROM solved
JOIN uncentered USING (label_id, term_id)

-- name: compute_weights(classes, terms, row_counts, state, sharpness)
--     -> (output_id, term_id, mean, weight)
-- Compute the weight of each centered term in each label's log odds.
-- A level with no rows is assigned the mean effect of its categorical feature.
SELECT
    label_id AS output_id, term_id, mean,
    {{ sharpness }} * CASE
        WHEN kind = 'other' AND row_count = 0
        THEN sum(coefficient * mean) OVER (PARTITION BY label_id, feature_id)
        ELSE coefficient
    END AS weight
FROM (
    SELECT
        label_id, term_id, feature_id, kind, terms.row_count,
        coalesce(coefficient, 0) AS coefficient,
        coalesce(fill - centre, {{ double('terms.row_count') }} / rows_used) AS mean
    FROM {{ classes }} AS classes
    CROSS JOIN {{ terms }} AS terms
    CROSS JOIN {{ row_counts }} AS row_counts
    LEFT JOIN {{ state }} AS state USING (label_id, term_id)
) AS coefficients

-- name: warn_adjusted_coefficients(state, terms, quasi_separated, estimates) -> (message)
-- Warn about coefficients that were shrunk or dropped.
SELECT string_agg(message, ' ') FROM (
    SELECT DISTINCT 'Some rows are perfectly separable, so the labels were smoothed'
        || ' to keep the coefficients finite. Setting l1 or l2 replaces the smoothing.'
    FROM {{ state }}
    WHERE outcome = 'separated'
    UNION ALL
    SELECT 'These features got a small ridge penalty, because some label never occurs with one of'
        || ' their levels or missing values: '
        || {{ format_name_list('feature', 'feature_id') }} || '.'
    FROM (
        SELECT DISTINCT feature_id, feature
        FROM {{ terms }}
        JOIN {{ quasi_separated }} AS quasi_separated USING (feature_id)
    ) AS features
    HAVING count(*) > 0
    UNION ALL
    SELECT 'Dropped as constant or collinear, with a coefficient of 0: '
        || {{ format_name_list('term', 'term_id') }} || '.'
    FROM {{ estimates }} AS estimates
    JOIN {{ terms }} AS terms USING (term_id)
    WHERE label_id = 2 AND status = 'collinear' AND row_count > 0
    HAVING count(*) > 0
) AS warnings (message)

-- name: list_wald_tests(estimates, d2) -> (label_id, term_id, d1, d2, z)
-- List each coefficient's Wald test as an F test.
-- With d1 = 1, the F distribution converges to chi-squared(1) as d2 approaches infinity.
SELECT
    label_id, term_id, 1 AS d1, {{ d2 }} AS d2,
    {{ compute_log_f('power(estimate / std_error, 2)') }} AS z
FROM {{ estimates }}
WHERE std_error > 0

-- name: combine_coefficients(weights, estimates, tails)
--     -> (label_id, term_id, weight, mean, status, estimate, std_error, p_value)
-- Combine the weights with the estimates and their p-values.
SELECT
    output_id AS label_id, weights.term_id, weight, mean, status, estimate, std_error,
    {{ 'tail' if tails else double('NULL') }} AS p_value
FROM {{ weights }} AS weights
LEFT JOIN {{ estimates }} AS estimates
    ON estimates.label_id = output_id AND estimates.term_id = weights.term_id
{% if tails %}
LEFT JOIN {{ tails }} AS tails ON tails.label_id = output_id AND tails.term_id = weights.term_id
{% endif %}
