"""Tests of drift detection between a version's training rows and new rows."""

import numpy as np
import pytest
from pytest import approx

import sqlml
from tests.helpers import generate_corpus, load_columns, load_rows, train_bayes, train_regression


def index_by_feature(report):
    return {row["feature"]: row for row in report["features"].to_dicts()}


def create_housing_table(
    db, table, seed, rows=4000, shift=0, cities=("Oslo", "Rome"), missing_share=0
):
    random = np.random.default_rng(seed)
    size, age = random.normal(size=(2, rows))
    age[: int(missing_share * rows)] = np.nan
    city, pool = random.choice(cities, rows), random.random(rows) < 0.05
    return load_columns(db, table, size=size + shift, age=age, city=city, pool=pool, y=3 * size)


def test_drift_detects_shifted_missing_and_unknown_values(db):
    old = create_housing_table(db, "t", 1)
    model = train_regression(db)
    create_housing_table(db, "same", 2)
    assert {row["drift"] for row in index_by_feature(model.drift("same")).values()} == {"none"}
    new = create_housing_table(
        db, "moved", 3, shift=0.7, cities=("Oslo", "Rome", "Lima"), missing_share=0.3
    )
    report = model.drift("SELECT size, age, city, pool FROM moved")
    drift = index_by_feature(report)
    assert {name for name in drift if drift[name]["drift"] != "large"} == {"pool"}
    edges = np.quantile(old["size"], np.arange(1, 10) / 10, method="higher")
    shares = np.bincount(np.digitize(new["size"], edges)) / len(new)
    assert drift["size"]["psi"] == approx(((shares - 0.1) * np.log(shares / 0.1)).sum())
    assert drift["city"]["unknown"] == approx((new.city == "Lima").mean())
    assert drift["city"]["commonest_unknown"] == "Lima"
    assert report["predictions"][-1][1:] == approx((0.1, shares[-1]))
    assert ("age", "(missing)", 0, 0.3) in report["bins"].rows
    with pytest.raises(sqlml.Error, match="no rows"):
        model.drift("SELECT * FROM t WHERE false")


def test_large_sorted_training_table_reports_no_drift(db):
    db.sql("CREATE TABLE t AS SELECT i AS x, i % 7 AS y FROM generate_series(1, 300000) AS n (i)")
    assert index_by_feature(train_regression(db).drift("t"))["x"]["drift"] == "none"


def test_drift_reports_cluster_proportions(db):
    create_housing_table(db, "t", 1, rows=300)
    model = db.train("m", sqlml.KMeans(k=2, features="size", restarts=1), "t")
    cluster_shares = model.drift("SELECT size + 9 AS size FROM t")["predictions"]
    assert sorted(now for _, _, now in cluster_shares) == [0, 1]


def test_drift_detects_unknown_words(db):
    model = train_bayes(db, generate_corpus(1, 2000), holdout=0.2)
    load_rows(db, "same", generate_corpus(2, 2000))
    assert {row["drift"] for row in index_by_feature(model.drift("same")).values()} == {"none"}
    drift = index_by_feature(model.drift("SELECT 'the w1 zebra zebra okapi' AS body FROM same"))
    assert (drift["body"]["unknown"], drift["body"]["commonest_unknown"]) == (0.75, "zebra, okapi")
    assert drift["body"]["drift"] == drift["(prediction)"]["drift"] == "large"


def test_drift_reports_unknown_basket_items(db):
    load_columns(db, items=["tea,jam", "tea", "egg"])
    model = db.train("m", sqlml.AssociationRules(item="items"), "t")
    [drift] = model.drift("SELECT items || ',oat' AS items FROM t")["features"].to_dicts()
    assert (drift["psi"], drift["unknown"]) == approx((0, 3 / 7))


def test_training_texts_have_no_drift(db):
    rows = [(f"{text} once{n}", label) for n, (text, label) in enumerate(generate_corpus(1))]
    drift = index_by_feature(train_bayes(db, rows).drift("docs"))["body"]
    assert (drift["drift"], drift["unknown"]) == ("none", 0)
    assert drift["unknown_in_training"] > 0.1
