{#
    Spark's versions of the SQL functions that plans call. sqlml/spark/syntax.py replaces each call
    with the macro of the same name. Every other function has the same meaning on both engines.

    A cast to an integer truncates on Spark, so a query that needs rounding must call round.
#}
{% from 'engines/spark/unicode.sql' import fold_lower_case, normalize_text %}

{# ---- Numbers ---- #}

{# Spark's floor and ceil return a BIGINT, which can overflow. Doubles >= 9e15 are integers. #}
{% macro floor(x) %}if(abs({{ x }}) < 9e15D, floor({{ x }}), double({{ x }})){% endmacro %}

{% macro ceil(x) %}if(abs({{ x }}) < 9e15D, ceil({{ x }}), double({{ x }})){% endmacro %}

{% macro round(x, digits=none) -%}
{% if digits %}round({{ x }}, {{ digits }}){% else %}rint({{ x }}){% endif %}
{%- endmacro %}

{% macro log(x) %}log10({{ x }}){% endmacro %}

{# Spark's greatest and least need at least two arguments. #}
{% macro greatest(x) %}greatest({{ x }}, {{ varargs | join(', ') or 'NULL' }}){% endmacro %}

{% macro least(x) %}least({{ x }}, {{ varargs | join(', ') or 'NULL' }}){% endmacro %}

{% macro corr(x, y) -%}
try_divide(covar_pop({{ x }}, {{ y }}), stddev_pop({{ x }}) * stddev_pop({{ y }}))
{%- endmacro %}

{# ---- Timestamps. No result may depend on the session's time zone. ---- #}

{% set EPOCH = "TIMESTAMP_NTZ '1970-01-01'" %}

{% macro _convert_to_utc(x) -%}
if(
    typeof({{ x }}) = 'timestamp',
    {{ EPOCH }} + unix_micros(CAST({{ x }} AS TIMESTAMP)) * INTERVAL '1' MICROSECOND,
    CAST({{ x }} AS TIMESTAMP_NTZ)
)
{%- endmacro %}

{% macro date_part(unit, x) -%}
{% if unit == "'epoch'" %}
(bigint(CAST({{ _convert_to_utc(x) }} - {{ EPOCH }} AS DECIMAL(24, 6)) * 1000000) / 1e6D)
{%- else %}
date_part({{ unit }}, {{ x }})
{%- endif %}
{%- endmacro %}

{% macro format_timestamptz(x) %}(string({{ _convert_to_utc(x) }}) || '+00'){% endmacro %}

{# Spark has no infinite timestamps. #}
{% macro isfinite(timestamp) %}isnotnull({{ timestamp }}){% endmacro %}

{# ---- Rows ---- #}

{% macro generate_row_id() %}(monotonically_increasing_id() + 1){% endmacro %}

{% macro seeded_random() %}rand(1){% endmacro %}

{# Hash isnull(x) too, because xxhash64 ignores NULLs. Cast to DECIMAL, so sums cannot overflow. #}
{% macro hash() -%}
CAST(xxhash64(
    {%- for x in varargs %}{{ x }}, isnull({{ x }}){{ ', ' if not loop.last }}{% endfor -%}
) AS DECIMAL(20))
{%- endmacro %}

{% macro arg_min(x, cost) %}min_by({{ x }}, {{ cost }}){% endmacro %}

{% macro min(x, count=none) -%}
{% if count %}min_by({{ x }}, {{ x }}, {{ count }}){% else %}min({{ x }}){% endif %}
{%- endmacro %}

{# ---- Text ---- #}

{% macro hash32(x) %}bigint(conv(substr(md5({{ x }}), 1, 8), 16, 10)){% endmacro %}

{% macro trim(x, characters=none) %}btrim({{ x }}, {{ characters or "' '" }}){% endmacro %}

{% macro strpos(x, substring) %}instr({{ x }}, {{ substring }}){% endmacro %}

{% macro strlen(x) %}octet_length({{ x }}){% endmacro %}

{% macro nfc_normalize(x) %}{{ normalize_text(x, normalization) }}{% endmacro %}

{# Replace U+0130 (İ) first: it is the only letter that Java lowercases to two characters. #}
{% macro lower(x) %}lower(replace({{ x }}, 'İ', 'i')){% endmacro %}

{% macro fold_text(x) %}{{ fold_lower_case(lower(x), folding, normalization) }}{% endmacro %}

{% macro sqlml_plain_text(x) %}{{ render_plain_text(1, x) }}{% endmacro %}

{% macro sqlml_plain_text_2(x) %}{{ render_plain_text(2, x) }}{% endmacro %}

{% macro regexp_matches(x, pattern) %}regexp_like({{ x }}, {{ pattern }}){% endmacro %}

{# Spark replaces every match, so a pattern that must match only once needs an anchor. #}
{% macro regexp_replace(x, pattern, replacement, flags=none) -%}
regexp_replace({{ x }}, {{ pattern }}, {{ replacement }})
{%- endmacro %}

{% macro string_split(x, separator) -%}
split({{ x }}, regexp_replace({{ separator }}, '[^\\w ]', '\\\\$0'))
{%- endmacro %}

{% macro string_to_array(x, separator) %}{{ string_split(x, separator) }}{% endmacro %}

{# Format `x` as the other engines do (0.0001, 1e+16) instead of as Java does (1.0E-4, 1.0E16). #}
{% macro format_decimal(x) -%}
{% set text %}string({{ x }}){% endset %}
CASE
    WHEN NOT contains({{ text }}, 'E')
    THEN replace(replace({{ text }}, 'Infinity', 'inf'), 'NaN', 'nan')
    WHEN abs({{ x }}) >= 1e-4D AND abs({{ x }}) < 1e16D
    THEN rtrim('0', string(CAST({{ text }} AS DECIMAL(38, 21))))
        || if({{ x }} = rint({{ x }}), '0', '')
    ELSE regexp_replace(split_part({{ text }}, 'E', 1), '[.]0$', '')
        || format_string('e%+03d', int(split_part({{ text }}, 'E', 2)))
END
{%- endmacro %}

{# ---- Arrays. A plan's indexes start at 1. ---- #}

{% macro get_element(array, index) %}get({{ array }}, int({{ index }}) - 1){% endmacro %}

{# Return array[first:last]. Either bound can be empty. #}
{% macro slice_array(array, first, last) -%}
{% set start = first or '1' %}
{% set end %}{% if last %}{{ last }}{% else %}size({{ array }}){% endif %}{% endset %}
{% if start == '1' and not last %}
{{ array }}
{%- else %}
slice({{ array }}, {{ start }}, greatest({{ end }} - ({{ start }}) + 1, 0))
{%- endif %}
{%- endmacro %}

{% macro list_position(array, x) %}nullif(array_position({{ array }}, {{ x }}), 0){% endmacro %}

{% macro array_position(array, x) %}{{ list_position(array, x) }}{% endmacro %}

{% macro array_length(array, dimension) %}size({{ array }}){% endmacro %}

{% macro is_subset(subset, superset) -%}
(size(array_except({{ subset }}, {{ superset }})) = 0)
{%- endmacro %}

{% macro list_transform(array, function) %}transform({{ array }}, {{ function }}){% endmacro %}

{% macro list_distinct(array) %}array_distinct(array_compact({{ array }})){% endmacro %}

{% macro list_reduce(array, function, initial) -%}
aggregate({{ array }}, {{ initial }}, {{ function }})
{%- endmacro %}

{# Spark's sequence would count down if `last` were less than `first`. #}
{% macro generate_series(first, last) -%}
if({{ first }} <= {{ last }}, sequence({{ first }}, {{ last }}), array())
{%- endmacro %}

{% macro array_to_string(array, separator) %}array_join({{ array }}, {{ separator }}){% endmacro %}

{% macro generate_subscripts(array, dimension) -%}
{{ generate_series(1, array_length(array, dimension)) }}
{%- endmacro %}

{# Unnest the array arguments in parallel, with one row per index and one column per array. #}
{% macro explode_zipped() -%}
{% if varargs | length > 1 %}
inline(arrays_zip({{ varargs | join(', ') }}))
{%- else %}
explode({{ varargs[0] }})
{%- endif %}
{%- endmacro %}

{# Spark's equivalent of array_agg(x ORDER BY keys). #}
{% macro collect_ordered(x, keys) -%}
sort_array(collect_list(named_struct(
    {%- for key in keys %}'key_{{ loop.index }}', {{ key }}, {% endfor %}'element', {{ x -}}
))).element
{%- endmacro %}
