-- Trees: the search for each node's best split. grow.sql defines the statistics and the tables.
--
-- A split divides a node into a left side L and a right side R = node - L. Its gain is:
--
--     gini, regression  n_L * n_R / n * sum over k of (s_kL / n_L - s_kR / n_R)^2
--     entropy           f(L) + f(R) - f(node), where f = sum over k of s_k ln s_k, minus n ln n
--     boosting          f(L) + f(R) - f(node), where f = s_1^2 / (h + l2)
--
-- Steps, for each level of the trees: build_histogram, find_best_splits.
{% from 'common/expansion.sql' import expand_label_sum %}
{% from 'trees/macros.sql' import BIN_BITS, MAX_EDGES, MIN_HESSIAN, PRIME %}
{% from 'trees/macros.sql' import aggregate_statistics, expand_statistics, list_statistics %}
{% from 'trees/macros.sql' import get_majority_count, get_majority_label, get_missing_bin %}
{% from 'trees/macros.sql' import hash_to_key %}

{# In boosting, categorical levels are sorted by their mean gradient, smoothed by
   LEVEL_SMOOTHING_ROWS extra rows with a gradient of 0. #}
{% set LEVEL_SMOOTHING_ROWS = 10 %}
{# A categorical feature's gain is multiplied by n / (n + PENALTY_ROWS_PER_LEVEL * excess_levels),
   where excess_levels is the number of its levels above MAX_UNPENALIZED_LEVELS. #}
{% set MAX_UNPENALIZED_LEVELS, PENALTY_ROWS_PER_LEVEL = 8, 50 %}
{% set TREE_STRIDE, SEED_STRIDE = 1000003, 7919 %}
{# ORDERING identifies one sort order of one feature's bins in one node. #}
{% set ORDERING = ['node_id', 'feature_id', 'missing_first'] %}

{% macro compute_square(x) %}({{ x }}) * ({{ x }}){% endmacro %}

{% macro compute_x_log_x(x) %}{{ x }} * ln(greatest({{ x }}, 1)){% endmacro %}

{# Compute (s_L / n_L - s_R / n_R)^2 for the statistic column `s`, where L and R are a split's
   sides. #}
{% macro square_mean_difference(s) -%}
{% set difference %}left_{{ s }} / left_n - ({{ s }} - left_{{ s }}) / (n - left_n){% endset %}
{{ compute_square(difference) }}
{%- endmacro %}

{# Compute s_L ln s_L + s_R ln s_R - s ln s for the statistic column `s`. #}
{% macro compute_entropy_change(s) -%}
{% set left %}left_{{ s }}{% endset %}
{% set right %}({{ s }} - left_{{ s }}){% endset %}
({{ compute_x_log_x(left) }} + {{ compute_x_log_x(right) }} - {{ compute_x_log_x(s) }})
{%- endmacro %}

{# Compute a split's gain from the node's statistics and the left side's statistics (left_*). #}
{% macro compute_gain(options, labels) -%}
{% if options.is_boosted %}
{% set l2 = literal(options.l2 + MIN_HESSIAN) %}
{{ compute_square('left_s_1') }} / (left_h + {{ l2 }})
    + {{ compute_square('s_1 - left_s_1') }} / (h - left_h + {{ l2 }})
    - {{ compute_square('s_1') }} / (h + {{ l2 }})
{% elif options.predicts_numbers %}
left_n * (n - left_n) / n * ({{ square_mean_difference('s_1') }})
{% elif options.criterion == 'gini' %}
left_n * (n - left_n) / n * {{ expand_label_sum(labels, square_mean_difference('s_<label_id>')) }}
{% else %}
greatest(
    0,
    {{ expand_label_sum(labels, compute_entropy_change('s_<label_id>')) }}
        - {{ compute_entropy_change('n') }}
)
{% endif %}
{%- endmacro %}

{# Aggregate the value of `column` in the candidate that has max_gain. Ties are broken by the
   minimum left_n. #}
{% macro get_best_value(column) -%}
(min(ARRAY[left_n, {{ column }}]) FILTER (WHERE gain = max_gain))[2]
{%- endmacro %}

-- name: build_histogram(active_rows, frontier, bins, features, labels, options)
--     -> (node_bin, n, h?, s_*)
-- Compute the statistics of each node's rows in each bin.
-- node_bin packs node_id and bin into one integer, which is faster to group by than two.
{% set samples_features = options.features_per_node < features | length %}
{% set node_seed -%}
CAST(tree AS BIGINT) * {{ TREE_STRIDE }} + node + {{ options.seed * SEED_STRIDE }}
{%- endset %}
SELECT /* summary */
    node_bin,
    {{ aggregate_statistics(options, labels) | indent }}
FROM (
    SELECT
        node_id * {{ 2 ** BIN_BITS }}
            + {{ 'x[feature_id]' if samples_features else 'unnest(x)' }} AS node_bin,
        sample_weight, y{{ ', h' if options.is_boosted }}
    FROM {{ active_rows }} AS active_rows
    {% if samples_features %}
    -- Each node samples options.features_per_node of the features that have several bins.
    JOIN (
        SELECT node_id, feature_id, row_number() OVER (
            PARTITION BY node_id
            ORDER BY {{ hash_to_key(node_seed) }} * feature_key % {{ PRIME }}, feature_id
        ) AS feature_rank
        FROM {{ mark_build_side(frontier, 'node_id') }} AS frontier, (
            SELECT feature_id, {{ hash_to_key('feature_id') }} AS feature_key
            FROM {{ bins }}
            GROUP BY feature_id
            HAVING count(*) > 1
        ) AS features
        WHERE can_split
    ) AS shuffled_features USING (node_id)
    WHERE feature_rank <= {{ options.features_per_node }}
    {% endif %}
) AS entries
GROUP BY node_bin

-- name: find_best_splits(histogram, bins, frontier, labels, settings, options)
--     -> (..., feature_id, gain, has_missing, default_left, levels, lower_bound, upper_bound,
--     left_id, left_*)
-- Find the split with the greatest gain for each node of the frontier.
-- Each prefix of a feature's sorted bins is a candidate for the left child.
-- The result has every node of the frontier. left_id is NULL if the node becomes a leaf.
{% set ordering = ORDERING | join(', ') %}
{% set sums -%}
{% call(name) expand_statistics(options, labels) %}
sum({{ name }}) OVER running AS left_{{ name }}
{% endcall %}
{%- endset %}
{% set is_exact %}(SELECT has_exact_sums FROM {{ settings }}){% endset %}
{% set missing_bin = get_missing_bin('feature_id') %}
WITH node_bins AS (
    SELECT
        node_bin >> {{ BIN_BITS }} AS node_id, feature_id, missing_first,
        -- Sort categorical levels by mean target, or by majority label in multiclass models.
        CASE
            WHEN position IS NOT NULL THEN position
            {% if options.is_boosted %}
            ELSE s_1 / (h + {{ LEVEL_SMOOTHING_ROWS }} * h / n + {{ literal(MIN_HESSIAN) }})
            {% elif options.counts_labels %}
            WHEN (SELECT count(*) FROM {{ labels }}) = 2 THEN s_2 / n
            ELSE {{ get_majority_label(labels) }} + {{ get_majority_count(labels) }} / n
            {% else %}
            ELSE s_1 / n
            {% endif %}
        END AS sort_key,
        bin,
        {{ list_statistics(options, labels) | indent(8) }}
    FROM {{ histogram | indent }} AS histogram
    JOIN {{ mark_build_side(bins) }} AS bins ON bin = node_bin & {{ 2 ** BIN_BITS - 1 }}
),

-- A candidate split is identified by the last bin of its left side, whose statistics are running
-- sums.
candidates AS (
    {{ select_running_sums('node_bins', ORDERING, ['sort_key', 'bin'], sums, is_exact) | indent }}
),

gains AS MATERIALIZED (
    SELECT candidates.*, n, CASE
        WHEN least(left_n, n - left_n) >= (SELECT min_leaf FROM {{ settings }})
            AND bin <> {{ missing_bin }}
        THEN {{ compute_gain(options, labels) | indent(8) }}
    END AS gain
    FROM candidates
    JOIN {{ mark_build_side(frontier, 'node_id') }} AS frontier USING (node_id)
    WHERE can_split
),

-- Penalize the gain of features with over MAX_UNPENALIZED_LEVELS levels, to limit overfitting.
-- If options.counts_labels, accept a gain of 0, because a child split can have a positive gain, as
-- with an XOR target.
best_features AS (
    SELECT DISTINCT ON (node_id)
        {{ ordering }},
        max_gain,
        n / (n + {{ PENALTY_ROWS_PER_LEVEL }} * greatest(excess_levels, 0))
            * max_gain AS penalized_gain
    FROM (
        SELECT
            {{ ordering }}, min(n) AS n, max(gain) AS max_gain,
            count(*) FILTER (WHERE bin < {{ get_missing_bin(0) }})
                - {{ MAX_UNPENALIZED_LEVELS }} AS excess_levels
        FROM gains
        GROUP BY {{ ordering }}
    ) AS feature_gains
    WHERE max_gain {{ '>=' if options.counts_labels else '>' }} 0
    ORDER BY node_id, penalized_gain DESC, feature_id, missing_first
),

-- Aggregate the sorted bins of each node's best feature, from which the split condition is built.
best_candidates AS (
    SELECT
        {{ ordering }},
        min(penalized_gain) AS gain,
        array_agg(bin ORDER BY left_n) AS sorted_bins,
        CAST({{ get_best_value('bin') }} AS INTEGER) AS last_left_bin,
        2 * {{ get_best_value('left_n') }} >= min(n) AS is_left_larger,
        {% call(name) expand_statistics(options, labels) %}
        {{ get_best_value('left_' ~ name) }} AS left_{{ name }}
        {% endcall +%}
    FROM gains
    JOIN best_features USING ({{ ordering }})
    GROUP BY {{ ordering }}
),

best_splits AS (
    SELECT
        *,
        -- Route unseen levels and unseen missing values to the child with more training rows.
        CASE WHEN has_missing THEN missing_first ELSE is_left_larger END AS default_left
    FROM (
        SELECT
            *,
            array_position(sorted_bins, last_left_bin) AS left_bin_count,
            array_position(sorted_bins, {{ missing_bin }}) IS NOT NULL AS has_missing
        FROM best_candidates
    ) AS best_candidates
)

SELECT
    frontier.*, feature_id, gain, has_missing, default_left,
    -- For a categorical split, `levels` contains the bins of the child with fewer rows.
    CASE
        WHEN last_left_bin > {{ missing_bin }} THEN NULL
        WHEN is_left_larger THEN sorted_bins[left_bin_count + 1:]
        ELSE sorted_bins[:left_bin_count]
    END AS levels,
    -- A numeric value is routed left if lower_bound <= bin < upper_bound. upper_bound is the
    -- midpoint of the empty bins between the children. If the right child contains only the
    -- missing-value bin, all non-missing values are routed left.
    {{ missing_bin }} + CAST(NOT default_left AS INTEGER) AS lower_bound,
    CASE sorted_bins[left_bin_count + 1]
        WHEN {{ missing_bin }} THEN {{ missing_bin }} + {{ MAX_EDGES + 1 }}
        ELSE (last_left_bin + sorted_bins[left_bin_count + 1] + 1) >> 1
    END AS upper_bound,
    2 * best_splits.node_id AS left_id,
    {% call(name) expand_statistics(options, labels) %}
    left_{{ name }}
    {% endcall +%}
FROM {{ frontier }} AS frontier
{{ row_join }} best_splits USING (node_id)
