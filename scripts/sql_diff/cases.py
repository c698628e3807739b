"""The cases that sql_diff renders: each algorithm's main option sets, on one synthetic table."""

import sqlml

SOURCE = """
SELECT
    n AS id,
    'hinge snapped w' || n % 47 AS body,
    'subject s' || n % 13 AS subject,
    ['door', 'fan', 'sale'][n % 3 + 1] AS product,
    n % 5 = 0 AS is_urgent,
    CAST(n * 37 % 53 * 0.125 AS DOUBLE) AS kilos,
    CAST(n * 91 % 101 AS TEXT) AS km,
    ['post', 'courier', 'drone', 'van'][n % 4 + 1] AS carrier,
    TIMESTAMPTZ '2024-03-01 23:30:00+00' + n % 7 * INTERVAL 1 DAY AS slot,
    CAST(n * 37 % 59 * 0.25 + n % 7 AS DOUBLE) AS cost,
    n % 41 AS basket,
    n * n % 13 AS item,
    ['tea', 'jam'] AS items,
    DATE '2024-01-01' + CAST(n AS INTEGER) AS day
FROM range(1, 301) AS numbers (n)
"""

_COLUMNS = {"features": ["kilos", "km", "carrier"]}
_LABEL = {"target": "product", **_COLUMNS}
_BINARY = {"target": "is_urgent", **_COLUMNS}
_NUMBER = {"target": "cost", **_COLUMNS}
_TEXT = {"text": "body", "target": "product"}
_BINARY_TEXT = {"text": "body", "target": "is_urgent"}

CASES = {
    "bayes_text": sqlml.NaiveBayes(**_TEXT, watermark="id"),
    "bayes_bigrams": sqlml.NaiveBayes(
        text=["body", "subject"], target="product", ngrams=2, key="basket", stem=False
    ),
    "bayes_bernoulli": sqlml.NaiveBayes(**_TEXT, variant="bernoulli", holdout=0, tokenizer=1),
    "bayes_complement": sqlml.NaiveBayes(**_TEXT, variant="complement", calibration="isotonic"),
    "bayes_word_sum": sqlml.NaiveBayes(**_BINARY_TEXT, variant="word-sum", threshold="auto"),
    "bayes_columns": sqlml.NaiveBayes(**_LABEL, watermark="id"),
    "bayes_clipped": sqlml.NaiveBayes(**_BINARY, clip=0.1, missing="drop", threshold=0.3),
    "bayes_categories": sqlml.NaiveBayes(
        target="product", features=["is_urgent", "slot"], categorical=["slot"]
    ),
    "bayes_mixed": sqlml.NaiveBayes(**_TEXT, **_COLUMNS),
    "linear": sqlml.LinearRegression(**_NUMBER, watermark="id"),
    "linear_groups": sqlml.LinearRegression(
        target="cost", features=["kilos"], by="carrier", weight="id", key="basket"
    ),
    "linear_lasso": sqlml.LinearRegression(
        **_NUMBER, l1=0.1, l2=0.1, degree=2, log_target=True, missing="median", clip=0.1
    ),
    "logistic": sqlml.LogisticRegression(**_BINARY, threshold="auto", calibrate=True),
    "logistic_lasso": sqlml.LogisticRegression(**_LABEL, l1=0.1, class_weight="balanced"),
    "logistic_no_holdout": sqlml.LogisticRegression(**_LABEL, holdout=0, missing="drop"),
    "logistic_text": sqlml.LogisticRegression(**_TEXT, class_weight={"fan": 2}),
    "svm": sqlml.LinearSVM(**_LABEL, key="basket"),
    "svm_text": sqlml.LinearSVM(**_BINARY_TEXT, threshold=0.4),
    "tree": sqlml.DecisionTree(**_LABEL, criterion="entropy", max_leaves=8),
    "tree_number": sqlml.DecisionTree(**_NUMBER, missing="drop", key="basket"),
    "forest": sqlml.RandomForest(**_BINARY, calibrate=True, key="basket"),
    "forest_number": sqlml.RandomForest(**_NUMBER, sample=0.5),
    "boosting": sqlml.GradientBoosting(**_LABEL),
    "boosting_number": sqlml.GradientBoosting(**_NUMBER, loss="huber", holdout=0),
    "neighbors": sqlml.NearestNeighbors(**_LABEL, id="id", weights="distance"),
    "neighbors_number": sqlml.NearestNeighbors(**_NUMBER, distance="manhattan", missing="drop"),
    "neighbors_search": sqlml.NearestNeighbors(**_COLUMNS, id="id", distance="cosine"),
    "neighbors_text": sqlml.NearestNeighbors(**_TEXT, key="basket"),
    "neighbors_text_number": sqlml.NearestNeighbors(text="body", target="cost", max_measured=50),
    "neighbors_text_search": sqlml.NearestNeighbors(text="body", id="id"),
    "kmeans": sqlml.KMeans(k=3, features=["kilos", "cost", "carrier"]),
    "kmeans_auto": sqlml.KMeans(features=["kilos", "cost"], scale=False),
    "rules": sqlml.AssociationRules(basket="basket", item="item"),
    "rules_lists": sqlml.AssociationRules(item="items", max_length=3),
    "rules_separated": sqlml.AssociationRules(item="body", separator=" "),
    "recommender": sqlml.Recommender(user="basket", item="item"),
    "recommender_ratings": sqlml.Recommender(user="basket", item="product", rating="cost"),
    "forecast": sqlml.Forecast(time="day", value="cost"),
    "forecast_series": sqlml.Forecast(
        time="slot", value="km", by="carrier", period=7, gaps="zero", repeats="sum"
    ),
}
