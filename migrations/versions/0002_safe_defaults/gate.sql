-- Hashes of a sample of a version's training rows, which show the gate what has changed since.
CREATE TABLE sqlml._row_fingerprints (
    version_id BIGINT NOT NULL,
    input_hash BIGINT NOT NULL,  -- by the engine's own hash
    row_count BIGINT NOT NULL,  -- the rows that have these inputs
    target_checksum BIGINT NOT NULL,  -- the sum of their targets' hashes
    PRIMARY KEY (version_id, input_hash)
);
