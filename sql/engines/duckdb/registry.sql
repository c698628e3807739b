-- DuckDB's implementation of the registry's catalog queries and predicates.

-- name: list_schema_tables() -> (table_name, is_versioned)
-- List the tables in the sqlml schema, and whether each has a version_id column.
-- An empty schema returns one row of NULLs, and a missing schema returns no rows.
SELECT table_name, bool_or(column_name = 'version_id') AS is_versioned
FROM duckdb_schemas() AS schemas
LEFT JOIN duckdb_tables() AS tables USING (database_name, schema_name)
LEFT JOIN duckdb_columns() AS columns USING (database_name, schema_name, table_name)
WHERE database_name = current_database() AND schema_name = 'sqlml'
GROUP BY table_name

-- name: may_inspect_model(model) -> expression
{# DuckDB has no roles, so every session may inspect every {{ model }}. #}
true

-- name: try_lock_model(model) -> expression
{# The caller already holds the in-process lock of {{ model }}. #}
true

-- name: is_run_killed() -> expression
{# A row of `runs` counts as killed if its model has a later run, or if the session is read-only:
   a read-only session excludes concurrent writers. #}
(
    lower(current_setting('access_mode')) = 'read_only'
    OR EXISTS (
        SELECT 1 FROM sqlml._runs AS later
        WHERE later.model = runs.model AND later.run_id > runs.run_id
    )
)

-- name: list_view_dependents(views) -> (description)
-- List the user views that depend on sqlml views.
-- DuckDB does not track view dependencies, so search each view definition for the names in `views`.
{% set reference_pattern %}(?i)\bsqlml"?\."?({{ views | join('|') }})\b{% endset %}
SELECT 'view ' || schema_name || '.' || view_name AS description
FROM duckdb_views()
WHERE NOT internal
    AND NOT (schema_name = 'sqlml' AND view_name IN ('{{ views | join("', '") }}'))
    AND {{ regexp_matches("regexp_replace(sql, '^.*? AS ', '')", reference_pattern) }}
ORDER BY 1

-- name: uninstall_schema(objects, tables)
{{ render('registry/drop_schema_objects', objects=objects, tables=tables) }}
