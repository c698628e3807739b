{% if on_postgres %}
-- sqlml._sync_privileges replaces these.
DROP PROCEDURE IF EXISTS sqlml._secure(TEXT, TEXT[], TEXT), sqlml._share(TEXT);
{% endif %}
