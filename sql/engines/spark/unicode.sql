{#
    Unicode's composed form (NFC) and case folding, which Spark lacks.

    NFC has three steps: decompose the characters, sort their marks, and compose them again.
    `normalization` is the module sqlml/spark/normalization.py, which has the tables for them.
    `folding` is the module sqlml/core/text/folding.py.

    Lambda variables start with _n_ or _f_, so that they cannot shadow a user's columns.
#}

{# Return `text` in Unicode Normalization Form C (NFC). ASCII text is returned unchanged. #}
{% macro normalize_text(text, normalization) -%}
if(
    octet_length({{ text }}) = length({{ text }}),
    {{ text }},
    {{ _disable_codegen(_normalize_non_ascii(text, normalization)) }}
)
{%- endmacro %}

{# Apply the remaining steps of folding.fold_text to the lower-case `text`. #}
{% macro fold_lower_case(text, folding, normalization) -%}
{% set folded %}
{% call _bind_variable('_f_text', text) %}
if(
    regexp_instr(_f_text, r'{{ folding.build_affected_class() }}') > 0,
    regexp_replace(
        {{ _replace_characters('_f_text', folding) }},
        r'{{ folding.OPTIONAL_MARK_PATTERN }}',
        '$1$2$3'
    ),
    _f_text
)
{% endcall %}
{% endset %}
{{ _disable_codegen(_normalize_non_ascii(folded, normalization)) }}
{%- endmacro %}

{# ---- Helpers ---- #}

{# Wrap `expression` in array_sort, which disables Spark code generation. Generated code for two
   normalizations would exceed the JIT method size limit, and slow down ASCII rows too. #}
{% macro _disable_codegen(expression) %}array_sort(array({{ expression }}))[0]{% endmacro %}

{# Render the call block with the variable `name` bound to `expression`, which is computed once. #}
{% macro _bind_variable(name, expression) -%}
transform(array({{ expression }}), {{ name }} -> {{ caller() }})[0]
{%- endmacro %}

{# Split `text` into segments: one character, then any characters of the regex class `followers`. #}
{% macro _split_segments(text, followers) -%}
regexp_extract_all({{ text }}, '(?s).{{ followers }}*', 0)
{%- endmacro %}

{% macro _translate_character(character, table) -%}
translate({{ character }}, '{{ table.source }}', '{{ table.target }}')
{%- endmacro %}

{# Return the entry for `character` in the translation `table`, or '' if it has none. #}
{% macro _get_translation(character, table) -%}
replace({{ _translate_character(character, table) }}, {{ character }}, '')
{%- endmacro %}

{# ---- Case folding ---- #}

{# Apply the replacements of `folding`. Each matched character is enclosed in tabs, so that it
   has an odd index after the split. #}
{% macro _replace_characters(text, folding) -%}
{% set separated -%}
regexp_replace(replace({{ text }}, '\t', ' '), r'{{ folding.WORD_BREAK_PATTERN }}', '$1 ')
{%- endset %}
{% set visible %}regexp_replace({{ separated }}, r'{{ folding.DELETED_PATTERN }}', ''){% endset %}
array_join(transform(
    split(regexp_replace({{ visible }}, r'{{ folding.build_replaced_class() }}', '\t$0\t'), '\t'),
    (_f_segment, _f_index) -> if(
        _f_index % 2 = 0,
        _f_segment,
        substring_index(
            substring_index('{{ folding.serialize_replacements() }}', _f_segment, -1), '|', 1
        )
    )
), '')
{%- endmacro %}

{# ---- NFC ---- #}

{# Segments are independent, so only those that fail the quick check are normalized. #}
{% macro _normalize_non_ascii(text, normalization) -%}
{% set decomposed = _decompose_characters('_n_segment', normalization) %}
{% set composed = _compose_characters(_sort_marks(decomposed, normalization), normalization) %}
{% call _bind_variable('_n_text', text) %}
if(
    {{ _fails_quick_check('_n_text', normalization) }},
    array_join(transform(
        {{ _split_segments('_n_text', normalization.build_combining_character_class()) }},
        _n_segment -> if(
            {{ _fails_quick_check('_n_segment', normalization) }}, {{ composed }}, _n_segment
        )
    ), ''),
    _n_text
)
{% endcall %}
{%- endmacro %}

{# Use regexp_instr: without code generation, regexp_like decodes the pattern for every row. #}
{% macro _fails_quick_check(text, normalization) -%}
regexp_instr({{ text }}, r'{{ normalization.build_quick_check_pattern() }}') > 0
{%- endmacro %}

{# NFC step 1: decompose `text` canonically. Skip Hangul syllables, which step 3 would recompose. #}
{% macro _decompose_characters(text, normalization) -%}
aggregate(
    sequence(1, {{ normalization.get_max_depth() }}),
    {{ text }},
    (_n_decomposed, _n_depth) -> array_join(transform(
        split(_n_decomposed, ''),
        _n_composite ->
            {{ _translate_character('_n_composite', normalization.map_base_characters()) }}
            || {{ _get_translation('_n_composite', normalization.map_combining_characters()) }}
    ), '')
)
{%- endmacro %}

{# NFC step 2: split `text` into characters, and sort each run of marks by combining class. #}
{% macro _sort_marks(text, normalization) -%}
flatten(transform(
    {{ _split_segments(text, normalization.build_mark_class()) }},
    _n_run -> sort_array(transform(
        split(_n_run, ''),
        (_n_part, _n_index) -> named_struct(
            'class', ascii({{ _get_translation('_n_part', normalization.map_class_ranks()) }}),
            'index', _n_index,
            'part', _n_part
        )
    ))
))
{%- endmacro %}

{# NFC step 3: compose each character with the last starter (combining class 0), unless a mark of
   the same or a higher combining class is between them. #}
{% macro _compose_characters(characters, normalization) -%}
{% set MAX_CLASS = 255 %}
{% set composite -%}
if(
    _n_state.last_class < _n_next.class,
    {{ _compose_pair('_n_state.starter', '_n_next.part', normalization) }},
    ''
)
{%- endset %}
aggregate(
    {{ characters }},
    {{ _build_state("''", "''", "''", MAX_CLASS) }},
    (_n_state, _n_next) -> {% call _bind_variable('_n_composed', composite) %}
    CASE
        WHEN _n_composed <> '' THEN {{ _build_state(
            '_n_state.done', '_n_composed', '_n_state.marks', '_n_state.last_class'
        ) }}
        WHEN _n_next.class = 0 THEN {{ _build_state(
            _concat_state('_n_state'), '_n_next.part', "''", -1
        ) }}
        ELSE {{ _build_state(
            '_n_state.done', '_n_state.starter', '_n_state.marks || _n_next.part', '_n_next.class'
        ) }}
    END
    {% endcall %},
    _n_final -> {{ _concat_state('_n_final') }}
)
{%- endmacro %}

{# Build the accumulator: composed text, last starter, its uncomposed marks and the last class. #}
{% macro _build_state(done, starter, marks, last_class) -%}
named_struct(
    'done', {{ done }}, 'starter', {{ starter }}, 'marks', {{ marks }},
    'last_class', {{ last_class }}
)
{%- endmacro %}

{% macro _concat_state(state) -%}
concat({{ state }}.done, {{ state }}.starter, {{ state }}.marks)
{%- endmacro %}

{# Return the NFC composite of `first` and `second`, or ''. Hangul is composed arithmetically. #}
{% macro _compose_pair(first, second, normalization) -%}
{% set VOWEL_COUNT, FINAL_COUNT = 21, 28 %}
{% set open_syllable -%}
ascii('가') + {{ FINAL_COUNT }} * (
    {{ VOWEL_COUNT }} * (ascii({{ first }}) - ascii('ᄀ')) + ascii({{ second }}) - ascii('ᅡ')
)
{%- endset %}
{% set closed_syllable %}ascii({{ first }}) + 1 + ascii({{ second }}) - ascii('ᆨ'){% endset %}
CASE
    WHEN regexp_like({{ first }} || {{ second }}, '[ᄀ-ᄒ][ᅡ-ᅵ]')
    THEN {{ _decode_code_point(open_syllable) }}
    WHEN regexp_like({{ first }} || {{ second }}, '[가-힣][ᆨ-ᇂ]')
        AND (ascii({{ first }}) - ascii('가')) % {{ FINAL_COUNT }} = 0
    THEN {{ _decode_code_point(closed_syllable) }}
    ELSE trim(substr(substring_index(
        '{{ normalization.serialize_compositions() }}', concat(' ', {{ first }}, {{ second }}), -1
    ), 1, 1))
END
{%- endmacro %}

{% macro _decode_code_point(code) %}decode(unhex(hex({{ code }})), 'UTF-16BE'){% endmacro %}
