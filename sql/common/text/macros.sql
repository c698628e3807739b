{# Macros that tokenize text. `options` is a model's TextOptions. #}
{% from 'common/text/tokenizers.sql' import get_routine_name %}

{#
    A bigram's term_id is first stem_id * BIGRAM_BASE + second stem_id. The base is not a power of
    two, because PostgreSQL hashes a BIGINT by the exclusive or of its halves.
#}
{% set BIGRAM_BASE = 1000000007 %}
{# A word longer than MAX_WORD_LENGTH characters is treated as encoded data, and is not indexed. #}
{% set MAX_WORD_LENGTH = 100 %}

{# Concatenate the text `columns` with spaces, as in concat_ws(' ', subject, body). #}
{% macro concat_texts(columns) -%}
{% if columns | length == 1 %}
CAST({{ columns[0] }} AS TEXT)
{%- else %}
concat_ws(' ', {{ columns | join(', ') }})
{%- endif %}
{%- endmacro %}

{#
    Select one row for each word of `text` in `relation`. The columns are those in `keep`,
    `word`, and if `numbered` the word's position. Adjacent separators give an empty word.
        'Hinge snapped!' -> 'hinge', 'snapped', ''
#}
{% macro tokenize(options, relation, text, keep=(), numbered=false) -%}
{% set normalized %}{{ get_routine_name(options.tokenizer) }}({{ text }}){% endset %}
{{ split_words(relation, as_text(normalized), keep, numbered) }}
{%- endmacro %}

{# Remove the regular suffixes of `word`: "hinges" and "hinged" both have the root "hing". #}
{% macro strip_suffixes(word, options) -%}
{{ 'regexp_replace(' * options.root_rules | length }}{{ word }}
{%- for pattern, replacement in options.root_rules %},
    {{ literal(pattern) }}, {{ literal(replacement) }})
{%- endfor %}
{%- endmacro %}
