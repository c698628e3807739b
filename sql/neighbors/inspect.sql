-- Nearest neighbors: the queries of `sqlml show`, `sqlml diff` and `sqlml drift`.
{% set MAX_SHOWN_TERMS = 20 %}

-- name: show_features(model, version) -> (feature, filled_with, unit, levels)
-- List each feature's imputed value, its scale `unit` and its number of levels.
SELECT feature, max(fill) AS filled_with, max(unit) AS unit, nullif(count(level), 0) AS levels
FROM sqlml._versions AS versions
JOIN sqlml._terms AS terms ON terms.version_id = versions.version_id AND terms.feature_id > 0
LEFT JOIN sqlml._point_axes AS axes
    ON axes.version_id = terms.version_id AND axes.feature_id = terms.feature_id
WHERE model = '{{ model }}' AND version = {{ version }}
GROUP BY terms.feature_id, feature
ORDER BY terms.feature_id

-- name: show_terms(model, version) -> (word, texts, idf)
-- Show the terms with the greatest total weight over all the texts.
SELECT word, texts, idf
FROM sqlml._versions AS versions
JOIN sqlml._point_vocabulary AS vocabulary ON vocabulary.version_id = versions.version_id
WHERE model = '{{ model }}' AND version = {{ version }}
ORDER BY texts * (idf - 1) DESC, {{ as_text('stem') }}
LIMIT {{ MAX_SHOWN_TERMS }}

-- name: select_tabular_parameters(version_id) -> (name, value)
-- Select each numeric feature's fill value and deviation, and each level's relative frequency.
SELECT statistic || ' of ' || term AS name, value
FROM (
    SELECT
        term,
        unnest(ARRAY['middle', 'deviation', 'share']) AS statistic,
        unnest(ARRAY[
            fill,
            deviation,
            CASE
                WHEN kind = 'level'
                THEN {{ double('row_count') }} / sum(row_count) OVER (PARTITION BY feature_id)
            END
        ]) AS value
    FROM sqlml._terms
    WHERE version_id = {{ version_id }} AND feature_id > 0
) AS term_statistics
WHERE value IS NOT NULL

-- name: select_text_parameters(version_id) -> (name, value)
-- Select each term's inverse document frequency.
SELECT 'idf of ' || stem AS name, idf AS value
FROM sqlml._point_vocabulary
WHERE version_id = {{ version_id }}

-- name: combine_drift(input_drift, prediction_drift, bins, options) -> (...)
-- Combine the input drift rows and the prediction drift rows.
SELECT * FROM {{ input_drift }} AS input_drift
UNION ALL
SELECT * FROM {{ prediction_drift }} AS prediction_drift
{% if options.predicts_numbers %}
-- The histogram of the predictions, feature 0, exists only if training had a holdout.
WHERE EXISTS (SELECT 1 FROM {{ bins }} AS bins WHERE feature_id = 0)
{% endif %}
