-- Drift: the population stability index (PSI) of each feature, from training rows to new rows.
--
--     PSI = sum over bins of (new_share - old_share) * ln(new_share / old_share)
--     E[PSI] without drift = (bin_count - 1) * (1 / new rows + 1 / training rows)
--
-- The model's task supplies `counts`: (feature, bin, start, is_unknown, trained, seen). `trained`
-- and `seen` count the training rows and the new rows, and `start` is a numeric bin's lower bound.
{% set MAX_BINS = 20 %}{# Values beyond MAX_BINS are merged into the bin (other). #}
{% set MAX_UNKNOWN_EXAMPLES = 5 %}
{% set EMPTY_BIN_COUNT = 0.5 %}{# The pseudocount for an empty bin, which prevents ln(0). #}

-- name: compute_drift(counts)
--     -> (feature, bin, start, examples, trained_share, share, seen, psi, expected_psi)
-- Compute each feature's population stability index.
{# The query is wrapped in a subquery, so that ReadOnlyPlan can prepend its WITH clause. #}
SELECT * FROM (
    WITH value_counts AS (
        SELECT
            feature, bin, start, is_unknown,
            {{ double('sum(trained)') }} AS trained,
            {{ double('coalesce(sum(seen), 0)') }} AS seen
        FROM {{ counts | indent(8) }} AS counts
        GROUP BY feature, bin, start, is_unknown
    ),

    ranked_values AS (
        SELECT
            *,
            row_number() OVER (
                PARTITION BY feature, is_unknown
                ORDER BY CASE WHEN is_unknown THEN seen ELSE trained END DESC, bin
            ) AS frequency_rank
        FROM value_counts
    ),

    bins AS (
        SELECT
            feature,
            CASE
                WHEN is_unknown THEN '(unknown)'
                WHEN frequency_rank > {{ MAX_BINS }} THEN '(other)'
                ELSE bin
            END AS bin,
            start,
            sum(trained) AS trained,
            sum(seen) AS seen,
            array_to_string(array_agg(bin ORDER BY frequency_rank) FILTER (
                WHERE is_unknown AND seen > 0 AND frequency_rank <= {{ MAX_UNKNOWN_EXAMPLES }}
            ), ', ') AS examples
        FROM ranked_values
        GROUP BY 1, 2, 3
        HAVING sum(trained) > 0 OR sum(seen) > 0
    ),

    totals AS (
        SELECT
            feature,
            count(*) AS bin_count,
            nullif(sum(trained), 0) AS total_trained,
            nullif(sum(seen), 0) AS total_seen,
            nullif(sum(seen) FILTER (WHERE trained IS NOT NULL), 0) AS total_compared,
            -- unknown_deficit is the expected minus the observed count of the bin (unknown). It is
            -- moved to the bin (other), so that the training data has no drift against itself.
            greatest(
                sum(trained) FILTER (WHERE bin = '(unknown)')
                    - sum(seen) FILTER (WHERE bin = '(unknown)')
                        * sum(trained) / nullif(sum(seen), 0),
                0
            ) AS unknown_deficit
        FROM bins
        GROUP BY feature
    ),

    old_shares AS (
        SELECT
            *,
            CASE WHEN trained IS NOT NULL THEN greatest(
                trained + CASE bin
                    WHEN '(unknown)' THEN -unknown_deficit
                    WHEN '(other)' THEN unknown_deficit
                    ELSE 0
                END,
                {{ EMPTY_BIN_COUNT }}
            ) / total_trained END AS old_share
        FROM bins
        JOIN totals USING (feature)
    ),

    shares AS (
        SELECT
            *,
            CASE
                WHEN seen > 0 THEN seen
                ELSE least({{ EMPTY_BIN_COUNT }}, old_share * total_seen)
            END / total_compared AS new_share
        FROM old_shares
    )

    SELECT
        feature, bin, start, examples,
        trained / total_trained AS trained_share,
        seen / total_seen AS share,
        total_seen AS seen,
        sum((new_share - old_share) * ln(new_share / old_share)) OVER (PARTITION BY feature) AS psi,
        (bin_count - 1) * (1 / total_seen + 1 / total_trained) AS expected_psi
    FROM shares
) AS drift
ORDER BY feature, start NULLS LAST, trained_share DESC NULLS LAST, bin
