-- The cross-products X'X and X'y of a linear model, summed over the rows.
--
-- X has a column for each term, and y is the target. Both products include the row weights.
-- The table `terms` lists the terms (see common/features):
--
--     term_id  kind          value in a row
--     0        target        y - centre
--     1        intercept     1
--     2, ...   number        (x - centre)^power, where x is `fill` if it is missing
--              missing       1 if x is missing, else 0
--              level, other  1 if the category has that level (other: a rare one), else 0
--
-- Subtracting `centre`, which is the mean or 0, keeps the sums precise. The symmetric matrix is
-- stored as rows of (group_id, i, j, value), only for i <= j and value <> 0:
--
--     value = sum over the rows of weight * term i * term j
--
-- So (1, 1) is the total weight, (1, j) is the sum of term j, and (0, j) is X'y.
--
-- Steps: 1. sum_numeric_products      pairs of numeric terms, which are all but the levels
--        2. sum_overflow_products     the same, for the terms after max_paired_terms
--        3. sum_level_products        pairs with a level
--        4. combine_cross_products    the union of steps 1 to 3
--
-- sum_target_products computes only X'y, which costs far less.
--
-- Inputs that these statements share:
--     design            the rows, with a column t_<term_id> for each numeric term, and
--                       x_<feature_id> for each category
--     is_weighted       whether `design` has the column `weight`; otherwise every weight is 1
--     is_grouped        whether `design` has the column `group_id`, for a matrix per group
--     groups            optionally, a table with a row for each group
--     max_paired_terms  the number of terms in step 1, which PostgreSQL's column limit bounds
{% from 'common/expansion.sql' import expand_columns %}
{% from 'common/features/encoding.sql' import render_level_term %}

{# A difference below CANCELLATION_TOLERANCE times the original value is rounding error. #}
{% set CANCELLATION_TOLERANCE = '1e-13' %}
{# An expansion factor below MIN_FACTOR is negligible, and its products could underflow. #}
{% set MIN_FACTOR = '1e-60' %}

{#
    Render a select list that returns one row per row of `rows`. Each keyword argument is a column's
    name and its pattern, as in expand_columns:

        unpivot_columns(terms, 'term_id', id='<term_id>', total='sum(t_<term_id>)')
        -> unnest(ARRAY[1, 2]) AS id, unnest(ARRAY[sum(t_1), sum(t_2)]) AS total
#}
{% macro unpivot_columns(rows, order_by) -%}
{% set patterns = kwargs %}
{% call dynamic_sql() %}
SELECT concat_ws(', '
    {% for name, pattern in patterns.items() %}
    , 'unnest(ARRAY['
        || string_agg({{ render_pattern(pattern) }}, ', ' ORDER BY {{ order_by }})
        || ']) AS {{ name }}'
    {% endfor %}
)
FROM {{ rows }} AS each_row
{% endcall %}
{%- endmacro %}

{#
    Render GROUP BY group_id and `key` or the columns of `categories`. If `groups` has one row at
    run time, group_id is omitted, which is much faster. An empty clause is omitted too, because
    PostgreSQL does not run GROUP BY () in parallel.
#}
{% macro render_group_by(is_grouped, groups, categories=[], key=none) -%}
{% set keys = [key] if key else [] %}
{% for category in categories %}{{ keys.append('design.' ~ category.column) or '' }}{% endfor %}
{% set without_group = 'GROUP BY ' ~ keys | join(', ') if keys else '' %}
{% set with_group = 'GROUP BY ' ~ (['group_id'] + keys) | join(', ') %}
{% if not is_grouped %}
{{- without_group -}}
{% elif not groups %}
{{- with_group -}}
{% else %}
{% call dynamic_sql() %}
SELECT CASE count(*) WHEN 1 THEN {{ literal(without_group) }} ELSE {{ literal(with_group) }} END
FROM {{ groups }} AS groups
{% endcall %}
{% endif %}
{%- endmacro %}

{# Render the group_id output column as an aggregate, because render_group_by can omit group_id from
   the GROUP BY clause. #}
{% macro select_group_id(is_grouped) -%}
{{ 'min(group_id)' if is_grouped else 0 }} AS group_id
{%- endmacro %}

{# Render a select item for each category, with the term_id of the row's level. #}
{% macro select_level_terms(terms, categories, is_encoded) -%}
{% for category in categories %}
{% if not is_encoded %}
{% call dynamic_sql() %}{{ render_level_term(terms, category, category.column) }}{% endcall %} AS
{% endif %}
{{ category.column }},
{% endfor %}
{%- endmacro %}

{% macro select_numeric_terms(terms) -%}
(SELECT term_id FROM {{ terms }} WHERE kind NOT IN ('level', 'other') UNION SELECT 0)
{%- endmacro %}

{% macro index_numeric_terms(terms) -%}
(
    SELECT term_id, row_number() OVER (ORDER BY term_id) AS term_index
    FROM {{ select_numeric_terms(terms) }} AS numeric_terms
)
{%- endmacro %}

{# Select the term pairs (i, j) in one tile of X'X. A term's stripe is its term_index modulo
   stripe_count. #}
{% macro select_term_pairs(terms, max_paired_terms, stripe_count, first_stripe, second_stripe) -%}
(
    SELECT a.term_id AS i, b.term_id AS j
    FROM {{ index_numeric_terms(terms) | indent }} AS a,
    {{ index_numeric_terms(terms) | indent }} AS b
    WHERE a.term_index <= b.term_index AND b.term_index <= {{ max_paired_terms }}
    {% if stripe_count > 1 %}
        AND least(a.term_index % {{ stripe_count }}, b.term_index % {{ stripe_count }})
            = {{ first_stripe }}
        AND greatest(a.term_index % {{ stripe_count }}, b.term_index % {{ stripe_count }})
            = {{ second_stripe }}
    {% endif %}
)
{%- endmacro %}

{% macro compute_binomial_coefficient(n, k) -%}
{% set quotient %}
factorial({{ n }}) / factorial({{ k }}) / factorial({{ n }} - {{ k }})
{%- endset %}
{{ double(quotient) }}
{%- endmacro %}

-- name: sum_numeric_products(design, terms, is_weighted, is_grouped, groups,
--     max_paired_terms, stripe_count) -> (group_id, i, j, value)
-- Sum the product of each pair of numeric terms.
{#
    For the terms 0 and 1, this generates:

        SELECT
            unnest(ARRAY[0, 0, 1]) AS i,
            unnest(ARRAY[0, 1, 1]) AS j,
            unnest(ARRAY[sum(t_0 * t_0), sum(t_0 * t_1), sum(t_1 * t_1)]) AS value
        FROM design

    If stripe_count > 1, the matrix is split into tiles, one per pair of stripes. Each tile has
    its own scan, so that its sums fit in the CPU cache.
#}
{% set total = 'sum(weight * t_<i> * t_<j>)' if is_weighted else 'sum(t_<i> * t_<j>)' %}
{% for first_stripe in range(stripe_count) %}
{% for second_stripe in range(first_stripe, stripe_count) %}
{% set pairs = select_term_pairs(
    terms, max_paired_terms, stripe_count, first_stripe, second_stripe
) %}
{% if second_stripe > 0 %}
UNION ALL
{% endif %}
SELECT /* summary */
    {{ select_group_id(is_grouped) }},
    {{ unpivot_columns(pairs, 'i, j', i='<i>', j='<j>', value=total) }}
FROM {{ design }} AS design
{{ render_group_by(is_grouped, groups) }}
{% endfor %}
{% endfor %}

-- name: sum_overflow_products(design, terms, is_weighted, is_grouped, groups, max_paired_terms)
--     -> (group_id, i, j, value)
-- Sum the cross-products for each numeric term j after the first {{ max_paired_terms }}.
-- Each row is repeated for each such j, so the query has one aggregate per term, not per pair.
{#
    For the terms 0 to 56 and max_paired_terms = 55, this generates:

        SELECT
            unnest(ARRAY[0, ..., 56]) AS i,
            j,
            unnest(ARRAY[sum(t_0 * t_j), ..., sum(t_56 * t_j)]) AS value
        FROM (SELECT *, unnest(ARRAY[55, 56]) AS j, unnest(ARRAY[t_55, t_56]) AS t_j FROM design)
        GROUP BY j
#}
{% set all_terms = index_numeric_terms(terms) %}
{% set overflow_terms %}
(SELECT * FROM {{ all_terms }} AS numeric_terms WHERE term_index > {{ max_paired_terms }})
{%- endset %}
SELECT *
FROM (
    SELECT /* summary */
        {{ select_group_id(is_grouped) }},
        unnest(ARRAY[{{ expand_columns(all_terms, '<term_id>', 'term_index') }}]) AS i,
        j,
        unnest(ARRAY[
            {{ expand_columns(all_terms, 'sum(t_<term_id> * t_j)', 'term_index') }}
        ]) AS value
    FROM (
        SELECT
            *,
            unnest(CAST(ARRAY[
                {{ expand_columns(overflow_terms, '<term_id>', 'term_index') }}
            ] AS INTEGER[])) AS j,
            {{ 'weight * ' if is_weighted }}unnest(CAST(ARRAY[
                {{ expand_columns(overflow_terms, 't_<term_id>', 'term_index') }}
            ] AS DOUBLE PRECISION[])) AS t_j
        FROM {{ design | indent(8) }} AS design
        WHERE EXISTS {{ overflow_terms | indent(8) }}
    ) AS unpivoted
    {{ render_group_by(is_grouped, groups, key='j') }}
) AS products
WHERE i <= j

-- name: sum_level_products(design, terms, categories, is_encoded, is_weighted, is_grouped, groups)
--     -> (group_id, i, j, value)
-- Sum the products that involve a level indicator, by GROUP BY instead of one-hot encoding.
{#
    A level's term is 0 or 1, so a product with it is a sum over that level's rows. With each
    category x_1, x_2 holding the term_id of its level, the results are those of:

        SELECT x_1, sum(weight * t_j) FROM design GROUP BY x_1        a level and numeric term j
        SELECT x_1, sum(weight) FROM design GROUP BY x_1              a level and itself
        SELECT x_1, x_2, sum(weight) FROM design GROUP BY x_1, x_2    levels of two categories

    A single scan sums each combination of levels, and all three are derived from those sums.
    `is_encoded` is true if the categories of `design` already hold term_ids.
#}
{% set numeric_terms = select_numeric_terms(terms) %}
{% set total = 'sum(weight * t_<term_id>)' if is_weighted else 'sum(t_<term_id>)' %}
{% set columns = categories | map(attribute='column') | list %}
WITH combinations AS MATERIALIZED (
    SELECT
        {{ select_group_id(is_grouped) }},
        {{ select_level_terms(terms, categories, is_encoded) }}
        {{ expand_columns(numeric_terms, total ~ ' AS t_<term_id>', 'term_id') }}
    FROM {{ design | indent }} AS design
    {{ render_group_by(is_grouped, groups, categories) }}
),

level_sums AS (
    SELECT /* summary */
        group_id,
        level_id,
        {{ expand_columns(numeric_terms, 'sum(t_<term_id>) AS t_<term_id>', 'term_id') }}
    FROM (
        SELECT *, unnest(ARRAY[{{ columns | join(', ') }}]) AS level_id FROM combinations
    ) AS unpivoted
    GROUP BY group_id, level_id
)

-- Sum the products of a level and a numeric term.
SELECT group_id, least(level_id, term_id) AS i, greatest(level_id, term_id) AS j, value
FROM (
    SELECT
        group_id,
        level_id,
        {{ unpivot_columns(numeric_terms, 'term_id', term_id='<term_id>', value='t_<term_id>') }}
    FROM level_sums
) AS term_sums
UNION ALL
-- Sum the products of a level with itself. Term 1 is the constant 1, so its sum t_1 is the total
-- weight.
SELECT group_id, level_id, level_id, t_1 FROM level_sums
{% if columns | length > 1 %}
UNION ALL
-- Sum the products of two features' levels. For three categorical features, i is [x_1, x_1, x_2]
-- and j is [x_2, x_3, x_3].
SELECT /* summary */ group_id, i, j, sum(t_1)
FROM (
    SELECT
        group_id,
        t_1,
        unnest(ARRAY[
            {% for column in columns[:-1] %}
            {{ ([column] * loop.revindex) | join(', ') }}{{ ',' if not loop.last }}
            {% endfor %}
        ]) AS i,
        unnest(ARRAY[
            {% for column in columns[:-1] %}
            {{ columns[loop.index:] | join(', ') }}{{ ',' if not loop.last }}
            {% endfor %}
        ]) AS j
    FROM combinations
) AS pairs
GROUP BY group_id, i, j
{% endif %}

-- name: combine_cross_products(parts, is_grouped) -> (group_id, i, j, value)
-- Sum the cross-products X'X and X'y.
-- Entry (i, j), for i <= j, is the sum of weight * term i * term j. The target is term 0.
-- Group 0 is the total of all groups.
SELECT {{ 'coalesce(group_id, 0)' if is_grouped else 0 }} AS group_id, i, j, sum(value) AS value
FROM (
    {% for part in parts %}
    {% if not loop.first %}
    UNION ALL
    {% endif %}
    SELECT * FROM {{ part | indent }} AS part_{{ loop.index }}
    {% endfor %}
) AS products
WHERE value <> 0
GROUP BY i, j{{ ', ROLLUP (group_id)' if is_grouped }}

-- name: sum_target_products(design, terms, categories, is_encoded, is_weighted, is_grouped, groups)
--     -> (group_id, i, j, value)
-- Sum the products X'y of the target and each term.
-- One scan sums each combination of levels, and a level's product is the sum of t_0 over its rows.
{% set numeric_terms = select_numeric_terms(terms) %}
{% set target = 'weight * t_0' if is_weighted else 't_0' %}
SELECT /* summary */ group_id, 0 AS i, j, sum(value) AS value
FROM (
    SELECT
        group_id,
        unnest(ARRAY[
            {% for category in categories %}{{ category.column }}, {% endfor +%}
            {{ expand_columns(numeric_terms, '<term_id>', 'term_id') }}
        ]) AS j,
        unnest(ARRAY[{{ 'target_sum, ' * categories | length }}
            {{ expand_columns(numeric_terms, 'product_<term_id>', 'term_id') }}
        ]) AS value
    FROM (
        SELECT
            {{ select_group_id(is_grouped) }},
            {{ select_level_terms(terms, categories, is_encoded) | indent(12) }}
            {% call expand_columns(numeric_terms, order_by='term_id') %}
            sum({{ target }} * t_<term_id>) AS product_<term_id>
            {% endcall %},
            sum({{ target }}) AS target_sum
        FROM {{ design | indent(8) }} AS design
        {{ render_group_by(is_grouped, groups, categories) }}
    ) AS combinations
) AS unpivoted
GROUP BY group_id, j

-- name: subtract_cross_products(total, holdout) -> (group_id, i, j, value)
-- Subtract the cross-products of the held-out rows.
-- An entry is dropped if its relative magnitude is at most CANCELLATION_TOLERANCE.
SELECT group_id, i, j, coalesce(total.value, 0) - coalesce(holdout.value, 0) AS value
FROM {{ total }} AS total
FULL JOIN {{ holdout }} AS holdout USING (group_id, i, j)
WHERE abs(coalesce(total.value, 0) - coalesce(holdout.value, 0))
    > {{ CANCELLATION_TOLERANCE }} * abs(coalesce(total.value, 0))

-- name: expand_centered_terms(terms) -> (term_id, part_id, factor, inverse_factor)
-- Relate the centered terms to the terms in the source's units, by the binomial theorem.
-- With u = x - c, x^p is the sum over q of C(p, q) * c^(p - q) * u^q. So:
--   uncentered term = sum of factor * centered part
--   centered term   = sum of inverse_factor * uncentered part
SELECT
    term_id,
    part_id,
    factor,
    CASE WHEN exponent % 2 = 0 THEN factor ELSE -factor END AS inverse_factor
FROM (
    SELECT
        expanded.term_id,
        part.term_id AS part_id,
        expanded.power - part.power AS exponent,
        {{ compute_binomial_coefficient('expanded.power', 'part.power') }}
            * power(coalesce(expanded.centre, 1), expanded.power - part.power) AS factor
    FROM {{ terms }} AS expanded
    JOIN {{ terms }} AS part
        ON part.term_id = expanded.term_id
        OR (expanded.power > 0 AND part.kind = 'intercept')
        OR (part.feature_id = expanded.feature_id AND part.power BETWEEN 1 AND expanded.power)
) AS binomial
WHERE abs(factor) > {{ MIN_FACTOR }}
