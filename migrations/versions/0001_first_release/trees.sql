-- Decision trees, forests and boosting.
CREATE TABLE sqlml._tree_nodes (
    version_id BIGINT NOT NULL,
    node_id INTEGER NOT NULL,
    tree INTEGER NOT NULL,
    node INTEGER NOT NULL,  -- the root is 1, and its children are 2 and 3
    depth INTEGER NOT NULL,
    output_id INTEGER NOT NULL,  -- the commonest label, or the one whose score is boosted
    row_count BIGINT NOT NULL,
    value DOUBLE PRECISION NOT NULL,
    threshold DOUBLE PRECISION,  -- a number below it goes left
    left_id INTEGER,  -- the right child's is one more; NULL in a leaf, like the rest of the test
    feature_id INTEGER,
    default_left BOOLEAN,  -- where a missing number goes, and a level that is not listed
    has_missing BOOLEAN,  -- whether a training row came here without the number
    levels INTEGER[],  -- the terms that go the other way
    shares DOUBLE PRECISION[]  -- of each label, except in boosting
);

CREATE TABLE sqlml._tree_features (
    version_id BIGINT NOT NULL,
    feature_id INTEGER NOT NULL,
    feature TEXT NOT NULL,
    kind TEXT NOT NULL,
    splits BIGINT NOT NULL,
    importance DOUBLE PRECISION NOT NULL
);

{% if on_postgres %}
CREATE INDEX ON sqlml._tree_nodes (version_id, node_id);
CREATE INDEX ON sqlml._tree_nodes (version_id) WHERE node = 1;
CREATE INDEX ON sqlml._tree_features (version_id);
{% endif %}
