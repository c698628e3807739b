{#
    The formulas of the four variants of naive Bayes on text. In each,

        score(label) = bias(label) + sum over the text's known terms of weight(term, label)

    multinomial   A text is a bag of terms, each drawn from its label's distribution.
                  weight = ln P(term | label)        bias = ln P(label)
    bernoulli     Each term of the vocabulary is present or absent, and both are evidence.
                  With p = P(term is present | label), and each distinct term counted once:
                  weight = ln(p / (1 - p))           bias = ln P(label) + sum of ln(1 - p)
    complement    A label scores high if the text is unlikely under the other labels.
                  weight = -ln P(term | not label)   bias = 0
    word-sum      Each distinct term has a total weight of 1, divided among the labels.
                  weight = P(label | term)           score = ln(sum of the weights)
                  A text with no known term scores the bias, ln P(label).

    The complement weight omits -ln(total + alpha), which is equal for all labels and so changes no
    probability. As a result, in every variant a count of 0 gives a weight that depends only on
    the label.

    The macros read these values:

        occurrences       the term's count under the label     total        under all labels
        label_total       all terms' count under the label     grand_total  under all labels
        label_rows        the rows with the label              row_total    with any label
        vocabulary_size   the number of terms                  alpha        the smoothing

    For bernoulli and word-sum, a count is the number of texts that have the term.
#}

{% macro compute_term_weight(variant, occurrences, total='total') -%}
{% if variant == 'multinomial' %}
ln(({{ occurrences }} + alpha) / (label_total + alpha * vocabulary_size))
{%- elif variant == 'bernoulli' %}
ln(({{ occurrences }} + alpha) / (label_rows - {{ occurrences }} + alpha))
{%- elif variant == 'complement' %}
-ln(
    ({{ total }} - {{ occurrences }} + alpha) / ({{ total }} + alpha)
    / (grand_total - label_total + alpha * vocabulary_size)
)
{%- else %}
{{ double(occurrences) }} / {{ total }}
{%- endif %}
{%- endmacro %}

{#
    Compute ln(1 - p), the bernoulli weight of a term that is absent from a text. `absent_total` is
    its sum over the vocabulary, which needs more fractional bits than a sum over one text.
#}
{% macro compute_absent_weight(occurrences) -%}
{% set weight %}ln((label_rows - {{ occurrences }} + alpha) / (label_rows + 2 * alpha)){% endset %}
{{ quantize(weight, bits=48) }}
{%- endmacro %}

{% macro compute_bias(variant) -%}
{% if variant == 'complement' %}
0
{%- elif variant == 'bernoulli' %}
ln(label_rows / row_total) + absent_total
{%- else %}
ln(label_rows / row_total)
{%- endif %}
{%- endmacro %}

{# The view word_probabilities shows P(term | label) as (count + smoothing) / denominator. #}
{% macro compute_denominator(variant) -%}
{% if variant == 'bernoulli' %}
label_rows + 2 * alpha
{%- elif variant == 'word-sum' %}
label_rows
{%- else %}
label_total + alpha * vocabulary_size
{%- endif %}
{%- endmacro %}

{# Read a term's weight under `label_id`, from its dense array `weights`. #}
{% macro get_term_weight() -%}
(default_weight + coalesce(weights[label_id], 0))
{%- endmacro %}

{#
    Compute a label's score for a text with `term_count` known terms. `weight_sum` is the sum of
    their stored weights. It is 0 or NULL if none of them occurs under the label.
#}
{% macro compute_score(variant, bias, default_weight, term_count, weight_sum) -%}
{% if variant == 'word-sum' %}
{% set LOG_ZERO = -1000 %}
CASE
    WHEN {{ term_count }} = 0 THEN {{ bias }}
    WHEN {{ weight_sum }} > 0 THEN ln({{ weight_sum }})
    ELSE {{ LOG_ZERO }}
END
{%- else %}
{{ bias }} + ({{ term_count }} * {{ default_weight }} + coalesce({{ weight_sum }}, 0))
{%- endif %}
{%- endmacro %}

{#
    Round `number` to a multiple of 2^-bits. The floating-point sum of rounded values is exact in
    any order, so every engine breaks ties identically.
#}
{% macro quantize(number, bits=40) -%}
floor({{ number }} * {{ 2 ** bits }} + 0.5) / {{ 2 ** bits }}
{%- endmacro %}
