-- Nearest neighbors: the public views.
{% from 'neighbors/macros.sql' import get_public_id %}

-- name: keywords_history() -> (...)
-- The terms of each text in a nearest-neighbors model, ranked by TF-IDF.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    {{ get_public_id('points') }} AS id,  -- The text's id, or without the option id, its number.
    row_number() OVER (
        PARTITION BY
            versions.model, versions.version, versions.is_live, {{ get_public_id('points') }}
        ORDER BY terms.x DESC, {{ as_text('vocabulary.stem') }}
    ) AS place,  -- The term's rank in the text, from 1 for the greatest tf_idf.
    vocabulary.word,  -- The term's most frequent form.
    vocabulary.stem,  -- The term's stem, or the stems of a pair.
    terms.x AS tf_idf,  -- The term's value in the text. A text's squared values add up to 1.
    vocabulary.texts,  -- The number of texts that have the term.
    vocabulary.idf  -- 1 + ln((1 + all texts) / (1 + texts)).
FROM sqlml.versions AS versions
JOIN sqlml._points AS points ON points.version_id = versions.version_id
JOIN sqlml._point_terms AS terms
    ON terms.version_id = points.version_id AND terms.point_id = points.point_id
JOIN sqlml._point_vocabulary AS vocabulary
    ON vocabulary.version_id = terms.version_id AND vocabulary.term_id = terms.term_id

-- name: neighbor_features_history() -> (...)
-- The features of each row in a nearest-neighbors model.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    elements.id,  -- The row's id as text, or without the option id, its number.
    terms.feature,  -- The column's name.
    axes.origin + elements.x * axes.unit AS value,  -- A number, after filling in and clipping.
    CASE WHEN axes.unit IS NOT NULL THEN elements.x END AS scaled,  -- That number, after scaling.
    CASE
        WHEN terms.kind = 'other' THEN '(other)'
        ELSE terms.level
    END AS level  -- A category's value.
FROM sqlml.versions AS versions
JOIN (
    SELECT
        version_id,
        {{ get_public_id('points') }} AS id,
        generate_subscripts(points.x, 1) AS feature_id,
        unnest(points.x) AS x
    FROM sqlml._points AS points
) AS elements ON elements.version_id = versions.version_id
LEFT JOIN sqlml._point_axes AS axes
    ON axes.version_id = elements.version_id AND axes.feature_id = elements.feature_id
{# A number has one term, and a category's element is its term_id. One equality covers both, so
   that the join can use a hash table. #}
JOIN sqlml._terms AS terms
    ON terms.version_id = elements.version_id
    AND terms.feature_id = elements.feature_id
    AND CASE WHEN terms.kind = 'number' THEN 0 ELSE terms.term_id END
        = CASE WHEN axes.unit IS NULL THEN elements.x ELSE 0 END

-- name: neighbor_rows_history() -> (...)
-- The training rows in a nearest-neighbors model.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    {{ get_public_id('points') }} AS id,  -- The row's id, or without the option id, its number.
    labels.label,  -- The row's target, if that is a label.
    points.target AS value  -- The row's target, if that is a number.
FROM sqlml.versions AS versions
JOIN sqlml._points AS points ON points.version_id = versions.version_id
LEFT JOIN sqlml._labels AS labels
    ON labels.version_id = points.version_id AND labels.label_id = points.label_id
