"""Tests that numeric items have the same text on every engine, and that NaN is a missing item."""

import json

import pytest

import sqlml
from tests.helpers import fetch_scalar

DOUBLE = "DOUBLE PRECISION"
ITEM_TEXTS = {
    DOUBLE: {"10": "10", "0.1": "0.1", "-0.0": "0", "1e15": "1000000000000000", "1e-5": "1e-05"},
    "REAL": {"10": "10", "0.1": "0.1", "2e6": "2000000"},
    "DECIMAL(9, 2)": {"10": "10", "1.5": "1.5", "100": "100"},
}


def create_sales(db, item_type, baskets):
    """Create the tables `sales` (one row per item) and `lists` (one row per basket)."""
    rows = ", ".join(
        f"({number}, CAST('{item}' AS {item_type}))"
        for number, basket in enumerate(baskets)
        for item in basket
    )
    db.sql(f"CREATE TABLE sales AS SELECT * FROM (VALUES {rows}) AS v (basket, item)")
    db.sql("CREATE TABLE lists AS SELECT array_agg(item) AS items FROM sales GROUP BY basket")


def list_items(db, model):
    query = f"SELECT items FROM sqlml.itemsets WHERE model = '{model}'"
    return {item for (items,) in db.sql(query) for item in items}


@pytest.mark.parametrize("item_type", ITEM_TEXTS)
def test_rules_store_canonical_text_for_numbers(db, item_type):
    missing = [] if "DECIMAL" in item_type else ["NaN"]
    create_sales(db, item_type, [[*ITEM_TEXTS[item_type], *missing]])
    db.train("rows", sqlml.AssociationRules(basket="basket", item="item", max_length=2), "sales")
    db.train("lists", sqlml.AssociationRules(item="items", max_length=2), "lists")
    expected = set(ITEM_TEXTS[item_type].values())
    assert list_items(db, "rows") == list_items(db, "lists") == expected


def test_rules_match_numbers_in_any_format(db):
    create_sales(db, DOUBLE, [[10, 20, "NaN"], [10, 20], ["NaN", 30]])
    model = db.train("m", sqlml.AssociationRules(basket="basket", item="item"), "sales")
    assert (model.facts()["rows_used"], model.facts()["rows_skipped"]) == (5, 2)
    forms = [10, 10.0, "10.00", " 1e1"]
    assert [model.predict([form, float("nan")]) for form in forms] == ["20"] * len(forms)
    doubles = f"CAST(ARRAY[10] AS {DOUBLE}[])"
    assert fetch_scalar(db, f"SELECT sqlml.m_predict(CAST({doubles} AS TEXT[]))") == "20"
    assert model.predict_table(f"SELECT {doubles} AS items", keep=[]).rows == [("20", 1)]


def test_rules_store_text_items_unchanged(db):
    create_sales(db, "TEXT", [["1.10", "1.1", "nan"]])
    db.train("m", sqlml.AssociationRules(basket="basket", item="item"), "sales")
    assert list_items(db, "m") == {"1.10", "1.1", "nan"}


def test_retraining_preserves_item_text_of_definition_without_normalize_numbers(db):
    create_sales(db, "DECIMAL(9, 2)", [[10, 20]])
    db.train("m", sqlml.AssociationRules(item="items", normalize_numbers=False), "lists")
    stored = json.loads(fetch_scalar(db, "SELECT options FROM sqlml._definitions"))
    del stored["normalize_numbers"]
    db.sql(f"UPDATE sqlml._definitions SET options = '{json.dumps(stored)}'")
    db.retrain("m")
    assert db.model("m").predict(["10.00"]) == "20.00"


def test_recommender_skips_nan_and_stores_canonical_text_for_numbers(db):
    create_sales(db, DOUBLE, [[10, "1e15", "NaN"], [10, "NaN"]])
    source = f"""
        SELECT CAST(basket + 1e15 AS {DOUBLE}) AS person, item FROM sales
        UNION ALL SELECT CAST('NaN' AS {DOUBLE}), 30
    """
    model = db.train("m", sqlml.Recommender(user="person", item="item", holdout=0), source)
    assert sorted(db.sql("SELECT user_key, item FROM sqlml.user_items")) == [
        ("1000000000000000", "10"),
        ("1000000000000000", "1000000000000000"),
        ("1000000000000001", "10"),
    ]
    assert model.facts()["rows_skipped"] == 3
    assert model.predict(1e15 + 1) == 1e15
    assert fetch_scalar(db, "SELECT item FROM sqlml.m_similar(1e15)") == 10
    as_text = "SELECT CAST('1000000000000001.0' AS TEXT) AS person"
    assert model.predict_table(as_text, keep=[])[0][0] == 1e15
