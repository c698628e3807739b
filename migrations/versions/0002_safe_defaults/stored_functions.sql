{% if on_postgres %}
-- promote and rollback now do its work themselves.
DROP PROCEDURE IF EXISTS sqlml._serve(TEXT, BIGINT);
{% endif %}
