"""Tests of input names that collide with the stored functions' internal column names."""

import pytest

import sqlml

INTERNAL_NAMES = [
    *("node", "depth", "value", "label", "weight", "place", "term", "feature", "level", "score"),
    *("row_id", "input_1", "version_id", "cluster", "distance", "mean", "kind", "current_date"),
]
CLASSIFIER_OPTIONS = {"target": "y", "features": INTERNAL_NAMES, "holdout": 0}


@pytest.mark.parametrize(
    "algorithm",
    [
        sqlml.NaiveBayes(**CLASSIFIER_OPTIONS),
        sqlml.RandomForest(**CLASSIFIER_OPTIONS, trees=2, max_depth=2),
        sqlml.NearestNeighbors(**CLASSIFIER_OPTIONS),
    ],
    ids=lambda algorithm: algorithm.name,
)
def test_functions_match_batch_when_inputs_have_internal_names(db, algorithm):
    columns = (f'n % 2 * 3 + n % {k} AS "{name}"' for k, name in enumerate(INTERNAL_NAMES, 3))
    rows = "generate_series(1, 40) AS numbers (n)"
    db.sql(f"CREATE TABLE t AS SELECT n, n % 2 = 0 AS y, {', '.join(columns)} FROM {rows}")
    model = db.train("m", algorithm, "t")
    arguments = ", ".join(f't."{name}"' for name in INTERNAL_NAMES)
    function_results = db.sql(f"""
        SELECT n, sqlml.m_predict({arguments}), scored.probability
        FROM t, sqlml.m_score({arguments}) AS scored
        ORDER BY n
    """)
    batch = sorted(model.predict_table("t", keep=["n"]).rows)
    assert function_results.rows == [(n, label, pytest.approx(p)) for n, label, p in batch]
