-- Trees: binning. train.sql has the overview.
--
-- Training replaces each value by its bin index, so a split is a set of bins. A categorical feature
-- has a bin for each level. A numeric feature has at most 255 quantile bins, and one bin for
-- missing values.
--
-- Steps:
-- 1. compute_bin_edges, on a sample. Then rare_groups.sql can add edges.
-- 2. list_bins.
-- 3. bin_rows, detect_holdout.
{% from 'common/features/encoding.sql' import flush_underflow %}
{% from 'common/features/reading.sql' import is_number %}
{% from 'trees/macros.sql' import BINS_PER_FEATURE, MAX_EDGES, NUMBER_LIMIT, hash_to_key %}
{% from 'trees/macros.sql' import encode_target, expand_features, get_missing_bin %}
{% from 'trees/macros.sql' import is_holdout_example %}

{# At most MAX_ROWS_PER_KEY duplicate rows share a random_key. #}
{% set MAX_ROWS_PER_KEY = 10.0 %}
{# If a tree would sample fewer than MIN_KEYS_PER_TREE distinct keys, duplicate rows are assigned
   distinct random_key values. #}
{% set MIN_KEYS_PER_TREE = 49 %}
{% set KEY_STRIDE = 7919 %}

{# Add the column `edge` to each interval (below, above) of `gaps` where `above` is not NULL. `edge`
   is the midpoint, rounded to about three significant digits of the interval width if the result is
   in the interval. floor() is used because round() breaks ties differently on each engine. #}
{% macro attach_midpoints(gaps) -%}
{# 10^MAX_DIGITS is the largest power of ten that a double represents exactly. #}
{% set MAX_DIGITS = 22 %}
{% set ten = double(10) %}
(
    SELECT *, CASE
        WHEN rounded > below AND rounded <= above THEN rounded
        WHEN midpoint > below AND midpoint <= above THEN midpoint
        ELSE above
    END AS edge
    FROM (
        SELECT *, CASE
            WHEN digits >= 0
            THEN floor(midpoint * power({{ ten }}, digits) + 0.5) / power({{ ten }}, digits)
            ELSE floor(midpoint / power({{ ten }}, -digits) + 0.5) * power({{ ten }}, -digits)
        END AS rounded
        FROM (
            SELECT
                *,
                {{ flush_underflow('below + above') }} / 2 AS midpoint,
                greatest(
                    -{{ MAX_DIGITS }}, least(2 - floor(log(above - below) + 0.01), {{ MAX_DIGITS }})
                ) AS digits
            FROM {{ gaps }}
            WHERE above IS NOT NULL
        ) AS exact_midpoints
    ) AS rounded_midpoints
)
{%- endmacro %}

{# Return the bin index of the numeric `feature`, given the bin boundaries in `edges`. #}
{% macro get_numeric_bin(edges, feature) -%}
{% set feature_edges -%}
{% call dynamic_sql() %}
SELECT {{ render_array('edge', 'edge_index') }}
FROM {{ edges }}
WHERE feature_id = {{ feature.number }}
{% endcall %}
{%- endset %}
{{ get_missing_bin(feature.number) }} + CASE
    WHEN {{ is_number(feature.column) }}
        THEN 1 + {{ count_elements_at_most(feature_edges, feature.column) }}
    ELSE 0
END
{%- endmacro %}

-- name: compute_bin_edges(feature_values, numeric_features) -> (feature_id, edge_index, edge)
-- Compute the edges that divide each numeric feature into bins of about equal size.
-- A feature with at most {{ MAX_EDGES }} distinct values has one bin per value. Otherwise, each
-- value's weight is its row count, capped at the mean row count per bin.
{% set midrank = 'sum(weight) OVER running - weight / 2 AS midrank' %}
WITH value_counts AS (
    SELECT feature_id, x, {{ double('count(*)') }} AS row_count
    FROM {{ feature_values | indent }} AS feature_values
    WHERE x IS NOT NULL
    GROUP BY feature_id, x
),

weighted_values AS MATERIALIZED (
    SELECT feature_id, x, CASE
        WHEN value_count <= {{ MAX_EDGES }} THEN 1
        ELSE least(row_count, ceil(total_rows / {{ MAX_EDGES }}))
    END AS weight
    FROM value_counts
    JOIN (
        SELECT feature_id, count(*) AS value_count, sum(row_count) AS total_rows
        FROM value_counts
        GROUP BY feature_id
    ) AS feature_counts USING (feature_id)
),

quantiles AS (
    SELECT feature_id, x, floor({{ MAX_EDGES }} * midrank / total_weight) AS quantile_index
    FROM (
        {{ select_running_sums('weighted_values', ['feature_id'], ['x'], midrank) | indent(8) }}
    ) AS midranks
    JOIN (
        SELECT feature_id, sum(weight) AS total_weight FROM weighted_values GROUP BY feature_id
    ) AS feature_weights USING (feature_id)
),

gaps AS (
    SELECT /* summary */
        feature_id,
        max(x) AS below,
        lead(min(x)) OVER (PARTITION BY feature_id ORDER BY quantile_index) AS above
    FROM quantiles
    GROUP BY feature_id, quantile_index
)

SELECT
    feature_id,
    CAST(row_number() OVER (PARTITION BY feature_id ORDER BY below) AS INTEGER) AS edge_index,
    edge
FROM {{ attach_midpoints('gaps') }} AS midpoints
UNION ALL
-- The last bin edge is NUMBER_LIMIT, an upper bound on all valid feature values.
SELECT feature_id, CAST(count(above) + 1 AS INTEGER), {{ literal(NUMBER_LIMIT) }}
FROM (
    SELECT unnest(ARRAY[{{ numeric_features | join(', ', attribute='number') }}]) AS feature_id
) AS numeric_features
LEFT JOIN gaps USING (feature_id)
GROUP BY feature_id

-- name: list_bins(terms, edges=none) -> (bin, feature_id, missing_first, position)
-- List all bins, with the sort position of each numeric bin within its feature.
-- A numeric feature with missing values has two sort orders, with the missing-value bin first or
-- last, so the split search evaluates missing values in both children.
SELECT
    CAST(term_id AS INTEGER) AS bin,
    feature_id,
    false AS missing_first,
    CAST(NULL AS INTEGER) AS position
FROM {{ terms }}
WHERE kind = 'level' OR (kind = 'other' AND row_count > 0)
{% if edges %}
UNION ALL
SELECT
    {{ get_missing_bin('feature_id') }} + edge_index,
    feature_id,
    missing_first,
    CASE WHEN edge_index = 0 AND NOT missing_first THEN {{ BINS_PER_FEATURE }} ELSE edge_index END
FROM (
    SELECT feature_id, edge_index FROM {{ edges }} UNION SELECT feature_id, 0 FROM {{ edges }}
) AS edge_indexes
JOIN (
    SELECT feature_id, is_complete FROM {{ terms }} WHERE kind = 'number'
) AS terms USING (feature_id)
JOIN (VALUES (false), (true)) AS orders (missing_first)
    ON NOT is_complete OR (edge_index > 0 AND NOT missing_first)
{% endif %}

-- name: bin_rows(sample, features, terms, settings, split, examples, row_counts, options,
--     edges=none) -> (x, y, is_holdout, row_id?, random_key)
-- Encode each sampled row as an array x of bins and a target y.
-- random_key determines which trees sample the row. It is a hash of the row's values. Duplicate
-- rows, and rows with equal values in the `key` column, share a random_key. This prevents leakage
-- between a tree's training rows and validation rows.
{% set categories = features | selectattr('is_category') | list %}
{% set columns = categories | map(attribute='column') | list %}
{% set is_keyed = options.key is not none %}
{% set sample_size %}(SELECT sample_size FROM {{ settings }}){% endset %}
WITH sampled_rows AS {{ render_materialization_hint(sample_size) }} {{ sample }},

encoded_rows AS {{ 'MATERIALIZED ' if not options.is_single_tree }}(
    SELECT
        ARRAY[
            {% for feature in features %}
            {% if feature.is_category %}
            level_bin_{{ feature.number }}{{ ',' if not loop.last }}
            {% else %}
            {{ get_numeric_bin(edges, feature) | indent(12) }}{{ ',' if not loop.last }}
            {% endif %}
            {% endfor %}
        ] AS x,
        {{ encode_target(options, settings) | indent(8) }} AS y,
        {{ hash32('row_fingerprint') if is_keyed else 'row_fingerprint' }} AS group_hash,
        {{ is_holdout_example(split, examples, row_counts) }} AS is_holdout
    {% if categories %}
    FROM (
        SELECT
            *,
            {{ expand_features(terms, categories, columns, '<x> AS level_bin_<feature_id>') }}
        FROM sampled_rows
    ) AS sampled_rows
    {% else %}
    FROM sampled_rows
    {% endif %}
)
{% if options.is_single_tree %}

SELECT x, y, is_holdout, 1 AS random_key FROM encoded_rows
{% else %}
, duplicates AS MATERIALIZED (
    SELECT group_hash, count(*) AS group_size FROM encoded_rows GROUP BY group_hash
    HAVING count(*) > 1
),

-- Only the rows with a duplicate group_hash are sorted to compute index_in_group.
numbered_rows AS (
    SELECT
        encoded_rows.*,
        row_number() OVER (PARTITION BY group_hash ORDER BY x, y, is_holdout) AS index_in_group,
        group_size
    FROM encoded_rows
    JOIN duplicates USING (group_hash)
    UNION ALL
    SELECT encoded_rows.*, 1, 1
    FROM encoded_rows
    LEFT JOIN duplicates USING (group_hash)
    WHERE group_size IS NULL
),

seeded_rows AS (
    SELECT *, group_hash + {{ KEY_STRIDE }} * CASE
        WHEN (
            (SELECT count(*) FROM encoded_rows)
            - (SELECT coalesce(sum(group_size - 1), 0) FROM duplicates)
        ) * (SELECT rows_per_tree / sample_size FROM {{ settings }}) < {{ MIN_KEYS_PER_TREE }}
        THEN index_in_group
        {% if is_keyed %}
        ELSE 0
        {% else %}
        ELSE index_in_group % CAST(ceil(group_size / {{ MAX_ROWS_PER_KEY }}) AS BIGINT)
        {% endif %}
    END AS random_seed
    FROM numbered_rows
)

SELECT
    x, y, is_holdout, row_number() OVER () AS row_id, {{ hash_to_key('random_seed') }} AS random_key
FROM seeded_rows
{% endif %}

-- name: detect_holdout(binned_rows) -> (has_holdout)
-- Detect whether any sampled row is held out.
SELECT /* summary */ EXISTS (SELECT 1 FROM {{ binned_rows }} WHERE is_holdout) AS has_holdout
