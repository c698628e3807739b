-- Business rules: the query of NAME_decide, which returns the first rule whose condition is true.
--
-- Python compiles each condition (sqlml/serving/business_rules/conditions.py) to an expression on:
--     input_1, input_2, ...    the arguments of the call
--     prediction, ...          the columns of NAME_score
--     words_N                  the words of input N, delimited by spaces, for mentions()
--     probability_N            the probability of the Nth label that probability_of() names
{% from 'common/features/reading.sql' import read_feature, normalize_level %}
{% from 'common/macros.sql' import format_column_value %}
{% from 'common/text/tokenizers.sql' import get_routine_name %}

{# Tokenize `text` into words delimited by spaces: 'Smoke-alarm!' becomes ' smoke alarm '. #}
{% macro delimit_words(text, tokenizer) -%}
{% set words %}
' ' || {{ get_routine_name(tokenizer) }}(coalesce(CAST({{ text }} AS TEXT), '')) || ' '
{%- endset %}
{{ replace_all(words, '  +', ' ') }} COLLATE "C"
{%- endmacro %}

-- name: select_decision(rules, rules_version, conditions, placeholder, prediction, score,
--     score_rows, probability_labels, searched_inputs, tokenizer)
--     -> (outcome, rule, ..., rules_version, place)
{# `score_rows` is the result of the table function that `score` calls, ranked by `place`. #}
{% set score_columns = score.columns | map(attribute='name') | join(', ') %}
WITH _sqlml_score AS (
    -- An aggregate returns one row even for an empty model result, so the fallback rule applies.
    SELECT
        {% for label in probability_labels %}
        coalesce(
            max(probability) FILTER (WHERE {{ as_text('label') }} = {{ literal(label) }}), 0
        ) AS probability_{{ loop.index }},
        {% endfor %}
        {% for column in score.columns %}
        {% set source_column = score.renamed.get(column.name, column.name) %}
        CAST(
            (array_agg({{ source_column }}) FILTER (WHERE place = 1))[1] AS {{ column.type }}
        ) AS {{ column.name }}{{ ',' if not loop.last }}
        {% endfor %}
    FROM {{ score_rows }} AS _sqlml_score_rows
    {% if not probability_labels %}
    WHERE place = 1
    {% endif %}
),

_sqlml_operands AS (
    SELECT
        {% for position in searched_inputs | sort %}
        {{ delimit_words('input_' ~ position, tokenizer) }} AS words_{{ position }},
        {% endfor %}
        *
    FROM _sqlml_inputs, _sqlml_score
    {{ optimization_barrier }}
),

_sqlml_first_match AS (
    SELECT
        CASE
            {% for condition in conditions %}
            WHEN {{ condition }} THEN {{ loop.index }}
            {% endfor %}
        END AS rule_position,
        {{ score_columns }}
    FROM _sqlml_operands
    {{ optimization_barrier }}
)

SELECT
    CASE rule_position
        {% for rule in rules %}
        {% if placeholder in rule.then %}
        WHEN {{ loop.index }} THEN replace(
            {{ literal(rule.then) }},
            '{{ placeholder }}',
            {{ format_column_value('prediction', prediction) }}
        )
        {% else %}
        WHEN {{ loop.index }} THEN {{ literal(rule.then) }}
        {% endif %}
        {% endfor %}
    END AS outcome,
    CASE rule_position
        {% for rule in rules %}
        WHEN {{ loop.index }} THEN {{ literal(rule.name) }}
        {% endfor %}
    END AS rule,
    {{ score_columns }},
    {{ rules_version }} AS rules_version,
    1 AS place
FROM _sqlml_first_match

-- name: convert_to_level(feature, value) -> expression
{# Normalize `value` as a level of `feature`. Blank text becomes '', and NULL stays NULL. #}
CASE WHEN {{ value }} IS NOT NULL
THEN {{ as_text(normalize_level(read_feature(feature, value))) }} END

-- name: fold_pattern(pattern, column) -> expression
{# Apply the case and accent folding of the collation of `column` to the LIKE `pattern`. #}
{% from 'common/macros.sql' import fold_collated %}
{{ fold_collated(pattern, column) }}
