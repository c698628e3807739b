-- Features: the public views.

-- name: terms_history() -> (...)
-- How the features of a tabular model became columns of numbers.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    terms.term_id AS place,  -- The term's position among the model's terms.
    terms.term,  -- The term's name, such as sqft, sqft^2, sqft (missing) or city=Oslo.
    terms.feature,  -- The source's column.
    terms.kind,  -- number, missing (1 if the number is missing), level, or other (any other level).
    terms.level,  -- A category's value. The missing value is the empty text.
    terms.row_count,  -- The training rows that had the number, lacked it, or had the level.
    terms.fill AS filled_with,  -- The mean or median that replaces a missing number.
    terms.lowest,  -- With the option clip, the lower bound of the number.
    terms.highest  -- With the option clip, the upper bound of the number.
FROM sqlml.versions AS versions
JOIN sqlml._terms AS terms ON terms.version_id = versions.version_id
WHERE terms.feature_id > 0 AND (terms.kind <> 'other' OR terms.row_count > 0)
