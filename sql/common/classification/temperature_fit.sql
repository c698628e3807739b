-- Temperature scaling: fitting the parameters that temperature.sql defines and applies.
--
-- Steps:
--   1. unpivot_scores lists the scores of rows that the model was not trained on.
--   2. choose_prior_weight, for naive Bayes only, and fit_temperature find the parameters.
{% from 'common/expansion.sql' import expand_labels %}
{% from 'common/classification/temperature.sql' import compute_length_factor, compute_log_prior %}

-- name: compute_max_calibration_rows(labels) -> (max_rows)
-- Compute the size of the calibration sample, whose cost is proportional to rows * labels.
{% set LOWER_BOUND, UPPER_BOUND, MAX_SCORES = 200, 5000, 70000 %}
SELECT greatest({{ LOWER_BOUND }}, least({{ UPPER_BOUND }}, {{ double(MAX_SCORES) }} / count(*)))
FROM {{ labels }} AS labels

-- name: sample_holdout(rows, max_rows) -> (..., row_index, rate)
-- Select a systematic sample of at most `max_rows` held-out rows for calibration.
-- If `rate` is at least 1, every held-out row is selected.
SELECT *
FROM (
    SELECT
        *,
        row_number() OVER (ORDER BY label_id, group_index, score_1) AS row_index,
        {{ max_rows }} / count(*) OVER () AS rate
    FROM {{ rows }}
) AS numbered
WHERE floor(row_index * rate) > floor((row_index - 1) * rate)

-- name: unpivot_scores(scored_rows, labels, estimator)
--     -> (row_id, part, actual_id, label_id, score)
-- Unpivot the score columns to one row per (row_id, label_id).
SELECT row_id, part, actual_id, label_id, {{ double('score') }} / length_factor AS score
FROM (
    SELECT
        row_id,
        part,
        label_id AS actual_id,
        {{ compute_length_factor(estimator) }} AS length_factor,
        unnest(ARRAY[{{ expand_labels(labels, '<label_id>') }}]) AS label_id,
        unnest(ARRAY[{{ expand_labels(labels, 'score_<label_id>') }}]) AS score
    FROM {{ scored_rows | indent }} AS scored_rows
    {% if estimator.has_only_text %}
    WHERE known_words > 0
    {% endif %}
) AS unpivoted

-- name: choose_prior_weight(label_scores, labels) -> (prior_weight)
-- Choose `prior_weight`, the additional weight of the log prior.
-- `prior_weight` is the smallest of WEIGHTS within ACCURACY_TOLERANCE of the best accuracy.
-- It is 0 unless the accuracy gain is significant by McNemar's test.
{% set WEIGHTS = [0, 0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 256, 4096] %}
{% set MIN_STANDARD_ERRORS, MIN_ACCURACY_GAIN, ACCURACY_TOLERANCE = 2, 0.01, 0.002 %}
WITH outcomes AS (
    SELECT ARRAY[
        {% for weight in WEIGHTS %}
        {% set weighted = 'score + %s * log_prior' % literal(weight | float) %}
        CASE
            WHEN max({{ weighted }}) FILTER (WHERE label_id = actual_id)
                > max({{ weighted }}) FILTER (WHERE label_id <> actual_id)
            THEN 1 ELSE 0
        END{{ ',' if not loop.last }}
        {% endfor %}
    ] AS is_correct
    FROM {{ label_scores }} AS label_scores
    JOIN (
        SELECT label_id, {{ compute_log_prior('row_count') }} AS log_prior
        FROM {{ labels }} AS labels
    ) AS priors USING (label_id)
    GROUP BY part, row_id
),

gains AS (
    SELECT /* summary */
        weight_index,
        count(*) AS row_count,
        sum(is_correct[weight_index] - is_correct[1]) AS gain,
        sum(abs(is_correct[weight_index] - is_correct[1])) AS change_count
    FROM outcomes
    CROSS JOIN generate_series(1, {{ WEIGHTS | length }}) AS indexes (weight_index)
    GROUP BY weight_index
)

SELECT coalesce(min({{ double('(ARRAY%s)[weight_index]' % WEIGHTS) }}), 0) AS prior_weight
FROM gains
WHERE gain >= (SELECT max(gain) FROM gains) - {{ ACCURACY_TOLERANCE }} * row_count
    AND gain >= {{ MIN_ACCURACY_GAIN }} * row_count
    AND gain * gain > {{ MIN_STANDARD_ERRORS ** 2 }} * change_count

-- name: fit_temperature(label_scores, labels, prior_weight, last_fit, min_rows)
--     -> (fit, prior_weight, scale, sharpness)
-- Fit the parameters `scale` and `sharpness` that minimize the calibration loss.
-- A row's loss is the mean of the multiclass log loss and the binary log loss of the event that
-- the prediction is correct. In binary classification the two losses are equal.
-- A grid search finds the minimum, and parabolic interpolation refines `sharpness`.
-- The penalty ln(sharpness / scale)^2 regularizes the slope toward 1, for samples that are small
-- or have no errors. Fit 0 uses every row, and fit n excludes fold n.
{% set SCALES = [0.25, 0.5, 1, 2, 4, 8, 16, 32] %}
{# The grid of `sharpness` is sqrt(2) to each power from MIN_EXPONENT to MAX_EXPONENT. #}
{% set MIN_EXPONENT, MAX_EXPONENT = -4, 12 %}
{# MIN_LOG is the lower bound on a log probability, which limits an outlier's loss. #}
{% set MIN_LOG = -16 %}
{% set SCALE_PENALTY = 0.01 %}
WITH gaps AS (
    SELECT
        part, row_id, is_actual,
        max(weighted_score) OVER (PARTITION BY part, row_id) - weighted_score AS gap
    FROM (
        SELECT
            part, row_id, label_id = actual_id AS is_actual,
            score + {{ prior_weight }} * {{ compute_log_prior('row_count') }} AS weighted_score
        FROM {{ label_scores }} AS label_scores
        JOIN {{ labels }} AS labels USING (label_id)
    ) AS weighted_scores
),

distances AS MATERIALIZED (
    SELECT scale, part, row_id, is_actual, gap / (scale + gap) AS distance
    FROM gaps
    CROSS JOIN (SELECT {{ double('unnest(ARRAY%s)' % SCALES) }} AS scale) AS scales
),

-- A label's probability is exp(-sharpness * distance) / total. The maximum is 1 / total.
row_totals AS (
    SELECT
        scale,
        part,
        max(distance) FILTER (WHERE is_actual) AS actual_distance,
        ARRAY[
            {% for exponent in range(MIN_EXPONENT, MAX_EXPONENT + 1) %}
            sum(exp(greatest({{ literal(-(2 ** (exponent / 2))) }} * distance, {{ MIN_LOG }})))
                {{- ',' if not loop.last }}
            {% endfor %}
        ] AS totals
    FROM distances
    GROUP BY scale, part, row_id
),

part_losses AS (
    SELECT /* summary */
        scale, part, exponent,
        count(*) AS row_count,
        sum(ln(total) + CASE
            WHEN actual_distance = 0 THEN 0
            ELSE (least(sharpness * actual_distance, {{ -MIN_LOG }}) - ln(total - 1)) / 2
        END) AS loss
    FROM (
        SELECT
            scale, part, exponent, actual_distance,
            power({{ literal(2 ** 0.5) }}, exponent) AS sharpness,
            totals[exponent + {{ 1 - MIN_EXPONENT }}] AS total
        FROM row_totals
        CROSS JOIN generate_series({{ MIN_EXPONENT }}, {{ MAX_EXPONENT }}) AS exponents (exponent)
    ) AS candidates
    GROUP BY scale, part, exponent
),

objectives AS (
    SELECT
        fit, scale, exponent,
        sum(loss) + power(exponent * ln({{ literal(2 ** 0.5) }}) - ln(scale), 2) AS objective
    FROM part_losses
    JOIN generate_series(0, {{ last_fit }}) AS fits (fit) ON fit <> part
    GROUP BY fit, scale, exponent
    HAVING sum(row_count) >= {{ min_rows }}
),

neighbors AS (
    SELECT
        *,
        lag(objective) OVER by_sharpness - objective AS rise_before,
        lead(objective) OVER by_sharpness - objective AS rise_after
    FROM objectives
    WINDOW by_sharpness AS (PARTITION BY fit, scale ORDER BY exponent)
),

vertices AS (
    SELECT
        fit, scale,
        exponent + vertex AS exponent,
        objective - coalesce((rise_before - rise_after) * vertex / 4, 0) AS objective
    FROM (
        SELECT
            *,
            coalesce((rise_before - rise_after) / nullif(2 * (rise_before + rise_after), 0), 0)
                AS vertex
        FROM neighbors
        WHERE coalesce(rise_before, 0) >= 0 AND coalesce(rise_after, 0) >= 0
    ) AS minima
)

-- Among nearly equal fits, SCALE_PENALTY prefers a smaller scale, which shrinks extreme scores:
-- such scores are too rare to affect the loss. Rounding makes every engine break ties identically.
SELECT DISTINCT ON (fit)
    fit,
    {{ prior_weight }} AS prior_weight,
    scale,
    power({{ literal(2 ** 0.5) }}, exponent) AS sharpness
FROM vertices
ORDER BY fit, round(objective * (1 + {{ SCALE_PENALTY }} * ln(scale)) * 1e6), scale DESC, exponent

-- name: warn_missing_calibration(temperatures, min_rows) -> (message)
-- Warn if the version has no calibration.
SELECT 'The probabilities are not calibrated: fewer than {{ min_rows }} rows could be scored by a'
    || ' model that was not trained on them.'
WHERE NOT EXISTS (SELECT 1 FROM {{ temperatures }} AS temperatures)
