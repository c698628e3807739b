"""Tests that incremental training produces the same model as full training."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sqlml
from tests.helpers import (
    approximate_rows,
    build_bayes,
    generate_corpus,
    get_live_version,
    load_columns,
)

WORDS = "word, label", "occurrences, p_word_given_label", "word_probabilities"
TERMS = "group_value, term", "coefficient, std_error, p_value", "coefficients"
METRICS = "metric", "value", "metrics WHERE is_live"


def assert_equals_full_training(db, algorithm, *views):
    db.train("full", algorithm, "t", replace=True)
    for keys, values, view in views:
        select = f"SELECT {keys}, {values} FROM (SELECT * FROM sqlml.{view}) AS v WHERE model = "
        actual, expected = (
            db.sql(f"{select}'{name}' ORDER BY {keys}").rows for name in ("m", "full")
        )
        assert expected
        assert actual == approximate_rows(expected, 1e-9)


def load_first_rows(db, rows, row_count):
    db.load(rows[:row_count], "t", replace=True)


def build_documents(*extra_rows):
    rows = pd.DataFrame([*generate_corpus(1), *extra_rows], columns=["body", "label"])
    return rows.assign(id=rows.index)


@pytest.mark.parametrize(
    "options", [{}, {"variant": "bernoulli", "ngrams": 2, "min_count": 2, "calibrate": False}]
)
def test_incremental_naive_bayes_equals_full_training(db_and_retrain, options):
    db, retrain = db_and_retrain
    rows = build_documents(
        *[("aardvarks walked w1", "a new label"), ("walking w2", "b"), ("", "c")] * 2
    )
    algorithm = build_bayes(watermark="id", holdout=0.2, **options)
    load_first_rows(db, rows, 280)
    db.train("m", algorithm, "t")
    for row_count in (302, 306):
        load_first_rows(db, rows, row_count)
        assert retrain(incremental=True) == ("succeeded", None)
    assert retrain(incremental=True)[0] == "unchanged"
    assert get_live_version(db) == 3
    assert_equals_full_training(db, algorithm, WORDS, METRICS)


def build_sales():
    random = np.random.default_rng(1)
    x, z, noise = random.normal(size=(3, 300)) + np.linspace(0, 3, 300)
    return pd.DataFrame(
        {
            "at": [datetime(2024, 1, 1) + timedelta(seconds=row / 7) for row in range(300)],
            "x": np.where(random.random(300) < 0.1, np.nan, x + 20),
            "z": [*z[:295], *[None] * 5],
            "city": [*random.choice(["Oslo", "Rome"], 280), *["Lima", None] * 10],
            "shop": [*random.choice(["b", "c"], 260), *["a"] * 40],
            "w": random.random(300) + 0.5,
            "y": 50 + 3 * x - z + noise,
        }
    )


@pytest.mark.parametrize(
    "options", [{}, {"degree": 2, "missing": "median", "weight": "w"}, {"by": "shop", "l2": 0.1}]
)
def test_incremental_linear_regression_equals_full_training(db_and_retrain, options):
    db, retrain = db_and_retrain
    algorithm = sqlml.LinearRegression(target="y", watermark="AT", **options)
    load_first_rows(db, build_sales(), 250)
    assert "at" not in [each.name for each in db.train("m", algorithm, "t").signature.arguments]
    load_first_rows(db, build_sales(), 300)
    assert retrain(incremental=True) == ("succeeded", None)
    assert_equals_full_training(db, algorithm, TERMS, METRICS)


def test_incremental_training_reuses_stored_counts(db):
    load_first_rows(db, build_documents(), 200)
    db.train("m", build_bayes(watermark="id"), "t")
    db.sql("UPDATE sqlml._lexicon SET occurrences = occurrences + 1000 WHERE word = 'w1'")
    load_first_rows(db, build_documents(), 300)
    db.retrain("m", incremental=True)
    assert db.sql("SELECT min(occurrences) > 1000 FROM sqlml._lexicon WHERE word = 'w1'")[0][0]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("INSERT INTO t VALUES ('late', 'a', 5)", "rows were added"),
        ("INSERT INTO t VALUES ('undated', 'a', NULL)", "rows were added"),
        ("DELETE FROM t WHERE id = 5", "deleted"),
        ("UPDATE t SET label = 'z' WHERE id = 5", "have changed"),
        ("UPDATE t SET label = translate(label, 'ab', 'ba') WHERE id > 299", "have changed"),
        ("UPDATE t SET body = 'edited' WHERE id = 5", "have changed"),
    ],
)
def test_changes_to_old_rows_force_full_training(db, caplog, change, reason):
    algorithm = build_bayes(watermark="id")
    load_first_rows(db, build_documents(("one", "a"), ("two", "b")), 302)
    db.train("m", algorithm, "t")
    db.sql(change)
    db.retrain("m", incremental=True)
    assert "Retrained in full, because" in caplog.text
    assert reason in caplog.text
    assert_equals_full_training(db, algorithm, WORDS)


@pytest.mark.parametrize(
    ("algorithm", "reason"),
    [
        (sqlml.KMeans(k=2, restarts=1, watermark="at"), "kmeans needs all the rows"),
        (sqlml.LinearRegression(target="y", clip=0.1, watermark="at"), "clip needs"),
        (sqlml.LinearRegression(target="y", max_levels=1, watermark="at"), "levels of city"),
        (sqlml.LinearRegression(target="y", exclude="at"), "no watermark"),
    ],
)
def test_full_training_fallback_reports_its_reason(db_and_retrain, algorithm, reason):
    db, retrain = db_and_retrain
    load_first_rows(db, build_sales(), 250)
    db.train("m", algorithm, "t")
    load_first_rows(db, build_sales(), 260)
    status, message = retrain(incremental=True)
    assert status == "succeeded"
    assert reason in message


@settings(max_examples=5)
@given(
    st.lists(
        st.tuples(st.none() | st.integers(-9, 9), st.sampled_from("abcd"), st.integers(0, 9)),
        min_size=4,
    ),
    st.integers(1, 3),
)
def test_incremental_training_equals_full_training_for_any_split(db, rows, max_levels):
    x, city, y = map(list, zip((0, "a", 0), (1, "a", 1), *rows, strict=True))
    rows = load_columns(db, id=range(len(x)), x=x, city=city, y=y)
    algorithm = sqlml.LinearRegression(
        target="y", watermark="id", holdout=0, max_levels=max_levels, l2=0.01
    )
    load_first_rows(db, rows, len(rows) // 2)
    db.train("m", algorithm, "t")
    load_first_rows(db, rows, len(rows))
    db.retrain("m", incremental=True)
    assert_equals_full_training(db, replace(algorithm, watermark=None), TERMS)


def test_retraining_accepts_a_changed_watermark_type(db):
    load_columns(db, at=[1, 2, 3], x=[1, 2, 3], y=[1, 2, 4])
    db.train("m", sqlml.LinearRegression(target="y", watermark="at"), "t")
    load_columns(db, at=[datetime(2024, 1, day) for day in (1, 2, 3)], x=[1, 2, 3], y=[1, 2, 4])
    assert db.retrain("m").version == db.retrain("m", incremental=True).version == 2
