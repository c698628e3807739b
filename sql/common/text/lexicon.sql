-- Text: from a source's texts to a lexicon, which maps each distinct word to its stem.
--
--     word   a run of letters, marks and digits, in lower case (see tokenizers.sql)   "hinges"
--     stem   the Snowball stem that a word's forms share. A stop word has none         "hinge"
--     root   the word without regular suffixes, by regular expressions                 "hing"
--     term   a stem, or with ngrams=2 also a bigram of adjacent stems. Models count terms
--
-- Only distinct words are stemmed, and only in training. Prediction looks a word up in the stored
-- lexicon, and an unseen word takes the stem of a known word with the same root.
-- With stem=False, each word is its own stem, and no suffix rules or irregular forms apply.
-- The default stop words are the articles (a, an, the) in sqlml/core/text/languages.toml.
--
-- Steps:
--   1. select_examples reads the source.
--   2. count_words tokenizes the texts, and counts each word per label.
--   3. list_words adds the stop words and irregular forms to the distinct words.
--   4. The Snowball stemmer runs on select_unstemmed_words.
--   5. build_lexicon numbers the stems. terms.sql then counts the terms.
{% from 'common/macros.sql' import format_column_value %}
{% from 'common/classification/macros.sql' import is_label, is_nonblank %}
{% from 'common/text/macros.sql' import MAX_WORD_LENGTH, concat_texts, strip_suffixes, tokenize %}

{# Return a one-row relation named `alias`, whose column `list` is the constant `value`. #}
{% macro select_constant(value, alias) -%}
(SELECT {{ literal(value) }} AS list) AS {{ alias }}
{%- endmacro %}

-- name: select_examples(source, columns, target, key) -> (text, label, row_fingerprint)
-- Select each row's text and label. `label` is NULL if the text is blank or the target is missing.
SELECT
    text,
    CASE WHEN {{ is_nonblank('text') }} AND {{ is_label('label', target) }} THEN label END AS label,
    {{ "coalesce(row_key, '')" if key else 'text' }} AS row_fingerprint
FROM (
    SELECT
        {{ as_text(concat_texts(columns | map('quote') | list)) }} AS text,
        {% if key %}
        {{ as_text(quote(key)) }} AS row_key,
        {% endif %}
        {{ format_column_value(quote(target.name), target) }} AS label
    FROM {{ source }} AS source
) AS renamed

-- name: count_words(documents, labels, options) -> (word, label_id, occurrences)
-- Count the words for each label.
{% set row_count %}(SELECT sum(row_count) FROM {{ labels }}){% endset %}
WITH documents AS {{ render_materialization_hint(row_count) }} (
    SELECT label_id, text FROM {{ documents | indent }} AS documents
),

{% if has_slow_regex %}
-- Most space-delimited strings are duplicates, so each distinct string is tokenized only once.
chunks AS (
    SELECT label_id, word AS chunk, count(*) AS repeats
    FROM ({{ split_words('documents', 'text', ['label_id']) | indent }}) AS split
    GROUP BY label_id, word
),

words AS (
    {{ tokenize(options, 'chunks', 'chunk', ['label_id', 'repeats']) | indent }}
)
{% else %}
words AS (
    {{ tokenize(options, 'documents', 'text', ['label_id']) | indent }}
)
{% endif %}

SELECT /* summary */
    word, label_id, {{ 'sum(repeats)' if has_slow_regex else 'count(*)' }} AS occurrences
FROM words
WHERE word <> ''
GROUP BY word, label_id

-- name: list_words(word_counts, options, run, base_version_id)
--     -> (word, occurrences, is_listed, lemma, known_stem)
-- List the distinct words.
-- Stop words and irregular forms are listed even with no occurrences, for use in prediction.
-- The lemma is the form to stem: "ran" has the lemma "run", and a stop word has none.
{% set stop_list = select_constant(options.all_stop_words | join(' '), 'stop_list') %}
{% set forms = select_constant(options.irregular_forms, 'forms') %}
WITH stop_words AS (
    SELECT DISTINCT word
    FROM (
        {{ tokenize(options, stop_list, 'list') | indent(8) }}
    ) AS split_list
    WHERE word <> ''
),

irregular AS (
    SELECT split_part(word, ':', 1) AS word, split_part(word, ':', 2) AS lemma
    FROM (
        {{ split_words(forms, as_text('list')) | indent(8) }}
    ) AS pairs
    WHERE word <> ''
),

words AS (
    SELECT word, sum(occurrences) AS occurrences, bool_or(is_listed) AS is_listed
    FROM (
        SELECT word, sum(occurrences) AS occurrences, false AS is_listed
        FROM {{ word_counts }}
        GROUP BY word
        {% if base_version_id %}
        UNION ALL
        SELECT word, occurrences, false FROM sqlml._lexicon WHERE version_id = {{ base_version_id }}
        {% endif %}
        UNION ALL SELECT word, 0, true FROM stop_words
        UNION ALL SELECT word, 0, true FROM irregular
        UNION ALL SELECT lemma, 0, true FROM irregular
    ) AS all_words
    GROUP BY word
)

SELECT
    words.word,
    CAST(words.occurrences AS BIGINT) AS occurrences,
    words.is_listed,
    CASE WHEN stop_words.word IS NULL THEN coalesce(irregular.lemma, words.word) END AS lemma,
    previous.stem AS known_stem
FROM words
LEFT JOIN stop_words ON stop_words.word = words.word
LEFT JOIN irregular ON irregular.word = words.word
-- The previous version's stems are reused, so that retraining stems only new words.
LEFT JOIN sqlml._lexicon AS previous
    ON previous.word = words.word
    {% if base_version_id %}
    AND previous.version_id = {{ base_version_id }}
    {% else %}
    AND previous.version_id = (SELECT previous_version_id FROM {{ run }})
    {% endif %}
WHERE length(words.word) <= {{ MAX_WORD_LENGTH }}

-- name: select_unstemmed_words(words, options) -> (lemma)
-- Stem the words that the previous version's lexicon lacks.
SELECT DISTINCT lemma
FROM {{ words }}
WHERE known_stem IS NULL AND {{ regexp_matches('lemma', options.stemmable_pattern) }}

-- name: parse_stem_pairs(pairs) -> (word, stem)
{#
    This statement is for an engine without a stemmer. `pairs` is the output of the Python stemmer,
    such as 'hinges:hinge ran:ran'.
#}
SELECT split_part(word, ':', 1) AS word, split_part(word, ':', 2) AS stem
FROM ({{ split_words(select_constant(pairs, 'stemmed'), as_text('list')) }}) AS pairs

-- name: build_lexicon(words, stems, options)
--     -> (word, stem, stem_id, root, occurrences, is_listed)
-- Compute each word's stem, stem_id and root.
WITH stemmed AS (
    SELECT
        words.*,
        {% if stems %}
        coalesce(words.known_stem, nullif(stems.stem, ''), words.lemma) AS stem
        {% else %}
        words.lemma AS stem
        {% endif %}
    FROM {{ words }} AS words
    {% if stems %}
    LEFT JOIN {{ stems }} AS stems ON stems.word = words.lemma
    {% endif %}
)

SELECT
    word,
    stem,
    CASE WHEN stem IS NOT NULL THEN dense_rank() OVER (ORDER BY stem) END AS stem_id,
    -- An irregular form has no regular suffixes: "rang" is not the root of "ranges".
    CASE WHEN lemma = word THEN {{ strip_suffixes('word', options) | indent }} END AS root,
    occurrences,
    is_listed
FROM stemmed

-- name: select_most_frequent_words(lexicon, key) -> (root, stem_id, stem, word)
-- Select the most frequent word of each {{ key }}.
SELECT root, stem_id, stem, word
FROM (
    SELECT
        *,
        row_number() OVER (PARTITION BY {{ key }} ORDER BY occurrences DESC, word) AS word_rank
    FROM {{ lexicon }}
    WHERE {{ key }} IS NOT NULL
) AS ranked
WHERE word_rank = 1

-- name: subtract_words(lexicon, excluded_word_counts) -> (word, stem, stem_id, root, occurrences)
-- Remove the words that occur only in held-out rows.
WITH excluded AS (
    SELECT word, sum(occurrences) AS occurrences FROM {{ excluded_word_counts }} GROUP BY word
)

SELECT
    lexicon.word,
    stem,
    stem_id,
    root,
    lexicon.occurrences - coalesce(excluded.occurrences, 0) AS occurrences
FROM {{ lexicon }} AS lexicon
LEFT JOIN excluded ON excluded.word = lexicon.word
WHERE is_listed OR lexicon.occurrences > coalesce(excluded.occurrences, 0)
