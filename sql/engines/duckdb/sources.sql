-- The session state that can change a source's rows on DuckDB.
--
-- A version records that state in sqlml._source_settings, and a retraining compares its own:
--     kind            value                                 if it differs
--     setting         the setting's value                   the recorded value applies
--     variable        its SHA-256, or '' if it is not set   the retraining fails
--     table, macro    '' unless the object is temporary     the retraining fails
-- A temporary object takes precedence over a persistent one of the same name, even inside a view.

{#
Define the CTEs session_state(kind, name, value, is_shadowing) and dependencies(kind, name).
`dependencies` lists the settings, variables, tables and macros that the sources of `version_id`
reference, directly or through views and macros.
#}
{% macro define_dependencies(version_id, has_code) -%}
WITH RECURSIVE objects (kind, name, is_temporary, code) AS MATERIALIZED (
    SELECT 'table', lower(table_name), temporary, NULL
    FROM duckdb_tables WHERE schema_name <> 'sqlml'
    {% if has_code %}
    UNION ALL
    SELECT 'table', lower(view_name), temporary, lower(sql)
    FROM duckdb_views WHERE schema_name <> 'sqlml'
    UNION ALL
    -- Include the built-in functions, because a temporary macro can shadow them too.
    SELECT DISTINCT
        'macro', lower(function_name), database_name = 'temp',
        CASE WHEN NOT internal THEN lower(macro_definition) END
    FROM duckdb_functions() WHERE schema_name <> 'sqlml'
    {% endif %}
),

-- Only TimeZone and schema are recorded: each transaction resets the other relevant settings.
session_state (kind, name, value, is_shadowing) AS (
    SELECT 'setting', 'TimeZone', current_setting('TimeZone'), false
    UNION ALL
    SELECT 'setting', 'schema', current_setting('schema'), false
    UNION ALL
    SELECT 'variable', lower(name), sha256(value), false FROM duckdb_variables()
    UNION ALL
    SELECT
        kind, name,
        coalesce(
            max(CASE kind WHEN 'macro' THEN sha256(code) ELSE 'temporary' END)
                FILTER (WHERE is_temporary),
            ''
        ),
        bool_or(is_temporary) AND bool_or(NOT is_temporary)
    FROM objects
    GROUP BY kind, name
),

referenced (kind, name, code) AS (
    SELECT CAST(NULL AS TEXT), CAST(NULL AS TEXT), lower(concat_ws(' ', source, validate_on))
    FROM sqlml._versions JOIN sqlml._definitions USING (model, definition)
    WHERE version_id = {{ version_id }}
    UNION
    SELECT objects.kind, objects.name, objects.code
    FROM referenced JOIN objects ON contains(referenced.code, replace(objects.name, '"', '""'))
    WHERE regexp_matches(
        referenced.code,
        '(^|\W)' || regexp_escape(replace(objects.name, '"', '""'))
            || CASE objects.kind WHEN 'macro' THEN '"?\s*\(' ELSE '(\W|$)' END
    )
),

{% set literal_call = literal("getvariable\\s*\\(\\s*'([^']+)'\\s*\\)") %}
dependencies (kind, name) AS (
    SELECT kind, name FROM referenced WHERE kind IS NOT NULL
    UNION
    SELECT kind, name FROM session_state WHERE kind = 'setting'
    {% if has_code %}
    UNION
    SELECT 'variable', unnest(regexp_extract_all(code, {{ literal_call }}, 1)) FROM referenced
    UNION
    -- A $name parameter in the source query reads the session variable of the same name.
    SELECT 'variable', unnest(regexp_extract_all(code, '\$([a-z_]\w*)', 1)) FROM referenced
    UNION
    -- If a source computes a variable name at run time, treat every variable as a dependency.
    SELECT session_state.kind, session_state.name
    FROM session_state, referenced
    WHERE session_state.kind = 'variable' AND regexp_matches(
        regexp_replace(code, {{ literal_call }}, '', 'g'), 'getvariable|duckdb_variables'
    )
    {% endif %}
)
{%- endmacro %}

-- name: find_source_with_code(version_id) -> (row)
-- Return a row unless every source of the version is a table, which reads no macro or variable.
-- If no row is returned, the caller skips the slow scan of duckdb_functions().
SELECT 1
FROM sqlml._versions JOIN sqlml._definitions USING (model, definition)
WHERE version_id = {{ version_id }} AND (
    NOT regexp_full_match(concat_ws('.', source, validate_on), '"\w+"([.]"\w+")*')
    OR regexp_extract_all(lower(concat(source, validate_on)), '\w+')
        && (SELECT list(lower(view_name)) FROM duckdb_views)
)

-- name: record_source_settings(version_id, has_code)
-- Record the session state that the new version's sources depend on.
INSERT INTO sqlml._source_settings (model, run_id, kind, name, value)
{{ define_dependencies(version_id, has_code) }}

SELECT model, version_id, kind, name, coalesce(value, '')
FROM dependencies
LEFT JOIN session_state USING (kind, name)
JOIN sqlml._versions ON version_id = {{ version_id }}

-- name: list_changed_source_settings(version_id, has_code)
--     -> (kind, name, recorded_value, session_value)
-- List the session state that differs from a version's record.
-- recorded_value is NULL for a dependency that was not recorded at training time.
{{ define_dependencies(version_id, has_code) }},

recorded AS (SELECT kind, name, value FROM sqlml._source_settings WHERE run_id = {{ version_id }})

SELECT kind, name, recorded.value AS recorded_value, session_state.value AS session_value
FROM dependencies
FULL JOIN recorded USING (kind, name)
LEFT JOIN session_state USING (kind, name)
WHERE CASE
    WHEN kind = 'variable' THEN coalesce(recorded.value, '') <> coalesce(session_state.value, '')
    WHEN recorded.value IS NULL THEN is_shadowing
    ELSE recorded.value <> session_state.value
END
ORDER BY kind, name
