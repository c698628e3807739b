"""Tests that compare decision trees with scikit-learn and with exhaustive search."""

from datetime import date, timedelta
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import sqlml
from tests.helpers import approximate_rows, fetch_scalar, load_columns

FEATURES = ["a", "b", "c"]


def train_trees(db, algorithm=sqlml.DecisionTree, **options):
    return db.train("m", algorithm(**{"target": "y", "holdout": 0} | options), "t", replace=True)


def load_synthetic_rows(db, label_count=None, row_count=800, seed=0):
    """Load table t. Each feature has fewer than 255 distinct values, so binning is lossless."""
    random = np.random.default_rng(seed)
    a, b, c = random.integers(0, 100, (3, row_count)) / 4
    y = np.sin(a / 4) + (b > 10) * c / 12 + random.normal(0, 0.4, row_count)
    if label_count:
        y = np.digitize(y, np.quantile(y, np.arange(1, label_count) / label_count))
    return load_columns(db, id=range(row_count), a=a, b=b, c=c, y=y)


def predict_batch(model, column="prediction"):
    return list(model.predict_table("SELECT * FROM t ORDER BY id").to_pandas()[column])


def read_rules(db):
    return dict(db.sql("SELECT rule, coalesce(label, '') FROM sqlml.tree_rules").rows)


@pytest.mark.parametrize(("criterion", "label_count"), [("gini", 2), ("entropy", 4)])
def test_classification_matches_scikit_learn(db, criterion, label_count):
    rows = load_synthetic_rows(db, label_count)
    model = train_trees(db, criterion=criterion, max_depth=4, min_leaf=15)
    reference = DecisionTreeClassifier(criterion=criterion, max_depth=4, min_samples_leaf=15)
    expected = reference.fit(rows[FEATURES], rows.y).predict_proba(rows[FEATURES])
    assert predict_batch(model) == list(expected.argmax(axis=1))
    assert predict_batch(model, "probability") == approx(list(expected.max(axis=1)))
    assert dict(model.rank(*rows[FEATURES].iloc[0]).rows) == approx(dict(enumerate(expected[0])))
    by_row = db.sql("SELECT sqlml.m_predict(a, b, c) FROM t ORDER BY id")
    assert [label for (label,) in by_row] == predict_batch(model)
    importance = db.sql("SELECT importance FROM sqlml.feature_importance ORDER BY feature")
    assert [share for (share,) in importance] == approx(list(reference.feature_importances_))


@pytest.mark.parametrize("max_leaves", [None, 7])
def test_regression_matches_scikit_learn(db, max_leaves):
    rows = load_synthetic_rows(db)
    model = train_trees(db, max_depth=5, min_leaf=10, max_leaves=max_leaves)
    reference = DecisionTreeRegressor(max_depth=5, min_samples_leaf=10, max_leaf_nodes=max_leaves)
    reference.fit(rows[FEATURES], rows.y)
    assert predict_batch(model) == approx(list(reference.predict(rows[FEATURES])), abs=1e-9)
    assert fetch_scalar(db, "SELECT count(*) FROM sqlml.tree_rules") == reference.get_n_leaves()
    assert model.evaluate("t").metrics["r2"] == approx(reference.score(rows[FEATURES], rows.y))
    explained = {feature: contribution for feature, _, contribution in model.explain(3, 20, 7)}
    assert explained["(baseline)"] == approx(rows.y.mean())
    assert sum(explained.values()) == approx(model.predict(3, 20, 7))


def test_categorical_split_selects_optimal_level_subset(db):
    random = np.random.default_rng(1)
    level = random.integers(0, 7, 300)
    rows = load_columns(db, city=[f"it's {n}" for n in level], y=random.normal(level * 5 % 7, 2))
    model = train_trees(db, max_depth=1)

    def compute_error(subset):
        return (rows.y - rows.y.groupby(rows.city.isin(subset)).transform("mean")).pow(2).mean()

    best = min(
        compute_error(subset) for n in (1, 2, 3) for subset in combinations(set(rows.city), n)
    )
    assert model.evaluate("t").metrics["rmse"] == approx(best**0.5)
    larger_leaf_value = fetch_scalar(
        db, "SELECT value FROM sqlml.tree_rules ORDER BY row_count DESC LIMIT 1"
    )
    assert model.predict("unseen") == model.predict(None) == larger_leaf_value


@pytest.mark.parametrize(
    ("missing_label", "expected"),
    [
        ("low", {"(x < 4.5 or missing)": "low", "x >= 4.5": "high"}),
        ("high", {"x < 4.5": "low", "(x >= 4.5 or missing)": "high"}),
        (
            "own",
            {"x is missing": "own"}
            | {"x is not missing and x < 4.5": "low", "x is not missing and x >= 4.5": "high"},
        ),
    ],
)
def test_missing_values_are_assigned_to_child_with_highest_gain(db, missing_label, expected):
    x = [*range(10), *[None, float("nan")] * 6]
    load_columns(db, x=x, y=["low"] * 5 + ["high"] * 5 + [missing_label] * 12)
    model = train_trees(db)
    assert read_rules(db) == expected
    assert [model.predict(x) for x in (None, -50, 50)] == [missing_label, "low", "high"]


def test_rules_use_source_column_names_and_types(db):
    days = [date(2024, 1, 1) + timedelta(n // 2) for n in range(8)]
    load_columns(db, depth=days, node=[False, True] * 4, y=list("abab" + "cccc"))
    model = train_trees(db)
    assert read_rules(db) == {
        "depth < 2024-01-03 and node is false": "a",
        "depth < 2024-01-03 and node is true": "b",
        "depth >= 2024-01-03": "c",
    }
    assert model.describe()["rules"][0][-1] == "depth >= 2024-01-03"
    root = "SELECT node, depth, feature, condition, row_count FROM sqlml.tree_nodes WHERE node = 1"
    assert db.sql(root).rows == [(1, 0, "depth", "depth < 2024-01-03", 8)]


@pytest.mark.parametrize(
    ("x", "condition"),
    [
        ("INTERVAL '1 day' * i", "x < 1.5 days"),
        ("TIME '08:00' + INTERVAL '3 hours' * i", "x < 12:30:"),
        ("TIMESTAMP '2024-01-01' + INTERVAL '1 millisecond' * i", "x < 2024-01-01 00:00:00.0015"),
    ],
)
def test_conditions_format_time_thresholds(db, x, condition):
    db.sql(f"CREATE TABLE t AS SELECT {x} AS x, i > 1 AS y FROM generate_series(0, 3) AS s (i)")
    train_trees(db)
    assert fetch_scalar(db, "SELECT condition FROM sqlml.tree_nodes WHERE node = 1").startswith(
        condition
    )


def test_probability_equals_label_proportion_exactly(db):
    load_columns(db, id=range(10), x=[1] * 10, y=["a"] * 9 + ["b"])
    model = train_trees(db)
    assert model.score(1)[0][1] == predict_batch(model, "probability")[0] == 0.9


@pytest.mark.parametrize("extreme", [1e12, 1e-250])
def test_extreme_target_preserves_precision_of_other_leaves(db, extreme):
    load_columns(
        db, x=[n % 20 for n in range(2000)], y=[extreme] + [n % 20 / 100 for n in range(1, 2000)]
    )
    model = train_trees(db, holdout=0.2)
    assert [model.predict(7), model.predict(8)] == approx([0.07, 0.08], abs=1e-5)


def test_high_cardinality_noise_is_not_chosen_as_split(db):
    random = np.random.default_rng(0)
    x, codes = random.normal(size=400), random.integers(0, 80, 400)
    load_columns(db, x=x, code=[f"c{code}" for code in codes], y=x + random.normal(0, 3, 400) > 0)
    train_trees(db, max_depth=1, features=["x", "code"])
    assert fetch_scalar(db, "SELECT feature FROM sqlml.tree_nodes WHERE node = 1") == "x"


def test_tree_learns_exclusive_or(db):
    load_columns(db, id=range(4), a=[0, 0, 1, 1], b=[0, 1, 0, 1], y=[0, 1, 1, 0])
    assert predict_batch(train_trees(db)) == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("y", "options", "message", "expected"),
    [
        ([1, 2, 2] * 10, {}, "a label", 2),
        ([1, 2, 2] * 10, {"task": "regression"}, "", 5 / 3),
        ([0.5, 2, 2] * 10, {}, "a number", 1.5),
        (list(range(30)), {}, "a number", 14.5),
        ([f"{n}.5" for n in range(30)], {}, "a number", 15),
    ],
)
def test_task_is_inferred_unless_set(db, caplog, y, options, message, expected):
    load_columns(db, x=[1] * 30, y=y)
    caplog.set_level("INFO")
    assert train_trees(db, **options).predict(1) == approx(expected)
    assert message in caplog.text


def test_sampled_tree_recounts_leaves_on_all_rows(db):
    rows = load_synthetic_rows(db, row_count=4000)
    train_trees(db, max_depth=2, max_rows=1000, holdout=0.1)
    leaves = db.sql("SELECT rule, row_count, value FROM sqlml.tree_rules")
    assert len(leaves) == 4
    for rule, row_count, mean in leaves:
        assert (row_count, mean) == (len(leaf_rows := rows.query(rule)), approx(leaf_rows.y.mean()))


@pytest.mark.parametrize("options", [{}, {"key": "person"}, {"task": "regression"}])
def test_held_out_rows_do_not_leak_into_metrics(db, options):
    """Each row occurs five times with one random label, so leakage would inflate the accuracy."""
    random = np.random.default_rng(2)
    a, b, y = (np.tile(random.integers(0, bound, 600), 5) for bound in (200, 200, 2))
    load_columns(db, a=a, b=b, person=a, y=y)
    model = train_trees(db, features=["a", "b"], holdout=0.3, max_depth=20, min_leaf=1, **options)
    metric, chance = ("r2", 0) if "task" in options else ("accuracy", 0.6)
    assert model.metrics[metric] < chance < 0.8 < model.evaluate("t").metrics[metric]


def test_repeated_categories_appear_in_both_training_and_holdout(db):
    load_columns(
        db, city=[f"c{n % 100}" for n in range(1500)], y=[n % 100 % 3 == 0 for n in range(1500)]
    )
    model = train_trees(db, holdout=0.2, calibrate=True)
    assert model.metrics["accuracy"] == model.evaluate("t").metrics["accuracy"] == 1
    folded = db.cross_validate(sqlml.DecisionTree(target="y"), "t", folds=2)
    assert folded.metrics["accuracy"] > 0.98


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "day"}, "neither labels nor numbers"),
        ({"target": "x", "task": "classification"}, "the limit for trees is 250"),
        ({"target": "x", "clip": 0.1}, "Trees do not support the option clip"),
        ({"target": "x", "threshold": 0.3}, "predicted as a number"),
    ],
)
def test_training_rejects_invalid_options(db, options, message):
    load_columns(db, x=range(300), z=range(300), day=[date(2024, 1, 1)] * 300)
    with pytest.raises(sqlml.Error, match=message):
        train_trees(db, **options)


_NUMBERS = st.sampled_from([None, 0.0, -1.5, 0.1, 1e-30, 3e80, 1e15 + 1, 1e15, float("inf")])
_LEVELS = st.sampled_from([None, "", "a", "b'", "c\\", "é"])


@settings(max_examples=5)
@given(
    rows=st.lists(st.tuples(_NUMBERS, _LEVELS, st.integers(0, 2)), min_size=6, max_size=40),
    algorithm=st.sampled_from([sqlml.DecisionTree, sqlml.RandomForest, sqlml.GradientBoosting]),
    task=st.sampled_from(["classification", "regression"]),
)
def test_engines_and_prediction_paths_return_equal_results(new_duckdb, pg, rows, algorithm, task):
    x, city, y = zip(*rows, (1.0, "a", 0), (2.0, "a", 1), strict=True)
    options = {"task": task, "max_depth": 3} | ({} if algorithm.is_single_tree else {"trees": 3})
    engine_nodes = []
    for db, order in ((new_duckdb(), 1), (pg, -1)):
        load_columns(db, id=range(len(x))[::order], x=x[::order], city=city[::order], y=y[::order])
        model = train_trees(db, algorithm, features=["x", "city"], **options)
        by_row = db.sql("SELECT sqlml.m_predict(x, city) FROM t ORDER BY id")
        assert [prediction for (prediction,) in by_row] == approx(predict_batch(model))
        nodes = "SELECT tree, node, threshold, row_count, value FROM sqlml.tree_nodes ORDER BY 1, 2"
        engine_nodes.append(db.sql(nodes).rows)
    assert engine_nodes[0] == approximate_rows(engine_nodes[1], 1e-9)
