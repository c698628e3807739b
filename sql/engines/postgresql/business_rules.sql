-- The parts of business rules that are specific to PostgreSQL.
--
-- An exact number is a NUMERIC, whose precision is unlimited.
{% from 'engines/postgresql/functions.sql' import declare_table_function, define_inputs %}
{% from 'serving/functions.sql' import cast_columns %}

-- name: cast_to_exact(number) -> expression
{# Cast `number` (an integer, a decimal or numeric text) to arbitrary-precision NUMERIC. #}
CAST({{ number }} AS NUMERIC)

-- name: cast_exact_to_double(exact) -> expression
CAST({{ exact }} AS DOUBLE PRECISION)

-- name: compute_exact_abs(exact) -> expression
abs({{ exact }})

-- name: convert_to_utc(timestamp) -> expression
timezone('UTC', {{ timestamp }})

-- name: create_decide_function(model, name, parameters, columns, inputs, parsed_json, query,
--     rules_version)
{#
Store the query in _models.rules_query instead of the function body, so that the rules are subject
to the caller's snapshot and other roles cannot read them in pg_proc.
#}
{% set decision %}
(
    {{ query | indent }}
)
{%- endset %}
{{ declare_table_function(name, parameters, columns, estimated_rows=1) }}
AS $$
DECLARE
    _sqlml_query TEXT := (SELECT rules_query FROM sqlml._models WHERE model = '{{ model }}');
BEGIN
    IF _sqlml_query IS NULL THEN
        RAISE 'This transaction sees no business rules of the model "{{ model }}". '
            'Start a new one.';
    END IF;
    RETURN QUERY EXECUTE _sqlml_query
    USING {% for parameter in parameters %}${{ loop.index }}{{ ', ' if not loop.last }}{% endfor %};
END
$$;

UPDATE sqlml._models
SET rules_version = {{ rules_version }}, rules_query = {% filter dollar_quote %}

{{ define_inputs(inputs, parsed_json) }}
{{ cast_columns(columns, decision) }}
{% endfilter %}

WHERE model = '{{ model }}'
