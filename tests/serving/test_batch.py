"""Tests of batch prediction with predict_table."""

import pytest

import sqlml
from tests.helpers import fetch_scalar, generate_corpus, list_tables, load_rows, train_bayes


@pytest.fixture
def model(db):
    load_rows(db, "inbox", [(1, "win"), (1, "win"), (None, None), (2, "lunch")], ["Id", "BODY"])
    return train_bayes(db)


def test_predict_table_preserves_row_count_and_order(db, model):
    before = list_tables(db)
    assert model.predict_table("inbox", into="routed", keep=["id"]) == 4
    routed = db.sql("SELECT * FROM routed")
    assert routed.columns == ["Id", "prediction", "probability"]
    assert [row[:2] for row in routed] == [(1, "spam"), (1, "spam"), (None, "ham"), (2, "ham")]
    assert [name for _, name in list_tables(db) - before] == ["routed"]
    assert model.predict_table("inbox").columns == ["Id", "BODY", "prediction", "probability"]


def test_predict_table_writes_empty_table_for_empty_source(model):
    assert model.predict_table("SELECT * FROM inbox WHERE false", into="routed") == 0


def test_predict_table_replaces_table_atomically_and_only_with_replace(db, model):
    db.sql("CREATE TABLE routed AS SELECT 'original' AS old")
    with pytest.raises(sqlml.Error, match="already exists"):
        model.predict_table("inbox", into="ROUTED")
    with pytest.raises(sqlml.Error):
        failing = 'SELECT "BODY", CAST("BODY" AS INTEGER) AS n FROM inbox'
        model.predict_table(failing, into="routed", replace=True)
    assert fetch_scalar(db, "SELECT old FROM routed") == "original"
    assert model.predict_table("inbox", into="inbox", replace=True) == 4


@pytest.mark.parametrize("into", ["sqlml._lexicon", "sqlml.models", "sqlml.alembic_version"])
def test_predict_table_rejects_internal_table_as_output(model, into):
    with pytest.raises(sqlml.Error, match=r"reserved|is a view"):
        model.predict_table("inbox", into=into, replace=True)
    assert model.predict("win") == "spam"


def test_predict_table_reports_column_name_conflict(model):
    source = "SELECT *, 1 AS prediction FROM inbox"
    with pytest.raises(sqlml.Error, match='already a column "prediction"'):
        model.predict_table(source)
    assert len(model.predict_table(source, keep="id")) == 4


def test_stored_function_matches_batch_predictions(db):
    model = train_bayes(db, generate_corpus(1))
    load_rows(db, "inbox", generate_corpus(2, rows=2500))
    model.predict_table("inbox", "routed")
    assert (
        fetch_scalar(db, "SELECT count(*) FROM routed WHERE prediction = sqlml.m_predict(body)")
        == 2500
    )


def test_aggregate_and_window_arguments_match_row_results_or_raise(db, engine, model):
    assert fetch_scalar(db, "SELECT sqlml.m_predict(max(body)) FROM docs") == "spam"
    windowed = "SELECT sqlml.m_predict(lag(body) OVER (ORDER BY label DESC)) FROM docs"
    if engine == "postgresql":
        assert sorted(db.sql(windowed)) == [("ham",), ("spam",)]
    else:
        with pytest.raises(sqlml.Error, match="window functions"):
            db.sql(windowed)
