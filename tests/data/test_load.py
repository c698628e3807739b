import datetime
import gzip
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

import sqlml
from tests.helpers import fetch_scalar

CLEAN = 'id,body,paid,day\n1,"Hinge, ""broken""\nagain",Yes,2024-03-25\n2,café,No,2024-04-01\n'
CLEAN_ROWS = [
    (1, 'Hinge, "broken"\nagain', "Yes", datetime.date(2024, 3, 25)),
    (2, "café", "No", datetime.date(2024, 4, 1)),
]


def load_content(db, content, name="file.csv", **options):
    data = content.encode() if isinstance(content, str) else content
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    row_count = db.load(name, "t", replace=True, **options)
    result = db.sql("SELECT * FROM t")
    assert len(result) == row_count
    return result


@pytest.fixture(scope="module")
def memory_db():
    """Provide an in-memory DuckDB database. DuckDB parses the input files for every engine."""
    with sqlml.connect(":memory:") as db:
        yield db


def replace_dates(first, second):
    return CLEAN.replace("2024-03-25", first).replace("2024-04-01", second)


CSV_VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line endings": CLEAN.replace("\n", "\r\n").replace("\r\nagain", "\nagain"),
    "mixed line endings": CLEAN.replace("day\n", "day\r\n").replace("25\n", "25\r"),
    "semicolons": CLEAN.replace(",", ";").replace("Hinge;", "Hinge,"),
    "tabs": CLEAN.replace(",", "\t").replace("Hinge\t", "Hinge,"),
    "title": "Complaints, by day\n\n" + CLEAN,
    "padded title": "\ufeffComplaints,,,\n,,,\n" + CLEAN,
    "comment": "# exported; by, the, shop\n" + CLEAN,
    "blank first line": "\n" + CLEAN,
    "empty rows": CLEAN.replace("\n2", "\n\n,,,\n2") + ",,,\n\n",
    "a line of spaces": CLEAN.replace("\n2", "\n  \n2"),
    "spaces after delimiters": CLEAN.replace(",", ", ").replace("Hinge,  ", "Hinge, "),
    "trailing delimiters": CLEAN.replace("y\n", "y,\n").replace("5\n", "5,\n")[:-1] + ",\n",
    "spaces in the header": CLEAN.replace("id,body", " id, body "),
    "day first": replace_dates("25.03.2024", "1.4.2024"),
    "month first": replace_dates("3/25/2024", "4/1/2024"),
    "month names": replace_dates("25-Mar-2024", "1 April 2024"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_load_reads_csv_variants_identically(memory_db, variant):
    result = load_content(memory_db, CSV_VARIANTS[variant])
    assert (result.columns, result.rows) == (["id", "body", "paid", "day"], CLEAN_ROWS)


def test_load_accepts_uppercase_gzipped_and_glob_like_file_names(db):
    Path("it's 1.csv").write_text("decoy\n1\n")
    for name in ("FILE.CSV", "file.csv.gz", "it's [1]*.csv"):
        assert load_content(db, CLEAN, name).rows == CLEAN_ROWS


def test_load_infers_type_only_if_conversion_is_lossless(db):
    for cells, expected in [
        (["007", "12"], ["007", "12"]),
        (["+4420", "+4421"], ["+4420", "+4421"]),
        (["12345678901234567890123", "1"], ["12345678901234567890123", "1"]),
        (["1", " ", "2.5", ""], [1.0, None, 2.5, None]),
        (["1,5", "1.200,25", "1\u00a0200,5"], [1.5, 1200.25, 1200.5]),
        (["1,200", "3,400.50"], [1200, 3400.5]),
        (["TRUE", "false"], [True, False]),
        (["T", "F"], ["T", "F"]),
        (["#1", "'a", "b'", "\\.", "NULL"], ["#1", "'a", "b'", "\\.", "NULL"]),
        (["2024-02-30", "2024-01-01"], ["2024-02-30", "2024-01-01"]),
        (["2024-01-02 03:04:05"], [datetime.datetime(2024, 1, 2, 3, 4, 5)]),
        (["2024-01-02T03:00+02:00"], [datetime.datetime(2024, 1, 2, 1, tzinfo=datetime.UTC)]),
    ]:
        result = load_content(db, "cell;n\n" + "".join(f"{cell};1\n" for cell in cells))
        assert [cell for cell, _ in result] == expected


@pytest.mark.parametrize("cells", [["01/02/2024", "03/04/2024"], ["1,234", "5,678"]])
def test_ambiguous_column_is_loaded_as_text_with_warning(memory_db, caplog, cells):
    assert [
        row[0] for row in load_content(memory_db, "x;n\n" + ";1\n".join(cells) + ";1\n")
    ] == cells
    assert 'The column "x" stays text: it could hold' in caplog.text


def test_non_numeric_value_outside_sample_forces_text_type(db, caplog):
    result = load_content(db, "a,b\n" + "1,\n" * 50_000 + "n/a,2\n")
    assert (result[0], result[-1]) == (("1", None), ("n/a", 2))
    assert "most of it is numbers, but not 'n/a'" in caplog.text
    assert load_content(db, '[{"a": 1}, {"a": "n/a"}]', "f.json").rows == [("1",), ("n/a",)]


def test_load_warns_of_skipped_lines_and_rows(memory_db, caplog):
    load_content(memory_db, "Complaints\n" + CLEAN + ",,,\n")
    assert "Skipped 1 line(s) above the header" in caplog.text
    assert "Skipped 1 row(s) in which every cell is empty" in caplog.text


def test_load_detects_header_and_normalizes_column_names(memory_db):
    assert load_content(memory_db, ",a,A,a\n1,2,3,4\n").columns == ["column_1", "a", "A_2", "a_3"]
    assert load_content(memory_db, "body\nwin; or lose\nlunch | tea\n").rows == [
        ("win; or lose",),
        ("lunch | tea",),
    ]
    assert load_content(memory_db, "Export, March\n\na,b\n1,2\n").to_dicts() == [{"a": 1, "b": 2}]
    assert load_content(memory_db, '"a\nz",b\r\n1,2\r\n').to_dicts() == [{"a z": 1, "b": 2}]
    assert load_content(memory_db, "x:y\na:b\n1:2\n", delimiter=":", skip=1).to_dicts() == [
        {"a": 1, "b": 2}
    ]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
def test_load_requires_encoding_option_for_non_utf8_file(memory_db, encoding):
    with pytest.raises(sqlml.Error, match="--encoding"):
        load_content(memory_db, CLEAN.encode(encoding))
    assert load_content(memory_db, CLEAN.encode(encoding), encoding=encoding).rows == CLEAN_ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f.csv", "a,b\n1,2\n3,4,5\n6,7,8\n9,10,11\n", "Line: 3"),
        ("f.csv", "a,b,c\n" + "1,2,3\n" * 30_000 + "4,5\n", "Line: 30002"),
        ("f.csv", 'a,b\n1,"open\n2,x\n3,y\n', "quote"),
        ("f.csv", "a,b\n1,2\n \n3\n", "Line: 4"),
        ("f.csv", "a,b\r\n1,2\n3,4,5\r\n", "Line: 3"),
        ("f.csv", "Sales\nday,total\nMon,1\nTue\n", "Line 2"),
        ("f.csv", "id,body\n1,a\n2,b,x,y\n3,c,x,y\n4,d,x,y\n", "Line: 3"),
        ("f.csv", "", "empty"),
        ("f.json", '{"a": 1}\n{"a": \n{"a": 3}\n', "JSON"),
        ("f.parquet", "not parquet at all", "Cannot read"),
        ("f.xlsx", "a,b\n1,2\n", "as a workbook"),
        ("f.pdf", "", "Cannot determine the format"),
    ],
    ids=lambda each: each[:20],
)
def test_malformed_file_leaves_table_unchanged(memory_db, name, content, message):
    memory_db.sql("CREATE OR REPLACE TABLE t AS SELECT 'original' AS old")
    with pytest.raises(sqlml.Error, match=message):
        load_content(memory_db, content, name)
    assert fetch_scalar(memory_db, "SELECT old FROM t") == "original"


def test_header_only_file_creates_empty_table(db):
    assert load_content(db, "a,b\n").rows == []


def test_load_rejects_existing_table_and_missing_file(db):
    Path("My File.csv").write_text(CLEAN)
    db.load("My File.csv")
    with pytest.raises(sqlml.Error, match="my_file already exists"):
        db.load("My File.csv")
    with pytest.raises(sqlml.Error, match="no file"):
        db.load("absent.csv")


@pytest.mark.parametrize("name", ["f.json", "f.jsonl.gz"])
def test_json_load_preserves_keys_of_later_rows_and_ambiguous_dates(db, name):
    records = ['{"a": "01-02-2024"}'] * 30_000 + ['{"a": "01-03-2024", "late": ["x"]}']
    content = "\n".join(records) if "jsonl" in name else f"[{','.join(records)}]"
    assert load_content(db, content, name)[-1] == ("01-03-2024", ["x"])


def test_parquet_load_preserves_column_types(db):
    row = {
        "small": 1,
        "text": "",
        "price": Decimal("1.25"),
        "ratio": 0.1 + 0.2,
        "bytes": b"\0\xff",
        "items": ['a"b', "c\\", None, "NULL"],
        "nested": {"x": 1},
        "at": datetime.datetime(2024, 1, 2, 3, tzinfo=datetime.UTC),
    }
    rows = [row, dict.fromkeys(row)]
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), "f.parquet")
    db.load("f.parquet", "t")
    assert db.sql("SELECT * FROM t").to_dicts() == rows


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_load_accepts_data_frames_and_rejects_list(db, frame):
    assert db.load(frame({"n": [1, 2], "Body": ["a", None]}), into="t") == 2
    assert db.sql("SELECT * FROM t").to_dicts() == [{"n": 1, "Body": "a"}, {"n": 2, "Body": None}]
    with pytest.raises(sqlml.Error, match="Cannot load a list"):
        db.load([1], into="u")


def test_postgres_rejects_column_name_over_63_bytes(pg):
    with pytest.raises(sqlml.Error, match="63 bytes"):
        load_content(pg, "x" * 64 + ",b\n1,2\n")


def test_json_strings_use_csv_type_inference(db, caplog):
    record = '{"odd": "01-02-03", "day": "25/03/2024", "n": "007", "price": "1.250"}'
    result = load_content(db, record, "f.json")
    assert result.rows == [("01-02-03", datetime.date(2024, 3, 25), "007", 1.25)]
    assert '"price" as numbers with a decimal point, despite the quotes' in caplog.text


def test_named_pandas_index_becomes_column(db):
    db.load(pd.DataFrame({"body": ["a"]}, index=pd.Index([7], name="id")), "t")
    assert db.sql("SELECT * FROM t").to_dicts() == [{"id": 7, "body": "a"}]


def test_replace_ignores_table_whose_name_differs_in_case(pg):
    pg.sql("""CREATE TABLE "T" AS SELECT 'original' AS old""")
    assert load_content(pg, CLEAN).rows == CLEAN_ROWS
    assert fetch_scalar(pg, 'SELECT old FROM "T"') == "original"


@pytest.mark.parametrize(
    "arguments", [{"into": 5}, {"skip": "x"}, {"delimiter": 5}, {"encoding": "x"}]
)
def test_invalid_argument_raises_sqlml_error(connect, arguments):
    Path("f.csv").write_text(CLEAN)
    with pytest.raises(sqlml.Error, match=r"must be text|takes"):
        connect(":memory:").load("f.csv", **arguments)
