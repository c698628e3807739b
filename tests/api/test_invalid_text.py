"""Tests that invalid UTF-8, NUL and double overflow raise the same sqlml.Error on every engine."""

from pathlib import Path

import pandas as pd
import pytest

import sqlml
from tests.helpers import build_bayes, fetch_scalar, train_bayes


def test_api_rejects_invalid_text_in_any_argument(db):
    model = train_bayes(db)
    Path("f.csv").write_text("x\n1\n")
    calls = [
        lambda text: db.load("f.csv", text),
        lambda text: db.load("f.csv", null=text),
        lambda text: db.load("f.csv", columns=text),
        lambda text: db.load(pd.DataFrame([[1]], columns=pd.Index([text], dtype=object)), "f"),
        lambda text: db.sql(f"DELETE FROM docs -- {text}\n WHERE false"),
        lambda text: next(db.sql_batches(f"SELECT '{text}'")),
        lambda text: db.train("other", build_bayes(), f"SELECT * FROM docs -- {text}"),
        lambda text: db.train("other", build_bayes(text=text), "docs"),
        lambda text: model.predict_table("docs", text),
        lambda text: db.copy("m", text),
    ]
    for text, cause in [("a\udcffb", "invalid UTF-8"), ("a\0b", "NUL character")]:
        for call in calls:
            with pytest.raises(sqlml.Error, match=cause):
                call(text)
    assert fetch_scalar(db, "SELECT count(*) FROM docs") == 2


def test_cli_rejects_invalid_utf8(run):
    Path("f.csv").write_text("x\n1\n")
    assert "invalid UTF-8" in run("load", "f.csv", "--into", "a\udcff", status=2).stderr
    assert "no file a\\udcff.csv" in run("load", "a\udcff.csv", status=1).stderr


def test_load_rejects_number_outside_double_range(db):
    for name, content in [
        ("f.csv", "x\n1.5\n1e400\n"),
        ("f.csv", "x\n-1.5E+400\n"),
        ("f.json", '[{"x": 1.5}, {"x": 1e400}]'),
        ("f.json", '{"x": {"y": [-1E400]}}'),
    ]:
        Path(name).write_text(content)
        with pytest.raises(sqlml.Error, match=r"400.* out of range for a double"):
            db.load(name)
    Path("f.json").write_text('{"x": 1e308, "y": "about 1e400"}')
    db.load("f.json")
    assert db.sql("SELECT * FROM f").rows == [(1e308, "about 1e400")]
