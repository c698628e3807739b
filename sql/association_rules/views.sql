-- Association rules: the public views.

-- name: itemsets_history() -> (...)
-- The frequent itemsets: the sets of items whose support is at least min_support.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    itemsets.items,  -- The items, as text, sorted by code point.
    itemsets.baskets,  -- The number of baskets that contain all the items.
    itemsets.support  -- The fraction of baskets that contain all the items.
FROM sqlml.versions AS versions
JOIN sqlml._itemsets AS itemsets ON itemsets.version_id = versions.version_id

-- name: association_rules_history() -> (...)
-- Rules of the form: a basket with the antecedent tends to have the consequent too.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    antecedent,  -- The items that the rule requires, sorted by code point.
    consequent,  -- The item that the rule suggests.
    baskets,  -- The number of baskets that contain the antecedent and the consequent.
    support,  -- The fraction of baskets that contain both.
    confidence,  -- The fraction of the antecedent's baskets that contain the consequent.
    confidence / consequent_support AS lift,  -- The confidence divided by the consequent's support.
    support - support / confidence * consequent_support
        AS leverage,  -- The support minus the support expected under independence.
    coalesce((1 - consequent_support) / nullif(1 - confidence, 0), {{ double("'Infinity'") }})
        AS conviction  -- The rule's error rate under independence, divided by its actual one.
FROM sqlml.versions AS versions
JOIN sqlml._association_rules AS rules ON rules.version_id = versions.version_id

-- name: nonredundant_rules_history() -> (...)
-- The rules whose confidence is higher than that of every rule with a subset of their antecedent.
SELECT
    model,  -- The model's name.
    version,  -- The version's number.
    is_live,  -- Whether predictions use this version.
    antecedent,  -- The items that the rule requires, sorted by code point.
    consequent,  -- The item that the rule suggests.
    support,  -- The fraction of baskets that contain the antecedent and the consequent.
    confidence,  -- The fraction of the antecedent's baskets that contain the consequent.
    lift  -- The confidence divided by the consequent's support.
FROM sqlml.association_rules_history AS rules
WHERE NOT EXISTS (
    SELECT 1
    FROM sqlml.association_rules_history AS simpler
    WHERE simpler.model = rules.model
        AND simpler.version = rules.version
        AND simpler.consequent = rules.consequent
        AND simpler.confidence >= rules.confidence
        AND simpler.baskets >= rules.baskets
        AND simpler.antecedent <@ rules.antecedent
        AND simpler.antecedent <> rules.antecedent
)
