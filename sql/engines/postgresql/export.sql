-- Exports rows to an embedded DuckDB, as CSV in which every value is text and an array is JSON.
-- Steps: 1. measure_numeric_digits, if a label, level or id is a NUMERIC  2. export_csv
-- 3. import_csv, which runs in DuckDB
{% from 'common/macros.sql' import format_column_value %}

{% set MIN_BUFFER_BYTES = 32 * 2 ** 20 %}

-- name: measure_numeric_digits(source, columns) -> (integer_digits, scale)
-- Find the greatest number of digits before and after the decimal point.
{% set names = columns | map(attribute='name') | map('quote') | list %}
SELECT
    coalesce(max(length(CAST(trunc(abs(number)) AS TEXT))), 0) AS integer_digits,
    coalesce(max(min_scale(number)), 0) AS scale
FROM (SELECT unnest(ARRAY[{{ names | join(', ') }}]) AS number FROM {{ source }} AS source) AS keys

-- name: export_csv(source, column_pairs)
-- Send the rows to the client.
{# `column_pairs` has (PostgreSQL column, DuckDB column). A VARCHAR target is not reformatted. #}
COPY (
    SELECT
        {% for column, target in column_pairs %}
        {% set value = quote(column.name) %}
        {% if target.is_list %}
        to_json(CAST(CASE
            WHEN array_ndims({{ value }}) > 1 THEN ARRAY(SELECT unnest({{ value }}))
            ELSE {{ value }}
        END AS TEXT[]))
        {%- elif target.type == 'TEXT' %}
        {{ format_column_value(value, column) }}
        {%- elif column.is_money and target.is_number %}
        CAST({{ value }} AS NUMERIC)
        {%- else %}
        {{ value }}
        {%- endif %} AS column_{{ loop.index }}{{ ',' if not loop.last }}
        {% endfor %}
    FROM {{ source }} AS source
) TO STDOUT (FORMAT csv, HEADER)

-- name: import_csv(table, path, columns, max_row_bytes)
-- Load the CSV file into `table`, reading an unquoted empty field as NULL.
{% set buffer_bytes = [MIN_BUFFER_BYTES, 4 * max_row_bytes] | max %}
CREATE TABLE {{ table }} AS
SELECT
    {% for column in columns %}
    {% set text = 'column_' ~ loop.index %}
    {% if column.is_list %}
    CAST(from_json({{ text }}, '["VARCHAR"]') AS {{ column.type }})
    {%- elif column.type.startswith('DECIMAL') %}
    CAST(nullif({{ text }}, 'NaN') AS {{ column.type }})
    {%- elif column.has_fraction %}
    {# TRY_CAST returns NULL for a NUMERIC outside the range of a double. #}
    TRY_CAST({{ text }} AS {{ column.type }})
    {%- elif column.type == 'INTERVAL' %}
    CAST(replace({{ text }}, '+', '') AS INTERVAL)
    {%- elif column.is_time %}
    CAST(CASE
        WHEN ends_with({{ text }}, ' BC')
        THEN regexp_replace({{ text }}, '^(\S+)(.*) BC$', '\1 (BC)\2') ELSE {{ text }}
    END AS {{ column.type }})
    {%- else %}
    CAST({{ text }} AS {{ column.type }})
    {%- endif %} AS {{ quote(column.name) }}{{ ',' if not loop.last }}
    {% endfor %}
FROM read_csv(
    {{ literal(path) }},
    auto_detect = false, header = true, new_line = '\n', quote = '"', escape = '"',
    allow_quoted_nulls = false,
    max_line_size = {{ buffer_bytes // 4 + 1 }}, buffer_size = {{ buffer_bytes }},
    columns = {
        {% for _ in columns %}
        column_{{ loop.index }}: 'TEXT'{{ ',' if not loop.last }}
        {% endfor %}
    }
)
