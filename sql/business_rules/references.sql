-- Business rules: references. A reference is a label, level or group that a condition tests for.
-- A condition on an unknown value never matches, so both new rules and new versions are validated.
--
-- Steps:
-- 1. list_known_values: the values that a new list of rules is validated against.
-- 2. store_references: record the references of the rule list that is activated.
-- 3. list_lost_references: reject a retrained version that has lost a referenced value.

{#
    Select (version_id, kind, feature, value) for `version_ids`, which is an SQL list or a query.
    A category whose rare levels were merged into (other) also has a row whose value is NULL.
#}
{% macro select_known_values(version_ids) -%}
SELECT version_id, 'label' AS kind, '' AS feature, {{ as_text('label') }} AS value
FROM sqlml._labels
WHERE version_id IN ({{ version_ids }})
UNION ALL
SELECT version_id, 'level', feature, {{ as_text("CASE WHEN kind = 'level' THEN level END") }}
FROM sqlml._terms
WHERE version_id IN ({{ version_ids }}) AND (kind = 'level' OR (kind = 'other' AND row_count > 0))
UNION ALL
SELECT version_id, 'group', '', {{ as_text('label') }}
FROM sqlml._regressions
WHERE version_id IN ({{ version_ids }}) AND group_id > 0
{%- endmacro %}

-- name: list_known_values(version_ids) -> (kind, feature, value)
-- List the labels, levels and groups that a rule can test for.
SELECT DISTINCT kind, feature, value
FROM (
    {{ select_known_values(version_ids | join(', ')) | indent }}
) AS known_values
ORDER BY kind, feature, value

-- name: store_references(model, references)
-- Record the labels and levels that the live rules test for.
DELETE FROM sqlml._rule_references WHERE model = '{{ model }}'
{%- if references %};

INSERT INTO sqlml._rule_references
    (model, reference_id, rule, kind, feature, value, pattern, ignores_case)
VALUES
    {% for rule, reference in references %}
    (
        '{{ model }}', {{ loop.index }}, {{ literal(rule) }},
        '{{ reference.domain.kind }}', {{ literal(reference.domain.feature) }},
        {{ literal(reference.value) }}, {{ literal(reference.pattern) }},
        {{ literal(reference.ignores_case) }}
    ){{ ',' if not loop.last }}
    {% endfor %}
{% endif %}

-- name: list_lost_references(model, run) -> (reason)
-- Find the referenced values that the live version has and the new version lacks.
{% set version_ids %}
SELECT version_id FROM {{ run }} AS run UNION ALL SELECT live_version_id FROM {{ run }} AS run
{%- endset %}
{% set matches_any_case %}
{{ lower_nfc('known.value') }} LIKE {{ lower_nfc('pattern') }} ESCAPE '!'
{%- endset %}
WITH known_values AS (
    {{ select_known_values(version_ids) | indent }}
),

comparisons AS (
    SELECT
        reference.*,
        known.version_id = run.version_id AS is_new,
        known.value IS NULL AS has_merged_levels,
        CASE
            WHEN ignores_case THEN {{ matches_any_case }}
            ELSE known.value LIKE pattern ESCAPE '!'
        END AS is_match,
        CASE WHEN {{ matches_any_case }} THEN known.value END AS case_variant
    FROM sqlml._rule_references AS reference
    JOIN known_values AS known
        ON known.kind = reference.kind AND known.feature IN (reference.feature, '')
    CROSS JOIN {{ run }} AS run
    WHERE reference.model = '{{ model }}'
),

reference_matches AS (
    SELECT
        rule, kind, feature, value,
        count(*) FILTER (WHERE is_match AND NOT is_new) > 0 AS is_in_live_version,
        count(*) FILTER (WHERE is_match AND is_new) > 0 AS is_in_new_version,
        count(*) FILTER (WHERE has_merged_levels AND is_new) > 0 AS may_be_merged,
        min(case_variant) FILTER (WHERE is_new) AS case_variant
    FROM comparisons
    GROUP BY reference_id, rule, kind, feature, value
)

SELECT DISTINCT
    'The business rule "' || rule || '" tests for the ' || kind || ' "' || value || '"'
    || CASE WHEN kind = 'label' THEN '' ELSE ' of "' || feature || '"' END
    || coalesce(', which is now "' || case_variant || '"', ', which the new version lacks')
    || '. Correct the source, or change the rule.' AS reason
FROM reference_matches
WHERE is_in_live_version AND NOT is_in_new_version
    AND (case_variant IS NOT NULL OR NOT may_be_merged)
