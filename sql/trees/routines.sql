-- Trees: the routine that inline predictions call.
--
-- sqlml._leaf_sum(x, trees, depth, ...) is the sum of the leaf values that the feature array x
-- reaches in `trees` trees. Their roots are the first nodes. These arrays are indexed by node:
--
--     answers        the node's value
--     features       the index in x of the feature that it tests
--     lefts          the index of its left child, which the right child follows
--     lows, highs    a numeric value is routed left if low <= x < high
--     firsts, lasts  its slice of the array `levels`; last is 0 unless it tests a category
--
-- A leaf routes every row to itself, so traversing each tree takes exactly `depth` iterations.
-- Every name starts with _sqlml_, so that it cannot capture a column of the caller's query.
{% from 'trees/macros.sql' import MISSING_NUMBER %}

{# Return the index of the child of _sqlml_node for the row _sqlml_x. A lower bound below
   MISSING_NUMBER encodes default_left. #}
{% macro get_child_index() -%}
{% set x = '_sqlml_x[_sqlml_features[_sqlml_node]]' %}
_sqlml_lefts[_sqlml_node] + CAST(CASE
    WHEN _sqlml_lasts[_sqlml_node] = 0
    THEN {{ x }} >= _sqlml_highs[_sqlml_node] OR {{ x }} < _sqlml_lows[_sqlml_node]
    ELSE (
        array_position(
            _sqlml_levels[_sqlml_firsts[_sqlml_node] : _sqlml_lasts[_sqlml_node]], {{ x }}
        ) IS NULL
    ) <> (_sqlml_lows[_sqlml_node] < {{ literal(MISSING_NUMBER) }})
END AS INTEGER)
{%- endmacro %}

-- name: create_leaf_sum()
-- Create the function that sums a row's leaf values.
{% if has_procedures %}
CREATE OR REPLACE FUNCTION sqlml._leaf_sum(
    _sqlml_x DOUBLE PRECISION[],
    _sqlml_trees INTEGER,
    _sqlml_depth INTEGER,
    _sqlml_answers DOUBLE PRECISION[],
    _sqlml_lows DOUBLE PRECISION[],
    _sqlml_highs DOUBLE PRECISION[],
    _sqlml_features INTEGER[],
    _sqlml_lefts INTEGER[],
    _sqlml_firsts INTEGER[],
    _sqlml_lasts INTEGER[],
    _sqlml_levels DOUBLE PRECISION[]
) RETURNS DOUBLE PRECISION
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    _sqlml_node INTEGER;
    _sqlml_sum DOUBLE PRECISION := 0;
BEGIN
    FOR _sqlml_root IN 1.._sqlml_trees LOOP
        _sqlml_node := _sqlml_root;
        FOR _sqlml_level IN 1.._sqlml_depth LOOP
            _sqlml_node := {{ get_child_index() | indent(12) }};
        END LOOP;
        _sqlml_sum := _sqlml_sum + _sqlml_answers[_sqlml_node];
    END LOOP;
    RETURN _sqlml_sum;
END
$$
{% else %}
{# The outer lambda evaluates _sqlml_values once, although the macro reads it at every node. #}
CREATE OR REPLACE MACRO sqlml._leaf_sum(
    _sqlml_values, _sqlml_trees, _sqlml_depth, _sqlml_answers, _sqlml_lows, _sqlml_highs,
    _sqlml_features, _sqlml_lefts, _sqlml_firsts, _sqlml_lasts, _sqlml_levels
) AS
list_transform([_sqlml_values], lambda _sqlml_x: list_sum(list_transform(
    CAST(range(1, _sqlml_trees + 1) AS INTEGER[]),
    lambda _sqlml_root: _sqlml_answers[list_reduce(
        CAST(range(_sqlml_depth) AS INTEGER[]),
        lambda _sqlml_node, _sqlml_level: {{ get_child_index() | indent(8) }},
        _sqlml_root
    )]
)))[1]
{% endif %}
