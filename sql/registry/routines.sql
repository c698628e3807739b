-- The internal view sqlml._current_versions, which the routines and the other views read.

-- name: create_current_versions_view()
-- Select the version that each model retrains from: the live one, or else the newest.
CREATE OR REPLACE VIEW sqlml._current_versions AS
SELECT
    versions.model,
    versions.version_id,
    versions.version,
    versions.definition,
    models.live_version_id IS NOT NULL AS is_live
FROM sqlml._models AS models
JOIN sqlml._versions AS versions ON versions.version_id = coalesce(
    models.live_version_id,
    (SELECT max(version_id) FROM sqlml._versions WHERE model = models.model)
)
