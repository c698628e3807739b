-- Naive Bayes on numeric and categorical features: prediction.
--
--     score(label) = ln P(label) + sum over the features of ln P(value | label)
--
-- A model with text adds the scores of predict_text.sql, whose bias then includes ln P(label).
-- common/classification turns the scores into probabilities: it calibrates them (by default, if
-- there is a holdout), and takes exp(score) / sum of exp(score). The argmax is the prediction.
-- A tie goes to the lower label_id, which is the label that sorts first.
--
-- A stored function scores one input, with a row for each label: score_features.
-- A batch has a column for each label: render_feature_scores.
{% from 'common/expansion.sql' import render_sum %}
{% from 'common/classification/macros.sql' import define_top_two_cte, select_top_two_labels %}
{% from 'common/features/encoding.sql' import attach_inputs, clip_number %}
{% from 'common/features/reading.sql' import is_number, read_feature %}
{% from 'naive_bayes/variants.sql' import get_term_weight %}

{#
    Compute the normal log density of `x`. `weight` is the log density at the mean `center`.
    `falloff` is half the precision, 1 / (2 * variance).
#}
{% macro compute_log_density(x, weight, center, falloff) -%}
{{ weight }} - ({{ x }} - {{ center }}) * {{ falloff }} * ({{ x }} - {{ center }})
{%- endmacro %}

{# Render the SQL text of the log density of `x`, with the constants of a `likelihoods` row. #}
{% macro render_log_density(is_evidence, x) -%}
{% set density = compute_log_density(x, '<weight:double>', '<centre:double>', '<falloff:double>') %}
{% set pattern %}CASE WHEN {{ is_evidence }} THEN {{ density }} ELSE 0 END{% endset %}
{{ render_pattern(pattern) }}
{%- endmacro %}

-- name: select_feature_evidence(term_values, likelihoods)
--     -> (label_id, term_id, feature_id, feature, given, evidence)
-- Compute each feature's log likelihood under each label, for one input. Feature 0 is the prior.
SELECT
    label_id, term_id, feature_id, feature, given,
    CASE
        WHEN kind <> 'number' THEN weight
        WHEN abs(value) < reach
        THEN {{ compute_log_density('value', 'weight', 'likelihoods.centre', 'falloff') }}
        ELSE 0
    END AS evidence
FROM {{ term_values }} AS term_values
JOIN {{ likelihoods }} AS likelihoods USING (term_id)
WHERE kind = 'number' OR value = 1

-- name: score_features(evidence, text_scores) -> (label_id, score, known_words?)
-- Score one input's features under every label, and add any scores of its text.
{% set feature_scores %}
SELECT label_id, sum(evidence ORDER BY term_id) AS score
FROM {{ evidence }} AS evidence
GROUP BY label_id
{%- endset %}
{% if text_scores %}
SELECT label_id, feature_scores.score + text_scores.score AS score, known_words
FROM ({{ feature_scores | indent }}) AS feature_scores
JOIN {{ text_scores }} AS text_scores USING (label_id)
{% else %}
{{ feature_scores }}
{% endif %}

-- name: select_linear_weights(likelihoods) -> (output_id, term_id, weight)
-- Select the log probabilities of the prior and of the levels.
SELECT label_id AS output_id, term_id, weight
FROM {{ likelihoods }} AS likelihoods
WHERE falloff IS NULL

-- name: render_feature_scores(linear_scores, likelihoods, terms, numbers, inputs)
--     -> (output_id, score)
-- Render each label's score as SQL text: the linear score plus each numeric feature's log density.
{% set values = [] %}
{% for number in numbers %}
{% set input = inputs[number] if inputs %}
{% set _ = values.append(read_feature(number, input.name, input) if inputs else number.column) %}
{% endfor %}
{% set clipped = clip_number('<x>', '<lowest:double>', '<highest:double>') %}
SELECT output_id, linear.score || ' + ' || densities.score AS score
FROM {{ linear_scores }} AS linear
JOIN (
    SELECT label_id AS output_id, {{ render_sum('<part>', 'part_id') }} AS score
    FROM (
        SELECT
            label_id,
            row_number() OVER (PARTITION BY label_id ORDER BY term_id) AS part_id,
            CASE
                WHEN lowest IS NULL
                THEN {{ render_log_density('abs(<x>) < <reach:double>', '<x>') }}
                ELSE {{ render_log_density(is_number('<x>'), clipped) }}
            END AS part
        FROM {{ likelihoods }} AS likelihoods
        JOIN (
            SELECT term_id, x, lowest, highest
            FROM (
                {{ attach_inputs(terms, numbers, values) | indent(16) }}
            ) AS terms
            WHERE kind = 'number'
        ) AS terms USING (term_id)
    ) AS parts
    GROUP BY label_id
) AS densities USING (output_id)

-- name: explain_features(
--     scores, labels, evidence, text_columns, known_terms=none, label_weights=none)
--     -> (feature, value, prediction, runner_up, contribution, place)
-- Compute each feature's and each word's contribution to the log odds against the runner-up.
WITH {{ define_top_two_cte(scores, labels) }},

parts AS (
    SELECT feature_id, feature, given, {{ as_text("''") }} AS stem, side * evidence AS effect
    FROM {{ evidence | indent }} AS evidence
    JOIN top_two USING (label_id)
    {% if known_terms %}
    UNION ALL
    SELECT
        1, {{ literal(text_columns | join(', ')) }}, word, stem,
        side * repeats * {{ get_term_weight() }}
    FROM {{ known_terms | indent }} AS known
    CROSS JOIN (top_two JOIN {{ label_weights }} AS label_weights USING (label_id))
    UNION ALL
    SELECT 0, NULL, NULL, '', side * bias
    FROM {{ label_weights }} AS label_weights
    JOIN top_two USING (label_id)
    {% endif %}
)

SELECT
    coalesce(min(feature), '(baseline)') AS feature,
    min(given) AS value,
    {{ select_top_two_labels() }},
    sum(effect) AS contribution,
    row_number() OVER (
        ORDER BY feature_id = 0, abs(sum(effect)) DESC, feature_id, {{ as_text('stem') }}
    ) AS place
FROM parts
GROUP BY feature_id, {{ as_text('stem') }}
