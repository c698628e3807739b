-- Naive Bayes on numeric and categorical features: sufficient statistics for train_tabular.sql.
--
--     numeric:      the row count, mean and variance under each label
--     categorical:  the row count of each level under each label
--
-- `rows` has label_id and the features as x_1, x_2, ...
--
-- Steps:
--   1. compute_moments and count_levels scan the rows. Their results are additive.
--   2. add_moments and add_level_counts add a stored version's statistics, or subtract the
--      holdout's.
--   3. If a subtraction loses precision, replace_moments recomputes the moments of that label.
{% from 'common/features/encoding.sql' import clip_number %}
{% from 'common/features/reading.sql' import is_number, normalize_level %}
{# PostgreSQL raises an error on underflow, so a value below these minimums is flushed to 0. #}
{% set MIN_MEAN, MIN_DEVIATION, MIN_VARIANCE = 1e-200, 1e-140, 1e-280 %}

{% macro flush_to_zero(x, minimum) -%}
CASE WHEN abs({{ x }}) > {{ literal(minimum) }} THEN {{ x }} ELSE 0 END
{%- endmacro %}

{#
    Select the count, mean and variance of the union of the samples in `sets`, grouped by `keys`.
    A sample with a negative row_count is subtracted. If all means are equal, the result is exact.

        mean     = sum(n * set mean) / sum(n)
        variance = sum(n * (set variance + (set mean - mean)^2)) / sum(n)
#}
{% macro pool_moments(sets, keys) -%}
{% set variance %}
greatest(
    sum(row_count * (variance + power({{ flush_to_zero('mean - pooled_mean', MIN_DEVIATION) }}, 2)))
        / sum(row_count),
    0
)
{%- endset %}
SELECT
    {{ keys }},
    CAST(sum(row_count) AS BIGINT) AS row_count,
    {{ flush_to_zero('min(pooled_mean)', MIN_MEAN) }} AS mean,
    {{ flush_to_zero(variance, MIN_VARIANCE) | indent }} AS variance
FROM (
    SELECT
        *,
        min_mean + sum(row_count * (mean - min_mean)) OVER same_key
            / nullif(sum(row_count) OVER same_key, 0) AS pooled_mean
    FROM (
        SELECT *, min(mean) OVER (PARTITION BY {{ keys }}) AS min_mean
        FROM {{ sets | indent(8) }} AS sets
    ) AS sets
    WINDOW same_key AS (PARTITION BY {{ keys }})
) AS with_mean
GROUP BY {{ keys }}
HAVING sum(row_count) > 0
{%- endmacro %}

{#
    Return one row for each feature in `numbers`. The call block computes the row's value from the
    feature's column name.
#}
{% macro unnest_numbers(numbers) -%}
unnest(ARRAY[
    {% for number in numbers %}
    {{ caller(number.column) | trim }}{{ ',' if not loop.last }}
    {% endfor %}
])
{%- endmacro %}

-- name: select_clip_bounds(percentiles, numbers) -> (lowest, highest)
-- Select each numeric feature's clip bounds, which are NULL if the two percentiles are equal.
SELECT
    {% for bound in ('lowest', 'highest') %}
    ARRAY[
        {% for index in range(1, numbers | length + 1) %}
        CASE WHEN lowest[{{ index }}] < highest[{{ index }}] THEN {{ bound }}[{{ index }}] END
            {{- ',' if not loop.last }}
        {% endfor %}
    ] AS {{ bound }}{{ ',' if not loop.last }}
    {% endfor %}
FROM {{ percentiles }} AS percentiles

-- name: compute_moments(rows, numbers, bounds=none, detects_constants=true)
--     -> (feature_id, label_id, row_count, mean, variance)
-- Compute each numeric feature's mean and variance under each label.
--     SELECT label_id, count(x), avg(x), var_pop(x) FROM rows GROUP BY label_id
{# With `detects_constants`, a constant feature has its exact mean and a variance of exactly 0. #}
{# PostgreSQL limits the number of aggregates in one query. #}
{% set NUMBERS_PER_SCAN = 300 %}
SELECT
    feature_id, label_id, row_count,
    {{ flush_to_zero('mean', MIN_MEAN) }} AS mean,
    {{ flush_to_zero('variance', MIN_VARIANCE) }} AS variance
FROM (
    {% for batch in numbers | batch(NUMBERS_PER_SCAN) %}
    {{ 'UNION ALL' if not loop.first }}
    SELECT /* summary */
        label_id,
        unnest(ARRAY[{{ batch | map(attribute='number') | join(', ') }}]) AS feature_id,
        {%+ call(x) unnest_numbers(batch) %}count({{ x }}){% endcall %} AS row_count,
        {% if detects_constants %}
        {%+ call(x) unnest_numbers(batch) %}
        CASE WHEN min({{ x }}) = max({{ x }}) THEN min({{ x }}) ELSE avg({{ x }}) END
        {% endcall %} AS mean,
        {%+ call(x) unnest_numbers(batch) %}
        CASE WHEN min({{ x }}) = max({{ x }}) THEN 0 ELSE var_pop({{ x }}) END
        {% endcall %} AS variance
        {% else %}
        {%+ call(x) unnest_numbers(batch) %}avg({{ x }}){% endcall %} AS mean,
        {%+ call(x) unnest_numbers(batch) %}var_pop({{ x }}){% endcall %} AS variance
        {% endif %}
    FROM (
        SELECT
            {% for number in batch %}
            {% set x, subscript = number.column, [numbers.index(number) + 1] %}
            CASE WHEN {{ is_number(x) }} THEN {{
                clip_number(x, 'lowest' ~ subscript, 'highest' ~ subscript) if bounds else x
            }} END AS {{ x }},
            {% endfor %}
            label_id
        FROM {{ rows | indent(8) }} AS all_rows{{ ', ' ~ bounds if bounds }}
    ) AS known
    GROUP BY label_id
    {% endfor %}
) AS measured
WHERE row_count > 0

-- name: find_possible_constant(moments) -> (row)
-- Test whether a standard deviation is below 1e-8 * abs(mean), and so may be rounding error.
SELECT 1 FROM {{ moments }} WHERE row_count > 1 AND sqrt(variance) < abs(mean) / 1e8 LIMIT 1

-- name: count_levels(rows, categories) -> (feature_id, level, label_id, row_count)
-- Count the levels of each categorical feature under each label.
SELECT feature_id, level, label_id, CAST(sum(row_count) AS BIGINT) AS row_count
FROM (
    -- Grouping by the raw value first normalizes each distinct value only once.
    SELECT
        feature_id,
        {{ as_text(normalize_level(as_text('x'))) }} AS level,
        label_id,
        count(*) AS row_count
    FROM (
        SELECT
            label_id,
            unnest(ARRAY[{{ categories | map(attribute='number') | join(', ') }}]) AS feature_id,
            unnest(ARRAY[{{ categories | map(attribute='column') | join(', ') }}]) AS x
        FROM {{ rows | indent(8) }} AS all_rows
    ) AS unpivoted
    GROUP BY feature_id, {{ as_text('x') }}, label_id
) AS raw_counts
GROUP BY feature_id, level, label_id

-- name: find_full_training_reason(terms, clip) -> (reason)
-- Find the reason, if any, why an incremental training cannot use the stored counts.
SELECT min(CASE
    WHEN {{ literal(clip > 0) }} THEN 'clip needs all the rows'
    WHEN kind = 'other' AND row_count > 0 THEN 'the rare levels of ' || feature || ' were merged'
END)
FROM {{ terms }} AS terms

-- name: select_stored_counts(likelihoods, terms, old_labels, labels, kind)
--     -> (feature_id, level, label_id, row_count, mean, variance)
-- Select a stored version's counts for one kind of term, under the new label ids.
SELECT feature_id, level, labels.label_id, counted.row_count, mean, variance
FROM {{ likelihoods }} AS counted
JOIN {{ terms }} AS terms ON terms.term_id = counted.term_id
JOIN {{ old_labels }} AS old_labels ON old_labels.label_id = counted.label_id
JOIN {{ labels }} AS labels ON labels.label = old_labels.label
WHERE kind = '{{ kind }}' AND counted.row_count > 0

-- name: add_moments(moments, others, sign) -> (feature_id, label_id, row_count, mean, variance)
-- {{ 'Add the stored' if sign > 0 else 'Subtract the held-out' }} means and variances.
{% set sets %}
(
    SELECT feature_id, label_id, row_count, mean, variance FROM {{ moments }}
    UNION ALL
    SELECT feature_id, label_id, {{ sign }} * row_count, mean, variance
    FROM {{ others | indent }} AS others
)
{% endset %}
{{ pool_moments(sets, 'feature_id, label_id') }}

-- name: add_level_counts(level_counts, others, sign) -> (feature_id, level, label_id, row_count)
-- {{ 'Add the stored' if sign > 0 else 'Subtract the held-out' }} counts of levels.
SELECT feature_id, level, label_id, CAST(sum(row_count) AS BIGINT) AS row_count
FROM (
    SELECT feature_id, level, label_id, row_count FROM {{ level_counts }}
    UNION ALL
    SELECT feature_id, level, label_id, {{ sign }} * row_count FROM {{ others | indent }} AS others
) AS parts
GROUP BY feature_id, level, label_id
HAVING sum(row_count) > 0

-- name: find_imprecise_labels(moments, all_moments) -> (label_id)
-- Find the labels for which subtraction reduced a sum of squared deviations by a factor over 1e6.
SELECT DISTINCT label_id
FROM {{ all_moments }} AS whole
JOIN {{ moments }} AS rest USING (feature_id, label_id)
WHERE rest.row_count * rest.variance < whole.row_count * whole.variance / 1e6

-- name: select_remaining_rows(rows, excluded, numbers, only_labels=none) -> (label_id, x_*)
-- Select the numeric features of the rows that are not held out.
{% for relation in (rows, excluded) %}
{{ 'EXCEPT ALL' if not loop.first }}
SELECT label_id, {{ numbers | map(attribute='column') | join(', ') }}
FROM {{ relation }} AS some_rows
{% if only_labels %}
WHERE label_id IN (SELECT label_id FROM {{ only_labels }})
{% endif %}
{% endfor %}

-- name: replace_moments(moments, recomputed, only_labels) -> (...)
-- Replace the moments of the labels in `only_labels` with the recomputed ones.
SELECT * FROM {{ moments }} WHERE label_id NOT IN (SELECT label_id FROM {{ only_labels }})
UNION ALL
SELECT * FROM {{ recomputed }} AS recomputed
