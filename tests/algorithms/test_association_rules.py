"""Tests of association rule mining: itemsets, rules, recommendations and search limits."""

import json
import math
import re
from collections import Counter
from itertools import combinations
from random import Random

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mlxtend.frequent_patterns import association_rules, fpgrowth
from pytest import approx

import sqlml
from tests.helpers import fetch_scalar, list_tables, load_rows

TEA_BASKETS = [["tea", "jam", "jam"], ["tea", "jam"], ["tea"], ["egg"]]
MEASURES = ["support", "confidence", "lift", "leverage", "conviction"]


def build_association_rules(**options):
    return sqlml.AssociationRules(**{"basket": "basket", "item": "item"} | options)


def train_model(db, baskets=TEA_BASKETS, **options):
    rows = [(number, item) for number, basket in enumerate(baskets) for item in basket]
    load_rows(db, "sales", rows, ["basket", "item"])
    return db.train("m", build_association_rules(**options), "sales")


def fetch_itemsets(db):
    return {tuple(items): n for items, n in db.sql("SELECT items, baskets FROM sqlml.itemsets")}


def fetch_rules(db, view="association_rules", measures=MEASURES):
    rows = db.sql(f"SELECT antecedent, consequent, {', '.join(measures)} FROM sqlml.{view}")
    return {(tuple(antecedent), consequent): rest for antecedent, consequent, *rest in rows}


def set_limits(monkeypatch, **limits):
    for name, limit in limits.items():
        monkeypatch.setattr(f"sqlml.algorithms.association_rules.itemsets.{name.upper()}", limit)


def generate_baskets(item_count, get_probability):
    random = Random(1)
    baskets = (
        [f"i{item}" for item in range(item_count) if random.random() < get_probability(item)]
        for _ in range(500)
    )
    return [basket for basket in baskets if basket]


def test_repeated_item_counts_once_and_thresholds_are_inclusive(db):
    train_model(db, min_support=0.5, min_confidence=2 / 3)
    assert fetch_itemsets(db) == {("jam",): 2, ("tea",): 3, ("jam", "tea"): 2}
    assert fetch_rules(db) == {
        (("tea",), "jam"): approx([0.5, 2 / 3, 4 / 3, 1 / 8, 1.5]),
        (("jam",), "tea"): approx([0.5, 1, 4 / 3, 1 / 8, math.inf]),
    }


@pytest.mark.parametrize("max_length", [None, 3])
@pytest.mark.parametrize(
    ("baskets", "min_support"),
    [
        (generate_baskets(150, lambda item: 0.8 / (item + 1)), 0.006),
        (generate_baskets(11, lambda item: 0.9 - item / 30), 0.1),
    ],
    ids=["sparse", "dense"],
)
def test_itemsets_and_rules_match_mlxtend(db, engine, baskets, min_support, max_length):
    train_model(db, baskets, min_support=min_support, min_confidence=0.4321, max_length=max_length)
    if engine == "postgresql":
        python_rules = fetch_rules(db)
        db.sql("CALL sqlml.retrain('m')")
        assert fetch_rules(db) == python_rules
    one_hot = pd.DataFrame([dict.fromkeys(basket, True) for basket in baskets]).notna()
    frequent = fpgrowth(one_hot, min_support, use_colnames=True, max_len=max_length)
    assert fetch_itemsets(db) == {
        tuple(sorted(row.itemsets)): round(row.support * len(baskets))
        for row in frequent.itertuples()
    }
    expected = association_rules(frequent, min_threshold=0.4321).to_dict("records")
    assert fetch_rules(db) == {
        (tuple(sorted(row["antecedents"])), *row["consequents"]): approx([row[m] for m in MEASURES])
        for row in expected
        if len(row["consequents"]) == 1
    }


def test_itemset_counts_are_exact_when_covers_span_several_blocks(db):
    # Items r and s are rare, but each is in more than 1,024 baskets, so its cover has two blocks.
    periods = {"all": 1, "a": 2, "b": 3, "c": 7, "r": 21, "s": 22, "t": 42}
    baskets = [sorted(i for i in periods if n % periods[i] == 0) for n in range(25_000)]
    train_model(db, baskets, min_support=0.001)
    assert fetch_itemsets(db) == Counter(
        subset
        for basket in baskets
        for size in range(1, 8)
        for subset in combinations(basket, size)
    )


def test_duplicate_rows_do_not_change_itemsets_or_rules(db):
    baskets = [*generate_baskets(30, lambda item: 0.8 / (item + 1)), ["once"]]
    columns = "rule_id, rarest_item, antecedent, consequent, confidence"
    results = []
    for repeats in ({}, {"once": 50, "i20": 9}):
        repeated = [[i for i in basket for _ in range(repeats.get(i, 1))] for basket in baskets]
        train_model(db, repeated)
        stored = db.sql(f"SELECT {columns} FROM sqlml._association_rules ORDER BY 1")
        results.append((fetch_itemsets(db), stored.rows))
        db.drop("m")
    assert results[0] == results[1]


_BASKET = st.sets(st.sampled_from(["a", "B", "1", "11", "o'k", "{x,y}", "é", "a b"]), max_size=6)


@settings(max_examples=10)
@given(st.lists(_BASKET.filter(bool), min_size=1, max_size=15), _BASKET)
def test_recommendations_and_nonredundant_rules_match_brute_force(db, baskets, input_basket):
    model = train_model(db, baskets, min_support=0.1, min_confidence=0.3)
    confidences = {rule: values[1] for rule, values in fetch_rules(db).items()}
    best = {}
    for (antecedent, consequent), confidence in confidences.items():
        if set(antecedent) <= input_basket and consequent not in input_basket:
            best[consequent] = max(confidence, best.get(consequent, 0))
    ranked = model.rank(input_basket)
    assert {row[0]: row[1] for row in ranked} == best
    assert [row[1] for row in ranked] == sorted(best.values(), reverse=True)
    assert set(fetch_rules(db, "nonredundant_rules", ["lift"])) == {
        (antecedent, consequent)
        for (antecedent, consequent), confidence in confidences.items()
        if all(
            confidences.get((subset, consequent), 0) < confidence
            for size in range(1, len(antecedent))
            for subset in combinations(antecedent, size)
        )
    }


def test_prediction_for_large_basket_stays_within_memory_limit(new_duckdb):
    db = new_duckdb()
    model = train_model(db)
    items = "list_transform(range(20000), lambda n: 'item ' || n) || ['tea']"
    db.sql(f"CREATE TABLE carts AS SELECT {items} AS items FROM range(5)")
    db.sql("SET memory_limit = '400MB'")
    assert [row[0] for row in model.predict_table("carts", keep=[])] == ["jam"] * 5
    assert db.sql("SELECT sqlml.m_predict(items) FROM carts").rows == [("jam",)] * 5


def test_training_and_batch_prediction_accept_item_lists(db):
    lists = [*TEA_BASKETS, [], None, [" ", None]]
    texts = [(basket and "; ".join(filter(None, basket))) or None for basket in lists]
    load_rows(db, "baskets", list(zip(lists, texts, strict=True)), ["items", "as_text"])
    for column in ("items", "as_text"):
        algorithm = sqlml.AssociationRules(item=column, separator=";")
        model = db.train("m", algorithm, "baskets", replace=True)
        assert fetch_itemsets(db) == {("egg",): 1, ("jam",): 2, ("tea",): 3, ("jam", "tea"): 2}
        assert db.sql("SELECT rows_used, rows_skipped FROM sqlml.models").rows == [(4, 3)]
        predictions = [row[0] for row in model.predict_table("baskets", keep=[])]
        assert predictions == [None, None, "jam", None, None, None, None]
    by_row = db.sql("SELECT sqlml.m_predict(items) FROM baskets AS rules")
    assert [row[0] for row in by_row if row[0]] == ["jam"]


def test_training_accepts_integer_items_and_skips_null_rows(db):
    load_rows(
        db, "sales", [("x", 1), ("x", 11), ("y", 1), (None, 1), ("z", None)], ["basket", "item"]
    )
    model = db.train("m", build_association_rules(), "sales")
    assert db.sql("SELECT rows_used, rows_skipped FROM sqlml.models").rows == [(3, 2)]
    assert model.rank([1, None]).rows == [("11", 0.5, 1, 0.5, ["1"])]
    assert [model.predict(basket) for basket in ([], None, [1, 11], 11)] == [None] * 3 + ["1"]


@pytest.mark.parametrize(
    ("options", "advice"),
    [({"min_support": 0.9}, "min_support of 0.18"), ({"min_confidence": 0.9}, "best has 0.5,")],
)
def test_training_without_rules_suggests_lower_threshold(db, caplog, options, advice):
    assert train_model(db, [["a", "b"], ["a"], ["b"]], **options).rank(["a"]).rows == []
    assert advice in caplog.text


def test_training_rejects_too_many_itemsets_and_suggests_thresholds(db, monkeypatch):
    set_limits(monkeypatch, max_itemsets=5000)
    model = train_model(db)
    before = list_tables(db)
    with pytest.raises(
        sqlml.Error, match=r"than 5,000 itemsets.* about 0\.\d+, or set max_length to 2"
    ):
        train_model(db, generate_baskets(40, lambda item: 0.5))
    assert (list_tables(db), model.predict(["tea"])) == (before, "jam")


@pytest.mark.parametrize(
    "baskets",
    [
        generate_baskets(40, lambda item: 0.6),
        generate_baskets(2000, lambda item: 0.02),
        [[f"i{item}" for item in range(30)]] * 5 + [["tea"]] * 50,
    ],
    ids=["dense", "sparse", "one long itemset"],
)
def test_size_estimate_rejects_large_search_and_suggests_feasible_min_support(db, baskets):
    with pytest.raises(sqlml.Error, match="Judging by a sample") as error:
        train_model(db, baskets, min_support=0.001)
    suggested_support = re.search(r"about (\d\.\d+)", str(error.value))[1]
    train_model(db, baskets, min_support=float(suggested_support))
    assert 0 < len(fetch_itemsets(db)) < 50_000


def test_estimate_within_limit_does_not_change_itemsets(db, engine, monkeypatch):
    baskets = generate_baskets(150, lambda item: 0.9 / (item + 1) ** 0.7)
    train_model(db, baskets)
    expected = fetch_itemsets(db)
    set_limits(monkeypatch, max_itemsets=len(expected), large_round_size=1, sample_size=50)
    db.drop("m")
    train_model(db, baskets)
    if engine == "postgresql":
        db.sql("CALL sqlml.retrain('m')")
    assert fetch_itemsets(db) == expected


def test_retrain_procedure_rejects_too_many_itemsets(db, engine):
    if engine != "postgresql":
        pytest.skip("Only PostgreSQL has procedures.")
    train_model(db)
    db.sql("INSERT INTO sales SELECT 9, 'i' || i FROM generate_series(1, 40) AS i")
    with pytest.raises(sqlml.Error, match=r"Judging by a sample.*Raise min_support"):
        db.sql("CALL sqlml.retrain('m')")


@pytest.mark.parametrize("other_baskets", [0, 30], ids=["common items", "rare items"])
def test_training_rejects_too_many_comparisons(db, monkeypatch, other_baskets):
    set_limits(monkeypatch, max_comparisons=1000)
    with pytest.raises(sqlml.Error, match="too many itemsets to count"):
        train_model(db, [[f"i{item}" for item in range(600)], *[["tea"]] * other_baskets])


def test_training_rejects_basket_with_too_many_frequent_items(db, monkeypatch):
    # Raise max_comparisons to 10**9, so that the frequent item limit is exceeded first.
    set_limits(monkeypatch, max_comparisons=10**9)
    with pytest.raises(sqlml.Error, match="has 20000 frequent items, and the limit is 10000"):
        train_model(db, [[f"i{item}" for item in range(20_000)], *[["tea"]] * 30])


def test_invalid_operations_raise_descriptive_errors(db):
    model = train_model(db)
    for operation, message in [
        (
            lambda: db.train("m", build_association_rules(), "SELECT * FROM sales WHERE false"),
            "no baskets",
        ),
        (
            lambda: db.train("m", build_association_rules(basket=None, item="basket"), "sales"),
            "give the option basket",
        ),
        (lambda: build_association_rules(min_support=5), "at most 1"),
        (lambda: model.evaluate("sales"), "nothing to evaluate"),
        (lambda: model.explain(["tea"]), "It has: predict, rank"),
    ]:
        with pytest.raises(sqlml.Error, match=message):
            operation()


def test_cli_trains_predicts_and_shows_rules(run, address):
    with sqlml.connect(address) as db:
        train_model(db)
    training = "train m association-rules --from sales --basket basket --item item"
    assert "indented steps repeat" in run(*training.split(), "--dry-run").stdout
    run(*training.split())
    [suggestion] = json.loads(run("predict", "m", "egg", "tea", "--format", "json").stdout)
    assert (suggestion["item"], suggestion["antecedent"]) == ("jam", ["tea"])
    assert "Rules with most lift" in run("show", "m").stdout
    run("drop", "m")


def test_groceries_dataset_gives_expected_itemset_and_rule_counts(db, data):
    db.load(data / "groceries.csv", "sales")
    model = db.train("m", build_association_rules(basket="basket_id"), "sales")
    assert 100 < fetch_scalar(db, "SELECT count(*) FROM sqlml.association_rules") < 2000
    assert model.rank(["cream cheese"]).rows == model.rank(["cream cheese "]).rows != []
    db.train(
        "m",
        build_association_rules(basket="basket_id", min_support=0.001, min_confidence=0.5),
        "sales",
    )
    assert (len(fetch_itemsets(db)), len(fetch_rules(db))) == (13_492, 5_668)
