-- Trees: bins for rare groups. train.sql has the overview.
--
-- A rare group is a rare label, or a numeric target's high or low outliers. A rare group with fewer
-- rows than a quantile bin needs additional bin edges for a split to isolate it.
--
-- Steps, if has_rare_groups:
-- 1. find_rare_levels: the levels that the encoder must not merge into (other).
-- 2. find_rare_group_bins: the numeric bins in which a group is concentrated.
-- 3. If has_rare_group_bins, refine_bin_edges: add edges around the group's rows in those bins.
{% from 'common/features/reading.sql' import is_number, normalize_level %}
{% from 'trees/binning.sql' import attach_midpoints %}
{% from 'trees/macros.sql' import MAX_EDGES, NUMBER_LIMIT, is_holdout_example %}

{% set MIN_GROUP_ROWS = 4 %}
{% set MAX_LABEL_SHARE = 0.01 %}
{% set MAX_TOTAL_LABEL_SHARE = 0.05 %}
{% set OUTLIER_DEVIATIONS = 5 %}
{# A rare group counts as concentrated in a bin or level that contains at least MIN_PEAK_ROWS, and
   at least the fraction MIN_PEAK_SHARE, of the group's rows. #}
{% set MIN_PEAK_ROWS, MIN_PEAK_SHARE = 3, 0.1 %}
{% set MAX_REGIONS_PER_FEATURE = 6 %}
{% set GROUP_ROW_SCORE = 3 %}
{% set MAX_NEW_EDGES = 30 %}
{# To stay within MAX_EDGES, one of every THINNING_STEP existing bin edges can be dropped. #}
{% set THINNING_STEP = 6 %}

{# Select (label_id, row_count) for the rare labels. Labels are included in ascending order of
   row_count, until they total the fraction MAX_TOTAL_LABEL_SHARE of the rows. #}
{% macro select_rare_labels(labels) -%}
SELECT label_id, row_count
FROM (
    SELECT
        label_id,
        row_count,
        sum(row_count) OVER () AS total_rows,
        sum(row_count) OVER (ORDER BY row_count, label_id) AS cumulative_rows
    FROM {{ labels }}
) AS ordered_labels
WHERE row_count BETWEEN {{ MIN_GROUP_ROWS }} AND {{ MAX_LABEL_SHARE }} * total_rows
    AND cumulative_rows <= {{ MAX_TOTAL_LABEL_SHARE }} * total_rows
{%- endmacro %}

{# Select (feature_id, x, is_holdout, group_id) for each of `features` in each row of `grouped_rows`
   that meets `condition`. #}
{% macro unpivot_features(grouped_rows, features, condition) -%}
SELECT
    unnest(ARRAY[{{ features | join(', ', attribute='number') }}]) AS feature_id,
    unnest(ARRAY[{{ features | join(', ', attribute='column') }}]) AS x,
    is_holdout,
    group_id
FROM {{ grouped_rows }} AS grouped_rows
WHERE {{ condition }}
{%- endmacro %}

-- name: has_rare_groups(settings) -> (row)
-- Process the target's rare labels or outliers, if there are any.
SELECT 1 FROM {{ settings }} WHERE rare_group_size IS NOT NULL

-- name: assign_groups(sample, settings, labels, split, examples, row_counts, options)
--     -> (..., is_holdout, group_id)
-- Assign each sampled row the group_id of its rare group, or 0 if it is in none.
-- A held-out row always has group_id 0, because its target must not influence the bins.
SELECT *, CASE
    WHEN is_holdout THEN 0
    {% if options.predicts_numbers %}
    WHEN target > (SELECT outlier_upper_bound FROM {{ settings }}) THEN 1
    WHEN target < (SELECT outlier_lower_bound FROM {{ settings }}) THEN 2
    {% else %}
    WHEN label_id IN ({% call dynamic_sql() %}
        SELECT coalesce(string_agg(CAST(label_id AS TEXT), ', '), '0')
        FROM ({{ select_rare_labels(labels) | indent(8) }}) AS rare_labels
    {% endcall %}) THEN label_id
    {% endif %}
    ELSE 0
END AS group_id
FROM (
    SELECT *, {{ is_holdout_example(split, examples, row_counts) }} AS is_holdout
    FROM {{ sample | indent }} AS sampled_rows
) AS flagged_rows

-- name: create_rare_levels() -> (feature_id, level)
-- Create an empty table for the categorical levels that must not be merged into (other).
SELECT 0 AS feature_id, {{ as_text("''") }} AS level WHERE false

-- name: find_rare_levels(grouped_rows, categorical_features) -> (feature_id, level)
-- Find the categorical levels that contain at least MIN_PEAK_SHARE of a rare group's rows.
WITH feature_values AS (
    {{ unpivot_features(grouped_rows, categorical_features, 'group_id > 0') | indent }}
),

level_counts AS (
    SELECT /* summary */ feature_id, group_id, level, {{ double('count(*)') }} AS row_count
    FROM (
        SELECT feature_id, group_id, {{ as_text(normalize_level('x')) }} AS level
        FROM feature_values
    ) AS levels
    GROUP BY feature_id, group_id, level
)

SELECT DISTINCT feature_id, level
FROM (
    SELECT *, sum(row_count) OVER (PARTITION BY feature_id, group_id) AS group_size
    FROM level_counts
) AS group_totals
WHERE row_count >= greatest({{ MIN_PEAK_ROWS }}, {{ literal(MIN_PEAK_SHARE) }} * group_size)

-- name: find_rare_group_bins(grouped_rows, numeric_features, edges)
--     -> (feature_id, region_id, group_id, lower_bound, upper_bound)
-- Find the numeric bins in which the rows of a rare label or the target outliers are concentrated.
WITH edges_and_values AS (
    SELECT feature_id, edge AS x, 0 AS group_id FROM {{ edges }}
    UNION ALL
    SELECT feature_id, x, group_id
    FROM (
        {{ unpivot_features(grouped_rows, numeric_features, 'group_id > 0') | indent(8) }}
    ) AS feature_values
    WHERE {{ is_number('x') }}
),

-- The index of a value's upper edge is 1 + the number of edges that sort before the value.
binned_values AS (
    SELECT feature_id, group_id, 1 + sum(CASE WHEN group_id = 0 THEN 1 ELSE 0 END) OVER (
        PARTITION BY feature_id ORDER BY x, group_id ROWS UNBOUNDED PRECEDING
    ) AS edge_index
    FROM edges_and_values
),

bin_counts AS (
    SELECT /* summary */ feature_id, group_id, edge_index, {{ double('count(*)') }} AS row_count
    FROM binned_values
    WHERE group_id > 0
    GROUP BY feature_id, group_id, edge_index
),

group_totals AS (
    SELECT
        *,
        sum(row_count) OVER (PARTITION BY feature_id, group_id) AS group_size,
        max(row_count) OVER (PARTITION BY feature_id, group_id) AS peak_rows
    FROM bin_counts
),

ranked AS (
    SELECT *, row_number() OVER (
        PARTITION BY feature_id ORDER BY row_count / group_size DESC, group_id, edge_index
    ) AS region_id
    FROM group_totals
    WHERE peak_rows >= greatest({{ MIN_PEAK_ROWS }}, {{ literal(MIN_PEAK_SHARE) }} * group_size)
)

SELECT
    ranked.feature_id,
    region_id,
    group_id,
    coalesce(lower_edges.edge, {{ literal(-NUMBER_LIMIT) }}) AS lower_bound,
    upper_edges.edge AS upper_bound
FROM ranked
JOIN {{ edges }} AS upper_edges
    ON upper_edges.feature_id = ranked.feature_id AND upper_edges.edge_index = ranked.edge_index
LEFT JOIN {{ edges }} AS lower_edges
    ON lower_edges.feature_id = ranked.feature_id AND lower_edges.edge_index = ranked.edge_index - 1
WHERE region_id <= {{ MAX_REGIONS_PER_FEATURE }}

-- name: has_rare_group_bins(regions) -> (row)
-- Subdivide the bins in which a rare label or the target outliers are concentrated.
SELECT 1 FROM {{ regions }} LIMIT 1

-- name: refine_bin_edges(grouped_rows, numeric_features, regions, edges)
--     -> (feature_id, edge_index, edge)
-- Add bin edges around the feature values at which a rare label or outliers are concentrated.
-- In each bin of `regions`, a row has the score {{ GROUP_ROW_SCORE }} if it is in the rare group, 0
-- if it is in the holdout, and otherwise -1. The new edges bound the maximum-sum subarray. Ties add
-- an edge on both sides of an adjacent holdout row, so the final model can separate that row.
{% set same_region = 'PARTITION BY feature_id, region_id' %}
WITH value_scores AS (
    SELECT feature_values.feature_id, region_id, x, sum(CASE
        WHEN is_holdout THEN 0
        WHEN feature_values.group_id = regions.group_id THEN {{ GROUP_ROW_SCORE }}
        ELSE -1
    END) AS score
    FROM (
        {{ unpivot_features(grouped_rows, numeric_features, 'true') | indent(8) }}
    ) AS feature_values
    JOIN {{ regions }} AS regions
        ON regions.feature_id = feature_values.feature_id AND x >= lower_bound AND x < upper_bound
    WHERE {{ is_number('x') }}
    GROUP BY feature_values.feature_id, region_id, x
),

running_sums AS (
    SELECT
        feature_id,
        region_id,
        x AS below,
        lead(x) OVER ({{ same_region }} ORDER BY x) AS above,
        sum(score) OVER ({{ same_region }} ORDER BY x) AS running_sum
    FROM value_scores
),

-- Compute the maximum subarray sums that end (sum_before) and start (sum_after) at each boundary
-- between consecutive values.
interval_sums AS (
    SELECT
        *,
        running_sum - least(0, min(running_sum) OVER ({{ same_region }} ORDER BY below))
            AS sum_before,
        max(running_sum) OVER ({{ same_region }} ORDER BY below DESC) - running_sum AS sum_after
    FROM running_sums
),

gaps AS (
    SELECT /* summary */ feature_id, below, above, max(max_sum) AS max_sum
    FROM (
        SELECT *, max(sum_before) OVER ({{ same_region }}) AS max_sum FROM interval_sums
    ) AS region_maxima
    WHERE max_sum > 0 AND (sum_before = max_sum OR sum_after = max_sum)
    GROUP BY feature_id, below, above
),

new_edges AS (
    SELECT feature_id, edge, row_number() OVER (
        PARTITION BY feature_id ORDER BY max_sum DESC, below
    ) AS edge_rank
    FROM {{ attach_midpoints('gaps') | indent }} AS midpoints
),

-- If a feature has more than MAX_EDGES edges, drop the edges with the highest drop_order.
candidates AS (
    SELECT feature_id, edge, 0 AS drop_order FROM new_edges WHERE edge_rank <= {{ MAX_NEW_EDGES }}
    UNION ALL
    SELECT feature_id, lower_bound, 0
    FROM {{ regions }}
    WHERE lower_bound > {{ literal(-NUMBER_LIMIT) }}
    UNION ALL
    SELECT feature_id, upper_bound, 0 FROM {{ regions }}
    UNION ALL
    SELECT feature_id, edge, CASE
        WHEN edge = {{ literal(NUMBER_LIMIT) }} THEN 0
        WHEN edge_index % {{ THINNING_STEP }} = 0 THEN 2
        ELSE 1
    END
    FROM {{ edges }}
),

ranked AS (
    SELECT feature_id, edge, row_number() OVER (
        PARTITION BY feature_id ORDER BY min(drop_order), edge
    ) AS edge_rank
    FROM candidates
    GROUP BY feature_id, edge
)

SELECT
    feature_id,
    CAST(row_number() OVER (PARTITION BY feature_id ORDER BY edge) AS INTEGER) AS edge_index,
    edge
FROM ranked
WHERE edge_rank <= {{ MAX_EDGES }}
