-- The line search of conjugate_gradients.sql: Newton's method on the length of a step.
--
--     step <- step - slope / curvature
--
-- `slope` and `curvature` are the objective's first and second derivatives along the direction.
-- The fit has converged when a step's `gain` is at most `tolerance` times the total penalty.
--
-- A loss supplies its derivative by each score, and its second derivative along the direction:
--
--     logistic   p[k] - [label = k], where p[k] = e_k / total and e_k = exp(score[k])
--     hinge      violation[k], which is score[k] - y inside the margin, and otherwise 0
--
-- Steps: 1. initialize_search
--        2. for each direction, while needs_line_search: evaluate_step, refine_step
{% from 'common/expansion.sql' import expand_labels, expand_sum %}
{% from 'common/linear_algebra/cross_products.sql' import unpivot_columns %}
{% from 'linear_classifier/train.sql' import exponentiate_score, render_if_reference_label %}

{# The tolerance is proportional to entries * (SCAN_COST + labels), the cost of an iteration. #}
{% set SCAN_COST = 10 %}
{% set TOLERANCE_PER_COST = '2e-10' %}
{% set MIN_TOLERANCE = '5e-6' %}
{% set MAX_TOLERANCE = '3e-3' %}
{% set HOLDOUT_TOLERANCE_FACTOR = 5 %}
{% set HOLDOUT_TOLERANCE_OFFSET = '2e-4' %}
{# A fit evaluates the loss at most MEAN_EVALUATIONS times its iteration limit. #}
{% set MEAN_EVALUATIONS = 2 %}
{# A fit that reaches the iteration limit is reported as converged if it meets FINAL_TOLERANCE. #}
{% set FINAL_TOLERANCE = '1e-3' %}
{# `scaled_move` is the maximum absolute change in a score, divided by SCORE_CHANGE_UNIT. #}
{% set SCORE_CHANGE_UNIT = 4 %}
{% set MAX_UNDAMPED_MOVE = 0.01 %}
{% set MAX_ACCEPTED_MOVE = 0.5 %}
{% set MAX_MOVE = 20 %}
{% set BACKTRACKING_DIVISOR = 3 %}
{# MIN_CURVATURE, MIN_PENALTY and MIN_GAIN keep divisions and comparisons defined when the weights
   or the search direction are 0. #}
{% set MIN_CURVATURE = '1e-100' %}
{% set MIN_PENALTY = '1e-12' %}
{% set MIN_GAIN = '1e-20' %}

{# Render the column pattern for the derivative of a document's `loss` with respect to one score. #}
{% macro render_loss_derivative(loss) -%}
{% if loss == 'logistic' %}
(e_<label_id> / total - CASE WHEN <label_id> = label_id THEN 1 ELSE 0 END)
{%- else %}
violation_<label_id>
{%- endif %}
{%- endmacro %}

{# Render the column pattern for one label's component of the second derivative of `loss` along the
   search direction. #}
{% macro render_curvature(loss) -%}
{% if loss == 'logistic' %}
e_<label_id> / total * change_<label_id> * (change_<label_id> - total_change / total)
{%- else %}
CASE WHEN violation_<label_id> <> 0 THEN change_<label_id> * change_<label_id> ELSE 0 END
{%- endif %}
{%- endmacro %}

{# Render a select list that returns a row for each label in `outputs`, with label_id and an
   aggregate for each keyword argument. #}
{% macro aggregate_by_label(outputs) -%}
{{ unpivot_columns(outputs, 'label_id', label_id='<label_id>', **kwargs) }}
{%- endmacro %}

{# Select one row that has each named column of `search` for each label, such as step_2 and step_3.
   If `search` is empty there is no row, so that a join with it skips the scan. #}
{% macro pivot_line_search(search, outputs) -%}
{% set columns = varargs %}
(
    SELECT
        {% call expand_labels(outputs) %}
        {% for column in columns %}
        min({{ column }}) FILTER (WHERE label_id = <label_id>) AS {{ column }}_<label_id>
            {{- ',' if not loop.last }}
        {% endfor %}
        {% endcall %}
    FROM {{ search }}
    HAVING count(*) > 0
)
{%- endmacro %}

-- name: initialize_search(outputs, entries, weights, excludes_holdout)
--     -> (label_id, problem_id, tolerance, momentum, step, last_step, lower_bound, upper_bound,
--     penalty, penalty_slope, penalty_curvature, iterations, evaluations, is_step_final, outcome)
-- Initialize the line search.
-- `tolerance` increases with the entry and label counts, and is higher if `excludes_holdout`.
SELECT
    label_id, problem_id,
    (
        SELECT /* summary */
            least(
                greatest(
                    count(*) * (SELECT {{ double(SCAN_COST ~ ' + count(*)') }} FROM {{ outputs }})
                        * {{ TOLERANCE_PER_COST }},
                    {{ MIN_TOLERANCE }}
                ),
                {{ MAX_TOLERANCE }}
            )
            {% if excludes_holdout %}
                * {{ HOLDOUT_TOLERANCE_FACTOR }} + {{ HOLDOUT_TOLERANCE_OFFSET }}
            {% endif %}
        FROM {{ entries }}
    ) AS tolerance,
    {{ double(0) }} AS momentum, {{ double(1) }} AS step, {{ double(0) }} AS last_step,
    {{ double('NULL') }} AS lower_bound, {{ double('NULL') }} AS upper_bound,
    {{ double(0) }} AS penalty, {{ double(0) }} AS penalty_slope, penalty_curvature,
    0 AS iterations, 0 AS evaluations, true AS is_step_final, CAST(NULL AS TEXT) AS outcome
FROM {{ outputs }} AS outputs
JOIN (
    SELECT {{ aggregate_by_label(
        outputs, penalty_curvature='sum(ridge * direction_<label_id> * direction_<label_id>)'
    ) }}
    FROM {{ weights }}
) AS penalties USING (label_id)

-- name: evaluate_step(scores, search, outputs, objective)
--     -> (row_id, label_id, cost, change_*, e_*, violation_*, total?, total_change?)
-- Compute the inputs of each document's loss at the end of the step.
{% set score = 'score_<label_id> + step_<label_id> * change_<label_id>' %}
{% if objective.loss == 'logistic' %}
SELECT
    *,
    {{ render_if_reference_label(outputs, '1 + ') }}
    {{ expand_sum(outputs, 'e_<label_id>', 'label_id') }} AS total,
    {{ expand_sum(outputs, 'e_<label_id> * change_<label_id>', 'label_id') }} AS total_change
    {{- projection_barrier }}
{% else %}
SELECT *
{% endif %}
FROM (
    SELECT
        row_id, label_id, cost,
        {% call expand_labels(outputs) %}
        change_<label_id>,
        {% if objective.loss == 'logistic' %}
        {{ exponentiate_score(score) }} AS e_<label_id>
        {% else %}
        CASE
            WHEN <label_id> = label_id THEN least({{ score }} - 1, 0)
            ELSE greatest({{ score }} + 1, 0)
        END AS violation_<label_id>
        {% endif %}
        {% endcall %}{{ projection_barrier }}
    FROM {{ scores }} AS scores, {{ pivot_line_search(search, outputs, 'step') | indent }} AS search
) AS stepped

-- name: needs_line_search(search) -> (row)
-- Search along the direction.
SELECT 1 FROM {{ search }} WHERE NOT is_step_final LIMIT 1

-- name: refine_step(search, loss_inputs, weights, outputs, max_iterations, objective)
--     -> (label_id, problem_id, tolerance, momentum, step, last_step, lower_bound, upper_bound,
--     penalty, penalty_slope, penalty_curvature, iterations, evaluations, is_step_final, outcome)
-- Refine `step` by Newton's method, or by bisection if the Newton step is outside the bracket.
-- Under the logistic loss, the step is damped if scaled_move exceeds MAX_UNDAMPED_MOVE, because
-- the quadratic approximation is accurate only locally.
{% set max_evaluations = MEAN_EVALUATIONS * max_iterations %}
WITH losses AS (
    SELECT /* summary */ {{ aggregate_by_label(
        outputs,
        loss_slope='sum(cost * ' ~ render_loss_derivative(objective.loss) ~ ' * change_<label_id>)',
        loss_curvature='sum(cost * ' ~ render_curvature(objective.loss) ~ ')',
        max_change='max(abs(change_<label_id>))' if objective.loss == 'logistic' else '0',
    ) }}
    FROM {{ loss_inputs | indent }} AS loss_inputs
),

-- Along the direction, the objective's penalty is
-- penalty / 2 + penalty_slope * step + penalty_curvature * step^2 / 2.
penalties AS (
    SELECT {{ aggregate_by_label(
        outputs,
        penalty_slope='sum(ridge * weight_<label_id> * direction_<label_id>)',
        penalty_curvature='sum(ridge * direction_<label_id> * direction_<label_id>)',
    ) }}
    FROM {{ weights }}
),

derivatives AS (
    SELECT
        label_id, problem_id, tolerance, momentum, step, last_step, lower_bound, upper_bound,
        penalty, penalties.penalty_slope, penalties.penalty_curvature, iterations, evaluations,
        sum(loss_slope + penalties.penalty_slope + penalties.penalty_curvature * step)
            OVER problem AS slope,
        greatest(
            sum(loss_curvature + penalties.penalty_curvature) OVER problem, {{ MIN_CURVATURE }}
        ) AS curvature,
        max(max_change) OVER problem / {{ SCORE_CHANGE_UNIT }} AS move_scale,
        count(*) OVER problem AS label_count
    FROM {{ search }} AS search
    JOIN losses USING (label_id)
    JOIN penalties USING (label_id)
    WINDOW problem AS (PARTITION BY problem_id)
),

proposed AS (
    SELECT
        *,
        step - CASE
            WHEN scaled_move > {{ MAX_UNDAMPED_MOVE }}
            THEN sign(slope) * ln(1 + least(scaled_move, {{ MAX_MOVE }})) / move_scale
            ELSE slope / curvature
        END AS newton_step,
        CASE WHEN slope < 0 THEN step ELSE lower_bound END AS next_lower,
        CASE WHEN slope > 0 THEN step ELSE upper_bound END AS next_upper
    FROM (
        SELECT *, move_scale * abs(slope) / curvature AS scaled_move FROM derivatives
    ) AS with_moves
),

-- `gain` is twice the objective's predicted decrease from step 0 to newton_step. `shortfall` is
-- twice the predicted decrease from the current `step` to newton_step.
totals AS (
    SELECT
        *,
        sum(newton_step * curvature * newton_step / label_count) OVER () AS gain,
        sum(slope * (step - newton_step) / label_count) OVER () AS shortfall,
        sum(penalty) OVER () + {{ MIN_PENALTY }} AS total_penalty,
        max(scaled_move) OVER () < {{ MAX_ACCEPTED_MOVE }} AS is_small_move
    FROM proposed
),

evaluated AS (
    SELECT *, is_small_move AND shortfall <= gain + {{ MIN_GAIN }} AS is_accepted FROM totals
)

SELECT
    label_id, problem_id, tolerance, momentum,
    CASE
        WHEN NOT is_accepted AND evaluations >= {{ max_evaluations }} THEN coalesce(next_lower, 0)
        WHEN (newton_step - next_lower) * (next_upper - newton_step) < 0
            THEN (next_lower + next_upper) / 2
        WHEN scaled_move > 1 AND slope > 0 AND next_lower IS NULL
            THEN least(newton_step, step / {{ BACKTRACKING_DIVISOR }})
        ELSE newton_step
    END AS step,
    last_step, next_lower AS lower_bound, next_upper AS upper_bound,
    penalty, penalty_slope, penalty_curvature, iterations, evaluations + 1 AS evaluations,
    is_accepted OR evaluations >= {{ max_evaluations }} AS is_step_final,
    CASE
        WHEN is_accepted AND gain <= tolerance * total_penalty THEN 'converged'
        WHEN iterations >= {{ max_iterations }} OR evaluations >= {{ max_evaluations }} THEN CASE
            WHEN greatest(gain, shortfall) <= {{ FINAL_TOLERANCE }} * total_penalty THEN 'converged'
            ELSE 'stopped'
        END
    END AS outcome
FROM evaluated
