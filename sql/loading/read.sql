-- Loading, stage 1: read files into raw values. DuckDB runs these statements for every engine.
-- `files` is a SQL list of paths, and `raw_query` is the result of one of the read_* statements.
--
-- CSV      read_csv reads every value as text. profile_rows, find_sum_row, find_malformed_row and
--          count_formula_escapes inspect that text, and their results set read_csv's filters.
-- JSON     read_json infers the types. find_json_overflow and find_rounded_json_numbers detect
--          overflow and precision loss, and unquote_json_values handles mixed types.
-- Parquet  read_parquet keeps the file's types.
--
-- Stage 2, in infer_types.sql, converts the raw values to their types.
{% from 'loading/macros.sql' import list_literals, list_trimmed_values, trim_value %}
{% set MAX_LINE_BYTES = 16000000 %}
{% set BYTE_ORDER_MARK = 65279 %}
{# If more than MAX_TOTAL_ROWS rows start with a label such as "Total", none is a totals row. #}
{% set MAX_TOTAL_ROWS = 3 %}
{% set SUM_RELATIVE_TOLERANCE = 1e-9 %}
{# A double preserves every decimal number of up to 15 significant digits. #}
{% set MIN_INEXACT_DIGITS = 16 %}
{% set JSON_STRING_CONTENT %}(?:[^"\\]|\\.)*{% endset %}

{# Return the row's first value that is not blank, or NULL for an empty row. #}
{% macro get_first_value(names) -%}
coalesce({% for name in names %}{{ trim_value(name) }}, {% endfor %}NULL)
{%- endmacro %}

{# normalize_value and normalize_row must match csv_header.normalize_row. #}
{% macro normalize_value(value) -%}
lower(trim(coalesce({{ value }}, ''), ' "' || chr({{ BYTE_ORDER_MARK }})))
{%- endmacro %}

{% macro normalize_row(names) -%}
[{% for name in names %}{{ normalize_value('raw.' ~ quote(name)) }}, {% endfor %}]
{%- endmacro %}

{# Test whether `value` is a spreadsheet formula. Keep it consistent with formatting.is_formula. #}
{% macro is_formula(value, formatting) -%}
(regexp_matches({{ value }}, {{ literal('^' ~ formatting.FORMULA_START) }})
    AND NOT regexp_full_match({{ value }}, {{ literal(formatting.SIGNED_NUMBER) }}))
{%- endmacro %}

{% macro declare_columns(types) -%}
{ {% for name, type in types.items() %}{{ literal(name) }}: {{ literal(type) }}, {% endfor %} }
{%- endmacro %}

-- name: read_csv(files, scan, formatting) -> (...)
{# Read every value as text. `scan` is a CsvScan: the layout, and the rows to skip. #}
{% set layout = scan.layout %}
SELECT
    {% for name in layout.names %}
    {% set value = trim_value(name) if layout.is_padded else 'raw.' ~ quote(name) %}
    {% if scan.unescapes_formulas %}
    CASE WHEN starts_with({{ value }}, '''') AND {{ is_formula(value, formatting) }}
        THEN substr({{ value }}, 2) ELSE {{ value }}
    END AS {{ quote(name) }},
    {% else %}
    {{ value }} AS {{ quote(name) }},
    {% endif %}
    {% endfor %}
FROM read_csv(
    {{ files }},
    auto_detect = false,
    columns = {{ declare_columns(dict.fromkeys(layout.names, 'VARCHAR')) }},
    header = {{ 'true' if layout.header_rows else 'false' }},
    skip = {{ layout.skipped_row_count }},
    delim = {{ literal(layout.delimiter) }},
    new_line = '\n',
    quote = '"',
    escape = '"',
    max_line_size = {{ MAX_LINE_BYTES }},
    {% if scan.on_malformed_row == 'record' %}
    store_rejects = true,
    rejects_table = '_sqlml_bad_rows',
    rejects_scan = '_sqlml_scans',
    {% elif scan.on_malformed_row == 'skip' %}
    ignore_errors = true,
    {% endif %}
    hive_partitioning = false
) AS raw
WHERE true
{% if scan.skips_empty_rows %}
    AND {{ get_first_value(layout.names) }} IS NOT NULL
{% endif %}
{% if scan.sum_row_label %}
    AND {{ get_first_value(layout.names) }} <> {{ literal(scan.sum_row_label) }}
{% endif %}
{% for header in scan.repeated_headers %}
    AND {{ normalize_row(layout.names) }} <> {{ list_literals(header) }}
{% endfor %}

-- name: profile_rows(raw_query, names, header_values)
--     -> (empty_row_count, total_label, header_like_rows)
-- Find empty rows, totals rows, and repeated headers (rows that contain only `header_values`).
{% set header_list = list_literals(header_values) %}
WITH first_values AS (
    SELECT
        {{ get_first_value(names) }} AS first_value,
        CASE WHEN list_contains({{ header_list }}, {{ normalize_value(get_first_value(names)) }})
            THEN {{ normalize_row(names) }}
        END AS candidate
    FROM ({{ raw_query }}) AS raw
),
flagged AS (
    SELECT
        *,
        regexp_full_match(first_value, '(?i)((grand )?totals?|sum|summe|gesamt):?') AS is_total,
        first_value IS NOT NULL AND list_has_all({{ header_list }}, candidate) AS is_header
    FROM first_values
)
SELECT
    count(*) FILTER (first_value IS NULL),
    CASE WHEN count(*) FILTER (is_total) <= {{ MAX_TOTAL_ROWS }}
        THEN min(first_value) FILTER (is_total)
    END,
    coalesce(list(DISTINCT candidate) FILTER (is_header), [])
FROM flagged
WHERE first_value IS NULL OR is_total OR is_header

-- name: find_malformed_row() -> (message)
-- Describe the first row that read_csv recorded as malformed, ignoring lines of white space.
SELECT 'CSV Error on Line: ' || line || chr(10) || error_message
FROM _sqlml_bad_rows
WHERE regexp_matches(csv_line, '\S')
ORDER BY line
LIMIT 1

-- name: find_sum_row(raw_query, names, label) -> (is_sum_row)
-- Return a row if exactly one row starts with `label` and has the sum of a column's other rows.
WITH unpivoted AS (
    SELECT
        {{ get_first_value(names) }} = {{ literal(label) }} AS is_total,
        unnest(range({{ names | length }})) AS column_index,
        unnest({{ list_trimmed_values(names) }}) AS value
    FROM ({{ raw_query }}) AS raw
),
numbers AS (
    SELECT
        is_total, column_index, decimal_mark,
        TRY_CAST(
            replace(regexp_replace(value, '[^-0-9' || decimal_mark || ']', '', 'g'), ',', '.')
            AS DOUBLE
        ) AS number
    FROM unpivoted, (VALUES ('.'), (',')) AS marks (decimal_mark)
)
SELECT true
FROM numbers
GROUP BY column_index, decimal_mark
HAVING count(*) FILTER (is_total) = 1
    AND count(*) FILTER (NOT is_total AND number <> 0) >= 2
    AND abs(sum(number) FILTER (is_total) / sum(number) FILTER (NOT is_total) - 1)
        < {{ SUM_RELATIVE_TOLERANCE }}
LIMIT 1

-- name: count_formula_escapes(raw_query, formatting) -> (escaped_count, unescaped_count)
-- Count the values that match the formula pattern, with and without a leading apostrophe.
SELECT count(*) FILTER (starts_with(value, '''')), count(*) FILTER (NOT starts_with(value, ''''))
FROM (SELECT unnest([*COLUMNS(*)]) AS value FROM ({{ raw_query }}))
WHERE {{ is_formula('value', formatting) }}

-- name: read_json(files, types=none) -> (...)
{#
    Infer the types from every record, unless `types` is given. The date formats match nothing,
    because DuckDB would read 01-02-03 as the year 1. Stage 2 converts dates, as it does for CSV.
#}
SELECT * FROM read_json(
    {{ files }},
    {% if types %}
    columns = {{ declare_columns(types) }},
    {% endif %}
    sample_size = -1,
    maximum_sample_files = -1,
    map_inference_threshold = -1,
    field_appearance_threshold = 0,
    dateformat = 'never %Y',
    timestampformat = 'never %Y',
    hive_partitioning = false
)

-- name: find_json_overflow(files) -> (number)
-- Find a number, at any depth, that is too large for a double. DuckDB would read it as infinity.
{% set LARGE_NUMBER = '-?[0-9.]+[eE][+]?[0-9]{3,}' %}
SELECT number
FROM (
    SELECT unnest(regexp_extract_all(
        regexp_replace(json, '"{{ JSON_STRING_CONTENT }}"', '', 'g'), '{{ LARGE_NUMBER }}'
    )) AS number
    FROM read_json_objects({{ files }}, hive_partitioning = false)
    WHERE regexp_matches(json, '{{ LARGE_NUMBER }}')
)
WHERE NOT coalesce(isfinite(TRY_CAST(number AS DOUBLE)), false)
LIMIT 1

-- name: find_rounded_json_numbers(files, keys) -> (key, number)
-- For each of `keys`, find a number that a double would round. Prefer an integer.
{% from 'loading/conversions.sql' import is_exact_number %}
WITH members AS (
    SELECT unnest(regexp_extract_all(
        json,
        '"({{ JSON_STRING_CONTENT }})"\s*:\s*'
            || '(-?[\d.]{{ '{%d,}' % MIN_INEXACT_DIGITS }}(?:[eE][-+]?\d+)?)'
    )) AS member
    FROM read_json_objects({{ files }}, hive_partitioning = false)
    WHERE regexp_matches(json, '[\d.]{{ '{%d}' % MIN_INEXACT_DIGITS }}')
),
long_numbers AS (
    SELECT
        regexp_extract(member, '^(.*")', 1) AS key,
        regexp_extract(member, '[^:\s]+$') AS number
    FROM members
),
rounded AS (
    SELECT TRY(key ->> '$') AS key, number
    FROM long_numbers
    WHERE NOT {{ is_exact_number('number', 'DOUBLE') | indent }}
)
SELECT key, arg_max(number, regexp_full_match(number, '-?\d+'))
FROM rounded
WHERE key IN ({% for key in keys %}{{ literal(key) }}, {% endfor %})
GROUP BY key

-- name: unquote_json_values(raw_query, names) -> (...)
{# Convert the columns `names` from JSON to text, which unquotes JSON strings. #}
SELECT *
{% if names %}
REPLACE ({% for name in names %}raw.{{ quote(name) }} ->> '$' AS {{ quote(name) }}, {% endfor %})
{% endif %}
FROM ({{ raw_query }}) AS raw

-- name: read_parquet(files) -> (...)
SELECT * FROM read_parquet({{ files }}, hive_partitioning = false)

-- name: rename_columns(raw_query, new_names) -> (...)
SELECT
    {% for old_name, new_name in new_names.items() %}
    raw.{{ quote(old_name) }} AS {{ quote(new_name) }},
    {% endfor %}
FROM ({{ raw_query }}) AS raw
