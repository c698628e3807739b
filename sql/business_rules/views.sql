-- Business rules: views.

-- name: business_rules_history() -> (...)
-- The rules that NAME_decide applies to a model's predictions.
SELECT
    rules.model,  -- The model's name.
    rules.version,  -- The version of the list of rules, which is numbered apart from the model's.
    coalesce(rules.version = models.rules_version, false)
        AS is_live,  -- Whether NAME_decide uses this version.
    rules.place,  -- The rule's position, from 1. The first rule whose condition is true fires.
    rules.rule,  -- The rule's name.
    rules.condition,  -- The condition, as it was written. NULL for the fallback.
    rules.outcome,  -- The result of NAME_decide. {prediction} is replaced by the prediction.
    rules.defined_at  -- When this version was stored.
FROM sqlml._business_rules AS rules
JOIN sqlml._models AS models ON models.model = rules.model
WHERE {{ render_engine_template('may_inspect_model', model='rules.model') }}
