-- Association rules: the queries of the commands show, diff and drift.

{% set MAX_SHOWN_RULES = 20 %}

-- name: show_counts(model, version) -> (itemsets, rules)
-- Count a version's itemsets and rules.
{% set is_version %}model = '{{ model }}' AND version = {{ version }}{% endset %}
SELECT
    (SELECT count(*) FROM sqlml.itemsets_history WHERE {{ is_version }}) AS itemsets,
    (SELECT count(*) FROM sqlml.association_rules_history WHERE {{ is_version }}) AS rules

-- name: show_top_rules(model, version) -> (antecedent, consequent, support, confidence, lift)
-- List the rules with the highest lift.
SELECT antecedent, consequent, support, confidence, lift
FROM sqlml.association_rules_history
WHERE model = '{{ model }}' AND version = {{ version }}
ORDER BY lift DESC, support DESC, consequent
LIMIT {{ MAX_SHOWN_RULES }}

-- name: select_parameters(rules) -> (name, value)
-- List the confidence of each rule.
SELECT array_to_string(antecedent, ', ') || ' -> ' || consequent AS name, confidence AS value
FROM {{ rules }} AS rules

-- name: count_drift_bins(basket_items, itemsets, item_column)
--     -> (feature, bin, start, is_unknown, trained, seen)
-- Count the baskets that contain each item, in training and in the source.
-- Items below min_support are not stored, so is_unknown is true for them.
SELECT
    {{ literal(item_column.name) }} AS feature,
    item AS bin,
    {{ double('NULL') }} AS start,
    trained IS NULL AS is_unknown,
    trained,
    seen
FROM (
    SELECT {{ as_text('items[1]') }} AS item, baskets AS trained
    FROM {{ itemsets }} AS itemsets
    WHERE items[2] IS NULL
) AS training_counts
FULL JOIN (
    SELECT item, count(DISTINCT basket) AS seen
    FROM {{ basket_items | indent }} AS basket_items
    WHERE item IS NOT NULL
    GROUP BY item
) AS source_counts USING (item)
