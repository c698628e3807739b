-- Temperature scaling, the default calibration of naive Bayes and the linear SVM.
--
--     weighted   = score / length_factor + prior_weight * ln(rows with the label)
--     calibrated = -sharpness * gap / (scale + gap), where gap = greatest weighted - weighted
--
-- The second formula is monotonic, so only a positive prior_weight changes a prediction.
-- The calibrated score is linear near gap = 0 and greater than -sharpness, which bounds the
-- probabilities of a model whose most confident predictions are often wrong.
-- An uncalibrated version has NULL parameters, and its scores are unchanged.
--
-- temperature_fit.sql finds the parameters. These statements apply them: to a batch, to one row,
-- and to score expressions.
{% from 'common/expansion.sql' import expand_labels %}

{#
    Compute the standard deviation of a sum of `estimator.evidence_count` terms with unit variance
    and pairwise correlation CORRELATION.
#}
{% macro compute_length_factor(estimator) -%}
{% set CORRELATION = 0.01 %}
{% if estimator.evidence_count %}
{% set n = double('greatest(%s, 1)' % estimator.evidence_count) %}
sqrt({{ n }} * (1 + {{ literal(CORRELATION) }} * ({{ n }} - 1)))
{%- else %}
1
{%- endif %}
{%- endmacro %}

{% macro compute_log_prior(row_count) -%}
ln({{ double(row_count) }})
{%- endmacro %}

{#
    Divide `score` by the length factor, and add the weighted log prior. For a text with no known
    word, return the log prior alone.
#}
{% macro weight_score(estimator, score, row_count) -%}
CASE
    {% if estimator.has_only_text %}
    WHEN known_words = 0 THEN {{ compute_log_prior(row_count) }}
    {% endif %}
    WHEN scale IS NULL THEN {{ score }}
    ELSE {{ score }} / {{ compute_length_factor(estimator) }}
        + prior_weight * {{ compute_log_prior(row_count) }}
END
{%- endmacro %}

{% macro scale_gap(gap, scale='scale', sharpness='sharpness') -%}
-{{ sharpness }} * ({{ gap }}) / ({{ scale }} + ({{ gap }}))
{%- endmacro %}

{#
    Calibrate the score `weighted`. The query must have the column `best_score`, the greatest
    weighted score, which is calibrated to 0.
#}
{% macro calibrate_score(estimator, weighted) -%}
CASE
    WHEN scale IS NULL{{ ' OR known_words = 0' if estimator.has_only_text }}
    THEN {{ weighted }} - best_score
    ELSE {{ scale_gap('best_score - ' ~ weighted) }}
END
{%- endmacro %}

-- name: scale_batch_scores(scores, labels, temperatures, fit, estimator) -> (row_id, score_*)
-- Calibrate each row's scores.
{#
    This query inlines weight_score and calibrate_score, with per-row coefficients instead of CASE,
    because DuckDB's planning time is quadratic in the size of a select list.
#}
{% set log_priors %}
(SELECT label_id, {{ compute_log_prior('row_count') }} AS log_prior FROM {{ labels }} AS labels)
{% endset %}
{% set is_empty = 'known_words = 0' if estimator.has_only_text else 'false' %}
SELECT
    row_id,
    {% call expand_labels(labels) %}
    sharpness * (w_<label_id> - best) / (scale + saturation * (best - w_<label_id>))
        AS score_<label_id>
    {% endcall %}
FROM (
    SELECT *, greatest({{ expand_labels(labels, 'w_<label_id>') }}) AS best
    FROM (
        SELECT
            row_id,
            CASE WHEN is_scaled THEN scale ELSE 1 END AS scale,
            CASE WHEN is_scaled THEN sharpness ELSE 1 END AS sharpness,
            CASE WHEN is_scaled THEN 1 ELSE 0 END AS saturation,
            {% call expand_labels(log_priors) %}
            score_<label_id> * score_factor / divisor + prior_factor * <log_prior:double>
                AS w_<label_id>
            {% endcall %}
        FROM (
            SELECT
                scores.*, scale, sharpness,
                scale IS NOT NULL AND NOT {{ is_empty }} AS is_scaled,
                CASE WHEN {{ is_empty }} THEN 0 ELSE 1 END AS score_factor,
                CASE WHEN {{ is_empty }} THEN 1 ELSE coalesce(prior_weight, 0) END AS prior_factor,
                CASE WHEN scale IS NULL THEN 1 ELSE {{ compute_length_factor(estimator) }} END
                    AS divisor
            FROM {{ scores | indent(12) }} AS scores
            LEFT JOIN {{ temperatures }} AS temperatures ON temperatures.fit = {{ fit }}
            {{ optimization_barrier }}
        ) AS with_coefficients
        {{ optimization_barrier }}
    ) AS weighted_scores
    {{ optimization_barrier }}
) AS with_best
{{ optimization_barrier }}

-- name: scale_row_scores(scores, labels, temperatures, estimator)
--     -> (label_id, score, ..., weighted_score, raw_score, length_factor)
-- Calibrate one row's scores.
SELECT
    label_id,
    {{ calibrate_score(estimator, 'weighted_score') | indent }} AS score,
    {% for column in estimator.detail_columns %}
    {{ column.name }},
    {% endfor %}
    weighted_score,
    raw_score,
    length_factor
FROM (
    SELECT *, max(weighted_score) OVER () AS best_score
    FROM (
        SELECT
            scores.label_id, row_count, scale, sharpness,
            {% for column in estimator.detail_columns %}
            {{ column.name }},
            {% endfor %}
            score AS raw_score,
            CASE
                WHEN scale IS NULL THEN 1 ELSE {{ compute_length_factor(estimator) }}
            END AS length_factor,
            {{ weight_score(estimator, 'score', 'row_count') | indent(12) }} AS weighted_score
        FROM {{ scores | indent(8) }} AS scores
        JOIN {{ labels }} AS labels ON labels.label_id = scores.label_id
        LEFT JOIN {{ temperatures }} AS temperatures ON true
    ) AS weighted_scores
) AS with_best

-- name: select_weighted_scores(calibrated) -> (label_id, score)
-- Select the weighted scores, by which NAME_rank sorts. Calibration can introduce ties.
SELECT label_id, weighted_score AS score FROM {{ calibrated }} AS calibrated

-- name: scale_explanation(explanation, calibrated, columns, estimator) -> (..., contribution)
-- Scale the contributions so that they sum to the calibrated log odds.
-- `extra_prior` is added to the baseline, which is the last row of an explanation by feature.
WITH margins AS MATERIALIZED (
    SELECT
        coalesce(sum(side * score) / nullif(sum(side * weighted_score), 0), 1) AS slope,
        sum(side * (weighted_score - raw_score / length_factor)) AS extra_prior,
        max(length_factor) AS length_factor
    FROM (
        SELECT *, 3 - 2 * row_number() OVER (ORDER BY weighted_score DESC, label_id) AS side
        FROM {{ calibrated | indent(8) }} AS calibrated
    ) AS ranked
    WHERE side >= -1
)

SELECT
    {% for column in columns if column.name != 'contribution' %}
    {{ column.name }},
    {% endfor %}
    {% if estimator.has_only_text %}
    slope * contribution / length_factor AS contribution
    {% else %}
    slope * (
        contribution / length_factor
        + CASE WHEN place = max(place) OVER () THEN extra_prior ELSE 0 END
    ) AS contribution
    {% endif %}
FROM {{ explanation }} AS explanation
CROSS JOIN margins

-- name: weight_score_expressions(scores, labels, temperatures) -> (output_id, score)
-- Render each label's weighted score as SQL text. A model without text has no length factor.
SELECT
    output_id,
    CASE
        WHEN addend > 0 THEN {{ render_pattern('(<score>) + <addend:double>') }} ELSE score
    END AS score
FROM (
    SELECT output_id, score, prior_weight * {{ compute_log_prior('row_count') }} AS addend
    FROM {{ scores }} AS scores
    JOIN {{ labels }} AS labels ON labels.label_id = scores.output_id
    LEFT JOIN {{ temperatures }} AS temperatures ON true
) AS with_addend

-- name: render_gap_expressions(labels, temperatures) -> (label_id, score_gap)
-- Render each label's calibrated score as SQL text, from the weighted scores and their maximum.
SELECT
    label_id,
    CASE
        WHEN scale IS NULL THEN {{ render_pattern('score_<label_id> - best') }}
        ELSE {{ render_pattern(
            scale_gap('best - score_<label_id>', '<scale:double>', '<sharpness:double>')
        ) }}
    END AS score_gap
FROM {{ labels }} AS labels
LEFT JOIN {{ temperatures }} AS temperatures ON true

-- name: convert_cut_point(decisions, temperatures) -> (cut)
-- Convert the decision boundary `cut` from calibrated log odds to a difference of weighted scores.
-- Calibrated log odds are bounded by `sharpness`, so a `cut` beyond that bound is unreachable.
{% set UNREACHABLE = 1e300 %}
SELECT
    CASE
        WHEN scale IS NULL THEN cut
        WHEN abs(cut) < sharpness THEN scale * cut / (sharpness - abs(cut))
        ELSE sign(cut) * {{ literal(UNREACHABLE) }}
    END AS cut
FROM (SELECT cut FROM {{ decisions }} AS decisions) AS decisions
LEFT JOIN {{ temperatures }} AS temperatures ON true
