{# Trees: the constants and macros that several stages share. train.sql has the overview. #}
{% from 'common/expansion.sql' import expand_columns, expand_labels %}
{% from 'common/features/encoding.sql' import attach_inputs %}
{% from 'common/holdout.sql' import is_holdout_row %}

{# ---- Bins ----

    A categorical level's bin is its term_id. Each numeric feature has 256 bins, with higher ids.
    Its bin 0 is for missing values, and its bin i is for edge i - 1 <= value < edge i.
#}
{% set MAX_EDGES = 255 %}
{% set BINS_PER_FEATURE = MAX_EDGES + 1 %}
{% set FIRST_NUMERIC_BIN = 2 ** 18 %}
{% set BIN_BITS = 20 %}

{# Valid numeric feature values are between -NUMBER_LIMIT and NUMBER_LIMIT. Prediction encodes a
   missing value as the sentinel MISSING_NUMBER, so a node's lower_bound determines its child. #}
{% set NUMBER_LIMIT = 1e100 %}
{% set MISSING_NUMBER = -1e200 %}
{% set UNBOUNDED = 1e300 %}

{# MAX_DEPTH is limited because the INTEGER column `node` uses one bit for each tree level. #}
{% set MAX_DEPTH = 30 %}

{# Return the node_id of the root of tree number `index`, which is less than 2,048. All roots have
   the same bit length, so the children 2i and 2i + 1 of different trees never collide. #}
{% macro get_root_id(index) %}CAST(2048 + {{ index }} AS BIGINT){% endmacro %}

{% macro get_missing_bin(feature_id) -%}
({{ FIRST_NUMERIC_BIN }} + {{ BINS_PER_FEATURE }} * {{ feature_id }})
{%- endmacro %}

{# Expand `pattern` for each of `features`, with <x> as its expression in `values`. For a
   categorical feature, <x> is the term_id of the value's level, or of the term (other) if the level
   is unknown. #}
{% macro expand_features(terms, features, values, pattern) -%}
{% set inputs -%}
(
    SELECT DISTINCT feature_id, x
    FROM ({{ attach_inputs(terms, features, values) | indent }}) AS terms
    WHERE x IS NOT NULL
)
{%- endset %}
{{ expand_columns(inputs, pattern, 'feature_id') }}
{%- endmacro %}

{# ---- Targets ---- #}

{# A target below MIN_TARGET_MAGNITUDE is treated as 0, because PostgreSQL raises an error on
   underflow. #}
{% set MIN_TARGET_MAGNITUDE = 1e-200 %}

{# Round `value` to a multiple of settings.step_size. Sums of such values are exact in any order, so
   every run and every engine grows the same tree. #}
{% macro quantize_value(value, settings) -%}
{% set step_size %}(SELECT step_size FROM {{ settings }}){% endset %}
round(({{ value }}) / {{ step_size }}) * {{ step_size }}
{%- endmacro %}

{# Encode an example's target as y: its label_id, or its numeric target scaled to [-1, 1]. #}
{% macro encode_target(options, settings) -%}
{% set scaled_target -%}
(
    CASE WHEN abs(target) > {{ literal(MIN_TARGET_MAGNITUDE) }} THEN target ELSE 0 END
    - (SELECT target_offset FROM {{ settings }})
) / (SELECT target_scale FROM {{ settings }})
{%- endset %}
{{ quantize_value(scaled_target, settings) if options.predicts_numbers else 'label_id' }}
{%- endmacro %}

{% macro is_holdout_example(split, examples, row_counts) -%}
{% set row_count %}SELECT rows_used FROM {{ row_counts }}{% endset %}
{{ is_holdout_row(examples, row_count, split) if split else 'false' }}
{%- endmacro %}

{# ---- Node statistics, which grow.sql defines ---- #}

{#
    Render the call block once for each node statistic. For example, in binary classification:

        {% call(name) expand_statistics(options, labels) %}sum({{ name }}){% endcall %}
        -> sum(n), sum(s_1), sum(s_2)
#}
{% macro expand_statistics(options, labels) -%}
{{ caller('n') | trim }},
{% if options.counts_labels %}
{{ expand_labels(labels, caller('s_<label_id>') | trim) }}
{% elif options.is_boosted %}
{{ caller('h') | trim }}, {{ caller('s_1') | trim }}
{% else %}
{{ caller('s_1') | trim }}
{% endif %}
{%- endmacro %}

{# Render the list of node statistic columns, such as n, s_1, s_2. #}
{% macro list_statistics(options, labels) -%}
{% filter trim %}
{% call(name) expand_statistics(options, labels) %}{{ name }}{% endcall %}
{% endfilter %}
{%- endmacro %}

{# Aggregate the node statistics from the columns sample_weight, y and, in boosting, h. #}
{% macro aggregate_statistics(options, labels) -%}
{{ double('sum(sample_weight)') }} AS n,
{% if options.counts_labels %}
{% call expand_labels(labels) %}
{{ double('sum(CASE WHEN y = <label_id> THEN sample_weight ELSE 0 END)') }} AS s_<label_id>
{% endcall %}
{% elif options.is_boosted %}
sum(h) AS h, sum(y) AS s_1
{% else %}
sum(y * sample_weight) AS s_1
{% endif %}
{%- endmacro %}

{# Return the row count of a node's majority label, such as greatest(s_1, s_2). #}
{% macro get_majority_count(labels) -%}
greatest({{ expand_labels(labels, 's_<label_id>') }})
{%- endmacro %}

{# Return the label_id of a node's majority label. With two labels, the expression is CASE
   greatest(s_1, s_2) WHEN s_1 THEN 1 WHEN s_2 THEN 2 END. #}
{% macro get_majority_label(labels) -%}
{% set branches = expand_labels(labels, 'WHEN s_<label_id> THEN <label_id>', ' ') %}
CASE {{ get_majority_count(labels) }} {{ branches }} END
{%- endmacro %}

{# MIN_HESSIAN is added to a sum of Hessians, to prevent a division by zero. #}
{% set MIN_HESSIAN = 1e-9 %}

{# ---- Random draws ----

    Each row has a random_key and each tree has a tree_key. random_key * tree_key % PRIME is
    uniformly distributed, and settings.draw_thresholds maps this value to the row's count in the
    tree's sample. The count depends only on the data and the seed.
#}
{% set PRIME = 2147483647 %}

{# Hash `integer` to a pseudorandom key: the square of a linear congruential step, modulo a second
   prime. Squaring decorrelates the keys of consecutive integers. #}
{% macro hash_to_key(integer) -%}
{% set MULTIPLIER, INCREMENT, SECOND_PRIME = 1103515245, 12345, 2147483629 %}
{% set step -%}
((CAST({{ integer }} AS BIGINT) % {{ PRIME }} * {{ MULTIPLIER }} + {{ INCREMENT }}) % {{ PRIME }})
{%- endset %}
(1 + {{ step }} * {{ step }} % {{ SECOND_PRIME }})
{%- endmacro %}

{% macro compute_tree_key(number, seed) -%}
{% set SEED_STRIDE = 100003 %}
{{ hash_to_key(number ~ ' + ' ~ seed * SEED_STRIDE) }}
{%- endmacro %}

{# Test whether the tree with tree_key samples the row with random_key at least `times` times. #}
{% macro is_drawn(settings, times=1) -%}
random_key * tree_key % {{ PRIME }} >= (SELECT draw_thresholds[{{ times }}] FROM {{ settings }})
{%- endmacro %}

{# ---- Traversal ---- #}

{# Return the id of the child of `nodes` for a row with the feature array x, or a leaf's own id. The
   right child is left_id + 1. A numeric value is routed left if lower_bound <= value < upper_bound.
   A categorical value is routed according to default_left, unless its term_id is in `levels`. #}
{% macro get_next_node(features) -%}
CASE
    WHEN left_id IS NULL THEN nodes.node_id
    {% if features | selectattr('is_category') | list %}
    WHEN levels IS NOT NULL THEN left_id + CAST(
        (array_position(levels, CAST(x[feature_id] AS INTEGER)) IS NULL) <> default_left AS INTEGER
    )
    {% endif %}
    ELSE left_id + CAST(x[feature_id] < lower_bound OR x[feature_id] >= upper_bound AS INTEGER)
END
{%- endmacro %}

{#
    Select `rows` (node_id, x, and the columns in `carried`), with node_id advanced by level_count
    levels or to a leaf. The query has a CTE for each level:

        WITH level_0 AS (rows),
        level_1 AS (SELECT ..., next node AS node_id FROM level_0 LEFT JOIN nodes USING (node_id)),
        ...

    Every row has a match, but a LEFT JOIN keeps the planner from underestimating the row count.
#}
{% macro descend_to_leaves(rows, nodes, features, carried, level_count) -%}
{% set depths -%}
(
    SELECT depth - 1 AS parent_depth, depth
    FROM generate_series(1, {{ MAX_DEPTH }}) AS depths (depth)
    WHERE depth <= {{ level_count }}
)
{%- endset %}
(
    WITH nodes AS NOT MATERIALIZED (SELECT * FROM {{ nodes | indent }} AS nodes),
    level_0 AS {{ rows | indent }}
    {% call expand_columns(depths, order_by='depth', separator='\n') %}
    , level_<depth> AS (
        SELECT
            {% for column in carried %}
            previous.{{ column }},
            {% endfor %}
            x,
            {{ get_next_node(features) | indent(12) }} AS node_id
        FROM level_<parent_depth> AS previous
        LEFT JOIN nodes ON nodes.node_id = previous.node_id
    )
    {% endcall %}
    SELECT * FROM level_{% call dynamic_sql() %}SELECT CAST({{ level_count }} AS TEXT){% endcall +%}
)
{%- endmacro %}
