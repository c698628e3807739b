-- The steps of a run that are the same for every algorithm.
-- Steps: 1. copy_source  2. the algorithm's statements  3. describe_version  4. the gate
-- 5. should_promote, and then versions/promote_version  6. pruning

-- name: copy_source(source, columns) -> (...)
-- Read the source.
-- A query, view or file may be slow or nondeterministic, so it is materialized once.
SELECT {{ columns | map('quote') | join(', ') }}
FROM {{ source }} AS source

-- name: describe_version(run, row_counts)
--     -> (model, version, definition, trained_at, rows_used, rows_skipped)
-- Collect the version's metadata.
SELECT model, version, definition, now() AS trained_at, rows_used, rows_skipped
FROM {{ run }} AS run
CROSS JOIN {{ row_counts }} AS row_counts

-- name: has_version(version_id, title) -> (row)
-- {{ title }}.
-- An incremental run that finds no new rows creates no version.
SELECT 1 FROM sqlml._versions WHERE version_id = {{ version_id }}

-- name: should_promote(run_id, promote) -> (row)
-- Promote the version, if it passed the gate.
SELECT 1 FROM sqlml._runs WHERE run_id = {{ run_id }} AND status = 'succeeded' AND {{ promote }}
