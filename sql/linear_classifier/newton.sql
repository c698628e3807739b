-- Newton's method for tabular linear classifiers, with quasi-Newton steps between Newton steps.
--
-- With the loss's Hessian H and negative gradient g at the coefficients beta (working_rows.sql),
-- a Newton step solves
--
--     (H + diag(ridge)) next = H beta + g
--
-- with any lasso penalty, by common/linear_algebra/sweep.sql. That also gives the inverse M.
--
-- A gradient costs far less than a Hessian, so the next steps reuse M while they converge quickly.
-- Each step is M G, where G = g - ridge * beta. M is first updated by the BFGS formula, from the
-- previous step s and the decrease y of G:
--
--     M <- M - rho * (s u' + u s') + rho * (1 + rho * y'u) * s s'      u = M y,  rho = 1 / s'y
--
-- A step's decrement, step' G, is twice the decrease of the objective that it predicts. A fit has
-- converged when a Newton step's decrement is within tolerance, and M gives the standard errors.
--
-- The table `state` has a row for each coefficient that is fitted:
--     coefficient, step, gradient   its element of beta, and of the previous step and its G
--     inverse, is_fitted            its row of M, and whether the sweep made it active
--     reuse_count                   the steps that have reused M, or NULL if a Newton step is next
--     iterations                    the number of Newton steps
--     outcome                       NULL until the fit ends
--
-- Steps: 1. initialize_state
--        2. while has_unfinished_problems:
--           a. while can_reuse_inverse: sum the gradient, take_quasi_newton_step
--           b. sum the Hessian and the gradient, build_tableau, sweep it, take_newton_step
--
-- A large source is first fitted on a sample. Each fit starts from the previous one's beta and M.
{% from 'common/linear_algebra/sweep.sql' import PIVOT_TOLERANCE, initialize_sweep_columns %}
{% from 'linear_classifier/train_tabular.sql' import encode_label_pair %}

{# MAX_ITERATIONS is low because each iteration on a large source acquires a few dozen PostgreSQL
   locks, which are held until training ends. #}
{% set MAX_ITERATIONS = 50 %}
{# A step overshot if the gradient along it changed by more than OVERSHOOT_RATIO times the predicted
   change. #}
{% set OVERSHOOT_RATIO = 1.5 %}
{% set OVERSHOOT_TOLERANCE = '1e-9' %}
{# The following five limits apply to the Newton decrement divided by total_weight. #}
{% set MAX_DECREMENT = 4 %}
{% set MAX_QUASI_NEWTON_DECREMENT = 0.25 %}
{% set APPROXIMATE_TOLERANCE = '1e-5' %}
{% set HOLDOUT_TOLERANCE = '1e-6' %}
{% set LARGE_SOURCE_TOLERANCE = '1e-7' %}
{# Only the first MAX_REUSED_INVERSES inverses are reused. After MIN_REUSE_COUNT steps, reuse
   continues only while each decrement is below MAX_DECREMENT_RATIO times the previous one. #}
{% set MAX_REUSED_INVERSES = 3 %}
{% set MIN_REUSE_COUNT = 3 %}
{% set MAX_DECREMENT_RATIO = 0.25 %}
{# If d is decrement / total_weight, the next d is estimated as at least QUADRATIC_FACTOR * d^2. #}
{% set QUADRATIC_FACTOR = 4 %}
{# The rows are treated as linearly separable if a Newton step's decrement, relative to the mean row
   weight, is below SEPARATION_DECREMENT but above SEPARATION_RATIO times the last decrement. #}
{% set SEPARATION_DECREMENT = '1e-3' %}
{% set SEPARATION_RATIO = 0.2 %}
{# The scale of the hinge objective is at most HINGE_SCALE_FLOOR plus HINGE_PENALTY_MULTIPLE times
   the penalty. #}
{% set HINGE_SCALE_FLOOR = '1e-6' %}
{% set HINGE_PENALTY_MULTIPLE = 100 %}
{# CONSTANT_COLUMNS lists the columns of `state` that are the same in every iteration. #}
{% set CONSTANT_COLUMNS -%}
parameter_id, problem_id, label_id, term_id, matrix_index, total_weight, mean_weight, l1_weight,
    ridge, tolerance, converged_outcome
{%- endset %}

{# Select `state` with next_gradient, which is G at the current coefficients. #}
{% macro attach_gradient(state, cross_products) -%}
SELECT state.*, coalesce(value, 0) - ridge * coefficient AS next_gradient
FROM {{ state }} AS state
LEFT JOIN {{ cross_products }} AS cross_products
    ON group_id = {{ encode_label_pair('label_id', 'label_id') }} AND i = 0 AND j = term_id
{%- endmacro %}

{# Render the columns `has_overshot` and `final_decrement`, a problem's convergence threshold. #}
{% macro assess_problem(objective) -%}
coalesce(
    sum((gradient - next_gradient) * step) OVER problem
        > {{ OVERSHOOT_RATIO }} * decrement + {{ OVERSHOOT_TOLERANCE }},
    false
) AS has_overshot,
{% if objective.loss == 'hinge' %}
-- The hinge loss can be far below total_weight, so the ridge penalty also bounds final_decrement.
tolerance * least(
    total_weight,
    {{ HINGE_SCALE_FLOOR }}
        + {{ HINGE_PENALTY_MULTIPLE }} * sum(ridge * coefficient * coefficient) OVER problem
) AS final_decrement
{%- else %}
tolerance * total_weight AS final_decrement
{%- endif %}
{%- endmacro %}

{% set PROBLEM_WINDOW -%}
WINDOW problem AS (
    PARTITION BY problem_id ORDER BY matrix_index
    ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
)
{%- endset %}

-- name: initialize_state(parameters, quasi_separated, smoothing, sampling, warm_start,
--     encoded_rows, is_holdout_fit, objective, options) -> (parameter_id, problem_id, label_id,
--     term_id, matrix_index, total_weight, mean_weight, l1_weight, ridge, tolerance,
--     converged_outcome, coefficient, step, gradient, decrement, inverse, is_fitted, reuse_count,
--     iterations, outcome)
-- Initialize Newton's method.
-- prior_ridge keeps the coefficients of rare levels finite. It applies to the quasi-separated
-- features, and to every feature in the approximate fits of a large source.
{# `encoded_rows` is the table to fit, or none if the rows are read directly from the source. #}
{% set is_sample = 'is_sampled' if encoded_rows else 'false' %}
{% set has_prior = 'is_sampled' if is_holdout_fit and not objective.is_penalized else is_sample %}
SELECT
    parameter_id, problem_id, label_id, term_id, matrix_index, total_weight, mean_weight,
    total_weight * sqrt(penalty_scale) AS l1_weight,
    {% if objective.loss == 'logistic' %}
    {{ literal(options.l2) }} * total_weight * penalty_scale
    {% else %}
    {{ literal(0.5 / options.c) }} * penalty_scale
        * CASE WHEN {{ is_sample }} THEN row_count / rows_used ELSE 1 END
    {% endif %}
        + CASE
            WHEN {{ has_prior }} OR feature_id IN (SELECT feature_id FROM {{ quasi_separated }})
            THEN prior_ridge
            ELSE 0
        END AS ridge,
    CAST(CASE
        WHEN {{ is_sample }} THEN {{ APPROXIMATE_TOLERANCE }}
        WHEN {{ literal(is_holdout_fit) }} THEN {{ HOLDOUT_TOLERANCE }}
        WHEN is_large THEN {{ LARGE_SOURCE_TOLERANCE }}
        ELSE {{ objective.tolerance }}
    END AS DOUBLE PRECISION) AS tolerance,
    CASE
        WHEN (SELECT min(retained) FROM {{ smoothing }}) < 1 THEN 'separated'
        WHEN EXISTS (SELECT 1 FROM {{ quasi_separated }}) THEN 'steadied'
        ELSE 'converged'
    END AS converged_outcome,
    {{ 'coefficient' if warm_start else 'initial_value AS coefficient' }},
    {{ double(0) }} AS step,
    {{ double(0) }} AS gradient,
    {{ double('NULL') }} AS decrement,
    {% if warm_start %}
    {{ zip_arrays('inverse', 'inverse', 'cell * (previous_weight / total_weight)') }} AS inverse,
    is_fitted,
    {{ 'CAST(NULL AS INTEGER)' if objective.l1 else 0 }} AS reuse_count,
    {% else %}
    CAST(NULL AS DOUBLE PRECISION[]) AS inverse,
    false AS is_fitted,
    CAST(NULL AS INTEGER) AS reuse_count,
    {% endif %}
    0 AS iterations,
    CAST(NULL AS TEXT) AS outcome
FROM (
    SELECT *, mean_weight * row_count AS total_weight
    FROM {{ parameters }} AS parameters, {{ sampling }} AS sampling, (
        {% if encoded_rows %}
        SELECT /* summary */ {{ double('greatest(count(*), 1)') }} AS row_count
        FROM {{ encoded_rows }}
        {% else %}
        SELECT rows_used * {{ literal(1.0 - options.holdout * is_holdout_fit) }} AS row_count
        FROM {{ sampling }}
        {% endif %}
    ) AS fitted_rows
    WHERE matrix_index IS NOT NULL
) AS parameters
{% if warm_start %}
JOIN (
    SELECT parameter_id, coefficient, inverse, is_fitted, total_weight AS previous_weight
    FROM {{ warm_start }}
) AS warm_start USING (parameter_id)
{% endif %}

-- name: has_unfinished_problems(state) -> (row)
-- Take Newton steps.
SELECT 1 FROM {{ state }} WHERE outcome IS NULL LIMIT 1

-- name: can_reuse_inverse(state) -> (row)
-- Take quasi-Newton steps.
SELECT 1 FROM {{ state }} WHERE outcome IS NULL AND reuse_count IS NOT NULL LIMIT 1

-- name: take_quasi_newton_step(state, cross_products, can_converge, objective) -> (parameter_id,
--     problem_id, label_id, term_id, matrix_index, total_weight, mean_weight, l1_weight, ridge,
--     tolerance, converged_outcome, coefficient, step, gradient, decrement, inverse, is_fitted,
--     reuse_count, iterations, outcome)
-- Update the inverse Hessian by BFGS and take a quasi-Newton step, unless a Newton step is needed.
-- With z = M G before the update, u is s - z, because s was M times the previous G.
WITH with_gradients AS (
    SELECT *, array_agg(next_gradient) OVER problem AS next_gradients
    FROM (
        {{ attach_gradient(state, cross_products) | indent(8) }}
    ) AS state
    {{ PROBLEM_WINDOW | indent }}
),

with_directions AS (
    SELECT *, {{ inner_product('inverse', 'next_gradients') }} AS z
    FROM with_gradients
    {{ optimization_barrier }}
),

with_products AS (
    SELECT
        *,
        {{ assess_problem(objective) | indent(8) }},
        coalesce(
            1 / nullif(greatest(sum((gradient - next_gradient) * step) OVER problem, 0), 0), 0
        ) AS rho,
        sum((gradient - next_gradient) * (step - z)) OVER problem AS y_u,
        sum(next_gradient * step) OVER problem AS g_s,
        sum(next_gradient * z) OVER problem AS g_z,
        array_agg(step) OVER problem AS s_vector,
        array_agg(step - z) OVER problem AS u_vector
    FROM with_directions
    {{ PROBLEM_WINDOW | indent }}
),

-- The update adds s_factor * s + u_factor * u to this row of M.
with_updates AS (
    SELECT
        *,
        rho * ((1 + rho * y_u) * step - (step - z)) AS s_factor,
        -rho * step AS u_factor,
        g_z + rho * g_s * ((1 + rho * y_u) * g_s - 2 * (g_s - g_z)) AS next_decrement
    FROM with_products
    {{ optimization_barrier }}
),

proposed AS (
    SELECT
        *,
        z + s_factor * g_s + u_factor * (g_s - g_z) AS next_step,
        reuse_count IS NOT NULL AND outcome IS NULL AND NOT has_overshot
            AND next_decrement BETWEEN 0 AND {{ MAX_QUASI_NEWTON_DECREMENT }} * total_weight
            AS is_accepted,
        -- Predict the following decrement from the rate of convergence.
        next_decrement * least(1, next_decrement * greatest(
            1 / nullif(decrement, 0), {{ QUADRATIC_FACTOR }} / total_weight
        )) < final_decrement AS is_last_step
    FROM with_updates
)

SELECT
    {{ CONSTANT_COLUMNS }},
    CASE WHEN is_accepted THEN coefficient + next_step ELSE coefficient END AS coefficient,
    CASE WHEN is_accepted THEN next_step ELSE step END AS step,
    CASE WHEN is_accepted THEN next_gradient ELSE gradient END AS gradient,
    CASE WHEN is_accepted THEN next_decrement ELSE decrement END AS decrement,
    CASE WHEN is_accepted THEN
        {{ zip_arrays('inverse', 's_vector', 'cell + s_factor * other + u_factor * u_vector[place]')
            | indent(8) }}
        ELSE inverse
    END AS inverse,
    is_fitted,
    CASE
        WHEN is_accepted AND NOT is_last_step AND (
            reuse_count + 1 < {{ MIN_REUSE_COUNT }}
            OR next_decrement < {{ MAX_DECREMENT_RATIO }} * decrement
        ) THEN reuse_count + 1
    END AS reuse_count,
    iterations,
    {% if can_converge %}
    CASE WHEN is_accepted AND is_last_step THEN converged_outcome ELSE outcome END AS outcome
    {% else %}
    outcome
    {% endif %}
FROM proposed

-- name: build_tableau(state, cross_products) -> (group_id, term_id, min_pivot, l1_weight,
--     matrix_row, rhs, l1_slope, active_sign, sweep_count, is_done)
-- Build the equations for the next coefficients, (H + ridge) next = H beta + g.
-- Column 0 is g, with the coefficient 1. Its label_id is NULL, which least and greatest ignore.
SELECT
    a.problem_id AS group_id,
    a.matrix_index AS term_id,
    {{ PIVOT_TOLERANCE }} * coalesce(max(value) FILTER (WHERE b.matrix_index = a.matrix_index), 0)
        AS min_pivot,
    l1_weight,
    array_agg(
        coalesce(value, 0)
            + CASE WHEN b.matrix_index = a.matrix_index AND value > 0 THEN ridge ELSE 0 END
        ORDER BY b.matrix_index
    ) FILTER (WHERE b.matrix_index > 0) AS matrix_row,
    coalesce(sum(value * b.coefficient), 0) AS rhs,
    {{ initialize_sweep_columns() }}
FROM {{ state }} AS a
JOIN (
    SELECT problem_id, label_id, term_id, matrix_index, coefficient FROM {{ state }}
    UNION ALL
    SELECT problem_id, NULL, 0, 0, 1 FROM {{ state }} WHERE matrix_index = 1
) AS b ON b.problem_id = a.problem_id
LEFT JOIN {{ cross_products }} AS cross_products
    ON cross_products.group_id = {{ encode_label_pair(
        'least(a.label_id, b.label_id)', 'greatest(a.label_id, b.label_id)'
    ) }}
    AND i = least(a.term_id, b.term_id) AND j = greatest(a.term_id, b.term_id)
GROUP BY a.problem_id, a.matrix_index, l1_weight

-- name: take_newton_step(state, cross_products, solution, objective) -> (parameter_id, problem_id,
--     label_id, term_id, matrix_index, total_weight, mean_weight, l1_weight, ridge, tolerance,
--     converged_outcome, coefficient, step, gradient, decrement, inverse, is_fitted, reuse_count,
--     iterations, outcome)
-- Take the Newton step, or backtrack by half of the previous step if `has_overshot`.
-- The decrement converges quadratically, unless there is no penalty and some rows are separable.
WITH proposed AS (
    SELECT
        state.*,
        solution.coefficient - state.coefficient AS next_step,
        solution.inverse AS next_inverse,
        solution.is_fitted AS is_active
    FROM (
        {{ attach_gradient(state, cross_products) | indent(8) }}
    ) AS state
    JOIN {{ solution | indent }} AS solution
        ON solution.group_id = problem_id AND solution.term_id = matrix_index
),

with_decrements AS (
    SELECT
        *,
        {{ assess_problem(objective) | indent(8) }},
        abs(sum(
            next_step * next_gradient
            {% if objective.l1 %}
            - {{ literal(objective.l1) }} * l1_weight
                * (abs(coefficient + next_step) - abs(coefficient))
            {% endif %}
        ) OVER problem) AS next_decrement
    FROM proposed
    {{ PROBLEM_WINDOW | indent }}
),

-- Damp the step if next_decrement exceeds MAX_DECREMENT * total_weight (near-zero curvature).
damped AS (
    SELECT *, 1 / greatest(1, next_decrement / total_weight / {{ MAX_DECREMENT }}) AS step_fraction
    FROM with_decrements
)

SELECT
    {{ CONSTANT_COLUMNS }},
    coefficient + CASE WHEN has_overshot THEN -step / 2 ELSE step_fraction * next_step END
        AS coefficient,
    CASE WHEN has_overshot THEN step / 2 ELSE step_fraction * next_step END AS step,
    CASE WHEN has_overshot THEN gradient ELSE next_gradient END AS gradient,
    CASE WHEN has_overshot THEN decrement / 2 ELSE step_fraction * next_decrement END AS decrement,
    next_inverse AS inverse,
    is_active AS is_fitted,
    CASE
        WHEN NOT has_overshot AND step_fraction = 1 AND iterations < {{ MAX_REUSED_INVERSES }}
            AND {{ literal(not objective.l1) }} THEN 0
    END AS reuse_count,
    iterations + 1 AS iterations,
    CASE
        WHEN NOT has_overshot AND next_decrement < final_decrement THEN converged_outcome
        {% if not objective.is_penalized %}
        -- The first condition ensures that the previous step was a Newton step too.
        WHEN iterations > {{ MAX_REUSED_INVERSES }} AND NOT has_overshot
            AND next_decrement BETWEEN {{ SEPARATION_RATIO }} * decrement
                AND {{ SEPARATION_DECREMENT }} * mean_weight THEN 'separated'
        {% endif %}
        WHEN iterations + 1 >= {{ MAX_ITERATIONS }} THEN 'stopped'
    END AS outcome
FROM damped
