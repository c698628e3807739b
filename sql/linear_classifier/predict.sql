-- Linear classifiers: prediction, and inspection of a stored version.
--
-- The stored weights include the SVM's sharpness, so every score is on the scale of log odds:
--
--     on columns   score[label] = sum(weight[label, term] * value[term])
--     on text      score[label] = bias[label] + sum(weight[label, term] * tf_idf[term]) / norm
--
-- where `norm` is the Euclidean norm of the document's TF-IDF values. common/classification
-- selects the best label, and converts the scores to probabilities by a softmax.
--
-- One row of columns: 1. select_input_terms   2. score_row or explain_row
-- One document:       1. select_known_terms   2. score_document or explain_document
-- Many documents:     score_documents
-- Many rows of columns are scored by expressions that common/features writes from the weights.
{% from 'common/classification/macros.sql' import define_top_two_cte, select_top_two_labels %}
{% from 'common/expansion.sql' import expand_labels %}
{% from 'common/text/macros.sql' import BIGRAM_BASE %}
{% from 'common/text/tf_idf.sql' import compute_tf_idf %}

{% set TOP_WORD_COUNT = 6 %}

{% macro sum_scores(input_terms) -%}
SELECT label_id, sum(weight * value ORDER BY term_id) AS score
FROM {{ input_terms }} AS input_terms
GROUP BY label_id
{%- endmacro %}

{# ---- Columns ---- #}

-- name: select_input_terms(term_values, logits)
--     -> (label_id, term_id, feature_id, feature, given, value, weight, mean)
-- Select the value of each term for one row of inputs, with each label's weight.
{# `given` is the feature's input as text. #}
SELECT label_id, term_id, feature_id, feature, given, value, weight, mean
FROM {{ term_values }} AS term_values
JOIN {{ logits }} AS logits USING (term_id)

-- name: score_row(input_terms) -> (label_id, score)
-- Compute each label's score for one input row.
{{ sum_scores(input_terms) }}

-- name: explain_row(input_terms, labels)
--     -> (feature_id, feature, value, contribution, prediction, runner_up, place)
-- Compute each feature's contribution to the log odds of the best label against the runner-up.
-- The contributions are differences from the baseline, which is the log odds of the mean row.
{% set scores %}({{ sum_scores('input_terms') }}){% endset %}
WITH input_terms AS MATERIALIZED {{ input_terms }},

{{ define_top_two_cte(scores, labels) }},

signed AS (
    SELECT input_terms.*, side * weight AS effect FROM input_terms JOIN top_two USING (label_id)
)

SELECT
    *,
    {{ select_top_two_labels() }},
    row_number() OVER (ORDER BY feature_id = 0, abs(contribution) DESC, feature_id) AS place
FROM (
    SELECT feature_id, feature, given AS value, sum(effect * (value - mean)) AS contribution
    FROM signed
    WHERE feature_id > 0
    GROUP BY feature_id, feature, given
    UNION ALL
    SELECT 0, '(baseline)', NULL, sum(effect * mean) FROM signed
) AS contributions

{# ---- Text ---- #}

-- name: select_known_terms(terms, term_weights)
--     -> (term_id, word, occurrences, stem, weights, value)
-- Select one document's terms that are in the vocabulary, with their TF-IDF values and weights.
WITH {{ terms }}

SELECT counts.*, stem, weights, {{ compute_tf_idf('occurrences') }} AS value
FROM (
    SELECT term_id, min(word) AS word, sum(repeats) AS occurrences FROM terms GROUP BY term_id
) AS counts
JOIN {{ term_weights }} AS term_weights ON term_weights.term_id = counts.term_id

-- name: score_document(known_terms, biases) -> (label_id, score, known_words)
-- Compute each label's score for one document.
{% set label_count %}(SELECT count(*) FROM {{ biases }}){% endset %}
WITH known AS {{ known_terms }},

totals AS MATERIALIZED (
    SELECT
        {{ sum_arrays('known', 'weights', 'value', label_count) | indent(8) }} AS total,
        sqrt(sum(value * value)) AS norm,
        coalesce(sum(occurrences) FILTER (WHERE term_id < {{ BIGRAM_BASE }}), 0) AS known_words
    FROM known
)

SELECT labels.label_id, bias + coalesce(total[labels.label_id] / norm, 0) AS score, known_words
FROM {{ biases }} AS labels
CROSS JOIN totals

-- name: explain_document(known_terms, scores, labels)
--     -> (word, stem, occurrences, prediction, runner_up, contribution, place)
-- Compute each term's contribution to the log odds of the best label against the runner-up.
WITH {{ define_top_two_cte(scores, labels) }}

SELECT *, row_number() OVER (ORDER BY contribution DESC, {{ as_text('stem') }}) AS place
FROM (
    SELECT
        word, stem, occurrences, best.label AS prediction, second.label AS runner_up,
        value / sqrt(sum(value * value) OVER ())
            * (weights[best.label_id] - weights[second.label_id]) AS contribution
    FROM {{ known_terms | indent }} AS known
    JOIN top_two AS best ON best.side = 1
    JOIN top_two AS second ON second.side = -1
) AS contributions

-- name: score_documents(documents, counts, weight_columns, biases)
--     -> (row_id, known_words, score_*)
-- Compute each label's score for every document.
-- If a document has no term in the vocabulary, each label's score is its bias.
SELECT
    documents.row_id,
    coalesce(known_words, 0) AS known_words,
    {% call expand_labels(biases) %}
    <bias:double> + coalesce(total_<label_id> / norm, 0) AS score_<label_id>
    {% endcall %}
FROM {{ documents }} AS documents
{{ row_join }} (
    SELECT
        row_id,
        sum(occurrences) FILTER (WHERE term_id < {{ BIGRAM_BASE }}) AS known_words,
        sqrt(sum(value * value)) AS norm,
        {{ expand_labels(biases, 'sum(value * weight_<label_id>) AS total_<label_id>') }}
    FROM (
        SELECT
            row_id, occurrences, weights.*,
            {{ compute_tf_idf('occurrences') }} AS value{{ projection_barrier }}
        FROM {{ counts | indent(8) }} AS counts
        JOIN {{ weight_columns }} AS weights ON weights.term_id = counts.term_id
    ) AS known
    GROUP BY row_id
) AS totals ON totals.row_id = documents.row_id
{{ optimization_barrier }}

{# ---- sqlml diff and sqlml show ---- #}

-- name: select_text_parameters(version_id) -> (name, value)
-- Select the weight of each term for each label.
SELECT label || ': ' || coalesce(stem, word) AS name, weight AS value
FROM sqlml.word_weights_history AS weights
JOIN sqlml._versions USING (model, version)
WHERE version_id = {{ version_id }}

-- name: show_coefficients(model, version)
--     -> (label, term, coefficient, odds_ratio, std_error, p_value, status)
-- Show the coefficients of a logistic regression.
SELECT label, term, coefficient, odds_ratio, std_error, p_value, nullif(status, 'fitted') AS status
FROM sqlml.coefficients_history
WHERE model = '{{ model }}' AND version = {{ version }}
ORDER BY label, place

-- name: show_weights(model, version) -> (label, term, weight)
-- Show the weights of an SVM.
SELECT label, term, coefficient AS weight
FROM sqlml.coefficients_history
WHERE model = '{{ model }}' AND version = {{ version }}
ORDER BY label, place

-- name: show_top_words(model, version) -> (label, row_count, telling_words)
-- Show the words with the greatest weight for each label.
WITH labels AS (
    SELECT *, count(*) OVER () AS label_count
    FROM sqlml._labels
    WHERE version_id = (
        SELECT version_id
        FROM sqlml._versions
        WHERE model = '{{ model }}' AND version = {{ version }}
    )
),

-- In a binary classifier, only label 2 has weights, so label 1 uses the negated weights.
word_weights AS (
    SELECT
        label_id,
        word,
        CASE WHEN label_count = 2 AND label_id = 1 THEN -weights[2] ELSE weights[label_id] END
            AS weight
    FROM labels
    JOIN sqlml._text_weights USING (version_id)
)

SELECT label, row_count, string_agg(word, ', ' ORDER BY word_rank) AS telling_words
FROM labels
LEFT JOIN (
    SELECT
        label_id,
        word,
        row_number() OVER (PARTITION BY label_id ORDER BY weight DESC, word) AS word_rank
    FROM word_weights
    WHERE weight > 0
) AS words ON words.label_id = labels.label_id AND word_rank <= {{ TOP_WORD_COUNT }}
GROUP BY label, row_count
ORDER BY row_count DESC, label
