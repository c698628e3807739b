"""Tests that compare logistic regression and the linear SVM on text with scikit-learn."""

from hashlib import md5
from itertools import pairwise

import numpy as np
import pytest
from pytest import approx
from scipy.special import softmax
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.svm import LinearSVC

import sqlml
from tests.algorithms.test_linear_svm import compute_reference_scores
from tests.helpers import fetch_scalar, generate_corpus, load_rows

LABELS_BY_WORD = {"hinge": "it's", "lid": "a\\b"}


def train_text_model(db, rows, algorithm=sqlml.LinearSVM, **options):
    load_rows(db, "docs", rows)
    arguments = {"text": "body", "target": "label", "holdout": 0} | options
    return db.train("m", algorithm(**arguments), "docs")


def extract_terms(text):
    return [*text.split(), *map(" ".join, pairwise(text.split()))]


def fit_vectorizer(texts):
    """Fit TF-IDF on all words, and on the word pairs that occur in at least two texts."""
    common = CountVectorizer(analyzer=extract_terms, min_df=2).fit(texts).vocabulary_
    vocabulary = sorted({*common, *" ".join(texts).split()})
    return TfidfVectorizer(analyzer=extract_terms, vocabulary=vocabulary, sublinear_tf=True).fit(
        texts
    )


@pytest.mark.parametrize(
    ("labels", "algorithm", "options", "reference"),
    [
        ("abc", sqlml.LinearSVM, {}, LinearSVC(tol=1e-8)),
        ("ab", sqlml.LinearSVM, {"c": 0.2, "class_weight": {"b": 3}}, LinearSVC(C=0.2)),
        ("abc", sqlml.LogisticRegression, {"class_weight": "balanced"}, LogisticRegression(C=10)),
        ("ab", sqlml.LogisticRegression, {"l2": 0.01}, LogisticRegression(C=0.5)),
    ],
)
def test_fit_matches_scikit_learn(db, labels, algorithm, options, reference):
    rows = generate_corpus(1, 200, labels)
    model, (texts, y) = train_text_model(db, rows, algorithm, **options), zip(*rows, strict=True)
    tf_idf = fit_vectorizer(texts)
    reference.set_params(class_weight=options.get("class_weight"), tol=1e-8, max_iter=10_000)
    reference.fit(tf_idf.transform(texts), y)
    actual = db.sql("SELECT * FROM sqlml.word_weights").to_pandas().set_index(["label", "word"])
    names = list(tf_idf.get_feature_names_out())
    assert len(actual) == len(reference.coef_) * (len(names) + 1)
    for label, expected in zip(labels[-len(reference.coef_) :], reference.coef_, strict=True):
        assert list(actual.weight[label][names]) == approx(list(expected), abs=0.02)
        assert list(actual.idf[label][names]) == approx(list(tf_idf.idf_))

    new = [text for text, _ in generate_corpus(2, 30, labels)] + ["unheard of", "w1 w1 w1 zzz w2"]
    load_rows(db, "new", [(text,) for text in new], ["body"])
    sharpness = fetch_scalar(db, "SELECT coalesce(min(sharpness), 1) FROM sqlml.svm_fits")
    expected = softmax(
        sharpness * compute_reference_scores(reference, tf_idf.transform(new)), axis=1
    )
    batch = model.predict_table("new").to_pandas().set_index("body").loc[new]
    assert list(batch.probability) == approx(list(expected.max(axis=1)), abs=0.01)
    by_function = dict(db.sql("SELECT body, sqlml.m_predict(body) FROM new").rows)
    assert by_function == dict(batch.prediction)
    [(best, first), (runner_up, second), *_] = model.rank(new[-1])
    assert model.score(new[-1]).rows == [(best, approx(batch.probability.iloc[-1]), 1, 4)]
    bias = dict(model.rank(None).rows)
    assert model.explain(new[-1]).to_pandas().contribution.sum() == approx(
        np.log(first / second) - np.log(bias[best] / bias[runner_up])
    )


def test_holdout_rows_do_not_affect_vocabulary_or_idf_of_holdout_model(db):
    """With holdout=0.5, leakage would change both the vocabulary and the IDF weights."""
    rows = [
        (f"{text} own{n} own{n}", y) for n, (text, y) in enumerate(generate_corpus(3, 160, "ab"))
    ]
    model = train_text_model(db, rows, sqlml.LogisticRegression, holdout=0.5)
    holdout = [row for row in rows if int(md5(row[0].encode()).hexdigest()[:8], 16) < 2**31]
    texts, y = zip(*(row for row in rows if row not in holdout), strict=True)
    tf_idf, (holdout_texts, holdout_y) = fit_vectorizer(texts), zip(*holdout, strict=True)
    reference = LogisticRegression(C=10, tol=1e-8).fit(tf_idf.transform(texts), y)
    expected = log_loss(holdout_y, reference.predict_proba(tf_idf.transform(holdout_texts)))
    assert model.metrics["rows"] == len(holdout)
    assert model.metrics["log_loss"] == approx(expected, rel=3e-3)
    assert fetch_scalar(
        db, "SELECT count(*) FROM sqlml.word_weights WHERE word LIKE 'own%'"
    ) == len(rows)


def test_copy_preserves_predictions_and_gate_rejects_corrupted_source(db_and_retrain, connect):
    db, retrain = db_and_retrain
    rows = [(f"{word} ticket {n}", y) for word, y in LABELS_BY_WORD.items() for n in range(60)]
    model = train_text_model(db, rows, holdout=0.3, ngrams=1, c=0.1)
    assert model.predict("Two broken hinges") == "it's"
    top_words = {label: words for label, _, words in model.describe()["labels"]}
    assert (top_words["it's"].split(", ")[0], top_words["a\\b"].split(", ")[0]) == ("hinge", "lid")
    assert {row[2] for row in model.drift("docs")["features"]} == {"none"}
    db.copy("m", other := connect("other.duckdb"))
    assert dict(other.model("m").rank("lids").rows) == approx(dict(model.rank("lids").rows))
    db.sql("UPDATE docs SET body = md5(body)")
    assert retrain()[0] == "held_back"
    assert model.diff()["learned_values"][0][0] == len(rows)


def test_training_rejects_empty_vocabulary_and_excess_labels_but_accepts_ties(db):
    with pytest.raises(sqlml.Error, match="No words are left"):
        train_text_model(db, [("the", "a"), ("?!", "b")])
    with pytest.raises(sqlml.Error, match="limit for linear-svm on text is 300"):
        train_text_model(db, [("word", f"label {n}") for n in range(301)])
    assert dict(train_text_model(db, [("same", "a"), ("same", "b")]).rank("same").rows) == {
        "a": 0.5,
        "b": 0.5,
    }


@pytest.mark.slow
def test_svm_reaches_expected_accuracy_on_banking77(connect, data):
    db = connect(":memory:")
    algorithm = sqlml.LinearSVM(text="text", target="category", holdout=0)
    model = db.train("m", algorithm, data / "banking77_train.csv")
    metrics = model.evaluate(data / "banking77_test.csv").metrics
    assert metrics["accuracy"] >= 0.895
    assert metrics["log_loss"] < 0.45
