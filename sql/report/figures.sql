-- The figures of `sqlml report`, in the order of the page.
--
-- A statement's first comment line is the figure's title, and the remaining ones are its caption.
-- The page also shows the query. A figure whose query returns no rows is omitted.
-- `version_filter` is the condition that selects one version's rows of a view.
{% from 'common/features/reading.sql' import cast_to_argument, is_number, read_feature %}

{% set MAX_BARS = 20 %}
{% set MAX_LIST_LENGTH = 15 %}{# Limits the keywords, popular items and cluster terms. #}
{% set MAX_GRID_SIZE = 20 %}{# Limits the rows and the columns of a heat map. #}
{% set MAX_WORD_LABELS = 12 %}
{% set MAX_WORDS_PER_LABEL = 7 %}
{% set MAX_TREE_DEPTH = 3 %}
{% set MAX_SERIES = 6 %}
{% set MAX_STEPS = 200 %}
{% set MAX_RESIDUAL_ROWS = 2000 %}
{% set RESIDUAL_BIN_SCALE = 19.99 %}{# Maps a percent_rank in [0, 1] to one of 20 bins. #}

{% macro select_frequent_labels(version_filter, label_count) -%}
SELECT label
FROM sqlml.class_priors_history
WHERE {{ version_filter }}
ORDER BY row_count DESC, label
LIMIT {{ label_count }}
{%- endmacro %}

-- name: select_confusion_matrix(version_filter) -> (actual, predicted, row_count)
-- Which labels get mixed up
-- Held-out rows, for up to {{ MAX_GRID_SIZE }} of the most frequent labels.
-- A darker cell is a larger share of its row.
WITH frequent_labels AS (
    {{ select_frequent_labels(version_filter, MAX_GRID_SIZE) | indent }}
)
SELECT
    actual,
    coalesce(frequent_labels.label, '(another)') AS predicted,
    sum(row_count) AS row_count
FROM sqlml.confusion_matrix_history
LEFT JOIN frequent_labels ON frequent_labels.label = predicted
WHERE {{ version_filter }} AND actual IN (SELECT label FROM frequent_labels)
GROUP BY 1, 2
ORDER BY 1, 2

-- name: select_roc_curve(version_filter) -> (false_positive_rate, true_positive_rate, label)
-- ROC curve
-- Held-out rows: the share of the label's rows that are found, against the share of the other rows
-- that wrongly get the label.
SELECT false_positive_rate, true_positive_rate, label
FROM sqlml.roc_curve_history
WHERE {{ version_filter }}
ORDER BY 1, 2

-- name: select_precision_recall_curve(version_filter) -> (recall, precision, label)
-- Precision against recall
-- Held-out rows: how often a prediction of the label is correct, as more of its rows are found.
SELECT recall, precision, label
FROM sqlml.precision_recall_curve_history
WHERE {{ version_filter }}
ORDER BY threshold DESC

-- name: select_coverage(version_filter) -> (threshold, accepted, accuracy)
-- When to ask a person
-- Held-out rows: the share and the accuracy of the predictions above each probability threshold.
SELECT threshold, coverage AS accepted, accuracy
FROM sqlml.coverage_history
WHERE {{ version_filter }}
ORDER BY threshold

-- name: select_top_words(version_filter) -> (label, word, evidence)
-- The most telling words
-- Words that are frequent under one label and rare under the others,
-- for up to {{ MAX_WORD_LABELS }} of the most frequent labels.
WITH words AS (
    SELECT label, word, p_word_given_label * ln(p_word_given_label / p_word) AS evidence
    FROM sqlml.word_probabilities_history
    WHERE {{ version_filter }} AND occurrences > 0
    UNION ALL
    SELECT label, word, weight FROM sqlml.word_weights_history WHERE {{ version_filter }}
),

ranked_words AS (
    SELECT *, row_number() OVER (PARTITION BY label ORDER BY evidence DESC, word) AS word_rank
    FROM words
)

SELECT label, word, evidence
FROM ranked_words
WHERE word_rank <= {{ MAX_WORDS_PER_LABEL }} AND label IN (
    {{ select_frequent_labels(version_filter, MAX_WORD_LABELS) | indent }}
)
ORDER BY label, word_rank

-- name: select_label_means(version_filter) -> (label, feature, difference)
-- How the labels differ
-- Each label's mean minus the average of those means, in standard deviations.
SELECT
    label,
    feature,
    (mean - avg(mean) OVER by_feature) / nullif(avg(std_dev) OVER by_feature, 0) AS difference
FROM sqlml.number_distributions_history
WHERE {{ version_filter }} AND place <= {{ MAX_GRID_SIZE }} AND label IN (
    {{ select_frequent_labels(version_filter, MAX_GRID_SIZE) | indent }}
)
WINDOW by_feature AS (PARTITION BY feature)
ORDER BY label, place

-- name: select_tested_coefficients(version_filter) -> (term, t_value, coefficient)
-- Coefficients
-- The {{ MAX_BARS }} most significant, in standard errors from 0. Beyond 2, chance is an unlikely
-- cause. Each bar is labeled with its coefficient.
SELECT concat_ws(': ', group_value, label, term) AS term, t_value, coefficient
FROM sqlml.coefficients_history
WHERE {{ version_filter }} AND feature IS NOT NULL AND t_value IS NOT NULL
ORDER BY abs(t_value) DESC, 1
LIMIT {{ MAX_BARS }}

-- name: select_untested_coefficients(version_filter) -> (term, coefficient)
-- Coefficients
-- The {{ MAX_BARS }} largest. Each is per unit of its term, so different units are not comparable.
SELECT concat_ws(': ', group_value, label, term) AS term, coefficient
FROM sqlml.coefficients_history
WHERE {{ version_filter }} AND feature IS NOT NULL AND coefficient <> 0
    AND NOT EXISTS (
        SELECT 1 FROM sqlml.coefficients_history WHERE {{ version_filter }} AND t_value IS NOT NULL
    )
ORDER BY abs(coefficient) DESC, 1
LIMIT {{ MAX_BARS }}

-- name: select_feature_importance(version_filter) -> (feature, importance)
-- Which features matter
-- Each feature's share of the total gain of the splits, for the top {{ MAX_BARS }}.
SELECT feature, importance
FROM sqlml.feature_importance_history
WHERE {{ version_filter }} AND importance > 0
ORDER BY importance DESC, feature
LIMIT {{ MAX_BARS }}

-- name: select_tree_nodes(version_filter) -> (node, depth, condition, label, value, row_count)
-- The top of the first tree
-- Rows that meet a condition go to the left. A gray box is split further.
SELECT node, depth, condition, label, value, row_count
FROM sqlml.tree_nodes_history
WHERE {{ version_filter }} AND tree = 1 AND depth <= {{ MAX_TREE_DEPTH }}
ORDER BY node

-- name: select_centroids(version_filter) -> (cluster, term, difference)
-- What sets each cluster apart
-- Its center minus the mean of all rows, in standard deviations.
-- Up to {{ MAX_GRID_SIZE }} clusters and {{ MAX_LIST_LENGTH }} terms.
WITH coordinates AS (SELECT * FROM sqlml.centroids_history WHERE {{ version_filter }})
SELECT cluster || ' (' || size || ' rows)' AS cluster, term, difference
FROM coordinates
WHERE cluster IN (
    SELECT cluster FROM coordinates GROUP BY cluster
    ORDER BY max(size) DESC, cluster LIMIT {{ MAX_GRID_SIZE }}
) AND term IN (
    SELECT term FROM coordinates GROUP BY term
    ORDER BY max(abs(difference)) DESC, term LIMIT {{ MAX_LIST_LENGTH }}
)
ORDER BY coordinates.cluster, term

-- name: select_elbow_curve(version_filter) -> (k, inertia, silhouette)
-- How many clusters
-- Inertia falls with each added cluster. The silhouette peaks where clusters are best separated.
SELECT k, inertia, silhouette
FROM sqlml.elbow_history
WHERE {{ version_filter }}
ORDER BY k

-- name: select_association_rules(version_filter) -> (rule, lift, confidence)
-- The strongest rules
-- Lift is how many times more likely the item is, given the others.
-- Each bar is labeled with the rule's confidence.
SELECT array_to_string(antecedent, ' + ') || ' → ' || consequent AS rule, lift, confidence
FROM sqlml.nonredundant_rules_history
WHERE {{ version_filter }}
ORDER BY lift DESC, support DESC, 1
LIMIT {{ MAX_BARS }}

-- name: select_popular_items(version_filter) -> (item, user_count)
-- The most popular items
-- These are recommended to a new user.
SELECT item, user_count
FROM sqlml.popular_items_history
WHERE {{ version_filter }} AND place <= {{ MAX_LIST_LENGTH }}
ORDER BY place

-- name: select_keywords(version_filter) -> (word, texts)
-- The most frequent keywords
-- The number of texts that have each word among their top three, by TF-IDF.
SELECT word, count(*) AS texts
FROM sqlml.keywords_history
WHERE {{ version_filter }} AND place <= 3
GROUP BY word
ORDER BY texts DESC, word
LIMIT {{ MAX_LIST_LENGTH }}

-- name: select_forecast(version_filter)
--     -> (series, time, time_number, value, forecast, lower, upper)
-- The forecast
-- The last {{ MAX_STEPS }} steps and the next ones, with the prediction interval,
-- for up to {{ MAX_SERIES }} of the largest series.
WITH largest_series AS (
    SELECT coalesce(series, '') AS name
    FROM sqlml.forecast_series_history
    WHERE {{ version_filter }}
    ORDER BY abs(level) DESC, 1
    LIMIT {{ MAX_SERIES }}
),

steps AS (
    SELECT
        series, time, time_number,
        CASE WHEN NOT is_gap THEN value END AS value,
        {{ double('NULL') }} AS forecast,
        {{ double('NULL') }} AS lower,
        {{ double('NULL') }} AS upper,
        row_number() OVER (PARTITION BY series ORDER BY time DESC, time_number DESC) AS age
    FROM sqlml.decomposition_history
    WHERE {{ version_filter }} AND coalesce(series, '') IN (SELECT name FROM largest_series)
    UNION ALL
    SELECT series, time, time_number, NULL, forecast, lower, upper, 0
    FROM sqlml.forecasts_history
    WHERE {{ version_filter }} AND coalesce(series, '') IN (SELECT name FROM largest_series)
        AND steps_ahead <= {{ MAX_STEPS }}
)

SELECT series, time, time_number, value, forecast, lower, upper
FROM steps
WHERE age <= {{ MAX_STEPS }}
ORDER BY 1, 2, 3

-- name: select_residuals(model, source, target, arguments, columns)
--     -> (prediction, median, lower, upper)
-- Residuals
-- Actual minus predicted, for up to {{ '{:,}'.format(MAX_RESIDUAL_ROWS) }} rows of the source,
-- which may be training rows. The band contains 80% of them.
{% set target_column = source.get_column(target.argument.name) %}
WITH sampled_rows AS (
    SELECT * FROM {{ source.relation }} AS source
    ORDER BY {{ hash_row(columns | map(attribute='name') | map('quote') | list) }}
    LIMIT {{ MAX_RESIDUAL_ROWS }}
),

predictions AS (
    SELECT
        {{ read_feature(target, quote(target_column.name), target_column) }} AS actual,
        sqlml.{{ model }}_predict(
            {% for column in columns %}
            {% set argument = arguments[loop.index0] %}
            {{ cast_to_argument(quote(column.name), column, argument) }}{{ ',' if not loop.last }}
            {% endfor %}
        ) AS prediction
    FROM sampled_rows
),

binned_predictions AS (
    SELECT *, floor({{ RESIDUAL_BIN_SCALE }} * percent_rank() OVER (ORDER BY prediction)) AS bin
    FROM predictions
    WHERE {{ is_number('actual') }} AND prediction IS NOT NULL
)

SELECT
    avg(prediction) AS prediction,
    percentile_cont(0.5) WITHIN GROUP (ORDER BY actual - prediction) AS median,
    percentile_cont(0.1) WITHIN GROUP (ORDER BY actual - prediction) AS lower,
    percentile_cont(0.9) WITHIN GROUP (ORDER BY actual - prediction) AS upper
FROM binned_predictions
GROUP BY bin
ORDER BY 1

-- name: select_score_history(model, metric) -> (version, ..., lower, upper)
-- The score across versions
-- On each version's held-out rows. The band is two standard errors.
SELECT version, value AS {{ quote(metric) }}, lower, upper
FROM sqlml.metrics
WHERE model = '{{ model }}' AND measured_on = 'holdout' AND metric = {{ literal(metric) }}
ORDER BY version
