"""Tests of the accuracy and the stems of text classifiers with default options on public data."""

import pytest
from snowballstemmer.english_stemmer import EnglishStemmer

import sqlml
from tests.helpers import fetch_scalar


def test_defaults_reach_expected_accuracy_on_banking77(db, data):
    db.load(data / "banking77_train.csv", "train")
    db.load(data / "banking77_test.csv", "test")
    model = db.train("intent", sqlml.NaiveBayes(text="text", target="category"), "train")
    measured = model.evaluate("test").metrics
    assert measured["rows"] == 3080
    assert measured["accuracy"] >= 0.86


def test_defaults_reach_expected_accuracy_on_sms_spam(db, data):
    assert db.load(data / "sms_spam.csv", "sms") == 5574
    model = db.train("spam", sqlml.NaiveBayes(text="text", target="label"), "sms")
    assert model.metrics["accuracy"] >= 0.98


@pytest.mark.slow
def test_defaults_reach_expected_accuracy_on_reuters(db, data):
    db.load(data / "reuters21578_modapte.csv.gz", "news")
    part = "SELECT * FROM news WHERE topics NOT LIKE '%|%' AND split = '{}'"
    algorithm = sqlml.NaiveBayes(text=["title", "body"], target="topics")
    model = db.train("topic", algorithm, part.format("train"))
    assert model.evaluate(part.format("test")).metrics["accuracy"] >= 0.88


@pytest.mark.slow
def test_defaults_reach_expected_accuracy_on_cfpb(db, data):
    assert db.load(data / "cfpb_complaints.csv.gz", "cfpb") == 6623
    for target in ("Product", "Issue"):
        algorithm = sqlml.NaiveBayes(text="Consumer complaint narrative", target=target)
        model = db.train(target.lower(), algorithm, "cfpb")
        assert (model.facts()["rows_used"], model.facts()["rows_skipped"]) == (1532, 5091)
        majority_query = (
            f"SELECT max(probability) FROM sqlml.class_priors WHERE model = '{model.name}'"
        )
        assert model.metrics["accuracy"] > 1.5 * fetch_scalar(db, majority_query)


def test_stems_of_regular_words_match_snowball(connect, data):
    db = connect(":memory:")
    news = data / "reuters21578_modapte.csv.gz"
    algorithm = sqlml.NaiveBayes(text="body", target="split", holdout=0)
    db.train("m", algorithm, news)
    irregular = {pair.split(":")[0] for pair in algorithm.irregular_forms.split()}
    stems = dict(db.sql("SELECT word, stem FROM sqlml._lexicon WHERE stem IS NOT NULL").rows)
    stem = EnglishStemmer().stemWord
    assert len(stems) > 25_000
    assert {word for word in stems if stems[word] != stem(word)} <= irregular
