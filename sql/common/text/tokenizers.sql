{#
    A tokenizer normalizes a text, and replaces all but letters, marks and digits by spaces:
        'The Hinge snapped!' -> 'the hinge snapped '
    Stored versions depend on these rules, so never change a released tokenizer: add another.

    1  Converts to lower case and composes (NFC).
    2  Also folds compatibility forms and case pairs, and deletes ignorable characters and optional
       marks.
#}
{% from 'common/macros.sql' import format_error %}

{% set TOKENIZERS = (1, 2) %}
{#
    MAX_TEXT_BYTES exceeds the maximum row length of a file source, and prevents a text from
    exhausting PostgreSQL's buffers.
#}
{% set MAX_TEXT_BYTES = 20000000 %}

{% macro get_routine_name(tokenizer) -%}
sqlml._plain_text{{ '_' ~ tokenizer if tokenizer > 1 }}
{%- endmacro %}

{# `folded` is the engine's expression for the folding of `text` in tokenizer 2. #}
{% macro normalize_text(tokenizer, text, folded, characters) -%}
{# Without the cast the message is not immutable, and PostgreSQL would not inline the function. #}
{% set message %}
'A text has ' || CAST({{ count_bytes(text) }} AS TEXT)
    || ' bytes, and the limit is {{ MAX_TEXT_BYTES }}.'
{%- endset %}
{# Capital sigma has two lower-case forms, so the final form is mapped to the medial form. #}
{% set lowered %}replace({{ lower_nfc(text) }}, 'ς', 'σ'){% endset %}
{% set separators = '[^ ' ~ characters.build_word_ranges() ~ ']+ ?' %}
CASE
    WHEN {{ count_bytes(text) }} > {{ MAX_TEXT_BYTES }}
    THEN CAST(CAST({{ format_error(message) }} AS INTEGER) AS TEXT)
    WHEN {{ is_ascii(text) }}
    THEN {{ replace_all('lower(' ~ text ~ ')', '[^a-z0-9 ]+ ?', ' ') }}
    ELSE {{ replace_all(lowered if tokenizer == 1 else folded, separators, ' ') }}
END
{%- endmacro %}
