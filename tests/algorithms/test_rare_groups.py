"""Tests that trees isolate a group of rows that is smaller than one histogram bin."""

from functools import partial
from hashlib import md5

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import sqlml
from tests.helpers import fetch_scalar, load_columns

ALGORITHMS = {
    "tree": lambda **options: sqlml.DecisionTree(max_depth=4, **options),
    "forest": lambda **options: sqlml.RandomForest(trees=6, max_depth=4, **options),
    "boosting": lambda **options: sqlml.GradientBoosting(trees=10, max_depth=2, **options),
}
RARE_RANGES = {"high": (1000, 2000), "low": (-2000, -1000)}


def generate_amounts(rare_range, row_count=20_000, rare_count=20):
    """Return amounts in [0, 100], except `rare_count` in `rare_range`, and the rare rows' mask."""
    random = np.random.default_rng(0)
    is_rare = random.permutation(row_count) < rare_count
    amounts = np.where(
        is_rare, random.uniform(*rare_range, row_count), random.uniform(0, 100, row_count)
    )
    return amounts, is_rare


def train_and_predict_rows(db, algorithm, **columns):
    load_columns(db, id=np.arange(len(columns["y"])), **columns)
    model = db.train("m", algorithm(target="y", features=sorted(columns.keys() - {"y"})), "t")
    return np.array([row[1] for row in sorted(model.predict_table("t", keep=["id"]))])


def assert_predicts_rare_label(db, algorithm, is_rare, common_labels="ok", **features):
    labels = np.where(is_rare, "fraud", common_labels)
    predicted = train_and_predict_rows(db, algorithm, y=labels, **features)
    assert list(np.flatnonzero(predicted == "fraud")) == list(np.flatnonzero(is_rare))


@pytest.mark.parametrize(
    ("algorithm", "tail"), [("tree", "high"), ("forest", "low"), ("boosting", "high")]
)
def test_trees_isolate_rare_label_in_distribution_tail(db, algorithm, tail):
    amounts, is_rare = generate_amounts(RARE_RANGES[tail])
    reference = DecisionTreeClassifier(max_depth=4).fit(amounts[:, None], is_rare)
    assert list(reference.predict(amounts[:, None])) == list(is_rare)
    assert_predicts_rare_label(db, ALGORITHMS[algorithm], is_rare, amount=amounts)
    assert db.model("m").predict(RARE_RANGES[tail][0]) == "fraud"


def test_tree_isolates_rare_label_with_contiguous_feature_values(db):
    amounts = np.random.default_rng(1).lognormal(size=10_000)
    ranks = amounts.argsort().argsort()
    is_rare = (ranks < 9) | ((ranks >= 5000) & (ranks < 5012)) | (ranks >= 9989)
    assert_predicts_rare_label(db, partial(sqlml.DecisionTree, min_leaf=5), is_rare, amount=amounts)


@pytest.mark.parametrize("algorithm", ["tree", "boosting"])
def test_trees_isolate_target_outliers_in_distribution_tail(db, algorithm):
    amounts, is_rare = generate_amounts(RARE_RANGES["high"], row_count=10_000, rare_count=12)
    targets = np.random.default_rng(1).normal(size=len(amounts)) - 500 * is_rare
    predicted = train_and_predict_rows(db, ALGORITHMS[algorithm], y=targets, amount=amounts)
    assert predicted[is_rare].max() < -400
    assert predicted[~is_rare].min() > -2


def test_sampled_tree_isolates_rare_third_label(db):
    amounts, is_rare = generate_amounts(RARE_RANGES["high"], row_count=150_000, rare_count=8)
    common_labels = np.where(amounts < 50, "small", "large")
    assert_predicts_rare_label(db, ALGORITHMS["tree"], is_rare, common_labels, amount=amounts)


@pytest.mark.parametrize("algorithm", ["tree", "boosting"])
def test_rare_predictive_level_is_not_merged_into_other_level(db, algorithm):
    amounts, is_rare = generate_amounts((0, 100), row_count=5000, rare_count=12)
    shops = np.where(is_rare, "rare", np.char.add("shop ", (amounts // 2).astype(str)))
    # Column shop has 50 levels that are more frequent than "rare", and max_levels is 30.
    assert_predicts_rare_label(
        db, partial(ALGORITHMS[algorithm], max_levels=30), is_rare, shop=shops
    )


def test_held_out_labels_do_not_affect_bin_edges(db):
    # The split hashes the key, so the test can assign the rare label to held-out rows only.
    keys = [f"key {number}" for number in range(10_000)]
    is_holdout = np.array([md5(key.encode()).digest()[0] < 128 for key in keys])
    amounts = np.arange(10_000.0)
    amounts[np.flatnonzero(is_holdout)[:10]] = np.linspace(5000.1, 5000.9, 10)
    is_fraud = amounts % 1 > 0
    is_fraud[np.flatnonzero(~is_holdout)[0]] = True
    load_columns(db, key=keys, amount=amounts, y=np.where(is_fraud, "fraud", "ok"))
    options = {"target": "y", "features": ["amount"], "key": "key", "min_leaf": 1}
    in_band = "SELECT count(*) FROM sqlml.tree_nodes WHERE threshold BETWEEN 5000 AND 5001"
    db.train("m", sqlml.DecisionTree(holdout=0.5, **options), "t")
    assert fetch_scalar(db, in_band) == 0
    db.train("m", sqlml.DecisionTree(holdout=0, **options), "t")
    assert fetch_scalar(db, in_band) == 2
