-- Nearest neighbors on text. train.sql has the overview.
--
-- A text's vector has an element for each of its terms, computed by common/text/tf_idf.sql:
--
--     idf = 1 + ln((1 + all texts) / (1 + texts with the term))
--     x   = (1 + ln(occurrences)) * idf, scaled so that the vector has length 1
--
-- The distance between two texts is 1 - cosine = 1 - the sum of a.x * b.x over their shared terms.
-- The vectors are stored as an inverted index, so a text that shares no term is never a neighbor.
--
-- Steps of training: list_documents, the statements of tf_idf.sql, build_postings.
-- Steps of a search: encode_texts or select_stored_vector, then search_postings.
{% from 'common/text/tf_idf.sql' import compute_tf_idf %}
{% from 'engines/' ~ engine ~ '/top_k.sql' import select_top_k %}
{% from 'neighbors/macros.sql' import compute_sort_key %}

{# Reading one posting takes as long as COMPARISONS_PER_POSTING comparisons of tabular rows. #}
{% set COMPARISONS_PER_POSTING = 2 %}

-- name: fingerprint_texts(rows) -> (..., row_fingerprint)
-- Hash each text to a row_fingerprint, which is equal for duplicates.
SELECT *, {{ hash32('text') }} AS row_fingerprint FROM {{ rows }}

-- name: list_documents(rows) -> (row_id)
-- List the texts from which the idf is computed.
SELECT point_id AS row_id FROM {{ rows }} AS all_rows

-- name: build_postings(entries) -> (term_id, point_id, x)
-- Build the inverted index, which lists the texts that have each term.
{# Exclude term_id 0, the intercept term, which only the linear classifiers use. #}
SELECT term_id, row_id AS point_id, x
FROM {{ entries }} AS entries
WHERE term_id > 0
ORDER BY term_id, row_id

-- name: encode_texts(term_ctes, vocabulary) -> (row_id, term_ids, tf_idfs, norm)
-- Encode each query as a sparse vector of its known terms.
{# `term_ctes` defines the CTE `terms`, with the columns row_id, term_id and repeats. #}
WITH {{ term_ctes }}

SELECT
    row_id,
    array_agg(term_id) AS term_ids,
    array_agg(tf_idf) AS tf_idfs,
    sqrt(sum(tf_idf * tf_idf)) AS norm
FROM (
    SELECT row_id, counts.term_id, {{ compute_tf_idf('occurrences') }} AS tf_idf
    FROM (
        SELECT row_id, term_id, sum(repeats) AS occurrences FROM terms GROUP BY row_id, term_id
    ) AS counts
    JOIN {{ vocabulary }} AS vocabulary ON vocabulary.term_id = counts.term_id
) AS known_terms
GROUP BY row_id

-- name: select_stored_vector(point, postings) -> (row_id, term_ids, tf_idfs, norm)
-- Select a stored text's vector, for use as a query.
SELECT
    point.point_id AS row_id,
    array_agg(term_id) AS term_ids,
    array_agg(postings.x) AS tf_idfs,
    {{ double(1) }} AS norm
FROM {{ point }} AS point
JOIN {{ postings }} AS postings ON postings.point_id = point.point_id
GROUP BY point.point_id

-- name: search_postings(queries, postings, options, excludes_self=false)
--     -> (row_id, point_id, cost, sort_key)
-- Compare each query with the texts that share a term, and keep the {{ options.k }} nearest.
{% set cost = '1 - sum(a.x * b.x)' %}
{% call(query_batch) select_top_k(queries, options.k) %}
SELECT row_id, point_id, {{ cost }} AS cost, {{ compute_sort_key(cost, true) }} AS sort_key
FROM (
    SELECT row_id, unnest(term_ids) AS term_id, unnest(tf_idfs) / norm AS x
    FROM {{ query_batch | indent }} AS vectors
) AS a
JOIN {{ postings }} AS b ON b.term_id = a.term_id
{% if excludes_self %}
WHERE b.point_id <> a.row_id
{% endif %}
GROUP BY row_id, point_id
{% endcall %}

-- name: estimate_text_cost(version_id) -> (comparisons)
-- Estimate the mean number of comparisons per query.
-- A query contains a term with probability `texts` / point count, and then reads `texts` postings.
SELECT
    {{ COMPARISONS_PER_POSTING }} * sum({{ double('texts') }} * texts)
        / (SELECT count(*) FROM sqlml._points WHERE version_id = {{ version_id }}) AS comparisons
FROM sqlml._point_vocabulary
WHERE version_id = {{ version_id }}
