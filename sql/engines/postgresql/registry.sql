-- PostgreSQL's implementation of the registry's catalog queries and predicates.

{# A run takes its advisory lock after its row commits, so allow RUN_LOCK_GRACE_PERIOD for it. #}
{% set RUN_LOCK_GRACE_PERIOD = "INTERVAL '5 seconds'" %}

-- name: list_schema_tables() -> (table_name, is_versioned)
-- List the tables in the sqlml schema, and whether each has a version_id column.
-- An empty schema returns one row with a NULL table_name, and a missing schema returns no rows.
SELECT relname AS table_name, attname IS NOT NULL AS is_versioned
FROM pg_catalog.pg_namespace
LEFT JOIN pg_catalog.pg_class ON relnamespace = pg_namespace.oid AND relkind = 'r'
LEFT JOIN pg_catalog.pg_attribute ON attrelid = pg_class.oid AND attname = 'version_id'
WHERE nspname = 'sqlml'

-- name: is_owner_session() -> (is_owner)
-- Test whether this session has no more privileges than the models' owner.
SELECT pg_get_userbyid(relowner) = ALL (ARRAY[current_user, session_user]) AS is_owner
FROM pg_catalog.pg_class
WHERE oid = to_regclass('sqlml._models')

-- name: may_inspect_model(model) -> expression
(
    has_table_privilege(CAST('sqlml._versions' AS regclass), 'SELECT')
    OR {{ model }} IN (
        SELECT model FROM sqlml._grants JOIN pg_catalog.pg_roles ON rolname = role
        WHERE inspects AND pg_has_role(pg_roles.oid, 'USAGE')
    )
)

-- name: try_lock_model(model) -> expression
{# Try to acquire the advisory lock of `model` without blocking, and return true on success. #}
(
    SELECT pg_catalog.pg_try_advisory_xact_lock(
        pg_catalog.hashtext('sqlml model'), pg_catalog.hashtext({{ model }})
    )
)

-- name: is_run_killed() -> expression
{# A row of `runs` counts as killed if no session holds the advisory lock on its run_id, and
   either RUN_LOCK_GRACE_PERIOD has elapsed or its model has a later run. #}
NOT EXISTS (
    SELECT FROM pg_catalog.pg_locks
    WHERE locktype = 'advisory'
        AND classid = CAST(hashtext('sqlml run') AS oid) AND objid = CAST(runs.run_id AS oid)
        AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())
) AND (
    runs.started_at < clock_timestamp() - {{ RUN_LOCK_GRACE_PERIOD }}
    OR EXISTS (
        SELECT FROM sqlml._runs AS later
        WHERE later.model = runs.model AND later.run_id > runs.run_id
    )
)

-- name: store_procedure(model, definition_number, job, parameters, settings, body)
{# Store `body` for sqlml._call_procedure. The procedure never commits, so SET clauses are valid. #}
INSERT INTO sqlml._procedures
VALUES ('{{ model }}', {{ definition_number }}, '{{ job }}', {% filter dollar_quote %}

({{ parameters }})
LANGUAGE plpgsql
{% for setting, value in settings.items() %}
SET {{ setting }} = {{ value }}
{% endfor %}
AS {% filter dollar_quote %}

#variable_conflict use_column
DECLARE
    _sqlml_message TEXT;
    {% if job == 'train' %}
    _sqlml_deadline TIMESTAMPTZ := sqlml._apply_limits('{{ model }}');
    {% else %}
    _sqlml_deadline TIMESTAMPTZ;
    {% endif %}
BEGIN
    {{ body | indent }}
END
{% endfilter %}

{% endfilter %})
ON CONFLICT (model, definition, job) DO UPDATE SET code = excluded.code
WHERE _procedures.code <> excluded.code

-- name: list_view_dependents(views) -> (description)
-- List the users' objects that depend on sqlml's views.
WITH sqlml_views AS (
    SELECT oid FROM pg_catalog.pg_class
    WHERE relnamespace = CAST('sqlml' AS regnamespace) AND relname IN ('{{ views | join("', '") }}')
)

SELECT DISTINCT
    regexp_replace(pg_describe_object(classid, objid, 0), '^rule _RETURN on ', '') AS description
FROM pg_catalog.pg_depend
WHERE deptype = 'n'
    AND refclassid = CAST('pg_class' AS regclass) AND refobjid IN (SELECT oid FROM sqlml_views)
    AND objid NOT IN (
        SELECT oid FROM pg_catalog.pg_rewrite WHERE ev_class IN (SELECT oid FROM sqlml_views)
    )
ORDER BY 1

-- name: uninstall_schema(objects, tables)
{{ render('registry/drop_schema_objects', objects=objects, tables=tables) }}

DO $$
DECLARE
    stemmer TEXT;
BEGIN
    FOR stemmer IN
        SELECT dictname FROM pg_catalog.pg_ts_dict
        WHERE dictnamespace = CAST('sqlml' AS regnamespace) AND starts_with(dictname, '_stem_')
    LOOP
        EXECUTE format('DROP TEXT SEARCH DICTIONARY sqlml.%I', stemmer);
    END LOOP;
END
$$
