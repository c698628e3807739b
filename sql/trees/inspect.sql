-- Trees: the queries of `sqlml show` and `sqlml diff`.
{% set MAX_SHOWN_RULES = 32 %}

-- name: show_trees(model, version, options) -> (task, trees, leaves, depth, out_of_bag_*)
-- Show a version's task, tree count, leaf count and maximum depth.
SELECT
    '{{ options.task }}' AS task,
    max(tree) AS trees,
    count(*) FILTER (WHERE is_leaf) AS leaves,
    max(depth) AS depth{{ ',' if options.bootstrap }}
    {% if options.bootstrap %}
    (
        SELECT value
        FROM sqlml.metrics
        WHERE model = '{{ model }}' AND version = {{ version }}
            AND measured_on = 'out_of_bag' AND metric <> 'rows'
    ) AS out_of_bag_{{ 'r2' if options.predicts_numbers else 'accuracy' }}
    {% endif %}
FROM sqlml.tree_nodes_history
WHERE model = '{{ model }}' AND version = {{ version }}

-- name: show_importance(model, version) -> (feature, importance, splits)
-- Show the features in descending order of importance.
SELECT feature, importance, splits
FROM sqlml.feature_importance_history
WHERE model = '{{ model }}' AND version = {{ version }}
ORDER BY importance DESC, feature

-- name: show_rules(model, version, options) -> (label?, value, row_count, rule)
-- Show the rules of the first tree's largest leaves.
SELECT {{ 'label, ' if not options.predicts_numbers }}value, row_count, rule
FROM sqlml.tree_rules_history
WHERE model = '{{ model }}' AND version = {{ version }} AND tree = 1
ORDER BY row_count DESC, node
LIMIT {{ MAX_SHOWN_RULES }}

-- name: select_parameters(version_id) -> (name, value)
-- Select each feature's importance.
SELECT 'importance of ' || feature AS name, importance AS value
FROM sqlml._tree_features
WHERE version_id = {{ version_id }}
