{#
    Macros that write to an existing table, for sqlml.predict_table and `sqlml load`.
    They are not stored routines, because `sqlml load` must work without the sqlml schema.
#}

{# List the dependent objects and properties that recreating `table` would lose or change. #}
{% macro select_dependent_objects(table) %}
WITH target AS (
    SELECT pg_class.*, nspname
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE pg_class.oid = {{ table }}
),
current_privileges AS (
    SELECT (aclexplode(coalesce(relacl, acldefault('r', relowner)))).* FROM target
),
default_privileges AS (
    SELECT (aclexplode(coalesce(every_schema.defaclacl, acldefault('r', relowner))
        || this_schema.defaclacl)).*
    FROM target
    {% for alias, schema in [('every_schema', 0), ('this_schema', 'relnamespace')] %}
    LEFT JOIN pg_default_acl AS {{ alias }}
        ON ({{ alias }}.defaclrole, {{ alias }}.defaclobjtype) = (relowner, 'r')
        AND {{ alias }}.defaclnamespace = {{ schema }}
    {% endfor %}
),
table_columns AS (
    SELECT pg_attribute.* FROM pg_attribute JOIN target ON attrelid = target.oid
    WHERE attnum > 0 AND NOT attisdropped
)
-- pg_depend lists the indexes, constraints, defaults, triggers, policies, sequences and views.
SELECT regexp_replace(pg_describe_object(classid, objid, 0), '^rule _RETURN on ', '')
    AS dependent_object
FROM pg_depend, target
WHERE deptype <> 'i' AND (refclassid, refobjid) IN (
    (CAST('pg_class' AS regclass), target.oid), (CAST('pg_type' AS regclass), reltype)
)
UNION
SELECT description
FROM target, LATERAL (VALUES
    ('row-level security', relrowsecurity OR relforcerowsecurity),
    ('its owner', pg_get_userbyid(relowner) <> current_user),
    ('its grants',
        EXISTS (TABLE current_privileges EXCEPT TABLE default_privileges)
        OR EXISTS (TABLE default_privileges EXCEPT TABLE current_privileges)
        OR EXISTS (SELECT FROM table_columns WHERE cardinality(attacl) > 0)),
    ('NOT NULL constraints', EXISTS (SELECT FROM table_columns WHERE attnotnull)),
    ('identity or generated columns',
        EXISTS (SELECT FROM table_columns WHERE attidentity <> '' OR attgenerated <> '')),
    {% for description, catalog in [('comments', 'pg_description'), ('labels', 'pg_seclabel')] %}
    ('its {{ description }}', EXISTS (
        SELECT FROM {{ catalog }}
        WHERE classoid = CAST('pg_class' AS regclass) AND objoid = target.oid)),
    {% endfor %}
    ('its partitioning or inheritance',
        relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = target.oid)),
    ('its replica identity', relreplident <> 'd'),
    ('its subscription', EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = target.oid)),
    ('its storage settings',
        relpersistence = 'u' OR reloptions IS NOT NULL
        OR (reltablespace <> 0 AND current_setting('default_tablespace') = ''))
) AS properties (description, is_present)
WHERE is_present
UNION
SELECT 'publication ' || quote_ident(pubname)
FROM pg_publication_tables JOIN target ON (schemaname, tablename) = (nspname, relname)
ORDER BY 1
{% endmacro %}

{# Prefer a temporary staging table: it needs no CREATE privilege, and is never published. #}
{% macro choose_staging_schema(table_schema) -%}
CASE WHEN has_database_privilege(current_database(), 'TEMPORARY')
    THEN 'pg_temp' ELSE {{ table_schema }} END
{%- endmacro %}

{# Lock `table` in a mode that blocks concurrent writes and allows reads. #}
{% macro lock_table(table) -%}
LOCK TABLE {{ table }} IN SHARE ROW EXCLUSIVE MODE
{%- endmacro %}

{# List the enabled triggers and rules for `event`, as "rule a, trigger b". NULL if none exist. #}
{% macro describe_triggers(table, event) %}
{% set trigger_flag, rule_type = {'INSERT': (4, '3'), 'DELETE': (8, '4')}[event] %}
SELECT string_agg(description, ', ' ORDER BY description)
FROM (
    SELECT 'trigger ' || quote_ident(tgname) FROM pg_trigger
    WHERE tgrelid IN (SELECT {{ table }} UNION SELECT relid FROM pg_partition_tree({{ table }}))
        AND tgtype & {{ trigger_flag }} <> 0 AND tgenabled <> 'D' AND NOT tgisinternal
    UNION
    SELECT 'rule ' || quote_ident(rulename) FROM pg_rewrite
    WHERE ev_class = {{ table }} AND ev_type = '{{ rule_type }}' AND ev_enabled <> 'D'
) AS triggers (description)
{% endmacro %}

{#
    A PL/pgSQL block that advances each sequence of `table` past the inserted values, so that it
    does not generate one of them later. `columns` is an array of quoted column names, and `values`
    has the expression on `staged` for each. Run it last, because a rollback does not undo setval.
#}
{% macro advance_sequences(table, staged, columns, values) %}
DECLARE
    generator RECORD;
    next_value NUMERIC;
    last_inserted NUMERIC;
BEGIN
    FOR generator IN
        SELECT DISTINCT
            CAST(seqrelid AS REGCLASS) AS sequence, seqincrement AS step, seqmin, seqmax,
            inserted.name, inserted.value,
            has_sequence_privilege(seqrelid, 'SELECT')
                AND has_sequence_privilege(seqrelid, 'UPDATE') AS can_advance
        FROM unnest({{ columns }}, {{ values }}) AS inserted (name, value)
        JOIN pg_attribute ON quote_ident(attname) = inserted.name AND attrelid IN (
            SELECT {{ table }} UNION SELECT relid FROM pg_partition_ancestors({{ table }})
        )
        JOIN pg_type ON pg_type.oid = atttypid
        LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        -- Match a sequence that the column default passes to nextval, or that the column owns.
        JOIN pg_sequence
            ON pg_get_expr(adbin, adrelid)
                = format('nextval(%L::regclass)', CAST(seqrelid AS REGCLASS))
            OR seqrelid IN (
                SELECT objid FROM pg_depend
                WHERE classid = CAST('pg_class' AS regclass) AND refclassid = classid
                    AND (refobjid, refobjsubid) = (attrelid, attnum)
            )
        WHERE format_type(coalesce(nullif(typbasetype, 0), atttypid), NULL)
            IN ('smallint', 'integer', 'bigint', 'numeric')
        ORDER BY can_advance  -- Raise insufficient_privilege before any call of setval.
    LOOP
        EXECUTE format(
            'SELECT %1$s(%2$s) FROM %3$s WHERE %2$s BETWEEN $1 AND $2',
            CASE WHEN generator.step > 0 THEN 'max' ELSE 'min' END, generator.value, {{ staged }}
        ) INTO last_inserted USING generator.seqmin, generator.seqmax;
        next_value := NULL;
        IF has_sequence_privilege(generator.sequence, 'SELECT') THEN
            EXECUTE format(
                'SELECT last_value + CASE WHEN is_called THEN $1 ELSE 0 END FROM %s',
                generator.sequence
            ) INTO next_value USING CAST(generator.step AS NUMERIC);
        ELSIF has_sequence_privilege(generator.sequence, 'USAGE') THEN
            next_value := pg_sequence_last_value(generator.sequence)
                + CAST(generator.step AS NUMERIC);
        END IF;
        CONTINUE WHEN last_inserted IS NULL OR (next_value - last_inserted) * generator.step > 0;
        IF NOT generator.can_advance THEN
            RAISE 'The role % cannot advance the sequence % past the new value % of the column %, '
                'so a later INSERT could repeat a value. Grant SELECT and UPDATE on the sequence.',
                current_user, generator.sequence, last_inserted, generator.name
                USING ERRCODE = 'insufficient_privilege';
        END IF;
        -- Advance by a multiple of seqincrement, to preserve the offset of an interleaved sequence.
        PERFORM setval(generator.sequence, CAST(
            next_value + div(last_inserted - next_value, generator.step) * generator.step AS BIGINT
        ));
    END LOOP;
END
{%- endmacro %}

{#
    A PL/pgSQL block that replaces the rows of the locked table `old` with those of `staged`.
    1. Match the columns by name, and check that each cast is lossless.
    2. If the columns differ, recreate the table, unless dependent objects would be lost.
    3. Otherwise delete and insert the rows, verify the row count, and advance the sequences.
    4. Drop `staged`.
#}
{% macro replace_table(old, staged) %}
DECLARE
    old_table REGCLASS := {{ old }};
    staged_table REGCLASS := {{ staged }};
    -- Save the qualified name, because a dropped table's REGCLASS is formatted as its OID.
    old_name TEXT := (pg_identify_object(CAST('pg_class' AS regclass), old_table, 0)).identity;
    dependent_objects TEXT := (
        SELECT string_agg(dependent_object, ', ') FROM (
            {{ select_dependent_objects('old_table') | indent(12) }}
        ) AS described
    );
    is_referenced BOOLEAN := EXISTS (
        SELECT FROM pg_constraint WHERE confrelid = old_table AND conrelid <> old_table
    );
    delete_triggers TEXT := (
        {{ describe_triggers('old_table', 'DELETE') | indent(8) }}
    );
    insert_triggers TEXT := (
        {{ describe_triggers('old_table', 'INSERT') | indent(8) }}
    );
    pair RECORD;
    mismatch TEXT;
    dependent_table TEXT;
    cast_value TEXT;
    staged_value TEXT;
    staged_type TEXT;
    insert_columns TEXT[];
    insert_values TEXT[];
    insert_statement TEXT;
    has_old_rows BOOLEAN := false;
    staged_count BIGINT;
    inserted_count BIGINT;
    stored_count BIGINT;
BEGIN
    FOR pair IN
        WITH
        {% for side in ['old', 'staged'] %}
        {{ side }}_columns AS (
            SELECT
                attname AS name, atttypid AS type_id, format_type(atttypid, atttypmod) AS type,
                attgenerated <> '' AS is_generated, atthasdef OR attidentity <> '' AS has_default,
                row_number() OVER (ORDER BY attnum) AS position
            FROM pg_attribute WHERE attrelid = {{ side }}_table AND attnum > 0 AND NOT attisdropped
        ),
        {% endfor %}
        matched AS (
            SELECT staged_columns.*, (
                SELECT name FROM old_columns WHERE lower(name) = lower(staged_columns.name)
                ORDER BY name = staged_columns.name DESC LIMIT 1
            ) AS target_name
            FROM staged_columns
        )
        SELECT
            matched.name, matched.type, matched.type_id,
            target.name AS target_name, target.type AS target_type,
            target.type_id AS target_type_id, target.is_generated, target.has_default,
            (matched.name, matched.type, matched.position)
                IS NOT DISTINCT FROM (target.name, target.type, target.position) AS is_identical
        FROM matched FULL JOIN old_columns AS target ON target.name = matched.target_name
        ORDER BY matched.position, target.position
    LOOP
        IF dependent_objects IS NULL AND NOT pair.is_identical THEN
            mismatch := 'the columns differ';
        ELSIF pair.target_name IS NULL THEN
            mismatch := format('it has no column "%s"', pair.name);
        ELSIF pair.name IS NULL THEN
            CONTINUE WHEN pair.has_default;
            mismatch := format('the new rows have no column "%s"', pair.target_name);
        ELSIF pair.is_generated THEN
            mismatch := format('its column "%s" is generated', pair.target_name);
        END IF;
        EXIT WHEN mismatch IS NOT NULL;

        staged_value := quote_ident(pair.name);
        staged_type := pair.type;
        IF staged_type = 'text'
            AND format_type(pair.target_type_id, NULL) IN ('uuid', 'json', 'jsonb', 'numeric')
        THEN  -- These types parse text losslessly, so compare the parsed values.
            staged_type := format_type(pair.target_type_id, NULL);
            staged_value := format('CAST(%s AS %s)', staged_value, staged_type);
        END IF;
        cast_value := format(
            CASE WHEN staged_type IN ('real', 'double precision') AND pair.target_type ~ '^numeric'
                THEN 'CAST(CAST(%s AS TEXT) AS %s)'  -- A direct cast keeps only 15 digits.
                ELSE 'CAST(%s AS %s)'
            END,
            staged_value, pair.target_type
        );
        IF staged_type <> pair.target_type THEN
            BEGIN
                EXECUTE format(
                    'SELECT format(
                        $1, $2, left(CAST(%1$s AS TEXT), 60), left(CAST(%2$s AS TEXT), 60), $3
                    )
                    FROM %3$s WHERE CAST(%2$s AS %4$s) IS DISTINCT FROM %1$s LIMIT 1',
                    staged_value, cast_value, staged_table, staged_type
                ) INTO mismatch
                USING 'in the column "%s", %L would become %L as %s', pair.name, pair.target_type;
            EXCEPTION WHEN data_exception OR cannot_coerce OR undefined_function THEN
                mismatch := format(
                    'the column "%s" cannot be cast to %s (%s)',
                    pair.name, pair.target_type, SQLERRM
                );
            END;
            EXIT WHEN mismatch IS NOT NULL;
        END IF;
        insert_columns := insert_columns || quote_ident(pair.target_name);
        insert_values := insert_values || cast_value;
    END LOOP;

    IF row_security_active(old_table) THEN
        RAISE 'Cannot replace the table %: its row-level security may hide rows from the role %. '
            'Use a role that bypasses it, or delete the visible rows and append the new ones.',
            old_table, current_user USING ERRCODE = 'insufficient_privilege';
    ELSIF mismatch IS NOT NULL AND dependent_objects IS NOT NULL THEN
        RAISE 'Cannot replace the table %: %, and a new table would lose %. '
            'Alter the table to fit, drop it first, or choose another name.',
            old_table, mismatch, dependent_objects
            USING ERRCODE = 'dependent_objects_still_exist';
    ELSIF mismatch IS NOT NULL THEN
        EXECUTE format('DROP TABLE %1$s; CREATE TABLE %1$s AS TABLE %2$s', old_name, staged_table);
    ELSE
        SELECT format('%s (foreign key %I)', CAST(conrelid AS REGCLASS), conname)
        INTO dependent_table
        FROM pg_constraint
        WHERE confdeltype IN ('c', 'n', 'd')  -- ON DELETE CASCADE, SET NULL and SET DEFAULT
            AND confrelid IN (SELECT old_table UNION SELECT relid FROM pg_partition_tree(old_table))
            AND (conrelid <> old_table OR is_referenced)
        UNION ALL
        SELECT format('%s, which inherits from it', CAST(inhrelid AS REGCLASS))
        FROM pg_inherits JOIN pg_class ON pg_class.oid = inhrelid
        WHERE inhparent = old_table AND NOT relispartition;
        IF dependent_table IS NOT NULL THEN
            RAISE 'Cannot replace the table %: deleting its rows would also change the table %. '
                'Write to another table, and merge the rows with SQL.',
                old_table, dependent_table USING ERRCODE = 'dependent_objects_still_exist';
        END IF;
        insert_statement := format(
            'INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s',
            old_name, array_to_string(insert_columns, ', '), array_to_string(insert_values, ', '),
            staged_table
        );
        IF is_referenced THEN
            BEGIN
                -- Use one statement, so that foreign keys are checked after the INSERT.
                EXECUTE format(
                    'WITH deleted AS (DELETE FROM %s RETURNING 1) '
                    '%s WHERE (SELECT count(*) FROM deleted) >= 0',
                    old_name, insert_statement
                );
                GET DIAGNOSTICS inserted_count = ROW_COUNT;
            EXCEPTION WHEN unique_violation THEN
                IF delete_triggers IS NULL THEN
                    RAISE;
                END IF;
                RAISE 'Cannot replace the table %: %. Either the new rows repeat a key, '
                    'or old rows remain after DELETE because of %.',
                    old_table, SQLERRM, delete_triggers USING ERRCODE = SQLSTATE;
            END;
        ELSE
            BEGIN
                -- Prefer DELETE: TRUNCATE blocks readers, and older snapshots would see an empty
                -- table.
                EXECUTE format('DELETE FROM %s', old_name);
            EXCEPTION WHEN object_not_in_prerequisite_state THEN
                -- DELETE fails on a published table that has no replica identity.
                EXECUTE format('TRUNCATE %s', old_name);
            END;
            IF delete_triggers IS NOT NULL THEN
                EXECUTE format('SELECT EXISTS (SELECT FROM %s)', old_name) INTO has_old_rows;
            END IF;
            IF NOT has_old_rows THEN
                EXECUTE insert_statement;
                GET DIAGNOSTICS inserted_count = ROW_COUNT;
            END IF;
        END IF;

        -- A trigger or rule can skip, redirect or undo a DELETE or an INSERT without an error.
        IF delete_triggers IS NOT NULL
            OR (insert_triggers IS NOT NULL AND has_table_privilege(old_table, 'SELECT'))
        THEN
            EXECUTE format('SELECT count(*) FROM %s', old_name) INTO stored_count;
        END IF;
        EXECUTE format('SELECT count(*) FROM %s', staged_table) INTO staged_count;
        IF has_old_rows
            OR (is_referenced AND delete_triggers IS NOT NULL AND stored_count > inserted_count)
        THEN
            RAISE 'Cannot replace the table %: old rows remain after DELETE because of %. '
                'Disable the trigger or rule, or write to another table.',
                old_table, delete_triggers USING ERRCODE = 'triggered_action_exception';
        ELSIF least(inserted_count, stored_count) < staged_count THEN
            RAISE 'Cannot replace the table %: INSERT stored only % of % new rows because of %. '
                'Disable the trigger or rule, or write to another table.',
                old_table, least(inserted_count, stored_count), staged_count,
                coalesce(insert_triggers, delete_triggers)
                USING ERRCODE = 'triggered_action_exception';
        END IF;
        {{ advance_sequences('old_table', 'staged_table', 'insert_columns', 'insert_values')
            | indent(8) }};
    END IF;
    EXECUTE format('DROP TABLE %s; ANALYZE %s', staged_table, old_name);
END
{%- endmacro %}
