{% if on_postgres %}
-- The routines that a grant on a model covers.
CREATE TABLE sqlml._routines (
    model TEXT NOT NULL,
    routine TEXT NOT NULL,
    needs_inspect BOOLEAN NOT NULL,
    PRIMARY KEY (model, routine)
);

-- Identifies the role after it is renamed. Not a REGROLE, which a restore would have to resolve.
ALTER TABLE sqlml._grants ADD COLUMN role_oid OID;
UPDATE sqlml._grants SET role_oid = (SELECT oid FROM pg_catalog.pg_roles WHERE rolname = role);
{% endif %}
