-- Association rules.
CREATE TABLE sqlml._itemsets (
    version_id BIGINT NOT NULL,
    items TEXT[] NOT NULL,
    baskets BIGINT NOT NULL,
    support DOUBLE PRECISION NOT NULL
);

CREATE TABLE sqlml._association_rules (
    version_id BIGINT NOT NULL,
    rule_id BIGINT NOT NULL,  -- best first
    rarest_item {{ key_text }} NOT NULL,  -- of the antecedent: few baskets need to try the rule
    antecedent TEXT[] NOT NULL,
    consequent TEXT NOT NULL,
    baskets BIGINT NOT NULL,
    support DOUBLE PRECISION NOT NULL,
    confidence DOUBLE PRECISION NOT NULL,
    consequent_support DOUBLE PRECISION NOT NULL
);

{% if on_postgres %}
CREATE INDEX ON sqlml._itemsets (version_id);
CREATE INDEX ON sqlml._association_rules (version_id, rarest_item);
{% endif %}
