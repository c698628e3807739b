-- Linear regression: incremental training.
--
-- Cross-products are additive, so only the new rows are summed. However, the terms are learned
-- again from all rows, which changes their centers, fills and levels. Each new term is a linear
-- combination of the old terms, with a matrix of factors F, so
--
--     X'X of all rows = F (stored X'X) F' + X'X of the new rows
--
-- Steps: 1. find_full_training_reason  2. add_stored_cross_products
{% from 'common/linear_algebra/cross_products.sql'
    import MIN_FACTOR, compute_binomial_coefficient %}

-- name: find_full_training_reason(terms, options) -> (reason)
-- Return why the stored cross-products cannot be reused, or NULL if they can.
SELECT min(CASE
    WHEN {{ literal(options.clip > 0) }} THEN 'clip needs all the rows'
    WHEN kind = 'other' AND row_count > 0 THEN 'the rare levels of ' || feature || ' were merged'
    WHEN kind = 'number' AND row_count = 0 THEN feature || ' had no values before'
END)
FROM {{ terms }} AS terms

-- name: add_stored_cross_products(new_products, base_version_id, terms, groups)
--     -> (group_id, i, j, value)
-- Add the base version's stored cross-products to `new_products`.
WITH old AS (SELECT * FROM sqlml._terms WHERE version_id = {{ base_version_id }}),

all_factors (term_id, old_id, factor) AS (
    -- With u = x - old center, a power of u + shift expands by the binomial theorem.
    SELECT
        new.term_id,
        part.term_id,
        {{ compute_binomial_coefficient('new.power', 'part.power') }}
            * power(old_number.centre - new.centre, new.power - part.power)
    FROM {{ terms }} AS new
    JOIN old AS old_number ON old_number.feature_id = new.feature_id AND old_number.power = 1
    JOIN old AS part
        ON part.kind = 'intercept'
        OR (part.feature_id = new.feature_id AND part.power BETWEEN 1 AND new.power)
    WHERE new.power > 0
    UNION ALL
    -- In rows with a missing value, replace the old imputed value `fill` by the new `fill`.
    SELECT
        new.term_id,
        old_missing.term_id,
        power(new.fill - new.centre, new.power) - power(old_number.fill - new.centre, new.power)
    FROM {{ terms }} AS new
    JOIN old AS old_number ON old_number.feature_id = new.feature_id AND old_number.power = 1
    JOIN old AS old_missing
        ON old_missing.feature_id = new.feature_id AND old_missing.kind = 'missing'
    WHERE new.power > 0
    UNION ALL
    -- The intercept and the indicators only change term_id. A removed level maps to `other`.
    SELECT coalesce(same.term_id, other.term_id), old.term_id, 1
    FROM old
    LEFT JOIN {{ terms }} AS same
        ON same.feature_id = old.feature_id AND same.kind = old.kind
        AND coalesce(same.level, '') = coalesce(old.level, '')
    LEFT JOIN {{ terms }} AS other ON other.feature_id = old.feature_id AND other.kind = 'other'
    WHERE old.power = 0
),

factors AS (SELECT * FROM all_factors WHERE abs(factor) > {{ MIN_FACTOR }}),

stored AS (
    SELECT groups.group_id, i, j, value
    FROM sqlml._cross_products AS products
    JOIN sqlml._regressions AS fits USING (version_id, group_id)
    -- The prefix distinguishes the empty label from the NULL label of group 0.
    JOIN {{ groups }} AS groups
        ON coalesce('=' || groups.label, '') = coalesce('=' || fits.label, '')
    WHERE version_id = {{ base_version_id }}
)

SELECT group_id, i, j, sum(value) AS value
FROM (
    SELECT group_id, a.term_id AS i, b.term_id AS j, a.factor * value * b.factor AS value
    FROM (
        SELECT * FROM stored UNION ALL SELECT group_id, j, i, value FROM stored WHERE i < j
    ) AS full_matrix
    JOIN factors AS a ON a.old_id = i
    JOIN factors AS b ON b.old_id = j
    WHERE a.term_id <= b.term_id
    UNION ALL
    SELECT * FROM {{ new_products | indent }} AS new_products
) AS products
GROUP BY group_id, i, j
