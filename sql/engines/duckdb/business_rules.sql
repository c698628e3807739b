-- The parts of business rules that are specific to DuckDB.
--
-- A DECIMAL has 38 digits in total, so an operation on two of them can overflow or round.
-- An exact number is therefore a BIGNUM, an integer of any size, that holds value * 10^38.
{% set EXACT_SCALE = 38 %}{# The maximum scale of a DECIMAL. #}

-- name: cast_to_exact(number) -> expression
{# Scale `number` (an integer, a decimal or numeric text) by 10^EXACT_SCALE, as a BIGNUM. #}
CAST(
    split_part(CAST({{ number }} AS TEXT), '.', 1)
        || rpad(split_part(CAST({{ number }} AS TEXT), '.', 2), {{ EXACT_SCALE }}, '0')
    AS BIGNUM
)

-- name: cast_exact_to_double(exact) -> expression
CAST(CAST({{ exact }} AS TEXT) || 'e-{{ EXACT_SCALE }}' AS DOUBLE PRECISION)

-- name: compute_exact_abs(exact) -> expression
{# Strip the minus sign from the text, because abs() would cast the BIGNUM to a double. #}
CAST(ltrim(CAST({{ exact }} AS TEXT), '-') AS BIGNUM)

-- name: convert_to_utc(timestamp) -> expression
{# Convert `timestamp` to UTC, independently of the TimeZone and Calendar settings. #}
CASE
    WHEN isfinite({{ timestamp }}) THEN make_timestamp(epoch_us({{ timestamp }}))
    ELSE CAST(CAST({{ timestamp }} AS TEXT) AS TIMESTAMP)
END

-- name: set_rules_version(model, rules_version)
UPDATE sqlml._models SET rules_version = {{ rules_version }} WHERE model = '{{ model }}'
