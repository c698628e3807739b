"""Tests of temperature scaling, the default calibration of naive Bayes and the linear SVM."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import log_loss
from sklearn.naive_bayes import MultinomialNB

import sqlml
from tests.helpers import (
    approximate_rows,
    build_bayes,
    fetch_scalar,
    generate_corpus,
    load_columns,
    load_rows,
    train_bayes,
)

NARRATIVE = "Consumer complaint narrative"
LATEST_COMPLAINTS = (
    f'"Complaint ID" IN (SELECT "Complaint ID" FROM known WHERE "{NARRATIVE}" IS NOT NULL '
    'ORDER BY "Date received" DESC, "Complaint ID" DESC LIMIT 400)'
)


def generate_repetitive_corpus(seed, labels, row_count):
    """Return labeled texts with each word repeated 4 times, so naive Bayes is overconfident."""
    corpus = generate_corpus(seed, row_count, labels, vocabulary=25)
    return [(" ".join([text] * 4), label) for text, label in corpus]


def generate_noise_corpus(seed, row_count):
    """Return texts that are independent of their labels. 80% of the labels are "usual"."""
    random = np.random.default_rng(seed)
    labels = random.choice(["odd", "rare", "usual"], row_count, p=[0.12, 0.08, 0.8])
    return [(" ".join(f"w{n}" for n in random.integers(300, size=40)), str(y)) for y in labels]


def load_copied_feature(db, table, seed, row_count):
    """Load `table` with 4 copies of one weak feature. About 1/6 of the labels are "gone"."""
    random = np.random.default_rng(seed)
    x = random.normal(size=row_count).round(4)
    y = np.where(random.logistic(size=row_count) < x - 1.9, "gone", "stayed")
    return load_columns(db, table, a=x, b=x, c=x, d=x, y=y)


def select_parameters(db, model="m"):
    return db.sql(
        "SELECT prior_weight, scale, sharpness FROM sqlml._temperatures "
        f"JOIN sqlml.versions USING (version_id) WHERE model = '{model}' AND is_live"
    ).rows


def compute_correctness_and_probabilities(model, source, target):
    """Return two arrays: whether each prediction equals `target`, and its probability."""
    rows = model.predict_table(source, keep=[target]).rows
    return np.array([row[0] == row[1] for row in rows]), np.array([row[2] for row in rows])


def compute_reference_scores(training_rows, texts):
    """Return scikit-learn's joint log probabilities for `texts`, normalized by text length."""
    vectorizer = CountVectorizer()
    counts = vectorizer.fit_transform([text for text, _ in training_rows])
    reference = MultinomialNB().fit(counts, [label for _, label in training_rows])
    known = vectorizer.transform(texts).toarray()
    length = known.sum(axis=1, keepdims=True)
    return reference.predict_joint_log_proba(known) / np.sqrt(length + length * (length - 1) / 100)


def test_calibration_matches_reference_fit_on_out_of_fold_scores(db):
    rows = generate_repetitive_corpus(1, "abc", 300)
    model = train_bayes(db, rows, holdout=0.2)
    [(prior_weight, scale, sharpness)] = select_parameters(db)
    is_held = f"{db._backend.dialect.macros.hash32('body')} < 0.2 * 4294967296"
    sample = sorted(db.sql(f"SELECT label, body FROM docs WHERE NOT {is_held}").rows)
    groups = list(dict.fromkeys(text for _, text in sample))
    fold_count = round(5 * len(sample) / len(rows))
    scores, actual = [], []
    for fold in range(fold_count):
        texts = set(groups[fold::fold_count])
        tested = [row for row in rows if row[0] in texts]
        others = [row for row in rows if row[0] not in texts]
        scores.extend(compute_reference_scores(others, [text for text, _ in tested]))
        actual.extend("abc".index(label) for _, label in tested)

    def calibrate_scores(scores, scale, sharpness):
        gaps = np.max(scores, axis=1, keepdims=True) - scores
        return -sharpness * gaps / (scale + gaps)

    def compute_objective(sharpness, scale):
        predicted = softmax(calibrate_scores(scores, scale, sharpness), axis=1)
        of_true_label = log_loss(actual, predicted, normalize=False)
        of_best = log_loss(predicted.argmax(1) == actual, predicted.max(1), normalize=False)
        return (of_true_label + of_best) / 2 + np.log(sharpness / scale) ** 2

    fits = {
        each: minimize_scalar(compute_objective, args=(each,), bounds=(1 / 4, 64))
        for each in 2.0 ** np.arange(-2, 6)
    }
    assert prior_weight == 0
    assert sharpness == approx(fits[scale].x, rel=0.03)
    assert scale == min(fits, key=lambda each: fits[each].fun * (1 + 0.01 * np.log(each)))
    text = "w1 w4 w4 w9 unknown"
    [expected] = softmax(
        calibrate_scores(compute_reference_scores(rows, [text]), scale, sharpness), 1
    )
    assert [p for _, p in sorted(model.rank(text).rows)] == approx(expected)


@pytest.mark.parametrize(
    "variant",
    [
        "bernoulli",
        *(
            pytest.param(v, marks=pytest.mark.slow)
            for v in ("multinomial", "complement", "word-sum")
        ),
    ],
)
def test_every_variant_is_calibrated_and_returns_priors_for_unknown_words(new_duckdb, variant):
    def generate_rows(seed):
        corpus = generate_repetitive_corpus(seed, "abcd", 3000)
        counts = {"a": 165, "b": 145, "c": 145, "d": 145}
        return [row for y, n in counts.items() for row in [r for r in corpus if r[1] == y][:n]]

    db, rows = new_duckdb(), generate_rows(1)
    model = train_bayes(db, rows, holdout=0.1, variant=variant)
    load_rows(db, "later", generate_rows(2) + generate_rows(3))
    is_correct, probability = compute_correctness_and_probabilities(model, "later", "label")
    assert probability.mean() == approx(is_correct.mean(), abs=0.06)
    labels, counts = np.unique([label for _, label in rows], return_counts=True)
    assert dict(model.rank("unknown").rows) == approx(dict(zip(labels, counts / 600, strict=True)))
    load_rows(db, "later", [("unknown", "a"), (None, "a")])
    assert model.predict_table("later", keep=[]).rows == [("a", approx(counts[0] / 600))] * 2


def test_text_model_of_random_labels_predicts_majority_in_every_interface(db):
    rows, later = generate_noise_corpus(1, 400), generate_noise_corpus(2, 200)
    textbook = train_bayes(db, rows, "textbook", alpha=0.1)
    model = db.train("m", build_bayes(holdout=0.1, alpha=0.1), "docs")
    load_rows(db, "later", later)
    majority_share = np.mean([label == "usual" for _, label in later])
    batch = model.predict_table("later", keep=["body"]).rows
    accuracy = np.mean([row[1] == label for row, (_, label) in zip(batch, later, strict=True)])
    assert accuracy >= majority_share - 0.01
    assert model.evaluate("later").metrics["accuracy"] == approx(accuracy)
    assert np.mean([row[2] for row in batch]) == approx(0.8, abs=0.07)
    assert set(db.sql("SELECT body, sqlml.m_predict(body) FROM later")) == {r[:2] for r in batch}

    before = textbook.predict_table("later", keep=[]).rows
    changed = [new for new, old in zip(batch, before, strict=True) if new[1] != old[0]]
    assert len(changed) > 10
    text, label, probability = changed[0]
    ranked = model.rank(text).rows
    assert [model.score(text)[0][:2], ranked[0]] == approximate_rows(
        [(label, probability)] * 2, 1e-9
    )
    assert {row[3:5] for row in model.explain(text)} == {(label, ranked[1][0])}
    drift = {row[0]: row[2] for row in model.drift("later")["features"]}
    assert drift["(prediction)"] == "none"


@pytest.mark.parametrize("threshold", [None, 0.25])
def test_tabular_model_returns_equal_predictions_in_every_interface(db, threshold):
    load_copied_feature(db, "t", 1, 1200)
    later = load_copied_feature(db, "later", 2, 400)
    model = db.train("m", sqlml.NaiveBayes(target="y", positive="gone", threshold=threshold), "t")
    assert select_parameters(db)[0][0] > 0
    batch = model.predict_table("later", keep=[]).rows
    predicted = np.array([label for label, _ in batch])
    p_gone = np.array([p if label == "gone" else 1 - p for label, p in batch])
    assert np.abs(p_gone - 1 / (1 + np.exp(1.9 - later.a))).mean() < 0.05
    assert list(predicted == "gone") == list(p_gone >= (threshold or 0.5))
    called = db.sql("SELECT a, sqlml.m_predict(a, b, c, d) FROM later")
    assert set(called) == set(zip(later.a, predicted, strict=True))
    measured = model.evaluate("later").metrics
    assert measured["accuracy"] == approx(np.mean(predicted == later.y))
    assert measured["log_loss"] == approx(log_loss(later.y == "gone", p_gone))

    index = np.abs(p_gone - 0.35).argmin()  # Without calibration, this row is predicted "gone".
    inputs, (label, probability) = [later.a[index]] * 4, batch[index]
    assert [model.score(*inputs)[0][:2], model.rank(*inputs)[0]] == approximate_rows(
        [batch[index]] * 2, 1e-9
    )
    explained = model.explain(*inputs).to_dicts()
    assert {row["prediction"] for row in explained} == {label}
    log_odds = np.log(probability / (1 - probability))
    assert sum(row["contribution"] for row in explained) == approx(log_odds)
    windowed = "SELECT sqlml.m_predict(max(a) OVER (), 9, 9, 9) FROM later LIMIT 1"
    assert fetch_scalar(db, windowed) == "gone"


def test_text_and_column_contributions_sum_to_calibrated_log_odds(new_duckdb):
    db, rows = new_duckdb(), generate_noise_corpus(1, 400)
    load_rows(db, "docs", [(*row, n % 7) for n, row in enumerate(rows)], ["body", "label", "x"])
    model = db.train("m", build_bayes(holdout=0.1, alpha=0.1, features="x"), "docs")
    assert select_parameters(db)[0][0] > 0
    (label, first), (_, second), _ = model.rank(rows[0][0], 0).rows
    assert model.predict_table("docs", keep=[]).rows[:1] == approximate_rows([(label, first)], 1e-9)
    assert sum(row[-1] for row in model.explain(rows[0][0], 0)) == approx(np.log(first / second))


def test_svm_calibration_preserves_effect_of_class_weight(db):
    load_copied_feature(db, "t", 1, 1000)
    load_copied_feature(db, "later", 2, 1000)
    options = {"target": "y", "features": "a", "class_weight": "balanced", "holdout": 0.3}
    plain = db.train("plain", sqlml.LinearSVM(**options, calibrate=False), "t")
    model = db.train("m", sqlml.LinearSVM(**options), "t")
    assert db.sql("SELECT model, is_calibrated FROM sqlml.decisions").rows == [("m", True)]
    is_correct, probability = compute_correctness_and_probabilities(model, "later", "y")
    assert list(is_correct) == list(compute_correctness_and_probabilities(plain, "later", "y")[0])
    assert probability.mean() == approx(is_correct.mean(), abs=0.05)
    [(first,), (second,)] = db.sql("SELECT sharpness FROM sqlml.svm_fits").rows
    assert first == approx(second)
    (_, best), (_, runner_up) = model.rank(1.5).rows
    assert sum(row[-1] for row in model.explain(1.5)) == approx(np.log(best / runner_up))


def test_svm_on_text_is_calibrated(new_duckdb):
    db = new_duckdb()
    load_rows(db, "docs", rows := generate_noise_corpus(1, 300))
    load_rows(db, "later", generate_noise_corpus(2, 400))
    model = db.train("m", sqlml.LinearSVM(text="body", target="label", holdout=0.4), "docs")
    is_correct, probability = compute_correctness_and_probabilities(model, "later", "label")
    assert probability.mean() == approx(is_correct.mean(), abs=0.08)
    assert model.score(generate_noise_corpus(2, 1)[0][0])[0][1] < 0.95
    share = np.mean([label == "usual" for _, label in rows])
    assert model.score("unknown")[0][:2] == ("usual", approx(share))


def test_svm_calibration_is_evaluated_out_of_fold(new_duckdb):
    db = new_duckdb()
    keys = db.sql("SELECT 'k' || range AS k, md5(k) < '33' FROM range(40) ORDER BY k").rows
    odd, other = [key for key, is_held in keys if is_held][:2]
    usual = [(-1.0, "a"), (1.0, "b")] * 15
    rows = [(*row, key) for key, is_held in keys if not is_held or key == other for row in usual]
    load_rows(db, "t", rows + [(-1.0, "b", odd)] * 30, ["x", "y", "customer"])
    model = db.train("m", sqlml.LinearSVM(target="y", holdout=0.2, key="customer"), "t")
    # Half of the 60 held-out rows are misclassified, so calibrating on all of them would
    # lower the probabilities below 0.9.
    assert [row[1:] for row in model.holdout().coverage if row[0] == 0.9] == [(0.5, 0)]


@pytest.mark.parametrize("key", [None, "customer"])
def test_duplicate_rows_and_equal_keys_are_assigned_to_one_fold(new_duckdb, key):
    """Each group has a random label, so accuracy above chance would indicate leakage."""
    db, labels = new_duckdb(), np.random.default_rng(1).choice(["a", "b"], 120)
    texts = [text for text, _ in generate_noise_corpus(1, 120)]
    rows = [
        (f"{text} v{copy}" if key else text, str(label), f"k{n}")
        for n, (text, label) in enumerate(zip(texts, labels, strict=True))
        for copy in range(4)
    ]
    load_rows(db, "docs", rows, ["body", "label", "customer"])
    model = db.train("m", build_bayes(holdout=0.1, key=key), "docs")
    load_rows(db, "later", generate_noise_corpus(2, 100))
    assert compute_correctness_and_probabilities(model, "later", "label")[1].mean() < 0.62


def test_low_cardinality_inputs_are_split_across_folds(new_duckdb):
    db = new_duckdb()
    cases = [("red", "a")] * 8 + [("red", "b")] * 2 + [("blue", "b")] * 8 + [("blue", "a")] * 2
    load_rows(db, "t", [(color, color, color, label) for color, label in cases] * 30, "uvwy")
    model = db.train("m", sqlml.NaiveBayes(target="y"), "t")
    assert model.score("red", "red", "red")[0][:2] == ("a", approx(0.8, abs=0.03))


def test_short_unambiguous_text_has_high_probability_on_small_tables(new_duckdb):
    db = new_duckdb()

    @settings(max_examples=4)
    @given(st.integers(0, 1000), st.sampled_from([4, 12, 24, 60, 150]))
    def assert_property(seed, row_count):
        random = np.random.default_rng(seed)
        rows = [
            (" ".join(["my", "order", *(f"{y}{n}" for n in random.integers(6, size=6))]), y)
            for y in "ab" * (row_count // 2)
        ]
        model = train_bayes(db, rows, holdout=0.1, alpha=0.1)
        label, probability, *_ = model.score(" ".join(rows[0][0].split()[2:4]))[0]
        assert label == "a" and probability > 0.95
        assert model.score("my order")[0][1] == approx(0.5, abs=0.05)

    assert_property()


def test_probabilities_are_uncalibrated_if_holdout_or_calibration_is_disabled(db, run, caplog):
    rows = generate_repetitive_corpus(1, "ab", 120)
    load_rows(db, "docs", rows)
    expected = softmax(compute_reference_scores(rows, ["w3"]), axis=1)[0]
    for options in ({"holdout": 0}, {"holdout": 0.1, "calibrate": False}):
        model = db.train("m", build_bayes(**options), "docs")
        assert [p for _, p in sorted(model.rank("w3").rows)] == approx(expected)
    assert not db.sql("SELECT 1 FROM sqlml.decisions_history") and "calibr" not in caplog.text
    assert "--no-calibrate" in run("train", "m", "linear-svm", "--help").output


def test_incremental_and_full_retraining_fit_same_calibration(db_and_retrain):
    """The table is large enough for the incremental holdout to be a subset of the full one."""
    db, retrain = db_and_retrain
    rows = [(*row, n) for n, row in enumerate(generate_corpus(1, 6000))]
    load_rows(db, "docs", rows[:5000], ["body", "label", "id"])
    db.train("m", build_bayes(holdout=0.5, watermark="id"), "docs")
    first = select_parameters(db)
    load_rows(db, "docs", rows, ["body", "label", "id"])
    assert retrain(incremental=True)[0] == "succeeded"
    incremental = select_parameters(db) + db.model("m").rank("w3 w9").rows
    assert db.model("m").metrics["rows"] < 2500
    assert retrain()[0] == "succeeded"
    assert incremental == approximate_rows(
        select_parameters(db) + db.model("m").rank("w3 w9").rows, 1e-9
    )
    assert incremental[:1] != first


def test_calibration_is_equal_across_engines_and_preserved_by_copy(pg, new_duckdb):
    db = new_duckdb()
    for each in (db, pg):
        load_copied_feature(each, "t", 1, 600)
    model = db.train("m", sqlml.NaiveBayes(target="y"), "t")
    pg.train("own", sqlml.NaiveBayes(target="y"), "t")
    assert select_parameters(pg, "own") == approximate_rows(select_parameters(db), 1e-9)
    db.copy("m", pg)
    for inputs in ([0] * 4, [1.2] * 4, [4] * 4):
        assert pg.model("m").rank(*inputs).rows == approximate_rows(model.rank(*inputs), 1e-9)
        assert pg.model("m").predict(*inputs) == model.predict(*inputs)


def test_definition_without_calibration_option_keeps_isotonic_method():
    stored = {"target": "y", "text": ["body"], "calibrate": True}
    assert sqlml.NaiveBayes.from_stored_values(stored).calibration_method == "isotonic"
    assert sqlml.NaiveBayes(**stored).calibration_method == "temperature"


@pytest.mark.parametrize(
    ("target", "min_accuracy"),
    [
        ("Issue", 0.427),
        ("Company response to consumer", 0.845),
    ],
)
def test_cfpb_mean_probability_matches_observed_accuracy(new_duckdb, data, target, min_accuracy):
    db = new_duckdb()
    db.load(data / "cfpb_complaints.csv.gz", "known")
    algorithm = sqlml.NaiveBayes(text=NARRATIVE, target=target)
    model = db.train("m", algorithm, f"SELECT * FROM known WHERE NOT {LATEST_COMPLAINTS}")
    later = f"SELECT * FROM known WHERE {LATEST_COMPLAINTS}"
    is_correct, probability = compute_correctness_and_probabilities(model, later, target)
    assert is_correct.mean() >= min_accuracy
    assert probability.mean() == approx(is_correct.mean(), abs=0.07)
    is_confident = probability >= 0.9
    assert (~is_correct[is_confident]).sum() <= 0.1 * is_confident.sum() + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "test_rows", "text", "target"),
    [
        ("cfpb_complaints.csv.gz", LATEST_COMPLAINTS, NARRATIVE, "Issue"),
        ("cfpb_complaints.csv.gz", LATEST_COMPLAINTS, NARRATIVE, "Product"),
        ("cfpb_complaints.csv.gz", LATEST_COMPLAINTS, NARRATIVE, "Company response to consumer"),
        ("banking77_train.csv", "banking77_test.csv", "text", "category"),
        ("sms_spam.csv", "md5(text) >= 'b'", "text", "label"),
        ("reuters21578_modapte.csv.gz", "split <> 'train'", ["title", "body"], "topics"),
        ("sentiment_sentences.csv", "md5(text) >= 'b'", "text", "label"),
        ("adult_train.csv.gz", "adult_test.csv.gz", None, "income"),
        ("telco_churn.csv", "md5(customerID) >= 'b'", None, "Churn"),
    ],
)
def test_calibration_keeps_accuracy_on_public_data(new_duckdb, data, file, test_rows, text, target):
    """`test_rows` is the name of a test data file, or a SQL predicate that selects test rows."""
    db = new_duckdb()
    db.load(data / file, "known")
    if target == "topics":
        db.sql("DELETE FROM known WHERE topics LIKE '%|%' OR topics IS NULL")
    if (data / test_rows).suffix in (".csv", ".gz"):
        db.load(data / test_rows, "later")
        db.sql(f"UPDATE later SET {target} = rtrim({target}, '.')")
    else:
        db.sql(f"CREATE TABLE later AS SELECT * FROM known WHERE {test_rows}")
        db.sql(f"DELETE FROM known WHERE {test_rows}")
    figures = []
    for calibrate in (False, None):
        model = db.train(
            "m", sqlml.NaiveBayes(text=text, target=target, calibrate=calibrate), "known"
        )
        is_correct, probability = compute_correctness_and_probabilities(model, "later", target)
        is_confident = probability >= 0.9
        confident = is_confident.mean(), is_correct[is_confident].sum() / max(is_confident.sum(), 1)
        figures.append((is_correct.mean(), probability.mean(), *confident))
    print(file, target, np.round(figures, 3).tolist())  # docs/choosing.md quotes these metrics.
    (textbook_accuracy, *_), (accuracy, mean_probability, *_) = figures
    assert accuracy >= textbook_accuracy - 0.005
    assert mean_probability == approx(accuracy, abs=0.07)
