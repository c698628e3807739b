-- Text: the drift between the word frequencies of a source and of a version's training data.
{% from 'common/text/macros.sql' import concat_texts, tokenize %}

-- name: read_texts(source, columns) -> (row_id, text)
-- Read the source's texts, and assign a row_id to each.
SELECT
    row_number() OVER () AS row_id,
    {{ as_text(concat_texts(columns | map('quote') | list)) }} AS text
FROM {{ source }} AS source

-- name: count_source_words(documents, options) -> (row_id, seen)
-- Count the words of the texts. `row_id` is the word, which is then encoded as a one-word text.
SELECT word AS row_id, count(*) AS seen
FROM (
    {{ tokenize(options, documents ~ ' AS documents', 'text') | indent }}
) AS words
WHERE word <> ''
GROUP BY word

-- name: select_word_drift(term_ctes, lexicon, feature)
--     -> (feature, bin, start, is_unknown, trained, seen)
-- Count each stem in the training data (`trained`) and in the source (`seen`).
-- The stems that occurred once in training estimate the rate of unknown words (Good-Turing).
WITH {{ term_ctes }},

known AS (
    SELECT stem_id AS term_id, stem, sum(occurrences) AS trained
    FROM {{ lexicon }} AS lexicon
    WHERE stem IS NOT NULL
    GROUP BY stem_id, stem
)

SELECT
    {{ literal(feature) }} AS feature, bin, {{ double('NULL') }} AS start, is_unknown, trained, seen
FROM (
    SELECT
        CASE WHEN trained > 1 THEN stem END AS bin, trained <= 1 AS is_unknown, trained, 0 AS seen
    FROM known
    UNION ALL
    SELECT coalesce(stem, row_id), stem IS NULL, 0, seen
    FROM terms
    LEFT JOIN known USING (term_id)
    WHERE NOT EXISTS (
        SELECT 1 FROM {{ lexicon }} AS lexicon
        WHERE lexicon.word = terms.row_id AND lexicon.stem IS NULL
    )
) AS counted
