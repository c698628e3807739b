"""Tests of the evaluation and validation of business rule conditions."""

import re
import sqlite3
from contextlib import suppress
from datetime import date
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sqlml
from sqlml.core.columns import DOUBLE, Column
from sqlml.core.signature import Signature
from sqlml.engines.duckdb.dialect import DUCKDB
from sqlml.engines.postgresql.dialect import POSTGRES
from sqlml.registry.definitions import Definition
from sqlml.serving.business_rules import query
from sqlml.serving.business_rules.conditions import compile_condition
from sqlml.serving.business_rules.context import RuleContext
from sqlml.serving.business_rules.rules import read_rules
from tests.helpers import build_bayes, load_columns, train_bayes

INPUTS = {"body": "TEXT", "x": DOUBLE, "y": DOUBLE, "day": "DATE", "known_words": "BOOLEAN"}
SIGNATURE = Signature(tuple(Column(*each) for each in INPUTS.items()), "TEXT")
DEFINITION = Definition("m", build_bayes(), "docs", None, SIGNATURE)


def validate_rules(rules):
    query.validate_rules(DUCKDB, DEFINITION, read_rules(rules), ["ham", "spam"])


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("probabilty < 0.6", 'no column "probabilty". Did you mean "probability"'),
        ('prediction = "spam"', "single quotes"),
        ("prediction = 'spma'", 'no label "spma". Did you mean "spam"'),
        ("'Ham' <> (prediction)", 'no label "Ham"'),
        ("prediction NOT IN ('ham', 'eggs')", 'no label "eggs"'),
        ("probability_of('eggs') > 0.1", 'no label "eggs"'),
        ("probability_of(body) > 0.1", "takes a constant label"),
        ("probability < 60", "from 0 to 1"),
        ("probability < 'high'", "probability is a number, but 'high' is text"),
        ("body + 1 > 2", "+ takes a number, but body is text"),
        ("x > 1 AND y", "AND takes true or false, but y is a number"),
        ("x LIKE 'a%'", "LIKE takes text"),
        ("day > '31/03/2026'", "not a date"),
        ("CASE WHEN x > 1 THEN true END", "cannot use CASE"),
        ("x = NULL", "IS NULL"),
        ("known_words", "input.known_words or score.known_words"),
        ("docs.body = 'a'", "Only input or score"),
        ("probability * 2", "not one boolean expression: probability * 2 is a number"),
        ("x > 1, y > 1", "not one boolean expression: after x > 1 there"),
        ("x > 1) OR (y > 1", "not one boolean expression"),
        ("0 < x < 1", "not one boolean expression"),
        ("x >", "there is nothing"),
        ("body = 'it", "never closed"),
        ("x > 1; DROP TABLE docs", "second statement"),
        ("body IN (SELECT body FROM docs)", "cannot hold a query"),
        ("x > 1 --2", "comment"),
        ("random() < 0.5", 'cannot call the function "random"'),
        ("abs(x, y) > 1", "one argument"),
        ("mentions(x, 'a')", "x is not one"),
        ("mentions(body)", "single quotes"),
        ("mentions('?!')", "has none"),
        ("mentions('a*b')", "start or the end"),
        ("mentions('C++')", "Use LIKE"),
        ("mentions('$5')", "Use LIKE"),
        ("mentions('learn .NET')", "Use LIKE"),
        ("x < 1e999", "too large"),
        pytest.param("(" * 999 + "x > 1" + ")" * 999, "nests more than", id="deep"),
        pytest.param("x" + " + x" * 999 + " > 1", "nests more than", id="long"),
        (" ", "is empty"),
        ("body = '\0'", "cannot store"),
    ],
)
def test_invalid_condition_error_names_rule_and_cause(condition, cause):
    rules = [{"when": "x > 0", "then": "a"}, {"name": "odd", "when": condition, "then": "b"}]
    with pytest.raises(sqlml.Error, match=rf'^Rule 2 \("odd"\): .*{re.escape(cause)}'):
        validate_rules([*rules, {"then": "c"}])


FIRST_RULE, FALLBACK_RULE = {"name": "a", "when": "x > 0", "then": "a"}, {"then": "z"}


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ([], "no fallback"),
        ([FIRST_RULE], 'Rule 1 ("a") is the last, and there is no fallback'),
        ([FALLBACK_RULE, FIRST_RULE], 'Rule 2 ("a") is unreachable: it comes after the fallback'),
        ([{"when": "TRUE", "then": "a"}, FALLBACK_RULE], "after the fallback"),
        ([FIRST_RULE, FIRST_RULE | {"name": "b"}, FALLBACK_RULE], "rule 1 has the same condition"),
        ([FIRST_RULE, FALLBACK_RULE | {"name": "a"}], "same name as rule 1"),
        ([{"wen": "x > 0", "then": "a"}], 'Rule 1 has the unknown key "wen". Did you mean "when"'),
        ([{"when": "x > 0"}, FALLBACK_RULE], "Rule 1 has no outcome"),
        ([{"then": 3}], "must be text"),
        ([{"then": "{predicton}"}], "Did you mean {prediction}"),
        ([("x > 0", "a")], "must be a dictionary"),
        (FALLBACK_RULE, "must be a list"),
        ([FIRST_RULE] * 501, "can have 500 rules"),
        ("absent.toml", "Cannot read absent.toml"),
        ("rules.yaml", ".toml or .json"),
        ("broken.json", "Cannot read the rules in broken.json"),
        ("other.toml", "only a list named rules"),
    ],
)
def test_invalid_rule_list_is_rejected(rules, cause):
    Path("broken.json").write_text("[{")
    Path("other.toml").write_text('[[rule]]\nthen = "a"')
    with pytest.raises(sqlml.Error, match=re.escape(cause)):
        validate_rules(rules)


@given(st.lists(st.sampled_from([*"x1'\"(),.-*=", "day", "body", "''", "NOT", "IN", "IS", "abs"])))
def test_arbitrary_tokens_compile_or_raise_usage_error(words):
    with suppress(sqlml.core.errors.UsageError):
        assert compile_condition(" ".join(words), build_context(DUCKDB))


def build_context(dialect):
    return RuleContext(dialect, SIGNATURE.arguments, query.find_score_function(DEFINITION))


def build_text_strategy(pattern, *parts):
    return st.tuples(*parts).map(lambda values: pattern.format(*values))


NUMBERS = st.recursive(
    st.sampled_from(["x", "y", "0.0", "2.0", "-1.5"]),
    lambda inner: (
        build_text_strategy("{} {} {}", inner, st.sampled_from("+-*/"), inner)
        | build_text_strategy("{}({})", st.sampled_from(["", "- ", "abs"]), inner)
        | build_text_strategy("coalesce({}, {})", inner, inner)
    ),
    max_leaves=4,
)
NOT = st.sampled_from(["", "NOT"])
CONDITIONS = st.recursive(
    build_text_strategy("{} {} {}", NUMBERS, st.sampled_from(["=", "!=", "<", ">="]), NUMBERS)
    | build_text_strategy("{} {} BETWEEN {} AND {}", NUMBERS, NOT, NUMBERS, NUMBERS)
    | build_text_strategy("{} {} IN ({}, {})", NUMBERS, NOT, NUMBERS, NUMBERS)
    | build_text_strategy("{} IS {} NULL", NUMBERS, NOT),
    lambda inner: (
        build_text_strategy("{} {} {} {}", NOT, inner, st.sampled_from(["and", "OR"]), inner)
        | build_text_strategy("({}) IS {} TRUE", inner, NOT)
    ),
    max_leaves=4,
)


def test_conditions_match_sqlite_semantics(db, engine):
    """SQLite is the reference because it also returns NULL for a division by zero."""
    rows = [(n, *xy) for n, xy in enumerate(product([None, -1.5, 0.0, 2.0], repeat=2))]
    load_columns(
        db, **dict(zip(["id", "input_2", "input_3"], zip(*rows, strict=True), strict=True))
    )
    reference = sqlite3.connect(":memory:")
    reference.execute("CREATE TABLE t (id, x, y)")
    reference.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)

    @settings(max_examples=60)
    @given(CONDITIONS)
    def assert_matches_sqlite(condition):
        sql = compile_condition(
            condition, build_context(DUCKDB if engine == "duckdb" else POSTGRES)
        )
        expected = reference.execute(f"SELECT {condition} FROM t ORDER BY id").fetchall()
        assert db.sql(f"SELECT {sql} FROM t ORDER BY id").rows == expected

    assert_matches_sqlite()
    reference.close()


def test_text_conditions_match_expected_inputs(db):
    matching_texts = {
        "mentions('fire')": ["Fire!", "on\nFIRE.", "the fire's out", "fire—é"],
        "mentions(body, 'smoke alarm', 'Brûlé')": ["smoke  -  alarm", "BRU\u0302LÉ", "a brûlé"],
        "mentions('burn*', '*火*')": ["burn", "it's burning", "起火了"],
        "mentions('ΟΔΟΣ', 'e-mail')": ["οδος", "E mail"],
        r"body LIKE 'c:\_'": [r"c:\x"],
        "body ILIKE 'É%' OR lower(trim(body)) = 'ö'": ["école", " Ö "],
        "body < 'a' AND length(body) = 2": ["Zé"],
        "probability_of('ham') > 0.7": ["lunch"],
        "body IS NULL AND NOT mentions('x')": [None],
    }
    other_texts = ["firewall", "misfire", "fireé", "smoke, no alarm", "sunburn", "c:_", "aa", ""]
    train_bayes(db)
    rules = [{"when": condition, "then": condition} for condition in matching_texts]
    db.business_rules("m").set(rules, otherwise="none")
    expected = {
        text: when
        for when, texts in (matching_texts | {"none": other_texts}).items()
        for text in texts
    }
    load_columns(db, body=list(expected))
    assert dict(db.sql("SELECT body, outcome FROM t, sqlml.m_decide(body)").rows) == expected


def test_conditions_compare_times_and_intervals(db):
    db.sql(
        "CREATE TABLE t AS SELECT n, TIME '10:00' + n * INTERVAL '1 hour' AS clock, "
        "n * INTERVAL '1 day' AS wait FROM generate_series(1, 4) AS numbers (n)"
    )
    db.train("m", sqlml.LinearRegression(target="n", holdout=0), "t")
    rules = db.business_rules("m")
    late = {"when": "clock > '11:30' AND wait < INTERVAL '3 days 1 hour'", "then": "late"}
    rules.set([late], otherwise="fine")
    decided = db.sql("SELECT outcome FROM t, sqlml.m_decide(clock, wait) ORDER BY n")
    assert [outcome for (outcome,) in decided] == ["fine", "late", "late", "fine"]
    for condition in ("clock > '11:30+01:00'", "wait > '1 day 2 days'"):
        with pytest.raises(sqlml.Error, match=r"Rule 1: .* Write it like"):
            rules.set([late | {"when": condition}], otherwise="fine")


def test_conditions_compare_dates_booleans_and_numeric_labels(db):
    days = [date(2026, 1, day) for day in (1, 2, 20, 21)]
    columns = {"Sent on": days, "vip": [True, False] * 2, "probability": [1.0, 2, 8, 9]}
    load_columns(db, **columns, grade=[1, 1, 2, 2])
    model = sqlml.NaiveBayes(target="grade", features=list(columns), holdout=0)
    db.train("m", model, "t")
    rules = db.business_rules("m")
    conditions = [
        """vip AND "sent on" < '2026-01-02'""",
        """"Sent on" BETWEEN DATE '2026-01-21' AND '2026-01-21T12:00'""",
        "prediction = 2.0 AND probability_of(1) < 0.5 AND score.probability > 0.5",
        "greatest(input.probability, floor(2.5)) = least(ceil(98.5), 100)",
    ]
    rules.set([{"when": when, "then": "x"} for when in conditions], otherwise="{prediction}")
    decided = db.sql(
        'SELECT d.rule FROM t, sqlml.m_decide("Sent on", vip, t.probability) d ORDER BY "Sent on"'
    )
    assert [rule for (rule,) in decided] == ["rule 1", "otherwise", "rule 3", "rule 2"]
    assert rules.decide(days[1], None, None)[0][0] == "1"
    with pytest.raises(sqlml.Error, match='no label "3"'):
        rules.set([{"when": "prediction = 3", "then": "x"}], otherwise="y")
