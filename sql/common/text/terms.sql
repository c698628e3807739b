-- Text: from words to terms, and their counts per label. lexicon.sql defines the words.
--
-- Steps:
--   1. render_term_ctes gives a row for each term of each text, in training and in prediction.
--   2. count_terms counts those rows. Plain stems need no second scan: count_stems maps the counts
--      of words instead.
--   3. Counts are additive: subtract_counts removes held-out rows, and add_stored_counts adds a
--      stored version's counts in an incremental training.
--
-- A table of counts has a row for each (term, label) pair that occurs.
{% from 'common/expansion.sql' import expand_labels %}
{% from 'common/text/macros.sql' import
    BIGRAM_BASE, MAX_WORD_LENGTH, concat_texts, strip_suffixes, tokenize %}

-- name: render_term_ctes(
--     documents, columns, lexicon, roots, keep, options, is_single_text, is_distinct)
--     -> expression
{#
    Render CTEs for the caller's WITH clause, where the planner can merge them with its joins.
    The last is terms (the columns in `keep`, term_id, word, repeats). term_id is NULL for a stop
    word or an unknown one. With `is_distinct`, a text has each term once. Otherwise, for a single
    text, one row can represent `repeats` occurrences of a word.
#}
{% set has_bigrams = options.ngrams == 2 %}
{% set keys = keep | join(', ') %}
{#
    The hint makes the lexicon the build side of the hash joins. In a stored function that is called
    on a column, each word's row contains a copy of its whole text.
#}
{% set WORDS_PER_TEXT = 5000 if is_single_text else 200 %}
{% set texts = add_cardinality_hint(documents ~ ' AS documents', WORDS_PER_TEXT) %}
{% set tokens = tokenize(options, texts, concat_texts(columns), keep, numbered=has_bigrams) %}
{% set merges_repeats = is_single_text and not has_bigrams and not is_distinct %}
words AS (
    {{ (merge_duplicate_words(tokens) if merges_repeats else tokens) | indent }}
),

stems AS (
    SELECT
        words.*,
        {{ 'coalesce(lexicon.stem_id, roots.stem_id)' if roots else 'lexicon.stem_id' }} AS term_id
    FROM words
    LEFT JOIN {{ lexicon }} AS lexicon ON lexicon.word = words.word
    {% if roots %}
    -- A word that is not in the lexicon uses the stem of a known word with the same root.
    LEFT JOIN {{ roots }} AS roots ON roots.root = CASE
        WHEN lexicon.word IS NULL AND length(words.word) BETWEEN 1 AND {{ MAX_WORD_LENGTH }}
        THEN {{ strip_suffixes('words.word', options) | indent(8) }}
    END
    {% endif %}
    {% if has_bigrams %}
    -- Bigrams skip stop words, which are in the lexicon with no stem.
    WHERE words.word <> '' AND (lexicon.word IS NULL OR lexicon.stem_id IS NOT NULL)
    {% endif %}
),

{% if has_bigrams %}
with_bigrams AS (
    SELECT {{ keys }}, word, term_id FROM stems
    UNION ALL
    SELECT
        {{ keys }},
        word || ' ' || lead(word) OVER in_order,
        term_id * {{ BIGRAM_BASE }} + lead(term_id) OVER in_order
    FROM stems
    WINDOW in_order AS (PARTITION BY row_id ORDER BY place)
),

{% endif %}
terms AS (
    SELECT
        {{ keys }},
        term_id,
        {{ 'min(word) AS word' if is_distinct else 'word' }},
        {{ 'repeats' if merges_repeats else '1 AS repeats' }}
    FROM {{ 'with_bigrams' if has_bigrams else 'stems' }}
    {% if is_distinct %}
    GROUP BY {{ keys }}, term_id
    {% endif %}
)

-- name: number_documents(documents) -> (row_id, label_id, text)
-- Assign a row_id to each text.
SELECT row_number() OVER () AS row_id, label_id, text FROM {{ documents }} AS documents

-- name: count_terms(term_ctes) -> (term_id, label_id, occurrences)
-- Count the occurrences of each term per label.
WITH {{ term_ctes }}

SELECT /* summary */ term_id, label_id, {{ double('count(*)') }} AS occurrences
FROM terms
WHERE term_id IS NOT NULL
GROUP BY term_id, label_id

-- name: count_stems(word_counts, lexicon) -> (term_id, label_id, occurrences)
-- Sum the counts of each stem's words.
SELECT stem_id AS term_id, label_id, sum({{ double('counts.occurrences') }}) AS occurrences
FROM {{ word_counts }} AS counts
JOIN {{ lexicon }} AS lexicon ON lexicon.word = counts.word
WHERE stem_id IS NOT NULL
GROUP BY stem_id, label_id

-- name: add_stored_counts(counts, labels, lexicon, base_version_id, options)
--     -> (term_id, label_id, occurrences)
-- Add the base version's term counts to `counts`, after remapping its stem_ids and label_ids.
WITH stem_mapping AS (
    SELECT old.stem_id AS old_id, min(lexicon.stem_id) AS new_id
    FROM sqlml._lexicon AS old
    JOIN {{ lexicon }} AS lexicon ON lexicon.word = old.word
    WHERE old.version_id = {{ base_version_id }} AND old.stem_id IS NOT NULL
    GROUP BY old.stem_id
),

label_mapping AS (
    SELECT old.label_id AS old_id, labels.label_id AS new_id
    FROM sqlml._labels AS old
    JOIN {{ labels }} AS labels ON labels.label = old.label
    WHERE old.version_id = {{ base_version_id }}
),

stored AS (
    SELECT
        {% if options.ngrams == 2 %}
        coalesce(first.new_id, 0) * {{ BIGRAM_BASE }} + last.new_id AS term_id,
        {% else %}
        last.new_id AS term_id,
        {% endif %}
        unnest(label_ids) AS old_label_id,
        unnest(occurrences) AS occurrences
    FROM sqlml._term_statistics AS old
    JOIN stem_mapping AS last ON last.old_id = old.term_id % {{ BIGRAM_BASE }}
    {% if options.ngrams == 2 %}
    LEFT JOIN stem_mapping AS first
        ON first.old_id * {{ BIGRAM_BASE }} = old.term_id - old.term_id % {{ BIGRAM_BASE }}
    {% endif %}
    WHERE old.version_id = {{ base_version_id }}
)

SELECT term_id, label_id, sum(occurrences) AS occurrences
FROM (
    SELECT term_id, label_id, occurrences FROM {{ counts | indent }} AS new_counts
    UNION ALL
    SELECT term_id, new_id, {{ double('occurrences') }}
    FROM stored
    JOIN label_mapping ON old_id = old_label_id
) AS all_counts
GROUP BY term_id, label_id

-- name: check_vocabulary(counts, options, count_column='total') -> (message)
-- Check that the vocabulary is not empty.
SELECT 'No words are left to learn from: the texts hold only stop words and punctuation'
    {% if options.min_count > 1 %}
    || ', or words that occur fewer than {{ options.min_count }} times (min_count).'
    {% else %}
    || '.'
    {% endif %}
WHERE NOT EXISTS (
    SELECT 1 FROM {{ counts }}
    {% if options.min_count > 1 %}
    GROUP BY term_id HAVING sum({{ count_column }}) >= {{ options.min_count }}
    {% endif %}
)

-- name: subtract_counts(counts, excluded_counts) -> (term_id, label_id, occurrences)
-- Subtract the term counts of the held-out rows from `counts`.
SELECT term_id, label_id, counts.occurrences - coalesce(excluded.occurrences, 0) AS occurrences
FROM {{ counts }} AS counts
LEFT JOIN {{ excluded_counts }} AS excluded USING (term_id, label_id)
WHERE counts.occurrences > coalesce(excluded.occurrences, 0)

-- name: attach_term_words(terms, stem_words, options) -> (..., stem, word)
-- Attach each term's stem and most frequent word.
WITH stem_words AS {{ stem_words }}

{% if options.ngrams == 2 %}
SELECT
    terms.*,
    concat_ws(' ', first.stem, last.stem) AS stem,
    concat_ws(' ', first.word, last.word) AS word
FROM {{ terms }} AS terms
LEFT JOIN stem_words AS first
    ON first.stem_id * {{ BIGRAM_BASE }} = terms.term_id - terms.term_id % {{ BIGRAM_BASE }}
JOIN stem_words AS last ON last.stem_id = terms.term_id % {{ BIGRAM_BASE }}
{% else %}
SELECT terms.*, stem_words.stem, stem_words.word
FROM {{ terms }} AS terms
JOIN stem_words ON stem_words.stem_id = terms.term_id
{% endif %}

-- name: unpack_weights(term_weights, labels, kept) -> (..., weight_*)
-- Unpack each term's weights into a column for each label.
SELECT {{ kept }}, {{ expand_labels(labels, 'weights[<label_id>] AS weight_<label_id>') }}
FROM (
    -- The slice decompresses the array once, and not once for each label.
    SELECT {{ kept }}, weights[1:] AS weights
    FROM {{ term_weights }} AS term_weights
    {{ optimization_barrier }}
) AS unpacked
