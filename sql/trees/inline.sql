-- Trees: inline prediction, an SQL expression with no table access. predict.sql has the formulas.
--
-- Each output's trees become one call of sqlml._leaf_sum, whose arguments are the constant arrays
-- that routines.sql describes. In a single classification tree, a leaf's value is its label_id.
{% from 'common/classification/macros.sql' import get_label, render_best_label %}
{% from 'common/expansion.sql' import expand_columns %}
{% from 'trees/macros.sql' import UNBOUNDED %}
{% from 'trees/predict.sql' import attach_bounds, encode_features %}

{# Aggregate `element` over the nodes into the SQL text of an array literal. #}
{% macro render_double_array(element) %}{{ render_array(element, 'node.node_index') }}{% endmacro %}

{% macro render_int_array(element) -%}
'CAST(' || {{ render_double_array(element) }} || ' AS INTEGER[])'
{%- endmacro %}

-- name: predict_inline(inputs, features, terms, nodes, labels, options) -> expression
{% set feature_array -%}
ARRAY[{{ encode_features(features, inputs, terms, double('<x>')) }}]
{%- endset %}
{% set lower_bound -%}
CASE WHEN node.left_id IS NULL THEN {{ literal(-UNBOUNDED) }} ELSE node.lower_bound END
{%- endset %}
{% set upper_bound %}coalesce(node.upper_bound, {{ literal(UNBOUNDED) }}){% endset %}
{% set leaf_sums -%}
(
    WITH indexed_nodes AS (
        SELECT
            *,
            row_number() OVER breadth_first AS node_index,
            sum(array_length(levels, 1)) OVER breadth_first AS last_level
        FROM {{ attach_bounds(nodes) | indent(8) }} AS nodes
        JOIN (
            SELECT
                node_id,
                {{ 'output_id' if options.is_boosted else 1 }} AS output_id,
                {{ 'output_id' if options.counts_labels else 'value' }} AS leaf_value
            FROM {{ nodes }} AS nodes
        ) AS leaf_values USING (node_id)
        WINDOW breadth_first AS (PARTITION BY output_id ORDER BY depth, node_id)
    ),

    {# Append a sentinel 0, so that the array all_levels is never empty. #}
    level_arrays AS (
        SELECT output_id, {{ render_array('level', 'node_index') }} AS all_levels
        FROM (
            SELECT output_id, node_index, unnest(levels) AS level FROM indexed_nodes
            UNION ALL
            SELECT output_id, max(node_index) + 1, 0 FROM indexed_nodes GROUP BY output_id
        ) AS levels
        GROUP BY output_id
    )

    SELECT node.output_id, 'sqlml._leaf_sum(' || concat_ws(
        ', ',
        {{ render_text_expression(feature_array) | indent(8) }},
        count(*) FILTER (WHERE node.depth = 0),
        max(node.depth),
        {{ render_double_array('node.leaf_value') }},
        {{ render_double_array(lower_bound) }},
        {{ render_double_array(upper_bound) }},
        {{ render_int_array('coalesce(node.feature_id, 1)') }},
        {{ render_int_array('coalesce(child.node_index, node.node_index)') }},
        {{ render_int_array('coalesce(node.last_level - array_length(node.levels, 1) + 1, 1)') }},
        {{ render_int_array('CASE WHEN node.levels IS NULL THEN 0 ELSE node.last_level END') }},
        (SELECT all_levels FROM level_arrays WHERE level_arrays.output_id = node.output_id)
    ) || ')' AS score
    FROM indexed_nodes AS node
    LEFT JOIN indexed_nodes AS child ON child.node_id = node.left_id
    GROUP BY node.output_id
)
{%- endset %}
{% if options.predicts_numbers %}
{{ expand_columns(leaf_sums, '<score>', 'output_id') }}
{% elif options.is_single_tree %}
{% set label_id -%}
CAST({{ expand_columns(leaf_sums, '<score>', 'output_id') }} AS INTEGER)
{%- endset %}
{{ get_label(labels, label_id) }}
{% else %}
{# In a binary classifier, label 1 has no trees, and its score is 0. #}
{% set scores -%}
(
    SELECT label_id AS output_id, coalesce(score, '0') AS score
    FROM {{ labels }} AS labels
    LEFT JOIN {{ leaf_sums }} AS leaf_sums ON leaf_sums.output_id = label_id
)
{%- endset %}
{{ render_best_label(labels, scores) }}
{% endif %}
