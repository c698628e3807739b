-- The shared routines that normalize a text. tokenizers.sql has their rules.
{% from 'common/text/tokenizers.sql' import TOKENIZERS, get_routine_name, normalize_text %}

{#
    Implement fold_text of sqlml/core/text/folding.py for DuckDB. Tabs delimit each character
    to replace, so it has an even index after the split. The mapping is one string literal, which
    minimizes planning time.
#}
{% macro fold_text_inline(text, folding) -%}
{% set entries = literal(folding.serialize_replacements()) %}
{% set lowered %}replace(lower({{ text }}), chr(9), ' '){% endset %}
{% set separated = replace_all(lowered, folding.WORD_BREAK_PATTERN, '\\1 ') %}
{% set visible = replace_all(separated, folding.DELETED_PATTERN, '') %}
{% set delimited = replace_all(visible, folding.build_replaced_class(), '\t\\0\t') %}
{% set replaced -%}
list_aggregate(list_transform(
    string_split({{ delimited }}, chr(9)),
    lambda _sqlml_piece, _sqlml_index: CASE
        WHEN _sqlml_index % 2 = 1 THEN _sqlml_piece
        ELSE split_part(
            substr(
                {{ entries }},
                strpos({{ entries }}, _sqlml_piece COLLATE "C") + 1,
                {{ folding.get_max_entry_length() }}
            ),
            '|', 1
        )
    END
), 'string_agg', '')
{%- endset %}
nfc_normalize(CASE
    WHEN {{ regexp_matches(text, folding.build_affected_class()) }}
    THEN {{ replace_all(replaced, folding.OPTIONAL_MARK_PATTERN, '\\1\\2\\3') }}
    ELSE lower({{ text }})
END)
{%- endmacro %}

-- name: create_tokenizers(characters, folding)
-- Create a routine for each tokenizer.
{% for tokenizer in TOKENIZERS %}
{% if has_procedures %}
{% set text = '$1 COLLATE "C"' %}
CREATE OR REPLACE FUNCTION {{ get_routine_name(tokenizer) }}(TEXT) RETURNS TEXT
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN {{ normalize_text(tokenizer, text, 'sqlml._fold_text(' ~ text ~ ')', characters) }}
{% else %}
{% set text = '_sqlml_text' %}
CREATE OR REPLACE MACRO {{ get_routine_name(tokenizer) }}({{ text }}) AS
{{ normalize_text(tokenizer, text, fold_text_inline(text, folding), characters) }}
{% endif %}
{{ ';' if not loop.last }}
{% endfor %}
