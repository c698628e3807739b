-- Batch prediction for any model.

-- name: number_rows(rows) -> (..., row_id)
-- Assign a row_id to each row to predict.
SELECT *, row_number() OVER () AS row_id FROM {{ rows }} AS renamed

-- name: predict_inline(rows, kept, expression) -> (..., prediction)
-- Predict every row.
SELECT {{ kept }}{{ expression | indent }} AS prediction
FROM {{ rows }} AS renamed

-- name: attach_predictions(numbered, kept, outputs, predictions) -> (...)
-- Attach a prediction to every row.
SELECT
    {{ kept }}
    predictions.{{ outputs | join(',\n    predictions.') }}
FROM {{ numbered }} AS numbered
{{ row_join }} {{ predictions }} AS predictions ON predictions.row_id = numbered.row_id
ORDER BY numbered.row_id
