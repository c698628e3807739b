-- k-nearest neighbors: training, and the samples on which a model is evaluated.
--
-- The model is its training rows. Each is stored as a point, and a prediction is an exact search
-- for the k points nearest to a query, followed by their vote (predict.sql). A point is either:
--
--     a vector of encoded features, under one of three distance functions    tabular.sql
--     a text's TF-IDF vector, under the cosine distance                      text.sql
--
-- A search returns (row_id, point_id, cost, sort_key): k rows for each query's row_id. `cost` is
-- the distance, or its square if it is Euclidean. The lowest point_id wins a tie.
--
-- Steps:
-- 1. select_examples, number_examples, check_ids.
-- 2. tabular.sql or text.sql: learn and store the scaling, or the vocabulary and the postings.
-- 3. select_points: the rows of sqlml._points.
-- 4. With a target and a holdout: select_fingerprints and sample_holdout. Then repeat step 2 on
--    exclude_holdout, find the neighbors of the sampled holdout rows, and compute the metrics.
{% from 'common/classification/macros.sql' import is_label, is_nonblank %}
{% from 'common/features/hashing.sql' import hash_integer %}
{% from 'common/holdout.sql' import MIN_DISTINCT_INPUTS %}
{% from 'common/text/macros.sql' import concat_texts %}
{% from 'neighbors/macros.sql' import is_decimal_integer, normalize_id %}

{# MAX_ID_LENGTH ensures that an id fits in an index entry. #}
{% set MAX_ID_LENGTH = 500 %}
{% set MAX_QUOTED_LENGTH = 60 %}
{% set MIN_MEASURED_ROWS = 200 %}

-- name: has_non_integer_id(source, id_column) -> (row)
-- Test whether any id is not an integer in the range of DECIMAL(38, 0).
SELECT 1 FROM {{ source }} AS source WHERE NOT {{ is_decimal_integer(quote(id_column)) }} LIMIT 1

-- name: select_examples(rows, features, target, is_keyed, options)
--     -> (..., id, target, text?, row_fingerprint?, is_usable, label?)
-- Rename the source columns, and set is_usable if the required id, target and text are present.
{% set columns = features | map(attribute='column') | list %}
SELECT *{{ ', CASE WHEN is_usable THEN target END AS label' if options.predicts_labels }}
FROM (
    SELECT
        {{ columns | join(', ') }},
        {# An unused id or target is stored as '' or 0 instead of NULL, because 1,000 numeric
           columns plus a null bitmap would exceed PostgreSQL's row size limit. #}
        {{ normalize_id('id', options.id_column.type) if options.id else as_text("''") }} AS id,
        {{ 'target' if options.target else double(0) }} AS target,
        {% if options.text %}
        {{ as_text(concat_texts(columns)) }} AS text,
        {% endif %}
        {% if is_keyed %}
        coalesce(row_key, '') AS row_fingerprint,
        {% endif %}
        (
            is_usable
            {% if options.id %}
            AND {{ normalize_id('id', options.id_column.type) }} <> ''
            {% endif %}
            {% if options.text %}
            AND {{ is_nonblank(concat_texts(columns)) }}
            {% endif %}
            {% if options.predicts_labels %}
            AND {{ is_label('target', target) }}
            {% endif %}
        ) IS TRUE AS is_usable
    FROM {{ rows | indent }} AS all_rows
) AS validated_rows

-- name: number_examples(examples, features, options) -> (..., point_id)
-- Assign each usable example a point_id, which breaks ties between neighbors.
-- point_id follows the order of the ids, or else a hash order that is independent of the target.
{% if options.id %}
{% set typed_id %}CAST(id AS {{ options.id_column.type }}){% endset %}
SELECT
    *,
    row_number() OVER (ORDER BY {{ typed_id if options.id_column.is_number else 'id' }}) AS point_id
FROM {{ examples }} AS examples
WHERE is_usable
{% else %}
SELECT *, row_number() OVER (ORDER BY {{ hash_integer('sort_index') }}, sort_index) AS point_id
FROM (
    SELECT *, row_number() OVER (
        ORDER BY {{ features | join(', ', attribute='column') }}, target
    ) AS sort_index
    FROM {{ examples | indent }} AS examples
    WHERE is_usable
) AS sorted_examples
{% endif %}

-- name: check_ids(rows, options) -> (message)
-- Check that the ids are unique, and have at most MAX_ID_LENGTH characters.
SELECT {{ literal('The column "' ~ options.id ~ '" cannot be the id: ') }} || CASE
    WHEN count(*) > 1
    THEN count(*) || ' rows have the value "' || left(id, {{ MAX_QUOTED_LENGTH }})
        || '". The ids must be unique.'
    ELSE 'a value has ' || length(id) || ' characters, and the limit is {{ MAX_ID_LENGTH }}.'
END
FROM {{ rows }}
GROUP BY id
HAVING count(*) > 1 OR length(id) > {{ MAX_ID_LENGTH }}
ORDER BY id
LIMIT 1

-- name: select_points(rows, labels, options) -> (point_id, id, label_id, target, x)
-- Select each point's id, target and vector. A text's vector is in sqlml._point_terms instead.
SELECT
    point_id,
    nullif(id, '') AS id,
    {% if options.predicts_labels %}
    label_id,
    {{ double('NULL') }} AS target,
    {% else %}
    CAST(NULL AS INTEGER) AS label_id,
    {{ 'target' if options.target else double('NULL') }} AS target,
    {% endif %}
    {{ 'CAST(NULL AS DOUBLE PRECISION[])' if options.text else 'x' }} AS x
FROM {{ rows }} AS all_rows
{% if options.predicts_labels %}
JOIN {{ labels }} AS labels ON labels.label = all_rows.label
{% endif %}

-- name: select_fingerprints(fingerprinted_rows, columns) -> (point_id, ..., row_fingerprint)
-- Select each row's row_fingerprint, the hash that determines holdout membership.
-- Duplicate rows share a row_fingerprint, unless fewer than MIN_DISTINCT_INPUTS rows are distinct.
-- In that case, row_fingerprint is point_id, which is unique and independent of the row order.
SELECT
    point_id,
    {{ columns | join(', ') }},
    CASE
        WHEN (
            SELECT count(*)
            FROM (
                SELECT DISTINCT row_fingerprint
                FROM {{ fingerprinted_rows | indent(16) }} AS all_rows
                LIMIT {{ MIN_DISTINCT_INPUTS }}
            ) AS distinct_rows
        ) < {{ MIN_DISTINCT_INPUTS }}
        THEN point_id
        ELSE row_fingerprint
    END AS row_fingerprint
FROM {{ fingerprinted_rows }} AS all_rows

-- name: compute_max_queries(query_cost, max_comparisons) -> (max_queries)
-- Compute the number of queries that {{ max_comparisons }} comparisons allow.
SELECT CAST(
    greatest({{ MIN_MEASURED_ROWS }}, floor({{ double(max_comparisons) }} / comparisons)) AS BIGINT
) AS max_queries
FROM {{ query_cost }} AS query_cost

-- name: sample_holdout(holdout_rows, max_rows) -> (..., shuffle_index)
-- Sample at most max_rows holdout rows, on which the metrics are computed.
-- Each sampled row is compared with all training rows, so max_rows is lower for a larger table.
SELECT *
FROM (
    SELECT *, row_number() OVER (ORDER BY {{ hash_integer('point_id') }}, point_id) AS shuffle_index
    FROM {{ holdout_rows }}
) AS shuffled_rows
WHERE shuffle_index <= {{ max_rows | indent }}

-- name: report_holdout_sample(holdout_rows, measured_rows) -> (message)
-- Warn if the metrics were computed on a sample of the holdout.
SELECT 'Measured on ' || (SELECT count(*) FROM {{ measured_rows }}) || ' of the ' || count(*)
    || ' held-out rows. For more, set max_measured.'
FROM {{ holdout_rows }}
HAVING count(*) > (SELECT count(*) FROM {{ measured_rows }})

-- name: exclude_holdout(rows, holdout_rows) -> (...)
-- Select the rows whose point_id is not in holdout_rows.
SELECT * FROM {{ rows }} AS all_rows
WHERE NOT EXISTS (
    SELECT 1 FROM {{ holdout_rows }} AS holdout_rows WHERE holdout_rows.point_id = all_rows.point_id
)

-- name: sample_source(source, columns, max_rows) -> (..., _sqlml_index)
-- Sample a source for evaluation or drift. The sample does not depend on the order of the rows.
SELECT *
FROM (
    SELECT
        {{ columns | map(attribute='name') | map('quote') | join(', ') }},
        row_number() OVER (ORDER BY
            {% for column in columns %}
            {% set name = quote(column.name) %}
            {{ name if column.is_number else as_text(name) }}{{ ',' if not loop.last }}
            {% endfor %}
        ) AS _sqlml_index
    FROM {{ source }} AS source
) AS sorted_rows
ORDER BY {{ hash_integer('_sqlml_index') }}, _sqlml_index
LIMIT {{ max_rows | indent }}
