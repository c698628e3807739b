"""Tests that compare naive Bayes on tabular features, with and without text, to scikit-learn."""

from hashlib import md5

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.special import softmax
from scipy.stats import norm
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import log_loss
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB

import sqlml
from tests.helpers import approximate_rows, fetch_scalar, generate_corpus, load_columns

NUMBERS, CATEGORIES = ["a", "b"], ["city", "member"]
COLUMNS = [*NUMBERS, *CATEGORIES]
WITH_TEXT = {"text": "body", "features": COLUMNS, "stem": False}


def train_classifier(db, source="t", name="m", **options):
    algorithm = sqlml.NaiveBayes(**{"target": "y", "holdout": 0, "calibrate": False} | options)
    return db.train(name, algorithm, source, replace=True)


def load_synthetic_rows(db, rows=400, **changed):
    random = np.random.default_rng(rows)
    body, y = zip(*generate_corpus(1, rows, "abc"), strict=True)
    place = np.searchsorted(["a", "b", "c"], y)
    cities = np.array(["Lima", "Oslo", "Rome", "it's"])
    columns = {
        "id": range(rows),
        "a": random.normal(50 + 4 * place, 3 + place),
        "b": random.normal(-place, 2),
        "city": cities[(place + random.geometric(0.5, rows)) % 4],
        "member": random.random(rows) < 0.2 + 0.2 * place,
        "body": body,
        "y": y,
    }
    return load_columns(db, **columns | changed)


def compute_reference_probabilities(
    learned, asked, numbers=NUMBERS, categories=CATEGORIES, words=None, alpha=0.1, **smoothing
):
    """Return probabilities for `asked` from the summed log likelihoods of scikit-learn models."""
    prior = np.log(learned.y.value_counts(normalize=True).sort_index().to_numpy())
    scores = np.tile(prior, (len(asked), 1))

    def add_log_likelihoods(model, x, new_x, rows=slice(None)):
        scores[rows] += model.fit(x, learned.y).predict_joint_log_proba(new_x) - prior

    if numbers:
        add_log_likelihoods(GaussianNB(**smoothing), learned[numbers], asked[numbers])
    for name in categories:
        levels = pd.Index(learned[name].unique())
        x, new_x = (levels.get_indexer(rows[name])[:, None] for rows in (learned, asked))
        seen = new_x[:, 0] >= 0
        add_log_likelihoods(CategoricalNB(alpha=alpha), x, new_x[seen], seen)
    if words:
        counter = CountVectorizer().fit(learned.body)
        add_log_likelihoods(
            words(alpha=alpha), counter.transform(learned.body), counter.transform(asked.body)
        )
    return softmax(scores, axis=1)


def rank_labels(model, *values):
    return [probability for _, probability in sorted(model.rank(*values).rows)]


def assert_predictions_match(db, model, rows, expected, table="t"):
    """Assert that every prediction interface and the log loss match `expected` probabilities."""
    labels, names = np.unique(rows.y), [each.name for each in model.signature.arguments]
    batch = model.predict_table(table).to_pandas().sort_values("id")
    assert list(batch.prediction) == list(labels[expected.argmax(axis=1)])
    assert list(batch.probability) == approx(list(expected.max(axis=1)), rel=1e-9)
    by_row = db.sql(f"SELECT sqlml.m_predict({', '.join(names)}) FROM {table} ORDER BY id")
    assert [label for (label,) in by_row] == list(batch.prediction)
    assert rank_labels(model, *rows[names].iloc[0]) == approx(list(expected[0]), rel=1e-9)
    assert model.evaluate(table).metrics["log_loss"] == approx(log_loss(rows.y, expected))


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({"alpha": 2}, {"alpha": 2}),
        ({"features": NUMBERS, "var_smoothing": 0.001}, {"categories": [], "var_smoothing": 0.001}),
        ({"features": CATEGORIES}, {"numbers": []}),
        (WITH_TEXT, {"words": MultinomialNB}),
        (WITH_TEXT | {"variant": "bernoulli"}, {"words": BernoulliNB}),
    ],
    ids=["every column", "numbers", "categories", "with text", "with bernoulli"],
)
def test_column_probabilities_match_scikit_learn(db, options, reference):
    rows = load_synthetic_rows(db)
    model = train_classifier(db, key="id", holdout=0.25, **options)
    assert_predictions_match(
        db, model, rows, compute_reference_probabilities(rows, rows, **reference)
    )
    held = is_holdout_row(rows)
    expected = compute_reference_probabilities(rows[~held], rows[held], **reference)
    assert model.metrics["log_loss"] == approx(log_loss(rows.y[held], expected), rel=1e-9)


def is_holdout_row(rows):
    return rows.id.map(lambda key: int(md5(b"%d" % key).hexdigest()[:8], 16) < 2**30)


@pytest.mark.parametrize("clip", [0, 0.05])
def test_holdout_model_excludes_held_out_rows(db, clip):
    rows = load_synthetic_rows(db)
    held = is_holdout_row(rows)
    odd = rows.id == rows.id[held].min()
    rows = load_synthetic_rows(
        db, a=rows.a.mask(odd, 1e12), city=rows.city.mask(held & (rows.id < 40), "Ur")
    )
    model = train_classifier(db, key="id", holdout=0.25, clip=clip)

    def clip_rows(by):
        bounds = (by[NUMBERS].quantile(share) for share in (clip, 1 - clip))
        return rows.assign(**rows[NUMBERS].clip(*bounds, axis=1)) if clip else rows

    trial = clip_rows(rows[~held])
    expected = compute_reference_probabilities(trial[~held], trial[held])
    assert model.metrics["log_loss"] == approx(log_loss(rows.y[held], expected), rel=1e-9)
    if clip:
        assert_predictions_match(
            db, model, rows, compute_reference_probabilities(clip_rows(rows), clip_rows(rows))
        )


def test_views_and_summary_report_parameters(db):
    rows = load_synthetic_rows(db)
    shown = train_classifier(db, alpha=1).describe()
    normal = GaussianNB().fit(rows[NUMBERS], rows.y)
    numbers = db.sql("SELECT * FROM sqlml.number_distributions ORDER BY label, place").to_pandas()
    assert list(numbers["mean"]) == approx(list(normal.theta_.flat), rel=1e-12)
    assert list(numbers.variance) == approx(list(normal.var_.flat - normal.epsilon_), rel=1e-12)
    assert list(numbers.std_dev**2) == approx(list(normal.var_.flat), rel=1e-12)
    counted = CategoricalNB().fit(pd.factorize(rows.city, sort=True)[0][:, None], rows.y)
    query = "SELECT * FROM sqlml.level_probabilities WHERE feature = 'city' ORDER BY label, place"
    levels = db.sql(query).to_pandas()
    assert list(levels.row_count) == list(counted.category_count_[0].flat)
    assert list(np.log(levels.p_level_given_label)) == approx(counted.feature_log_prob_[0].ravel())
    posterior = counted.predict_proba([[0], [1], [2], [3]])
    assert list(levels.p_label_given_level) == approx(posterior.T.ravel())
    assert len(shown["numbers"]) == 6
    assert shown["labels"][0][3].startswith("city=Oslo")


@pytest.mark.parametrize("text", [(), ("w3 w9 w9 unheard",)], ids=["columns", "with text"])
def test_explanation_omits_missing_and_unknown_values(db, text):
    rows = load_synthetic_rows(db)
    model = train_classifier(db, **(WITH_TEXT if text else {}))
    inputs = (*text, 55, None, "Atlantis", True)
    asked = pd.DataFrame({"body": text or "", "a": [55], "member": True})
    expected = compute_reference_probabilities(
        rows, asked, ["a"], ["member"], MultinomialNB if text else None
    )
    assert rank_labels(model, *inputs) == approx(list(expected[0]), rel=1e-9)
    (best, first), (runner_up, second), _ = model.rank(*inputs)
    explained = model.explain(*inputs).to_pandas()
    assert set(zip(explained.prediction, explained.runner_up, strict=True)) == {(best, runner_up)}
    assert explained.contribution.sum() == approx(np.log(first / second))
    of_feature = explained.groupby("feature").contribution.sum()
    assert (of_feature["b"], of_feature["city"]) == (0, 0)
    ours, theirs = (rows.a[rows.y == label] for label in (best, runner_up))
    densities = [norm.logpdf(55, each.mean(), each.std(ddof=0)) for each in (ours, theirs)]
    assert of_feature["a"] == approx(densities[0] - densities[1])
    assert of_feature["(baseline)"] == approx(np.log(len(ours) / len(theirs)))
    words = explained.value[explained.feature == "body"]
    assert set(words) == ({"w3", "w9"} if text else set())
    members = '"body": "w3 w9 w9", ' * len(text) + '"a": 55, "member": true'
    assert fetch_scalar(db, f"SELECT sqlml.m_predict_json('{{{members}}}')") == best


@pytest.mark.parametrize("options", [{}, WITH_TEXT], ids=["columns", "with text"])
def test_threshold_applies_in_every_interface(db, options):
    rows = load_synthetic_rows(db)
    rows = load_synthetic_rows(db, y=rows.y == "c")
    model = train_classifier(db, threshold=0.05, **options)
    reference_probabilities = compute_reference_probabilities(
        rows, rows, words=MultinomialNB if options else None
    )[:, 1]
    names = [each.name for each in model.signature.arguments]
    by_row = db.sql(f"SELECT sqlml.m_predict({', '.join(names)}) FROM t ORDER BY id")
    batch = model.predict_table("t").to_pandas().sort_values("id")
    assert (
        [label for (label,) in by_row]
        == list(batch.prediction)
        == list(reference_probabilities >= 0.05)
    )
    borderline = rows[names][
        (reference_probabilities > 0.05) & (reference_probabilities < 0.5)
    ].iloc[0]
    assert model.explain(*borderline).to_pandas().prediction.all()


def test_calibration_corrects_duplicated_features(new_duckdb):
    rows = load_synthetic_rows(db := new_duckdb(), rows=3000)
    db.load(rows[["y"]].assign(**{f"a{copy}": rows.a for copy in range(6)}), "copies")
    plain, calibrated = (
        train_classifier(db, "copies", holdout=0.3, calibrate=each)
        .evaluate("copies")
        .metrics["log_loss"]
        for each in (False, True)
    )
    assert calibrated < 0.6 * plain


def test_score_ignores_rare_levels_and_uses_missing_level(db):
    load_columns(db, c=[None] * 5 + ["x"] * 4 + ["rare"], y=[0] * 4 + [1] * 6)
    model = train_classifier(db, max_levels=2, alpha=1)
    assert rank_labels(model, "rare") == rank_labels(model, "new") == approx([0.4, 0.6])
    joint = np.array([0.4 * 5 / 7, 0.6 * 2 / 9])
    assert rank_labels(model, None) == approx(joint / joint.sum())


def test_constant_and_empty_columns_do_not_affect_probabilities(db):
    rows = load_synthetic_rows(db)
    rows = load_synthetic_rows(
        db,
        y=rows.y.mask(rows.id == 7, "lone"),
        b=rows.b.mask(rows.y == "b"),
        constant=[0.1] * len(rows),
        empty=[np.nan] * len(rows),
    )
    model = train_classifier(db, features=["a", "constant", "empty"], holdout=0.2)
    assert_predictions_match(
        db, model, rows, compute_reference_probabilities(rows, rows, ["a"], [])
    )
    assert rank_labels(model, 52, 1e9, 3) == rank_labels(model, 52, None, None)
    model = train_classifier(db, features="b")
    known = [rows.b if label == "b" else rows.b[rows.y == label] for label in "abc"]
    densities = [norm.pdf(1, each.mean(), each.std(ddof=0)) for each in known]
    joint = densities * rows.y.value_counts()[list("abc")].to_numpy()
    assert rank_labels(model, 1) == approx([*joint / joint.sum(), 0])


def test_probabilities_match_reference_at_extreme_magnitudes(db):
    rows = load_synthetic_rows(db)
    scaled = load_synthetic_rows(db, a=rows.a * 1e95, b=rows.b * 1e-120, dust=rows.b * 1e-310)
    model = train_classifier(db, features=["a", "b", "dust"], holdout=0.2)
    # Variance smoothing for column b is capped at 0.1 times the variance of b.
    expected = compute_reference_probabilities(
        rows, rows, ["a"], []
    ) * compute_reference_probabilities(rows, rows, ["b"], [], var_smoothing=0.1)
    expected /= rows.y.value_counts().sort_index().to_numpy()
    assert_predictions_match(db, model, scaled, expected / expected.sum(axis=1, keepdims=True))
    for odd in (float("inf"), -1e300):
        assert rank_labels(model, odd, odd, odd) == rank_labels(model, None, None, None)


EXTREMES = [0.0, 5e-324, -1e-200, 1e-140, 1e-125, 0.1, 1.0, -3.0, 1e9, 9e99, -1e300, np.inf, None]


def test_arbitrary_numbers_give_valid_probabilities(db):
    cell = st.sampled_from(EXTREMES)

    @settings(max_examples=4)
    @given(st.lists(st.lists(cell, min_size=1, max_size=4), min_size=8, max_size=8), st.randoms())
    def check_property(pools, random):
        columns = {f"x{n}": random.choices(pool, k=60) for n, pool in enumerate(pools)}
        numbers = {name: np.array(each, dtype=float) for name, each in columns.items()}
        load_columns(db, id=range(60), y=[n % 3 for n in range(60)], **numbers)
        model = train_classifier(db, key="id", holdout=0.3)
        assert np.isfinite(model.metrics["log_loss"])
        load_columns(db, "new", **dict.fromkeys(columns, np.array(EXTREMES, dtype=float)))
        batch = model.predict_table("new").to_pandas()
        assert batch.probability.between(1 / 3 - 1e-9, 1).all()
        row = random.randrange(len(EXTREMES))
        assert model.score(*batch.iloc[row][list(columns)])[0][1] == approx(batch.probability[row])

    check_property()


@pytest.mark.parametrize("db_and_retrain", ["duckdb-python", "postgresql-procedure"], indirect=True)
@pytest.mark.parametrize("options", [{}, WITH_TEXT], ids=["columns", "with text"])
def test_model_detects_drift_and_matches_reference_after_retraining_and_copy(
    db_and_retrain, connect, options
):
    db, retrain = db_and_retrain
    load_synthetic_rows(db, rows=1200)
    db.sql("CREATE TABLE later AS SELECT * FROM t WHERE id >= 1000")
    db.sql("DELETE FROM t WHERE id >= 1000")
    db.sql("UPDATE later SET y = 'A', city = 'Bern' WHERE id >= 1190")
    model = train_classifier(db, holdout=0.3, watermark="id", **options)
    inputs = (*["w3 w9"] * bool(options), 55, 0, "Rome", True)
    drift_levels = {row[0]: row[2] for row in model.drift("t")["features"]}
    assert drift_levels == dict.fromkeys(
        ["(prediction)", *COLUMNS, *["body"] * bool(options)], "none"
    )
    moved = model.drift("SELECT a + 9 AS a, b, city, member, body FROM t")["features"]
    assert {row[0]: row[2] for row in moved}["a"] == "large"

    db.sql("INSERT INTO t SELECT * FROM later")
    assert retrain(incremental=True) == ("succeeded", None)
    rows = db.sql("SELECT * FROM t").to_pandas()
    asked = pd.DataFrame([inputs], columns=[each.name for each in model.signature.arguments])
    expected = compute_reference_probabilities(
        rows, asked, words=MultinomialNB if options else None
    )
    assert rank_labels(model, *inputs) == approx(list(expected[0]), rel=1e-9)
    assert "mean of a under A" in [row[0] for row in model.diff()["largest_changes"]]
    db.copy("m", other := connect("other.duckdb"))
    assert other.model("m").rank(*inputs).rows == approximate_rows(model.rank(*inputs).rows, 1e-12)
    db.sql("UPDATE t SET y = chr(97 + CAST(id % 3 AS INTEGER))")
    assert retrain()[0] == "held_back"


@pytest.mark.parametrize(
    ("options", "reason"), [({"clip": 0.01}, "clip needs"), ({"max_levels": 2}, "levels of city")]
)
def test_incremental_retraining_reports_reason_for_full_scan(new_duckdb, caplog, options, reason):
    load_synthetic_rows(db := new_duckdb())
    train_classifier(db, watermark="id", **options)
    db.sql("INSERT INTO t SELECT * REPLACE (id + 400 AS id) FROM t")
    assert db.retrain("m", incremental=True).facts()["rows_used"] == 800
    assert reason in caplog.text


def test_missing_drop_skips_null_numbers_and_keeps_null_texts(db):
    rows = load_synthetic_rows(db)
    rows = load_synthetic_rows(db, body=rows.body.mask(rows.id < 30), a=rows.a.mask(rows.id >= 390))
    model = train_classifier(db, missing="drop", holdout=0.1, **WITH_TEXT)
    assert (model.facts()["rows_used"], model.evaluate("t").metrics["rows"]) == (390, 400)
    rows = rows.fillna({"body": ""})
    expected = compute_reference_probabilities(rows[:390], rows[:1], words=MultinomialNB)
    assert rank_labels(model, None, *rows[COLUMNS].iloc[0]) == approx(list(expected[0]), rel=1e-9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ngrams": 2}, "ngrams is about words, so it needs text"),
        ({"variant": "complement"}, "variant is about words"),
        ({"text": "body", "exclude": "id"}, "exclude is about other columns"),
        ({"text": "body", "var_smoothing": 0.1}, "with text it needs features"),
        (WITH_TEXT | {"variant": "word-sum"}, "Use multinomial or bernoulli"),
        ({"text": "body", "features": ["a", "BODY"]}, "both the text and a feature"),
        ({"missing": "median"}, "one of ignore, drop"),
        ({"exclude": COLUMNS}, "the option text would read its words"),
    ],
)
def test_invalid_options_are_rejected(new_duckdb, options, cause):
    load_synthetic_rows(db := new_duckdb())
    with pytest.raises(sqlml.Error, match=cause):
        train_classifier(db, **options)


def test_text_model_accepts_target_of_any_type(new_duckdb):
    load_columns(db := new_duckdb(), body=["red", "blue"], y=[["a"], ["b", "c"]])
    assert train_classifier(db, text="body").predict("blue") == ["b", "c"]


def test_too_many_label_feature_pairs_are_rejected(new_duckdb):
    columns = {f"x{number}": np.arange(1000.0) for number in range(11)}
    load_columns(db := new_duckdb(), y=range(1000), **columns)
    with pytest.raises(sqlml.Error, match="1000 labels and 11 features"):
        train_classifier(db)


def test_default_model_trains_on_raw_telco_data(db, data):
    db.load(data / "telco_churn.csv", "t")
    assert train_classifier(db, target="Churn").evaluate("t").metrics["auc"] >= 0.819
