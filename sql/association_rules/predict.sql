-- Association rules: prediction.
--
-- A rule X -> y matches a basket that contains all of X and does not contain y. Each item y is
-- recommended by its best matching rule, which has the lowest rule_id (see train.sql).
-- The prediction is the consequent of the best matching rule, or NULL if no rule matches.
--
-- match_rules is the input `matches` of one of:
--     rank_consequents    for NAME_rank
--     predict_basket      for NAME_predict
--     predict_rows        for batch prediction
-- `rules` and `itemsets` are one version's rows of sqlml._association_rules and sqlml._itemsets.
{% from 'common/items.sql' import parse_item_list, read_item %}
{% from 'common/macros.sql' import fold_collated %}

{#
    BASKET_CARDINALITY_FACTOR inflates the estimated row count of basket_items, whose rows contain
    whole baskets, so that the planner builds the join's hash table on `rules`.
#}
{% set BASKET_CARDINALITY_FACTOR = 5000 %}

-- name: match_rules(rows, item_column, element_column, argument, separator, normalize_numbers,
--     rules, itemsets) -> (row_id, ...)
-- Match each basket to the rules whose antecedent it contains and whose consequent it lacks.
{% set items = parse_item_list(item_column.name, item_column, separator) %}
{% set item = read_item('_sqlml_listed', element_column, normalize_numbers, is_training=false) %}
WITH baskets AS (
    {% if argument.ignores_case or argument.ignores_accents %}
    -- Replace each item by the stored item that it equals in the column's collation.
    -- The join drops the infrequent items, which are in no rule.
    SELECT row_id, array_agg(DISTINCT stored_item) AS basket
    FROM (SELECT row_id, unnest({{ items }}) AS _sqlml_listed FROM {{ rows }} AS inputs) AS unnested
    JOIN (
        SELECT {{ as_text('items[1]') }} AS stored_item
        FROM {{ itemsets }} AS itemsets
        WHERE items[2] IS NULL
    ) AS frequent_items
        ON {{ fold_collated('stored_item', argument) }} = {{ fold_collated(item, argument) }}
    GROUP BY row_id
    {% else %}
    -- Convert each basket to an array of distinct items, as text.
    SELECT row_id, {{ array_distinct(items, item) }} AS basket
    FROM {{ rows }} AS inputs
    {{ optimization_barrier }}
    {% endif %}
),

basket_items AS (
    SELECT row_id, unnest(basket) AS item, basket
    FROM {{ add_cardinality_hint('baskets', BASKET_CARDINALITY_FACTOR) }}
)

-- The equijoin on rarest_item limits the rules on which the containment tests run.
SELECT row_id, rules.*
FROM basket_items
JOIN {{ rules }} AS rules ON rules.rarest_item = {{ as_text('basket_items.item') }}
WHERE {{ array_contains_all('basket', 'antecedent') }}
    AND NOT {{ array_contains('basket', as_text('consequent')) }}

-- name: rank_consequents(matches) -> (row_id, item, confidence, lift, support, antecedent, place)
-- Rank each basket's recommended items by the lowest rule_id of their matching rules.
WITH best_rules AS (
    SELECT DISTINCT ON (row_id, {{ as_text('consequent') }}) *
    FROM {{ matches | indent }} AS matches
    ORDER BY row_id, {{ as_text('consequent') }}, rule_id
)

SELECT
    row_id,
    consequent AS item,
    confidence,
    confidence / consequent_support AS lift,
    support,
    antecedent,
    row_number() OVER (PARTITION BY row_id ORDER BY rule_id) AS place
FROM best_rules

-- name: predict_basket(matches) -> (item, place)
-- Select the top recommendation for one basket: the consequent with the lowest rule_id.
SELECT {{ arg_min('consequent', 'rule_id') }} AS item, 1 AS place
FROM {{ matches }} AS matches

-- name: predict_rows(matches, rules) -> (row_id, prediction, confidence)
-- Select each basket's top recommendation: the consequent with the lowest rule_id.
SELECT row_id, consequent AS prediction, confidence
FROM (
    SELECT row_id, min(rule_id) AS rule_id FROM {{ matches | indent }} AS matches GROUP BY row_id
) AS best_rules
JOIN {{ rules }} AS rules USING (rule_id)
