-- Queries for the version metadata, metrics and parameters in `sqlml show` and `sqlml diff`.
{% set MAX_CHANGES = 20 %}
{% set RELATIVE_TOLERANCE = '1e-9' %}
{% set ABSOLUTE_TOLERANCE = '1e-12' %}

-- name: select_metadata(version_id) -> (model, algorithm, version, is_live, held_back, trained_at,
--     rows_used, rows_skipped, source, validate_on, watermark, cluster)
-- Select the row of sqlml.versions for `version_id`.
SELECT
    model, algorithm, version, is_live, held_back, trained_at, rows_used, rows_skipped,
    source, validate_on, watermark, cluster
FROM sqlml.versions
WHERE version_id = {{ version_id }}

-- name: select_decision(model, version) -> (positive, threshold, is_calibrated)
-- Read a classifier's decision threshold.
SELECT positive, threshold, is_calibrated
FROM sqlml.decisions_history
WHERE model = '{{ model }}' AND version = {{ version }}

-- name: select_live_rules(model) -> (rule, condition, outcome)
-- Select the live business rules of `model`, in priority order.
SELECT rule, condition, outcome
FROM sqlml.business_rules
WHERE model = '{{ model }}'
ORDER BY place

-- name: list_versions(model) -> (version, is_live, trained_at, rows_used)
-- List the versions of `model`, with their training times and row counts.
SELECT version, is_live, trained_at, rows_used
FROM sqlml.versions
WHERE model = '{{ model }}'
ORDER BY version

-- name: select_metrics(model, version) -> (name, value)
-- Select the metrics of `version` from sqlml.metrics.
SELECT measured_on || ' ' || metric AS name, value
FROM sqlml.metrics
WHERE model = '{{ model }}' AND version = {{ version }}
ORDER BY 1

-- name: compare_parameters(old_parameters, new_parameters)
--     -> (name, old_value, new_value, change, added, removed, changed)
-- Count the parameters that differ between two versions, and select the largest changes.
SELECT
    name, old_value, new_value, change,
    count(*) FILTER (WHERE old_value IS NULL) OVER () AS added,
    count(*) FILTER (WHERE new_value IS NULL) OVER () AS removed,
    count(change) OVER () AS changed
FROM (
    SELECT name, old.value AS old_value, new.value AS new_value, new.value - old.value AS change
    FROM {{ old_parameters | indent }} AS old
    FULL JOIN {{ new_parameters | indent }} AS new USING (name)
) AS pairs
WHERE (
    abs(change) <= {{ RELATIVE_TOLERANCE }} * abs(old_value) + {{ ABSOLUTE_TOLERANCE }}
) IS NOT TRUE
ORDER BY abs(coalesce(change, old_value, new_value)) DESC, name
LIMIT {{ MAX_CHANGES }}
