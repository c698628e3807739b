-- Naive Bayes on text: training. For the default variant, multinomial:
--
--     P(label)        = rows with the label / all rows
--     P(term | label) = (count of the term under the label + alpha)
--                       / (count of all terms under the label + alpha * vocabulary size)
--     score(label)    = ln P(label) + sum over the text's known terms of ln P(term | label)
--
-- variants.sql has the other variants. The vocabulary is the terms that occur at least min_count
-- times. The defaults are alpha = 0.1, min_count = 1 and ngrams = 1.
--
-- The model is sparse. All terms that never occur under a label have the same weight, which is the
-- label's default weight. A (term, label) pair that occurs stores its difference from that default.
--
-- Steps:
--   1. common/text/lexicon.sql tokenizes and stems. common/text/terms.sql then gives `counts`:
--      (term_id, label_id, occurrences). `labels` is (label_id, label, row_count).
--   2. compute_label_weights gives each label its totals, its bias and its default weight. Stored
--      in _label_weights and _default_weights.
--   3. compute_term_weights gives each term parallel arrays of labels, counts and weights. Stored
--      in _term_statistics. Incremental training reads the counts.
--   4. select_term_statistics stores the weights of a term with many labels as a dense array, which
--      prediction indexes by label_id without a search.
--
-- The model that is evaluated on the holdout repeats steps 2 and 3 on the counts minus those of the
-- held-out rows. calibrate.sql does the same for each fold. The stored model counts all rows,
-- including the held-out ones. predict_text.sql applies its weights.
{% from 'engines/' ~ engine ~ '/arrays.sql' import aggregate_in_order, densify_array %}
{% from 'naive_bayes/variants.sql' import
    compute_absent_weight, compute_bias, compute_denominator, compute_term_weight, quantize %}

{# The maximum ratio of a term's dense array length (its last label_id) to its pair count. #}
{% set MAX_WEIGHTS_PER_PAIR = 8 %}

{# Select `counts` with each term's `total`. The planner omits the window if `total` is unused. #}
{% macro attach_term_totals(counts) -%}
(SELECT *, sum(occurrences) OVER (PARTITION BY term_id) AS total FROM {{ counts }}) AS counts
{%- endmacro %}

-- name: concat_documents(rows, text_columns) -> (label_id, text)
-- Concatenate each row's texts, in a model that also has features.
{% from 'common/text/macros.sql' import concat_texts %}
SELECT label_id, {{ as_text(concat_texts(text_columns)) }} AS text FROM {{ rows }} AS all_rows

-- name: compute_label_weights(counts, labels, variant, alpha, min_count)
--     -> (label_id, alpha, label_rows, row_total, label_total, grand_total, vocabulary_size,
--     absent_total?, smoothing, denominator, bias, default_weight)
-- Compute each label's totals, bias and default weight.
WITH vocabulary_counts AS NOT MATERIALIZED (
    SELECT term_id, label_id, occurrences
    FROM {{ attach_term_totals(counts) }}
    {% if min_count > 1 %}
    WHERE total >= {{ min_count }}
    {% endif %}
),

label_sizes AS (
    SELECT label_id, {{ literal(alpha) }} AS alpha, {{ double('row_count') }} AS label_rows
    FROM {{ labels }}
),

label_sums AS (
    SELECT
        label_id,
        {% if variant == 'bernoulli' %}
        sum({{ compute_absent_weight('occurrences') }} - {{ compute_absent_weight(0) }})
            AS absent_difference,
        {% endif %}
        sum(occurrences) AS occurrences
    FROM vocabulary_counts
    {% if variant == 'bernoulli' %}
    JOIN label_sizes USING (label_id)
    {% endif %}
    GROUP BY label_id
),

totals AS (
    SELECT
        label_id,
        alpha,
        label_rows,
        sum(label_rows) OVER () AS row_total,
        coalesce(occurrences, 0) AS label_total,
        coalesce(sum(occurrences) OVER (), 0) AS grand_total,
        -- A fold's vocabulary can be empty, and a denominator must be positive.
        greatest(term_count, 1) AS vocabulary_size
        {%- if variant == 'bernoulli' %},
        term_count * {{ compute_absent_weight(0) }} + coalesce(absent_difference, 0) AS absent_total
        {%- endif +%}
    FROM label_sizes
    LEFT JOIN label_sums USING (label_id)
    CROSS JOIN (
        SELECT {{ double('count(*)') }} AS term_count
        FROM (SELECT DISTINCT term_id FROM vocabulary_counts) AS terms
    ) AS vocabulary
)

SELECT
    *,
    {{ double(0 if variant == 'word-sum' else 'alpha') }} AS smoothing,
    {{ compute_denominator(variant) }} AS denominator,
    {{ double(compute_bias(variant)) }} AS bias,
    {{ double(quantize(compute_term_weight(variant, 0, total=1))) }} AS default_weight
FROM totals

-- name: pack_default_weights(label_weights) -> (weights)
-- Pack the default weights into an array by label_id.
SELECT array_agg(default_weight ORDER BY label_id) AS weights FROM {{ label_weights }}

-- name: compute_term_weights(counts, label_weights, variant, min_count)
--     -> (term_id, label_ids, occurrences, weights)
-- Compute each term's weights, for the labels under which the term occurs.
-- `weights` is NULL for a term outside the vocabulary.
SELECT
    term_id,
    {{ aggregate_in_order('label_id', 'label_id') }} AS label_ids,
    {{ aggregate_in_order('CAST(occurrences AS BIGINT)', 'label_id') }} AS occurrences,
    CASE WHEN sum(occurrences) >= {{ min_count }}
        THEN {{ aggregate_in_order('weight', 'label_id') }}
    END AS weights
FROM (
    SELECT
        term_id,
        label_id,
        occurrences,
        {{ quantize(compute_term_weight(variant, 'occurrences')) }} - default_weight AS weight
    FROM {{ attach_term_totals(counts) }}
    JOIN {{ label_weights }} AS label_weights USING (label_id)
) AS pairs
GROUP BY term_id

-- name: select_term_statistics(terms) -> (term_id, stem, word, label_ids, occurrences, weights)
-- Select the rows to store. A term outside the vocabulary has only its counts.
{% set pair_count = 'array_length(label_ids, 1)' %}
SELECT
    term_id,
    CASE WHEN weights IS NOT NULL THEN stem END AS stem,
    CASE WHEN weights IS NOT NULL THEN word END AS word,
    label_ids,
    occurrences,
    CASE
        WHEN weights IS NOT NULL
            AND label_ids[{{ pair_count }}] <= {{ MAX_WEIGHTS_PER_PAIR }} * {{ pair_count }}
        THEN {{ densify_array('label_ids', 'weights') | indent(8) }}
        ELSE weights
    END AS weights
FROM {{ terms }} AS terms
