-- Features: computing the terms of terms.sql, in three forms.
--
--     select_design_matrix    a column for each term, for training on many rows
--     render_scores           the text of the sum of weight * term, for predicting many rows
--     select_term_values      a row for each term, for predicting and explaining one row
{% from 'common/expansion.sql' import render_sum %}
{% from 'common/features/encoding.sql' import attach_inputs, center_number, flush_underflow,
    compute_missing_indicator, render_term, unnest_feature_ids %}
{% from 'common/features/reading.sql' import is_number, normalize_stored_level, read_feature,
    normalize_level %}
{% from 'common/macros.sql' import normalize_stored_key, format_column_value %}

{# Read a feature from its column in the mapping `inputs`, or else from an example's column x_n. #}
{% macro read_input(feature, inputs) -%}
{{ read_feature(feature, inputs[feature].name, inputs[feature]) if inputs else feature.column }}
{%- endmacro %}

-- name: select_design_matrix(examples, terms, features, term_condition, kept_columns) -> (..., t_*)
-- Compute the design matrix: a column t_<term_id> for each term that meets `term_condition`.
-- For example: SELECT examples.weight, 1 AS t_1, (x_1 - 27.5) AS t_2 FROM examples
{# Only kept_columns are passed through, because PostgreSQL allows 1,664 columns. #}
{% set example_columns = features | map(attribute='column') | list %}
SELECT
    {% for name in kept_columns %}
    examples.{{ name }},
    {% endfor %}
    {% call dynamic_sql() %}
    SELECT string_agg(
        {{ render_term('is_complete') | indent(8) }} || ' AS t_' || term_id, ', ' ORDER BY term_id
    ) || CASE
        {#
            The optimization barrier makes the engine compute each term once. It is omitted if the
            only computation is centering at most half of the terms, where it would be slower.
        #}
        WHEN bool_or(NOT is_complete OR power > 1 OR lowest IS NOT NULL)
            OR 2 * count(nullif(centre, 0)) > count(*)
        THEN {{ literal(projection_barrier) }} ELSE ''
    END
    FROM (
        {{ attach_inputs(terms, features, example_columns) | indent(8) }}
    ) AS terms
    WHERE {{ term_condition }}
    {% endcall %}

FROM {{ examples }} AS examples

-- name: render_scores(terms, weights, features, inputs, group_feature, groups)
--     -> (output_id, score)
-- Render each output's linear score as an SQL expression.
-- The expression computes, for one row and without reading a table:
--     SELECT sum(weight * value) FROM weights JOIN term_values USING (term_id)
-- With an intercept, a number, and a category with the terms 3 to 5, it looks like:
--     1.5 * 1 + 0.2 * (x_1 - 27.5) + [0.7, -0.1, 0.0][(term_id of x_2) - 2]
-- If all of an output's weights are 0, as for a classifier's reference label, its score is 0.
{#
    With group_feature, there is one expression for all the outputs. Each array then concatenates
    the weights of all outputs, and output_index selects the weights of the row's group.
#}
{% set values = [] %}
{% for feature in features %}
{% set _ = values.append(read_input(feature, inputs)) %}
{% endfor %}
-- A block is all the terms of one category, or any other single term.
WITH blocks AS (
    SELECT
        {{ 'min(output_id)' if group_feature else 'output_id' }} AS output_id,
        min(term_id) AS term_id,
        min(term_id) - 1 AS term_offset,
        {% if group_feature %}
        max(term_id) - min(term_id) + 1 AS width,
        {% endif %}
        min(weight) AS weight,
        bool_and(weight = 0) AS is_zero,
        {{ render_array('weight', 'output_id, term_id') }} AS weights
    FROM {{ weights | indent }} AS weights
    JOIN {{ terms }} AS terms USING (term_id)
    GROUP BY
        {% if not group_feature %}
        output_id,
        {% endif %}
        CASE WHEN kind IN ('level', 'other') THEN -feature_id ELSE term_id END
),

{% if group_feature %}
{% set input_group = literal(normalize_level(read_input(group_feature, inputs))) %}
{% set stored_group = normalize_stored_key('label', group_feature.argument) %}
-- A group without its own weights uses output 0, which is the model fitted to all rows.
group_lookup AS (
    SELECT 'coalesce(' || {{ render_lookup(input_group, stored_group, 'group_index') }} || ', 0)'
        AS output_index
    FROM (
        SELECT label, row_number() OVER (ORDER BY group_id) AS group_index
        FROM {{ groups }} AS groups
        WHERE group_id > 0
            AND group_id IN (SELECT output_id FROM {{ weights | indent(12) }} AS weights)
    ) AS fitted_groups
),

{% set level_weight = '<weights>[<output_index> * <width> + <x> - <term_offset>]' %}
{% set term_weight = '<weights>[<output_index> + 1]' %}
{% else %}
{% set level_weight = '<weights>[<x> - <term_offset>]' %}
{% set term_weight = '<weight:double>' %}
{% endif %}
summands AS (
    SELECT
        output_id,
        is_zero,
        row_number() OVER (PARTITION BY output_id ORDER BY term_id) AS summand_id,
        CASE WHEN kind = 'level'
            THEN {{ render_pattern(level_weight) }}
            ELSE {{ render_pattern(term_weight ~ ' * ') }} || {{ render_term() | indent(12) }}
        END AS summand
    FROM blocks
    JOIN (
        {{ attach_inputs(terms, features, values) | indent(8) }}
    ) AS terms USING (term_id)
    {% if group_feature %}
    CROSS JOIN group_lookup
    {% endif %}
)

SELECT
    output_id,
    CASE
        WHEN bool_and(is_zero) THEN {{ literal(double(0)) }}
        ELSE {{ render_sum('<summand>', 'summand_id') | indent(8) }}
    END AS score
FROM summands
GROUP BY output_id

-- name: select_term_values(terms, features) -> (..., given, known, value)
-- Compute the value of every term for one set of inputs.
-- `given` is the feature's input as text, and `known` is its numeric value, or NULL if missing.
{% set is_input_level %}{{ normalize_stored_level('level', features) }} = input_level{% endset %}
{% set centered = center_number('x', 'fill', 'centre', ('lowest', 'highest')) %}
SELECT
    terms.*,
    inputs.given,
    CASE WHEN {{ is_number('x') }} THEN x END AS known,
    CASE kind
        WHEN 'intercept' THEN 1
        WHEN 'number' THEN power({{ flush_underflow(centered) }}, power)
        WHEN 'missing' THEN {{ compute_missing_indicator('x') }}
        WHEN 'level' THEN CAST({{ is_input_level }} AS INTEGER)
        WHEN 'other'
            THEN CAST(NOT bool_or({{ is_input_level }}) OVER (PARTITION BY feature_id) AS INTEGER)
    END AS value
FROM {{ terms }} AS terms
LEFT JOIN (
    SELECT
        {{ unnest_feature_ids(features) }} AS input_id,
        unnest(ARRAY[
            {% for feature in features %}
            {% set x = read_feature(feature, 'input_' ~ feature.number) %}
            {{ double('NULL') if feature.is_category else x }}{{ ',' if not loop.last }}
            {% endfor %}
        ]) AS x,
        unnest(ARRAY[
            {% for feature in features %}
            {% set x = read_feature(feature, 'input_' ~ feature.number) %}
            {{ normalize_level(x) if feature.is_category else as_text('NULL') -}}
            {{ ',' if not loop.last }}
            {% endfor %}
        ]) AS input_level,
        unnest(ARRAY[
            {% for feature in features %}
            {% set input = 'input_' ~ feature.number %}
            {{ format_column_value(input, feature.argument) }}{{ ',' if not loop.last }}
            {% endfor %}
        ]) AS given
    FROM _sqlml_inputs
) AS inputs ON inputs.input_id = terms.feature_id
WHERE kind <> 'target'
