import hashlib

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB

from tests.helpers import generate_corpus, get_probabilities, load_rows, train_bayes

REFERENCES = {"multinomial": MultinomialNB, "bernoulli": BernoulliNB, "complement": ComplementNB}


def compute_reference_probabilities(
    rows, texts, variant="multinomial", alpha=1, ngrams=1, min_count=1, stop_words=None
):
    """Return scikit-learn's labels, and their probabilities for each of `texts`."""
    counter = CountVectorizer(
        ngram_range=(1, ngrams), stop_words=stop_words, binary=variant == "bernoulli"
    )
    counts = counter.fit_transform(text for text, _ in rows)
    kept = np.asarray(counts.sum(axis=0)).ravel() >= min_count
    bayes = REFERENCES[variant](alpha=alpha).fit(counts[:, kept], [label for _, label in rows])
    return list(bayes.classes_), bayes.predict_proba(counter.transform(texts)[:, kept])


@pytest.mark.parametrize("variant", REFERENCES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0.03, "min_count": 4},
        {"ngrams": 2, "min_count": 2, "stop_words": ["w2", "w5"]},
    ],
    ids=str,
)
def test_probabilities_match_scikit_learn(db, variant, options):
    rows = generate_corpus(1)
    texts = [text for text, _ in generate_corpus(2, rows=15, vocabulary=80)] + ["w1 unknown w3"]
    model = train_bayes(db, rows, variant=variant, stem=False, **options)
    labels, expected = compute_reference_probabilities(rows, texts, variant, **options)
    for text, row in zip(texts, expected, strict=True):
        assert get_probabilities(model, text) == approx(
            dict(zip(labels, row, strict=True)), abs=1e-9
        )
    load_rows(db, "inbox", [(text,) for text in texts], ["body"])
    assert model.predict_table("inbox", keep=[]).rows == [
        (labels[row.argmax()], approx(row.max(), abs=1e-9)) for row in expected
    ]


@pytest.mark.slow
@pytest.mark.parametrize("variant", REFERENCES)
def test_long_text_probabilities_match_scikit_learn(db, data, variant):
    db.load(data / "reuters21578_modapte.csv.gz", "news")
    news = db.sql("SELECT body, split FROM news WHERE body <> '' AND newid % 4 = 0 ORDER BY newid")
    words = CountVectorizer(token_pattern="[a-z0-9]{2,}").build_analyzer()
    rows = [(" ".join(words(body)), str(number % 3)) for number, (body, _) in enumerate(news)]
    texts = [text for text, _ in rows[2000:]]
    model = train_bayes(db, rows[:2000], variant=variant, stem=False, stop_words=[])
    load_rows(db, "inbox", rows[2000:])
    _, expected = compute_reference_probabilities(rows[:2000], texts, variant)
    found = [probability for _, probability in model.predict_table("inbox", keep=[])]
    assert found == approx(expected.max(axis=1), abs=1e-9)


def assert_metrics_match_scikit_learn(evaluation, actual, labels, expected):
    predicted = [labels[row.argmax()] for row in expected]
    actual, best = np.array(actual), expected.max(axis=1)
    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        actual, predicted, zero_division=0
    )
    expected_metrics = {
        "rows": len(actual),
        "accuracy": metrics.accuracy_score(actual, predicted),
        "log_loss": metrics.log_loss(actual, expected, labels=labels),
        "macro_precision": precision.mean(),
        "macro_recall": recall.mean(),
        "macro_f1": f1.mean(),
    }
    if len(labels) == 2:
        # Round the probabilities so that texts with equal words tie in any summation order.
        expected_metrics["auc"] = metrics.roc_auc_score(actual, expected[:, 1].round(12))
    else:
        expected_metrics["top3_accuracy"] = metrics.top_k_accuracy_score(
            actual, expected, k=3, labels=labels
        )
    assert {name: evaluation.metrics[name] for name in expected_metrics} == approx(
        expected_metrics, abs=1e-9
    )
    assert ("auc" in evaluation.metrics) == (len(labels) == 2)
    by_label = np.array([row[1:] for row in evaluation.labels])
    assert by_label == approx(np.array([support, precision, recall, f1]).T)
    matrix = metrics.confusion_matrix(actual, predicted, labels=labels)
    assert evaluation.confusion_matrix.rows == [
        (labels[i], labels[j], matrix[i, j]) for i, j in zip(*matrix.nonzero(), strict=True)
    ]
    for threshold, coverage, accuracy in evaluation.coverage:
        accepted = best >= threshold
        assert coverage == approx(accepted.mean())
        assert accuracy == (approx((actual == predicted)[accepted].mean()) if coverage else None)


@pytest.mark.parametrize("labels", ["ab", "abcde"])
def test_evaluation_matches_scikit_learn(db, labels):
    rows, later = generate_corpus(3, labels=labels), generate_corpus(4, labels=labels)
    model = train_bayes(db, rows)
    load_rows(db, "later", later)
    texts, actual = zip(*later, strict=True)
    assert_metrics_match_scikit_learn(
        model.evaluate("later"), actual, *compute_reference_probabilities(rows, texts)
    )


@pytest.mark.parametrize("options", [{}, {"variant": "bernoulli", "ngrams": 2, "min_count": 2}])
def test_holdout_metrics_use_model_trained_without_holdout(db, options):
    rows = generate_corpus(5, rows=600, vocabulary=500)

    def is_holdout_row(row):
        return int(hashlib.md5(row[0].encode()).hexdigest()[:8], 16) < 0.25 * 2**32

    model = train_bayes(db, rows, holdout=0.25, calibrate=False, **options)
    texts, actual = zip(*filter(is_holdout_row, rows), strict=True)
    trial = compute_reference_probabilities(
        [row for row in rows if not is_holdout_row(row)], texts, **options
    )
    assert_metrics_match_scikit_learn(model.holdout(), actual, *trial)

    labels, [from_all_rows] = compute_reference_probabilities(rows, ["w1 w7"], **options)
    assert get_probabilities(model, "w1 w7") == approx(
        dict(zip(labels, from_all_rows, strict=True))
    )
