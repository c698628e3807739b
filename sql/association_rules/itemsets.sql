-- Association rules: the search for frequent itemsets (Eclat, breadth first, with bitmaps).
--
-- Every subset of a frequent itemset is frequent, so each round extends the itemsets of the last
-- round, the frontier, by one item. Items are numbered rarest first, and an itemset lists its items
-- in that order. Two itemsets are siblings if they differ only in their last item. Their union is a
-- candidate, and its parent is the one whose last item is lower: {a, b} + {a, c} = {a, b, c}.
--
-- An itemset's cover is a bitmap of the baskets that contain it, so
--     cover({a, b, c})        = cover({a, b}) & cover({a, c})
--     basket_count({a, b, c}) = bit_count(cover({a, b, c}))
-- A cover is stored as one row (block, bits) for each block of bits that is not all zero.
--
-- If an itemset's first item is common (in more than 1/10 of the baskets), its cover has a bit for
-- every basket. Otherwise the item is rare, and the cover has bits only for that item's baskets, to
-- save memory. Siblings share their first item, so their bits are aligned in both cases.
--
-- Steps, with the table that each one creates or replaces:
--     1. select_frequent_items, list_baskets      items, baskets
--        If has_duplicate_items, both run again, the first on deduplicate_items.
--     2. create_single_itemsets                   itemsets
--     3. compute_item_covers                      item_covers
--     4. list_occurrences                         occurrences
--     5. count_pairs                              frontier, appended to itemsets
--     6. compute_pair_covers                      covers
--     7. While can_extend_itemsets:
--            extend_itemsets                      frontier, appended to itemsets
--            intersect_covers                     covers
-- The input sample_size is set only when limits.sql runs these statements on a sample.

{% set COMMON_ITEM_DIVISOR = 10 %}

{% macro is_frequent(basket_count, totals, min_support) -%}
{{ basket_count }} / (SELECT total_baskets FROM {{ totals }}) >= {{ literal(min_support) }}
{%- endmacro %}

{# Count the items that are not is_common. Their item_ids range from 1 to this count. #}
{% macro count_rare_items(items) -%}
(SELECT count(*) FROM {{ items }} WHERE NOT is_common)
{%- endmacro %}

{# Compute the sampling stride: a sample includes one in every `stride` rare items. #}
{% macro compute_stride(items, sample_size) -%}
(
    SELECT CAST(floor(count(*) / {{ sample_size }}) AS INTEGER) + 1
    FROM {{ items }}
    WHERE NOT is_common
)
{%- endmacro %}

{# Compute the block index as `index` / bit_string_width, which is 1,024 (64 on Spark). #}
{% macro compute_block_index(index) -%}
{{ index }} >> {{ bit_string_width.bit_length() - 1 }}
{%- endmacro %}

{# Aggregate the rows of one block into a bitmap, with the bit at each row's `index` set. #}
{% macro aggregate_bits(index) -%}
{% set index_in_block %}CAST({{ index }} & {{ bit_string_width - 1 }} AS INTEGER){% endset %}
{{ collect_bits(index_in_block) }}
{%- endmacro %}

{# Self-join the bitmaps in `covers` on parent_id and block, once per pair of sibling itemsets. #}
{% macro join_siblings(covers) -%}
{{ covers }} AS parent
JOIN {{ covers }} AS sibling
    ON sibling.parent_id = parent.parent_id
    AND sibling.block = parent.block
    AND sibling.item_id > parent.item_id
{%- endmacro %}

{# Count the next round's candidate itemsets: n * (n - 1) / 2 per group of n siblings. #}
{% macro count_candidates(frontier, max_length) -%}
(
    SELECT sum(sibling_count * (sibling_count - 1) / 2)
    FROM (
        SELECT {{ double('count(*)') }} AS sibling_count
        FROM {{ frontier }}
        {% if max_length %}
        WHERE size < {{ max_length }}
        {% endif %}
        GROUP BY parent_id
    ) AS sibling_groups
)
{%- endmacro %}

-- name: select_frequent_items(basket_items, totals, min_support)
--     -> (item_id, item, basket_count, is_common)
-- Assign an item_id to each frequent item, in ascending order of basket_count.
-- count(*) is faster than count(DISTINCT basket). The counts are equal unless a basket contains a
-- duplicate item, which has_duplicate_items detects.
SELECT /* summary */
    CAST(row_number() OVER (ORDER BY count(*), item) AS INTEGER) AS item_id,
    item,
    count(*) AS basket_count,
    count(*) > (SELECT total_baskets FROM {{ totals }}) / {{ COMMON_ITEM_DIVISOR }} AS is_common
FROM {{ basket_items }} AS basket_items
GROUP BY item
HAVING {{ is_frequent('count(item)', totals, min_support) }}

-- name: list_baskets(basket_items, items) -> (item_ids)
-- List each basket's distinct frequent items, in ascending order of frequency.
SELECT {{ aggregate_distinct_values('item_id') }} AS item_ids
FROM {{ basket_items }} AS basket_items
JOIN {{ items }} AS items ON items.item = basket_items.item
GROUP BY basket

-- name: has_duplicate_items(items, baskets) -> (row)
-- Recompute the item counts if a basket contains a duplicate item.
SELECT 1
WHERE (SELECT sum(basket_count) FROM {{ items }})
    > (SELECT sum(array_length(item_ids, 1)) FROM {{ baskets }})

-- name: deduplicate_items(baskets, items) -> (item)
-- List each item once for each basket that contains it.
SELECT item
FROM (SELECT unnest(item_ids) AS item_id FROM {{ baskets }}) AS unnested
JOIN {{ items }} AS items ON items.item_id = unnested.item_id

-- name: create_single_itemsets(items)
--     -> (itemset_id, parent_id, sibling_id, item_id, size, basket_count, item_ids, weight)
-- Create the itemsets of size 1.
-- In every itemset, item_id is the last item, and item_ids is text such as ' 3 7 12 '.
-- The itemset is the union of the itemsets parent_id and sibling_id. weight is 1 unless sampled.
SELECT
    CAST(item_id AS BIGINT) AS itemset_id,
    CAST(0 AS BIGINT) AS parent_id,
    CAST(0 AS BIGINT) AS sibling_id,
    item_id,
    1 AS size,
    basket_count,
    {{ as_text("' ' || item_id || ' '") }} AS item_ids,
    {{ double(1) }} AS weight
FROM {{ items }}

-- name: compute_item_covers(baskets, items) -> (itemset_id, parent_id, item_id, block, bits)
-- Compute each common item's cover: a bitmap of the baskets that contain it.
WITH indexed_items AS (
    SELECT basket_index, unnest(item_ids) AS item_id
    FROM (SELECT row_number() OVER () AS basket_index, item_ids FROM {{ baskets }}) AS numbered
)

SELECT
    item_id AS itemset_id,
    0 AS parent_id,
    item_id,
    {{ compute_block_index('basket_index') }} AS block,
    {{ aggregate_bits('basket_index') }} AS bits
FROM indexed_items
WHERE item_id > {{ count_rare_items(items) }}
GROUP BY item_id, block

-- name: list_occurrences(baskets, items, sample_size=none) -> (first_id, basket_index, later_ids)
-- Index the baskets of each rare item, and list the higher item_ids in each basket as later_ids.
SELECT
    item_ids[i] AS first_id,
    CAST(row_number() OVER (PARTITION BY item_ids[i]) AS INTEGER) AS basket_index,
    item_ids[i + 1:] AS later_ids
FROM (SELECT item_ids, generate_subscripts(item_ids, 1) AS i FROM {{ baskets }}) AS subscripts
WHERE item_ids[i] <= {{ count_rare_items(items) }} AND i < array_length(item_ids, 1)
{% if sample_size %}
    AND item_ids[i] % {{ compute_stride(items, sample_size) | indent }} = 0
{% endif %}

-- name: count_pairs(occurrences, item_covers, items, totals, min_support, sample_size=none)
--     -> (itemset_id, parent_id, sibling_id, item_id, size, basket_count, item_ids, weight)
-- Count the baskets that contain each pair of items, and keep the frequent pairs.
-- A pair is counted from item_covers if its first item is_common, and otherwise from occurrences.
WITH rare_pairs AS (
    -- The macro count_elements is equivalent to:
    -- SELECT first_id, element, count(*) AS repeats
    -- FROM occurrences, unnest(later_ids) AS element GROUP BY first_id, element
    {{ count_elements(occurrences, 'first_id', 'later_ids') | indent }}
),

pairs (first_id, second_id, basket_count, weight) AS (
    SELECT
        first_id,
        element,
        repeats,
        {{ compute_stride(items, sample_size) | indent(8) if sample_size else 1 }}
    FROM rare_pairs
    UNION ALL
    SELECT
        parent.item_id,
        sibling.item_id,
        sum(CAST(bit_count(parent.bits & sibling.bits) AS INTEGER)),
        1
    FROM {{ join_siblings(item_covers) | indent }}
    GROUP BY parent.item_id, sibling.item_id
)

SELECT
    (SELECT count(*) FROM {{ items }}) + row_number() OVER () AS itemset_id,
    CAST(first_id AS BIGINT) AS parent_id,
    CAST(second_id AS BIGINT) AS sibling_id,
    second_id AS item_id,
    2 AS size,
    CAST(basket_count AS BIGINT) AS basket_count,
    {{ as_text("' ' || first_id || ' ' || second_id || ' '") }} AS item_ids,
    {{ double('weight') }} AS weight
FROM (
    SELECT /* summary */ * FROM pairs WHERE {{ is_frequent('basket_count', totals, min_support) }}
) AS frequent

-- name: compute_pair_covers(frontier, occurrences, common_pair_covers, max_length)
--     -> (itemset_id, parent_id, item_id, block, bits)
-- Compute each frequent pair's cover: a bitmap of the baskets that contain the pair.
-- If a pair's first item is not is_common, the cover is built from `occurrences`, or omitted if the
-- pair has no sibling. The other covers are passed in as `common_pair_covers`.
WITH extensible_parents AS (
    SELECT parent_id
    FROM {{ frontier }}
    GROUP BY parent_id
    HAVING {{ 'false' if max_length == 2 else 'count(*) > 1' }}
),

cooccurrences AS (
    SELECT first_id, basket_index, unnest(later_ids) AS second_id
    FROM {{ occurrences | indent }} AS occurrences
    WHERE first_id IN (SELECT parent_id FROM extensible_parents)
)

SELECT
    pairs.itemset_id,
    pairs.parent_id,
    pairs.item_id,
    {{ compute_block_index('basket_index') }} AS block,
    {{ aggregate_bits('basket_index') }} AS bits
FROM cooccurrences
JOIN {{ frontier }} AS pairs ON pairs.parent_id = first_id AND pairs.item_id = second_id
GROUP BY pairs.itemset_id, pairs.parent_id, pairs.item_id, block
UNION ALL
SELECT * FROM {{ common_pair_covers }} AS common_pair_covers

-- name: can_extend_itemsets(frontier, max_length, max_candidates=none) -> (row)
-- Extend the itemsets while the frontier has candidates.
{# The loop stops if the candidate count exceeds max_candidates, so that limits.sql can first
   estimate the itemset count. #}
SELECT 1
WHERE {{ count_candidates(frontier, max_length) }}
{% if max_candidates %}
    BETWEEN 1 AND {{ max_candidates }}
{% else %}
    > 0
{% endif %}

-- name: extend_itemsets(frontier, covers, totals, min_support, sample_size=none)
--     -> (itemset_id, parent_id, sibling_id, item_id, size, basket_count, item_ids, weight)
-- Count the baskets that contain each union of two siblings, and keep the frequent unions.
WITH candidates AS (
    SELECT
        parent.itemset_id AS parent_id,
        sibling.itemset_id AS sibling_id,
        sibling.item_id,
        CAST(sum(CAST(bit_count(parent.bits & sibling.bits) AS INTEGER)) AS BIGINT) AS basket_count
    FROM {{ join_siblings(covers) | indent }}
    {% if sample_size %}
    WHERE parent.itemset_id IN (SELECT itemset_id FROM {{ frontier }})
    {% endif %}
    GROUP BY parent.itemset_id, sibling.itemset_id, sibling.item_id
)

SELECT
    (SELECT max(itemset_id) FROM {{ frontier }}) + row_number() OVER () AS itemset_id,
    frequent.parent_id,
    frequent.sibling_id,
    frequent.item_id,
    parent.size + 1 AS size,
    frequent.basket_count,
    parent.item_ids || frequent.item_id || ' ' AS item_ids,
    parent.weight
FROM (
    SELECT /* summary */ *
    FROM candidates
    WHERE {{ is_frequent('basket_count', totals, min_support) }}
) AS frequent
JOIN {{ frontier }} AS parent ON parent.itemset_id = frequent.parent_id

-- name: intersect_covers(frontier, covers, max_length)
--     -> (itemset_id, parent_id, item_id, block, bits)
-- Compute each new itemset's cover from the covers of its parent and its parent's sibling.
SELECT
    frontier.itemset_id,
    frontier.parent_id,
    frontier.item_id,
    parent.block,
    parent.bits & sibling.bits AS bits
FROM {{ frontier }} AS frontier
JOIN {{ covers }} AS parent ON parent.itemset_id = frontier.parent_id
JOIN {{ covers }} AS sibling
    ON sibling.itemset_id = frontier.sibling_id AND sibling.block = parent.block
WHERE bit_count(parent.bits & sibling.bits) > 0
{% if max_length %}
    AND frontier.size < {{ max_length }}
{% endif %}
