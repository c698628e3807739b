-- Trees: prediction and explanation.
--
-- In each tree, a row starts at the root and follows the tests in sqlml._tree_nodes to a leaf:
--
--     a numeric value below `threshold` is routed to left_id, and otherwise to left_id + 1
--     a missing numeric value is routed left if default_left
--     a level is routed according to default_left, inverted if its term_id is in `levels`
--
-- The leaf values are then aggregated. The label probabilities are the softmax of the scores.
--
--                       regression           score of label k
--     tree or forest    mean of `value`      ln(mean of shares[k])
--     boosting          sum of `value`       sum of `value` where output_id = k
--
-- This file scores a table function's input row. score.sql scores a table, and inline.sql renders
-- an expression that reads no table.
{% from 'common/classification/macros.sql' import define_top_two_cte, select_top_two_labels %}
{% from 'common/features/reading.sql' import is_number, read_feature %}
{% from 'trees/macros.sql' import MISSING_NUMBER, NUMBER_LIMIT, UNBOUNDED %}
{% from 'trees/macros.sql' import expand_features, get_next_node %}

{% set MIN_PROBABILITY = 1e-17 %}
{# A mean label probability is rounded to a multiple of 1 / SHARE_PRECISION, so that ties do not
   depend on the summation order. #}
{% set SHARE_PRECISION = 1e12 %}

{# Expand `pattern` for each of `features`, with <x> as the encoded feature value: a level's
   term_id, or a numeric value. `inputs` lists the input columns, or is none for training
   examples. #}
{% macro encode_features(features, inputs, terms, pattern) -%}
{% set values = [] %}
{% for feature in features %}
{% set input = inputs[loop.index0] if inputs else none %}
{% set x = read_feature(feature, input.name, input) if input else feature.column %}
{% set number -%}
CASE WHEN {{ is_number(x) }} THEN {{ x }} ELSE {{ literal(MISSING_NUMBER) }} END
{%- endset %}
{% set _ = values.append(x if feature.is_category else number) %}
{% endfor %}
{{ expand_features(terms, features, values, pattern) }}
{%- endmacro %}

{# Select the stored `nodes` with the columns lower_bound and upper_bound, which get_next_node
   reads. #}
{% macro attach_bounds(nodes) -%}
(
    SELECT
        node_id, depth, left_id, feature_id, levels, default_left,
        threshold AS upper_bound,
        CASE
            WHEN default_left THEN {{ literal(-UNBOUNDED) }}
            ELSE {{ literal(-NUMBER_LIMIT) }}
        END AS lower_bound
    FROM {{ nodes }} AS nodes
)
{%- endmacro %}

{# Aggregate a row's leaf values into the regression prediction: their sum if options.is_boosted,
   and otherwise their mean. #}
{% macro aggregate_numeric_prediction(options) -%}
{{ 'sum(value)' if options.is_boosted else 'sum(value) / count(*)' }}
{%- endmacro %}

{# Compute the logarithm of the label probability `share`, clamped below at MIN_PROBABILITY. #}
{% macro compute_log_share(share, options) -%}
{% set precision = literal(SHARE_PRECISION) %}
{% set rounded_share %}round({{ share }} * {{ precision }}) / {{ precision }}{% endset %}
ln(greatest(
    {{ share if options.is_single_tree else rounded_share }}, {{ literal(MIN_PROBABILITY) }}
))
{%- endmacro %}

{# Aggregate a row's leaves into the score of the label `label_id`. #}
{% macro aggregate_label_score(options, label_id) -%}
{% if options.is_boosted %}
sum(CASE WHEN output_id = {{ label_id }} THEN value ELSE 0 END)
{%- else %}
{{ compute_log_share('avg(shares[' ~ label_id ~ '])', options) }}
{%- endif %}
{%- endmacro %}

{# Render a WITH clause that traverses `nodes` for one input row. The CTE `inputs` has a row for
   each feature, and `path` has a row for each visited node in any tree. #}
{% macro trace_paths(term_values, features, nodes) -%}
WITH RECURSIVE inputs AS MATERIALIZED (
    SELECT
        feature_id,
        min(feature) AS feature,
        min(given) AS input_text,
        min(CASE
            WHEN kind = 'number' THEN coalesce(known, {{ literal(MISSING_NUMBER) }})
            WHEN value = 1 THEN term_id
        END) AS encoded_value
    FROM {{ term_values | indent }} AS term_values
    WHERE feature_id > 0
    GROUP BY feature_id
),

visited (node_id, parent_id) AS (
    SELECT node_id, CAST(NULL AS INTEGER) FROM {{ nodes }} AS nodes WHERE node = 1
    UNION ALL
    SELECT {{ get_next_node(features) | indent }}, nodes.node_id
    FROM visited
    JOIN {{ attach_bounds(nodes) | indent }} AS nodes ON nodes.node_id = visited.node_id
    CROSS JOIN (SELECT array_agg(encoded_value ORDER BY feature_id) AS x FROM inputs) AS all_inputs
    WHERE left_id IS NOT NULL
),

path AS MATERIALIZED (
    SELECT node_id, parent_id, left_id, feature_id, output_id, value, shares
    FROM visited
    JOIN {{ nodes }} AS nodes USING (node_id)
)
{%- endmacro %}

-- name: score_single_row(term_values, features, nodes, labels, version_id, options)
--     -> (prediction?, version?, place?, label_id?, score?)
-- Score one input row.
{{ trace_paths(term_values, features, nodes) }}

{% if options.predicts_numbers %}
SELECT
    {{ aggregate_numeric_prediction(options) }} AS prediction,
    (SELECT version FROM sqlml._versions WHERE version_id = {{ version_id }}) AS version,
    1 AS place
FROM path
WHERE left_id IS NULL
{% else %}
SELECT label_id, {{ aggregate_label_score(options, 'label_id') }} AS score
FROM path, {{ labels }} AS labels
WHERE left_id IS NULL
GROUP BY label_id
{% endif %}

-- name: explain_single_row(term_values, features, nodes, scores, labels, options)
--     -> (feature, value, contribution, prediction?, runner_up?, place)
-- Attribute one prediction to the features.
-- The difference between a child's value and its parent's value is attributed to the parent's split
-- feature. The root values define the baseline, with feature_id 0. In classification, a node's
-- value is the margin of the predicted label over the second-ranked label.
{{ trace_paths(term_values, features, nodes) }},

{% if options.predicts_numbers %}
node_values AS (SELECT node_id, parent_id, left_id, feature_id, value AS node_value FROM path),
{% else %}
{{ define_top_two_cte(scores, labels) }},

node_values AS (
    SELECT
        node_id, parent_id, left_id, feature_id,
        {% if options.is_boosted %}
        sum(side * CASE WHEN output_id = label_id THEN value ELSE 0 END) AS node_value
        {% else %}
        sum(side * shares[label_id]) AS node_value
        {% endif %}
    FROM path, top_two
    GROUP BY node_id, parent_id, left_id, feature_id
),
{% endif %}

-- Add node_value to the contribution of the parent's split feature, and subtract it from the
-- contribution of the node's own split feature.
changes (feature_id, change) AS (
    SELECT coalesce(parents.feature_id, 0), node_values.node_value
    FROM node_values
    LEFT JOIN {{ nodes }} AS parents ON parents.node_id = node_values.parent_id
    UNION ALL
    SELECT feature_id, -node_value FROM node_values WHERE left_id IS NOT NULL
    UNION ALL
    SELECT feature_id, 0 FROM inputs
)

SELECT
    coalesce(feature, '(baseline)') AS feature,
    input_text AS value,
    contribution,
    {% if not options.predicts_numbers %}
    {{ select_top_two_labels() }},
    {% endif %}
    row_number() OVER (ORDER BY feature_id = 0, abs(contribution) DESC, feature_id) AS place
FROM (
    SELECT
        feature_id,
        {% if options.is_boosted %}
        sum(change) AS contribution
        {% else %}
        sum(change) / (SELECT count(*) FROM path WHERE parent_id IS NULL) AS contribution
        {% endif %}
    FROM changes
    GROUP BY feature_id
) AS contributions
LEFT JOIN inputs USING (feature_id)
