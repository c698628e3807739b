-- The view of each version's baseline, which comparison.sql defines.

-- name: baselines() -> (...)
-- Every version's main score, beside that of a baseline on the same rows.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    scores.measured_on,  -- Which rows, as in sqlml.metrics.
    scores.metric,  -- accuracy, rmse, ndcg_at_10, or for a forecast mae.
    scores.value,  -- The version's score.
    scores.baseline,  -- majority label, mean, popularity or naive forecast.
    scores.baseline_value,  -- The baseline's score.
    scores.beats_baseline  -- Whether the version's score is the better one.
FROM sqlml.versions AS versions
JOIN (
    {{ render('common/baselines/compare_scores', measurements='sqlml._measurements') | indent }}
) AS scores ON scores.version_id = versions.version_id
