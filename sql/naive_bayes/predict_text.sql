-- Naive Bayes on text: prediction.
--
--     score(label) = bias(label) + number of known terms * default_weight(label)
--                    + sum over the known terms that occur under the label of weight(term, label)
--
-- Unknown terms are ignored. common/classification turns the scores into probabilities.
--
-- A stored function scores one text, with a row for each label: select_known_terms, score_text.
-- A batch has a column for each label: unpack_term_weights, sum_term_weights, score_texts.
-- `term_ctes` is render_term_ctes of common/text/terms.sql, which defines `terms`.
--
-- A term's `weights` are sparse, with an element for each of `label_ids`, or dense, indexed by
-- label_id. A label_id beyond the end of a dense array has weight 0.
-- A version that release 0.1.0 trained has only dense weights, in _term_weights, and its default
-- weights are 0.
{% from 'common/expansion.sql' import expand_labels %}
{% from 'common/classification/macros.sql' import define_top_two_cte, select_top_two_labels %}
{% from 'common/text/macros.sql' import BIGRAM_BASE %}
{% from 'engines/' ~ engine ~ '/arrays.sql' import densify_array, sum_arrays_with_totals %}
{% from 'naive_bayes/variants.sql' import compute_score, get_term_weight %}

{#
    Render `dense` for a batch on a dense version, because an unmigrated schema
    lacks the sparse tables. Otherwise render `sparse`, which is valid for both kinds of version.
#}
{% macro choose_by_storage(version_id, is_batch, sparse, dense) -%}
{% if is_batch %}
{% call dynamic_sql() %}
SELECT CASE
    WHEN EXISTS (SELECT 1 FROM sqlml._term_weights WHERE version_id = {{ version_id }})
    THEN {{ render_text_expression(dense) }}
    ELSE {{ render_text_expression(sparse) }}
END
{% endcall %}
{% else %}
{{ sparse }}
{%- endif %}
{%- endmacro %}

-- name: select_label_weights(version_id, is_batch) -> (label_id, bias, default_weight)
-- Select a version's bias and default weight for each label.
{# The slice decompresses the array once, and not once for each label. #}
{% set default_weight -%}
(SELECT weights[1:] FROM sqlml._default_weights WHERE version_id = {{ version_id }})[label_id]
{%- endset %}
SELECT
    label_id,
    bias,
    coalesce({{ choose_by_storage(version_id, is_batch, default_weight, double(0)) }}, 0)
        AS default_weight
FROM sqlml._label_weights
WHERE version_id = {{ version_id }}

-- name: select_term_weights(version_id, is_batch) -> (term_id, stem, label_ids, weights)
-- Select a version's weights for each term. `label_ids` is NULL if `weights` is dense.
{% set sparse -%}
UNION ALL
SELECT
    version_id,
    term_id,
    stem,
    CASE WHEN label_ids[array_length(label_ids, 1)] > array_length(weights, 1) THEN label_ids END,
    weights
FROM sqlml._term_statistics
{%- endset %}
SELECT term_id, stem, label_ids, weights
FROM (
    SELECT version_id, term_id, stem, CAST(NULL AS INTEGER[]) AS label_ids, weights
    FROM sqlml._term_weights
    {{ choose_by_storage(version_id, is_batch, sparse, '') }}
) AS all_terms
WHERE version_id = {{ version_id }} AND weights IS NOT NULL

-- name: select_known_terms(term_ctes, term_weights) -> (term_id, word, repeats, stem, weights)
-- Select one text's terms that are in the vocabulary, with their dense weights.
WITH {{ term_ctes }}

SELECT
    terms.term_id, terms.word, terms.repeats, term_weights.stem,
    CASE
        WHEN label_ids IS NULL THEN weights
        ELSE {{ densify_array('label_ids', 'weights') | indent(8) }}
    END AS weights
FROM terms
JOIN {{ term_weights }} AS term_weights ON term_weights.term_id = terms.term_id

-- name: score_text(known_terms, labels, label_weights, variant) -> (label_id, score, known_words)
-- Score one text under every label.
{% set label_count %}(SELECT count(*) FROM {{ labels }} AS labels){% endset %}
{% set totals = {
    'term_count': 'repeats',
    'known_words': 'CASE WHEN term_id < %s THEN repeats END' % BIGRAM_BASE,
} %}
WITH known AS {{ known_terms }},

weight_sums AS MATERIALIZED (
    {{ sum_arrays_with_totals('known', 'weights', 'repeats', label_count, totals) | indent }}
)

SELECT
    label_id,
    {{ compute_score(variant, 'bias', 'default_weight', 'term_count', 'sums[label_id]') | indent }}
        AS score,
    known_words
FROM {{ label_weights }} AS label_weights
CROSS JOIN weight_sums

-- name: unpack_term_weights(term_weights, labels) -> (term_id, weight_*)
-- Unpack each term's weights into a column for each label.
SELECT
    term_id,
    {% call expand_labels(labels) %}
    weights[
        CASE WHEN label_ids IS NULL THEN <label_id> ELSE array_position(label_ids, <label_id>) END
    ] AS weight_<label_id>
    {% endcall %}
FROM (
    -- A slice decompresses the array once, and not once for each label.
    SELECT term_id, label_ids[1:] AS label_ids, weights[1:] AS weights
    FROM {{ term_weights | indent }} AS term_weights
    WHERE weights IS NOT NULL
    {{ optimization_barrier }}
) AS unpacked

-- name: sum_term_weights(term_ctes, weight_columns, labels)
--     -> (row_id, term_count, known_words, weight_sum_*)
-- Sum the weights of each text's terms.
WITH {{ term_ctes }}

SELECT
    row_id,
    count(*) AS term_count,
    count(*) FILTER (WHERE terms.term_id < {{ BIGRAM_BASE }}) AS known_words,
    {{ expand_labels(labels, 'sum(weight_<label_id>) AS weight_sum_<label_id>') }}
FROM terms
JOIN {{ weight_columns }} AS weights ON weights.term_id = terms.term_id
GROUP BY row_id

-- name: score_texts(documents, weight_sums, labels, label_weights, variant, has_feature_scores)
--     -> (row_id, known_words, score_*)
-- Score every text under every label. The score of a text with no known term is the bias.
SELECT
    documents.row_id,
    coalesce(known_words, 0) AS known_words,
    {% call expand_labels(labels) %}
    {{ compute_score(
        variant, 'biases[<label_id>]', 'default_weights[<label_id>]', 'coalesce(term_count, 0)',
        'weight_sum_<label_id>'
    ) }}{{ ' + documents.score_<label_id>' if has_feature_scores }} AS score_<label_id>
    {% endcall %}
FROM {{ documents }} AS documents
{{ row_join }} {{ weight_sums }} AS sums ON sums.row_id = documents.row_id
CROSS JOIN (
    SELECT
        array_agg(bias ORDER BY label_id) AS biases,
        array_agg(default_weight ORDER BY label_id) AS default_weights
    FROM {{ label_weights }} AS label_weights
) AS by_label
{{ optimization_barrier }}

-- name: explain_text(scores, labels, label_weights, known_terms)
--     -> (word, stem, occurrences, prediction, runner_up, contribution, place)
-- Compute each term's contribution to the log odds against the runner-up.
WITH {{ define_top_two_cte(scores, labels) }},

contributions AS (
    SELECT
        min(known.word) AS word,
        {{ as_text('known.stem') }} AS stem,
        sum(repeats) FILTER (WHERE side = 1) AS occurrences,
        {{ select_top_two_labels() | indent(8) }},
        sum(side * repeats * {{ get_term_weight() }}) AS contribution
    FROM {{ known_terms | indent }} AS known
    CROSS JOIN (top_two JOIN {{ label_weights }} AS label_weights USING (label_id))
    GROUP BY {{ as_text('known.stem') }}
)

SELECT *, row_number() OVER (ORDER BY contribution DESC, stem) AS place FROM contributions
