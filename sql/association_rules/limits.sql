-- Association rules: limits on the search in itemsets.sql. They never change a model's contents.
--
-- The number of itemsets can grow exponentially. Training fails with reject_thresholds if
--     has_too_many_pairs          before the pairs are counted,
--     has_too_many_comparisons    before a round,
--     has_too_many_itemsets       after a round, or
--     is_estimate_too_large       after a round of the estimate.
-- It also fails with check_basket_length, before the pairs are counted.
--
-- The estimate runs at most once: before the pairs if may_have_many_pairs, or else before the first
-- round that has_many_candidates. It is the same search on separate tables, except that it starts
-- from a sample of the rare items, and extends only sample_frontier in each round. An itemset's
-- weight is the number of itemsets that it represents, so sum(weight) estimates the total.
{% from 'association_rules/itemsets.sql' import count_candidates, count_rare_items %}

{% set MAX_COMPARISONS_PER_ROW = 200 %}
{% set MAX_BASKET_LENGTH = 10000 %}
{% set REFERENCE_BLOCK_BITS = 1024 %}
{% set ESTIMATE_MARGIN = 1.5 %}
{% set MAX_BRANCH_DIVISOR = 10 %}
{% set ADVICE_FOUND_DIVISOR = 10 %}
{% set ADVICE_LIMIT_DIVISOR = 100 %}

{# Compute a round's limit on block comparisons, in inverse proportion to bit_string_width. #}
{% macro compute_comparison_limit(max_comparisons, totals) -%}
greatest(
    {{ max_comparisons }},
    (SELECT {{ MAX_COMPARISONS_PER_ROW }} * total_items FROM {{ totals }})
) * {{ double(REFERENCE_BLOCK_BITS // bit_string_width) }}
{%- endmacro %}

-- name: has_too_many_pairs(baskets, items, totals, max_comparisons) -> (row)
-- Test whether the rare items' pairs within baskets exceed the comparison limit.
-- Only baskets with over 2 * MAX_COMPARISONS_PER_ROW items are counted, because a basket of n items
-- has fewer than n / 2 pairs per row.
WITH long_basket_items AS (
    SELECT
        unnest(item_ids) AS item_id,
        array_length(item_ids, 1) - generate_subscripts(item_ids, 1) AS later_item_count
    FROM {{ baskets }}
    WHERE array_length(item_ids, 1) > {{ 2 * MAX_COMPARISONS_PER_ROW }}
)

SELECT 1
FROM long_basket_items
WHERE item_id <= {{ count_rare_items(items) }}
HAVING sum(later_item_count) > {{ compute_comparison_limit(max_comparisons, totals) }}

-- name: check_basket_length(baskets) -> (message)
-- Check that no basket has more than {{ MAX_BASKET_LENGTH }} frequent items.
-- count_pairs needs a hash table entry for each of a basket's n * (n - 1) / 2 pairs.
SELECT /* summary */
    'A basket has ' || max(array_length(item_ids, 1)) || ' frequent items, and the limit is '
    || '{{ MAX_BASKET_LENGTH }}. Remove it from the source, or raise min_support.' AS message
FROM {{ baskets }}
HAVING max(array_length(item_ids, 1)) > {{ MAX_BASKET_LENGTH }}

-- name: has_too_many_comparisons(covers, totals, max_comparisons) -> (row)
-- Test whether the next round's block comparisons would exceed the comparison limit.
SELECT 1
FROM (
    SELECT {{ double('count(*)') }} AS sibling_count FROM {{ covers }} GROUP BY parent_id, block
) AS sibling_groups
HAVING sum(sibling_count * (sibling_count - 1) / 2)
    > {{ compute_comparison_limit(max_comparisons, totals) | indent }}

-- name: has_too_many_itemsets(itemsets, max_itemsets) -> (row)
-- Test whether the itemset count exceeds max_itemsets.
SELECT 1 FROM {{ itemsets }} HAVING count(*) > {{ max_itemsets }}

-- name: create_sample_table(table) -> (...)
-- Create an empty copy of `table`, for estimating the itemset count on a sample.
SELECT * FROM {{ table }} WHERE false

-- name: may_have_many_pairs(baskets, totals, sample_itemsets, min_support, large_round_size)
--     -> (row)
-- Estimate the number of itemsets if the frequent pair count could exceed large_round_size.
-- The number of frequent pairs is at most the pairs in all baskets / the minimum basket count.
SELECT 1
FROM (SELECT {{ double('array_length(item_ids, 1)') }} AS length FROM {{ baskets }}) AS lengths
HAVING sum(length * (length - 1) / 2)
        > {{ large_round_size }}
        * ceil({{ literal(min_support) }} * (SELECT total_baskets FROM {{ totals }}))
    AND NOT EXISTS (SELECT 1 FROM {{ sample_itemsets }})

-- name: has_many_candidates(frontier, sample_itemsets, max_length, large_round_size) -> (row)
-- Estimate the itemset count once, if the candidate count exceeds large_round_size.
SELECT 1
WHERE {{ count_candidates(frontier, max_length) }} > {{ large_round_size }}
    AND NOT EXISTS (SELECT 1 FROM {{ sample_itemsets }})

-- name: sample_frontier(frontier, sample_size)
--     -> (itemset_id, parent_id, sibling_id, item_id, size, basket_count, item_ids, weight)
-- Sample about {{ sample_size }} itemsets to extend.
-- This is systematic sampling, with probability proportional to the candidates that an itemset
-- represents. It is deterministic, so the same data always gives the same estimate.
WITH candidate_counts AS (
    SELECT
        *,
        ceil(weight * (row_number() OVER (PARTITION BY parent_id ORDER BY item_id DESC) - 1))
            AS candidate_count
    FROM {{ frontier }}
),

running_totals AS (
    SELECT
        *,
        sum(candidate_count) OVER (ORDER BY item_ids ROWS UNBOUNDED PRECEDING) AS running_total,
        sum(candidate_count) OVER () / {{ sample_size }} AS stride
    FROM candidate_counts
    WHERE candidate_count > 0
)

SELECT
    itemset_id, parent_id, sibling_id, item_id, size, basket_count, item_ids,
    weight * greatest(1, stride / candidate_count) AS weight
FROM running_totals
WHERE floor(running_total / stride) > floor((running_total - candidate_count) / stride)

-- name: is_estimate_too_large(itemsets, max_itemsets) -> (row)
-- Test whether the estimated itemset count exceeds ESTIMATE_MARGIN * max_itemsets.
-- Itemsets are grouped by their first two items. Each group's count is capped at max_itemsets /
-- MAX_BRANCH_DIVISOR, so that one outlier cannot fail the training. The limit is also checked
-- against 2^size - 1, the subset count of the largest itemset.
WITH branches AS (
    SELECT sum(weight) AS itemset_count, max(size) AS size
    FROM {{ itemsets }}
    GROUP BY split_part(item_ids, ' ', 2), split_part(item_ids, ' ', 3)
)

SELECT 1
FROM branches
HAVING sum(least(itemset_count, {{ max_itemsets // MAX_BRANCH_DIVISOR }}))
        > {{ ESTIMATE_MARGIN }} * {{ max_itemsets }}
    OR power(2, max(size)) - 1 > {{ max_itemsets }}

-- name: reject_thresholds(itemsets, totals, max_itemsets, reason) -> (message)
-- Reject the thresholds, and suggest values for min_support and max_length.
-- The suggested support keeps at most 1/{{ ADVICE_FOUND_DIVISOR }} of the itemsets found so far,
-- and at most 1/{{ ADVICE_LIMIT_DIVISOR }} of the limit.
-- The suggested max_length is the largest size whose cumulative count is at most max_itemsets.
WITH by_support AS (
    SELECT
        basket_count,
        sum(sum(weight)) OVER (ORDER BY basket_count DESC) AS cumulative_count,
        sum(sum(weight)) OVER () AS found_count
    FROM {{ itemsets }}
    GROUP BY basket_count
),

by_size AS (
    SELECT size, sum(sum(weight)) OVER (ORDER BY size) AS cumulative_count
    FROM {{ itemsets }}
    GROUP BY size
),

advice AS (
    SELECT
        (max(basket_count) + 1) / (SELECT total_baskets FROM {{ totals }}) AS support,
        (SELECT max(size) FROM by_size WHERE cumulative_count <= {{ max_itemsets }}) AS size
    FROM by_support
    WHERE cumulative_count > least(
        found_count / {{ ADVICE_FOUND_DIVISOR }}, {{ max_itemsets // ADVICE_LIMIT_DIVISOR }}
    )
)

SELECT {{ literal(reason) }}
    || ' Raise min_support to about ' || CAST(least(1, ceil(1000 * support) / 1000) AS REAL)
    || CASE WHEN size > 1 THEN ', or set max_length to ' || size ELSE '' END || '.' AS message
FROM advice
