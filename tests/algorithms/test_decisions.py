"""Tests of decision thresholds, probability calibration, and ROC and precision-recall curves."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn import metrics
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.isotonic import isotonic_regression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import sqlml
from tests.helpers import (
    approximate_rows,
    build_bayes,
    fetch_scalar,
    generate_corpus,
    load_columns,
    load_rows,
    quote_literal,
    train_bayes,
)

ISOTONIC = {"calibrate": True, "calibration": "isotonic"}


def load_customers(db, table="t", seed=0, rows=400):
    """Load synthetic customers into `table`. About 1/6 have the label "gone", which sorts first."""
    random = np.random.default_rng(seed)
    x = random.normal(size=rows).round(3)
    y = np.where(random.logistic(size=rows) < 1.5 * x - 2.2, "gone", "stayed")
    return load_columns(db, table, x=x, y=y)


def generate_repetitive_corpus(seed, labels, rows=900):
    """Return labeled texts with each word repeated 4 times, so naive Bayes is overconfident."""
    corpus = generate_corpus(seed, rows, labels, vocabulary=25)
    return [(" ".join([text] * 4), label) for text, label in corpus]


def get_label_probability(label, predicted):
    return np.array([p if best == label else 1 - p for best, p in predicted])


@pytest.mark.parametrize(
    "options",
    [{"threshold": 0.2, "calibrate": False}, {"threshold": "auto", **ISOTONIC}],
    ids=["given", "chosen and calibrated"],
)
def test_every_interface_applies_decision_threshold(db, options):
    algorithm = sqlml.NaiveBayes(target="y", positive="gone", holdout=0.4, **options)
    load_customers(db)
    model, later = db.train("m", algorithm, "t"), load_customers(db, "later", seed=1, rows=200)
    threshold = fetch_scalar(db, "SELECT threshold FROM sqlml.decisions WHERE positive = 'gone'")
    batch = model.predict_table("later", keep=[]).rows
    chance, predicted = (
        get_label_probability("gone", batch),
        np.array([label for label, _ in batch]),
    )
    assert list(predicted == "gone") == list(chance >= threshold)
    [overruled, *_] = np.flatnonzero((predicted == "gone") != (chance > 0.5))

    called = db.sql("SELECT x, sqlml.m_predict(x) FROM later")
    assert set(called) == set(zip(later.x, predicted, strict=True))
    for row in (overruled, chance.argmin()):
        x = later.x[row]
        assert [model.score(x)[0][:2], model.rank(x)[0]] == approximate_rows([batch[row]] * 2, 1e-9)
        explained = model.explain(x).to_dicts()
        assert {each["prediction"] for each in explained} == {predicted[row]}
    evidence = sum(each[-1] for each in model.explain(later.x[overruled]))
    assert evidence < 0 or options["calibrate"]

    measured = model.evaluate("later").metrics
    assert measured["accuracy"] == approx(np.mean(predicted == later.y))
    assert measured["f1"] == approx(metrics.f1_score(later.y, predicted, pos_label="gone"))
    assert measured["log_loss"] == approx(metrics.log_loss(later.y == "gone", chance))
    own = model.drift("t")["predictions"].to_dicts()
    share = fetch_scalar(db, "SELECT avg(CAST(sqlml.m_predict(x) = 'gone' AS INTEGER)) FROM t")
    gone = next(list(each.values()) for each in own if "gone" in each.values())
    assert gone.count(approx(float(share))) == 2  # The training and current proportions match.


def test_probability_equal_to_threshold_predicts_positive(db):
    for threshold, label in [(0.75, "spam"), (0.7501, "ham")]:
        model = train_bayes(db, threshold=threshold)
        load_rows(db, "later", [("win", "spam")])
        assert model.predict("win") == model.predict_table("later", keep=[])[0][0] == label
    assert model.score("win")[0][:2] == ("ham", approx(0.25))
    assert [row[3:] for row in model.explain("win win lunch")] == [
        ("ham", "spam", approx(np.log(3))),
        ("ham", "spam", approx(-2 * np.log(3))),
    ]


@pytest.mark.parametrize(
    ("metric", "score"),
    [("f1", metrics.f1_score), ("balanced_accuracy", metrics.balanced_accuracy_score)],
)
def test_auto_threshold_maximizes_metric_on_holdout(new_duckdb, metric, score):
    db, rows = new_duckdb(), generate_corpus(5, 300, "ab")
    train_bayes(db, rows, holdout=0.3, calibrate=False, threshold="auto", threshold_metric=metric)
    chosen = fetch_scalar(db, "SELECT threshold FROM sqlml.decisions")
    is_held = f"{db._backend.dialect.macros.hash32('body')} < 0.3 * 4294967296"
    known, held = (db.sql(f"SELECT * FROM docs WHERE {each} {is_held}") for each in ("NOT", ""))
    reference_model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(
        *zip(*known, strict=True)
    )
    actual = [label == "b" for _, label in held]
    chance = reference_model.predict_proba([text for text, _ in held])[:, 1].round(12)
    assert score(actual, chance >= chosen) == approx(
        max(score(actual, chance >= t) for t in chance)
    )


@pytest.mark.parametrize("labels", ["ab", "abcde"])
def test_calibrated_probabilities_match_observed_accuracy(db, labels):
    later = generate_repetitive_corpus(2, labels, rows=1500)
    load_rows(db, "later", later)
    raw = train_bayes(db, generate_repetitive_corpus(1, labels)).evaluate("later").metrics
    model = db.train("m", build_bayes(holdout=0.4, **ISOTONIC), "docs")
    measured = model.evaluate("later").metrics
    assert measured["calibration_error"] < 0.06 < 0.12 < raw["calibration_error"]
    assert measured["log_loss"] < 0.8 * raw["log_loss"]
    assert measured.get("auc") == approx(raw.get("auc"))
    assert model.metrics["calibration_error"] < 0.1

    batch = model.predict_table("later", keep=[]).rows
    sure = np.array([p for _, p in batch])
    right = np.array([best == label for (best, _), (_, label) in zip(batch, later, strict=True)])
    surplus = np.bincount(np.minimum(sure * 10, 9).astype(int), right - sure)
    assert measured["calibration_error"] == approx(np.abs(surplus).sum() / len(later))
    for (text, _), expected in zip(later[:1], batch, strict=False):
        ranked = model.rank(text).rows
        assert ranked[:1] == approximate_rows([expected], 1e-9)
        assert sum(p for _, p in ranked) == approx(1)
    for text in ("w1 " * 5000, "", None):
        assert 0 < model.score(text)[0][1] <= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "text", "target"),
    [
        (("banking77_train.csv", "banking77_test.csv"), "text", "category"),
        (("sms_spam.csv",) * 2, "text", "label"),
        (("adult_train.csv.gz", "adult_test.csv.gz"), None, "income"),
    ],
)
def test_isotonic_calibration_improves_probabilities_on_public_data(
    new_duckdb, data, files, text, target
):
    db = new_duckdb()
    for file, table in zip(files, ("known", "later"), strict=True):
        db.load(data / file, table)
    db.sql(f"UPDATE later SET {target} = rtrim({target}, '.')")
    if files[0] == files[1]:
        db.sql("DELETE FROM known WHERE md5(text) >= 'b'; DELETE FROM later WHERE md5(text) < 'b'")
    figures = []
    for calibrate in (False, True):
        options = {"target": target, "calibrate": calibrate, "calibration": "isotonic"} | (
            {"text": text} if text else {}
        )
        model = db.train("m", sqlml.NaiveBayes(**options), "known")
        model.predict_table("later", "said", [target], replace=True)
        sure = f"avg(probability), avg(CAST(prediction = {target} AS INTEGER))"
        [(promised, right)] = db.sql(f"SELECT {sure} FROM said WHERE probability > 0.9")
        figures.append((model.evaluate("later").metrics["calibration_error"], promised, right))
    assert figures[1][0] < min(0.02, 0.6 * figures[0][0])
    assert right == approx(promised, abs=0.01)


def test_binary_classifier_is_calibrated_by_isotonic_regression(new_duckdb):
    db, spam_of_100 = new_duckdb(), {"w1": 0, "w2": 30, "w3": 20, "w4": 60, "w5": 100}
    known = [
        (word, "ab"[n < 20 * int(word[1]) - 10], "k1") for word in spam_of_100 for n in range(100)
    ]
    held = [(word, "ab"[n < spam], "k2") for word, spam in spam_of_100.items() for n in range(100)]
    load_rows(db, "docs", known + held, ["body", "label", "batch"])
    model = db.train("m", build_bayes(holdout=0.5, key="batch", **ISOTONIC), "docs")
    # The first and last bins each include a pseudocount of 0.5 for the opposite label.
    weights = np.array([100.5, 100, 100, 100, 100.5])
    rates = isotonic_regression([0.5, 30, 20, 60, 100] / weights, sample_weight=weights)
    knots = "SELECT 1 / (1 + exp(-intercept - slope * start)) FROM sqlml._calibrations"
    assert [p for (p,) in db.sql(f"{knots} ORDER BY start")][1:] == approx(np.unique(rates))
    assert model.predict("w3") == "a" and model.predict("w4") == "b"


def test_multiclass_inverse_temperature_maximizes_likelihood(new_duckdb):
    db = new_duckdb()
    train_bayes(db, generate_repetitive_corpus(3, "abc", 600), holdout=0.5, **ISOTONIC)
    [(scale, sharpness)] = db.sql("SELECT scale, sharpness FROM sqlml._decisions")
    known, held = (db.sql(f"SELECT * FROM docs WHERE md5(body) {s} '8'") for s in (">=", "<"))
    reference_model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(
        *zip(*known, strict=True)
    )
    scores = reference_model.predict_log_proba([text for text, _ in held])
    distances = np.arcsinh((scores.max(axis=1, keepdims=True) - scores) / scale)
    actual = np.array([[label == each for each in "abc"] for _, label in held])
    best = minimize_scalar(lambda s: -log_softmax(-s * distances, axis=1)[actual].sum())
    assert sharpness == approx(best.x, rel=0.03)


def test_threshold_does_not_cause_drift(new_duckdb):
    db, rows = new_duckdb(), generate_corpus(1, 300, "ab")
    for holdout, expected_drift in [(0.3, "none"), (0, None)]:
        features = train_bayes(db, rows, holdout=holdout, threshold=0.01).drift("docs")["features"]
        assert [row[2] for row in features if row[0] == "(prediction)"] == [expected_drift]


def test_threshold_is_evaluated_out_of_fold(db):
    """The text "win" is labeled "ham" only in the rows of the held-out key `odd`."""
    dialect = db._backend.dialect
    keys = "SELECT unnest(ARRAY[" + ", ".join(f"'k{n}'" for n in range(40)) + "]) AS k"
    key_hash = dialect.macros.hash32("k")
    split = f"SELECT k, {key_hash} < 0.2 * 4294967296 FROM ({keys}) AS keys ORDER BY k"
    keys = dict(db.sql(split).rows)
    odd, *others = [key for key, is_held in keys.items() if is_held][:2]
    usual = [("win", "spam"), ("lunch", "ham")] * 10 + [("win win win lunch", "spam")] * 2
    rows = [(*row, key) for key in [*others, *(k for k in keys if not keys[k])] for row in usual]
    rows += [("win", "ham", odd)] * 200 + [("win win win lunch", "spam", odd)] * 100
    load_rows(db, "docs", rows, ["body", "label", "customer"])
    for options in (ISOTONIC, {"threshold": "auto", "calibrate": False}):
        model = db.train("m", build_bayes(holdout=0.2, key="customer", **options), "docs")
        # The rows of key `odd` are evaluated with a threshold fitted without them, so their
        # 200 "win" texts are predicted as spam.
        assert ("ham", "spam", 200) in model.holdout().confusion_matrix.rows
        assert ("spam", "ham", 10) in model.holdout().confusion_matrix.rows


def test_multiclass_calibration_is_evaluated_out_of_fold(new_duckdb):
    db = new_duckdb()
    keys = db.sql("SELECT 'k' || range AS k, md5(k) < '33' FROM range(40) ORDER BY k").rows
    odd, other = [key for key, is_held in keys if is_held][:2]
    usual = [(word, word) for word in ("red", "green", "blue")] * 10
    rows = [(*row, key) for key, is_held in keys if not is_held or key == other for row in usual]
    load_rows(db, "docs", rows + [("red", "blue", odd)] * 30, ["body", "label", "customer"])
    model = db.train("m", build_bayes(holdout=0.2, key="customer", **ISOTONIC), "docs")
    # Half of the 60 held-out rows are misclassified, so calibrating on all of them would
    # lower the probabilities below 0.9.
    assert [row[1:] for row in model.holdout().coverage if row[0] == 0.9] == [(0.5, 0)]


def assert_curves_match_scikit_learn(evaluation, is_positive, chance):
    chance = chance.round(12)  # Round so that texts with equal words have tied probabilities.
    assert evaluation.metrics["auc"] == approx(metrics.roc_auc_score(is_positive, chance))
    average = metrics.average_precision_score(is_positive, chance)
    assert evaluation.metrics["average_precision"] == approx(average)
    fpr, tpr, at = metrics.roc_curve(is_positive, chance, drop_intermediate=False)
    precision, recall, _ = metrics.precision_recall_curve(is_positive, chance)
    for curve, whole in [
        (evaluation.roc_curve, np.c_[at, fpr, tpr]),
        (evaluation.precision_recall_curve, np.c_[at[1:], precision[-2::-1], recall[-2::-1]]),
    ]:
        points = np.array([row[1:] for row in curve])
        if len(at) > 201:
            assert 100 < len(points) <= 202
            places = [
                np.abs(whole - point).sum(axis=1)[1:-1].argmin() + 1 for point in points[1:-1]
            ]
            whole = whole[[0, *places, -1]]
        assert points == approx(whole)


@pytest.mark.parametrize(("rows", "options"), [(120, {"positive": "a"}), (900, ISOTONIC)])
def test_curves_match_scikit_learn(db, rows, options):
    model = train_bayes(db, generate_corpus(1, 500, "ab"), holdout=0.3, **options)
    later, positive = generate_corpus(2, rows, "ab"), options.get("positive", "b")
    load_rows(db, "later", later)
    chance = get_label_probability(positive, model.predict_table("later", keep=[]))
    assert_curves_match_scikit_learn(
        model.evaluate("later"), [label == positive for _, label in later], chance
    )
    for view in ("roc_curve", "precision_recall_curve"):
        table = getattr(model.holdout(), view)
        stored = db.sql(f"SELECT {', '.join(table.columns)} FROM sqlml.{view} ORDER BY 2 DESC")
        assert stored.rows == table.rows != []


def test_multiclass_model_has_curves_for_any_label(db):
    model, later = train_bayes(db, generate_corpus(1), holdout=0.3), generate_corpus(2, 40)
    load_rows(db, "later", later)
    assert not model.holdout().roc_curve
    ranked = db.sql("SELECT body, probability FROM later, sqlml.m_rank(body) r WHERE r.label = 'c'")
    chance = np.array([dict(ranked.rows)[text] for text, _ in later])
    assert_curves_match_scikit_learn(
        model.evaluate("later", positive="c"), [row[1] == "c" for row in later], chance
    )
    with pytest.raises(sqlml.Error, match='no label "e"'):
        model.evaluate("later", positive="e")


def test_retraining_and_rollback_preserve_threshold(db_and_retrain):
    db, retrain = db_and_retrain
    train_bayes(
        db, generate_repetitive_corpus(1, "ab", 300), holdout=0.4, calibrate=True, threshold="auto"
    )

    def fetch_state():
        decision = db.sql("SELECT positive, threshold, is_calibrated FROM sqlml.decisions").rows
        return decision + db.model("m").rank("w3 w9").rows

    first = fetch_state()
    assert retrain()[0] == "succeeded"
    assert fetch_state() == approximate_rows(first, 1e-9)
    load_rows(db, "docs", generate_repetitive_corpus(1, "ab", 450))
    assert retrain()[0] == "succeeded"
    assert fetch_state()[0] != first[0] and fetch_state()[0][2]
    db.rollback("m")
    assert fetch_state() == approximate_rows(first, 1e-9)


def test_rollback_procedure_updates_inline_expression(pg):
    load_customers(pg)
    for threshold in (0.05, None):
        pg.train("m", sqlml.NaiveBayes(target="y", positive="gone", threshold=threshold), "t")
    both = "SELECT sqlml.m_predict(0), prediction FROM sqlml.m_score(0)"
    assert pg.sql(both).rows == [("stayed", "stayed")]
    pg.sql("CALL sqlml.rollback('m')")
    assert pg.sql(both).rows == [("gone", "gone")]


def test_copy_preserves_threshold_and_calibration(pg, new_duckdb):
    db = new_duckdb()
    load_customers(db)
    options = {"positive": "gone", "holdout": 0.4, "calibrate": True, "threshold": 0.2}
    model = db.train("m", sqlml.NaiveBayes(target="y", **options), "t")
    db.copy("m", pg)
    copy = pg.model("m")
    for x in (-3, 0, 0.6, 1, 3):
        assert copy.rank(x).rows == approximate_rows(model.rank(x), 1e-9)
        assert copy.predict(x) == model.predict(x)
    assert copy.holdout().roc_curve.rows == model.holdout().roc_curve.rows


def test_small_holdout_disables_calibration(db, caplog):
    model = train_bayes(db, holdout=0.1, calibrate=True, threshold="auto")
    assert "not calibrated" in caplog.text and "so it is 0.5" in caplog.text
    assert model.score("win")[0][:2] == ("spam", approx(0.75))
    assert model.describe()["decision"].rows == [("spam", 0.5, False)]


def test_positive_option_accepts_values_of_target_type(db, caplog):
    odd = "it's <score> #1 %s {{x}}"
    train_bayes(db, [("win", odd), ("lunch", "z")], threshold=0.1, positive=odd)
    assert fetch_scalar(db, f"SELECT sqlml.m_predict('lunch') = {quote_literal(odd)}")
    assert (
        train_bayes(db, [("win", 1), ("lunch", 2)], "n", threshold=0.1, positive=1).predict("lunch")
        == 1
    )
    train_bayes(db, [("win", "gone"), *[("lunch", "stayed")] * 3], threshold=0.1)
    assert 'probability of "stayed", the more frequent label' in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"threshold": 1}, "below 1"),
        ({"threshold": "best"}, "a number or auto"),
        ({"threshold": "auto"}, "needs a holdout"),
        ({"calibrate": True}, "needs a holdout"),
        ({"threshold_metric": "accuracy"}, "goes with the threshold auto"),
        ({"threshold": 0.3}, "has 4 labels, and a threshold needs two"),
        ({"positive": "e"}, 'no label "e" to be the positive one. It has: a, b, c, d.'),
    ],
)
def test_invalid_decision_options_are_rejected(new_duckdb, options, cause):
    with pytest.raises(sqlml.Error, match=cause):
        train_bayes(new_duckdb(), generate_corpus(1, 60), **options)


def test_calibration_preserves_row_order(new_duckdb):
    db = new_duckdb()

    @settings(max_examples=2)
    @given(st.integers(0, 1000), st.floats(0.05, 0.95), st.sampled_from("ab"))
    def assert_property(seed, threshold, positive):
        raw = train_bayes(db, generate_corpus(seed, 150, "ab"), "raw").predict_table(
            "docs", keep=[]
        )
        algorithm = build_bayes(holdout=0.4, **ISOTONIC, threshold=threshold, positive=positive)
        predicted = db.train("m", algorithm, "docs").predict_table("docs", keep=[])
        chance = get_label_probability(positive, predicted)
        assert np.diff(chance[get_label_probability(positive, raw).argsort()]).min() > -1e-9
        assert [label == positive for label, _ in predicted] == list(chance >= threshold - 1e-10)

    assert_property()
