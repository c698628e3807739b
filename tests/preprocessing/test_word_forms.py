"""Tests of Unicode folding in the tokenizer, and of each model version's stored tokenizer."""

import json
import unicodedata
from random import Random

import pytest
import regex

import sqlml
from sqlml.core.text import folding
from tests.helpers import build_bayes, fetch_scalar, get_stems, load_rows, train_bayes

WORD_FORMS = {
    "refund": [
        *(f"re{char}fund" for char in "\u00ad\u200b\u200c\u200d\u200e\u2060\ufe0f\ufeff\U000e0041"),
        *("ｒｅｆｕｎｄ", "ＲＥＦＵＮＤ", "𝐫𝐞𝐟𝐮𝐧𝐝", "𝑹𝑬𝑭𝑼𝑵𝑫", "ⓡⓔⓕⓤⓝⓓ", "refund™", "½refund"),
    ],
    "office": ["oﬃce", "ofﬁce"],
    "straße": ["STRASSE", "STRAẞE", "ſtraſſe"],
    "café": ["cafe\u00ad\u0301", "ＣＡＦＥ\u0301"],
    "μm": ["µm", "ΜM"],
    "kapı": ["KAPI"],
    "istanbul": ["İstanbul", "I\u0307stanbul", "İstanbul".lower()],
    "οδός": ["ΟΔΟΣ", "ΟΔΌΣ", "οδο\u0301ς"],
    "ǰa": ["J\u030ca"],
    "كتاب": ["كِتَابٌ", "كتـــاب", "ﻛﺘﺎﺏ"],
    "שלום": ["שָׁלוֹם", "\ufb2aלום"],
    "молоко": ["молоко\u0301", "МО\u0300ЛОКО"],
    "ещё": ["еще", "ЕЩЕ\u0308"],
    "میخواهم": ["می\u200cخواهم"],
    "ガス": ["ｶﾞｽ"],
    "สวัสดี": ["สวัสดี\u200bครับ"],
}
DISTINCT_WORDS = "año ano мой мои ѓа га かき かぎ काम कम ไม่ ไม้ سأل سال"
HYPHENATED = "re\u00adfund"


def tokenize_in_database(db, texts):
    load_rows(db, "texts", list(enumerate(texts)), ["id", "body"])
    rows = db.sql("SELECT sqlml._plain_text_2(body) FROM texts ORDER BY id")
    return [text.split() for (text,) in rows]


def list_known_stems(model, text):
    return [row[1] for row in model.explain(text)]


def train_without_tokenizer_option(db, **options):
    """Train model m, and store its definition in the 0.1.0 format, without the tokenizer option."""
    db.train("m", build_bayes(tokenizer=1, **options), "docs")
    stored = json.loads(fetch_scalar(db, "SELECT options FROM sqlml._definitions"))
    del stored["tokenizer"]
    db.sql(f"UPDATE sqlml._definitions SET options = '{json.dumps(stored)}'")


def test_every_unicode_variant_of_word_predicts_same_label(db):
    model = train_bayes(
        db, [("0 0", "0"), *((word, word) for word in WORD_FORMS)], language="other"
    )
    forms = [(form, word) for word, variants in WORD_FORMS.items() for form in variants]
    load_rows(db, "inbox", forms)
    assert [row for row in model.predict_table("inbox") if row[1] != row[2]] == []
    assert db.sql("SELECT body FROM inbox WHERE sqlml.m_predict(body) <> label").rows == []


def test_unicode_variants_in_training_texts_and_stop_words_are_normalized(db):
    rows = [(f"{HYPHENATED}s ｒｅｆｕｎｄ ﬁne", "a"), ("fine lunch", "b")]
    train_bayes(db, rows, stop_words=["ＦＩＮＥ"])
    assert get_stems(db) == {"refund", "lunch"}


def test_tokenizer_preserves_marks_that_distinguish_words(db):
    train_bayes(db, [(DISTINCT_WORDS, "a"), ("don´t", "b")], language="other")
    assert get_stems(db) == {*DISTINCT_WORDS.split(), "don", "t"}


@pytest.mark.parametrize(
    "algorithm", [sqlml.LogisticRegression, sqlml.LinearSVM, sqlml.NearestNeighbors]
)
def test_text_models_normalize_unicode_variants(db, algorithm):
    load_rows(db, "docs", [("refund", "money")] * 6 + [("lunch", "food")] * 9)
    model = db.train("m", algorithm(text="body", target="label", holdout=0), "docs")
    assert model.predict(HYPHENATED) == "money"


def test_letter_folding_matches_nfkc_casefold(db):
    letters = [
        char
        for char in map(chr, range(0x80, 0x20000))
        if char.isalpha() and unicodedata.normalize("NFKD", char).casefold() != char
        if not "가" < char < "힣"
    ]
    references = [unicodedata.normalize("NFKD", char).casefold() for char in letters]
    texts = [" ".join(words) for words in (letters, references)]
    actual, expected = tokenize_in_database(db, texts)
    assert len(letters) > 4000
    assert actual == expected


def test_every_default_ignorable_character_is_deleted(db):
    every_character = "".join(map(chr, range(0xE1000)))
    ignorable = "".join(regex.findall(r"\p{Default_Ignorable_Code_Point}", every_character))
    assert tokenize_in_database(db, [f"re{ignorable}fund"]) == [["refund"]]


def generate_mixed_texts(count):
    random = Random(1)
    alphabets = [
        list(folding.build_replacements()),
        "".join(form for forms in WORD_FORMS.values() for form in forms),
        "aeiEIеЁαΣ \t|'\\$\u0300\u0301\u0307\u0308\u0323\u0341\u0345\u200b\u00ad😀",
    ]
    return [
        "".join(random.choice(random.choice(alphabets)) for _ in range(random.randint(1, 12)))
        for _ in range(count)
    ]


def split_words(folded):
    return regex.findall(r"[\p{L}\p{N}\p{Mn}\p{Mc}]+", folded)


def test_engine_text_folding_matches_python(db):
    texts = generate_mixed_texts(2000)
    assert tokenize_in_database(db, texts) == [split_words(folding.fold_text(t)) for t in texts]


def test_training_vocabulary_equals_folded_tokens(db):
    texts = generate_mixed_texts(500)
    train_bayes(db, [(text, "ab"[len(text) % 2]) for text in texts], language="other")
    assert get_stems(db) == {
        word for text in texts for word in split_words(folding.fold_text(text))
    }


def test_no_replacement_contains_a_replaced_character():
    replacements = folding.build_replacements()
    replaced_text = "".join(replacements.values())
    assert replacements.keys().isdisjoint(replaced_text)
    assert replaced_text.lower() == replaced_text


def test_retraining_and_copy_preserve_stored_tokenizer_version(db_and_retrain, new_duckdb):
    db, retrain = db_and_retrain
    load_rows(db, "docs", [(1, "refund", "a"), (2, "fund lunch", "b")], ["id", "body", "label"])
    train_without_tokenizer_option(db, watermark="id")
    for row_id, incremental in ((3, True), (4, False)):
        db.sql(f"INSERT INTO docs VALUES ({row_id}, '{HYPHENATED}', 'b')")
        assert retrain(incremental)[0] == "succeeded"
        assert sorted(list_known_stems(db.model("m"), HYPHENATED)) == ["fund", "re"]
    target = new_duckdb()
    db.copy("m", target)
    assert sorted(list_known_stems(target.model("m"), HYPHENATED)) == ["fund", "re"]


def test_each_version_predicts_with_its_own_tokenizer(db):
    load_rows(db, "docs", [("refund", "a"), ("fund lunch", "b")])
    train_without_tokenizer_option(db)
    model = db.train("m", build_bayes(), "docs")
    assert list_known_stems(model, HYPHENATED) == ["refund"]
    db.rollback("m")
    assert list_known_stems(model, HYPHENATED) == ["fund"]


def test_stored_definition_with_empty_text_option_is_deserialized():
    stored = {"target": "label", "features": ["x"], "text": []}
    assert sqlml.NaiveBayes.from_stored_values(stored).features == ("x",)
