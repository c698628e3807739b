-- TF-IDF vectors of documents, for the linear classifiers and for nearest neighbors.
--
--     tf(term, document) = 1 + ln(occurrences of the term in the document)
--     idf(term)          = 1 + ln((1 + documents) / (1 + documents with the term))
--     x(term, document)  = tf * idf, divided by the Euclidean norm of the document's vector
--
-- Steps: 1. count_document_terms  2. select_vocabulary  3. compute_tf_idf_entries
--
-- `examples` has the row_id of each training document. If `excludes_holdout` is true, `counts`
-- also has held-out documents, which a join to `examples` removes.
{% from 'common/text/macros.sql' import BIGRAM_BASE %}

{# Compute the unnormalized tf * idf of `occurrences`. The query must have the column `idf`. #}
{% macro compute_tf_idf(occurrences) -%}
((1 + ln({{ double(occurrences) }})) * idf)
{%- endmacro %}

-- name: count_document_terms(terms) -> (row_id, term_id, occurrences)
-- Count the terms of each document.
WITH {{ terms }}

SELECT row_id, term_id, CAST(count(*) AS INTEGER) AS occurrences
FROM terms
WHERE term_id IS NOT NULL
GROUP BY row_id, term_id

-- name: select_vocabulary(counts, examples, excludes_holdout, min_count)
--     -> (term_id, texts, total, idf)
-- Select the vocabulary, with each term's inverse document frequency.
-- A term needs min_count occurrences, and a bigram must also occur in two documents.
SELECT /* summary */
    term_id,
    count(*) AS texts,
    sum(occurrences) AS total,
    1 + ln((SELECT {{ double('1 + count(*)') }} FROM {{ examples }}) / (1 + count(*))) AS idf
FROM {{ counts }} AS counts
{% if excludes_holdout %}
JOIN {{ examples }} AS examples USING (row_id)
{% endif %}
GROUP BY term_id
HAVING sum(occurrences) >= {{ min_count }} AND (term_id < {{ BIGRAM_BASE }} OR count(*) > 1)

-- name: compute_tf_idf_entries(counts, vocabulary, examples, excludes_holdout)
--     -> (row_id, term_id, x)
-- Compute the nonzero entries of each document's TF-IDF vector.
-- Term 0 is the constant 1, whose weight in a linear model is the bias.
SELECT row_id, term_id, value / sqrt(sum(value * value) OVER (PARTITION BY row_id)) AS x
FROM (
    SELECT row_id, term_id, {{ compute_tf_idf('occurrences') }} AS value
    FROM {{ counts }} AS counts
    JOIN {{ vocabulary }} AS vocabulary USING (term_id)
    {% if excludes_holdout %}
    JOIN {{ examples }} AS examples USING (row_id)
    {% endif %}
) AS unscaled
UNION ALL
SELECT row_id, 0, 1 FROM {{ examples }}
