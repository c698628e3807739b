"""Tests that large query results are streamed to standard output in batches."""

import csv
import io
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

import sqlml
from sqlml.core import formatting
from sqlml.core.results import Result
from sqlml.engines.backend import BATCH_ROW_COUNT
from tests.helpers import fetch_scalar, load_columns, train_bayes, train_regression


def select_numbers(row_count):
    return f"SELECT x FROM generate_series(1, {row_count}) AS numbers (x)"


def test_table_csv_and_json_output_includes_all_batches(run, address):
    with sqlml.connect(address) as db:
        load_columns(db, x=[1, 2, 3], y=[2, 4, 6])
        train_regression(db)
    for row_count in (0, BATCH_ROW_COUNT, BATCH_ROW_COUNT + 1):
        command = ["predict", "m", "--from", select_numbers(row_count), "--format"]
        table, as_csv, as_json = (run(*command, name).stdout for name in ("table", "csv", "json"))
        numbers = list(range(1, row_count + 1))
        assert table.split()[:2] == ["x", "prediction"]
        assert [int(line.split()[0]) for line in table.splitlines()[2:]] == numbers
        assert [int(row["x"]) for row in csv.DictReader(io.StringIO(as_csv))] == numbers
        predictions = [row["prediction"] for row in json.loads(as_json)]
        assert predictions == pytest.approx([2 * number for number in numbers])


def test_streaming_memory_does_not_grow_with_row_count(address, connect):
    db, peaks = connect(address), []
    for batch_count in (3, 15):
        tracemalloc.start()
        sizes = list(map(len, db.sql_batches(select_numbers(batch_count * BATCH_ROW_COUNT))))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert sum(sizes) == batch_count * BATCH_ROW_COUNT
    assert peaks[1] < 1.5 * peaks[0]


def test_duckdb_scores_table_by_row_group(new_duckdb, monkeypatch):
    monkeypatch.setattr("sqlml.engines.duckdb.backend.ROW_GROUP_SIZE", 4)
    model = train_bayes(db := new_duckdb())
    for id_column, batch_count in [("id", 3), ("RowId", 1)]:
        db.sql(
            f"CREATE OR REPLACE TABLE t AS SELECT n // 2 AS {id_column}, "
            "repeat('win ', n) || 'lunch' AS body FROM range(11) AS numbers (n)"
        )
        batches = list(model.predict_batches("t"))
        assert len(batches) == batch_count
        assert [row for batch in batches for row in batch] == model.predict_table("t").rows


def test_connection_rejects_statements_until_iterator_closes(db):
    load_columns(db, x=[1, 2, 3], y=[2, 4, 6])
    batches = train_regression(db).predict_batches(select_numbers(20 * BATCH_ROW_COUNT))
    assert len(next(batches)) == BATCH_ROW_COUNT
    with pytest.raises(sqlml.Error, match="still returning batches"):
        db.sql("SELECT 1")
    batches.close()
    assert train_regression(db).is_live


def test_sql_batches_executes_any_statement(db):
    for statement, expected in {
        "CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (1); SELECT n FROM t": [(1,)],
        "SELECT 1; SELECT ';' -- ;": [(";",)],
        "SELECT n FROM t WHERE false; ": [],
    }.items():
        [batch] = db.sql_batches(statement)
        assert (len(batch.columns), batch.rows) == (1, expected)
    list(db.sql_batches("WITH new AS (SELECT 2) INSERT INTO t SELECT * FROM new"))
    with pytest.raises(sqlml.Error, match="x"):
        list(db.sql_batches("SELECT CAST(n || 'x' AS INTEGER) FROM t"))
    assert fetch_scalar(db, "SELECT sum(n) FROM t") == 3


@given(st.lists(st.text("ab 漢", max_size=60), min_size=1, max_size=4), st.integers(20, 50))
def test_table_output_wraps_text_without_truncation(texts, max_width):
    result = Result(["n", "t"], [(7, text) for text in texts])
    lines = "".join(formatting.render_table([result], max_width)).splitlines()
    assert max(map(cell_len, lines)) <= max_width
    assert "".join(lines[2:]).replace(" ", "") == "".join(f"7{t}" for t in texts).replace(" ", "")
