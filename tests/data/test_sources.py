import pytest

import sqlml
from tests.helpers import SPAM_CORPUS, build_bayes, load_rows, train_bayes


@pytest.mark.parametrize(
    "source",
    [
        '"My Data"."2024-q1.v2"',
        "My Data.2024-q1.v2",
        "Mixed Case",
        "mixed case",
        "DOCS",
        "docs_view",
        "select * from docs; -- all of it",
        "-- why\n(WITH d AS (SELECT * FROM docs) SELECT * FROM d -- and so\n)",
    ],
)
def test_train_accepts_table_view_or_query_as_source(db, source):
    db.sql('CREATE SCHEMA "My Data"')
    for table in ("docs", '"My Data"."2024-q1.v2"', "Mixed Case"):
        load_rows(db, table, SPAM_CORPUS)
    db.sql("CREATE VIEW docs_view AS SELECT * FROM docs")
    db.train("m", build_bayes(text="BODY"), source)
    assert db.retrain("m").predict("win") == "spam"


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("dosc", {}, 'no table or view "dosc".*Did you mean "docs"'),
        ("docs", {"target": "lable"}, 'no column "lable" in docs. Did you mean "label"'),
        ("docs", {"key": "zzz"}, "The columns are: body, label"),
        ("docs", {"text": "label"}, "both the text and the target"),
        ("SELECT * FROM docs WHERE false", {}, "no rows in the source query"),
        ("SELECT nope FROM docs", {}, "source query failed.*nope"),
        ("DROP TABLE docs", {}, "no table or view"),
        (["docs"], {}, "not a list"),
    ],
)
def test_invalid_source_raises_specific_error(db, source, options, message):
    load_rows(db, "docs", SPAM_CORPUS)
    with pytest.raises(sqlml.Error, match=f"(?s){message}"):
        db.train("m", build_bayes(**options), source)


def test_names_differing_only_in_case_are_rejected_as_ambiguous(pg):
    pg.sql('CREATE TABLE "Docs" ("Body" TEXT, "BODY" TEXT, label TEXT); CREATE TABLE "DOCS" ()')
    with pytest.raises(sqlml.Error, match="could mean"):
        pg.train("m", build_bayes(), "docs")
    with pytest.raises(sqlml.Error, match='"body" is ambiguous'):
        pg.train("m", build_bayes(), "Docs")


@pytest.mark.parametrize("file", ["docs.csv", "docs.csv.gz", "docs.parquet", "docs.json"])
def test_duckdb_retrains_from_file_after_directory_change(connect, tmp_path, monkeypatch, file):
    db = connect(":memory:")
    load_rows(db, "docs", SPAM_CORPUS)
    db.sql(f"COPY docs TO '{file}'; DROP TABLE docs")
    model = db.train("m", build_bayes(), file)
    assert model.evaluate(tmp_path / file).metrics["accuracy"] == 1
    monkeypatch.chdir(tmp_path.parent)
    assert db.retrain("m").predict("win") == "spam"


def test_postgres_rejects_file_source_and_suggests_load(pg):
    with pytest.raises(sqlml.Error, match="sqlml load"):
        pg.train("m", build_bayes(), "docs.csv")


def test_retrain_finds_source_after_duckdb_file_is_renamed(connect, tmp_path):
    with sqlml.connect("before.duckdb") as db:
        train_bayes(db)
    (tmp_path / "before.duckdb").rename("after.duckdb")
    assert connect("after.duckdb").retrain("m").predict("win") == "spam"
