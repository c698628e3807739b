-- The macros that all models share on DuckDB. Each migration creates them again.

-- name: create_has_only_keys()
-- Return true, or raise an error that names an unknown JSON key.
-- Otherwise a misspelled key would be ignored, and its input treated as NULL.
{% set unknown_keys %}
list_filter(
    json_keys(_sqlml_features), lambda _sqlml_key: NOT list_contains(_sqlml_known, _sqlml_key)
)
{% endset %}
CREATE OR REPLACE MACRO sqlml._has_only_keys(_sqlml_features, _sqlml_known) AS CASE
    WHEN json_type(_sqlml_features) <> 'OBJECT' THEN error('The features must be a JSON object.')
    WHEN len({{ unknown_keys | indent }}) > 0 THEN error(
        'The model has no input "' || list_min({{ unknown_keys | indent(8) }})
        || '". Its inputs are: ' || list_aggregate(_sqlml_known, 'string_agg', ', ') || '.'
    )
    ELSE true
END
