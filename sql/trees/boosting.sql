-- Trees: gradient boosting. train.sql has the overview.
--
-- A row has a score for each output: one in regression or binary classification, and otherwise one
-- per label. Each round grows a tree for each output, and adds each row's leaf value to its score:
--
--     fitted     = the score, its sigmoid for two labels, or the softmax for over two labels
--     gradient   = y - fitted, where y is the target, or 1 for the row's label and 0 for the others
--     Hessian    = fitted * (1 - fitted), or 1 in regression
--     leaf value = learning_rate * sum of the gradients / (sum of the Hessians + l2)
--
-- A second model, with excludes_holdout, is boosted in the same rounds. It does not train on the
-- holdout or on the validation rows, and its validation loss determines early stopping.
--
-- Steps:
-- 1. select_targets, compute_base_scores, initialize_scores, initialize_progress.
-- 2. While has_next_round: list_round_trees, sample_gradients, grow.sql, update_scores,
--    update_progress.
-- 3. select_last_tree: the trees of the rounds after best_round are dropped.
{% from 'trees/macros.sql' import MIN_HESSIAN, PRIME, compute_tree_key, descend_to_leaves %}
{% from 'trees/macros.sql' import get_root_id, is_drawn, quantize_value %}

{% set VALIDATION_SHARE, MAX_VALIDATION_ROWS = 0.2, 20000.0 %}
{% set MIN_ROWS_FOR_VALIDATION = 250 %}
{# PSEUDOCOUNT is added to each label's row count, so that the label's base score is finite. #}
{% set PSEUDOCOUNT = 0.001 %}
{# The Huber loss is linear beyond the HUBER_QUANTILE quantile of the absolute residuals. #}
{% set HUBER_QUANTILE = 0.8 %}
{# MAX_STEP bounds a Newton step, because the Hessian sum h can be nearly 0. MAX_SCORE bounds a
   score, so that exp(score) cannot overflow. #}
{% set MAX_STEP, MAX_SCORE = 10, 200 %}
{% set MIN_PROBABILITY, MIN_LOSS = 1e-6, 1e-300 %}
{% set LOSS_PRECISION = '1e9' %}
{# Early stopping keeps at least MIN_TOTAL_LEARNING_RATE / learning_rate rounds, because an earlier
   minimum of the validation loss is mostly noise. #}
{% set MIN_TOTAL_LEARNING_RATE = 2 %}

{# Compute a node's value: its clipped Newton step s_1 / (h + l2), times learning_rate. #}
{% macro compute_newton_step(options) -%}
{% set step %}s_1 / (h + {{ literal(options.l2 + MIN_HESSIAN) }}){% endset %}
{{ literal(options.learning_rate) }} * greatest(-{{ MAX_STEP }}, least({{ step }}, {{ MAX_STEP }}))
{%- endmacro %}

{# Convert the column `score` to a fitted value: the score itself in regression, or the probability
   of the output's label in classification. #}
{% macro compute_fitted_value(options, labels) -%}
{% if options.predicts_numbers %}
score
{%- else %}
{% set odds %}exp(greatest(-{{ MAX_SCORE }}, least(score, {{ MAX_SCORE }}))){% endset %}
{% set sigmoid_total %}(1 + {{ odds }}){% endset %}
{% set softmax_total %}sum({{ odds }}) OVER (PARTITION BY row_id, excludes_holdout){% endset %}
{{ odds }} / {% call dynamic_sql() %}
SELECT CASE count(*) WHEN 2 THEN {{ literal(sigmoid_total) }} ELSE {{ literal(softmax_total) }} END
FROM {{ labels }}
{% endcall %}
{%- endif %}
{%- endmacro %}

-- name: select_targets(binned_rows, labels, settings, holdout_flag, options)
--     -> (row_id, random_key, x, excludes_holdout, is_validation, output_id, y)
-- Select each row's target per output, for the final model and the validation model.
{% set validation_share -%}
{% if options.early_stopping %}
(
    SELECT CASE
        WHEN sample_size >= {{ MIN_ROWS_FOR_VALIDATION }}
        THEN least({{ VALIDATION_SHARE }}, {{ MAX_VALIDATION_ROWS }} / sample_size)
        ELSE 0
    END
    FROM {{ settings }}
)
{%- else %}0{% endif %}
{%- endset %}
SELECT
    row_id,
    random_key,
    x,
    excludes_holdout,
    excludes_holdout
        AND random_key < {{ PRIME }} * {{ validation_share | indent }} AS is_validation,
    {% if options.predicts_numbers %}
    1 AS output_id,
    y
    {% else %}
    label_id AS output_id,
    {{ double('CAST(y = label_id AS INTEGER)') }} AS y
    {% endif %}
FROM {{ binned_rows }} AS binned_rows
CROSS JOIN (
    SELECT false AS excludes_holdout
    UNION ALL
    SELECT true
    WHERE {{ validation_share | indent }} > 0 OR (SELECT has_holdout FROM {{ holdout_flag }})
) AS models
{% if not options.predicts_numbers %}
CROSS JOIN (
    SELECT label_id FROM {{ labels }} WHERE label_id > 1 OR (SELECT count(*) FROM {{ labels }}) > 2
) AS outputs
{% endif %}
WHERE NOT (excludes_holdout AND is_holdout)

-- name: compute_base_scores(targets, labels, options)
--     -> (excludes_holdout, output_id, node_id, output_index, output_count, base_score)
-- Compute base_score, the constant that minimizes the loss, for each model and output.
-- node_id is the id of the root node of the output's tree, and is the same in every round.
{% set share %}((sum(y) + {{ PSEUDOCOUNT }}) / (count(*) + {{ 2 * PSEUDOCOUNT }})){% endset %}
SELECT /* summary */
    excludes_holdout,
    output_id,
    {{ get_root_id('row_number() OVER (ORDER BY excludes_holdout, output_id)') }} AS node_id,
    dense_rank() OVER (ORDER BY output_id) AS output_index,
    max(output_id) OVER () - min(output_id) OVER () + 1 AS output_count,
    {% if not options.predicts_numbers %}
    ln(
        {{ share }}
            / CASE WHEN (SELECT count(*) FROM {{ labels }}) = 2 THEN 1 - {{ share }} ELSE 1 END
    ) AS base_score
    {% elif options.loss == 'huber' %}
    percentile_cont(0.5) WITHIN GROUP (ORDER BY y) AS base_score
    {% else %}
    sum(y) / count(*) AS base_score
    {% endif %}
FROM {{ targets }} AS targets
WHERE NOT is_validation
GROUP BY excludes_holdout, output_id

-- name: initialize_progress() -> (round_count, best_round, best_loss)
-- Initialize the early stopping state: round_count, best_round and best_loss.
SELECT 0 AS round_count, 0 AS best_round, {{ double('NULL') }} AS best_loss

-- name: initialize_scores(targets, base_scores, labels, options)
--     -> (row_id, random_key, excludes_holdout, is_validation, y, root_id, x, score, fitted)
-- Initialize each row's score to base_score.
SELECT *, {{ compute_fitted_value(options, labels) }} AS fitted
FROM (
    SELECT
        row_id, random_key, excludes_holdout, is_validation, y, node_id AS root_id, x,
        base_score AS score
    FROM {{ targets | indent }} AS targets
    JOIN {{ base_scores }} AS base_scores USING (excludes_holdout, output_id)
) AS scores

-- name: has_next_round(progress, options) -> (row)
-- Run the rounds of boosting.
SELECT 1 FROM {{ progress }}
WHERE round_count < {{ options.trees }}
    {% if options.early_stopping %}
    AND round_count - best_round < {{ options.early_stopping }}
    {% endif %}

-- name: list_round_trees(base_scores, progress, options)
--     -> (node_id, excludes_holdout, output_id, tree, tree_key)
-- List this round's trees, one for each model and output.
SELECT
    node_id,
    excludes_holdout,
    output_id,
    CAST(round_count * output_count + output_index AS INTEGER) AS tree,
    {{ compute_tree_key('round_count', options.seed) }} AS tree_key
FROM {{ base_scores }} AS base_scores, {{ progress }} AS progress

-- name: sample_gradients(boosted_rows, trees, settings, options)
--     -> (node_id, x, sample_weight, y, h)
-- Sample each tree's rows, with the negative gradient of the loss as y and its Hessian as h.
WITH drawn_rows AS NOT MATERIALIZED (
    SELECT node_id, x, y - fitted AS residual, fitted
    FROM {{ boosted_rows }} AS boosted_rows
    JOIN {{ mark_build_side(trees, 'node_id') }} AS trees ON node_id = root_id
    WHERE {{ is_drawn(settings) }} AND NOT is_validation
)

{% if options.loss == 'huber' %}
-- The gradient of the Huber loss is the residual, clipped to between -delta and delta.
SELECT
    node_id,
    x,
    1 AS sample_weight,
    {{ quantize_value('greatest(-delta, least(residual, delta))', settings) }} AS y,
    {{ double(1) }} AS h
FROM drawn_rows
JOIN (
    SELECT node_id, coalesce(
        nullif(percentile_disc({{ HUBER_QUANTILE }}) WITHIN GROUP (ORDER BY abs(residual)), 0),
        max(abs(residual))
    ) AS delta
    FROM drawn_rows
    GROUP BY node_id
) AS deltas USING (node_id)
{% else %}
SELECT
    node_id,
    x,
    1 AS sample_weight,
    {{ quantize_value('residual', settings) }} AS y,
    {% if options.predicts_numbers %}
    {{ double(1) }} AS h
    {% else %}
    {{ quantize_value('fitted * (1 - fitted)', settings) }} AS h
    {% endif %}
FROM drawn_rows
{% endif %}

-- name: update_scores(boosted_rows, new_nodes, features, labels, options)
--     -> (row_id, random_key, excludes_holdout, is_validation, y, root_id, x, score, fitted)
-- Add the new trees' leaf values to the scores of all the rows.
{% set carried = ['row_id', 'random_key', 'excludes_holdout', 'is_validation', 'y', 'root_id'] %}
{% set rows_at_roots %}(SELECT *, root_id AS node_id FROM {{ boosted_rows }}){% endset %}
{% set nodes = mark_build_side(new_nodes) %}
{% set row_leaves =
    descend_to_leaves(rows_at_roots, nodes, features, carried + ['score'], options.max_depth) %}
SELECT *, {{ compute_fitted_value(options, labels) }} AS fitted
FROM (
    SELECT
        {% for column in carried %}
        row_leaves.{{ column }},
        {% endfor %}
        x,
        score + {{ compute_newton_step(options) }} AS score
    FROM {{ row_leaves | indent }} AS row_leaves
    JOIN {{ nodes }} AS leaves USING (node_id)
) AS scores

-- name: compute_loss(boosted_rows, labels, options) -> (loss)
-- Compute the loss on the validation rows.
-- The result is a rounded logarithm, so that it does not depend on the order of summation.
SELECT /* summary */
    round({{ LOSS_PRECISION }} * ln(sum(
        {% if not options.predicts_numbers %}
        -ln(greatest(
            CASE
                WHEN y = 1 THEN fitted
                WHEN (SELECT count(*) FROM {{ labels }}) = 2 THEN 1 - fitted
                ELSE 1
            END,
            {{ literal(MIN_PROBABILITY) }}
        ))
        {% elif options.loss == 'huber' %}
        abs(y - fitted)
        {% else %}
        (y - fitted) * (y - fitted)
        {% endif %}
    ) + {{ literal(MIN_LOSS) }})) AS loss
FROM {{ boosted_rows }} AS boosted_rows
WHERE {{ 'is_validation' if options.early_stopping else 'false' }}

-- name: update_progress(progress, loss, options) -> (round_count, best_round, best_loss)
-- Increment round_count, and update best_round if loss is NULL or below best_loss.
{% set min_rounds = (MIN_TOTAL_LEARNING_RATE / options.learning_rate) | round | int %}
SELECT
    round_count + 1 AS round_count,
    CASE WHEN is_best THEN round_count + 1 ELSE best_round END AS best_round,
    CASE WHEN is_best THEN loss ELSE best_loss END AS best_loss
FROM (
    SELECT *, round_count < {{ min_rounds }} OR loss IS NULL OR loss < best_loss AS is_best
    FROM {{ progress }} AS progress, {{ loss | indent }} AS validation
) AS last_round

-- name: select_last_tree(progress, base_scores) -> (tree)
-- Select the index of the last tree of best_round.
SELECT max(best_round * output_count) AS tree FROM {{ progress }}, {{ base_scores }}

-- name: report_early_stop(progress, options) -> (message)
-- Report the round at which boosting stopped.
SELECT 'Kept ' || best_round
    || ' of at most {{ options.trees }} rounds: more did not help (early_stopping).'
FROM {{ progress }}
WHERE best_round + {{ options.early_stopping }} <= {{ options.trees }}
