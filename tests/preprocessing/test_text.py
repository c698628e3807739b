"""Tests of tokenization, stemming and stop word removal."""

import pytest
from nltk.stem.snowball import SnowballStemmer

import sqlml
from tests.helpers import build_bayes, get_probabilities, get_stems, load_rows, train_bayes

LANGUAGES = {
    "arabic": ("كتاب", "كتابها"),
    "danish": ("hus", "husene"),
    "dutch": ("boek", "boeken"),
    "english": ("hinge", "hinges"),
    "finnish": ("talo", "talossa"),
    "french": ("charnière", "charnières"),
    "german": ("Scharnier", "Scharnieren"),
    "hungarian": ("ablak", "ablakban"),
    "italian": ("cerniera", "cerniere"),
    "norwegian": ("bil", "bilene"),
    "portuguese": ("porta", "portas"),
    "romanian": ("telefon", "telefonului"),
    "russian": ("Книга", "КНИГАМИ"),
    "spanish": ("canción", "canciones"),
    "swedish": ("bil", "bilarna"),
}


def list_known_stems(model, text):
    return [row[1] for row in model.explain(text)]


def test_every_snowball_language_is_covered():
    assert set(LANGUAGES) == set(SnowballStemmer.languages) - {"porter"}


@pytest.mark.parametrize("language", LANGUAGES)
def test_stems_equal_nltk_and_match_unseen_inflections(db, engine, language):
    word, inflected = LANGUAGES[language]
    stem = SnowballStemmer(language).stem(word.lower())
    model = train_bayes(db, [(word, "a"), ("1", "b")], language=language)
    assert get_stems(db) == {stem, "1"}
    assert list_known_stems(model, inflected) == [stem]
    if engine == "postgresql":
        db.sql("CALL sqlml.retrain('m')")
        assert get_stems(db) == {stem, "1"}


def test_english_inflections_match_in_both_directions(db):
    families = [
        "battery batteries",
        "snap snaps snapped snapping",
        "note notes noted noting",
        "box boxes boxed",
        "cancel cancelled canceled cancelling",
        "use uses used using",
        "agree agrees agreed",
        "need needs needed",
        "delay delays delayed",
        "address addresses",
        "person people",
        "break breaks breaking broke broken",
    ]
    families = [family.split() for family in families]
    for training_index in (0, -1):
        model = train_bayes(
            db, [*((family[training_index], family[0]) for family in families), ("not car", "x")]
        )
        load_rows(db, "inbox", [(word, family[0]) for family in families for word in family])
        assert [row for row in model.predict_table("inbox") if row[1] != row[2]] == []
    assert list_known_stems(model, "cares caring nots ranges") == ["not"]


def test_tokenizer_splits_words_in_any_script(db):
    text = "ΟΔΟΣ οδος, Привет—МИР! नमस्ते दुनिया। שלום، 한국어 東京。İz x_1 don’t ❤️ 🙂 ǅ"
    train_bayes(db, [(text, "a"), ("zzz", "b")], language="other")
    assert get_stems(db) == {
        *["οδοσ", "привет", "мир", "नमस्ते", "दुनिया", "שלום", "한국어", "東京"],
        *["iz", "x", "1", "don", "t", "dž", "zzz"],
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "it is not on lid"),
        ({"stop_words": None}, "it is not on the lid"),
        ({"stop_words": ["LID", "it"]}, "is not on the"),
        ({"drop_pos": ["prepositions", "pronouns,auxiliaries"]}, "not lid"),
        ({"stop_words": [], "drop_pos": "prepositions"}, "it is not the lid"),
        ({"min_count": 2}, "lid"),
    ],
)
def test_stop_word_options_remove_expected_words(db, options, expected):
    train_bayes(db, [("It is not on the lid", "a"), ("lid", "b")], **options)
    assert get_stems(db) == set(expected.split())


def test_stop_word_file_is_read_only_once(db, tmp_path):
    file = tmp_path / "stop.txt"
    file.write_text("\ufeffcash\r\nlunches\n", encoding="utf-8")
    model = train_bayes(db, stop_words=file)
    file.unlink()
    db.retrain("m")
    assert get_stems(db) == {"win", "lunch"}
    assert list_known_stems(model, "lunches") == []
    with pytest.raises(sqlml.Error, match="Cannot read the stop words"):
        build_bayes(stop_words=file)


def test_bigrams_distinguish_word_order(db):
    model = train_bayes(db, [("dog bites the man", "usual"), ("men bite a dog", "news")], ngrams=2)
    assert model.predict("The man bites dogs") == "news"
    assert model.explain("men biting")[0][:2] == ("men biting", "man bite")
    assert model.score("men biting")[0][3] == 2
    words = {word for (word,) in db.sql("SELECT word FROM sqlml.word_probabilities")}
    assert {"dog bite", "bite man"} <= words


def test_model_combines_several_text_columns(db):
    rows = [("win", "win cash", "spam"), (None, "lunch lunch cash", "ham"), (None, " ", "ham")]
    load_rows(db, "docs", rows, ["Title", "body", "label"])
    model = db.train("m", build_bayes(text="title, body"), "docs")
    assert model.facts()["rows_skipped"] == 1
    assert get_probabilities(model, "win", None)["spam"] == pytest.approx(0.75)
    assert model.predict(body="lunch", title="cash") == "ham"
    assert [row[0] for row in model.predict_table("docs", keep=[])] == ["spam", "ham", "ham"]


def test_tokenizer_drops_tokens_above_max_length(db):
    blob = "".join(f"{number:x}" for number in range(3000))
    model = train_bayes(db, [(f"win {blob}", "spam"), ("lunch", "ham")])
    assert get_stems(db) == {"win", "lunch"}
    assert model.predict(f"{blob} win\0!") == "spam"
