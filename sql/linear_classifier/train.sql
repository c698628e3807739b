-- Logistic regression and the linear SVM: the two losses, and the steps that both solvers share.
--
-- Each label k has a linear score of a row's terms x, and the label with the highest score is the
-- prediction. A row's loss is multiplied by its label's class weight.
--
--     score[k] = b[k] . x
--
-- Logistic regression (objective.loss is 'logistic'), with p = softmax(score), minimizes
--
--     mean of -ln p[the row's label]  +  l2 / 2 * sum(b^2)  +  l1 * sum(|b|)
--
-- The linear SVM (objective.loss is 'hinge') fits each label against the rest. With y = 1 for the
-- rows of label k and y = -1 for the others, it minimizes the squared hinge loss
--
--     c * sum of max(0, 1 - y * score[k])^2  +  sum(b[k]^2) / 2
--
-- and its probabilities are softmax(sharpness * score), for a fitted factor `sharpness`.
--
-- Steps: 1. compute_class_weights, check_class_weights, select_outputs
--        2. on columns: train_tabular.sql, which uses newton.sql
--           on text:    train_text.sql, which uses conjugate_gradients.sql
--        3. for the SVM: fit_score_scale
--        4. warn_not_converged, summarize_fit
{% from 'common/expansion.sql' import expand_label_sum, expand_labels %}

{# A score is clipped to +/- MAX_SCORE, so that its exponential is finite and nonzero. #}
{% set MAX_SCORE = 100 %}
{# The candidates for sharpness are max_sharpness * 2^(-step / SHARPNESS_STEPS_PER_HALVING). #}
{% set SHARPNESS_STEPS = 40 %}
{% set SHARPNESS_STEPS_PER_HALVING = 8 %}
{% set MIN_SHARPNESS = 1.5 %}
{% set SHARPNESS_SAMPLE_SCORES = '3e4' %}
{% set MIN_LOG_ODDS = -50 %}
{# Losses are rounded to 1 / LOSS_ROUNDING_SCALE, so that summation order does not break ties. #}
{% set LOSS_ROUNDING_SCALE = '1e6' %}

{% macro exponentiate_score(score) -%}
exp(least(greatest({{ score }}, -{{ MAX_SCORE }}), {{ MAX_SCORE }}))
{%- endmacro %}

{# Render `text` if label 1 is the reference label, which is not in `outputs` and has the score 0.
   Otherwise render an empty string. #}
{% macro render_if_reference_label(outputs, text) -%}
{% call dynamic_sql() %}
SELECT CASE min(label_id) WHEN 1 THEN '' ELSE {{ literal(text) }} END FROM {{ outputs }}
{% endcall %}
{%- endmacro %}

-- name: compute_class_weights(labels, options) -> (label_id, label, row_count, weight)
-- Compute each label's class weight.
-- If class_weight is balanced, every label has the same total weight.
SELECT
    label_id,
    label,
    row_count,
    {% if options.is_balanced %}
    {{ double('sum(row_count) OVER ()') }} / count(*) OVER () / row_count AS weight
    {% elif options.weights_by_label %}
    CASE label
        {% for label, weight in options.weights_by_label.items() %}
        WHEN {{ literal(label) }} THEN {{ literal(weight) }}
        {% endfor %}
        ELSE 1
    END AS weight
    {% else %}
    {{ double(1) }} AS weight
    {% endif %}
FROM {{ labels }}

-- name: check_class_weights(classes, options) -> (message)
-- Check that class_weight names only existing labels.
SELECT 'class_weight names "' || name || '", which is not a label.'
FROM (
    VALUES
        {% for label in options.weights_by_label %}
        ({{ literal(label) }}){{ ',' if not loop.last }}
        {% endfor %}
) AS weighted_labels (name)
WHERE NOT EXISTS (SELECT 1 FROM {{ classes }} WHERE label = name)
LIMIT 1

-- name: select_outputs(labels, objective, scores_every_label) -> (label_id, problem_id)
-- List the labels whose scores are learned.
-- If label 1 is omitted, its score is 0. Labels with the same problem_id are optimized jointly.
SELECT label_id, {{ 'label_id' if objective.is_one_vs_rest else 0 }} AS problem_id
FROM {{ labels }}
WHERE label_id > 1
{% if scores_every_label %}
    OR (SELECT count(*) FROM {{ labels }}) > 2
{% endif %}

-- name: fit_score_scale(training_scores, classes, max_sharpness) -> (sharpness)
-- Choose the factor that converts scores to log odds.
-- `sharpness` is the candidate with the minimum log loss on a sample of the training rows.
SELECT /* summary */ sharpness
FROM (
    SELECT
        *,
        greatest({{ expand_labels(classes, 'score_<label_id>') }}) AS max_score,
        CASE label_id
            {{ expand_labels(classes, 'WHEN <label_id> THEN score_<label_id>', ' ') }}
        END AS true_score
    FROM (
        SELECT
            *,
            row_number() OVER (ORDER BY score_2, label_id) AS row_index,
            count(*) OVER () AS row_count
        FROM {{ training_scores | indent(8) }} AS scored
    ) AS scored
    -- Sample the training rows at a fixed stride.
    WHERE (row_index - 1) % CAST(
        ceil(row_count * (SELECT count(*) FROM {{ classes }}) / {{ SHARPNESS_SAMPLE_SCORES }})
        AS BIGINT
    ) = 0
    {{ optimization_barrier }}
) AS scored
JOIN {{ classes }} AS classes USING (label_id)
CROSS JOIN (
    SELECT
        {{ max_sharpness }}
            * power({{ double(2) }}, -{{ double('step') }} / {{ SHARPNESS_STEPS_PER_HALVING }})
            AS sharpness
    FROM generate_series(0, {{ SHARPNESS_STEPS }}) AS steps (step)
) AS candidates
WHERE sharpness > {{ MIN_SHARPNESS }}
GROUP BY sharpness
ORDER BY
    round({{ LOSS_ROUNDING_SCALE }} * sum(weight * (
        sharpness * (max_score - true_score) + ln(
            {% call expand_label_sum(classes) %}
            exp(greatest(sharpness * (score_<label_id> - max_score), {{ MIN_LOG_ODDS }}))
            {% endcall %}
        )
    ))),
    sharpness DESC
LIMIT 1

-- name: warn_not_converged(state, objective) -> (message)
-- Warn if the fit did not converge.
SELECT 'The fit had not converged after ' || max(iterations)
    || ' steps. {{ objective.convergence_advice }}'
FROM {{ state }}
HAVING max(outcome) = 'stopped'

-- name: summarize_fit(state, sharpness, critical_z)
--     -> (outcome, iterations, sharpness, critical_z)
-- Summarize the solver's convergence status and iteration count.
-- If the outcomes differ, max(outcome) ranks 'stopped' highest and 'converged' lowest.
SELECT
    max(outcome) AS outcome,
    max(iterations) AS iterations,
    {{ sharpness }} AS sharpness,
    {{ double(literal(critical_z)) }} AS critical_z
FROM {{ state }}
