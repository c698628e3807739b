-- Preconditioned nonlinear conjugate gradients, for linear classifiers on text.
--
-- For the gradient g of the objective in train_text.sql and a diagonal preconditioner M, each
-- iteration computes:
--
--     momentum  = max(0, g' M (g - previous g) / (previous g' M previous g))      (Polak-Ribiere)
--     direction = momentum * previous direction - M g
--     weights   = weights + step * direction, for the best step (line_search.sql)
--
-- The tables have a column for each label in `outputs`, such as weight_2 and weight_3:
--     weights   a row for each term: weight_*, gradient_* and direction_*
--     scores    a row for each document: score_*, and its change_* for a step of 1. With these,
--               the line search does not scan the TF-IDF entries.
--     search    a row for each label: the state of the line search
-- A step is applied one iteration late: the current weight is weight + step * direction.
--
-- Steps: 1. initialize_weights, initialize_search, update_scores
--        2. while has_unfinished_labels:
--           a. compute_gradients
--           b. start_line_search, update_directions, update_scores
--           c. while needs_line_search: refine_step
--        3. apply_last_step
{% from 'common/expansion.sql' import expand_labels %}
{% from 'linear_classifier/line_search.sql'
    import aggregate_by_label, pivot_line_search, render_loss_derivative %}
{% from 'linear_classifier/train.sql' import render_if_reference_label %}

{# The preconditioner uses ASSUMED_CURVATURE as the second derivative of a document's loss. #}
{% set ASSUMED_CURVATURE = 0.02 %}

-- name: initialize_weights(entries, examples, classes, outputs, warm_start, objective)
--     -> (term_id, ridge, preconditioner, weight_*, gradient_*, direction_*)
-- Initialize the weights to 0, and the first direction to `warm_start` or to the optimal biases.
-- A term in many documents has a greater curvature, so the preconditioner reduces its step size.
{% set biases %}
(
    SELECT
        label_id,
        {% if objective.loss == 'logistic' %}
        ln(prior / CASE label_count WHEN 2 THEN 1 - prior ELSE 1.0 / label_count END) AS bias
        {% else %}
        2 * prior - 1 AS bias
        {% endif %}
    FROM (
        SELECT
            label_id,
            weight * row_count / sum(weight * row_count) OVER () AS prior,
            count(*) OVER () AS label_count
        FROM {{ classes }}
    ) AS priors
    JOIN {{ outputs }} AS outputs USING (label_id)
)
{% endset %}
{# Only the SVM penalizes the bias. #}
{% set ridge -%}
CASE term_id WHEN 0 THEN {{ 1 if objective.loss == 'hinge' else 0 }} ELSE 1 END
{%- endset %}
SELECT
    term_id,
    ridge,
    1 / (
        ridge + {{ ASSUMED_CURVATURE }}
            * least(1, (SELECT /* summary */ avg(cost) FROM {{ examples }})) * sum_of_squares
    ) AS preconditioner,
    {% call expand_labels(biases) %}
    {{ double(0) }} AS weight_<label_id>,
    {{ double(0) }} AS gradient_<label_id>,
    {% if warm_start %}
    coalesce(warm_start.weight_<label_id>, 0) AS direction_<label_id>
    {% else %}
    CASE term_id WHEN 0 THEN <bias:double> ELSE 0 END AS direction_<label_id>
    {% endif %}
    {% endcall %}
FROM (
    SELECT /* summary */ term_id, {{ double(ridge) }} AS ridge, sum(x * x) AS sum_of_squares
    FROM {{ entries }}
    GROUP BY term_id
) AS terms
{% if warm_start %}
LEFT JOIN {{ warm_start }} AS warm_start USING (term_id)
{% endif %}

-- name: update_scores(previous_scores, examples, entries, weights, search, outputs)
--     -> (row_id, label_id, cost, score_*, change_*)
-- Update the documents' scores, and compute their change along the direction.
SELECT
    row_id, label_id, cost,
    {% call expand_labels(outputs) %}
    {% if previous_scores %}
    score_<label_id> + last_step_<label_id> * old.change_<label_id> AS score_<label_id>,
    {% else %}
    {{ double(0) }} AS score_<label_id>,
    {% endif %}
    new.change_<label_id>
    {% endcall %}
FROM {{ previous_scores or examples }} AS old
JOIN (
    SELECT
        row_id,
        {{ expand_labels(outputs, 'sum(x * direction_<label_id>) AS change_<label_id>') }}
    FROM {{ entries }} AS entries
    JOIN {{ weights }} AS weights USING (term_id)
    GROUP BY row_id
) AS new USING (row_id)
{% if previous_scores %}
CROSS JOIN {{ pivot_line_search(search, outputs, 'last_step') }} AS search
{% endif %}

-- name: has_unfinished_labels(search) -> (row)
-- Fit the weights of the terms.
SELECT 1 FROM {{ search }} WHERE outcome IS NULL LIMIT 1

-- name: compute_gradients(weights, entries, loss_inputs, search, outputs, objective)
--     -> (term_id, gradient_*)
-- Compute the gradient at the end of the step.
SELECT
    term_id,
    {% call expand_labels(outputs) %}
    ridge * (weight_<label_id> + step_<label_id> * direction_<label_id>)
        + coalesce(loss_gradient_<label_id>, 0) AS gradient_<label_id>
    {% endcall %}
FROM {{ weights }} AS weights
JOIN (
    SELECT /* summary */
        term_id,
        {{ expand_labels(outputs, 'sum(x * slope_<label_id>) AS loss_gradient_<label_id>') }}
    FROM {{ entries }} AS entries
    JOIN (
        -- Compute the loss derivative for each score. Zeros become NULL, so that sum() skips them.
        SELECT
            row_id,
            {% call expand_labels(outputs) %}
            nullif(cost * {{ render_loss_derivative(objective.loss) }}, 0) AS slope_<label_id>
            {% endcall %}{{ projection_barrier }}
        FROM {{ loss_inputs | indent(8) }} AS loss_inputs
    ) AS slopes USING (row_id)
    GROUP BY term_id
) AS loss_gradients USING (term_id)
CROSS JOIN {{ pivot_line_search(search, outputs, 'step') }} AS search

-- name: start_line_search(search, weights, gradients, outputs)
--     -> (label_id, problem_id, tolerance, momentum, step, last_step, lower_bound, upper_bound,
--     penalty, penalty_slope, penalty_curvature, iterations, evaluations, is_step_final, outcome)
-- Compute the momentum by the Polak-Ribiere formula, and start a new line search.
-- The line search starts from the previous iteration's step length.
SELECT
    label_id, problem_id, tolerance,
    coalesce(
        greatest(sum(numerator) OVER problem / nullif(sum(denominator) OVER problem, 0), 0), 0
    ) AS momentum,
    CASE WHEN iterations > 0 THEN abs(step) ELSE 0 END AS step,
    step AS last_step,
    {{ double('NULL') }} AS lower_bound,
    {{ double('NULL') }} AS upper_bound,
    penalty + (2 * penalty_slope + penalty_curvature * step) * step AS penalty,
    penalty_slope, penalty_curvature,
    iterations + 1 AS iterations, evaluations, false AS is_step_final, outcome
FROM {{ search }} AS search
JOIN (
    SELECT {{ aggregate_by_label(
        outputs,
        numerator='sum(preconditioner * new.gradient_<label_id>'
            ' * (new.gradient_<label_id> - old.gradient_<label_id>))',
        denominator='sum(preconditioner * old.gradient_<label_id> * old.gradient_<label_id>)',
    ) }}
    FROM {{ weights }} AS old
    JOIN {{ gradients }} AS new USING (term_id)
) AS products USING (label_id)
WINDOW problem AS (PARTITION BY problem_id)

-- name: update_directions(weights, gradients, search, outputs)
--     -> (term_id, ridge, preconditioner, weight_*, gradient_*, direction_*)
-- Apply the previous step, and compute the next direction.
SELECT
    term_id, ridge, preconditioner,
    {% call expand_labels(outputs) %}
    weight_<label_id> + last_step_<label_id> * direction_<label_id> AS weight_<label_id>,
    new.gradient_<label_id>,
    momentum_<label_id> * direction_<label_id> - preconditioner * new.gradient_<label_id>
        AS direction_<label_id>
    {% endcall %}
FROM {{ weights }} AS old
JOIN {{ gradients }} AS new USING (term_id)
CROSS JOIN {{ pivot_line_search(search, outputs, 'last_step', 'momentum') }} AS search

-- name: apply_last_step(weights, search) -> (term_id, weight_*)
-- Apply the last step to the weights.
SELECT
    term_id,
    {% call expand_labels(search) %}
    weight_<label_id> + <step:double> * direction_<label_id> AS weight_<label_id>
    {% endcall %}
FROM {{ weights }}

-- name: select_training_scores(scores, search, outputs) -> (label_id, score_*)
-- Select each training document's final score for every label.
SELECT
    label_id,
    {{ render_if_reference_label(outputs, '0 AS score_1, ') }}
    {% call expand_labels(search) %}
    score_<label_id> + <step:double> * change_<label_id> AS score_<label_id>
    {% endcall %}
FROM {{ scores }}
