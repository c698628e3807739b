-- A solver for symmetric linear systems, with an optional lasso penalty. It minimizes
--
--     b'Ab / 2 - r'b + l1 * sum(l1_weight[i] * |b[i]|)
--
-- over the coefficients b. If l1 = 0, that is the solution of A b = r.
--
-- The sweep operator (Goodnight, 1979) is a Gauss-Jordan step that stores the inverse in place.
-- A sweep on the pivot p replaces, for every row i <> p and every column j <> p:
--
--     A[p, p] <- 1 / A[p, p]            A[p, j] <- A[p, j] / A[p, p]
--     A[i, p] <- -A[i, p] / A[p, p]     A[i, j] <- A[i, j] - A[i, p] * A[p, j] / A[p, p]
--
-- r is treated as one more column. A sweep makes term p active, and a second one reverses that.
-- For the active terms, A then holds the inverse of their submatrix and r holds their coefficients.
-- For an inactive term, A[p, p] is the part of its sum of squares that they do not explain.
--
-- Without a lasso, the terms are swept in the order of term_id. A term whose pivot is at most
-- min_pivot is collinear with earlier ones, and stays inactive with a coefficient of 0.
--
-- The lasso is solved exactly by the homotopy method (LARS), which lowers the penalty L from
-- infinity to l1. While the active set stays the same, rhs - L * l1_slope is an active term's
-- coefficient, and an inactive term's product with the residual. The set changes at a breakpoint:
-- a term enters when that product reaches L * l1_weight in magnitude, and leaves when its
-- coefficient reaches 0. Each step sweeps the term with the largest breakpoint above l1.
--
-- The caller builds a tableau, with one system for each group_id and a row for each term:
--     term_id       the row's index, from 1
--     min_pivot     the collinearity threshold; NULL excludes the term from the model
--     l1_weight     the scale of the term's lasso penalty; 0 for an unpenalized term
--     matrix_row    the row of A, as an array
--     rhs           the element of r
--     l1_slope      A^-1 (active_sign * l1_weight), swept like rhs; initially 0
--     active_sign   0 for an inactive term, else 1 or -1, which is the lasso coefficient's sign
--     sweep_count   initially 0
--     is_done       whether no term is left to sweep
--
-- Steps: 1. sweep_tableau; if `is_batched`, repeatedly while has_unsolved_systems
--        2. select_solution
{% from 'common/macros.sql' import format_error %}

{# A term's min_pivot is PIVOT_TOLERANCE times its sum of squares. #}
{% set PIVOT_TOLERANCE = '1e-11' %}
{# The pivot of a polynomial term must exceed its estimated rounding error divided by
   MAX_PIVOT_ERROR_RATIO. #}
{% set MAX_PIVOT_ERROR_RATIO = 10 %}
{# Unpenalized terms have the breakpoint INFINITE_BREAKPOINT, so they enter the active set first. #}
{% set INFINITE_BREAKPOINT = 1e300 %}
{# A breakpoint's denominator is treated as 0 if it is below BREAKPOINT_TOLERANCE * l1_weight. #}
{% set BREAKPOINT_TOLERANCE = '1e-12' %}
{# MAX_ENTRIES_PER_BATCH limits the matrix entries that one recursion produces, for an engine that
   retains the rows of every recursive step. #}
{% set MAX_ENTRIES_PER_BATCH = '3e7' %}
{# A lasso path with more than MAX_SWEEPS sweeps is cycling. #}
{% set MAX_SWEEPS = '100 + 20 * array_length(matrix_row, 1)' %}

{# Render the initial values of a tableau's columns l1_slope, active_sign, sweep_count and
   is_done. #}
{% macro initialize_sweep_columns() -%}
{{ double(0) }} AS l1_slope, 0 AS active_sign, 0 AS sweep_count, false AS is_done
{%- endmacro %}

-- name: has_unsolved_systems(tableau) -> (row)
-- Solve the normal equations.
SELECT 1 FROM {{ tableau }} WHERE NOT is_done LIMIT 1

-- name: sweep_tableau(tableau, l1, degree, is_batched) -> (group_id, term_id, min_pivot,
--     l1_weight, matrix_row, rhs, l1_slope, active_sign, sweep_count, is_done)
-- Sweep the tableau, on one pivot in each recursive step.
{# `degree` is the greatest power of a term. If `degree` > 1 and `l1` is 0, each pivot is also
   checked for rounding error. #}
{% set batch_end %}
(SELECT max(sweep_count) + ceil({{ MAX_ENTRIES_PER_BATCH }} / count(*) / max(term_id))
    FROM {{ tableau }} AS tableau)
{%- endset %}
{# Each recursive step nests four subqueries, which are defined below from the innermost outward. #}
{% set with_breakpoints %}
-- Compute the penalty at which each term enters or leaves the active set, or NULL if none.
SELECT
    *,
    CASE WHEN active_sign <> 0 THEN 0 WHEN rhs < 0 THEN -1 ELSE 1 END AS next_sign,
    {% if l1 %}
    CASE
        WHEN l1_weight = 0 AND min_pivot IS NOT NULL THEN CASE
            WHEN active_sign = 0 AND matrix_row[term_id] > min_pivot
            THEN {{ literal(INFINITE_BREAKPOINT) }}
        END
        WHEN active_sign = 0 AND matrix_row[term_id] > min_pivot
            AND l1_weight + sign(rhs) * l1_slope > {{ BREAKPOINT_TOLERANCE }} * l1_weight
            THEN abs(rhs) / (l1_weight + sign(rhs) * l1_slope)
        WHEN active_sign * rhs < 0 AND active_sign * l1_slope < 0 THEN rhs / l1_slope
    END AS breakpoint
    {% else %}
    CASE WHEN active_sign = 0 AND matrix_row[term_id] > min_pivot THEN 1 END AS breakpoint
    {% endif %}
FROM steps
WHERE NOT is_done{{ ' AND sweep_count < ' ~ batch_end if is_batched }}
{% endset %}
{% set with_candidate %}
-- Copy the row with the largest breakpoint to every row of its group.
SELECT
    *,
    first_value(CASE WHEN breakpoint > {{ literal(l1) }} THEN term_id END)
        OVER by_breakpoint AS candidate_id,
    first_value(matrix_row) OVER by_breakpoint AS pivot_row,
    first_value(rhs) OVER by_breakpoint AS pivot_rhs,
    first_value(l1_slope + next_sign * l1_weight) OVER by_breakpoint AS pivot_l1_slope
FROM (
    {{ with_breakpoints | indent }}
) AS with_breakpoints
WINDOW by_breakpoint AS (PARTITION BY group_id ORDER BY breakpoint DESC NULLS LAST, term_id)
{% endset %}
{% set with_pivot %}
{% if degree > 1 and not l1 %}
-- Reject a pivot that is within the rounding error propagated from the active terms.
SELECT
    *,
    CASE
        WHEN sum(abs(active_sign) * matrix_row[candidate_id] * matrix_row[candidate_id] * min_pivot)
            OVER (PARTITION BY group_id) < {{ MAX_PIVOT_ERROR_RATIO }} * pivot_row[candidate_id]
        THEN candidate_id
    END AS pivot_id
{% else %}
SELECT *, candidate_id AS pivot_id
{% endif %}
FROM (
    {{ with_candidate | indent }}
) AS with_candidate
{% endset %}
{% set with_multipliers %}
-- The row update is matrix_row = own_factor * matrix_row - multiplier * pivot_row.
SELECT
    *,
    {{ double('CASE WHEN term_id = pivot_id THEN 0 ELSE 1 END') }} AS own_factor,
    coalesce(
        CASE WHEN term_id = pivot_id THEN -1 ELSE matrix_row[pivot_id] END / pivot_row[pivot_id], 0
    ) AS multiplier
FROM (
    {{ with_pivot | indent }}
) AS with_pivot
{{ optimization_barrier }}
{% endset %}
{# In zip_arrays, `place` is the column j, `cell` is A[i, j] and `other` is A[p, j]. #}
{% set swept_entry %}
CASE WHEN place = pivot_id THEN -multiplier ELSE own_factor * cell - multiplier * other END
{%- endset %}
WITH RECURSIVE steps AS (
    SELECT * FROM {{ tableau | indent }} AS tableau
    UNION ALL
    SELECT
        group_id,
        term_id,
        CASE
            WHEN term_id = candidate_id AND pivot_id IS NULL THEN NULL ELSE min_pivot
        END AS min_pivot,
        l1_weight,
        {{ zip_arrays('matrix_row', 'pivot_row', swept_entry) | indent(8) }} AS matrix_row,
        own_factor * rhs - multiplier * pivot_rhs AS rhs,
        own_factor * l1_slope - multiplier * pivot_l1_slope
            - (1 - own_factor) * active_sign * l1_weight AS l1_slope,
        CASE WHEN own_factor = 1 THEN active_sign ELSE next_sign END AS active_sign,
        sweep_count + 1 AS sweep_count,
        candidate_id IS NULL{{ ' OR sweep_count > ' ~ MAX_SWEEPS if l1 }} AS is_done
    FROM (
        {{ with_multipliers | indent(8) }}
    ) AS with_multipliers
)

SELECT * FROM steps WHERE is_done{{ ' OR sweep_count = ' ~ batch_end if is_batched }}

-- name: select_solution(tableau, l1) -> (group_id, term_id, is_fitted, coefficient, inverse)
-- Select the coefficients, and the rows of the matrix's inverse.
-- The rows and columns of inactive terms are 0.
SELECT
    group_id,
    term_id,
    active_sign <> 0 AS is_fitted,
    CASE WHEN active_sign <> 0 THEN rhs - {{ literal(l1) }} * l1_slope ELSE 0 END AS coefficient,
    {{ zip_arrays('matrix_row', 'mask', 'cell * other * abs(active_sign)') | indent }} AS inverse
FROM (
    SELECT
        *,
        array_agg(abs(active_sign)) OVER (
            PARTITION BY group_id ORDER BY term_id
            ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
        ) AS mask
    FROM {{ tableau | indent }} AS tableau
) AS with_masks
{% if l1 %}
{% set message = 'The lasso did not converge, because some features are almost collinear.'
    ' Set a small l2, or exclude those features.' %}
WHERE CAST(
    CASE WHEN sweep_count > {{ MAX_SWEEPS }} THEN {{ format_error(literal(message)) }} END
    AS INTEGER
) IS NULL
{% endif %}
