-- Stratified, grouped k-fold cross-validation: the assignment of rows to folds.
--
-- A group is the rows with equal inputs, or with an equal key. A group stays in one fold, so that
-- no test row has a duplicate among the training rows. Groups are shuffled by a seeded hash, sorted
-- by label, and assigned round-robin:
--     fold = 1 + (rank of the group - 1) mod fold_count
--
-- Steps:
-- 1. number_labeled_rows
-- 2. assign_folds
-- 3. check_fold_count
-- 4. select_fold_rows, for the training rows and the test rows of each fold
{% from 'common/holdout.sql' import MIN_DISTINCT_INPUTS %}

{# Above MAX_MEAN_GROUP_SIZE rows per group, equal inputs are not treated as duplicates. #}
{% set MAX_MEAN_GROUP_SIZE = 10.0 %}

{# Render `columns` as sort keys that have the same order on every engine. #}
{% macro list_sort_keys(columns) -%}
{% for column in columns %}
{{ quote(column.name) if column.is_number else as_text(quote(column.name)) }}
{{- ', ' if not loop.last }}
{%- endfor %}
{%- endmacro %}

-- name: number_labeled_rows(source, columns, target) -> (..., _sqlml_row)
-- Number the rows of `source` whose `target` is not NULL.
SELECT {{ columns | map('quote') | join(', ') }}, row_number() OVER () AS _sqlml_row
FROM {{ source }} AS source
WHERE {{ quote(target.name) }} IS NOT NULL

-- name: assign_folds(labeled_rows, group_columns, target, fold_count, seed, has_key,
--     is_stratified, has_only_categories) -> (_sqlml_row, _sqlml_fold)
-- Assign the rows to folds.
-- Groups are numbered by value, so the folds depend on neither the engine nor the row order.
{% set group_key = list_sort_keys(group_columns) %}
{% set label = list_sort_keys([target]) %}
{% set seeded_unit %}CAST(unit_id AS TEXT) || ':{{ seed }}'{% endset %}
WITH grouped_rows AS MATERIALIZED (
    SELECT
        _sqlml_row,
        row_number() OVER (ORDER BY {{ group_key }}, {{ label }}) AS row_rank,
        dense_rank() OVER (ORDER BY {{ group_key }}) AS group_id,
        {% if is_stratified %}
        {{ label }} AS label,
        first_value({{ label }}) OVER (
            PARTITION BY {{ group_key }} ORDER BY {{ label }}
        ) AS group_label
        {% else %}
        0 AS label, 0 AS group_label
        {% endif %}
    FROM {{ labeled_rows }}
),

-- If the inputs have low cardinality, set ignores_groups to assign rows to folds individually.
strategy AS (
    SELECT {{ literal(not has_key) }} AND (
        max(group_id) < {{ fold_count }}
        {% if has_only_categories %}
        OR max(group_id) <= count(*) / {{ MAX_MEAN_GROUP_SIZE }}
        {% else %}
        OR max(group_id) < least({{ MIN_DISTINCT_INPUTS }}, count(*) / {{ MAX_MEAN_GROUP_SIZE }})
        {% endif %}
    ) AS ignores_groups
    FROM grouped_rows
),

units AS (
    SELECT
        _sqlml_row,
        CASE WHEN ignores_groups THEN row_rank ELSE group_id END AS unit_id,
        CASE WHEN ignores_groups THEN label ELSE group_label END AS label
    FROM grouped_rows, strategy
)

SELECT
    _sqlml_row,
    1 + (dense_rank() OVER (ORDER BY label, {{ hash32(seeded_unit) }}, unit_id) - 1)
        % {{ fold_count }} AS _sqlml_fold
FROM units

-- name: check_fold_count(fold_assignments, fold_count, has_key, source_name) -> (message)
-- Check that each of the `fold_count` folds is nonempty.
SELECT '{{ fold_count }} folds need as many {{ 'keys' if has_key else 'rows' }} with a target, and '
    || {{ literal(source_name) }} || ' has ' || count(DISTINCT _sqlml_fold) || '.'
FROM {{ fold_assignments }}
HAVING count(DISTINCT _sqlml_fold) < {{ fold_count }}

-- name: select_fold_rows(labeled_rows, fold_assignments, columns, fold, is_test) -> (...)
-- Select the {{ 'test' if is_test else 'training' }} rows of fold {{ fold }}.
SELECT {{ columns | map('quote') | join(', ') }}
FROM {{ labeled_rows }}
WHERE _sqlml_row IN (
    SELECT _sqlml_row
    FROM {{ fold_assignments }}
    WHERE _sqlml_fold {{ '=' if is_test else '<>' }} {{ fold }}
)
