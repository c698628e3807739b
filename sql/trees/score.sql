-- Trees: prediction for all the rows of a table. predict.sql has the mathematics.
--
-- A model of at most max_expression_nodes nodes becomes a sum of CASE expressions for each output.
-- In a larger model, CASE expressions cover only the top levels. Each further level is a join with
-- the nodes, and a GROUP BY combines each row's leaves.
{% from 'common/expansion.sql' import expand_labels, render_sum %}
{% from 'trees/macros.sql' import MAX_DEPTH, NUMBER_LIMIT, descend_to_leaves %}
{% from 'trees/predict.sql' import aggregate_label_score, aggregate_numeric_prediction %}
{% from 'trees/predict.sql' import attach_bounds, compute_log_share, encode_features %}

{# Select the column `carried` of `rows`, and each encoded feature as v_1, v_2 and so on. #}
{% macro select_encoded_rows(rows, inputs, features, terms, carried) -%}
SELECT
    {{ encode_features(features, inputs, terms, '<x> AS v_<feature_id>') }},
    {{ carried }}{{ projection_barrier }}
FROM {{ rows }} AS all_rows
{%- endmacro %}

{#
    Aggregate a tree's nodes into the text of a CASE expression. Its result is the pattern `result`
    for the first node on the row's path that meets `is_last`. The nodes are concatenated in
    preorder, and a right child continues its parent's CASE:

        CASE WHEN v_1 < 4.5 THEN 2 WHEN v_2 IN (7, 9) THEN 4 ELSE 5 END
#}
{% macro render_tree_case(is_last, result) -%}
{% set is_root_or_left = 'node = 1 OR node % 2 = 0' %}
{% set is_below = 'v_<feature_id> < <threshold:double>' %}
{% set is_present %}v_<feature_id> > {{ literal(-NUMBER_LIMIT) }}{% endset %}
string_agg(
    CASE
        WHEN {{ is_last }} THEN CASE
            WHEN {{ is_root_or_left }} THEN {{ render_pattern(result) }}
            ELSE {{ render_pattern('ELSE ' ~ result ~ ' END') }}
        END
        ELSE CASE WHEN {{ is_root_or_left }} THEN 'CASE WHEN ' ELSE 'WHEN ' END || CASE
            WHEN levels IS NOT NULL
            THEN {{ render_pattern('v_<feature_id>') }}
                || CASE WHEN default_left THEN ' NOT' ELSE '' END
                || ' IN (' || array_to_string(levels, ', ') || ')'
            WHEN default_left THEN {{ render_pattern(is_below) }}
            ELSE {{ render_pattern(is_below ~ ' AND ' ~ is_present) }}
        END || ' THEN'
    END,
    ' ' ORDER BY CAST(node AS BIGINT) << ({{ MAX_DEPTH }} - depth), depth
)
{%- endmacro %}

{# Select the column `carried` and the leaf's node_id, for each of `encoded_rows` and each tree. The
   top tree levels, up to max_case_branches nodes in total, are rendered as one CASE per tree. #}
{% macro find_leaves(encoded_rows, features, nodes, carried) -%}
{% set case_depth -%}
(
    SELECT coalesce(max(depth), 0)
    FROM (
        SELECT depth, sum(count(*)) OVER (ORDER BY depth) AS cumulative_count
        FROM {{ nodes }} AS nodes
        GROUP BY depth
    ) AS depths
    WHERE cumulative_count <= {{ max_case_branches }}
)
{%- endset %}
{% set is_last = 'left_id IS NULL OR depth = case_depth' %}
{% set rows_at_case_depth -%}
(
    SELECT
        {{ carried }},
        ARRAY[
            {% for feature in features %}
            {{ double('v_' ~ feature.number) }}{{ ',' if not loop.last }}
            {% endfor %}
        ] AS x,
        {% call dynamic_sql() %}
        SELECT CASE count(*)
            WHEN 0 THEN '0'
            WHEN 1 THEN min(tree_case)
            ELSE 'unnest(ARRAY[' || string_agg(tree_case, ', ') || '])'
        END
        FROM (
            SELECT {{ render_tree_case(is_last, '<node_id>') | indent(12) }} AS tree_case
            FROM {{ nodes }} AS nodes
            JOIN {{ case_depth | indent(12) }} AS cutoff (case_depth) ON depth <= case_depth
            GROUP BY tree
        ) AS trees
        {% endcall %} AS node_id
    FROM {{ encoded_rows }}
)
{%- endset %}
{% set level_count -%}
(SELECT coalesce(max(depth), 0) FROM {{ nodes }} AS nodes) - {{ case_depth }}
{%- endset %}
{{ descend_to_leaves(rows_at_case_depth, attach_bounds(nodes), features, [carried], level_count) }}
{%- endmacro %}

{# Select the scores of `encoded_rows` from the leaves that find_leaves returns. #}
{% macro score_by_joins(encoded_rows, features, nodes, labels, options) -%}
SELECT
    row_id,
    {% if options.predicts_numbers %}
    {{ aggregate_numeric_prediction(options) }} AS prediction
    {% else %}
    {% call expand_labels(labels) %}
    {{ aggregate_label_score(options, '<label_id>') }} AS score_<label_id>
    {% endcall %}
    {% endif %}
FROM {{ find_leaves(encoded_rows, features, nodes, 'row_id') }} AS row_leaves
JOIN {{ nodes }} AS leaves USING (node_id)
GROUP BY row_id
{%- endmacro %}

{# Select the text of a query that scores `encoded_rows` by a sum of CASE expressions for each
   output. In a binary boosted classifier, label 1 has no trees, and its score is 0. #}
{% macro render_expression_query(encoded_rows, nodes, labels, options) -%}
{% set total = '<total>' if options.is_boosted else '<total> / <tree_count>' %}
{% set score = compute_log_share(total, options) if options.counts_labels else total %}
{% set name = 'prediction' if options.predicts_numbers else 'score_<output_id>' %}
SELECT 'SELECT row_id, '
    || string_agg({{ render_pattern(score ~ ' AS ' ~ name) }}, ', ' ORDER BY output_id)
    || ' FROM {{ encoded_rows }} {{ optimization_barrier }}'
FROM (
    SELECT output_id, count(*) AS tree_count, {{ render_sum('<tree_case>', 'position') }} AS total
    FROM (
        SELECT
            output_id,
            row_number() OVER (ORDER BY output_id, tree) AS position,
            {{ render_tree_case('left_id IS NULL', '<value:double>') | indent(12) }} AS tree_case
        {% if options.counts_labels %}
        FROM (
            SELECT
                tree, node, depth, left_id, feature_id, threshold, levels, default_left,
                label_id AS output_id, shares[label_id] AS value
            FROM {{ nodes }} AS nodes, {{ labels }} AS labels
        ) AS nodes
        {% else %}
        FROM {{ nodes }} AS nodes
        {% endif %}
        GROUP BY output_id, tree
    ) AS trees
    GROUP BY output_id
    {% if options.is_boosted and not options.predicts_numbers %}
    UNION ALL
    SELECT 1, 0, {{ literal(double(0)) }} FROM {{ labels }} AS labels HAVING count(*) = 2
    {% endif %}
) AS outputs
{%- endmacro %}

-- name: score_rows(rows, inputs, features, terms, nodes, labels, options)
--     -> (row_id, prediction?, score_*)
-- Find each row's leaf in every tree, and aggregate the leaf values.
{# If options.counts_labels, each tree needs one CASE per label, so divide the node limit by the
   label count. #}
{% set is_small -%}
(
    SELECT count(*) BETWEEN 1 AND {{ max_expression_nodes }}
    {%- if options.counts_labels %} / greatest(1, (SELECT count(*) FROM {{ labels }} AS labels))
    {%- endif +%}
    FROM {{ nodes }} AS nodes
)
{%- endset %}
{% set small_model %}(SELECT * FROM {{ nodes }} AS nodes WHERE {{ is_small }}){% endset %}
{% set join_query = score_by_joins('encoded_rows', features, nodes, labels, options) %}
WITH encoded_rows AS NOT MATERIALIZED (
    {{ select_encoded_rows(rows, inputs, features, terms, 'row_id') | indent }}
)

{% call dynamic_sql() %}
SELECT CASE
    WHEN {{ is_small }}
    THEN ({{ render_expression_query('encoded_rows', small_model, labels, options) }})
    ELSE {{ render_text_expression(join_query) }}
END
{% endcall %}
