-- The labels and levels that the live business rules test for. The gate reads them.
CREATE TABLE sqlml._rule_references (
    model TEXT NOT NULL,
    reference_id INTEGER NOT NULL,
    rule TEXT NOT NULL,
    kind TEXT NOT NULL,  -- label, level or group
    feature TEXT NOT NULL,  -- the input's name, or '' for a label
    value TEXT NOT NULL,  -- as the rule has it
    pattern TEXT NOT NULL,  -- the same for LIKE, with ! as the escape character
    ignores_case BOOLEAN NOT NULL,
    PRIMARY KEY (model, reference_id)
);
