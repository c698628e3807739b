"""Tests of `load`: type conversions, --type, --null, glob patterns, workbooks and --append."""

import csv
import json
import subprocess
import sys
import tempfile
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import sqlml


def write_csv(name="f.csv", delimiter=",", **columns):
    with open(name, "w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [columns, *zip(*columns.values(), strict=True)]
        )
    return name


def select_columns(db):
    result = db.sql("SELECT * FROM t")
    return {name: [row[i] for row in result] for i, name in enumerate(result.columns)}


def assert_loaded_values(db, cases, delimiter=",", **options):
    """Load `cases` as a CSV file, and assert that each column has its expected values.

    `cases` maps column names to (input strings, expected values). If the expected values are None,
    they default to the input strings.
    """
    write_csv(delimiter=delimiter, **{name: cells for name, (cells, _) in cases.items()})
    db.load("f.csv", "t", replace=True, **options)
    assert select_columns(db) == {name: values or cells for name, (cells, values) in cases.items()}


def test_amounts_and_dates_are_converted_and_reported(db, caplog):
    cases = {
        "dollars": (["$1,200.50", "-$3"], [1200.5, -3]),
        "whole": (["$1,200", "($15,000)"], [1200, -15000]),
        "euros": (["1.200,50 €", "−3,5 €"], [1200.5, -3.5]),
        "francs": (["CHF 1'200.50", "7.25-"], [1200.5, -7.25]),
        "rupees": (["₹1,20,000", "₹5"], [120000, 5]),
        "kroner": (["12 SEK", "1 200 SEK"], [12, 1200]),
        "share": (["12.5%", "-7 %"], [0.125, -0.07]),
        "tiny": (["1,5E-03", "2"], [0.0015, 2]),
        "named": (["Sept. 3rd, 2024", "2024-01-02"], [date(2024, 9, 3), date(2024, 1, 2)]),
        "august": (["1. August 2024", "August 21st, 2024"], [date(2024, 8, 1), date(2024, 8, 21)]),
        "at": (
            ["3/25/2024 1:05 pm", "4/1/2024"],
            [datetime(2024, 3, 25, 13, 5), datetime(2024, 4, 1)],
        ),
        "currencies": (["$5", "€5"], None),
        "zip": (["02134", "94110"], None),
        "part": (["1E5", "12E345"], None),
        "short": (["3/25/24", "4/1/24"], None),
        "both": (["1,234", "5,678"], None),
        "Due date": (["45376", "45383"], [45376, 45383]),
        "updates": (["45376", "45383"], [45376, 45383]),
    }
    assert_loaded_values(db, cases)
    for warning in [
        """Read the column "dollars" as numbers with a decimal point: '$1,200.50' is 1200.5.""",
        'Read the column "at" as dates with the month first',
        '"currencies" stays text: it mixes $ and €',
        """"zip" stays text: '02134' is a code""",
        "--type short=date:mdy.",
        "--type both=double:point or --type both=double:comma",
        "--type 'Due date=date:excel'",
    ]:
        assert warning in caplog.text
    assert "updates" not in caplog.text


def test_ambiguous_format_is_inferred_from_other_columns(db, caplog):
    cases = {
        "price": (["1,5", "2"], [1.5, 2]),
        "sold": (["1.200", "15.000"], [1200, 15000]),
        "start": (["25/03/2024", "01/02/2024"], [date(2024, 3, 25), date(2024, 2, 1)]),
        "end": (["01/04/2024", "02/03/2024"], [date(2024, 4, 1), date(2024, 3, 2)]),
    }
    assert_loaded_values(db, cases, ";")
    assert "If that is wrong, load it with --type sold=double:point" in caplog.text
    assert_loaded_values(db, {"alone": (["1.200"], [1.2]), "n": (["1"], [1])}, ";")
    assert "--type alone=double:comma" in caplog.text


def test_type_and_null_options_override_inference(db):
    midnight = datetime(2024, 1, 2, tzinfo=UTC)
    cases = {
        "zip": (["94110", "n/a"], ["94110", None]),
        "code": (["007", "12.0"], [7, 12]),
        "day": (["01/02/24", " -999 "], [date(2024, 2, 1), None]),
        "packed": (["20240102", ""], [date(2024, 1, 2), None]),
        "serial": (["45376", "n/a"], [date(2024, 3, 25), None]),
        "a=b": (["1,234", "1.234"], [Decimal("1.234"), 1234]),
        "paid": (["Yes", "0"], [True, False]),
        "at": (["2024-01-02", "2 Jan 2024 0:00"], [midnight, midnight]),
        "inferred": (["n/a", "3"], [None, 3]),
    }
    types = {
        "ZIP": "text",
        "code": "integer",
        "day": "date:dmy",
        "packed": "date:%Y%m%d",
        "serial": "date:excel",
        "a=b": "decimal(8, 3):comma",
        "paid": "boolean",
        "at": "timestamptz",
    }
    assert_loaded_values(
        db, cases, type=[f"{name}={type}" for name, type in types.items()], null=["n/a", "-999"]
    )
    db.load(pa.table({"x": [-999.0, 2.0]}), "t", replace=True, type={"x": "int"}, null="-999")
    assert select_columns(db) == {"x": [None, 2]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": "x=integer"}, r"cannot hold '1.5' \(row 2 of the data\)"),
        ({"type": "x=date"}, "it holds '1'"),
        ({"type": "y=text"}, 'no column "y"'),
        ({"type": "x=blob"}, "takes text, integer"),
        ({"type": "x=date:comma"}, "takes dmy, mdy"),
        ({"type": "x=date:%Q"}, "not a format"),
        ({"type": "text"}, "COLUMN=TYPE"),
        ({"sheet": "A"}, "for workbooks"),
        ({"encoding": "hex"}, "cp1252"),
        ({"append": True, "replace": True}, "Choose one"),
    ],
)
def test_invalid_option_raises_specific_error(connect, options, message):
    with pytest.raises(sqlml.Error, match=message):
        connect(":memory:").load(write_csv(x=["1", "1.5"]), **options)


def test_format_inference_includes_rows_outside_sample(db, caplog):
    row_count = 3000
    cases = {
        "fraction": (["1"] * row_count + ["2.5"], [1] * row_count + [2.5]),
        "comma": (["1.200"] * row_count + ["2,5"], [1200] * row_count + [2.5]),
        "code": (["1"] * row_count + ["01"], None),
        "long": (["9007199254740993"] * row_count + ["0.5"], None),
        "day": (
            ["1/2/2024"] * row_count + ["1/13/2024"],
            [date(2024, 1, 2)] * row_count + [date(2024, 1, 13)],
        ),
        "late": ([""] * row_count + ["$5"], [None] * row_count + [5]),
        "unit": (["$1"] * row_count + ["£1"], None),
        "fine": (["1"] * row_count + ["0.10000000000000000001"], [1] * row_count + [0.1]),
    }
    assert_loaded_values(db, cases)
    assert "'0.10000000000000000001' is rounded" in caplog.text


def test_json_load_preserves_long_integers_and_reports_rounding(db, caplog):
    lines = '{"a": 9007199254740993, "b": 0.10000000000000000001}\n{"a": 0.5, "b": 1}\n'
    Path("f.json").write_text(lines, encoding="utf-8-sig")
    db.load("f.json", "t")
    assert select_columns(db) == {"a": ["9007199254740993", "0.5"], "b": [0.1, 1]}
    assert "is rounded" in caplog.text
    with pytest.raises(sqlml.Error, match=r'"b" as DOUBLE: .* cannot hold'):
        db.load("f.json", "t", append=True)


def test_glob_patterns_load_files_into_one_table(run, connect, address):
    write_csv("a1.csv", code=["12"], day=["01/02/2024"])
    write_csv("a2.csv", ";", DAY=["25/03/2024"], code=["007"], extra=["x"])
    write_csv("b.csv", code=["-"], day=[""])
    result = run("load", "a*.csv", "b.csv", "--into", "t", "--null", "-", "--type", "day=date")
    assert '2 of the files, such as a1.csv, have no column "extra"' in result.stderr
    assert "--into" in run("load", "a*.csv", status=2).stderr
    assert "no file that matches" in run("load", "z*.csv", "--into", "z", status=1).stderr
    Path("a3.csv").write_text("code,day\n1,2\n3,4,5\n")
    assert "a3.csv" in run("load", "a*.csv", "--into", "t", "--append", status=1).stderr
    assert select_columns(connect(address)) == {
        "code": ["12", "007", None],
        "day": [date(2024, 2, 1), date(2024, 3, 25), None],
        "extra": [None, "x", None],
    }


def test_load_rejects_parquet_files_with_different_types(connect):
    for name, number in [("a", 1), ("b", 1.5)]:
        pyarrow.parquet.write_table(pa.table({"x": [number]}), f"{name}.parquet")
    with pytest.raises(sqlml.Error, match='differ in the column "x"'):
        connect(":memory:").load("*.parquet", "t")


def write_workbook():
    with xlsxwriter.Workbook("f.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("Blank")
        sales = book.add_worksheet("Sales")
        sales.write("B2", "Sales, by day")
        sales.write_row("B4", ["zip", "n", "price", "day", "paid", "note", "mixed"])
        sales.write_row("B5", ["02134", 1, 0.1 + 0.2, date(2024, 1, 2), True, 'a,"b"\nc', 1.234])
        sales.write_row("B7", ["94110", 2, None, date(2024, 3, 4), False, None, "1,5"])
        sales.write_formula("D7", "=1/0", value="#DIV/0!")
        book.add_worksheet("Costs").write_column("A1", ["cost", "$1,200.50"])


def test_load_reads_default_or_named_workbook_sheet(db, caplog):
    write_workbook()
    db.load("f.xlsx", "t", null="#DIV/0!")
    assert select_columns(db) == {
        "zip": ["02134", "94110"],
        "n": [1, 2],
        "price": [pytest.approx(0.3), None],
        "day": [date(2024, 1, 2), date(2024, 3, 4)],
        "paid": [True, False],
        "note": ['a,"b"\nc', None],
        "mixed": ["1.234", "1,5"],
    }
    assert 'Read the sheet "Sales" of f.xlsx, and not "Blank", "Costs"' in caplog.text
    assert db.load("f.xlsx", "t", skip=3, append=True, null="#DIV/0!") == 2
    db.load("f.xlsx", "t", sheet="costs", replace=True)
    assert select_columns(db) == {"cost": [1200.5]}
    with pytest.raises(sqlml.Error, match='Did you mean "Costs"'):
        db.load("f.xlsx", "u", sheet="Cost")


def test_loader_imports_workbook_library_lazily():
    code = "import sys, sqlml.data.loading.load; sys.exit('python_calamine' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


def test_file_source_matches_loaded_table(tmp_path, monkeypatch):
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    write_workbook()
    with sqlml.connect(":memory:") as db:
        for name, price in [("f.xlsx", 0), ("f.csv", 2), ("f.csv", 3), ("*.csv", 4)]:
            Path("f.csv").write_bytes(f"Title\r\n\r\nx;y\n1,5;{price} €\r\n2;7 €\n".encode())
            db.load(name, "t", replace=True)
            assert db.describe(name) == db.describe("t")
    assert not list(temporary_directory.iterdir())


def test_append_parses_values_as_table_column_types(db, caplog):
    db.sql(
        "CREATE TABLE t (zip TEXT, n SMALLINT, price DECIMAL(30, 20), x REAL, y FLOAT8, day DATE, "
        "seen TIMESTAMP, id UUID, kept TEXT DEFAULT 'default')"
    )
    row = {
        "N": "1,200.0",
        "zip": "1.50",
        "price": "$0.12345678901234567891",
        "x": "0.1",
        "y": "0.10000000000000001",
        "day": "3/25/2024 12:00 AM",
        "seen": "2024-01-02",
        "id": "A" * 32,
    }
    assert db.load(write_csv(**{name: [cell] for name, cell in row.items()}), "t", append=True) == 1
    assert 'The new rows have no "kept"' in caplog.text
    assert db.load(pa.table({"zip": [7], "n": [2.0], "price": [0.1]}), "t", append=True) == 1
    actual = select_columns(db)
    assert str(actual.pop("id")[0]).replace("-", "") == "a" * 32
    assert actual == {
        "zip": ["1.50", "7"],
        "n": [1200, 2],
        "price": [Decimal("0.12345678901234567891"), Decimal("0.1")],
        "x": [pytest.approx(0.1), None],
        "y": [0.1, None],
        "day": [date(2024, 3, 25), None],
        "seen": [datetime(2024, 1, 2), None],
        "kept": ["default", "default"],
    }


def test_append_rejects_lossy_value_and_leaves_table_unchanged(db):
    db.sql(
        "CREATE TABLE t (n INTEGER CHECK (n <> 13), price DECIMAL(6, 2), x REAL, y FLOAT8, "
        "day DATE, seen TIMESTAMP(0), list INTEGER[]); INSERT INTO t (n) VALUES (1)"
    )
    before = select_columns(db)
    for name, cell, message in [
        ("n", "1.125", "cannot hold '1.125'"),
        ("n", "3000000000", "cannot hold"),
        ("n", "007", "is a code"),
        ("n", "n/a", "--null n/a"),
        ("n", "13", "(?i)check constraint"),
        ("price", "1.005", "cannot hold"),
        ("x", "16777217", "cannot hold"),
        ("y", "9007199254740993", "--type y=double"),
        ("y", "1e-400", "cannot hold"),
        ("day", "2024-01-02 03:04", "cannot hold"),
        ("day", "01/02/2024", "--type day=date:dmy"),
        ("seen", "2024-01-02 03:04:05.5", "would become"),
        ("seen", "2024-01-02 03:04+02", "it holds"),
        ("other", "1", 'no column "other"'),
        ("n", 1.125, "cannot hold"),
        ("list", [1.5], "would become"),
    ]:
        data = write_csv(**{name: [cell]}) if isinstance(cell, str) else pa.table({name: [cell]})
        with pytest.raises(sqlml.Error, match=message):
            db.load(data, "t", append=True)
        assert select_columns(db) == before


def test_append_converts_to_postgres_specific_types(pg):
    pg.sql("CREATE TABLE t (id SERIAL, big NUMERIC, short VARCHAR(2), doc JSONB)")
    big = "1" * 45 + ".5"
    pg.load(write_csv(big=[f"${big}"], short=["ab"], doc=[json.dumps({"a": 1})]), "t", append=True)
    for cell, message in [("ab ", "would become 'ab'"), ("\0", '"short" has a NUL')]:
        with pytest.raises(sqlml.Error, match=message):
            pg.load(write_csv(big=["1"], short=[cell]), "t", append=True)
    assert select_columns(pg) == {
        "id": [1],
        "big": [Decimal(big)],
        "short": ["ab"],
        "doc": [{"a": 1}],
    }


@settings(max_examples=8)
@given(
    numbers=st.lists(st.decimals(-(10**9), 10**9, places=3), min_size=1, max_size=4),
    scale=st.sampled_from([2, 3]),
    marks=st.sampled_from([",.", ".,", " ,"]),
    template=st.sampled_from(["{}", "{} €"]),
)
def test_append_stores_exact_decimals_or_fails(db, numbers, scale, marks, template):
    db.sql(f"DROP TABLE IF EXISTS t; CREATE TABLE t (x DECIMAL(18, {scale}))")
    cells = [template.format(f"{n:,.4f}".translate(str.maketrans(",.", marks))) for n in numbers]
    if all(round(number, scale) == number for number in numbers):
        db.load(write_csv(x=cells), "t", append=True)
        assert select_columns(db) == {"x": numbers}
    else:
        with pytest.raises(sqlml.Error, match="cannot hold"):
            db.load(write_csv(x=cells), "t", append=True)
        assert select_columns(db) == {"x": []}
