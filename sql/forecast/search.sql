-- Forecasts: the search for each fit's smoothing parameters. smoothing.sql defines a candidate.
--
-- Hill climbing finds the candidate with the lowest corrected Akaike information criterion (AICc).
--
-- Steps, with the table that each one creates or replaces:
--     1. list_candidates                          candidates
--     2. create_scores                            scores
--     3. While has_unscored_candidates:
--            score_candidates, on smooth_series   scores
--            list_candidates, on select_best_candidates
--                                                 candidates
--     4. select_best_candidates                   best
{% from 'forecast/smoothing.sql' import ALPHA_GRID, BETA_GRID, CANDIDATE, GAMMA_GRID, LINEAR,
    NO_TREND, TREND_KINDS, get_element, limit_candidates_per_round %}

{% set MIN_TREND_VALUES = 3 %}

{# The AICc's parameter count is 2 (level and alpha), plus a count for each of TREND_KINDS. #}
{% set BASE_PARAMETER_COUNT, TREND_PARAMETER_COUNTS = 2, [0, 2.5, 1.5] %}
{% set VARIANCE_EPSILON, MIN_RESIDUAL_DF, AICC_SCALE = 1e-24, 0.5, '1e6' %}

-- name: list_candidates(initial_states, fit_ranges, trend, max_round_values, scores=none,
--     best=none) -> (fit_id, is_multiplicative, trend_index, alpha_index, beta_index, gamma_index)
-- List the hill-climbing candidates: four starting points, then the best candidate's neighbors.
-- A fit's search ends when every neighbor of its best candidate has a score.
WITH proposals AS (
    SELECT {{ CANDIDATE }}
    FROM {{ initial_states }} AS initial_states, (
        VALUES
            ({{ LINEAR }}, 2, 1, 1), ({{ LINEAR }}, 7, 1, 1),
            ({{ LINEAR }}, 5, 1, 4), ({{ LINEAR }}, 6, 5, 1)
    ) AS starting_points (trend_index, alpha_index, beta_index, gamma_index)
    {% if scores %}
    WHERE NOT EXISTS (
        SELECT 1 FROM {{ scores }} AS scores WHERE scores.fit_id = initial_states.fit_id
    )
    UNION ALL
    SELECT
        fit_id,
        is_multiplicative <> toggles_season,
        (trend_index + trend_delta) % {{ TREND_KINDS | length }},
        alpha_index + alpha_delta,
        beta_index + beta_delta,
        gamma_index + gamma_delta
    FROM {{ best | indent }} AS best, (
        VALUES
            (false, 0, 1, 0, 0), (false, 0, -1, 0, 0),
            (false, 0, 0, 1, 0), (false, 0, 0, -1, 0),
            (false, 0, 0, 0, 1), (false, 0, 0, 0, -1),
            (false, 1, 0, 0, 0), (false, 2, 0, 0, 0), (false, 2, 0, 3, 0),
            (true, 0, 0, 0, 0)
    ) AS moves (toggles_season, trend_delta, alpha_delta, beta_delta, gamma_delta)
    {% endif %}
),

-- Set beta_index to 1 if there is no trend, and gamma_index to 1 if period = 1 or alpha = 1,
-- because the parameter then has no effect.
unscored AS (
    SELECT DISTINCT
        fit_id, is_multiplicative, trend_index, alpha_index,
        CASE WHEN trend_index = {{ NO_TREND }} THEN 1 ELSE beta_index END AS beta_index,
        CASE WHEN period = 1 OR alpha_index = {{ ALPHA_GRID | length }} THEN 1 ELSE gamma_index END
            AS gamma_index
    FROM (
        SELECT
            fit_id, is_multiplicative, period, alpha_index, beta_index,
            greatest(gamma_index, min_gamma_index) AS gamma_index,
            min_gamma_index,
            CASE WHEN value_count < {{ MIN_TREND_VALUES }} THEN {{ NO_TREND }}
                ELSE {{ 'trend_index' if trend == 'auto' else TREND_KINDS.index(trend) }}
            END AS trend_index
        FROM proposals
        JOIN {{ initial_states }} AS initial_states USING (fit_id, is_multiplicative)
    ) AS constrained
    WHERE alpha_index BETWEEN 1 AND {{ ALPHA_GRID | length }}
        AND beta_index BETWEEN 1 AND {{ BETA_GRID | length }}
        AND gamma_index <= {{ GAMMA_GRID | length }}
        AND (alpha_index < {{ ALPHA_GRID | length }} OR min_gamma_index = 1)
    {% if scores %}
    EXCEPT
    SELECT {{ CANDIDATE }} FROM {{ scores }}
    {% endif %}
)

{{ limit_candidates_per_round('unscored', fit_ranges, max_round_values) }}

-- name: create_scores(candidates)
--     -> (fit_id, is_multiplicative, trend_index, alpha_index, beta_index, gamma_index, aicc)
-- Create the empty table of scores.
SELECT {{ CANDIDATE }}, {{ double(0) }} AS aicc FROM {{ candidates }} WHERE false

-- name: has_unscored_candidates(candidates) -> (row)
-- Search for the smoothing parameters.
SELECT 1 FROM {{ candidates }} LIMIT 1

-- name: score_candidates(scores, final_states, initial_states)
--     -> (fit_id, is_multiplicative, trend_index, alpha_index, beta_index, gamma_index, aicc)
-- Score each candidate by its AICc, and add it to the previous scores.
-- Multiplicative models have relative errors, and log_scales makes their likelihood comparable.
-- The score is rounded, so that rounding differences between engines do not affect model selection.
SELECT * FROM {{ scores }}
UNION ALL
SELECT
    {{ CANDIDATE }},
    floor({{ AICC_SCALE }} * (
        value_count * ln(squared_errors / value_count + {{ VARIANCE_EPSILON }})
        + 2 * log_scales
        + 2 * parameter_count * df / greatest(df - parameter_count - 1, {{ MIN_RESIDUAL_DF }})
    )) / {{ AICC_SCALE }} AS aicc
FROM (
    SELECT
        {{ CANDIDATE }},
        squared_errors, log_scales, value_count,
        {{ double('greatest(value_count - initial_states.period + 1, 1)') }} AS df,
        {{ BASE_PARAMETER_COUNT }} + {{ get_element(TREND_PARAMETER_COUNTS, 'trend_index + 1') }}
            + CASE WHEN beta_index > 1 THEN 1 ELSE 0 END
            + CASE WHEN gamma_index > 1 THEN 1 ELSE 0 END AS parameter_count
    FROM {{ final_states | indent }} AS final_states
    JOIN {{ initial_states }} AS initial_states USING (fit_id, is_multiplicative)
) AS candidates

-- name: select_best_candidates(scores) -> (...)
-- Select each fit's candidate with the lowest AICc.
SELECT DISTINCT ON (fit_id) *
FROM {{ scores }}
ORDER BY fit_id, aicc, is_multiplicative, trend_index, alpha_index, beta_index, gamma_index
