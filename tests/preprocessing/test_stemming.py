"""Tests that the Python and PostgreSQL stemmers return the same stem for each word."""

from random import Random

import pytest

from sqlml.core.text.languages import list_snowball_languages
from sqlml.core.text.stemming import stem_words
from sqlml.preprocessing.text.options import TextOptions
from tests.helpers import build_bayes, fetch_scalar, load_rows
from tests.preprocessing.test_text import LANGUAGES

# These PostgreSQL versions (15 to 17) use Snowball 2.2, the same as the Python stemmer.
SAME_SNOWBALL_VERSIONS = range(150_000, 180_000)
NLTK_DISAGREEMENTS = "realization generously communization الكتاب والمكتبات يكتبون"


def generate_words(language, count):
    """Return synthetic words made of substrings of a real word and suffixes of `language`."""
    random, word = Random(1), LANGUAGES[language][1].lower()
    endings = TextOptions(language=language)._language.get("endings", "s ed ing ation ly ize er")
    return sorted(
        {
            word[random.randrange(3) : random.randint(3, len(word))]
            + "".join(random.choices(endings.split(), k=random.randrange(4)))
            for _ in range(count)
        }
    )


def read_live_stems(db):
    live_version = "SELECT live_version_id FROM sqlml._models"
    query = f"SELECT word, stem FROM sqlml._lexicon WHERE version_id = ({live_version})"
    return dict(db.sql(query).rows)


@pytest.mark.parametrize(
    "language",
    [
        name if name in ("english", "arabic") else pytest.param(name, marks=pytest.mark.slow)
        for name in list_snowball_languages()
    ],
)
def test_procedure_and_python_compute_same_stems_for_new_words(pg, language):
    load_rows(pg, "docs", [("1", "a"), ("2", "b")])
    pg.train("m", build_bayes(language=language), "docs")
    words = " ".join([NLTK_DISAGREEMENTS, *generate_words(language, 300)])
    pg.sql(f"INSERT INTO docs VALUES ('{words}', 'a')")
    pg.sql("CALL sqlml.retrain('m')")
    from_procedure = read_live_stems(pg)
    pg.drop("m")
    pg.train("m", build_bayes(language=language), "docs")
    assert "realization" in from_procedure
    assert read_live_stems(pg) == from_procedure


def test_postgresql_and_python_return_equal_stems_in_every_language(pg):
    if int(fetch_scalar(pg, "SHOW server_version_num")) not in SAME_SNOWBALL_VERSIONS:
        pytest.skip("This server has another release of Snowball.")
    for language in list_snowball_languages():
        words = [*NLTK_DISAGREEMENTS.split(), *generate_words(language, 3000)]
        load_rows(pg, "words", [(word,) for word in words], ["word"])
        rows = pg.sql(f"SELECT word, (ts_lexize('sqlml._stem_{language}', word))[1] FROM words")
        expected = {word: stem for word, stem in rows if stem != word}
        assert dict(stem_words(words, language)) == expected, language


@pytest.mark.parametrize("language", list_snowball_languages())
def test_stem_does_not_depend_on_earlier_words(language):
    words = [*NLTK_DISAGREEMENTS.split(), *generate_words(language, 300)]
    one_at_a_time = dict(pair for word in words for pair in stem_words([word], language))
    assert dict(stem_words(words, language)) == one_at_a_time
