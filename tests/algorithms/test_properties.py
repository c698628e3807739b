"""Property-based tests of tokenization and prediction on arbitrary texts and labels."""

import re
import unicodedata

from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.helpers import load_rows, train_bayes

_CHARACTERS = st.characters(exclude_categories=["Cs", "Cn", "Co"], exclude_characters="\0")
_WORDS = st.sampled_from(["win", "Wins", "lunch", "lunches", "the", "É", "e\u0301", "people", "ß"])
TEXTS = st.lists(_WORDS | st.text(_CHARACTERS, max_size=6), max_size=8).map(" ".join)
LABELS = st.text(_CHARACTERS, max_size=4).map("x{}".format)


def tokenize_in_python(text):
    lowered = "".join(letter.lower()[0] for letter in unicodedata.normalize("NFC", text))
    is_word = re.compile("L.|N.|Mn|Mc").fullmatch
    return "".join(
        letter
        if is_word(unicodedata.category(letter))
        and not unicodedata.name(letter, "").startswith("VARIATION SELECTOR")
        else " "
        for letter in lowered.replace("ς", "σ")
    ).split()


@settings(max_examples=15)
@given(st.lists(TEXTS | st.text(_CHARACTERS), min_size=10, max_size=40))
def test_engine_tokenizer_matches_python_reference(db, texts):
    db.migrate()
    load_rows(db, "texts", list(enumerate(texts)), ["id", "body"])
    plain = db.sql("SELECT sqlml._plain_text(body) FROM texts ORDER BY id")
    assert [text.split() for (text,) in plain] == list(map(tokenize_in_python, texts))


@settings(max_examples=12)
@given(
    rows=st.lists(st.tuples(TEXTS, LABELS), max_size=12),
    texts=st.lists(TEXTS, min_size=1, max_size=4),
    variant=st.sampled_from(["multinomial", "bernoulli", "complement", "word-sum"]),
    ngrams=st.sampled_from([1, 2]),
)
def test_predictions_are_equal_across_interfaces_and_engines(
    new_duckdb, pg, rows, texts, variant, ngrams
):
    answers = []
    for db in (new_duckdb(), pg):
        model = train_bayes(
            db, [*rows, ("win", "a"), ("lunch", "b")], variant=variant, ngrams=ngrams
        )
        load_rows(db, "inbox", list(enumerate(texts)), ["id", "body"])
        ranks = [model.rank(text).rows for text in texts]
        best = [(rank[0][0], approx(rank[0][1], abs=1e-12)) for rank in ranks]
        assert [sum(p for _, p in rank) for rank in ranks] == approx([1] * len(texts))
        assert model.predict_table("inbox", keep=[]).rows == best
        by_row = "SELECT prediction, probability FROM inbox, sqlml.m_score(body) ORDER BY id"
        assert db.sql(by_row).rows == best
        answers.append(ranks)
    assert answers[0] == [
        [(label, approx(p, abs=1e-10)) for label, p in rank] for rank in answers[1]
    ]
