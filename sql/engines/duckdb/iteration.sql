-- An iteration as one recursive CTE. sqlml/plans/iteration.py describes iterations.
--
-- A recursion carries a single relation, so each table's rows are packed into a struct column that
-- has the table's name. For the tables `centers` and `progress`, a round returns:
--     is_final  centers               progress
--     false     {'id': 1, 'x': 0.5}   NULL
--     false     {'id': 2, 'x': 1.5}   NULL
--     false     NULL                  {'round': 3}
-- The next round reads the rows that are not final. The statement returns the final rows.
--
-- DuckDB copies every field of a NULL struct, but not of a NULL list. So unless a table is in
-- `large_tables`, each of its structs is wrapped in a list, which the large tables' rows omit.

{% macro pack_row(row, table, large_tables) -%}
{{ row if table in large_tables else '[%s]' % row }} AS {{ table }}
{%- endmacro %}

{% macro unpack_row(table, large_tables) -%}
unnest({{ table }}{{ ', max_depth := 2' if table not in large_tables }})
{%- endmacro %}

{% macro pack_state(state, condition, large_tables) -%}
SELECT
    *,
    {% if condition %}
    {# Use count(*) = 0, because NOT EXISTS is incorrect here if `condition` is a UNION ALL. #}
    (SELECT count(*) = 0 FROM (
        {{ condition | indent(8) }}
    )) AS is_final
    {% else %}
    true AS is_final
    {% endif %}
FROM (
    {% for table in state %}
    {% if not loop.first %}
    UNION ALL BY NAME
    {% endif %}
    SELECT {{ pack_row(table, table, large_tables) }} FROM {{ table }}
    {% endfor %}
)
{%- endmacro %}

-- name: run_iteration(rounds, iteration, body, state, outputs, large_tables) -> (...)
{{ iteration.condition.partition('\n')[0] }}
WITH RECURSIVE {{ rounds }} AS (
    SELECT is_final, {{ (state + outputs) | join(', ') }}
    FROM (
        {{ pack_state(state, iteration.condition, large_tables) | indent(8) }}
        {% for table in outputs %}
        UNION ALL BY NAME
        SELECT {{ pack_row(table, table, large_tables) }} FROM {{ table }} WHERE false
        {% endfor %}
    )
    UNION ALL (
        WITH
        {% for table in state %}
        {{ table }} AS MATERIALIZED (
            SELECT {{ unpack_row(table, large_tables) }} FROM {{ rounds }}
            WHERE NOT is_final AND {{ table }} IS NOT NULL
        ){{ ',' if not loop.last }}
        {% endfor %}
        {# A WITH clause cannot define a CTE name twice, so each table update opens a nested
           WITH. #}
        {% for item in body %}
        {% set is_output = item.operation == 'append' and item.table in outputs %}
        {{ ',' if item.operation == 'create' or is_output else 'SELECT * FROM (WITH' }}
        {{ item.table }}{{ '_%d' % loop.index if is_output }} AS MATERIALIZED (
            {% if item.operation == 'append' %}
            SELECT * FROM {{ item.table }} {{ 'WHERE false ' if is_output }}UNION ALL
            {% endif %}
            {{ item.select | indent(12) }}
        )
        {% endfor %}
        SELECT is_final, {{ (state + outputs) | join(', ') }}
        FROM (
            {% set condition = none if iteration.once else iteration.condition %}
            {{ pack_state(state, condition, large_tables) | indent(12) }}
            {% for item in body %}
            {% if item.operation == 'append' and item.table in outputs %}
            UNION ALL BY NAME
            SELECT true AS is_final, {{ pack_row('output_row', item.table, large_tables) }}
            FROM {{ item.table }}_{{ loop.index }} AS output_row
            {% endif %}
            {% endfor %}
        )
        WHERE EXISTS (SELECT 1 FROM {{ rounds }} WHERE NOT is_final)
        {% for item in body if item.operation != 'create' %}
        {{- ')' if not (item.operation == 'append' and item.table in outputs) -}}
        {% endfor %}

    )
)
SELECT * FROM {{ rounds }} WHERE is_final

-- name: unpack_table(rounds, table, large_tables) -> (...)
-- Unpack the iteration's result.
SELECT {{ unpack_row(table, large_tables) }} FROM {{ rounds }} WHERE {{ table }} IS NOT NULL
