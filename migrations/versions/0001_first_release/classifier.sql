-- What all classifiers store.
CREATE TABLE sqlml._labels (
    version_id BIGINT NOT NULL,
    label_id INTEGER NOT NULL,
    label TEXT NOT NULL,
    row_count BIGINT NOT NULL,
    PRIMARY KEY (version_id, label_id)
);

CREATE TABLE sqlml._decisions (
    version_id BIGINT PRIMARY KEY,
    positive_id INTEGER,
    threshold DOUBLE PRECISION,  -- with two labels
    cut DOUBLE PRECISION,  -- the same, in the second label's log odds before calibration
    scale DOUBLE PRECISION,  -- these two calibrate more than two labels
    sharpness DOUBLE PRECISION
);

CREATE TABLE sqlml._calibrations (
    version_id BIGINT NOT NULL,
    start DOUBLE PRECISION NOT NULL,  -- a range of asinh(log odds), and the line that calibrates it
    stop DOUBLE PRECISION NOT NULL,
    intercept DOUBLE PRECISION NOT NULL,
    slope DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (version_id, start)
);
