-- Naive Bayes: out-of-fold scores for temperature scaling.
--
-- Naive Bayes treats correlated terms as independent, so its raw probabilities are overconfident.
-- common/classification/temperature.sql calibrates the probabilities from out-of-sample scores.
-- A fold's model is fitted to the full counts minus the fold's counts, without a second scan.
--
-- Steps:
--   1. assign_folds samples rows outside the holdout.
--   2. For each fold: select_current_fold, subtract its counts, score it, and attach_fold_labels.
{% from 'common/holdout.sql' import MIN_DISTINCT_INPUTS, is_in_second_sample %}

-- name: assign_folds(examples, labels, split, inputs, max_rows)
--     -> (row_id, part, label_id, ..., is_scored)
-- Sample rows outside the holdout, and assign them to folds.
-- A group is the rows with equal inputs or an equal key. Groups are sampled, sorted by label and
-- assigned round-robin. The result is independent of the engine, row order and update mode.
{% set MAX_FOLDS = 5 %}
{% set MIN_KEYS, MIN_MEAN_COPIES, MAX_SCORED_ROWS_PER_GROUP = 20, 10, 100 %}
{# Each fold runs about 12 statements, so score only the folds that SUFFICIENT_ROWS requires. #}
{% set SUFFICIENT_ROWS = 1500 %}
{% set usable %}(SELECT * FROM {{ examples }} AS examples WHERE label IS NOT NULL){% endset %}
{% set row_count %}SELECT sum(row_count) FROM {{ labels }}{% endset %}
{% set fraction %}
greatest(
    least(
        {{ max_rows }} / ({{ row_count }}),
        greatest({{ double(SUFFICIENT_ROWS) }} / ({{ row_count }}), {{ literal(1 / MAX_FOLDS) }})
    ),
    {% if split.is_keyed %}
    {{ double(MIN_KEYS) }} / (
        SELECT /* summary */ count(DISTINCT row_fingerprint)
        FROM {{ usable | indent(8) }} AS examples
    )
    {% else %}
    0
    {% endif %}
)
{% endset %}
WITH sampled AS MATERIALIZED (
    SELECT *
    FROM (
        SELECT
            examples.*,
            label_id,
            {{ is_in_second_sample(usable, row_count, split, fraction) }} AS is_sampled
        FROM {{ examples | indent(8) }} AS examples
        JOIN {{ labels }} AS labels ON labels.label = examples.label
    ) AS marked
    WHERE is_sampled
),

-- With fewer than MIN_DISTINCT_INPUTS distinct inputs, duplicate rows are independent
-- observations, so each row is its own group.
settings AS (
    SELECT /* summary */
        {{ literal(not split.is_keyed) }}
            AND {{ MIN_MEAN_COPIES }} * count(DISTINCT row_fingerprint) <= count(*)
            {% if not split.has_only_categories %}
            AND count(DISTINCT row_fingerprint) < {{ MIN_DISTINCT_INPUTS }}
            {% endif %}
            AS splits_groups,
        -- A fold has about 1 / MAX_FOLDS of the table's rows, and a smaller sample is one fold.
        CAST(
            greatest(1, floor({{ double(MAX_FOLDS) }} * count(*) / ({{ row_count }}) + 0.5))
            AS INTEGER
        ) AS fold_count
    FROM sampled
),

grouped AS (
    SELECT
        sampled.*,
        fold_count,
        CASE
            WHEN splits_groups THEN row_number() OVER (ORDER BY label_id, row_fingerprint) ELSE 0
        END AS copy_index,
        min(label_id) OVER (PARTITION BY row_fingerprint) AS first_label_id
    FROM sampled
    CROSS JOIN settings
),

assigned AS (
    SELECT
        *,
        CAST(
            1 + dense_rank() OVER (ORDER BY copy_index, first_label_id, row_fingerprint)
                % fold_count
            AS INTEGER
        ) AS part,
        row_number() OVER (
            PARTITION BY copy_index, row_fingerprint ORDER BY label_id, {{ inputs | join(', ') }}
        ) AS row_index,
        {{ double(MAX_SCORED_ROWS_PER_GROUP) }}
            / count(*) OVER (PARTITION BY copy_index, row_fingerprint) AS rate
    FROM grouped
)

-- Each label keeps at least one training row, and a group has at most MAX_SCORED_ROWS_PER_GROUP
-- scored rows.
SELECT
    row_number() OVER () AS row_id, part, label_id, {{ inputs | join(', ') }},
    floor(row_index * rate) > floor((row_index - 1) * rate) AS is_scored
FROM (
    SELECT *, count(*) OVER (PARTITION BY part, label_id) AS rows_in_fold FROM assigned
) AS counted
JOIN (SELECT label_id, row_count FROM {{ labels }}) AS labels USING (label_id)
WHERE rows_in_fold < row_count

-- name: list_folds(fold_rows, min_rows) -> (part)
-- List the folds to score, if they have at least `min_rows` rows in total.
SELECT /* summary */ DISTINCT part
FROM {{ fold_rows }}
WHERE (SELECT /* summary */ count(*) FROM {{ fold_rows }}) >= {{ min_rows }}

-- name: create_fold_scores() -> (row_id, part, actual_id, label_id, score)
-- Create the table of out-of-fold scores.
SELECT
    CAST(0 AS BIGINT) AS row_id, 0 AS part, 0 AS actual_id, 0 AS label_id, {{ double(0) }} AS score
LIMIT 0

-- name: has_pending_fold(pending_folds) -> (row)
-- Score each fold with the counts of the other rows.
SELECT 1 FROM {{ pending_folds }} LIMIT 1

-- name: select_current_fold(fold_rows, pending_folds) -> (...)
-- Select the rows of the next fold.
SELECT * FROM {{ fold_rows }} WHERE part = (SELECT min(part) FROM {{ pending_folds }})

-- name: attach_fold_labels(scores, current_fold) -> (..., part, label_id)
-- Attach the fold number and the true label to each scored row.
SELECT scores.*, fold.part, fold.label_id
FROM {{ scores }} AS scores
JOIN {{ current_fold }} AS fold ON fold.row_id = scores.row_id

-- name: list_remaining_folds(pending_folds) -> (part)
-- Remove the scored fold from the pending folds.
SELECT part FROM {{ pending_folds }} WHERE part > (SELECT min(part) FROM {{ pending_folds }})
