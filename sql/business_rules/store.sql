-- Business rules: storage. Each version of a model's list is kept in _business_rules, and
-- _models.rules_version identifies the live one.

-- name: insert_rules(model, version, rules)
-- Store a new version of the rules.
INSERT INTO sqlml._business_rules (model, version, place, rule, condition, outcome)
VALUES
    {% for rule in rules %}
    (
        '{{ model }}', {{ version }}, {{ loop.index }},
        {{ literal(rule.name) }}, {{ literal(rule.when) }}, {{ literal(rule.then) }}
    ){{ ',' if not loop.last }}
    {% endfor %}

-- name: select_rules(model, version) -> (version, rule, condition, outcome)
-- Read one version of the rules.
SELECT version, rule, condition, outcome
FROM sqlml._business_rules
WHERE model = '{{ model }}'
    {% if version is none %}
    AND version = (SELECT rules_version FROM sqlml._models WHERE model = '{{ model }}')
    {% else %}
    AND version = {{ version | int }}
    {% endif %}
ORDER BY place

-- name: list_versions(model) -> (version, is_live, defined_at, rules)
-- List the versions of the rules.
SELECT version, is_live, defined_at, count(*) AS rules
FROM sqlml.business_rules_history
WHERE model = '{{ model }}'
GROUP BY version, is_live, defined_at
ORDER BY version

-- name: deactivate_rules(model)
-- Deactivate the live rules, and keep their versions.
UPDATE sqlml._models
SET rules_version = NULL{{ ', rules_query = NULL' if has_roles }}
WHERE model = '{{ model }}';
DELETE FROM sqlml._rule_references WHERE model = '{{ model }}'

-- name: delete_rules(model)
-- Delete every version of the rules.
DELETE FROM sqlml._business_rules WHERE model = '{{ model }}';
DELETE FROM sqlml._rule_references WHERE model = '{{ model }}'
