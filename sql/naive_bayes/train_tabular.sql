-- Naive Bayes on numeric and categorical features: training.
--
--     score(label) = ln P(label) + sum over the features of ln P(value | label)
--
--     numeric:     P(x | label)     = the normal density, with the label's mean and variance of x
--     categorical: P(level | label) = (rows with the level and the label + alpha)
--                                     / (rows with the label + alpha * number of levels)
--
-- A missing numeric value or an unknown level contributes 0. A model with text adds its text score.
-- A term is the intercept, a numeric feature or one level of a categorical feature.
--
-- Steps:
--   1. count_tabular.sql computes `moments` and `level_counts`.
--   2. profile_numbers, rank_all_levels and list_uncentered_terms list the terms. Stored in _terms.
--   3. fit_normal_distributions, compute_level_probabilities and collect_likelihoods give a row
--      for each term and label. Stored in _likelihoods.
{% from 'common/features/encoding.sql' import rank_levels %}
{% from 'naive_bayes/count_tabular.sql' import pool_moments %}
{% from 'naive_bayes/variants.sql' import quantize %}

-- name: check_model_size(labels, features) -> (message)
-- Check the size of the score expressions, which have an addend for each label and feature.
{% set MAX_PAIRS = 10000 %}
SELECT 'There are ' || count(*) || ' labels and {{ features | length }} features, and the limit is '
    || '{{ MAX_PAIRS }} pairs of the two. Use fewer features.'
FROM {{ labels }}
HAVING count(*) * {{ features | length }} > {{ MAX_PAIRS }}

-- name: count_rows(labels) -> (rows_used)
-- Count the training rows.
SELECT CAST(sum(row_count) AS BIGINT) AS rows_used FROM {{ labels }}

-- name: profile_numbers(moments, bounds, numbers)
--     -> (feature_id, known_rows, fill, deviation, lowest, highest)
-- Pool each numeric feature's moments over all labels, for list_terms. `fill` is the mean.
SELECT
    feature_id,
    coalesce(row_count, 0) AS known_rows,
    mean AS fill,
    sqrt(variance) AS deviation,
    lowest,
    highest
FROM (
    SELECT
        unnest(ARRAY[{{ numbers | map(attribute='number') | join(', ') }}]) AS feature_id,
    {% if bounds %}
        unnest(lowest) AS lowest,
        unnest(highest) AS highest
    FROM {{ bounds }}
    {% else %}
        {{ double('NULL') }} AS lowest,
        {{ double('NULL') }} AS highest
    {% endif %}
) AS numbers
LEFT JOIN (
    {{ pool_moments(moments, 'feature_id') | indent }}
) AS all_labels USING (feature_id)

-- name: rank_all_levels(level_counts, categories, max_levels) -> (...)
-- Rank each categorical feature's levels over all labels, as the input of list_terms.
{% set numeric_ids = categories | selectattr('argument.is_number') | map(attribute='number') %}
{% set numeric_ids = numeric_ids | join(', ') %}
{% set numeric_level %}
CASE WHEN feature_id IN ({{ numeric_ids }}) THEN nullif(level, '') END
{%- endset %}
{% call rank_levels(max_levels) %}
SELECT
    feature_id,
    level,
    {{ double(numeric_level if numeric_ids else 'NULL') }} AS as_number,
    sum(row_count) AS row_count
FROM {{ level_counts }}
GROUP BY feature_id, level
{% endcall %}

-- name: list_uncentered_terms(terms)
--     -> (term_id, feature_id, feature, kind, power, level, term, row_count, deviation, lowest,
--     highest, mean, fill, centre)
-- List the terms. Numeric features are not centered or imputed, so a missing value stays NULL.
SELECT
    term_id, feature_id, feature, kind, power, level, term, row_count, deviation, lowest, highest,
    fill AS mean,
    {{ double('NULL') }} AS fill,
    {{ double(0) }} AS centre
FROM {{ terms }} AS terms

-- name: fit_normal_distributions(terms, labels, moments, var_smoothing)
--     -> (term_id, label_id, row_count, mean, variance, centre, falloff, reach, weight)
-- Fit a normal distribution to each numeric feature under each label.
--     ln density(x) = weight - falloff * (x - centre)^2, for |x| < reach
-- A label with no value of the feature uses the distribution of all rows. The smoothing added to
-- a variance is min(var_smoothing * largest feature variance, MAX_OWN_FRACTION * feature variance).
{% set MAX_OWN_FRACTION = [var_smoothing, 0.1] | max %}
{% set MIN_COLUMN_DEVIATION = literal(1e-130) %}
{% set MAX_DEVIATIONS, MAX_ABS_VALUE = literal(1e60), literal(1e100) %}
WITH varying AS (
    SELECT
        term_id,
        least(
            {{ literal(var_smoothing) }} * max(deviation * deviation) OVER (),
            {{ literal(MAX_OWN_FRACTION) }} * deviation * deviation
        ) AS smoothing
    FROM {{ terms }}
    WHERE deviation > {{ MIN_COLUMN_DEVIATION }}
),

smoothed AS (
    SELECT
        terms.term_id,
        labels.label_id,
        coalesce(moments.row_count, 0) AS row_count,
        moments.mean,
        moments.variance,
        terms.deviation,
        coalesce(moments.mean, terms.mean) AS centre,
        CASE
            WHEN smoothing > 0 THEN coalesce(moments.variance, deviation * deviation) + smoothing
        END AS smoothed_variance
    FROM {{ terms }} AS terms
    CROSS JOIN {{ labels }} AS labels
    LEFT JOIN {{ moments }} AS moments
        ON moments.feature_id = terms.feature_id AND moments.label_id = labels.label_id
    LEFT JOIN varying ON varying.term_id = terms.term_id
    WHERE kind = 'number'
)

SELECT
    term_id, label_id, row_count, mean, variance,
    -- Keep |centre| >= standard deviation / 1e30, so that (x - centre)^2 cannot underflow.
    CASE
        WHEN abs(centre) > sqrt(smoothed_variance) / 1e30 THEN centre
        ELSE coalesce(sqrt(smoothed_variance) / 1e30, 0)
    END AS centre,
    coalesce(0.5 / smoothed_variance, 0) AS falloff,
    -- `reach` is the upper bound on |x| that prevents overflow. 0 excludes a constant feature.
    CASE
        WHEN smoothed_variance > 0 THEN least({{ MAX_DEVIATIONS }} * deviation, {{ MAX_ABS_VALUE }})
        ELSE 0
    END AS reach,
    coalesce(-0.5 * ln(2 * pi() * smoothed_variance), 0) AS weight
FROM smoothed

-- name: compute_level_probabilities(terms, labels, level_counts, alpha)
--     -> (term_id, feature_id, kind, label_id, row_count, smoothed_count, probability, weight)
-- Compute P(level | label).
-- The term `other` represents the levels beyond max_levels and unseen levels, so its weight is 0.
WITH term_counts AS (
    SELECT /* summary */
        coalesce(own.term_id, other.term_id) AS term_id,
        label_id,
        CAST(sum(counts.row_count) AS BIGINT) AS row_count
    FROM {{ level_counts }} AS counts
    JOIN {{ terms }} AS other ON other.feature_id = counts.feature_id AND other.kind = 'other'
    LEFT JOIN {{ terms }} AS own ON own.feature_id = counts.feature_id AND own.level = counts.level
    GROUP BY 1, 2
),

smoothed AS (
    SELECT
        terms.term_id, feature_id, kind, labels.label_id,
        coalesce(term_counts.row_count, 0) AS row_count,
        CASE
            WHEN terms.row_count > 0 THEN coalesce(term_counts.row_count, 0) + {{ literal(alpha) }}
        END AS smoothed_count
    FROM {{ terms }} AS terms
    CROSS JOIN {{ labels }} AS labels
    LEFT JOIN term_counts
        ON term_counts.term_id = terms.term_id AND term_counts.label_id = labels.label_id
    WHERE kind IN ('level', 'other')
)

SELECT *, CASE kind WHEN 'level' THEN ln(probability) ELSE 0 END AS weight
FROM (
    SELECT
        *,
        smoothed_count / sum(smoothed_count) OVER (PARTITION BY feature_id, label_id) AS probability
    FROM smoothed
) AS probabilities

-- name: collect_likelihoods(terms, labels, normals, level_probabilities, with_prior)
--     -> (term_id, label_id, row_count, mean, variance, probability, centre, falloff, reach,
--     weight)
-- Collect each term's parameters under each label. The intercept's weight is ln P(label).
{# `with_prior` is false in a model with text, where _label_weights.bias includes the prior. #}
{% set null = double('NULL') %}
{% set log_prior %}ln(row_count / {{ double('sum(row_count) OVER ()') }}){% endset %}
SELECT
    term_id, label_id, row_count,
    {{ null }} AS mean, {{ null }} AS variance, {{ null }} AS probability,
    {{ null }} AS centre, {{ null }} AS falloff, {{ null }} AS reach,
    {{ quantize(log_prior) if with_prior else double(0) }} AS weight
FROM {{ labels }} AS labels
CROSS JOIN (SELECT term_id FROM {{ terms }} WHERE kind = 'intercept') AS intercept
{% if normals %}
UNION ALL
SELECT
    term_id, label_id, row_count, mean, variance, NULL, centre, falloff, reach,
    {{ quantize('weight') }}
FROM {{ normals }} AS normals
{% endif %}
{% if level_probabilities %}
UNION ALL
SELECT
    term_id, label_id, row_count, NULL, NULL, probability, NULL, NULL, NULL,
    {{ quantize('weight') }}
FROM {{ level_probabilities }} AS level_probabilities
{% endif %}
