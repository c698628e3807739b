-- Naive Bayes on text stores only the (term, label) pairs that occur.
--
-- The counts of existing versions are converted. Their dense weights stay in _term_weights until
-- the versions are deleted, because predictions that run during the migration read that table.
CREATE TABLE sqlml._default_weights (
    version_id BIGINT PRIMARY KEY,
    weights DOUBLE PRECISION[] NOT NULL  -- by label_id: the weight of a pair that does not occur
);

ALTER TABLE sqlml._term_counts RENAME TO _term_statistics;
-- `label_ids` lists the labels that the term occurs under. `occurrences` and `weights` have an
-- element for each. A weight is the difference from the label's default weight.
-- For a term with many labels, `weights` is instead indexed by label_id, up to its last label.
ALTER TABLE sqlml._term_statistics ADD COLUMN label_ids INTEGER[];
-- These three are NULL for a term that occurs fewer than min_count times.
ALTER TABLE sqlml._term_statistics ADD COLUMN stem TEXT;
ALTER TABLE sqlml._term_statistics ADD COLUMN word TEXT;
ALTER TABLE sqlml._term_statistics ADD COLUMN weights DOUBLE PRECISION[];
{% if on_postgres %}
-- Without a replica identity, a published table rejects updates.
ALTER TABLE sqlml._term_statistics REPLICA IDENTITY FULL;
{% endif %}

WITH sparse_counts AS (
    SELECT
        version_id,
        term_id,
        array_agg(label_id ORDER BY label_id) AS label_ids,
        array_agg(pair_count ORDER BY label_id) AS occurrences
    FROM (
        SELECT
            version_id,
            term_id,
            CAST(generate_subscripts(occurrences, 1) AS INTEGER) AS label_id,
            unnest(occurrences) AS pair_count
        FROM sqlml._term_statistics
    ) AS pairs
    WHERE pair_count > 0
    GROUP BY version_id, term_id
)

UPDATE sqlml._term_statistics AS terms
SET label_ids = sparse.label_ids, occurrences = sparse.occurrences, stem = dense.stem,
    word = dense.word
FROM sparse_counts AS sparse
LEFT JOIN sqlml._term_weights AS dense USING (version_id, term_id)
WHERE terms.version_id = sparse.version_id AND terms.term_id = sparse.term_id;
