"""Tests of the detection of row numbers, target leakage and free text among the features."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import sqlml
from tests.helpers import load_columns, train_regression

LEAKAGE = "Possible target leakage"
BAYES = sqlml.NaiveBayes(target="label", calibrate=False)


def list_input_names(model):
    return [argument.name for argument in model.signature.arguments]


def create_sorted_frame(row_count=90):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "width": random.normal(size=row_count),
            "color": random.choice(["red", "blue"], row_count),
            "label": np.repeat(["a", "b", "c"], row_count // 3),
        }
    )


@pytest.mark.parametrize("index", [range(90), range(1, 91), range(0, 270, 3)], ids=str)
def test_unnamed_index_is_excluded(db, caplog, index):
    create_sorted_frame().set_axis(index).to_csv("rows.csv")
    db.load("rows.csv", "t")
    assert list_input_names(db.train("m", BAYES, "t")) == ["width", "color"]
    assert '"column_1" (a row number)' in caplog.text
    assert LEAKAGE not in caplog.text


@pytest.mark.parametrize(("name", "is_sorted"), [("zeile", True), ("line_no", False)])
def test_named_row_number_is_excluded_unless_requested(db, name, is_sorted):
    rows = create_sorted_frame().sample(frac=1, random_state=0)
    rows[name] = rows.index + 1 if is_sorted else range(90)
    db.load(rows.reset_index(drop=True), "t")
    assert list_input_names(db.train("m", BAYES, "t")) == ["width", "color"]
    assert list_input_names(db.train("n", replace(BAYES, features=name), "t")) == [name]


def test_integer_sequences_other_than_row_numbers_are_not_excluded(db):
    rows = create_sorted_frame().sample(frac=1, random_state=0).reset_index(drop=True)
    db.load(rows.assign(day=range(90), n=np.arange(90) % 7), "t")
    model = db.train("m", BAYES, "t")
    assert list_input_names(model) == ["width", "color", "day", "n"]


def test_leakage_warning_lists_features_that_determine_label(db, caplog):
    rows = create_sorted_frame()
    codes = rows["label"].map({"a": 7, "b": 2, "c": 5})
    db.load(
        rows.assign(
            copy=rows["label"],
            code=codes,
            subtype=rows["label"] + rows["color"],
            score=codes + rows["width"] / 100,
        ),
        "t",
    )
    db.train("m", BAYES, "t")
    [warning] = [message for message in caplog.messages if LEAKAGE in message]
    for expected in ('"copy" (equal', '"code" (each', '"subtype" (each', '"score" (its ranges'):
        assert expected in warning
    assert '"width"' not in warning
    assert '"color"' not in warning


def test_leakage_warning_lists_missingness_that_determines_label(db, caplog):
    refunds = [None if index % 4 else 3.7 * index for index in range(40)]
    load_columns(
        db, refund=refunds, label=["kept" if refund is None else "returned" for refund in refunds]
    )
    db.train("m", BAYES, "t")
    assert '"refund" (it is missing' in caplog.text


@pytest.mark.parametrize("algorithm", [sqlml.LinearRegression, sqlml.NearestNeighbors])
def test_leakage_warning_lists_linear_function_of_target(db, caplog, algorithm):
    random = np.random.default_rng(0)
    y = random.uniform(10, 1000, 200)
    load_columns(db, with_tax=np.round(1.2 * y, 2), estimate=y + random.normal(0, 10, 200), y=y)
    db.train("m", algorithm(target="y"), "t")
    assert 'determines "y": "with_tax" (a linear function of it).' in caplog.text


def test_leakage_warning_ignores_feature_that_separates_only_first_labels(db, caplog):
    labels = np.repeat(["a", "b", "c"], 4000)
    load_columns(db, x=(labels != "a") + np.random.default_rng(0).random(12_000) / 2, label=labels)
    db.train("m", sqlml.NaiveBayes(target="label", holdout=0), "t")
    assert LEAKAGE not in caplog.text


def create_texts(db, row_count=400):
    texts = [f"complaint {index} about " + "a late parcel " * 100 for index in range(row_count)]
    load_columns(db, body=texts, label=["a", "b"] * (row_count // 2), y=range(row_count))


@pytest.mark.parametrize(
    "algorithm",
    [
        sqlml.KMeans(k=2, features="body"),
        sqlml.LinearRegression(target="y", features="body"),
        sqlml.NaiveBayes(target="label", features="body"),
        sqlml.RandomForest(target="label", features="body"),
        sqlml.NearestNeighbors(target="label", features="body"),
        sqlml.KMeans(k=2, features="body", categorical="body"),
        sqlml.NaiveBayes(target="label", features="body", categorical="body"),
    ],
    ids=lambda algorithm: f"{algorithm.name}-{len(algorithm.categorical)}",
)
def test_free_text_feature_is_rejected(db, algorithm):
    create_texts(db)
    with pytest.raises(sqlml.Error, match=r'"body" .* option text') as raised:
        db.train("m", algorithm, "t")
    assert "parcel" not in str(raised.value)


def test_long_repeated_values_are_accepted_as_category(db):
    issues = [f"problem {index} with a credit report or score" for index in range(60)]
    load_columns(db, issue=issues * 5, y=list(range(60)) * 5)
    assert train_regression(db, features="issue").predict(issues[7]) == pytest.approx(7)


def test_statement_text_contains_no_levels_or_labels(pg, monkeypatch):
    """PostgreSQL logs failed statements, so statement text must contain no source data."""
    load_columns(
        pg, city=["secret north", "secret south"] * 20, label=["secret a", "secret b"] * 20
    )
    statements, execute = [], pg._backend.execute
    monkeypatch.setattr(pg._backend, "execute", lambda sql: statements.append(sql) or execute(sql))
    model = pg.train("m", sqlml.LogisticRegression(target="label", l2=0.1), "t")
    pg.train("k", sqlml.KMeans(k=2, features="city"), "t")
    model.predict_table("t", into="scored")
    assert model.evaluate("t").metrics["accuracy"] == 1
    assert any("_read_lookup" in sql for sql in statements)
    assert not [sql for sql in statements if "secret" in sql]
    assert pg.sql("SELECT sqlml.m_predict('secret south')").rows == [("secret b",)]
