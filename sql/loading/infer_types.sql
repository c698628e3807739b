-- Loading, stage 2: choose each column's type. A type applies only if every value converts.
--
-- Steps:
-- 1. prepare_values replaces the null markers, and casts the columns to be converted to text.
-- 2. profile_formats tries each candidate format on each column: on a sample, then on all rows.
-- 3. profile_decimal_points tests whether the "." in an ambiguous 1.200 is a decimal separator.
-- 4. convert_example and find_row_number supply the details of warnings and errors.
-- 5. convert_columns applies the chosen formats.
-- 6. find_lossy_cast checks the casts to the column types of an existing table.
{% from 'loading/macros.sql' import list_trimmed_values, trim_value %}
{% from 'loading/conversions.sql' import convert_value, extract_unit, is_exact %}

-- name: prepare_values(raw_query, columns, text_columns, null_markers) -> (...)
SELECT
    {% for column in columns %}
    {% set raw_value = 'raw.' ~ quote(column.name) %}
    {% set text %}CAST({{ raw_value }} AS TEXT){% endset %}
    {% set value = text if column.name in text_columns else raw_value %}
    {% if null_markers %}
    CASE
        {% for marker in null_markers %}
        WHEN trim({{ text }}) = {{ literal(marker) }} THEN NULL
        {% if column.has_fraction %}
        WHEN {{ raw_value }} = TRY_CAST({{ literal(marker) }} AS DOUBLE) THEN NULL
        {% endif %}
        {% endfor %}
        ELSE {{ value }}
    END AS {{ quote(column.name) }},
    {% else %}
    {{ value }} AS {{ quote(column.name) }},
    {% endif %}
    {% endfor %}
FROM ({{ raw_query }}) AS raw

-- name: profile_formats(raw_query, names, formats, index_pairs)
--     -> (column_index, format_index, value_count, invalid_count, min_invalid_value,
--     max_invalid_value, inexact_value, example, min_unit, max_unit)
-- Count the parse failures of each (column_index, format_index) in `index_pairs`.
-- Unpivot the columns, so that each format's parser occurs only once in the query.
WITH unpivoted AS (
    SELECT
        unnest(range({{ names | length }})) AS column_index,
        unnest({{ list_trimmed_values(names) }}) AS value
    FROM ({{ raw_query }}) AS raw
),
parsed AS (
    SELECT
        column_index,
        format_index,
        value,
        CASE
            {% for format in formats %}
            WHEN format_index = {{ loop.index0 }} THEN CASE
                WHEN NOT regexp_full_match(value, {{ literal(format.pattern) }}) THEN 'invalid'
                WHEN {{ convert_value(format, 'value') }} IS NULL THEN 'invalid'
                WHEN NOT ({{ is_exact(format, 'value') }}) THEN 'inexact'
            END
            {% endfor %}
        END AS error,
        CASE
            {% for format in formats %}
            WHEN format_index = {{ loop.index0 }} THEN {{ extract_unit(format, 'value') }}
            {% endfor %}
        END AS unit,
        -- example_score selects the value with the most non-digit characters for the warning.
        CASE
            {% for format in formats if not format.is_standard %}
            WHEN format_index = {{ formats.index(format) }}
                THEN strlen(translate(value, '0123456789', ''))
            {% endfor %}
            WHEN true THEN strlen(value)
        END AS example_score
    FROM unpivoted
    JOIN (VALUES {{ index_pairs | join(', ') }}) AS pairs (column_index, format_index)
        USING (column_index)
    WHERE value IS NOT NULL
)
SELECT
    column_index,
    format_index,
    count(*),
    count(CASE WHEN error = 'invalid' THEN 1 END),
    min(CASE WHEN error = 'invalid' THEN value END),
    max(CASE WHEN error = 'invalid' THEN value END),
    min(CASE WHEN error = 'inexact' THEN value END),
    arg_max(value, example_score),
    min(unit),
    max(unit)
FROM parsed
GROUP BY column_index, format_index

-- name: profile_decimal_points(raw_query, name) -> (has_integers, has_trailing_zeros)
-- Test whether the column `name` has integers (950), and decimals with trailing zeros (1.200).
SELECT
    bool_or(NOT contains(number, '.') AND number <> '0'),
    bool_or(number LIKE '%.%0')
FROM (SELECT {{ trim_value(name) }} AS number FROM ({{ raw_query }}) AS raw)

-- name: convert_example(format, value) -> (converted_text)
SELECT CAST({{ convert_value(format, literal(value)) }} AS TEXT)

-- name: find_row_number(raw_query, name, value) -> (row_number)
-- Find the first row in which the column `name` has `value`.
SELECT row_number
FROM (
    SELECT row_number() OVER () AS row_number, CAST(raw.{{ quote(name) }} AS TEXT) AS value
    FROM ({{ raw_query }}) AS raw
)
WHERE trim(value) = {{ literal(value) }}
LIMIT 1

-- name: convert_columns(raw_query, names, formats) -> (...)
{# `formats` maps a column's name to its format. A column without a format is unchanged. #}
SELECT
    {% for name in names %}
    {% if formats.get(name) %}
    CASE WHEN {{ trim_value(name) }} IS NOT NULL
        THEN {{ convert_value(formats[name], trim_value(name)) }}
    END AS {{ quote(name) }},
    {% else %}
    raw.{{ quote(name) }} AS {{ quote(name) }},
    {% endif %}
    {% endfor %}
FROM ({{ raw_query }}) AS raw

-- name: find_lossy_cast(staged, value, source_type, target_type) -> (original_text, cast_text)
-- Find a value that changes when it is cast to the target type and back.
SELECT CAST({{ value }} AS TEXT), CAST(CAST({{ value }} AS {{ target_type }}) AS TEXT)
FROM {{ staged }}
WHERE CAST(CAST({{ value }} AS {{ target_type }}) AS {{ source_type }}) IS DISTINCT FROM {{ value }}
LIMIT 1
