-- Trees: a decision tree or a random forest. train.sql has the overview.
--
-- The trees are independent, so many are grown at once. With bootstrap, a row's count in a tree's
-- sample is Poisson distributed. Without bootstrap, the count is 0 or 1. A single tree draws every
-- row.
--
-- Steps:
-- 1. list_next_trees. While has_next_trees: draw_bagged_rows, grow.sql, list_next_trees.
-- 2. For a single tree, if is_source_sampled: recount_nodes.
--    For a forest whose trees do not draw every row: score_out_of_bag.
{% from 'common/expansion.sql' import expand_labels %}
{% from 'trees/macros.sql' import PRIME, compute_tree_key, descend_to_leaves, is_drawn %}
{% from 'trees/macros.sql' import aggregate_statistics, encode_target, expand_statistics %}
{% from 'trees/macros.sql' import get_majority_label, get_root_id %}
{% from 'trees/score.sql' import find_leaves, select_encoded_rows %}

{% set ROWS_PER_BATCH = '5e5' %}
{# MAX_DRAWS is the maximum number of times that a bootstrap sample contains one row. #}
{% set MAX_DRAWS = 8 %}
{% set MAX_OUT_OF_BAG_ROWS = 20000 %}

-- name: list_next_trees(trees, settings, holdout_flag, options)
--     -> (node_id, tree, excludes_holdout, output_id, tree_key)
-- List the next batch of trees.
-- Even-numbered trees exclude the holdout, so a decision tree adds a second tree for evaluation.
SELECT
    {{ get_root_id('tree') }} AS node_id,
    CAST(tree AS INTEGER) AS tree,
    tree % 2 = 0 AS excludes_holdout,
    1 AS output_id,
    {{ compute_tree_key('tree', options.seed) }} AS tree_key
FROM generate_series(1, {{ [options.trees, 2] | max }}) AS numbers (tree)
CROSS JOIN (SELECT coalesce(max(tree), 0) AS last_tree FROM {{ trees }} AS trees) AS last_batch
WHERE tree > last_tree
    AND tree <= last_tree
        + (SELECT greatest(2, {{ ROWS_PER_BATCH }} / rows_per_tree) FROM {{ settings }})
    AND (tree <= {{ options.trees }} OR (SELECT has_holdout FROM {{ holdout_flag }}))

-- name: has_next_trees(trees) -> (row)
-- Grow a batch of trees.
SELECT 1 FROM {{ trees }} LIMIT 1

-- name: draw_bagged_rows(binned_rows, trees, settings, options) -> (node_id, x, sample_weight, y)
-- Sample each tree's training rows, with each row's multiplicity as sample_weight.
SELECT
    node_id,
    x,
    {% for times in range(1, (MAX_DRAWS if options.bootstrap else 1) + 1) %}
    {{ '+ ' if not loop.first }}CAST({{ is_drawn(settings, times) }} AS INTEGER)
    {% endfor %}
    AS sample_weight,
    y
FROM {{ binned_rows }} AS binned_rows, {{ trees }} AS trees
WHERE {{ is_drawn(settings) }} AND NOT (excludes_holdout AND is_holdout)

-- name: is_source_sampled(settings, row_counts) -> (row)
-- Recompute the node statistics if the tree was trained on a sample of the rows.
SELECT 1 FROM {{ settings }}, {{ row_counts }} WHERE max_rows < rows_used

-- name: recount_nodes(forest, nodes, examples, features, terms, labels, settings, options) -> (...)
-- Recompute the statistics of the tree's nodes from all the rows.
{% set rows -%}
(SELECT *, {{ encode_target(options, settings) }} AS y FROM {{ examples }} AS examples)
{%- endset %}
WITH encoded_rows AS NOT MATERIALIZED (
    {{ select_encoded_rows(rows, none, features, terms, 'y') | indent }}
),

leaf_totals AS (
    SELECT /* summary */
        node_id,
        {{ aggregate_statistics(options, labels) | indent(8) }}
    FROM (
        SELECT *, 1 AS sample_weight
        FROM {{ find_leaves('encoded_rows', features, nodes, 'y') | indent(8) }} AS row_leaves
    ) AS weighted_rows
    GROUP BY node_id
),

-- Add each leaf's statistics to its ancestors, whose heap indexes are node >> levels_up.
node_totals AS (
    SELECT
        node >> CAST(levels_up AS INTEGER) AS node,
        {% call(name) expand_statistics(options, labels) %}
        sum({{ name }}) AS {{ name }}
        {% endcall %}
    FROM leaf_totals
    JOIN {{ nodes }} AS nodes USING (node_id)
    JOIN generate_series(0, {{ options.max_depth }}) AS steps (levels_up) ON levels_up <= depth
    GROUP BY 1
)

SELECT
    node_id, tree, excludes_holdout, output_id, node, depth,
    {% call(name) expand_statistics(options, labels) %}
    node_totals.{{ name }}
    {% endcall %},
    feature_id, gain, has_missing, default_left, levels, lower_bound, upper_bound, left_id
FROM {{ forest }} AS forest
JOIN node_totals USING (node)
WHERE NOT excludes_holdout
UNION ALL
SELECT * FROM {{ forest }} WHERE excludes_holdout

-- name: score_out_of_bag(binned_rows, forest, features, labels, settings, options)
--     -> (measured_on, metric, value)
-- Compute the out-of-bag score, in which each row is predicted by trees not trained on that row.
{% set rows_at_roots -%}
(
    SELECT row_id, y, x, node_id
    FROM {{ binned_rows }} AS binned_rows
    JOIN (
        SELECT node_id, excludes_holdout, {{ compute_tree_key('tree', options.seed) }} AS tree_key
        FROM {{ forest }}
        WHERE node = 1 AND tree <= {{ options.trees }}
    ) AS trees ON NOT {{ is_drawn(settings) }} OR (excludes_holdout AND is_holdout)
    WHERE random_key < (
        SELECT {{ PRIME | float }} * {{ MAX_OUT_OF_BAG_ROWS }} / sample_size FROM {{ settings }}
    )
)
{%- endset %}
{% set max_depth %}(SELECT max(depth) FROM {{ forest }}){% endset %}
{% set row_leaves =
    descend_to_leaves(rows_at_roots, forest, features, ['row_id', 'y'], max_depth) %}
WITH predictions AS (
    SELECT
        y,
        {% if options.counts_labels %}
        {{ expand_labels(labels, 'avg(s_<label_id> / n) AS s_<label_id>') }}
        {% else %}
        avg(s_1 / n) AS s_1
        {% endif %}
    FROM {{ row_leaves | indent }} AS row_leaves
    JOIN {{ forest }} AS leaves USING (node_id)
    GROUP BY row_id, y
)

SELECT 'out_of_bag' AS measured_on, *
FROM (
    SELECT /* summary */
        unnest(ARRAY['{{ 'accuracy' if options.counts_labels else 'r2' }}', 'rows']) AS metric,
        unnest(ARRAY[
            {% if options.counts_labels %}
            avg(CAST(CAST(y = {{ get_majority_label(labels) }} AS INTEGER) AS DOUBLE PRECISION)),
            {% else %}
            1 - avg((y - s_1) * (y - s_1)) / nullif(var_pop(y), 0),
            {% endif %}
            nullif(count(*), 0)
        ]) AS value
    FROM predictions
) AS metrics
WHERE value IS NOT NULL
