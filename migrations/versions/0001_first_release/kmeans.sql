-- k-means.
CREATE TABLE sqlml._centroids (
    version_id BIGINT NOT NULL,
    cluster INTEGER NOT NULL,
    term_id INTEGER NOT NULL,
    weight DOUBLE PRECISION NOT NULL,  -- in the cluster's score; the intercept has nothing else
    centre DOUBLE PRECISION,  -- the mean of the centred term
    stretch DOUBLE PRECISION,
    size BIGINT,
    inertia DOUBLE PRECISION
);

CREATE TABLE sqlml._clusterings (
    version_id BIGINT PRIMARY KEY,
    k INTEGER NOT NULL,
    inertia DOUBLE PRECISION NOT NULL,
    iterations INTEGER NOT NULL,
    converged BOOLEAN NOT NULL
);

CREATE TABLE sqlml._elbow (
    version_id BIGINT NOT NULL,
    k INTEGER NOT NULL,
    inertia DOUBLE PRECISION NOT NULL,
    silhouette DOUBLE PRECISION,
    dunn_index DOUBLE PRECISION,
    PRIMARY KEY (version_id, k)
);

{% if on_postgres %}
CREATE INDEX ON sqlml._centroids (version_id, term_id);
{% endif %}
