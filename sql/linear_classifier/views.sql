-- The public views of the linear classifiers. `coefficients` is in linear_regression/views.sql.

-- name: logistic_fits_history() -> (...)
-- How the training of a logistic regression ended.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    fits.outcome,  -- converged, steadied (ridge added), separated (labels smoothed) or stopped.
    fits.iterations  -- The number of solver iterations on all rows.
FROM sqlml.versions AS versions
JOIN sqlml._linear_fits AS fits ON fits.version_id = versions.version_id
WHERE versions.algorithm = 'logistic-regression'

-- name: svm_fits_history() -> (...)
-- How the training of a linear SVM ended.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    fits.outcome,  -- converged, or stopped (at the iteration limit).
    fits.iterations,  -- The number of solver iterations on all rows.
    fits.sharpness  -- The factor that converts the scores to log odds.
FROM sqlml.versions AS versions
JOIN sqlml._linear_fits AS fits ON fits.version_id = versions.version_id
WHERE versions.algorithm = 'linear-svm'

-- name: word_weights_history() -> (...)
-- What a logistic regression or a linear SVM of text learned about each word, under each label.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    terms.word,  -- The most frequent form of the word or word pair, or (intercept).
    terms.stem,  -- The stem that its forms share.
    labels.label,  -- The label, as text. Of two labels, only the second has weights.
    terms.weight / fits.sharpness AS weight,  -- The change in the label's score per unit of TF-IDF.
    terms.texts,  -- The number of training rows that contain the word.
    terms.idf  -- Its inverse document frequency: 1 + ln((1 + all rows) / (1 + texts)).
FROM sqlml.versions AS versions
JOIN sqlml._linear_fits AS fits ON fits.version_id = versions.version_id
JOIN (
    SELECT
        version_id, word, stem, texts, idf,
        generate_subscripts(weights, 1) AS label_id, unnest(weights) AS weight
    FROM sqlml._text_weights
    UNION ALL
    SELECT version_id, '(intercept)', NULL, NULL, NULL, label_id, bias FROM sqlml._text_biases
) AS terms ON terms.version_id = versions.version_id
JOIN sqlml._labels AS labels
    ON labels.version_id = terms.version_id AND labels.label_id = terms.label_id
WHERE labels.label_id > 1
    OR labels.version_id IN (SELECT version_id FROM sqlml._labels WHERE label_id = 3)
