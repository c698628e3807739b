-- Grants of models to PostgreSQL roles. The privileges in the catalog are derived from _grants.

-- name: upsert_grant(model, role, can_inspect)
-- Insert or update a grant, preserving an existing inspect privilege.
INSERT INTO sqlml._grants (model, role, inspects)
VALUES ('{{ model }}', {{ literal(role) }}, {{ literal(can_inspect) }})
ON CONFLICT (model, role) DO UPDATE SET inspects = _grants.inspects OR excluded.inspects
