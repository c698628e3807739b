-- The working rows of Newton's method, whose cross-products are the derivatives of the loss.
--
-- The Hessian has a block for each pair of labels (a, b). That block is X'WX, and the negative
-- gradient for label a is X'Wt, where each row has the weight w and the target t:
--
--     logistic   w = p[a] * ([a = b] - p[b])            t = ([label = a] - p[a]) / w if a = b
--     hinge      w = 1 if y * score[a] < 1, else 0      t = y - score[a]
--
-- w is also multiplied by the class weight. The hinge objective is divided by 2c.
--
-- The scores read the coefficients from an array, so that the SQL is the same in every iteration.
--
-- Steps: 1. in each iteration: build_working_rows, and sum their cross-products, either by
--           common/linear_algebra or, if has_few_levels, by sum_filtered_products
--        2. for the SVM, after the fit: score_encoded_rows
{% from 'common/expansion.sql' import expand_columns, expand_sum, render_sum %}
{% from 'common/linear_algebra/cross_products.sql' import render_group_by, unpivot_columns %}
{% from 'linear_classifier/train.sql' import exponentiate_score, render_if_reference_label %}

{% set MIN_CURVATURE = 1e-12 %}
{# Up to a mean of MAX_FILTERED_LEVELS levels per feature, FILTER is faster than GROUP BY. #}
{% set MAX_FILTERED_LEVELS = 4 %}

{# Select each output's score as SQL text, such as beta[1] * t_1 + beta[2] * t_2 + beta[0 + x_2]. #}
{% macro render_scores(parameters) -%}
(
    SELECT label_id AS output_id, {{ render_sum('<part>', 'term_id') }} AS score
    FROM (
        SELECT
            label_id,
            term_id,
            CASE kind
                WHEN 'other'
                    THEN 'beta[' || (parameter_id - term_id) || ' + x_' || feature_id || ']'
                ELSE 'beta[' || parameter_id || '] * t_' || term_id
            END AS part
        FROM {{ parameters }}
        WHERE kind <> 'level'
    ) AS parts
    GROUP BY label_id
)
{%- endmacro %}

{# Select the array `beta`, indexed by parameter_id. If `state` is empty there is no row, so that a
   join with it skips the scan. #}
{% macro pack_coefficients(parameters, state) -%}
(
    SELECT array_agg(coalesce(coefficient, 0) ORDER BY parameter_id) AS beta
    FROM {{ parameters }} AS parameters
    LEFT JOIN {{ state }} AS state USING (parameter_id)
    HAVING count(coefficient) > 0
)
{%- endmacro %}

-- name: build_working_rows(rows, parameters, state, outputs, groups, smoothing, has_hessian,
--     is_parallel, objective) -> (..., group_id, weight, t_0)
-- Compute each row's `weight` and working response t_0 for each label pair (a, b) in `groups`.
{# Without has_hessian, only the product weight * t_0 is needed, so the curvature is omitted.
   `weight` and `target` are evaluated on a row of `groups`, and return the text of SQL. #}
{% if objective.loss == 'logistic' %}
    {# The probability p[a] of label a is the column e_<a> divided by the column `total`. #}
    {% set score_column = exponentiate_score('<score>') ~ ' AS e_<output_id>' %}
    {% set curvature -%}
    greatest(e_<a> / total * (1 - e_<a> / total), {{ literal(MIN_CURVATURE) }})
    {%- endset %}
    {% set residual -%}
    (CASE label_id WHEN <a> THEN <retained:double> ELSE 0 END + <added:double> - e_<a> / total)
    {%- endset %}
    {% if has_hessian %}
        {% set weight %}
        CASE
            WHEN a = b THEN {{ render_pattern('class_weight * ' ~ curvature) }}
            ELSE {{ render_pattern('-class_weight * e_<a> / total * e_<b> / total') }}
        END
        {% endset %}
        {% set target %}
        CASE WHEN a = b THEN {{ render_pattern(residual ~ ' / ' ~ curvature) }} ELSE '0' END
        {% endset %}
    {% else %}
        {% set weight, target = literal('1'), render_pattern('class_weight * ' ~ residual) %}
    {% endif %}
{% else %}
    {% set score_column -%}
    CASE label_id WHEN <output_id> THEN 1 ELSE -1 END - <score> AS residual_<output_id>
    {%- endset %}
    {% set weight = render_pattern(
        'CASE WHEN (label_id = <a>) = (residual_<a> > 0) THEN class_weight ELSE 0 END'
    ) %}
    {% set target = render_pattern(('' if has_hessian else 'class_weight * ') ~ 'residual_<a>') %}
{% endif %}
{% set columns = {'group_id': render_pattern('<group_id>'), 'weight': weight, 't_0': target} %}
SELECT *
FROM (
    SELECT
        *,
        {% call dynamic_sql() %}
        SELECT concat_ws(', '
            {% for name, text in columns.items() %}
            {# A binary classifier has only one label pair, so unnest is omitted. #}
            , CASE count(*)
                WHEN 1 THEN min({{ text | trim }})
                ELSE 'unnest(ARRAY['
                    || string_agg({{ text | trim }}, ', ' ORDER BY group_id) || '])'
            END || ' AS {{ name }}'
            {% endfor %}
        )
        FROM {{ groups }} AS groups
        JOIN {{ smoothing }} AS smoothing ON smoothing.label_id = a
        {% endcall %}{{ projection_barrier if is_parallel }}
    FROM (
        {% if objective.loss == 'logistic' %}
        SELECT *, (1 + {{ expand_sum(outputs, 'e_<label_id>', 'label_id') }}) AS total
        {% else %}
        SELECT *
        {% endif %}
        FROM (
            SELECT
                examples.*,
                {{ expand_columns(render_scores(parameters), score_column, 'output_id') }}
                {{- projection_barrier if is_parallel }}
            FROM {{ rows }} AS examples,
                {{ pack_coefficients(parameters, state) | indent(16) }} AS coefficients
            {{ optimization_barrier if not is_parallel }}
        ) AS scored
    ) AS with_totals
    {{ optimization_barrier if not is_parallel }}
) AS weighted
{% if objective.loss == 'hinge' %}
WHERE weight <> 0
{% endif %}

-- name: has_few_levels(parameters, features) -> expression
{% if max_filtered_terms and features | selectattr('is_category') | list %}
(
    SELECT
        count(DISTINCT term_id) < {{ max_filtered_terms }}
        AND count(DISTINCT term_id) FILTER (WHERE kind IN ('level', 'other'))
            <= {{ MAX_FILTERED_LEVELS }} * count(DISTINCT feature_id) FILTER (WHERE kind = 'level')
    FROM {{ parameters }}
    WHERE matrix_index IS NOT NULL
)
{% else %}
false
{% endif %}

-- name: sum_filtered_products(working_rows, parameters, groups, has_hessian)
--     -> (group_id, i, j, value)
-- Sum the cross-products in one scan, with a filter for each level.
{# For the term t_2 and level 5 of x_3, `value` is sum(weight * t_2) FILTER (WHERE x_3 = 5). #}
{% set terms %}
(
    SELECT DISTINCT
        term_id,
        CASE WHEN kind IN ('level', 'other') THEN feature_id END AS category_id,
        CASE WHEN kind IN ('number', 'missing') THEN 't_' || term_id END AS factor,
        CASE WHEN kind IN ('level', 'other') THEN 'x_' || feature_id || ' = ' || term_id END
            AS condition
    FROM {{ parameters }}
    WHERE matrix_index IS NOT NULL
    UNION ALL
    SELECT 0, NULL, 't_0', NULL
)
{%- endset %}
{% set pairs %}
(
    SELECT
        a.term_id AS i,
        b.term_id AS j,
        concat_ws(' * ', {{ "'weight', " if has_hessian }}a.factor, b.factor) AS product,
        concat_ws(' AND ', 'true', a.condition, b.condition) AS condition
    FROM {{ terms | indent }} AS a, {{ terms | indent }} AS b
    WHERE b.term_id > 0 AND a.term_id <= {{ 'b.term_id' if has_hessian else 0 }}
        -- Levels of one categorical feature are mutually exclusive, so their product is 0.
        AND (a.term_id < b.term_id AND a.category_id = b.category_id) IS NOT TRUE
)
{%- endset %}
SELECT
    min(group_id) AS group_id,
    {{ unpivot_columns(
        pairs, 'i, j', i='<i>', j='<j>', value='sum(<product>) FILTER (WHERE <condition>)'
    ) }}
FROM {{ working_rows | indent }} AS design
{{ render_group_by(true, groups) }}

-- name: score_encoded_rows(rows, parameters, state, outputs) -> (label_id, score_*)
-- Compute each label's score for every encoded row.
SELECT
    label_id,
    {{ render_if_reference_label(outputs, '0 AS score_1, ') }}
    {{ expand_columns(render_scores(parameters), '<score> AS score_<output_id>', 'output_id') }}
FROM {{ rows }} AS encoded, {{ pack_coefficients(parameters, state) }} AS coefficients
