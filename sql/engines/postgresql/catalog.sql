-- Catalog queries and session statements that PostgreSQL's backend and the plan runner execute.

-- name: list_relations() -> (current_database, nspname, relname, is_table, search_order, is_local)
-- List the tables and views that a source can name.
SELECT
    current_database(),
    nspname,
    relname,
    relkind IN ('r', 'p', 'm') AS is_table,
    array_position(current_schemas(true), nspname) AS search_order,
    true AS is_local
FROM pg_catalog.pg_class
JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind IN ('r', 'p', 'm', 'v', 'f') AND nspname NOT IN ('pg_catalog', 'information_schema')

-- name: get_type_names(oids) -> (oid, type_name)
-- Return a name for each type in `oids`, without modifiers and independent of the search path.
SELECT
    pg_type.oid,
    CASE
        WHEN typcategory = 'S' THEN 'TEXT'
        WHEN nspname = 'pg_catalog' THEN format_type(pg_type.oid, -1)
        ELSE format('%I.%I', nspname, typname)
    END AS type_name
FROM pg_catalog.pg_type
JOIN pg_catalog.pg_namespace ON pg_namespace.oid = typnamespace
WHERE pg_type.oid IN ({{ oids | join(', ') or 'NULL' }})

-- name: set_owner_role() -> (set_config)
-- Switch to the role that owns sqlml's tables, if the current user is a superuser or a member.
SELECT set_config('role', rolname, true)
FROM pg_catalog.pg_class
JOIN pg_catalog.pg_roles ON pg_roles.oid = relowner
WHERE pg_class.oid = to_regclass('sqlml._models')
    AND rolname <> current_user
    AND pg_has_role(relowner, 'MEMBER')

-- name: enable_connection_check()
-- Make the server cancel a statement after its client disconnects, if the platform supports it.
{% set CHECK_INTERVAL_MILLISECONDS = 500 %}
DO $$ BEGIN
    SET LOCAL client_connection_check_interval = {{ CHECK_INTERVAL_MILLISECONDS }};
EXCEPTION WHEN invalid_parameter_value THEN
END $$

-- name: list_source_relations() -> (relation, type, name)
-- List the users' tables and views that this transaction has opened.
SELECT DISTINCT relation, object.type, object.name
FROM pg_catalog.pg_locks
CROSS JOIN pg_catalog.pg_identify_object(CAST('pg_class' AS regclass), relation, 0) AS object
WHERE locktype = 'relation' AND pid = pg_backend_pid() AND object.type IN ('table', 'view')
    AND object.schema <> 'pg_catalog' AND object.identity !~ '^sqlml[.]("?_|alembic_)'

-- name: check_reloaded_tables() -> (message)
-- Report each table that this transaction has read, but whose rows are invisible to its snapshot.
-- pg_class is read from the snapshot, whereas the catalog functions read the current state.
SELECT format(
    'The table %s was truncated, replaced or attached after the job began. Run it again.',
    CAST(relation AS regclass)
)
FROM (
    {{ render_engine_template('list_source_relations') | indent }}
) AS opened
CROSS JOIN coalesce(pg_partition_root(relation) <> relation, false) AS is_partition
LEFT JOIN pg_catalog.pg_class ON pg_class.oid = relation
WHERE CASE
    WHEN pg_class.oid IS NULL THEN opened.type = 'table' AND NOT is_partition
    ELSE relfilenode <> pg_relation_filenode(relation)
        OR relispartition <> is_partition
        OR quote_ident(relname) <> opened.name
END

-- name: list_key_columns(table) -> (row)
-- List the columns that form a single-column primary key, unique key or foreign key.
-- Identity columns are also listed.
SELECT attname
FROM pg_catalog.pg_attribute
WHERE attrelid = CAST({{ literal(quote(*table.path)) }} AS regclass)
    AND (
        attidentity <> ''
        OR EXISTS (
            SELECT 1 FROM pg_catalog.pg_constraint
            WHERE conrelid = attrelid AND contype IN ('p', 'u', 'f') AND conkey = ARRAY[attnum]
        )
    )
