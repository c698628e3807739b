-- Linear classifiers on text: the steps before and after the conjugate gradient method.
--
-- A document's terms x are its TF-IDF vector (common/text/tf_idf.sql), and term 0 is the bias.
-- Both objectives of train.sql are scaled to the form
--
--     sum over the documents of cost * loss  +  sum(weight^2) / 2
--
-- Steps: 1. check_label_count, number_documents
--        2. count each document's terms (common/text)
--        3. compute_costs, and compute the TF-IDF entries (common/text/tf_idf.sql)
--        4. minimize the objective (conjugate_gradients.sql)
--        5. pack_weights
--        6. select_term_weights and select_biases, which are stored
--
-- With a holdout, steps 3 to 6 first run without the held-out documents (excludes_holdout). That
-- model is evaluated on the holdout, and is the warm start of the final fit.
{% from 'common/expansion.sql' import expand_labels %}
{% from 'linear_classifier/train.sql' import render_if_reference_label %}

{# DEFAULT_COST multiplies the loss of a logistic regression without the option l2. It corresponds
   to C in scikit-learn. #}
{% set DEFAULT_COST = 10 %}
{% set MIN_TOTAL_RIDGE = '1e-6' %}
{# Weights are rounded to multiples of 1 / WEIGHT_SCALE, so that equal scores compare as equal. #}
{% set WEIGHT_SCALE = 2 ** 40 %}

-- name: check_label_count(labels, max_labels, options) -> (message)
-- Check the number of labels.
SELECT 'There are ' || count(*)
    || ' labels, and the limit for {{ options.name }} on text is {{ max_labels }}.'
    || ' naive-bayes supports more labels.'
FROM {{ labels }}
HAVING count(*) > {{ max_labels }}

-- name: number_documents(rows, holdout_rows) -> (row_id, label_id, text, is_holdout)
-- Assign a row_id to each document, and set is_holdout for the held-out documents.
SELECT row_number() OVER () AS row_id, marked.*
FROM (
    {% if holdout_rows %}
    SELECT *, false AS is_holdout
    FROM (
        SELECT label_id, text FROM {{ rows | indent(8) }} AS all_rows
        EXCEPT ALL
        SELECT label_id, text FROM {{ holdout_rows }}
    ) AS training_rows
    UNION ALL
    SELECT label_id, text, true FROM {{ holdout_rows }}
    {% else %}
    SELECT label_id, text, false AS is_holdout FROM {{ rows | indent }} AS all_rows
    {% endif %}
) AS marked

-- name: compute_costs(documents, classes, excludes_holdout, objective, options)
--     -> (row_id, label_id, cost)
-- Compute `cost`, the multiplier of each training document's loss.
SELECT
    row_id,
    label_id,
    {% if objective.loss == 'hinge' %}
    weight * {{ literal(2 * options.c) }} AS cost
    {% elif options.l2 %}
    weight * 1 / greatest({{ literal(options.l2) }} * sum(weight) OVER (), {{ MIN_TOTAL_RIDGE }})
        AS cost
    {% else %}
    weight * {{ DEFAULT_COST }} AS cost
    {% endif %}
FROM {{ documents }} AS documents
JOIN {{ classes }} AS classes USING (label_id)
{% if excludes_holdout %}
WHERE NOT is_holdout
{% endif %}

-- name: pack_weights(fitted, outputs, sharpness) -> (term_id, weights)
-- Pack each term's weights into an array of log odds, indexed by label_id.
SELECT
    term_id,
    ARRAY[
        {{ render_if_reference_label(outputs, '0, ') }}
        {% call expand_labels(outputs) %}
        floor(weight_<label_id> * sharpness * {{ WEIGHT_SCALE }} + 0.5) / {{ WEIGHT_SCALE }}
        {% endcall %}
    ] AS weights
FROM {{ fitted }} AS fitted,
    (SELECT {{ sharpness }} AS sharpness {{ optimization_barrier }}) AS factor

-- name: select_term_weights(packed, vocabulary) -> (term_id, texts, idf, weights)
-- Select each term's weights and its inverse document frequency.
SELECT term_id, texts, idf, weights
FROM {{ packed }} AS packed
JOIN {{ vocabulary }} AS vocabulary USING (term_id)

-- name: select_biases(packed, classes) -> (label_id, bias)
-- Select each label's bias, which is the weight of term 0.
SELECT label_id, weights[label_id] AS bias
FROM {{ packed }} AS packed, {{ classes }} AS classes
WHERE term_id = 0
