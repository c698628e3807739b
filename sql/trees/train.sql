-- Decision trees, random forests and gradient boosting: the overview of training, and its first
-- and last steps.
--
-- A tree sends a row from the root to a leaf, by testing one feature at each node. Training is
-- greedy: each node gets the test that most reduces the impurity or the loss of its rows. Features
-- are binned first, so the best test follows from a histogram (search.sql). The models are:
--
--     decision tree      the label frequencies or the mean target of the row's leaf
--     random forest      the mean prediction of trees grown on sampled rows and features
--     gradient boosting  the sum of the leaf values of trees that each fit the residuals
--
-- Steps:
-- 1. check_label_count, compute_settings: the sample sizes, min_leaf and the target's scale.
-- 2. binning.sql: compute_bin_edges, list_bins, bin_rows. rare_groups.sql adds edges and keeps
--    levels so that a split can isolate a rare label or the target's outliers.
-- 3. bagging.sql (a tree or a forest) or boosting.sql: loop over batches of trees. Each batch draws
--    its rows, and grow.sql grows all its trees at once, a level at a time.
-- 4. finalize_nodes, compute_importance: the rows of sqlml._tree_nodes and sqlml._tree_features.
--
-- Trees with `excludes_holdout` are trained without the holdout, and only they are evaluated.
-- They are half of a forest's stored trees. Other models discard them after evaluation.
{% from 'common/expansion.sql' import expand_labels %}
{% from 'trees/bagging.sql' import MAX_DRAWS %}
{% from 'trees/boosting.sql' import compute_newton_step %}
{% from 'trees/macros.sql' import MIN_TARGET_MAGNITUDE, NUMBER_LIMIT, PRIME %}
{% from 'trees/macros.sql' import get_majority_count, get_majority_label, get_missing_bin %}
{% from 'trees/rare_groups.sql' import MIN_GROUP_ROWS, OUTLIER_DEVIATIONS, select_rare_labels %}

{# MAX_LABELS is limited because a split has two sums for each label, and a PostgreSQL row is at
   most 8 kB. #}
{% set MAX_LABELS = 250 %}
{# max_rows is increased until the expected number of sampled minority-label rows is
   MIN_MINORITY_SHARE times the initial max_rows. #}
{% set MIN_MINORITY_SHARE = 0.1 %}
{# max_rows is also increased, by at most the factor MAX_SAMPLE_GROWTH, until the sample has
   MIN_SAMPLED_GROUP_ROWS rows of the smallest rare group. #}
{% set MAX_SAMPLE_GROWTH, MIN_SAMPLED_GROUP_ROWS = 20, 40 %}
{# The trees of an ensemble draw their rows from a sample of ENSEMBLE_SAMPLE_FACTOR * max_rows
   rows. #}
{% set ENSEMBLE_SAMPLE_FACTOR = 5 %}
{% set MIN_ROWS_PER_TREE = 50 %}
{# With fewer than MIN_BOOTSTRAP_ROWS rows, a bootstrap sample includes every row at least once. #}
{% set MIN_BOOTSTRAP_ROWS = 15 %}
{# The default min_leaf allows at least MIN_BAGGED_LEAVES or MIN_BOOSTED_LEAVES leaves. #}
{% set MIN_BAGGED_LEAVES, MIN_BOOSTED_LEAVES = 100, 30 %}
{# A rare label or target outliers reduce the default min_leaf. To limit overfitting, the reduction
   stops at RARE_LABEL_MIN_LEAF or OUTLIER_MIN_LEAF. #}
{% set RARE_LABEL_MIN_LEAF, OUTLIER_MIN_LEAF = 5, 10 %}
{# A numeric target is offset by its minimum if abs(minimum) > MAX_OFFSET_RATIO * range. #}
{% set MAX_OFFSET_RATIO = 1000 %}
{# Sums of targets use SUM_BITS of a double's 53 significand bits. A target of typical magnitude
   keeps TYPICAL_TARGET_BITS of precision, even if an outlier then makes the sums inexact. #}
{% set SUM_BITS, TYPICAL_TARGET_BITS, MAX_TARGET_BITS = 49, 20, 200 %}
{# LOG_MARGIN is added to a logarithm before rounding, so that all engines round exact powers of two
   identically. #}
{% set LOG_MARGIN = 0.1 %}

{% macro compute_log2(x) %}ln({{ x }}) / ln({{ double(2) }}){% endmacro %}

{# Compute P(X <= count) for a Poisson variable X with the given `mean`. For example,
   compute_poisson_cdf('m', 2) -> exp(-m) * (1 + power(m, 1) / 1 + power(m, 2) / 2) #}
{% macro compute_poisson_cdf(mean, count) -%}
{% set FACTORIALS = [1, 1, 2, 6, 24, 120, 720, 5040] %}
exp(-{{ mean }}) * (1
    {%- for i in range(1, count + 1) %} + power({{ mean }}, {{ i }}) / {{ FACTORIALS[i] }}
    {%- endfor %})
{%- endmacro %}

{# Return _tree_features.kind for `feature`, which determines how the views format a threshold. #}
{% macro get_feature_kind(feature) -%}
{% set TIME_KINDS = ['timestamp', 'time', 'date', 'interval'] %}
{% if feature.is_category %}category
{%- elif feature.argument.is_boolean %}boolean
{%- elif feature.argument.is_time %}
{{- TIME_KINDS | select('in', feature.argument.type | lower) | first }}
{%- else %}number
{%- endif %}
{%- endmacro %}

-- name: check_label_count(labels) -> (message)
-- Check that the target has at most MAX_LABELS labels.
SELECT 'The target has ' || count(*) || ' labels, and the limit for trees is {{ MAX_LABELS }}.'
    || ' If it is a number, set task to regression.'
FROM {{ labels }}
HAVING count(*) > {{ MAX_LABELS }}

-- name: compute_settings(examples, row_counts, labels, options)
--     -> (max_rows, sample_size, rows_per_tree, rare_group_size, min_leaf, step_size,
--     has_exact_sums, target_offset, target_scale, outlier_lower_bound?, outlier_upper_bound?,
--     draw_thresholds)
-- Compute the data-dependent settings: sample sizes, min_leaf and target scaling.
-- sample_size rows are binned, and each tree draws about rows_per_tree of them. A numeric target
-- becomes y = (target - target_offset) / target_scale, rounded to a multiple of step_size.
{% set exact_bits %}{{ SUM_BITS }} - ceil({{ compute_log2('sample_size + 0.5') }}){% endset %}
{% if options.predicts_numbers %}
WITH target_profile AS MATERIALIZED (
    SELECT /* summary */
        min(target) AS min_target,
        max(target) AS max_target,
        avg(target) AS mean,
        stddev_pop(target) AS deviation,
        CASE
            WHEN abs(min(target)) > {{ MAX_OFFSET_RATIO }} * (max(target) - min(target))
            THEN min(target)
            ELSE 0
        END AS target_offset,
        avg({{ compute_log2('nullif(abs(target), 0)') }}) AS mean_exponent
    FROM {{ examples | indent }} AS examples
),

-- Estimate the outlier count as rows_used * (deviation / max_distance)^2.
rare_groups AS (
    SELECT rows_used * power(deviation / max_distance, 2) AS row_count
    FROM (
        SELECT deviation, greatest(max_target - mean, mean - min_target) AS max_distance
        FROM target_profile
    ) AS extremes, {{ row_counts }}
    WHERE deviation > 0 AND max_distance > {{ OUTLIER_DEVIATIONS }} * deviation
),
{% else %}
WITH rare_groups AS (
    {{ select_rare_labels(labels) | indent }}
),
{% endif %}

base_sizes AS (
    SELECT
        {{ double('rows_used') }} AS row_count,
        (
            SELECT min(row_count) FROM rare_groups WHERE row_count >= {{ MIN_GROUP_ROWS }}
        ) AS rare_group_size,
        {% if options.predicts_numbers %}
        {{ double(options.rows_per_tree) }} AS max_rows
        {% else %}
        {{ options.rows_per_tree }} * greatest(1, (
            SELECT {{ MIN_MINORITY_SHARE }} / (1 - max(row_count) / {{ double('sum(row_count)') }})
            FROM {{ labels }}
        )) AS max_rows
        {% endif %}
    FROM {{ row_counts }}
),

enlarged_sizes AS (
    SELECT row_count, rare_group_size, greatest(max_rows, least(
        coalesce(row_count * {{ MIN_SAMPLED_GROUP_ROWS }} / rare_group_size, 0),
        {{ double(options.rows_per_tree) }} * {{ MAX_SAMPLE_GROWTH }}
    )) AS max_rows
    FROM base_sizes
),

sample_sizes AS (
    SELECT *, least(
        row_count, {{ 1 if options.is_single_tree else ENSEMBLE_SAMPLE_FACTOR }} * max_rows
    ) AS sample_size
    FROM enlarged_sizes
),

draw_rates AS (
    SELECT *, least(1, greatest(
        {{ literal(options.sample) }} * least(1, max_rows / sample_size),
        {{ MIN_ROWS_PER_TREE }} / sample_size
    )) AS draw_rate
    FROM sample_sizes
)

SELECT
    CAST(least(max_rows, row_count) AS BIGINT) AS max_rows,
    CAST(sample_size AS BIGINT) AS sample_size,
    draw_rate * sample_size AS rows_per_tree,
    rare_group_size,
    {% if options.min_leaf %}
    {{ options.min_leaf }} AS min_leaf,
    {% else %}
    greatest(1, least(
        {{ options.default_min_leaf }},
        floor(row_count / {{ MIN_BOOSTED_LEAVES if options.is_boosted else MIN_BAGGED_LEAVES }}),
        greatest(
            {{ OUTLIER_MIN_LEAF if options.predicts_numbers else RARE_LABEL_MIN_LEAF }},
            floor(coalesce(rare_group_size, row_count) / 2)
        )
    )) AS min_leaf,
    {% endif %}
    {% if options.predicts_numbers %}
    {% set target_bits -%}
    max_exponent - coalesce(typical_exponent, max_exponent) + {{ TYPICAL_TARGET_BITS }}
    {%- endset %}
    power({{ double(2) }}, -greatest(
        {{ exact_bits }}, least({{ target_bits }}, {{ MAX_TARGET_BITS }})
    )) AS step_size,
    {{ target_bits }} <= {{ exact_bits }} AS has_exact_sums,
    target_offset,
    power({{ double(2) }}, max_exponent) AS target_scale,
    mean - {{ OUTLIER_DEVIATIONS }} * deviation AS outlier_lower_bound,
    mean + {{ OUTLIER_DEVIATIONS }} * deviation AS outlier_upper_bound,
    {% else %}
    power({{ double(2) }}, -({{ exact_bits }})) AS step_size,
    true AS has_exact_sums,
    {{ double(0) }} AS target_offset,
    {{ double(1) }} AS target_scale,
    {% endif %}
    -- Element i is the probability that a tree draws a row fewer than i times, times {{ PRIME }}.
    ARRAY[
        {% if options.bootstrap %}
        CAST(
            CAST(sample_size >= {{ MIN_BOOTSTRAP_ROWS }} AS INTEGER)
                * {{ PRIME }} * {{ compute_poisson_cdf('draw_rate', 0) }} AS BIGINT
        )
        {% for count in range(1, MAX_DRAWS) %}
        , CAST({{ PRIME }} * {{ compute_poisson_cdf('draw_rate', count) }} AS BIGINT)
        {% endfor %}
        {% else %}
        CAST({{ PRIME }} * (1 - draw_rate) AS BIGINT)
        {% endif %}
    ] AS draw_thresholds
FROM draw_rates
{% if options.predicts_numbers %}
{% set max_magnitude -%}
greatest(
    abs(max_target - target_offset),
    abs(min_target - target_offset),
    {{ literal(MIN_TARGET_MAGNITUDE) }}
)
{%- endset %}
CROSS JOIN (
    SELECT
        target_offset,
        mean,
        deviation,
        ceil({{ LOG_MARGIN }} + {{ compute_log2(max_magnitude) | indent(8) }}) AS max_exponent,
        CASE
            WHEN target_offset = 0 THEN floor({{ LOG_MARGIN }} + mean_exponent)
        END AS typical_exponent
    FROM target_profile
) AS target_exponents
{% endif %}

-- name: report_sampling(settings, row_counts, options) -> (message)
-- Report that the trees are grown on samples.
SELECT
    {% if options.is_single_tree %}
    'The splits are chosen on about ' || sample_size || ' of the ' || rows_used || ' rows'
    {% else %}
    'Each tree draws about ' || CAST(round(rows_per_tree) AS BIGINT)
        || ' rows, from ' || sample_size || ' of the ' || rows_used
    {% endif %}
        || ' (max_rows).'
FROM {{ settings }}, {{ row_counts }}
WHERE max_rows < rows_used

-- name: finalize_nodes(forest, settings, labels, options, edges=none, base_scores=none)
--     -> (node_id, tree, excludes_holdout, node, depth, row_count, left_id, feature_id, gain,
--     has_missing, default_left, levels, threshold, output_id, value, shares)
-- Convert split thresholds from bin indexes to feature values, and compute node predictions.
SELECT
    forest.node_id, tree, excludes_holdout, node, depth, CAST(n AS BIGINT) AS row_count,
    left_id, forest.feature_id, gain, has_missing, default_left, levels,
    {% if edges %}
    CASE
        WHEN left_id IS NOT NULL AND levels IS NULL THEN coalesce(edge, {{ literal(NUMBER_LIMIT) }})
    END AS threshold,
    {% else %}
    {{ double('NULL') }} AS threshold,
    {% endif %}
    {% if options.counts_labels %}
    {{ get_majority_label(labels) }} AS output_id,
    {{ get_majority_count(labels) }} / n AS value,
    ARRAY[{{ expand_labels(labels, 's_<label_id> / n') }}] AS shares
    {% elif options.is_boosted %}
    output_id,
    -- The trees of the first round include the base score.
    target_scale * {{ compute_newton_step(options) }} + CASE
        WHEN tree <= output_count
        THEN target_offset + target_scale * base_score
        ELSE 0
    END AS value,
    CAST(NULL AS DOUBLE PRECISION[]) AS shares
    {% else %}
    output_id,
    target_offset + target_scale * (s_1 / n) AS value,
    CAST(NULL AS DOUBLE PRECISION[]) AS shares
    {% endif %}
FROM {{ forest }} AS forest
{% if options.is_boosted %}
JOIN {{ base_scores }} AS base_scores USING (excludes_holdout, output_id)
{% endif %}
{% if edges %}
LEFT JOIN {{ edges }} AS edges
    ON {{ get_missing_bin('edges.feature_id') }} + edge_index + 1 = upper_bound
{% endif %}
CROSS JOIN {{ settings }} AS settings

-- name: compute_importance(nodes, features) -> (feature_id, feature, kind, splits, importance)
-- Compute each feature's importance as its fraction of the total split gain.
SELECT
    feature_id,
    feature,
    kind,
    count(gain) AS splits,
    coalesce(sum(gain) / nullif(sum(sum(gain)) OVER (), 0), 0) AS importance
FROM (
    VALUES
        {% for feature in features %}
        {% set name, kind = feature.argument.name, get_feature_kind(feature) %}
        ({{ feature.number }}, {{ literal(name) }}, '{{ kind }}'){{ ',' if not loop.last }}
        {% endfor %}
) AS features (feature_id, feature, kind)
LEFT JOIN {{ nodes }} AS nodes USING (feature_id)
GROUP BY feature_id, feature, kind
