"""Tests that retraining and `prune --keep 1` erase all values of deleted source rows."""

import subprocess
from pathlib import Path

import pytest

import sqlml
from tests.helpers import build_bayes, load_columns, load_rows, train_bayes
from tests.postgres_server import find_bin_directory

ERASED_NAME = "zelda"
ALGORITHMS = {
    "recommender": sqlml.Recommender(user="person", item="item", holdout=0),
    "words": build_bayes(text="person", target="item", watermark="id"),
    "levels": sqlml.LinearRegression(target="amount", features=["person"], watermark="id"),
    "tree": sqlml.DecisionTree(target="amount", features=["person"], max_depth=2),
    "neighbors": sqlml.NearestNeighbors(id="reference", features=["amount"]),
}


def load_purchases(db):
    people = [ERASED_NAME, *"abcdefg"] * 5
    load_columns(
        db,
        id=list(range(40)),
        person=people,
        reference=[f"{person} {number}" for number, person in enumerate(people)],
        item=["tea", "jam", "egg", "tea"] * 10,
        amount=[1.5, 2.5, 3.5, 1.5] * 10,
    )


def delete_user(db):
    db.sql(f"DELETE FROM t WHERE person = '{ERASED_NAME}'")


def run_failing_training(db):
    repeated_ids = sqlml.NearestNeighbors(id="person", features=["id"])
    with pytest.raises(sqlml.Error, match=ERASED_NAME):
        db.train("m", repeated_ids, "SELECT * FROM t WHERE person > 'y'", replace=True)


def dump_schema(db, engine, address):
    if engine == "duckdb":
        db.sql("EXPORT DATABASE 'dump'")
        return "".join(file.read_text() for file in Path("dump").iterdir())
    statistics = db.sql("SELECT CAST(s AS TEXT) FROM pg_stats AS s WHERE schemaname = 'sqlml'")
    command = [find_bin_directory() / "pg_dump", "-n", "sqlml", address]
    return subprocess.check_output(command, text=True) + str(statistics.rows)


def list_versions(db):
    return [number for (number,) in db.sql("SELECT version FROM sqlml.versions ORDER BY 1")]


def test_dump_omits_deleted_user_after_pruning(db, engine, address):
    load_purchases(db)
    for name, algorithm in ALGORITHMS.items():
        db.train(name, algorithm, "t")
    db.train("words", ALGORITHMS["words"], "t", promote=False)
    delete_user(db)
    for name in ALGORITHMS:
        db.retrain(name, incremental=True)
    assert ERASED_NAME in dump_schema(db, engine, address)
    for name in ALGORITHMS:
        db.prune(name, keep=1)
    assert ERASED_NAME not in dump_schema(db, engine, address)


def test_pruning_deletes_run_messages_definitions_and_inline_constants(db, engine, address):
    load_purchases(db)
    db.train("m", ALGORITHMS["levels"], f"SELECT * FROM t WHERE person <> '{ERASED_NAME} 2'")
    run_failing_training(db)
    delete_user(db)
    db.train("m", build_bayes(text="person", target="item"), "t", replace=True)
    db.prune("m", keep=1)
    assert ERASED_NAME not in dump_schema(db, engine, address)
    statuses = db.sql("SELECT status FROM sqlml.runs ORDER BY run_id").rows
    assert statuses == [("succeeded",), ("failed",), ("succeeded",)]


def test_drop_deletes_run_messages_of_model(db):
    load_purchases(db)
    db.train("m", ALGORITHMS["recommender"], "t")
    run_failing_training(db)
    db.drop("m")
    assert ERASED_NAME not in str(db.sql("SELECT message FROM sqlml._runs").rows)


def test_pruning_deletes_unpromoted_version_once_live_version_is_up_to_date(db):
    load_rows(db, "docs", [(1, "win", "a"), (2, "lunch", "b")], ["id", "body", "label"])
    db.train("m", build_bayes(watermark="id"), "docs")
    db.sql(f"INSERT INTO docs VALUES (3, '{ERASED_NAME}', 'a')")
    db.retrain("m", promote=False)
    assert db.prune("m", keep=1) == []
    db.sql("DELETE FROM docs WHERE id = 3")
    db.retrain("m", incremental=True)
    assert db.prune("m", keep=1) == [2]


def test_automatic_pruning_keeps_predecessor_unless_keep_is_1(db_and_retrain):
    db, retrain = db_and_retrain
    train_bayes(db)
    for keep, expected in ((2, [1, 2]), (1, [3])):
        db.configure("m", keep=keep)
        retrain()
        assert list_versions(db) == expected
