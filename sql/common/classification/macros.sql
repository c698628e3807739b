{# Macros for labels, probabilities and log odds. #}

{# Look up the label of `label_id` in a constant array, as in ['door', 'fan'][label_id]. #}
{% macro get_label(labels, label_id) -%}
{% set all_labels %}
{% call dynamic_sql() %}
SELECT {{ render_text_array('label', 'label_id') }} FROM {{ labels }} AS labels
{% endcall %}
{% endset %}
{{ get_text_element(all_labels, label_id) }}
{%- endmacro %}

{#
    Render an expression for the label with the greatest score. `scores` has the columns (output_id,
    score), where `score` is SQL text.
#}
{% macro render_best_label(labels, scores) -%}
{% set best_id %}
{% call dynamic_sql() %}
SELECT {{ render_argmax('score', 'output_id') }} FROM {{ scores }} AS scores
{% endcall %}
{% endset %}
{{ get_label(labels, best_id) }}
{%- endmacro %}

{#
    Round `probability` to 14 decimal places. Otherwise floating-point error can make 9/10 fail the
    comparison `>= 0.9`.
#}
{% macro round_probability(probability) -%}
{% set scale = literal(1e14) %}
round({{ probability }} * {{ scale }}) / {{ scale }}
{%- endmacro %}

{# Test whether `text` contains a character that is not whitespace. #}
{% macro is_nonblank(text) -%}
{% set non_space = '[^ \\t\\n\\r\\f\\v\u00a0\u3000]' %}
(ascii({{ text }}) BETWEEN 33 AND 126 OR {{ regexp_matches(text, non_space) }})
{%- endmacro %}

{# Test whether `text`, a value of the column `target`, is a label: not NULL, blank or NaN. #}
{% macro is_label(text, target) -%}
{{ is_nonblank(text) }}
{%- if target.has_fraction %} AND lower({{ text }}) NOT IN ('nan', '-nan'){% endif %}
{%- endmacro %}

{#
    Select the label_id of `positive`. If `positive` is none, select 2 if there are exactly two
    labels, and otherwise NULL.
#}
{% macro select_positive_id(labels, positive) -%}
{% if positive is none %}
(SELECT 2 FROM {{ labels }} AS labels HAVING count(*) = 2)
{%- else %}
(SELECT label_id FROM {{ labels }} AS labels WHERE label = {{ literal(positive) }})
{%- endif %}
{%- endmacro %}

{#
    Negate `log_odds` if `positive_id` is 1. This converts between the log odds of label 2 and the
    log odds of the positive label.
#}
{% macro convert_log_odds(positive_id, log_odds) -%}
(2 * {{ positive_id }} - 3) * ({{ log_odds }})
{%- endmacro %}

{% macro apply_sigmoid(log_odds) -%}
{% set MAX_EXPONENT = 700 %}
1 / (1 + exp(least(greatest(-({{ log_odds }}), {{ -MAX_EXPONENT }}), {{ MAX_EXPONENT }})))
{%- endmacro %}

{# Apply isotonic calibration to `log_odds` of label 2. Return NULL if `fit` has no segments. #}
{% macro calibrate_log_odds(segments, log_odds, fit='0') -%}
(
    SELECT max(intercept + slope * asinh({{ log_odds }}))
    FROM {{ segments }} AS segments
    WHERE segments.fit = {{ fit }}
        AND start <= asinh({{ log_odds }}) AND asinh({{ log_odds }}) < stop
)
{%- endmacro %}

{# Define the CTE `top_two`: the first-ranked label has `side` 1, and the second has `side` -1. #}
{% macro define_top_two_cte(scores, labels) -%}
top_two AS MATERIALIZED (
    SELECT label_id, label, 3 - 2 * label_rank AS side
    FROM (
        SELECT label_id, label, row_number() OVER (ORDER BY score DESC, label_id) AS label_rank
        FROM {{ scores | indent(8) }} AS scores
        JOIN {{ labels }} AS labels USING (label_id)
    ) AS ranked
    WHERE label_rank <= 2
)
{%- endmacro %}

{% macro select_top_two_labels() -%}
(SELECT label FROM top_two WHERE side = 1) AS prediction,
(SELECT label FROM top_two WHERE side = -1) AS runner_up
{%- endmacro %}

{# Generate the fit indexes 0 to `part_count`. Fit 0 uses all folds, and fit n excludes fold n. #}
{% macro list_fits(part_count) -%}
generate_series(0, {{ part_count }}) AS fits (fit)
{%- endmacro %}
