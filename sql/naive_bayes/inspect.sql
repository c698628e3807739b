-- Naive Bayes: the queries of the commands `sqlml show` and `sqlml diff`.
-- For each label, a word or a level x is ranked by its term in the Kullback-Leibler divergence:
-- P(x | label) * ln(P(x | label) / P(x)).
{% set SHOWN_WORDS, SHOWN_LEVELS = 6, 4 %}

-- name: select_indicative_words(model, version) -> (label, row_count, prior, telling_words)
-- List the words that are most indicative of each label.
SELECT
    priors.label,
    priors.row_count,
    priors.probability AS prior,
    string_agg(word, ', ' ORDER BY word_rank) AS telling_words
FROM sqlml.class_priors_history AS priors
LEFT JOIN (
    SELECT
        label,
        word,
        row_number() OVER (
            PARTITION BY label
            ORDER BY p_word_given_label * ln(p_word_given_label / p_word) DESC, word
        ) AS word_rank
    FROM sqlml.word_probabilities_history
    WHERE model = '{{ model }}' AND version = {{ version }} AND occurrences > 0
) AS words ON words.label = priors.label AND word_rank <= {{ SHOWN_WORDS }}
WHERE priors.model = '{{ model }}' AND priors.version = {{ version }}
GROUP BY priors.label, priors.row_count, priors.probability
ORDER BY priors.row_count DESC, priors.label

-- name: select_indicative_levels(model, version) -> (label, row_count, prior, telling_levels)
-- List the levels that are most indicative of each label.
SELECT
    priors.label,
    priors.row_count,
    priors.probability AS prior,
    string_agg(feature || '=' || level, ', ' ORDER BY level_rank) AS telling_levels
FROM sqlml.class_priors_history AS priors
LEFT JOIN (
    SELECT
        label,
        feature,
        level,
        row_number() OVER (
            PARTITION BY label
            ORDER BY p_level_given_label * ln(p_level_given_label / p_level) DESC, place
        ) AS level_rank
    FROM sqlml.level_probabilities_history
    WHERE model = '{{ model }}' AND version = {{ version }}
        AND row_count > 0 AND p_level_given_label > p_level
) AS levels ON levels.label = priors.label AND level_rank <= {{ SHOWN_LEVELS }}
WHERE priors.model = '{{ model }}' AND priors.version = {{ version }}
GROUP BY priors.label, priors.row_count, priors.probability
ORDER BY priors.row_count DESC, priors.label

-- name: select_numeric_distributions(model, version) -> (feature, label, row_count, mean, std_dev)
-- List each numeric feature's distribution under each label.
SELECT feature, label, row_count, mean, std_dev
FROM sqlml.number_distributions_history
WHERE model = '{{ model }}' AND version = {{ version }}
ORDER BY place, label

-- name: select_parameters(labels, lexicon, terms, likelihoods) -> (name, value)
-- List the counts of labels and stems, and each label's means, deviations and level probabilities.
WITH parameters AS (
    SELECT term || ' under ' || label AS name, mean, sqrt(variance) AS deviation, probability
    FROM {{ likelihoods }} AS likelihoods
    JOIN {{ terms }} AS terms USING (term_id)
    JOIN {{ labels }} AS labels USING (label_id)
)

SELECT 'rows of ' || label AS name, {{ double('row_count') }} AS value FROM {{ labels }} AS labels
UNION ALL
SELECT 'occurrences of ' || stem, sum(occurrences)
FROM {{ lexicon }} AS lexicon
WHERE stem IS NOT NULL AND occurrences > 0
GROUP BY stem
UNION ALL SELECT 'mean of ' || name, mean FROM parameters WHERE mean IS NOT NULL
UNION ALL SELECT 'deviation of ' || name, deviation FROM parameters WHERE deviation IS NOT NULL
UNION ALL SELECT 'share of ' || name, probability FROM parameters WHERE probability IS NOT NULL
