"""Tests of the promotion gate for versions whose source is on Spark."""

import numpy as np
import pytest

import sqlml
from benchmarks.gate import SEPARATIONS, RowGenerator
from tests.spark.mirror import create_view

FEATURES = ["x1", "x2", "x3"]


@pytest.mark.parametrize(
    "algorithm",
    [
        sqlml.NaiveBayes(target="y", features=FEATURES, holdout=0),
        sqlml.LinearRegression(target="y", features=FEATURES, holdout=0),
    ],
    ids=lambda algorithm: algorithm.name,
)
def test_gate_rejects_shuffled_labels_and_accepts_new_rows(new_duckdb, spark, algorithm):
    db, is_regression = new_duckdb(), isinstance(algorithm, sqlml.LinearRegression)
    process = RowGenerator(np.random.default_rng(0), SEPARATIONS["strong"], is_regression)
    rows = process.sample_rows(300)
    create_view(spark, "t", rows)
    db.train("m", algorithm, "t", on=spark)
    create_view(spark, "t", process.shuffle_target(rows))
    assert "no longer depends on the inputs" in db.retrain("m", on=spark).held_back
    create_view(spark, "t", process.sample_rows(300))
    assert db.retrain("m", on=spark).is_live
    assert db.model("m").evaluate("t", on=spark).beats_baseline
