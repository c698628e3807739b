"""Tests of naive Bayes on small inputs whose expected results are computed manually."""

import math
import unicodedata

import pytest
from pytest import approx

from tests.helpers import (
    SPAM_CORPUS,
    build_bayes,
    fetch_scalar,
    get_probabilities,
    get_stems,
    load_rows,
    quote_literal,
    train_bayes,
)

SQL_INJECTION_STRINGS = [
    "it's",
    'say "hi"',
    "100%",
    "%s",
    ":x",
    "$$",
    "$sql$",
    "a\\",
    "{{ x }}",
    ";--",
    "#",
    "a\n b",
]


def test_batch_prediction_includes_rows_with_unknown_or_missing_words(db):
    model = train_bayes(db)
    texts = ["win zebra", "zebra", "", None]
    assert [get_probabilities(model, text)["spam"] for text in texts] == approx(
        [0.75, 0.5, 0.5, 0.5]
    )
    load_rows(db, "inbox", [(text,) for text in texts], ["body"])
    assert model.predict_table("inbox").rows == [
        ("win zebra", "spam", approx(0.75)),
        *((text, "ham", 0.5) for text in texts[1:]),
    ]
    assert len(db.sql("SELECT * FROM inbox, sqlml.m_score(body)")) == 4


def test_long_text_does_not_underflow(db):
    model = train_bayes(db)
    text = "win " * 2000
    assert model.rank(text).rows == [("spam", 1), ("ham", approx(0, abs=1e-300))]
    load_rows(db, "inbox", [(text, "ham")])
    assert model.predict_table("inbox", keep=[]).rows == [("spam", 1)]
    assert math.isfinite(model.evaluate("inbox").metrics["log_loss"])


def test_unseen_inflection_matches_known_stem(db):
    train_bayes(db)
    rank = "SELECT * FROM sqlml.m_rank('{}')"
    assert db.sql(rank.format("lunches")).rows == db.sql(rank.format("lunch")).rows
    assert db.sql(rank.format("lunches"))[0] == ("ham", approx(0.75))


@pytest.mark.parametrize("variant", ["multinomial", "bernoulli", "complement", "word-sum"])
@pytest.mark.parametrize("rows", [SPAM_CORPUS, SPAM_CORPUS[::-1]])
def test_tie_resolves_to_first_label(db, rows, variant):
    model = train_bayes(db, rows, variant=variant)
    texts = ["cash", "win cash lunch", "lunch lunch cash win cash win"]
    load_rows(db, "inbox", [(text,) for text in texts], ["body"])
    assert [model.predict(text) for text in texts] == ["ham"] * 3
    assert model.predict_table("inbox", keep=[]).rows == [("ham", 0.5)] * 3


def test_tokenizer_normalizes_composition_and_case(db):
    forms = ["café", unicodedata.normalize("NFD", "café"), "CAFÉ", "CAFE\u0301"]
    model = train_bayes(db, [(" ".join(forms), "food"), ("cafe", "plain")], stem=False)
    assert get_stems(db) == {"café", "cafe"}
    assert [model.predict(form) for form in forms] == ["food"] * 4


def test_text_is_not_executed_as_sql(db, engine):
    model = train_bayes(
        db, [(f"word{n} {label}", label) for n, label in enumerate(SQL_INJECTION_STRINGS)]
    )
    if engine == "postgresql":
        db.sql("CALL sqlml.retrain('m')")
    assert {label for (label,) in db.sql("SELECT label FROM sqlml.class_priors")} == set(
        SQL_INJECTION_STRINGS
    )
    for number, label in enumerate(SQL_INJECTION_STRINGS):
        text = f"{label} word{number} word{number}"
        assert model.predict(text) == label
        assert fetch_scalar(db, f"SELECT sqlml.m_predict({quote_literal(text)})") == label
    assert [row[1] for row in model.predict_table("docs")] == SQL_INJECTION_STRINGS


@pytest.mark.parametrize(
    "name",
    [
        # The final backslash would escape a closing quote.
        pytest.param("".join(SQL_INJECTION_STRINGS) + "\\", id="concatenated"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in SQL_INJECTION_STRINGS),
    ],
)
def test_names_and_options_are_not_executed_as_sql(db, engine, name):
    table = '"' + f"t{name}".replace('"', '""') + '"'
    load_rows(
        db,
        table,
        [(text, label, text) for text, label in SPAM_CORPUS],
        [name, f"y{name}", f"k{name}"],
    )
    options = build_bayes(
        text=name, target=f"y{name}", key=f"k{name}", holdout=0.1, stop_words=[name, "x"]
    )
    for source in (table, f"SELECT *, {quote_literal(name)} AS extra FROM {table}"):
        model = db.train("m", options, source)
        if engine == "postgresql":
            db.sql("CALL sqlml.retrain('m')")
        assert model.predict(**{name: "win"}) == "spam"
        assert model.evaluate(source).metrics["accuracy"] == 1
        assert model.predict_table(source, keep=[name]).columns[0] == name


@pytest.mark.parametrize("column", ["word", "label", "text", "probability", "row_id", "place"])
def test_stored_function_does_not_capture_caller_column_names(db, column):
    load_rows(db, "docs", SPAM_CORPUS, [column, "kind"])
    model = db.train("m", build_bayes(text=column, target="kind"), "docs")
    for alias in ("lexicon", "words", "labels", "documents", "known"):
        for argument in (column, f"{alias}.{column}"):
            query = f"SELECT kind, sqlml.m_predict({argument}) FROM docs AS {alias} ORDER BY kind"
            assert db.sql(query).rows == [("ham", "ham"), ("spam", "spam")]
    assert fetch_scalar(db, f"SELECT sqlml.m_predict({column} := 'win')") == "spam"
    assert model.explain("win")[0][0] == "win"
    assert model.rank("win")[0] == ("spam", approx(0.75))


def test_word_probabilities_follow_bayes_rule(db):
    train_bayes(db, [*SPAM_CORPUS, ("wins", "spam")])
    rows = db.sql(
        "SELECT word, label, occurrences, p_word_given_label, p_word, p_label_given_word "
        "FROM sqlml.word_probabilities WHERE model = 'm' AND stem = 'win' ORDER BY label"
    )
    p_word = 1 / 3 * 1 / 6 + 2 / 3 * 4 / 7
    assert rows[0] == ("win", "ham", 0, approx(1 / 6), approx(p_word), approx(1 / 18 / p_word))
    assert rows[1] == ("win", "spam", 3, approx(4 / 7), approx(p_word), approx(8 / 21 / p_word))
    priors = db.sql("SELECT label, row_count, probability FROM sqlml.class_priors ORDER BY label")
    assert priors.rows == [("ham", 1, approx(1 / 3)), ("spam", 2, approx(2 / 3))]


def test_word_sum_averages_label_probabilities_of_words(db):
    rows = [
        ("hinge hinge broke", "door"),
        ("hinge", "door"),
        ("hinge lid", "box"),
        ("wheel", "cart"),
    ]
    model = train_bayes(db, rows, variant="word-sum")
    shares = db.sql(
        "SELECT label, occurrences, p_label_given_word FROM sqlml.word_probabilities "
        "WHERE word = 'hinge' ORDER BY label"
    )
    assert shares.rows == [("box", 1, approx(1 / 3)), ("cart", 0, 0), ("door", 2, approx(2 / 3))]
    expected = {"box": (1 / 3 + 1) / 2, "door": (2 / 3 + 0) / 2, "cart": 0}
    assert get_probabilities(model, "lid hinge hinges zebra") == approx(expected)
    assert get_probabilities(model, "zebra") == approx({"door": 0.5, "box": 0.25, "cart": 0.25})


def test_score_and_explain_return_expected_values(db):
    model = train_bayes(db)
    text = "Winning wins, the lunch; cash zebra"
    assert model.score(text).to_dicts() == [
        {"prediction": "spam", "probability": approx(0.75), "version": 1, "known_words": 4}
    ]
    assert model.explain(text).rows == [
        ("winning", "win", 2, "spam", "ham", approx(2 * math.log(3))),
        ("cash", "cash", 1, "spam", "ham", 0),
        ("lunch", "lunch", 1, "spam", "ham", approx(-math.log(3))),
    ]
    assert model.explain("zebra").rows == []


def test_blank_texts_and_missing_labels_are_skipped_and_counted(db):
    unusable = [("", "spam"), (" \t\n\u00a0", "ham"), (None, "eggs"), ("win", None), ("win", " ")]
    model = train_bayes(db, [*SPAM_CORPUS, *unusable])
    assert db.sql("SELECT rows_used, rows_skipped FROM sqlml.models").rows == [(2, 5)]
    assert get_probabilities(model, "win") == approx({"spam": 0.75, "ham": 0.25})
    assert model.evaluate("docs").metrics["rows_skipped"] == 5
