-- Trees: growing a batch of trees at once, a level at a time. train.sql has the overview.
--
-- A set of rows is summarized by additive statistics:
--
--     n    the row count, weighted by sample_weight
--     s_k  in classification, the number of rows with label k
--     s_1  in regression, the sum of y; in boosting, the sum of the negative gradients
--     h    in boosting, the sum of the Hessians
--
-- Steps:
-- 1. create_nodes, create_roots.
-- 2. While has_splittable_nodes: search.sql, select_nodes, create_children, route_rows.
-- 3. collect_nodes: the batch's nodes, which are added to the table `forest`.
-- 4. After the last batch, renumber_nodes.
--
-- Tables:
--     trees        (node_id, tree, excludes_holdout, output_id, tree_key): the roots of the batch
--     active_rows  (node_id, x, sample_weight, y, h?): each tree's rows that are not yet in a leaf
--     frontier     the nodes of the current level
--
-- `node` is the heap index within a tree: the root is 1, and the children of i are 2i and 2i + 1.
-- Until renumber_nodes, node_id follows the same rule from the root's id, so it is unique in the
-- batch.
{% from 'trees/macros.sql' import aggregate_statistics, expand_statistics, list_statistics %}
{% from 'trees/macros.sql' import get_majority_count, get_next_node %}

{# SPLIT_COLUMNS maps the columns that describe a split to their types. They are NULL in a leaf. #}
{% set SPLIT_COLUMNS = {
    'feature_id': 'INTEGER', 'gain': 'DOUBLE PRECISION', 'has_missing': 'BOOLEAN',
    'default_left': 'BOOLEAN', 'levels': 'INTEGER[]', 'lower_bound': 'INTEGER',
    'upper_bound': 'INTEGER', 'left_id': 'BIGINT',
} %}

{% macro list_node_columns(options, labels) -%}
node_id, tree, excludes_holdout, output_id, node, depth, priority,
{{ list_statistics(options, labels) }}
{%- endmacro %}

{% macro is_splittable(options, labels, settings) -%}
depth < {{ options.max_depth }} AND n >= 2 * (SELECT min_leaf FROM {{ settings }})
{%- if options.counts_labels %} AND {{ get_majority_count(labels) }} < n{% endif %}
{%- endmacro %}

-- name: create_nodes(labels, options) -> (node_id, tree, excludes_holdout, output_id, node, depth,
--     priority, n, h?, s_*, feature_id, gain, has_missing, default_left, levels, lower_bound,
--     upper_bound, left_id)
-- Create an empty table of nodes.
SELECT
    CAST(0 AS BIGINT) AS node_id, 0 AS tree, false AS excludes_holdout, 0 AS output_id,
    0 AS node, 0 AS depth, {{ double(0) }} AS priority,
    {% call(name) expand_statistics(options, labels) %}
    {{ double(0) }} AS {{ name }}
    {% endcall %},
    {% for name, type in SPLIT_COLUMNS.items() %}
    CAST(NULL AS {{ type }}) AS {{ name }}{{ ',' if not loop.last }}
    {% endfor %}
WHERE false

-- name: create_roots(trees, active_rows, labels, settings, options)
--     -> (node_id, tree, excludes_holdout, output_id, node, depth, priority, n, h?, s_*, can_split)
-- Create each tree's root node, with the statistics of all its training rows.
SELECT
    {{ list_node_columns(options, labels) | indent }},
    {{ is_splittable(options, labels, settings) }} AS can_split
FROM (
    SELECT
        node_id, tree, excludes_holdout, output_id,
        1 AS node, 0 AS depth, {{ double('NULL') }} AS priority, totals.*
    FROM {{ trees }} AS trees
    JOIN (
        SELECT /* summary */
            node_id AS root_id,
            {{ aggregate_statistics(options, labels) | indent(12) }}
        FROM {{ active_rows }} AS active_rows
        GROUP BY node_id
    ) AS totals ON root_id = node_id
) AS roots

-- name: has_splittable_nodes(frontier) -> (row)
-- Grow the trees by one level.
SELECT 1 FROM {{ frontier }} WHERE can_split LIMIT 1

-- name: select_nodes(splits, labels, options) -> (...)
-- Select the nodes of the current tree level, with their split columns.
SELECT {{ list_node_columns(options, labels) }}, {{ SPLIT_COLUMNS | join(', ') }} FROM {{ splits }}

-- name: create_children(splits, labels, settings, options)
--     -> (node_id, tree, excludes_holdout, output_id, node, depth, priority, n, h?, s_*, can_split)
-- Create the left and right child nodes of each split.
-- `priority` is the minimum gain on the path from the root, and is used to prune to max_leaves.
SELECT *, {{ is_splittable(options, labels, settings) }} AS can_split
FROM (
    SELECT
        left_id + side AS node_id,
        tree,
        excludes_holdout,
        output_id,
        2 * node + side AS node,
        depth + 1 AS depth,
        least(priority, gain) AS priority,
        {% call(name) expand_statistics(options, labels) %}
        CASE side WHEN 0 THEN left_{{ name }} ELSE {{ name }} - left_{{ name }} END AS {{ name }}
        {% endcall %}
    FROM {{ splits }} AS splits, (VALUES (0), (1)) AS sides (side)
    WHERE left_id IS NOT NULL
) AS children

-- name: route_rows(active_rows, splits, features, options) -> (node_id, x, sample_weight, y, h?)
-- Move each row to its child node, unless its node is a leaf or the children are at max_depth.
SELECT
    {{ get_next_node(features) | indent }} AS node_id,
    x, sample_weight, y{{ ', active_rows.h' if options.is_boosted }}
FROM {{ active_rows }} AS active_rows
JOIN {{ mark_build_side(splits, 'node_id') }} AS nodes ON nodes.node_id = active_rows.node_id
WHERE left_id IS NOT NULL AND depth < {{ options.max_depth - 1 }}

-- name: collect_nodes(searched_nodes, frontier, labels, options) -> (...)
-- Collect the nodes of all the levels, and prune each tree to max_leaves.
{% set node_columns = list_node_columns(options, labels) %}
WITH all_nodes AS (
    SELECT * FROM {{ searched_nodes }}
    UNION ALL
    SELECT {{ node_columns }}{{ ', NULL' * SPLIT_COLUMNS | length }} FROM {{ frontier }}
){{ ',' if options.max_leaves }}

{% if options.max_leaves %}
-- Keep the first max_leaves - 1 splits in best-first order.
kept_splits AS (
    SELECT *
    FROM (
        SELECT node_id, left_id, row_number() OVER (
            PARTITION BY tree, excludes_holdout ORDER BY least(priority, gain) DESC, node
        ) AS split_rank
        FROM all_nodes
        WHERE left_id IS NOT NULL
    ) AS ranked
    WHERE split_rank < {{ options.max_leaves }}
)

SELECT
    {{ node_columns }},
    {% for name in SPLIT_COLUMNS %}
    CASE WHEN split_rank IS NOT NULL THEN all_nodes.{{ name }} END AS {{ name }}
    {{- ',' if not loop.last }}
    {% endfor %}
FROM all_nodes
LEFT JOIN kept_splits USING (node_id)
WHERE node = 1 OR node_id IN (
    SELECT left_id FROM kept_splits UNION ALL SELECT left_id + 1 FROM kept_splits
)
{% else %}
SELECT * FROM all_nodes
{% endif %}

-- name: renumber_nodes(forest, labels, options, last_tree=none) -> (...)
-- Assign consecutive ids to the nodes of the trees up to last_tree, in breadth-first order.
-- Each root is assigned one node_id, and the children of a split have consecutive node_ids.
SELECT
    CAST(row_number() OVER breadth_first AS INTEGER) AS node_id,
    tree, excludes_holdout, output_id, node, depth,
    {{ list_statistics(options, labels) | indent }},
    feature_id, gain, has_missing, default_left, levels, lower_bound, upper_bound,
    CASE WHEN left_id IS NOT NULL THEN CAST(
        count(CASE WHEN node = 1 THEN 1 END) OVER breadth_first
            + 2 * count(left_id) OVER breadth_first - 1
        AS INTEGER
    ) END AS left_id
FROM {{ forest }} AS forest
{% if last_tree %}
WHERE tree <= {{ last_tree }}
{% endif %}
WINDOW breadth_first AS (ORDER BY excludes_holdout, tree, node ROWS UNBOUNDED PRECEDING)
