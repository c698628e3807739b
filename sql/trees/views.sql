-- Trees: the public views.
{% from 'common/macros.sql' import format_column_value %}
{% from 'trees/macros.sql' import MAX_DEPTH, NUMBER_LIMIT %}

{# A time's threshold is in days since 1970. Beyond this, it is shown as a number. #}
{% set MAX_DAYS = '7e5' %}

{#
    The text of the condition that the rows on one side of a node meet, such as `age >= 18` or
    `city not in (Oslo, Rome)`. The query must have the node as `nodes`, and its feature as
    `features`. `is_left` is SQL for the side.
#}
{% macro format_condition(is_left) -%}
{% set TICKS_PER_DAY = '8.64e9' %}
{% set is_default_side %}(nodes.default_left = {{ is_left }}){% endset %}
{% set number = format_column_value('nodes.threshold', {'has_fraction': true}) %}
{% set timestamp -%}
TIMESTAMP '1970-01-01' + INTERVAL '10 microseconds' * round(nodes.threshold * {{ TICKS_PER_DAY }})
{%- endset %}
{% set level_names -%}
(
    SELECT string_agg(
        CASE WHEN level IS NULL THEN '(other)' WHEN level = '' THEN '(missing)' ELSE level END,
        ', ' ORDER BY term_id
    )
    FROM sqlml._terms AS terms
    WHERE terms.version_id = nodes.version_id
        AND terms.feature_id = nodes.feature_id
        AND array_position(nodes.levels, term_id) IS NOT NULL
)
{%- endset %}
features.feature || CASE
    WHEN features.kind = 'category' AND nodes.levels[2] IS NULL
    THEN CASE WHEN {{ is_default_side }} THEN ' is not ' ELSE ' is ' END
        || {{ level_names | indent(8) }}
    WHEN features.kind = 'category'
    THEN CASE WHEN {{ is_default_side }} THEN ' not in (' ELSE ' in (' END
        || {{ level_names | indent(8) }} || ')'
    WHEN nodes.threshold >= {{ literal(NUMBER_LIMIT) }}
    THEN CASE WHEN {{ is_left }} THEN ' is not missing' ELSE ' is missing' END
    ELSE CASE
        WHEN features.kind = 'boolean'
        THEN CASE WHEN {{ is_left }} THEN ' is false' ELSE ' is true' END
        ELSE CASE WHEN {{ is_left }} THEN ' < ' ELSE ' >= ' END || CASE
            WHEN abs(nodes.threshold) > {{ MAX_DAYS }} THEN {{ number }}
            WHEN features.kind = 'date'
            THEN CAST(DATE '1970-01-01' + CAST(ceil(nodes.threshold) AS INTEGER) AS TEXT)
            WHEN features.kind = 'timestamp' THEN CAST({{ timestamp }} AS TEXT)
            WHEN features.kind = 'time' THEN CAST(CAST({{ timestamp }} AS TIME) AS TEXT)
            ELSE {{ number }} || CASE WHEN features.kind = 'interval' THEN ' days' ELSE '' END
        END
    END || CASE WHEN nodes.has_missing AND {{ is_default_side }} THEN ' or missing' ELSE '' END
END
{%- endmacro %}

-- name: feature_importance_history() -> (...)
-- The importance of each feature in a tree model.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    features.feature,  -- The column's name.
    features.importance,  -- Its share of the total gain of all the splits, on the training rows.
    features.splits  -- The number of nodes that test it.
FROM sqlml.versions AS versions
JOIN sqlml._tree_features AS features ON features.version_id = versions.version_id

-- name: tree_nodes_history() -> (...)
-- Every node of every tree.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    nodes.tree,  -- The tree's number, from 1.
    nodes.node,  -- The root is 1. Rows that meet the condition go to 2 * node, others to the next.
    nodes.depth,  -- The number of tests above the node.
    nodes.left_id IS NULL AS is_leaf,  -- Whether the node is a leaf.
    features.feature,  -- The feature that the node tests. NULL in a leaf.
    {{ format_condition('true') | indent }} AS condition,  -- The test. NULL in a leaf.
    nodes.threshold,  -- For a number, the least value that fails the test.
    nodes.row_count,  -- The number of training rows in the node. A row drawn twice counts twice.
    labels.label,  -- The most frequent label, or in boosting the label that the tree scores.
    nodes.value  -- The label's share, the mean target, or in boosting what the score gains.
FROM sqlml.versions AS versions
JOIN sqlml._tree_nodes AS nodes ON nodes.version_id = versions.version_id
LEFT JOIN sqlml._tree_features AS features
    ON features.version_id = nodes.version_id AND features.feature_id = nodes.feature_id
LEFT JOIN sqlml._labels AS labels
    ON labels.version_id = nodes.version_id AND labels.label_id = nodes.output_id

-- name: tree_rules_history() -> (...)
-- Every leaf of every tree, as a rule.
{# A row for each leaf and each of its ancestors. A root that is a leaf also gets a row. #}
{% set leaf_ancestors -%}
(
    SELECT nodes.*, node >> (step + 1) AS ancestor, (node >> step) % 2 = 0 AS is_left
    FROM sqlml._tree_nodes AS nodes
    JOIN (
        SELECT CAST(number AS INTEGER) AS step
        FROM generate_series(0, {{ MAX_DEPTH - 1 }}) AS numbers (number)
    ) AS steps ON step < greatest(depth, 1)
    WHERE left_id IS NULL
)
{%- endset %}
{# Each ancestor's condition. A deeper condition on the same feature and side implies the earlier
   ones, unless they exclude levels. #}
{% set conditions -%}
(
    SELECT
        leaves.version_id, leaves.tree, leaves.node, leaves.row_count, leaves.output_id,
        leaves.value, nodes.depth,
        {{ format_condition('is_left') | indent(8) }} AS condition,
        nodes.levels IS NOT NULL AND nodes.default_left = is_left AS excludes_levels,
        max(nodes.depth) OVER (
            PARTITION BY
                leaves.version_id, leaves.tree, leaves.node, nodes.feature_id,
                nodes.threshold < {{ literal(NUMBER_LIMIT) }},
                CASE WHEN nodes.levels IS NULL THEN is_left ELSE nodes.default_left = is_left END
        ) AS max_depth
    FROM {{ leaf_ancestors | indent }} AS leaves
    LEFT JOIN sqlml._tree_nodes AS nodes
        ON nodes.version_id = leaves.version_id
        AND nodes.tree = leaves.tree
        AND nodes.node = ancestor
    LEFT JOIN sqlml._tree_features AS features
        ON features.version_id = nodes.version_id AND features.feature_id = nodes.feature_id
)
{%- endset %}
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    rules.tree,  -- The tree's number, from 1.
    rules.node,  -- The leaf's number in tree_nodes.
    rules.rule,  -- The conditions that lead to the leaf.
    rules.row_count,  -- The number of training rows in the leaf.
    labels.label,  -- The leaf's label, as in tree_nodes.
    rules.value  -- The leaf's value, as in tree_nodes.
FROM sqlml.versions AS versions
JOIN (
    SELECT
        version_id, tree, node, row_count, output_id, value,
        coalesce(
            string_agg(
                CASE
                    WHEN condition LIKE '% or missing' THEN '(' || condition || ')'
                    ELSE condition
                END,
                ' and ' ORDER BY depth
            ) FILTER (WHERE depth = max_depth OR excludes_levels),
            '(all rows)'
        ) AS rule
    FROM {{ conditions | indent }} AS conditions
    GROUP BY version_id, tree, node, row_count, output_id, value
) AS rules ON rules.version_id = versions.version_id
LEFT JOIN sqlml._labels AS labels
    ON labels.version_id = rules.version_id AND labels.label_id = rules.output_id
