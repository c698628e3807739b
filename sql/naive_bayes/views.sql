-- The views of naive Bayes.

-- name: word_probabilities_history() -> (...)
-- The counts and probabilities of each word under each label, in a naive Bayes model.
{% set occurrences -%}
coalesce(terms.occurrences[array_position(terms.label_ids, labels.label_id)], 0)
{%- endset %}
WITH probabilities AS (
    SELECT
        versions.model,
        versions.version,
        versions.is_live,
        terms.word,
        terms.stem,
        labels.label,
        {{ occurrences }} AS occurrences,
        {{ double('labels.row_count') }} / versions.rows_used AS prior,
        ({{ occurrences }} + weights.smoothing) / weights.denominator AS likelihood
    FROM sqlml.versions AS versions
    JOIN sqlml._term_statistics AS terms ON terms.version_id = versions.version_id
    JOIN sqlml._labels AS labels ON labels.version_id = versions.version_id
    JOIN sqlml._label_weights AS weights
        ON weights.version_id = labels.version_id AND weights.label_id = labels.label_id
    WHERE terms.word IS NOT NULL
)

SELECT
    model,  -- The model's name.
    version,  -- The version's number.
    is_live,  -- Whether predictions use this version.
    word,  -- The most frequent form of the word or bigram.
    stem,  -- The stem that its forms share.
    label,  -- The label, as text.
    occurrences,  -- Its count under the label. For bernoulli and word-sum, in rows.
    sum(prior * likelihood) OVER same_word
        AS p_word,  -- P(word): P(label) * P(word | label), summed over the labels.
    likelihood AS p_word_given_label,  -- P(word | label), smoothed by alpha except in word-sum.
    prior * likelihood / sum(prior * likelihood) OVER same_word
        AS p_label_given_word  -- P(label | word), by Bayes' rule.
FROM probabilities
WINDOW same_word AS (PARTITION BY model, version, is_live, stem, word)

-- name: level_probabilities_history() -> (...)
-- The counts and probabilities of each category level under each label, in a naive Bayes model.
WITH probabilities AS (
    SELECT
        versions.model,
        versions.version,
        versions.is_live,
        terms.term_id AS place,
        terms.feature,
        CASE
            WHEN terms.kind = 'other' THEN '(other)'
            WHEN terms.level = '' THEN '(missing)'
            ELSE terms.level
        END AS level,
        labels.label,
        likelihoods.row_count,
        {{ double('labels.row_count') }} / versions.rows_used AS prior,
        likelihoods.probability AS likelihood
    FROM sqlml.versions AS versions
    JOIN sqlml._likelihoods AS likelihoods ON likelihoods.version_id = versions.version_id
    JOIN sqlml._terms AS terms
        ON terms.version_id = likelihoods.version_id AND terms.term_id = likelihoods.term_id
    JOIN sqlml._labels AS labels
        ON labels.version_id = likelihoods.version_id AND labels.label_id = likelihoods.label_id
    WHERE likelihoods.probability IS NOT NULL
)

SELECT
    model,  -- The model's name.
    version,  -- The version's number.
    is_live,  -- Whether predictions use this version.
    place,  -- The level's index, for sorting.
    feature,  -- The source's column.
    level,  -- The category's value, (missing), or (other) past max_levels, which is not evidence.
    label,  -- The label, as text.
    row_count,  -- The number of training rows with the level and the label.
    sum(prior * likelihood) OVER same_level
        AS p_level,  -- P(level): P(label) * P(level | label), summed over the labels.
    likelihood AS p_level_given_label,  -- P(level | label), smoothed by alpha.
    prior * likelihood / sum(prior * likelihood) OVER same_level
        AS p_label_given_level  -- P(label | level), by Bayes' rule.
FROM probabilities
WINDOW same_level AS (PARTITION BY model, version, is_live, feature, place)

-- name: number_distributions_history() -> (...)
-- The normal distribution of each numeric feature under each label, in a naive Bayes model.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    terms.term_id AS place,  -- The feature's index, for sorting.
    terms.feature,  -- The source's column.
    labels.label,  -- The label, as text.
    likelihoods.row_count,  -- The number of training rows with the label and a known value.
    likelihoods.mean,  -- The number's mean in those rows.
    likelihoods.variance,  -- Its variance in those rows: the mean squared distance from the mean.
    sqrt(0.5 / nullif(likelihoods.falloff, 0))
        AS std_dev  -- The smoothed standard deviation. NULL if the column is not evidence.
FROM sqlml.versions AS versions
JOIN sqlml._likelihoods AS likelihoods ON likelihoods.version_id = versions.version_id
JOIN sqlml._terms AS terms
    ON terms.version_id = likelihoods.version_id AND terms.term_id = likelihoods.term_id
JOIN sqlml._labels AS labels
    ON labels.version_id = likelihoods.version_id AND labels.label_id = likelihoods.label_id
WHERE terms.kind = 'number'
