-- The privileges on the schema, and on sqlml's objects in it, equal the owner's plus those that
-- sqlml._grants implies. No other code issues GRANT or REVOKE.
{% from 'registry/macros.sql' import render_text_array %}
{% set SCHEMA_OID = "CAST('sqlml' AS regnamespace)" %}

-- name: create_list_privilege_differences(views, routines, caller_routines)
-- List each object and grantee whose privileges differ from expected_privilege, which may be NULL.
CREATE OR REPLACE FUNCTION sqlml._list_privilege_differences()
RETURNS TABLE (target TEXT, table_oid OID, model TEXT, grantee TEXT, expected_privilege TEXT)
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
#variable_conflict use_column
DECLARE
    public_views name[] := {{ render_text_array(views) | indent }};
    shared_routines name[] := {{ render_text_array(routines) | indent }};
    caller_routines name[] := {{ render_text_array(caller_routines) | indent }};
    models_owner OID := (
        SELECT relowner FROM pg_class WHERE oid = CAST('sqlml._models' AS regclass)
    );
BEGIN
    RETURN QUERY
    WITH grants AS MATERIALIZED (
        SELECT model, pg_roles.oid AS grantee, inspects
        FROM sqlml._grants JOIN pg_roles ON rolname = role
    ),

    -- Exclude user objects by name, and scratch tables by relpersistence (they are unlogged).
    objects (kind, oid, name, owner, acl) AS MATERIALIZED (
        SELECT 'SCHEMA', oid, nspname, nspowner, nspacl
        FROM pg_namespace WHERE oid = {{ SCHEMA_OID }}
        UNION ALL
        SELECT 'TABLE', oid, relname, relowner, relacl
        FROM pg_class
        WHERE relnamespace = {{ SCHEMA_OID }}
            AND relkind IN ('r', 'v', 'S') AND relpersistence = 'p'
            AND (relname ~ '^(_|alembic_)' OR relname = ANY (public_views))
        UNION ALL
        SELECT 'ROUTINE', oid, proname, proowner, coalesce(proacl, acldefault('f', proowner))
        FROM pg_proc
        WHERE pronamespace = {{ SCHEMA_OID }} AND (
            starts_with(proname, '_')
            OR proname = ANY (shared_routines)
            OR proname IN (SELECT routine FROM sqlml._routines)
        )
    ),

    expected (kind, oid, grantee, privilege) AS (
        SELECT kind, oid, grantee, 'USAGE' FROM objects, grants WHERE kind = 'SCHEMA'
        UNION
        SELECT kind, oid, grantee, 'SELECT'
        FROM objects, grants
        WHERE kind = 'TABLE' AND name = ANY (public_views) AND inspects
        UNION
        SELECT kind, oid, grantee, 'EXECUTE'
        FROM objects, grants
        WHERE kind = 'ROUTINE' AND name = ANY (caller_routines)
        UNION
        SELECT kind, oid, grantee, 'EXECUTE'
        FROM objects
        JOIN sqlml._routines ON kind = 'ROUTINE' AND routine = name
        JOIN grants USING (model)
        WHERE inspects OR NOT needs_inspect
    ),

    -- Map grant options, non-owner grantors and column privileges to 'other', which is revoked.
    actual (kind, oid, grantee, privilege) AS (
        SELECT
            kind, oid, grantee,
            CASE WHEN grantor = owner AND NOT is_grantable THEN privilege_type ELSE 'other' END
        FROM objects, aclexplode(acl)
        UNION
        SELECT kind, oid, grantee, 'other'
        FROM objects
        JOIN pg_attribute ON kind = 'TABLE' AND attrelid = oid AND NOT attisdropped
        CROSS JOIN aclexplode(attacl)
        WHERE attacl IS NOT NULL
    ),

    differing AS (
        SELECT DISTINCT kind, oid, grantee
        FROM expected NATURAL FULL JOIN actual
        WHERE expected.oid IS NULL OR actual.oid IS NULL
    )

    SELECT
        kind || ' ' || CASE kind
            WHEN 'SCHEMA' THEN 'sqlml'
            WHEN 'TABLE' THEN CAST(CAST(oid AS regclass) AS TEXT)
            ELSE CAST(CAST(oid AS regprocedure) AS TEXT)
        END,
        CASE kind WHEN 'TABLE' THEN oid END,
        coalesce(
            (SELECT min(model) FROM sqlml._routines WHERE kind = 'ROUTINE' AND routine = name),
            (SELECT max(model) FROM sqlml._models WHERE starts_with(name, '_' || model || '__'))
        ),
        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(grantee)) END,
        privilege
    FROM differing
    JOIN objects USING (kind, oid)
    LEFT JOIN expected USING (kind, oid, grantee)
    WHERE grantee NOT IN (owner, models_owner) AND pg_has_role(owner, 'USAGE');
END
$$

-- name: create_update_grantees()
-- Update the grants of renamed roles, and delete those of dropped roles.
-- A role without USAGE on the schema is a new role that reuses a grantee's name.
CREATE OR REPLACE PROCEDURE sqlml._update_grantees()
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    schema_users OID[] := ARRAY(
        SELECT grantee FROM pg_namespace, aclexplode(nspacl) WHERE oid = {{ SCHEMA_OID }}
    );
BEGIN
    -- After pg_restore, role_oid can identify another role, so require an existing EXECUTE grant.
    UPDATE sqlml._grants AS grants
    SET role = rolname
    FROM pg_roles
    WHERE pg_roles.oid = role_oid AND rolname <> role
        AND NOT EXISTS (SELECT FROM sqlml._grants WHERE model = grants.model AND role = rolname)
        AND role_oid IN (
            SELECT grantee FROM pg_proc, aclexplode(proacl)
            WHERE pronamespace = {{ SCHEMA_OID }} AND proname = CAST(model || '_predict' AS name)
        );

    -- A row whose role_oid is NULL is a pending grant, and is kept if its role exists.
    DELETE FROM sqlml._grants
    WHERE role NOT IN (SELECT rolname FROM pg_roles WHERE oid = ANY (schema_users))
        AND (role_oid IS NOT NULL OR role NOT IN (SELECT rolname FROM pg_roles));

    UPDATE sqlml._grants SET role_oid = pg_roles.oid
    FROM pg_roles
    WHERE rolname = role AND role_oid IS DISTINCT FROM pg_roles.oid;
END
$$

-- name: create_sync_privileges()
-- Grant and revoke until the actual privileges equal the expected ones.
-- only_model limits the changes to one locked model, because a snapshot can omit newer grants.
CREATE OR REPLACE PROCEDURE sqlml._sync_privileges(only_model TEXT DEFAULT NULL)
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    difference RECORD;
    column_grant RECORD;
BEGIN
    IF only_model IS NULL THEN
        CALL sqlml._update_grantees();
        IF NOT EXISTS (SELECT FROM sqlml._list_privilege_differences()) THEN
            RETURN;
        END IF;
        -- Serialize the sessions, because concurrent updates of one catalog row fail.
        PERFORM pg_advisory_xact_lock(hashtext('sqlml privileges'), 0);
    END IF;
    FOR difference IN
        SELECT * FROM sqlml._list_privilege_differences()
        WHERE only_model IS NULL OR model = only_model
    LOOP
        -- Skip a model whose advisory lock another session holds: it may be replacing functions.
        CONTINUE WHEN NOT
            {{ render_engine_template('try_lock_model', model='difference.model') | indent(12) }};
        -- Only the grantor can revoke a column privilege. To remove it, give the grantor the grant
        -- option on the column, and then revoke the option with CASCADE.
        FOR column_grant IN
            SELECT DISTINCT attname, CAST(grantor AS regrole) AS grantor
            FROM pg_class JOIN pg_attribute ON attrelid = oid, aclexplode(attacl)
            WHERE oid = difference.table_oid AND grantor <> relowner AND NOT attisdropped
        LOOP
            EXECUTE format(
                'GRANT ALL (%1$I) ON %2$s TO %3$s WITH GRANT OPTION; '
                    || 'REVOKE ALL (%1$I) ON %2$s FROM %3$s CASCADE',
                column_grant.attname, difference.target, column_grant.grantor
            );
        END LOOP;
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', difference.target, difference.grantee);
        CONTINUE WHEN difference.expected_privilege IS NULL;
        EXECUTE format(
            'GRANT %s ON %s TO %s',
            difference.expected_privilege, difference.target, difference.grantee
        );
    END LOOP;
END
$$

-- name: create_secure_procedure()
-- Record which routines a model has, and set the privileges on them.
CREATE OR REPLACE PROCEDURE sqlml._secure(
    model_name TEXT, routine_names TEXT[], inspect_only_names TEXT[] DEFAULT NULL
)
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    DELETE FROM sqlml._routines WHERE model = model_name;
    INSERT INTO sqlml._routines
    SELECT DISTINCT model_name, routine, coalesce(routine = ANY (inspect_only_names), false)
    FROM unnest(routine_names) AS routine;
    CALL sqlml._sync_privileges(model_name);
END
$$
