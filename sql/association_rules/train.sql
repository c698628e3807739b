-- Association rules: training.
--
-- A basket is a set of items. For an itemset X and an item y that is not in X:
--     support(X)         = baskets that contain X / baskets that have any item
--     confidence(X -> y) = support(X + y) / support(X)
--     lift(X -> y)       = confidence(X -> y) / support(y)
-- The model is every frequent itemset (support >= min_support, at most max_length items), and
-- every rule X -> y where X + y is frequent and confidence >= min_confidence.
-- X is the rule's antecedent, and y is its consequent. X is never empty.
-- By default, max_length is unlimited.
--
-- Steps, with the table that each one creates:
--     1. read_basket_rows or read_basket_lists    basket_items
--     2. count_baskets, check_baskets             totals
--     3. The search in itemsets.sql               items, itemsets
--     4. list_itemset_items                       members
--     5. look_up_item_names                       named_itemsets, stored in sqlml._itemsets
--     6. list_candidate_rules, warn_no_rules      candidate_rules
--     7. select_rules                             stored in sqlml._association_rules
--     8. count_rows
-- limits.sql aborts a search that exceeds the size limits. predict.sql applies the rules to a
-- basket.
{% from 'common/items.sql' import is_present, parse_item_list, read_item %}

{% set SUPPORT_ADVICE_DIVISOR = 5 %}

-- name: read_basket_rows(source, basket_column, item_column, normalize_numbers) -> (basket, item)
-- Read the baskets from a source that has a row for each item.
-- The column item is the item's text, or NULL if the item is missing.
SELECT
    {{ quote(basket_column.name) }} AS basket,
    {{ read_item(quote(item_column.name), item_column, normalize_numbers) | indent }} AS item
FROM {{ source }} AS source
WHERE {{ is_present(quote(basket_column.name), basket_column) }}

-- name: read_basket_lists(source, item_column, element_column, separator, normalize_numbers)
--     -> (basket, item)
-- Read the baskets from a source that has a list of items in each row.
SELECT basket, {{ read_item('raw_item', element_column, normalize_numbers) }} AS item
FROM (
    SELECT basket, unnest(items) AS raw_item
    FROM (
        SELECT
            row_number() OVER () AS basket,
            {{ parse_item_list(quote(item_column.name), item_column, separator) }} AS items
        FROM {{ source }} AS source
    ) AS lists
) AS unnested

-- name: count_baskets(basket_items) -> (total_baskets, total_items)
-- Count the non-empty baskets and their items.
SELECT /* summary */
    {{ double('count(*)') }} AS total_baskets,
    {{ double('sum(item_count)') }} AS total_items
FROM (
    SELECT count(item) AS item_count FROM {{ basket_items }} AS basket_items GROUP BY basket
) AS baskets
WHERE item_count > 0

-- name: check_baskets(totals, source_name) -> (message)
-- Check that the source has at least one non-empty basket.
SELECT 'There are no baskets with an item in ' || {{ literal(source_name) }} || '.'
FROM {{ totals }}
WHERE total_baskets = 0

{# The statements of itemsets.sql run here. #}

-- name: list_itemset_items(itemsets) -> (itemset_id, item_id)
-- List each itemset's items.
-- item_ids is text such as ' 3 7 12 ', which is split into one row for each item_id.
SELECT itemset_id, CAST(word AS INTEGER) AS item_id
FROM (
    {{ split_words(itemsets, 'trim(item_ids)', ['itemset_id']) | indent }}
) AS split_ids

-- name: look_up_item_names(itemsets, members, items, totals)
--     -> (itemset_id, size, item_ids, baskets, items, rarest_item, support)
-- Look up the names of each itemset's items, and compute its support.
WITH item_names AS (
    SELECT itemset_id, array_agg(item ORDER BY item) AS items, min(members.item_id) AS rarest_id
    FROM {{ members }} AS members
    JOIN {{ items }} AS items ON items.item_id = members.item_id
    GROUP BY itemset_id
)

SELECT
    itemsets.itemset_id,
    itemsets.size,
    itemsets.item_ids,
    itemsets.basket_count AS baskets,
    item_names.items,
    rarest.item AS rarest_item,
    itemsets.basket_count / (SELECT total_baskets FROM {{ totals }}) AS support
FROM {{ itemsets }} AS itemsets
JOIN item_names ON item_names.itemset_id = itemsets.itemset_id
JOIN {{ items }} AS rarest ON rarest.item_id = item_names.rarest_id

-- name: list_candidate_rules(members, itemsets)
--     -> (itemset_id, antecedent_id, consequent_id, confidence)
-- Make each item of an itemset the consequent of a rule, with the other items as its antecedent.
-- The antecedent is in itemsets too, because every subset of a frequent itemset is frequent.
SELECT
    members.itemset_id,
    antecedent.itemset_id AS antecedent_id,
    members.item_id AS consequent_id,
    {{ double('itemset.basket_count') }} / antecedent.basket_count AS confidence
FROM {{ members }} AS members
JOIN {{ itemsets }} AS itemset ON itemset.itemset_id = members.itemset_id
JOIN {{ itemsets }} AS antecedent
    ON antecedent.item_ids = replace(itemset.item_ids, ' ' || members.item_id || ' ', ' ')

-- name: warn_no_rules(candidate_rules, min_support, min_confidence) -> (message)
-- Warn if there are no rules, and suggest a lower min_confidence or min_support.
SELECT CASE
    WHEN count(*) > 0
    THEN 'No rule reaches min_confidence {{ min_confidence }}. The best has '
        || CAST(floor(1000 * max(confidence)) / 1000 AS REAL) || ', so try that or less.'
    ELSE 'No two items are together in enough baskets, so there are no rules. '
        || 'Try a min_support of {{ "%.2g" % (min_support / SUPPORT_ADVICE_DIVISOR) }} or less.'
END AS message
FROM {{ candidate_rules }}
HAVING coalesce(max(confidence), -1) < {{ literal(min_confidence) }}

-- name: select_rules(candidate_rules, named_itemsets, items, totals, min_confidence)
--     -> (rule_id, rarest_item, antecedent, consequent, baskets, support, confidence,
--     consequent_support)
-- Select the rules with confidence >= min_confidence, and assign rule_id in rank order.
-- The order is by higher confidence, higher lift (a rarer consequent), higher support, then fewer
-- items. The item ids break any remaining tie.
-- rarest_item, the antecedent's least frequent item, is the lookup key in prediction.
SELECT
    row_number() OVER (
        ORDER BY confidence DESC, consequent.basket_count, itemset.baskets DESC, itemset.size,
            antecedent.item_ids, consequent.item_id
    ) AS rule_id,
    antecedent.rarest_item,
    antecedent.items AS antecedent,
    consequent.item AS consequent,
    itemset.baskets,
    itemset.support,
    confidence,
    consequent.basket_count / (SELECT total_baskets FROM {{ totals }}) AS consequent_support
FROM {{ candidate_rules }} AS candidates
JOIN {{ named_itemsets }} AS itemset ON itemset.itemset_id = candidates.itemset_id
JOIN {{ named_itemsets }} AS antecedent ON antecedent.itemset_id = candidates.antecedent_id
JOIN {{ items }} AS consequent ON consequent.item_id = candidates.consequent_id
WHERE confidence >= {{ literal(min_confidence) }}

-- name: count_rows(source, totals, basket_column) -> (rows_used, rows_skipped)
-- Count the source rows that were used and skipped.
SELECT
    rows_used,
    (SELECT /* summary */ count(*) FROM {{ source }} AS source) - rows_used AS rows_skipped
FROM (
    SELECT CAST({{ 'total_items' if basket_column else 'total_baskets' }} AS BIGINT) AS rows_used
    FROM {{ totals }}
) AS used
