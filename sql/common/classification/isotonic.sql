-- Isotonic calibration on the holdout. decision.sql defines the fits and applies them.
--
--     two labels:   calibrated log odds = intercept + slope * asinh(score_2 - score_1),
--                   on the segment of a monotonic piecewise linear function
--     more labels:  calibrated score    = -sharpness * asinh((best score - score) / scale)
--
-- Steps:
--   1. count_evidence and fit_isotonic_segments calibrate two labels.
--   2. select_score_gaps and fit_multiclass_scaling calibrate three or more labels.
{% from 'common/expansion.sql' import expand_labels %}
{% from 'common/features/hashing.sql' import hash_integer %}
{% from 'common/classification/macros.sql' import list_fits %}
{% set MIN_ROWS_PER_LABEL = 5 %}

-- name: count_evidence(rows, labels, part_count)
--     -> (fit, evidence, count_1, count_2, next_evidence, cumulative_1, cumulative_2, total_1,
--     total_2)
-- Compute each fit's cumulative label counts in order of `evidence`, for a binary classifier.
-- `evidence` is asinh(log odds of label 2), which compresses the extreme scores of naive Bayes.
{% set PRECISION = literal(1e9) %}
WITH counts AS (
    SELECT
        fit,
        round(asinh(score_2 - score_1) * {{ PRECISION }}) / {{ PRECISION }} AS evidence,
        {{ double('count(*) FILTER (WHERE label_id = 1)') }} AS count_1,
        {{ double('count(*) FILTER (WHERE label_id = 2)') }} AS count_2
    FROM {{ rows }}
    JOIN {{ list_fits(part_count) }} ON fit <> part
    WHERE (SELECT count(*) FROM {{ labels }} AS labels) = 2
    GROUP BY 1, 2
)

SELECT *
FROM (
    SELECT
        *,
        lead(evidence) OVER ascending AS next_evidence,
        sum(count_1) OVER ascending AS cumulative_1,
        sum(count_2) OVER ascending AS cumulative_2,
        sum(count_1) OVER (PARTITION BY fit) AS total_1,
        sum(count_2) OVER (PARTITION BY fit) AS total_2
    FROM counts
    WINDOW ascending AS (PARTITION BY fit ORDER BY evidence)
) AS cumulative
WHERE least(total_1, total_2) >= {{ MIN_ROWS_PER_LABEL }}

-- name: fit_isotonic_segments(evidence_counts) -> (fit, start, stop, intercept, slope)
-- Calibrate a binary classifier by isotonic regression on bins of `evidence`.
-- The rate of label 2 in bin i is max over s <= i of min over t >= i of the rate in bins s..t.
-- Bins with equal rates form a knot, and the log odds are interpolated linearly between knots.
{% set MAX_BINS = 50 %}
{% set OUTER_SLOPE = literal(0.01) %}
{# MAX_EVIDENCE is greater than the asinh of any finite double. #}
{% set MAX_EVIDENCE = 1000 %}
WITH bins AS (
    -- Both labels have equal total weight in the binning, so the minority label spans many bins.
    SELECT /* summary */
        fit,
        floor(
            least({{ MAX_BINS }}, floor(3 * cbrt(total_1 + total_2 + 0.5)))
            * ((cumulative_1 - count_1 / 2) / total_1 + (cumulative_2 - count_2 / 2) / total_2) / 2
        ) AS bin,
        sum(count_1 + count_2) AS row_count,
        sum(count_2) AS count_2,
        sum((count_1 + count_2) * evidence) AS evidence
    FROM {{ evidence_counts }}
    GROUP BY 1, 2
),

-- A pseudocount of 0.5 in the first and last bins keeps the rates strictly between 0 and 1.
padded AS (
    SELECT fit, bin, count_2 + at_bottom AS count_2, row_count + at_bottom + at_top AS row_count
    FROM (
        SELECT
            *,
            CASE WHEN bin = min(bin) OVER (PARTITION BY fit) THEN 0.5 ELSE 0 END AS at_bottom,
            CASE WHEN bin = max(bin) OVER (PARTITION BY fit) THEN 0.5 ELSE 0 END AS at_top
        FROM bins
    ) AS ends
),

spans AS (
    SELECT
        fit,
        span_start.bin AS first_bin,
        padded.bin,
        sum(padded.count_2) OVER by_length / sum(padded.row_count) OVER by_length AS rate
    FROM padded AS span_start
    JOIN padded USING (fit)
    WHERE padded.bin >= span_start.bin
    WINDOW by_length AS (PARTITION BY fit, span_start.bin ORDER BY padded.bin)
),

rates AS (
    SELECT fit, bin, max(min_rate) AS rate
    FROM (
        SELECT fit, bin, min(rate) OVER (PARTITION BY fit, first_bin ORDER BY bin DESC) AS min_rate
        FROM spans
    ) AS minima
    GROUP BY fit, bin
),

knots AS (
    SELECT fit, sum(evidence) / sum(row_count) AS x, ln(rate / (1 - rate)) AS y
    FROM bins JOIN rates USING (fit, bin)
    GROUP BY fit, rate
),

-- Outside the outermost knots the slope is OUTER_SLOPE, so calibration is strictly increasing.
lines AS (
    SELECT
        fit, x, y, x AS start,
        coalesce(lead(x) OVER ascending, {{ MAX_EVIDENCE }}) AS stop,
        coalesce((lead(y) OVER ascending - y) / (lead(x) OVER ascending - x), {{ OUTER_SLOPE }})
            AS slope
    FROM knots
    WINDOW ascending AS (PARTITION BY fit ORDER BY x)
    UNION ALL
    SELECT fit, min(x), min(y), {{ -MAX_EVIDENCE }}, min(x), {{ OUTER_SLOPE }}
    FROM knots
    GROUP BY fit
)

SELECT fit, start, stop, y - slope * x AS intercept, slope FROM lines

-- name: select_score_gaps(rows, labels) -> (row_id, part, is_actual, gap, is_runner_up)
-- Compute each score's `gap` from its row's maximum score, for a multiclass classifier.
-- Only `sharpness` is optimized on these gaps, so the sample is limited to MAX_ROWS rows.
{% set MAX_ROWS, MAX_SCORES = 5000, 300000.0 %}
WITH sampled_rows AS (
    SELECT *, greatest({{ expand_labels(labels, 'score_<label_id>') }}) AS best
    FROM {{ rows }}
    WHERE (SELECT count(*) FROM {{ labels }} AS labels) > 2
    ORDER BY {{ hash_integer('group_index') }}, label_id
    LIMIT (
        SELECT least({{ MAX_ROWS }}, CAST(floor({{ MAX_SCORES }} / count(*)) AS INTEGER))
        FROM {{ labels }} AS labels
    )
)

SELECT
    row_id,
    part,
    label_id = scored_id AS is_actual,
    gap,
    row_number() OVER (PARTITION BY row_id ORDER BY gap) = 2 AS is_runner_up
FROM (
    SELECT
        row_id, part, label_id,
        unnest(ARRAY[{{ expand_labels(labels, '<label_id>') }}]) AS scored_id,
        unnest(ARRAY[{{ expand_labels(labels, 'best - score_<label_id>') }}]) AS gap
    FROM sampled_rows
) AS unpivoted

-- name: fit_multiclass_scaling(gaps, part_count) -> (fit, scale, sharpness)
-- Calibrate a multiclass classifier: each score becomes -sharpness * asinh(gap / scale).
-- `scale` is the median gap of the second-ranked label. At the maximum-likelihood `sharpness`, the
-- expected `distance` and the true label's `distance` have equal sums. The expected sum decreases
-- with `sharpness`, so a grid search brackets the root.
{# The candidates for `sharpness` are sqrt(2)^step, for each step from MIN_STEP to MAX_STEP. #}
{% set MIN_STEP, MAX_STEP = -6, 16 %}
{% set MIN_LOG_WEIGHT = -200 %}
WITH scales AS (
    -- `scale` is rounded to a power of 2, so that most fits share the same rows of `distances`.
    SELECT /* summary */
        fit,
        power(2, round(
            ln(percentile_cont(0.5) WITHIN GROUP (ORDER BY gap)) / ln({{ literal(2.0) }})
        )) AS scale
    FROM {{ gaps }}
    JOIN {{ list_fits(part_count) }} ON fit <> part
    WHERE is_runner_up AND gap > 1e-9
    GROUP BY fit
    HAVING count(*) >= {{ 2 * MIN_ROWS_PER_LABEL }}
),

distances AS MATERIALIZED (
    SELECT scale, row_id, part, is_actual, asinh(gap / scale) AS distance
    FROM {{ gaps }}, (SELECT DISTINCT scale FROM scales) AS shared
),

by_row AS (
    SELECT
        scale,
        part,
        sum(distance) FILTER (WHERE is_actual) AS actual,
        ARRAY[
            {% for step in range(MIN_STEP, MAX_STEP + 1) %}
            {% set weight -%}
            exp(greatest({{ literal(-(2 ** (step / 2))) }} * distance, {{ MIN_LOG_WEIGHT }}))
            {%- endset %}
            sum(distance * {{ weight }}) / sum({{ weight }}){{ ',' if not loop.last }}
            {% endfor %}
        ] AS expected
    FROM distances
    GROUP BY scale, part, row_id
),

-- A pseudocount of 0.5 prevents probabilities of 1 for a model with no misclassified rows.
excesses AS (
    SELECT /* summary */
        fit, scale, step,
        ln(sum(expected[step + {{ 1 - MIN_STEP }}]) / (sum(actual) + 0.5)) AS excess
    FROM by_row
    JOIN scales USING (scale)
    CROSS JOIN generate_series({{ MIN_STEP }}, {{ MAX_STEP }}) AS steps (step)
    WHERE fit <> part
    GROUP BY fit, scale, step
),

brackets AS (
    SELECT *, lead(excess) OVER (PARTITION BY fit ORDER BY step) AS next_excess FROM excesses
)

SELECT
    fit,
    scale,
    power(2, coalesce(
        max(step + CASE
            WHEN next_excess <= 0 THEN excess / nullif(excess - next_excess, 0) ELSE 0
        END) FILTER (WHERE excess > 0),
        {{ MIN_STEP }}
    ) / 2) AS sharpness
FROM brackets
GROUP BY fit, scale
