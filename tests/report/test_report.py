"""Tests of the HTML report and of HTML rendering in notebooks."""

import html
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

import sqlml
from tests.helpers import load_columns

UNSAFE_TEXT = "</text></pre><script>alert(1)</script> $x_$ 日本"


class ReportParser(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.links, self.text = set(), set(), ""
        self.feed(markup)
        self.titles = re.findall(r"<h2>(.*)</h2>\s*<p>", markup)
        self.queries = list(map(html.unescape, re.findall(r"<pre>(.*?)</pre>", markup, re.S)))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links |= {url for name, url in attributes if name.endswith(("href", "src"))}

    def handle_data(self, data):
        self.text += data


def create_table(db):
    n = range(300)
    columns = {
        "id": n,
        "x": [i * 37 % 101 for i in n],
        UNSAFE_TEXT: [i % 7 for i in n],
        "body": [f"{'hot' if i % 3 else 'cold'} word{i}" for i in n],
        "label": [UNSAFE_TEXT if i % 3 else "plain" for i in n],
        "y": [i * 37 % 101 + i % 5 / 2 for i in n],
        "basket": [i // 2 for i in n],
        "item": [f"{UNSAFE_TEXT}{i % 6}" for i in n],
    }
    load_columns(db, **columns)


FEATURE_OPTIONS = {"features": ["x", UNSAFE_TEXT]}


@pytest.mark.parametrize(
    ("algorithm", "titles"),
    [
        (
            sqlml.NaiveBayes(text="body", target="label"),
            {"Which labels get mixed up", "ROC curve", "The most telling words"},
        ),
        (sqlml.LinearRegression(target="y", **FEATURE_OPTIONS), {"Coefficients", "Residuals"}),
        (
            sqlml.DecisionTree(target="y", max_depth=2, holdout=0, **FEATURE_OPTIONS),
            {"The top of the first tree"},
        ),
        (sqlml.KMeans(max_k=3, restarts=1, **FEATURE_OPTIONS), {"How many clusters"}),
        (sqlml.AssociationRules(basket="basket", item="item"), {"The strongest rules"}),
        (sqlml.Recommender(user="x", item="item", holdout=0), {"The most popular items"}),
        (sqlml.NearestNeighbors(id="id", text="item"), {"The most frequent keywords"}),
        (sqlml.Forecast(time="basket", value="y", by="label", period=1), {"The forecast"}),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_report_is_self_contained_and_includes_figures_with_queries(db, algorithm, titles):
    create_table(db)
    page = ReportParser(db.train("m", algorithm, "t").report().html)
    assert titles <= set(page.titles)
    assert len(page.queries) == len(page.titles)
    assert all(db.sql(query) for query in page.queries)
    assert "svg" in page.tags and "script" not in page.tags
    assert all(link.startswith("#") for link in page.links)
    assert ("alert" if algorithm.name == "nearest-neighbors" else UNSAFE_TEXT) in page.text


@pytest.mark.parametrize("engine", ["duckdb"])
def test_report_command_overwrites_only_reports(run, connect, address, installed):
    with connect(address) as db:
        create_table(db)
        for _ in range(2):
            db.train("m", sqlml.LinearRegression(target="y", **FEATURE_OPTIONS), "t")
        db.sql("DROP TABLE t")
    assert "The residual plot is omitted" in run("report", "m").stderr
    run("report", "m", "--version", "1")
    assert "version 1" in Path("m.html").read_text(encoding="utf-8")
    assert "The score across versions" in Path("m.html").read_text(encoding="utf-8")
    Path("notes.html").write_text("mine")
    assert "is not a report" in run("report", "m", "-o", "notes.html", status=1).stderr
    assert Path("notes.html").read_text() == "mine"


def test_notebook_html_escapes_table_values(new_duckdb):
    create_table(db := new_duckdb())
    model = db.train("m", sqlml.NaiveBayes(text="body", target="label"), "t")
    for displayed in (model, model.rank("hot"), model.evaluate("t")):
        page = ReportParser(displayed._repr_html_())
        assert UNSAFE_TEXT in page.text and "table" in page.tags and "script" not in page.tags
    assert "240 more rows" in db.sql("SELECT * FROM t")._repr_html_()
    assert ReportParser(model.report()._repr_html_()).tags == {"iframe"}
