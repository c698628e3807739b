-- The F and t distributions, for p-values and confidence intervals.
--
-- No engine has the incomplete beta function, so the tail is integrated numerically. For F with
-- d1 and d2 degrees of freedom, a = d1 / 2 and b = d2 / 2, the density of z = ln F is
-- proportional to
--
--     exp(a * z - (a + b) * ln(1 + a * (exp(z) - 1) / (a + b)))
--
-- and has its mode at z = 0. The square of Student's t has the F distribution with d1 = 1.

{# The quadrature variable t is step / STEPS_PER_UNIT, for each step from FIRST_STEP to
   LAST_STEP. #}
{% set FIRST_STEP = -54 %}
{% set LAST_STEP = 68 %}
{% set STEPS_PER_UNIT = 16 %}
{% set MIN_LOG_DENSITY = -600 %}
{# Newton's method starts at z = ln(2^2), because the critical t for 95% confidence is about 2. #}
{% set INITIAL_Z = '1.4' %}
{% set NEWTON_TOLERANCE = '1e-6' %}
{% set MAX_NEWTON_STEPS = 30 %}

{# Compute ln(f_statistic), clipped to a range in which compute_f_tail cannot overflow. #}
{% macro compute_log_f(f_statistic) -%}
ln(least(greatest({{ f_statistic }}, 1e-60), 1e60))
{%- endmacro %}

{# Compute the unnormalized probability density of z = ln F. #}
{% macro compute_density(z) -%}
{% set log_density %}
(a * {{ z }} - (a + b) * ln(1 + a * (exp({{ z }}) - 1) / (a + b)))
{%- endset %}
{{ exp(log_density, floor=MIN_LOG_DENSITY) }}
{%- endmacro %}

-- name: compute_f_tail(tests, keys) -> (..., z, tail, density)
-- Compute the upper tail of the F distribution at exp(z), and the density of z.
-- Part 0 integrates from z away from the mode. Parts -1 and 1 integrate from the mode in both
-- directions, and their total normalizes the result.
{# `tests` has the columns in `keys`, and (d1, d2, z). #}
{% set integrals %}
-- scale_factor is about the distance from `start` over which the density falls by a factor of e.
SELECT
    *,
    1 / (a * b * abs(exp(start) - 1) / (b + a * exp(start)) + sqrt(a * b / (a + b))) AS scale_factor
FROM (
    SELECT
        tests.*, part, {{ double('d1') }} / 2 AS a, {{ double('d2') }} / 2 AS b,
        CASE WHEN part = 0 THEN z ELSE 0 END AS start,
        CASE WHEN part <> 0 THEN part WHEN z > 0 THEN 1 ELSE -1 END AS side
    FROM {{ tests | indent }} AS tests, generate_series(-1, 1) AS parts (part)
) AS parts
{% endset %}
{% set nodes %}
-- Compute the nodes and weights of double-exponential quadrature on [0, infinity).
SELECT exp(t - exp(-t)) AS x, exp(t - exp(-t)) * (1 + exp(-t)) / {{ STEPS_PER_UNIT }} AS node_weight
FROM (
    SELECT {{ double('step') }} / {{ STEPS_PER_UNIT }} AS t
    FROM generate_series({{ FIRST_STEP }}, {{ LAST_STEP }}) AS steps (step)
) AS steps
{# The optimization barrier makes PostgreSQL compute each node once instead of once per integral. #}
{{ optimization_barrier }}
{% endset %}
SELECT
    {{ keys }},
    z,
    CASE WHEN z > 0 THEN outer_area / total_area ELSE 1 - outer_area / total_area END AS tail,
    {{ compute_density('z') }} / total_area AS density
FROM (
    SELECT
        {{ keys }}, z, a, b,
        sum(area) FILTER (WHERE part = 0) AS outer_area,
        sum(area) FILTER (WHERE part <> 0) AS total_area
    FROM (
        SELECT *, scale_factor * node_weight * {{ compute_density('point') }} AS area
        FROM (
            SELECT *, start + side * scale_factor * x AS point
            FROM (
                {{ integrals | indent(16) }}
            ) AS integrals
            CROSS JOIN (
                {{ nodes | indent(16) }}
            ) AS nodes
        ) AS points
    ) AS areas
    GROUP BY {{ keys }}, z, a, b
) AS integrated

-- name: select_unconverged_estimates() -> (d1, d2, step, z, change)
-- Select the estimates that need another Newton step.
-- The remaining error is about the square of the last change.
{# `newton` is the recursive CTE of compute_critical_t. #}
SELECT 1 AS d1, *
FROM newton
WHERE abs(change) > {{ NEWTON_TOLERANCE }} AND step < {{ MAX_NEWTON_STEPS }}

-- name: compute_critical_t(degrees_of_freedom, tails, confidence) -> (d2, critical_t)
-- Compute the two-sided critical t value for `confidence`, by Newton's method on ln(tail).
{# `tails` is the result of compute_f_tail for the rows of select_unconverged_estimates. #}
WITH RECURSIVE newton (d2, step, z, change) AS (
    SELECT DISTINCT d2, 0, {{ double(INITIAL_Z) }}, {{ double(1) }}
    FROM {{ degrees_of_freedom }} AS degrees_of_freedom
    UNION ALL
    SELECT d2, step + 1, z + change, change
    FROM (
        SELECT d2, step, z, ln(tail / {{ literal(1 - confidence) }}) * tail / density AS change
        FROM {{ tails | indent(8) }} AS tails
    ) AS steps
)

SELECT DISTINCT ON (d2) d2, exp(z / 2) AS critical_t FROM newton ORDER BY d2, step DESC
