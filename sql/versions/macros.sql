{#
    Statements that Python and the PostgreSQL procedures both run. The arguments are SQL.
    _versions.promotion numbers the versions in the order of their promotion.
#}

{% macro promote_version(model, version_id) -%}
UPDATE sqlml._versions
SET promotion = (
    SELECT coalesce(max(promotion), 0) + 1 FROM sqlml._versions WHERE model = {{ model }}
)
WHERE version_id = {{ version_id }};
UPDATE sqlml._models SET live_version_id = {{ version_id }}, is_pinned = false
WHERE model = {{ model }}
{%- endmacro %}

{# Set the replaced version's `promotion` to NULL, so that the next rollback skips it. #}
{% macro roll_back_to_version(model, version_id) -%}
UPDATE sqlml._versions SET promotion = NULL
WHERE version_id = (SELECT live_version_id FROM sqlml._models WHERE model = {{ model }});
UPDATE sqlml._models SET live_version_id = {{ version_id }}, is_pinned = true
WHERE model = {{ model }}
{%- endmacro %}

{# Select the version_id of the previous live version of `model`, in promotion order. #}
{% macro select_predecessor(model) -%}
SELECT version_id FROM sqlml._versions WHERE model = {{ model }} AND promotion IS NOT NULL
ORDER BY promotion DESC LIMIT 1 OFFSET 1
{%- endmacro %}
