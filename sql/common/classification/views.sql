-- The views of every classifier.

-- name: class_priors_history() -> (...)
-- The frequency of each label in a classifier's training rows.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    labels.label,  -- The label, as text.
    labels.row_count,  -- The training rows with this label.
    {{ double('labels.row_count') }} / versions.rows_used
        AS probability  -- Their fraction of all training rows.
FROM sqlml.versions AS versions
JOIN sqlml._labels AS labels ON labels.version_id = versions.version_id

-- name: confusion_matrix_history() -> (...)
-- The confusion matrix of a classifier's held-out rows, without the pairs that never occur.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    measured.label AS actual,  -- The true label, as text.
    measured.predicted,  -- The predicted label, as text.
    CAST(measured.value AS BIGINT) AS row_count  -- The held-out rows with this pair.
FROM sqlml.versions AS versions
JOIN sqlml._measurements AS measured ON measured.version_id = versions.version_id
WHERE measured.predicted IS NOT NULL

-- name: coverage_history() -> (...)
-- Accuracy and coverage on a classifier's held-out rows, at each minimum probability.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    measured.threshold,  -- The lowest probability at which a prediction is accepted.
    max(value) FILTER (WHERE metric = 'coverage')
        AS coverage,  -- The fraction of rows that reach it.
    max(value) FILTER (WHERE metric = 'accuracy')
        AS accuracy  -- The fraction of those that were right. NULL if there were none.
FROM sqlml.versions AS versions
JOIN sqlml._measurements AS measured ON measured.version_id = versions.version_id
WHERE measured.threshold IS NOT NULL AND measured.label IS NULL
GROUP BY versions.model, versions.version, versions.is_live, measured.threshold

-- name: decisions_history() -> (...)
-- The threshold and calibration that convert a classifier's scores to a prediction.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    labels.label AS positive,  -- The positive label, as text.
    decisions.threshold,  -- With two labels: the lowest probability at which it is predicted.
    sharpness IS NOT NULL
        OR decisions.version_id IN (SELECT version_id FROM sqlml._calibrations)
        OR decisions.version_id IN (SELECT version_id FROM sqlml._temperatures)
        AS is_calibrated  -- Whether the probabilities were fitted to held-out rows.
FROM sqlml.versions AS versions
JOIN sqlml._decisions AS decisions ON decisions.version_id = versions.version_id
LEFT JOIN sqlml._labels AS labels
    ON labels.version_id = versions.version_id AND labels.label_id = decisions.positive_id

-- name: label_metrics_history() -> (...)
-- The precision, recall and F1 of each label on a classifier's held-out rows.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    measured.label,  -- The label, as text.
    CAST(max(value) FILTER (WHERE metric = 'rows') AS BIGINT)
        AS row_count,  -- The held-out rows with this label.
    max(value) FILTER (WHERE metric = 'precision')
        AS precision,  -- The fraction of its predictions that were right.
    max(value) FILTER (WHERE metric = 'recall')
        AS recall,  -- The fraction of its rows that were found.
    max(value) FILTER (WHERE metric = 'f1') AS f1  -- The harmonic mean of precision and recall.
FROM sqlml.versions AS versions
JOIN sqlml._measurements AS measured ON measured.version_id = versions.version_id
WHERE measured.label IS NOT NULL AND measured.predicted IS NULL AND measured.threshold IS NULL
GROUP BY versions.model, versions.version, versions.is_live, measured.label

-- name: precision_recall_curve_history() -> (...)
-- The precision-recall curve of the positive label on the held-out rows, at up to 201 points.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    measured.label,  -- The positive label, as text.
    measured.threshold,  -- The minimum probability of a positive prediction.
    max(value) FILTER (WHERE metric = 'precision')
        AS precision,  -- The fraction of the rows that reach it that are positive.
    max(value) FILTER (WHERE metric = 'recall')
        AS recall  -- The fraction of the positive rows that reach it.
FROM sqlml.versions AS versions
JOIN sqlml._measurements AS measured ON measured.version_id = versions.version_id
WHERE measured.label IS NOT NULL AND measured.threshold <= 1
GROUP BY versions.model, versions.version, versions.is_live, measured.label, measured.threshold

-- name: roc_curve_history() -> (...)
-- The ROC curve of a classifier's positive label on its held-out rows, at up to 202 points.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    measured.label,  -- The positive label, as text.
    measured.threshold,  -- The minimum probability of a positive prediction, from infinity down.
    max(value) FILTER (WHERE metric = 'false_positive_rate')
        AS false_positive_rate,  -- The fraction of the other rows that reach it.
    max(value) FILTER (WHERE metric = 'recall')
        AS true_positive_rate  -- The fraction of the positive rows that reach it.
FROM sqlml.versions AS versions
JOIN sqlml._measurements AS measured ON measured.version_id = versions.version_id
WHERE measured.label IS NOT NULL AND measured.threshold IS NOT NULL
GROUP BY versions.model, versions.version, versions.is_live, measured.label, measured.threshold
