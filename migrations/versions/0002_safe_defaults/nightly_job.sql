{% if on_postgres %}
-- It gains a parameter, which CREATE OR REPLACE cannot add.
DROP PROCEDURE IF EXISTS sqlml._retrain(TEXT[], BOOLEAN);
{% endif %}
