-- Classification: the labels and the holdout. These are the first training steps of any classifier.
--
-- Steps:
--   1. Read the source as examples, in which a NULL label marks a row to skip.
--   2. count_labels, check_labels and number_labels give each label a label_id from 1.
--   3. select_holdout selects the holdout. The estimator fits the other rows, and scores it.
--   4. temperature.sql or isotonic.sql calibrates the scores, decision.sql applies the threshold,
--      and evaluate.sql computes the metrics.
{% from 'common/macros.sql' import format_column_value %}
{% from 'common/classification/macros.sql' import is_label %}
{% from 'common/holdout.sql' import is_holdout_row %}

-- name: select_tabular_examples(rows, columns, target, is_keyed)
--     -> (..., row_fingerprint?, label)
-- Select the source columns under their internal aliases. An unusable row has a NULL label.
SELECT
    {{ columns | join(', ') }},
    {% if is_keyed %}
    coalesce(row_key, '') AS row_fingerprint,
    {% endif %}
    CASE WHEN is_usable AND {{ is_label('target', target) }} THEN target END AS label
FROM {{ rows }} AS all_rows

-- name: count_labels(examples, max_labels) -> (label, row_count, label_count)
-- Count the rows of each label. The skipped rows are counted under NULL.
SELECT /* summary */ label, count(*) AS row_count, count(label) OVER () AS label_count
FROM {{ examples }} AS examples
GROUP BY label
LIMIT {{ max_labels }} + 2

-- name: check_labels(label_counts, source_name, target, max_labels) -> (message)
-- Check the number of labels.
{% set column = literal('The column "' ~ target ~ '"') %}
SELECT CASE
    WHEN count(*) = 0
    THEN 'There are no rows in ' || {{ literal(source_name) }} || '.'
    WHEN count(label) = 0
    THEN 'None of the ' || sum(row_count) || ' rows in ' || {{ literal(source_name) }}
        || ' can be used: each lacks a label, or its inputs.'
    WHEN count(label) = 1
    THEN {{ column }} || ' has only one label, "' || min(label)
        || '". A classifier needs at least two.'
    ELSE {{ column }} || ' has ' || max(label_count) || ' different labels, and the limit is '
        || '{{ max_labels }}. Is it the right column?'
END
FROM {{ label_counts }}
HAVING count(label) NOT BETWEEN 2 AND {{ max_labels }}

-- name: number_labels(label_counts, is_numeric) -> (label_id, label, row_count, label_count)
-- Assign a label_id to each label. If two scores are equal, the lower label_id is predicted.
SELECT
    CAST(row_number() OVER (
        ORDER BY {% if is_numeric %}{{ double('label') }}, {% endif %}label
    ) AS INTEGER) AS label_id,
    label_counts.*
FROM {{ label_counts }} AS label_counts
WHERE label IS NOT NULL

-- name: check_label_type(labels, prediction) -> (message)
-- Check that the stored functions' result type can represent every label.
SELECT 'The label "' || label || '" is not a value of type ' || {{ literal(prediction.type) }}
    || ', which the stored functions return. Train the model again with --replace.'
FROM {{ labels }}
WHERE {{ format_column_value('CAST(label AS ' ~ prediction.type ~ ')', prediction) }} <> label
LIMIT 1

-- name: count_used_rows(label_counts) -> (rows_used, rows_skipped)
-- Count the rows used and skipped.
SELECT
    sum(row_count) FILTER (WHERE label IS NOT NULL) AS rows_used,
    coalesce(sum(row_count) FILTER (WHERE label IS NULL), 0) AS rows_skipped
FROM {{ label_counts }}

-- name: attach_label_ids(examples, labels) -> (..., label_id)
-- Select the usable rows, each with its label_id.
SELECT examples.*, labels.label_id
FROM {{ examples }} AS examples
JOIN {{ labels }} AS labels ON labels.label = examples.label

-- name: select_holdout(examples, labels, split, max_rows) -> (row_id, ..., label_id)
-- Select the held-out rows. At least one row of each label remains in the training set.
{% if max_rows %}
-- Incremental training limits the holdout to a sample of about `max_rows` rows.
{% endif %}
{% set usable %}(SELECT * FROM {{ examples }} AS examples WHERE label IS NOT NULL){% endset %}
{% set row_count %}SELECT sum(row_count) FROM {{ labels }}{% endset %}
WITH candidates AS MATERIALIZED (
    SELECT *
    FROM (
        SELECT
            examples.*, label_id, row_count,
            {{ is_holdout_row(usable, row_count, split, max_rows) }} AS is_holdout
        FROM {{ examples | indent(8) }} AS examples
        JOIN {{ labels }} AS labels ON labels.label = examples.label
    ) AS marked
    WHERE is_holdout
)

SELECT row_number() OVER () AS row_id, *
FROM candidates
WHERE label_id IN (
    SELECT /* summary */ label_id
    FROM candidates
    GROUP BY label_id, row_count
    HAVING count(*) < row_count
)

-- name: subtract_label_counts(labels, excluded) -> (label_id, label, row_count)
-- Subtract the number of held-out rows from each label's row_count.
SELECT /* summary */
    labels.label_id, labels.label, labels.row_count - count(excluded.row_id) AS row_count
FROM {{ labels }} AS labels
LEFT JOIN {{ excluded }} AS excluded ON excluded.label_id = labels.label_id
GROUP BY labels.label_id, labels.label, labels.row_count
