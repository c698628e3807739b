"""Tests of loading CSV headers, single columns, ambiguous numbers, baskets and formulas."""

import csv
import io
from datetime import date
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sqlml
from sqlml.core import formatting
from sqlml.core.results import Result

WEATHER = "temperature,fire\n30,yes\n12,no\n25,yes\n"
WEATHER_ROWS = [(30, "yes"), (12, "no"), (25, "yes")]
READINGS = "2024-03-20,2.5,130\n2024-03-21,3.5,140\n2024-03-22,4.5,150\n"
BASKETS = "tea,jam,egg\ntea,jam\ntea\n"


@pytest.fixture(scope="module")
def memory_db():
    with sqlml.connect(":memory:") as db:
        yield db


def load_text(db, content, name="f.csv", **options):
    Path(name).write_bytes(content.encode())
    row_count = db.load(name, "t", replace=True, **options)
    result = db.sql("SELECT * FROM t")
    assert len(result) == row_count
    return result


@pytest.mark.parametrize("header", ["temperature,fire", '\ufeff"Temperature", Fire '])
def test_repeated_header_is_skipped(db, header):
    result = load_text(db, WEATHER + "7,no\n" * 300 + header + "\n8,no\n")
    assert result.rows == WEATHER_ROWS + [(7, "no")] * 300 + [(8, "no")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (WEATHER + "fire,temperature\nno,8\n", "Line 5 .* in another order"),
        ("March,\n" + WEATHER + "April,\n" + WEATHER, "Line 7 .* repeats the header"),
        ("fire\nyes\nfire\nno\n", "Line 3 .* repeats the header"),
        (WEATHER.replace("\n", "\n°C,yes/no\n", 1), "Line 2 .* second header line"),
        ("area,rooms\nm2,\n80,3\n95,4\n", "Line 2 .* second header line"),
        ("weather,outcome\n" + WEATHER, "Line 2 .* --skip 1"),
        ("a,b\n---,---\nx,y\n", "Line 2 .* second header line"),
        (READINGS, "Line 1 .* not a header.* --columns"),
        ("\n2024-03-20,n/a\n2024-03-21,3\n", "Line 2 .* not a header"),
        ("2024-03-20,2.5\n", "not a header"),
        ("17\n18\n", "not a header"),
        ("ann,31\nbob,45\n", "not a header"),
        ("INV-001,late\nINV-002,lost\n", "not a header"),
        ("ham\tsee you\nspam\twin now\nham\tat noon\n", "not a header"),
        (BASKETS, "--baskets"),
        ("tea,jam\negg\nham,egg,rye\n", "--baskets"),
        ("tea\ntea,jam\njam,egg\n", "--baskets"),
    ],
)
def test_ambiguous_header_error_names_line_or_option(memory_db, content, message):
    with pytest.raises(sqlml.Error, match=f"(?s){message}"):
        load_text(memory_db, content)


@pytest.mark.parametrize(
    "content",
    [
        "land,2020,2021\nFrance,67,68\nItaly,59,58\n",
        "land,2024-01-01\nFrance,67\nItaly,59\n",
        "0,1\n0.5,2\n1.5,3\n",
        "text,spam\nwin now,spam\nat noon,ham\n",
        "age,weight\nn/a,?\n31,80\n",
        "q1,q2\nyes,no\nno,no\n",
    ],
)
def test_header_with_numeric_or_ambiguous_names_is_detected(memory_db, content):
    result = load_text(memory_db, content)
    assert (result.columns, len(result)) == (content.split("\n")[0].split(","), 2)


def test_header_rows_option_overrides_header_detection(memory_db):
    with_units = WEATHER.replace("\n", "\n°C,yes/no\n", 1)
    assert load_text(memory_db, with_units * 2, header_rows=2).rows == WEATHER_ROWS * 2
    assert load_text(memory_db, "fire\nfire\nno\n", header_rows=1).rows == [("fire",), ("no",)]
    assert load_text(memory_db, "a,b\n", header_rows=0).to_dicts() == [
        {"column_1": "a", "column_2": "b"}
    ]


def test_columns_option_names_columns_of_file_without_header(run):
    Path("f.csv").write_text(READINGS)
    run("load", "f.csv", "--columns", "day,size,total", "--type", "total=text")
    output = run("sql", "SELECT * FROM f", "--format", "csv").stdout
    assert output == "day,size,total\n" + READINGS


def test_columns_option_renames_columns_of_csv_json_and_arrow(memory_db):
    expected = [{"a": 30, "b": "yes"}]
    assert load_text(memory_db, "x,y,\n30,yes,\n", columns="a,b").to_dicts() == expected
    assert (
        load_text(memory_db, '{"x": 30, "y": "yes"}', "f.json", columns="a,b").to_dicts()
        == expected
    )
    memory_db.load(pa.table({"b": [30], "a": ["yes"]}), "t", replace=True, columns=["a", "b"])
    assert memory_db.sql("SELECT * FROM t").to_dicts() == expected
    for content, columns, message in [
        (WEATHER, "a", "1 name.* 2 column"),
        (WEATHER, "a,b,c", "3 name.* 2 column"),
        (WEATHER, "a,A", "distinct"),
        ("good,up\nbad,down\n", "a,b", "could be a header or data"),
    ]:
        with pytest.raises(sqlml.Error, match=message):
            load_text(memory_db, content, columns=columns)


def test_columns_option_concatenates_parts_of_split_file(memory_db):
    Path("part1.csv").write_text("when,x,y\n2024-03-19,1.5,120\n")
    Path("part2.csv").write_text(READINGS)
    assert memory_db.load("part*.csv", "t", replace=True, columns="day,size,total") == 4
    assert memory_db.sql("SELECT min(day), sum(total) FROM t").rows == [(date(2024, 3, 19), 540)]
    Path("part3.csv").write_text("when,y,x\n2024-03-23,160,5.5\n")
    with pytest.raises(sqlml.Error, match="different headers"):
        memory_db.load("part*.csv", "t", replace=True, columns="day,size,total")


@pytest.mark.parametrize("delimiter", [";", ",", ", ", "|", "\t"])
@pytest.mark.parametrize("header", ["comment", "What went wrong"])
def test_single_column_file_is_not_split_at_delimiters(memory_db, header, delimiter):
    values = [each.replace(";", delimiter) for each in ("good", "late;broken", "slow;rude", "a;b")]
    for rows in (values, values[1:]):
        result = load_text(memory_db, "\n".join([header, *rows]))
        assert (result.columns, result.rows) == ([header], [(row,) for row in rows])


def test_ambiguous_decimal_point_is_reported(memory_db, caplog):
    content = "item\tprice\na\t950\nb\t1.200\nc\t12.500\n"
    assert load_text(memory_db, content, "f.tsv")[1] == ("b", "1.200")
    assert "--type price=double:point or --type price=double:comma" in caplog.text
    assert load_text(memory_db, content, "f.tsv", type="price=double:comma")[1] == ("b", 1200)
    with pytest.raises(sqlml.Error, match="double:comma"):
        memory_db.load("f.tsv", "t", append=True)
    caplog.clear()
    assert load_text(memory_db, "item\tprice\nb\t1.234\n", "f.tsv").rows == [("b", 1.234)]
    assert "--type price=double:comma" in caplog.text


def test_append_assigns_new_basket_ids(run, connect, address):
    Path("sales.csv").write_text(BASKETS)
    Path("more.txt").write_text('\n1.10; "a;b";;\n')
    run("load", "sales.csv", "--baskets")
    run("load", "more.txt", "--baskets", "--into", "sales", "--append")
    expected = [(1, "egg"), (1, "jam"), (1, "tea"), (2, "jam"), (2, "tea"), (3, "tea")]
    rows = connect(address).sql("SELECT basket, item FROM sales").rows
    assert sorted(rows) == [*expected, (4, "1.10"), (4, "a;b")]


@settings(max_examples=15)
@given(st.lists(st.text("'=@+-1a ,;\"\t\n\r＝", max_size=4), max_size=30))
def test_csv_output_escapes_formulas_and_round_trips(memory_db, texts):
    rows = list(enumerate(["@alice", "'@bob", "hello\r=cmd()", "-5", "'-5", *texts]))
    exported = "".join(formatting.render_csv([Result(["id", "=text"], rows)]))
    parsed = list(csv.reader(io.StringIO(exported, newline="")))
    assert len(parsed) == len(rows) + 1
    assert not any(text.lstrip().startswith(("=", "@", "+a", "-a")) for _, text in parsed)
    loaded = load_text(memory_db, exported)
    assert loaded.columns == ["id", "=text"]
    assert loaded.rows == [(n, io.StringIO(text, newline=None).read() or None) for n, text in rows]


def test_load_preserves_leading_apostrophe_in_unescaped_file(memory_db):
    assert load_text(memory_db, "name\n'@alice\n@bob\n").rows == [("'@alice",), ("@bob",)]
    assert load_text(memory_db, "name\n'@alice\n", unescape=False).rows == [("'@alice",)]


def test_totals_row_is_skipped_only_if_it_equals_column_sum(memory_db):
    content = "shop;sales\na;1.200,50\nb;2,25\nTotal;{}\n"
    assert load_text(memory_db, content.format("1.202,75")).rows == [("a", 1200.5), ("b", 2.25)]
    assert load_text(memory_db, content.format("7,5"))[2] == ("Total", 7.5)


def test_load_parses_full_width_digits_as_numbers(memory_db):
    assert load_text(memory_db, "price\n１２００．５\n7\n").rows == [(1200.5,), (7,)]
