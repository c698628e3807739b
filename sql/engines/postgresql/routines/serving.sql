-- The helper routines of the stored prediction functions, and sqlml._install_formula, which
-- installs a prediction as one inline SQL expression.

{# PostgreSQL limits a function to 100 arguments, of which `numbers` and `lookups` are two. #}
{% set MAX_BOUND_INPUTS = 98 %}

-- name: create_has_only_keys()
-- Return true, or raise an error that names an unknown key.
-- Otherwise an unknown key would be ignored, and its input treated as NULL.
CREATE OR REPLACE FUNCTION sqlml._has_only_keys(features JSONB, known TEXT[]) RETURNS BOOLEAN
LANGUAGE plpgsql STABLE PARALLEL SAFE
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF jsonb_typeof(features) <> 'object' THEN
        RAISE 'The features must be a JSON object.' USING ERRCODE = 'invalid_parameter_value';
    ELSIF features - known <> '{}' THEN
        RAISE 'The model has no input "%". Its inputs are: %.',
            (SELECT min(key) FROM jsonb_object_keys(features - known) AS key),
            array_to_string(known, ', ')
            USING ERRCODE = 'invalid_parameter_value';
    END IF;
    RETURN true;
END
$$

-- name: create_read_lookup()
-- Read a lookup table of levels or labels from the transaction-local setting named after its hash.
-- The server logs a failed statement, so its text must not contain the levels or labels.
CREATE OR REPLACE FUNCTION sqlml._read_lookup(hash TEXT) RETURNS JSONB
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CAST(current_setting('sqlml.lookup_' || hash) AS JSONB)

-- name: create_inline_lookups()
-- Replace each call of _read_lookup with its value, because the setting is transaction-local.
CREATE OR REPLACE FUNCTION sqlml._inline_lookups(formula TEXT) RETURNS TEXT
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    pattern CONSTANT TEXT := 'sqlml[.]_read_lookup[(]''([0-9a-f]{32})''[)]';
BEGIN
    RETURN (
        SELECT string_agg(
            fragment || coalesce(
                'CAST(' || quote_literal(sqlml._read_lookup(hash[1])) || ' AS JSONB)', ''
            ),
            '' ORDER BY position
        )
        FROM ROWS FROM (
            regexp_split_to_table(formula, pattern), regexp_matches(formula, pattern, 'g')
        ) WITH ORDINALITY AS fragments (fragment, hash, position)
    );
END
$$

-- name: create_constant_readers()
-- Create the functions that return `numbers` and `lookups` if the given version is live.
-- A version never changes, so the functions are IMMUTABLE and the planner constant-folds them.
{% for name, type in {'numbers': 'DOUBLE PRECISION[]', 'lookups': 'JSONB[]'}.items() %}
CREATE OR REPLACE FUNCTION sqlml._{{ name }}_when_planned(TEXT, BIGINT) RETURNS {{ type }}
LANGUAGE sql IMMUTABLE PARALLEL SAFE
SET search_path = pg_catalog, pg_temp
AS 'SELECT {{ name }} FROM sqlml._models WHERE model = $1 AND live_version_id = $2'
{{- ';' if not loop.last }}

{% endfor %}

-- name: create_install_formula()
-- Create a model's formula function, and return the constants that it reads from sqlml._models.
-- The constants are omitted from the function's body, because every role can read pg_proc.
--
-- Replacing a function takes effect at once, even for a caller with an older snapshot. So there are
-- three functions, with the prefix _MODEL__:
--     checked    reads the live version on each call, and evaluates `otherwise` if the caller's
--                snapshot has another. The read costs five times as much as the arithmetic.
--     bound      takes the constants as arguments, which the planner folds in.
--     formula    calls bound while the sequence `serving` equals this version's id, and otherwise
--                checked. A sequence ignores snapshots, so it shows a promotion as it begins.
{% set constant_pattern = "CAST[(](E?)'((?:[^']|'')*)' AS (DOUBLE PRECISION|JSONB)([[][]])?[)]" %}
CREATE OR REPLACE FUNCTION sqlml._install_formula(
    model TEXT, version_id BIGINT, types TEXT[], result TEXT, formula TEXT, otherwise TEXT,
    can_bind BOOLEAN, OUT numbers DOUBLE PRECISION[], OUT lookups JSONB[]
)
LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp
AS $routine$
DECLARE
    -- constant_pattern captures the escape prefix, the value, the type and the array suffix.
    constant_pattern TEXT := {{ literal(constant_pattern) }};
    between_constants TEXT[] := regexp_split_to_array(formula, constant_pattern);
    prefix TEXT := format('sqlml._%s__', model);
    -- Without parameter names, pg_dump would write a body that cannot be restored.
    parameters TEXT := (
        SELECT string_agg(format('input_%s %s', n, types[n]), ', ')
        FROM generate_subscripts(types, 1) AS n
    );
    inputs TEXT := (SELECT string_agg('$' || n, ', ') FROM generate_subscripts(types, 1) AS n);
    call_expression TEXT := format('%schecked(%s)', prefix, inputs);
    match_groups TEXT[];
    value TEXT;
    constant_index INTEGER;
    reference TEXT;
    fragments TEXT[];
    previous_numbers DOUBLE PRECISION[];
    has_constants TEXT;
BEGIN
    -- Preserve the existing constants' indexes, because concurrent calls may run the previous body.
    SELECT models.numbers, models.lookups INTO previous_numbers, lookups
    FROM sqlml._models AS models
    WHERE models.model = $1 AND EXISTS (
        SELECT FROM pg_proc
        WHERE pronamespace = CAST('sqlml' AS regnamespace) AND proname = format('_%s__checked', $1)
            AND strpos(prosrc, format('AND live_version_id = %s;', version_id)) > 0
    );
    numbers := '{}';
    lookups := coalesce(lookups, '{}');
    -- Replace each constant with a reference into `numbers` or `lookups`. If `numbers` does not
    -- start with previous_numbers, a second iteration appends the constants to previous_numbers.
    LOOP
        fragments := between_constants;
        constant_index := 0;
        FOR match_groups IN SELECT regexp_matches(formula, constant_pattern, 'g') LOOP
            value := replace(match_groups[2], repeat(chr(39), 2), chr(39));  -- Unescape quotes.
            IF match_groups[3] = 'JSONB' THEN
                IF match_groups[1] = 'E' THEN
                    value := replace(value, repeat(chr(92), 2), chr(92));  -- Unescape backslashes.
                END IF;
                IF array_position(lookups, CAST(value AS JSONB)) IS NULL THEN
                    lookups := lookups || CAST(value AS JSONB);
                END IF;
                reference := format('(lookups[%s])', array_position(lookups, CAST(value AS JSONB)));
            ELSIF match_groups[4] IS NULL THEN
                numbers := numbers || CAST(value AS DOUBLE PRECISION);
                reference := format('numbers[%s]', cardinality(numbers));
            ELSE
                reference := format('numbers[%s:', cardinality(numbers) + 1);
                numbers := numbers || CAST(value AS DOUBLE PRECISION[]);
                reference := reference || cardinality(numbers) || ']';
            END IF;
            constant_index := constant_index + 1;
            fragments[constant_index] := fragments[constant_index] || reference;
        END LOOP;
        EXIT WHEN previous_numbers IS NULL
            OR numbers[:cardinality(previous_numbers)] = previous_numbers;
        numbers := previous_numbers;
    END LOOP;
    formula := array_to_string(fragments, '');
    -- has_constants is false in a snapshot that has the previous, shorter constant arrays.
    has_constants := format(
        'cardinality(numbers) >= %s AND cardinality(lookups) >= %s',
        cardinality(numbers), cardinality(lookups)
    );

    EXECUTE format(
        'CREATE OR REPLACE FUNCTION %schecked(%s) RETURNS %s LANGUAGE plpgsql STABLE PARALLEL SAFE '
            || 'SET search_path = pg_catalog, pg_temp AS %L',
        prefix, parameters, result,
        format($body$
            DECLARE
                numbers DOUBLE PRECISION[];
                lookups JSONB[];
            BEGIN
                SELECT models.numbers, models.lookups INTO numbers, lookups
                FROM sqlml._models AS models WHERE model = %L AND live_version_id = %s;
                IF %s THEN
                    RETURN %s;
                END IF;
                RETURN (%s);
            END
        $body$, model, version_id, has_constants, formula, otherwise)
    );

    IF to_regclass(prefix || 'serving') IS NULL THEN
        EXECUTE format('CREATE SEQUENCE %sserving MINVALUE 0', prefix);
    END IF;
    PERFORM setval(prefix || 'serving', version_id);
    -- Create `bound` even if it is unused, because pg_restore --clean cannot drop an object that
    -- was created after the dump.
    IF cardinality(types) <= {{ MAX_BOUND_INPUTS }} THEN
        EXECUTE format(
            'CREATE OR REPLACE FUNCTION %sbound(%s, numbers DOUBLE PRECISION[], lookups JSONB[]) '
                || 'RETURNS %s LANGUAGE sql STABLE PARALLEL SAFE '
                || 'RETURN CASE WHEN %s THEN %s ELSE %s END',
            prefix, parameters, result, has_constants,
            CASE WHEN can_bind THEN formula ELSE call_expression END, call_expression
        );
    END IF;
    IF can_bind AND cardinality(types) <= {{ MAX_BOUND_INPUTS }} THEN
        call_expression := format($call$
            CASE
                WHEN sqlml._numbers_when_planned(%1$L, %2$s) IS NOT NULL
                    AND pg_catalog.pg_sequence_last_value('%3$sserving') OPERATOR(pg_catalog.=) %2$s
                THEN %3$sbound(
                    %4$s,
                    sqlml._numbers_when_planned(%1$L, %2$s), sqlml._lookups_when_planned(%1$L, %2$s)
                )
                ELSE %5$s
            END
        $call$, model, version_id, prefix, inputs, call_expression);
    END IF;

    -- SET search_path would double the call latency, so the function body uses qualified names.
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION %sformula(%s) RETURNS %s '
            || 'LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER AS %L',
        prefix, parameters, result, format('BEGIN RETURN %s; END', call_expression)
    );
END
$routine$
