-- The parameters of temperature scaling. A version with too few rows to fit them has no row.
CREATE TABLE sqlml._temperatures (
    version_id BIGINT PRIMARY KEY,
    prior_weight DOUBLE PRECISION NOT NULL,
    scale DOUBLE PRECISION NOT NULL,
    sharpness DOUBLE PRECISION NOT NULL
);
