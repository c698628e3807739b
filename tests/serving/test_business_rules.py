"""Tests of setting and versioning business rules, and of their behavior on model changes."""

import json
from pathlib import Path

import pytest

import sqlml
from tests.helpers import (
    build_bayes,
    fetch_scalar,
    list_tables,
    load_columns,
    load_rows,
    quote_literal,
    train_bayes,
    train_regression,
)
from tests.postgres_roles import app, assert_denied, superuser  # noqa: F401
from tests.serving.test_access import list_accessible_objects

ROUTING_RULES = [
    {"name": "safety", "when": "mentions('fire')", "then": "safety team"},
    {"name": "unsure", "when": "probability < 0.6", "then": "a person"},
    {"then": "{prediction}"},
]
SWAPPED_CORPUS = [("win win cash", "ham"), ("lunch lunch cash", "spam")]


def train_with_rules(db, rules=ROUTING_RULES):
    train_bayes(db)
    business_rules = db.business_rules("m")
    business_rules.set(rules)
    return business_rules


def get_outcome(db, text="win"):
    return fetch_scalar(db, f"SELECT outcome FROM sqlml.m_decide({quote_literal(text)})")


def test_decide_returns_first_matching_rule(db):
    rules = train_with_rules(db)
    assert rules.decide("win").to_dicts() == [
        {"outcome": "spam", "rule": "otherwise"}
        | db.model("m").score("win").to_dicts()[0]
        | {"rules_version": 1}
    ]
    expected = {
        "FIRE! cash": ("safety team", "safety"),
        "win a firewall": ("spam", "otherwise"),
        "lunch": ("ham", "otherwise"),
        "cash": ("a person", "unsure"),
        None: ("a person", "unsure"),
    }
    # The function's internal columns must not shadow a caller's columns of the same name.
    for column in ("body", "label", "prediction", "input_1", "words_1", "fired"):
        load_columns(db, **{column: list(expected)})
        decided = db.sql(
            f"SELECT t.{column}, d.outcome, d.rule FROM t, sqlml.m_decide(t.{column}) d"
        )
        assert {text: tuple(rest) for text, *rest in decided} == expected
    assert fetch_scalar(db, "SELECT outcome FROM sqlml.m_decide(body := 'win')") == "spam"
    assert db.sql(
        "SELECT place, rule, condition, outcome FROM sqlml.business_rules ORDER BY 1"
    ).rows == [
        (1, "safety", "mentions('fire')", "safety team"),
        (2, "unsure", "probability < 0.6", "a person"),
        (3, "otherwise", None, "{prediction}"),
    ]


def test_rule_names_and_outcomes_are_escaped(db):
    texts = [
        "'); DROP TABLE docs; --",
        "a\\'b\n    $sql$ $$ $1 %s {{ 1 }} :x",
        '{"to": "é"}',
        "body",
    ]
    rules = train_with_rules(
        db,
        [{"name": text, "when": f"body = {quote_literal(text)}", "then": text} for text in texts]
        + [{"then": "it's \\1 {prediction}"}],
    )
    db.sql(db.emit("m"))
    assert [rules.decide(text)[0][:2] for text in texts] == [(text, text) for text in texts]
    assert get_outcome(db) == "it's \\1 spam"
    assert db.has_table("docs")


def test_rules_apply_to_regression_and_clustering_models(db):
    load_columns(db, x=[1, 2, 3, 4], outcome=["a", "b", "b", "a"], y=[10, 20, 30, 40.5])
    train_regression(db)
    db.train("tree", sqlml.DecisionTree(target="y", features="x", holdout=0, min_leaf=1), "t")
    db.train("k", sqlml.KMeans(features="x", k=2, restarts=1), "t")
    rules = db.business_rules("m")
    rules.set([{"when": "upper > 100 AND outcome = 'a'", "then": "dear"}], otherwise="cheap")
    assert rules.decide(x=20, outcome="a")[0][:2] == ("dear", "rule 1")
    assert rules.decide(x=20, outcome=None)[0][:2] == ("cheap", "otherwise")
    assert rules.decide(2, "a")[0][2:-1] == db.model("m").score(2, "a")[0]
    for function in ("score", "decide"):
        results = db.sql(f"SELECT d.* FROM t, sqlml.m_{function}(x, t.outcome) AS d ORDER BY x")
        predictions = [row["prediction"] for row in results.to_dicts()]
        assert predictions == pytest.approx([10, 19.9, 30.1, 40.5], abs=0.05)
    with pytest.raises(sqlml.Error, match=r'Rule 1: There is no column "probability"'):
        rules.set([{"when": "probability < 0.5", "then": "x"}], otherwise="y")
    tree = db.business_rules("tree")
    tree.set([{"when": "prediction / x > 10", "then": "over"}], otherwise="pay {prediction}")
    assert [tree.decide(x)[0][0] for x in (1, 4, 0)] == ["pay 10", "over", "pay 10"]
    clusters = db.business_rules("k")
    clusters.set([{"when": "distance > 5", "then": "odd"}], otherwise="{prediction}")
    assert [clusters.decide(x)[0][0] for x in (1, 99)] == [str(db.model("k").predict(1)), "odd"]


def test_rule_versions_are_stored_and_restorable(db):
    rules = train_with_rules(db)
    assert rules.set(rules.rules().to_dicts()) == 1
    assert rules.set([{"when": "prediction = 'spam'", "then": "bin"}], otherwise="inbox") == 2
    with pytest.raises(sqlml.Error, match="no label"):
        rules.set([{"when": "prediction = 'eggs'", "then": "bin"}], otherwise="inbox")
    assert (get_outcome(db), rules.version) == ("bin", 2)
    assert [name for name, *_ in rules.rules(1)] == ["safety", "unsure", "otherwise"]
    assert rules.restore(1) == 1
    assert get_outcome(db) == "spam"
    assert [(row[0], row[1], row[3]) for row in rules.versions()] == [(1, True, 3), (2, False, 2)]
    with pytest.raises(sqlml.Error, match="no version 7"):
        rules.restore(7)

    db.sql("CREATE VIEW inbox AS SELECT outcome FROM docs, sqlml.m_decide(body)")
    assert rules.set([], otherwise="all") == 3
    assert db.sql("SELECT * FROM inbox").rows == [("all",), ("all",)]
    for removal in (rules.remove, lambda: db.drop("m"), db.uninstall):
        with pytest.raises(sqlml.Error, match=r"used by: view .*inbox"):
            removal()
    db.sql("DROP VIEW inbox")
    rules.remove()
    assert db.model("m").predict("win") == "spam"
    assert not db.sql("SELECT * FROM sqlml.business_rules")
    with pytest.raises(sqlml.Error, match="restore m 3"):
        rules.decide("win")
    rules.restore(2)
    assert get_outcome(db) == "bin"

    db.drop("m")
    train_bayes(db)
    with pytest.raises(sqlml.Error, match="has no business rules"):
        rules.decide("win")
    assert rules.set(ROUTING_RULES) == 1
    db.uninstall()
    assert "sqlml" not in dict(list_tables(db))
    assert not db.sql("SELECT 1 FROM information_schema.schemata WHERE schema_name = 'sqlml'")


def test_rules_apply_to_live_model_version(db_and_retrain):
    db, retrain = db_and_retrain
    rules = train_with_rules(db)
    load_rows(db, "docs", SWAPPED_CORPUS)
    assert retrain()[0] == "succeeded"
    assert [rules.decide("win").to_dicts()[0][key] for key in ("outcome", "version")] == ["ham", 2]
    db.rollback("m")
    assert get_outcome(db) == "spam"


def test_replace_preserves_compatible_rules_and_rejects_incompatible_model(db, caplog):
    rules = train_with_rules(
        db,
        [
            {"when": "mentions(body, 'win') AND prediction = 'spam'", "then": "bin"},
            {"then": "keep"},
        ],
    )
    load_rows(
        db, "mail", [("a", "win", "spam"), ("b", "lunch", "ham")], ("subject", "body", "label")
    )
    with pytest.raises(sqlml.Error, match=r'would not fit.* Rule 1: There is no column "body"'):
        db.train("m", build_bayes(text="subject"), "mail", replace=True)
    assert get_outcome(db) == "bin"
    db.train("m", build_bayes(text=["subject", "body"]), "mail", replace=True)
    rules = db.business_rules("m")
    assert [rules.decide(*each)[0][0] for each in (("a", "win"), ("win", "a"))] == ["bin", "keep"]
    db.rollback("m", replace=True)
    assert get_outcome(db) == "bin"
    assert "business rules" not in caplog.text
    train_bayes(db, [("win", "junk"), ("lunch", "ham")])
    assert 'Review the business rules of "m". Rule 1: The model has no label "spam"' in caplog.text
    assert get_outcome(db) == "keep"


def test_copy_includes_live_rules(db, engine, new_duckdb, request):
    other = request.getfixturevalue("pg") if engine == "duckdb" else new_duckdb()
    rules = train_with_rules(db, [{"then": "first"}])
    rules.set(ROUTING_RULES)
    for _ in range(2):
        db.copy("m", other)
        assert (get_outcome(other, "fire"), other.business_rules("m").version) == ("safety team", 1)
    other.business_rules("m").set([], otherwise="theirs")
    rules.remove()
    db.copy("m", other)
    assert get_outcome(other) == "theirs"


def test_emitted_script_recreates_decide_function(db, engine):
    train_with_rules(db)
    script = db.emit("m")
    assert "safety team" in script
    db.sql(f"DROP {'MACRO TABLE' if engine == 'duckdb' else 'FUNCTION'} sqlml.m_decide")
    db.sql(script)
    assert get_outcome(db, "fire") == "safety team"


def test_cli_manages_and_applies_rules(run, address, installed):
    with sqlml.connect(address) as db:
        train_bayes(db)

    def run_rules_command(*arguments, **options):
        return run("business-rules", *arguments, **options)

    def run_decide_command(text):
        output = run_rules_command("decide", "m", text, "--format", "json").stdout
        return json.loads(output)[0]["outcome"]

    assert "no business rules" in run_rules_command("show", "m", status=1).stderr
    assert "--rule or with --file" in run_rules_command("set", "m", status=2).stderr
    fire = ("--rule", "safety", "mentions('fire')", "safety team")
    assert "no fallback" in run_rules_command("set", "m", *fire, status=2).stderr
    output = run_rules_command("set", "m", *fire, "--otherwise", "{prediction}").stdout
    assert "sqlml.m_decide" in output
    Path("first.json").write_text(run_rules_command("show", "m", "--format", "json").stdout)
    Path("r.toml").write_text(
        '[[rules]]\nwhen = "length(body) > 3"\nthen = "é"\n[[rules]]\nthen = "short"',
        encoding="utf-8",
    )
    run_rules_command("set", "m", "--file", "r.toml")
    assert (run_decide_command("fire"), run_decide_command("body=win")) == ("é", "short")
    run_rules_command("set", "m", "--file", "first.json")
    assert run_decide_command("fire") == "safety team"
    assert "length(body)" in run_rules_command("show", "m", "--version", "2").stdout
    run_rules_command("remove", "m")
    run_rules_command("restore", "m", "2")
    versions = json.loads(run_rules_command("versions", "m", "--format", "json").stdout)
    assert [each["is_live"] for each in versions] == [False, True, False]


def test_granted_role_calls_decide_but_cannot_read_rules(pg, app, superuser):  # noqa: F811
    train_bayes(pg)
    train_bayes(pg, name="other")
    pg.business_rules("other").set(ROUTING_RULES)
    assert list_accessible_objects(app) == set()
    pg.grant(app.role, "m")
    before = list_accessible_objects(app)
    superuser.business_rules("m").set(ROUTING_RULES)
    assert list_accessible_objects(app) - before == {"m_decide", "_m__decide"}
    assert get_outcome(app, "Fire, é!") == "safety team"
    assert_denied(
        app,
        "SELECT * FROM sqlml.other_decide('win')",
        "SELECT * FROM sqlml.business_rules",
        "UPDATE sqlml._models SET rules_query = 'SELECT 1'",
    )
    definitions = app.sql(
        "SELECT pg_get_functiondef(oid), pg_get_userbyid(proowner) FROM pg_proc "
        "WHERE proname IN ('m_decide', '_m__decide')"
    )
    assert not any("safety" in text or "0.6" in text for text, _ in definitions)
    assert [owner for _, owner in definitions] == [fetch_scalar(pg, "SELECT current_user")] * 2
    pg.grant(app.role, "m", inspect=True)
    assert set(app.sql("SELECT model FROM sqlml.business_rules_history")) == {("m",)}
    pg.revoke(app.role)
    assert list_accessible_objects(app) == set()


def test_repeatable_read_snapshot_isolates_rules_and_model_version(pg, postgres_url, connect):
    rules, reader = train_with_rules(pg), connect(postgres_url)
    reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    assert get_outcome(reader) == "spam"
    rules.set([], otherwise="new {prediction}")
    train_bayes(pg, SWAPPED_CORPUS)
    assert get_outcome(reader) == "spam"
    reader.sql("COMMIT")
    assert get_outcome(reader) == "new ham"


def test_probability_product_does_not_underflow(db):
    squared = "probability_of('ham') * probability_of('ham') > 0.25"
    train_with_rules(db, [{"when": squared, "then": "keep"}, {"then": "bin"}])
    assert [get_outcome(db, text) for text in ("lunch", "win " * 500)] == ["keep", "bin"]
