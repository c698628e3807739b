-- Features: reading and validating a source's rows.
--
-- Steps:
--     1. select_rows: feature n becomes the column x_n, a double or text (see reading.sql)
--     2. count_rows, check_rows
--     3. select_examples: the usable rows, optionally with render_sampling_clause
-- The other statements validate single columns, or handle collations that ignore case or accents.
{% from 'common/features/reading.sql' import ANY_NUMBER_PATTERN, cast_to_number,
    format_invalid_number, is_missing_marker, is_number, read_feature %}
{% from 'common/macros.sql' import MAX_QUOTED_LENGTH, fold_collated, normalize_stored_key,
    format_column_value %}

{#
    A PostgreSQL row is limited to 8,160 bytes. Above MAX_NULLABLE_COLUMNS columns the null bitmap
    may not fit, so a missing numeric value is stored as NaN.
#}
{% set MAX_NULLABLE_COLUMNS = 950 %}
{# A weight below MIN_WEIGHT has no effect, and its products would underflow. #}
{% set MIN_WEIGHT = 1e-100 %}
{# PostgreSQL limits the size of an index entry. #}
{% set MAX_KEY_BYTES = 2000 %}

{% macro qualify_column(column) -%}
source.{{ quote(column.name) }}
{%- endmacro %}

-- name: select_rows(source, columns, required, text_columns, sampling_clause) -> (..., is_usable)
-- Read the source under internal column names, and mark the rows that training can use.
SELECT
    *,
    true
    {% for alias in required %}
        AND {{ is_number(alias) }}
    {% endfor %}
    {% if 'weight' in columns %}
        AND abs(weight) > {{ literal(MIN_WEIGHT) }}
    {% endif %}
    AS is_usable
FROM (
    SELECT
        {% for alias, feature in columns.items() %}
        {% set column = source.get_column(feature.argument.name) %}
        {% set value = read_feature(feature, quote(column.name), column) %}
        {% if columns | length > MAX_NULLABLE_COLUMNS and not feature.is_category %}
        coalesce({{ value }}, {{ double("'NaN'") }}) AS {{ alias }}{{ ',' if not loop.last }}
        {% else %}
        {{ value }} AS {{ alias }}{{ ',' if not loop.last }}
        {% endif %}
        {% endfor %}
        {% for alias, column in text_columns.items() %}
        , {{ format_column_value(quote(column.name), column) }} AS {{ alias }}
        {% endfor %}
    FROM {{ source.relation }} AS source {{ sampling_clause }}
) AS renamed

-- name: count_rows(rows) -> (rows_used, rows_skipped)
-- Count the rows that are used and skipped.
SELECT rows_used, row_count - rows_used AS rows_skipped
FROM (
    SELECT /* summary */ count(*) FILTER (WHERE is_usable) AS rows_used, count(*) AS row_count
    FROM {{ rows | indent }} AS all_rows
) AS counts

-- name: check_rows(row_counts, source_name, required_names, value_kind) -> (message)
-- Check that the source has a usable row.
{% set names = required_names | map('quote') | join(' or ') %}
SELECT 'There are no rows to learn from in ' || {{ literal(source_name) }}
    || CASE WHEN rows_skipped > 0
        THEN {{ literal(': every row lacks a usable %s in %s' % (value_kind, names)) }} ELSE ''
    END
    || '.' AS message
FROM {{ row_counts }}
WHERE rows_used = 0

-- name: select_examples(rows) -> (...)
-- Select the usable rows.
SELECT * FROM {{ rows }} AS all_rows WHERE is_usable

-- name: render_sampling_clause(row_counts, sample_size, threshold) -> expression
{#
    The clause follows a table alias. It samples about `sample_size` rows if `rows_used` exceeds
    `threshold`.
#}
{% call dynamic_sql() %}
SELECT CASE WHEN rows_used > {{ threshold }}
    THEN {{ render_pattern(render_sample_clause('<percent>')) }} ELSE ''
END
FROM (
    SELECT rows_used, round(100.0 * {{ sample_size }} / rows_used, 6) AS percent
    FROM {{ row_counts }}
) AS sampling_rate
{% endcall %}

{# The following statements validate a single column. #}

-- name: check_key_lengths(table, key, column_name) -> (message)
-- Check that no lookup key exceeds MAX_KEY_BYTES, so that PostgreSQL can index the keys.
SELECT /* summary */
    {{ literal('A value of "%s" has ' % column_name) }} || max({{ count_bytes(key) }})
    || ' bytes, and the limit is {{ MAX_KEY_BYTES }}. Is it the right column?' AS message
FROM {{ table }}
HAVING max({{ count_bytes(key) }}) > {{ MAX_KEY_BYTES }}

-- name: count_invalid_numbers(source, column, is_error) -> (message)
-- Count the values of a text column that are not numbers.
{# The message is an error only if `column` contains no number. Otherwise it is a warning. #}
SELECT {{ literal('The column "%s" must be a number, but ' % column.name) }}
    || (count(*) - count(number)) || ' of its values are not, such as "'
    || left(min(CASE WHEN number IS NULL THEN raw_text END), {{ MAX_QUOTED_LENGTH }})
    || '".{{ '' if is_error else ' They count as missing.' }}' AS message
FROM (
    SELECT
        {{ as_text(qualify_column(column)) }} AS raw_text,
        {{ cast_to_number(qualify_column(column), column) }} AS number
    FROM {{ source }} AS source
) AS texts
WHERE {{ canonicalize_text('raw_text') }} <> ''
HAVING count(number) < count(*){{ ' AND count(number) = 0' if is_error }}

-- name: find_invalid_number(source, column) -> (message)
-- Find a value of a text column that is neither a number nor a missing marker.
{% set text = as_text(qualify_column(column)) %}
SELECT /* summary */ {{ format_invalid_number(text, column.name) }} AS message
FROM {{ source }} AS source
WHERE NOT {{ regexp_matches(canonicalize_text(text), ANY_NUMBER_PATTERN) }}
    AND NOT {{ is_missing_marker(text) }}
LIMIT 1

-- name: find_local_times(version_id) -> (reason)
-- Return why a version cannot be updated, if release 0.1.0 stored its times in the session's zone.
SELECT min('the live version has times that are not in UTC') AS reason
FROM (
    SELECT level AS stored_text FROM sqlml._terms WHERE version_id = {{ version_id }}
    UNION ALL SELECT label FROM sqlml._labels WHERE version_id = {{ version_id }}
    UNION ALL SELECT label FROM sqlml._regressions WHERE version_id = {{ version_id }}
) AS stored
WHERE {{ regexp_matches('stored_text', ' [0-9:.]{8,}[+-][0-9:]+$') }}
    AND right(stored_text, 3) <> '+00'

{# The following statements handle case- and accent-insensitive collations. #}

-- name: probe_collations(source, columns) -> (ignores_case, ignores_accents)
-- Test whether each text column's equality ignores case, and whether it ignores accents.
-- coalesce gives a constant the column's type and collation. No row of the source is read.
-- The second comparison excludes the effect of the session's default collation.
SELECT
    {% for name, variant in {'ignores_case': 'A', 'ignores_accents': 'á'}.items() %}
    ARRAY[
        {% for column in columns %}
        coalesce({{ qualify_column(column) }}, 'a') = '{{ variant }}'
            AND 'a' <> '{{ variant }}'{{ ',' if not loop.last }}
        {% endfor %}
    ] AS {{ name }}{{ ',' if not loop.last }}
    {% endfor %}
FROM (SELECT 1) AS one_row
LEFT JOIN (SELECT * FROM {{ source }} AS source LIMIT 0) AS source ON true

-- name: unify_collated_values(source, columns, collated_columns) -> (...)
-- Replace values that are equal under the column's collation by their most frequent variant.
SELECT
    {% for column in columns %}
    {% if column in collated_columns %}
    variants_{{ collated_columns.index(column) }}.most_frequent AS {{ quote(column.name) }}
    {%- else %}
    {{ qualify_column(column) }}
    {%- endif %}{{ ',' if not loop.last }}
    {% endfor %}
FROM {{ source }} AS source
{% for column in collated_columns %}
{% set text = as_text(qualify_column(column)) %}
LEFT JOIN (
    SELECT
        variant,
        first_value(variant) OVER (
            PARTITION BY {{ fold_collated('variant', column) }} ORDER BY row_count DESC, variant
        ) AS most_frequent
    FROM (
        SELECT {{ text }} AS variant, count(*) AS row_count FROM {{ source }} AS source GROUP BY 1
    ) AS counts
) AS variants_{{ loop.index0 }} ON variants_{{ loop.index0 }}.variant = {{ text }}
{% endfor %}

-- name: match_stored_labels(source, target, labels) -> (...)
-- Replace each target value by the matching stored label, if the match is unique.
{% set target_text = format_column_value(qualify_column(target), target) %}
SELECT
    {% for column in source.columns if column != target %}
    {{ qualify_column(column) }},
    {% endfor %}
    coalesce(labels.label, {{ target_text }}) AS {{ quote(target.name) }}
FROM {{ source.relation }} AS source
LEFT JOIN (
    SELECT {{ normalize_stored_key('label', target) }} AS label_key, min(label) AS label
    FROM {{ labels }} AS labels
    GROUP BY 1
    HAVING count(*) = 1
) AS labels ON labels.label_key = {{ fold_collated(target_text, target) }}
