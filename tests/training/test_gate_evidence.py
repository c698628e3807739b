"""Tests that the gate distinguishes shuffled, missing and renamed labels from valid updates."""

import numpy as np
import pytest
from scipy.stats import permutation_test, rankdata, spearmanr

import sqlml
from benchmarks.gate import CORRUPTED_SCENARIOS, SEPARATIONS, RowGenerator, simulate_retraining_runs
from tests.helpers import fetch_scalar, load_columns, load_rows, train_bayes
from tests.training.test_gate import generate_texts, shuffle_labels

SHUFFLE_MESSAGE = "no longer depends on the inputs"
TOO_FEW_ROWS_MESSAGE = "too few rows"


def load_points(db, seed, row_count=300, signal="a", is_regression=False, is_shuffled=False):
    """Load synthetic rows whose target is correlated with the feature `signal`."""
    random = np.random.default_rng(seed)
    features = {"a": random.normal(size=row_count), "b": random.normal(size=row_count)}
    y = features[signal] + random.normal(size=row_count) / 5
    y = random.permutation(y) if is_shuffled else y
    load_columns(db, **features, y=y if is_regression else np.where(y > 0, "yes", "no"))


def create_bayes(**options):
    return sqlml.NaiveBayes(**{"target": "y", "features": ["a", "b"], "holdout": 0} | options)


def run_gate_statement(db, name, **inputs):
    query = db._backend.dialect.render(f"gate/{name}", **inputs)
    return db.sql(query).to_dicts()[0]


@pytest.mark.parametrize("labels", ["ab", "abcd"])
def test_label_association_statistic_matches_permutation_test(db, labels):
    train_bayes(db, generate_texts(0, 40, labels))
    random = np.random.default_rng(0)
    actual = random.choice(list(labels), 150, p=random.dirichlet([3] * len(labels)))
    predicted = np.where(random.random(150) < 0.2, actual, random.choice(list(labels), 150))
    probability = random.uniform(0.5, 1, 150).round(1)
    load_columns(db, row_id=range(150), label=actual, prediction=predicted, probability=probability)
    result = run_gate_statement(
        db,
        "measure_label_association",
        role="live",
        version_id=1,
        scored_version_id=1,
        examples="(SELECT row_id, label FROM t)",
        predictions="(SELECT row_id, prediction, probability FROM t)",
    )
    weights = rankdata(probability)
    reference = permutation_test(
        [np.arange(150)],
        lambda order, axis: ((actual[order.astype(int)] == predicted) * weights).sum(axis),
        permutation_type="pairings",
        n_resamples=20_000,
        rng=0,
    )
    null = reference.null_distribution
    assert result["z"] == pytest.approx((reference.statistic - null.mean()) / null.std(), rel=0.03)
    assert result["score"] > 0


@pytest.mark.parametrize("unit", [1e-200, 1e-20, 1, 1e200])
def test_numeric_association_statistic_matches_spearman(db, unit):
    prediction, noise = np.random.default_rng(0).normal(size=(2, 80)).round(1)
    load_columns(db, target=unit * (prediction + noise), prediction=unit * prediction)
    result = run_gate_statement(db, "measure_number_association", role="live", predictions="t")
    expected = spearmanr(unit * prediction, unit * (prediction + noise)).statistic * np.sqrt(79)
    assert result["z"] == pytest.approx(expected)


def assess_statistics(db, row_count, live_z, trial_z, live_correlation=0.9):
    """Run the gate's assessment on z statistics `live_z` and `trial_z`, with z = 1 for "new"."""
    associations = f"""(
        SELECT
            *, row_count AS effective_rows, 1 AS degrees_of_freedom,
            0.5 AS score, false AS has_collapsed
        FROM (VALUES
            ('live', {row_count}.0, {live_z}, {live_correlation * row_count**0.5}),
            ('new', {row_count}.0, 1, 1),
            ('trial', {row_count / 2}, {trial_z}, 1)
        ) AS statistics (role, row_count, z, implied_z)
    )"""
    overlap = (
        "(SELECT 'all' AS tested_rows, 0 AS retained_share, 0 AS changed_share, "
        "false AS is_permuted)"
    )
    inputs = {"associations": associations, "overlap": overlap, "predicts_labels": True}
    inputs["lost_inputs"] = "(SELECT 1 WHERE false)"
    return run_gate_statement(db, "assess_associations", version_id=1, live_version_id=1, **inputs)


def test_critical_values_increase_with_row_count(db):
    load_points(db, 0, 100)
    db.train("m", create_bayes(), "t")
    for row_count in (1000, 2000):
        outlier = assess_statistics(db, row_count, live_z=1.5, trial_z=4)
        assert outlier["is_at_chance"] and not outlier["has_new_skill"]
    assert assess_statistics(db, 2000, live_z=4, trial_z=0)["is_at_chance"]
    new_relation = assess_statistics(db, 2000, live_z=0, trial_z=6)
    assert new_relation["has_new_skill"] and not new_relation["is_inconclusive"]
    assert assess_statistics(db, 2000, live_z=0, trial_z=3, live_correlation=0.12)["has_new_skill"]
    small_sample = assess_statistics(db, 100, live_z=0, trial_z=2.9)
    assert small_sample["has_new_skill"] and small_sample["is_inconclusive"]


def test_gate_rejects_overwritten_labels_despite_weak_new_correlation(db):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 1000))
    load_columns(db, a=a, b=b, y=np.where(a > 0, "yes", "no"))
    db.train("m", create_bayes(), "t")
    load_columns(db, a=a, b=b, y=np.where(b + 1.5 * noise > 0, "yes", "no"))
    assert "was overwritten" in db.retrain("m").held_back


@pytest.mark.parametrize("is_regression", [False, True])
def test_gate_without_holdout_distinguishes_label_shuffle_from_concept_drift(
    db_and_retrain, is_regression
):
    db, retrain = db_and_retrain
    load_points(db, 0, 90, is_regression=is_regression)
    linear = sqlml.LinearRegression(target="y", holdout=0)
    db.train("m", linear if is_regression else create_bayes(), "t")
    # Versions from release 0.1.0 or from `copy` have no row fingerprints.
    db.sql("DELETE FROM sqlml._row_fingerprints")
    for seed in (0, 1):
        load_points(db, seed, 90, is_regression=is_regression, is_shuffled=True)
        status, message = retrain()
        assert status == "held_back" and SHUFFLE_MESSAGE in message
    load_points(db, 2, 90, is_regression=is_regression)
    assert retrain() == ("succeeded", None)
    load_points(db, 3, 90, signal="b", is_regression=is_regression)
    assert retrain() == ("succeeded", None)
    assert fetch_scalar(db, "SELECT count(*) FROM sqlml._terms WHERE version_id < 0") == 0


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("algorithm", [sqlml.DecisionTree, sqlml.NearestNeighbors])
def test_gate_detects_shuffled_labels_for_overfitted_model(db, algorithm, task):
    name, is_regression = "m" * 40, task == "regression"
    load_points(db, 0, is_regression=is_regression)
    db.train(name, algorithm(target="y", holdout=0, task=task), "t")
    load_points(db, 0, is_regression=is_regression, is_shuffled=True)
    assert SHUFFLE_MESSAGE in db.retrain(name).held_back
    load_points(db, 1, is_regression=is_regression)
    assert db.retrain(name).is_live


def test_gate_warns_if_sample_size_is_insufficient(db_and_retrain):
    db, retrain = db_and_retrain
    load_points(db, 0, 14)
    db.train("m", create_bayes(), "t")
    load_points(db, 1, 14, is_shuffled=True)
    status, message = retrain()
    assert status == "succeeded" and TOO_FEW_ROWS_MESSAGE in message


def test_model_of_random_labels_is_promoted_with_warning(db, caplog):
    load_points(db, 0, is_shuffled=True)
    db.train("m", create_bayes(), "t")
    load_points(db, 1, is_shuffled=True)
    assert db.retrain("m").is_live
    assert TOO_FEW_ROWS_MESSAGE in caplog.text


def test_gate_rejects_overwritten_labels(db):
    load_points(db, 0, 1000)
    db.train("m", create_bayes(), "t")
    invert = "UPDATE t SET y = CASE y WHEN 'yes' THEN 'no' ELSE 'yes' END"
    db.sql(f"{invert} WHERE b > 0.1 AND b < 0.8")
    assert "was overwritten in about 2" in db.retrain("m").held_back
    load_points(db, 0, 1000)
    db.sql(invert)
    assert "was overwritten in about 100%" in db.retrain("m").held_back


@pytest.mark.parametrize("copy_count", [2, 5])
def test_gate_detects_shuffled_labels_in_duplicated_rows(db, copy_count):
    rows = generate_texts(0, 300)
    train_bayes(db, rows)
    load_rows(db, "docs", shuffle_labels(rows) * copy_count)
    assert "on 300 rows, the live version matches it no better" in db.retrain("m").held_back
    load_rows(db, "docs", generate_texts(1, 300) * copy_count)
    assert db.retrain("m").is_live


def test_gate_counts_duplicate_rows_of_categorical_input(db, caplog):
    load_columns(db, a=list("xyz") * 50, y=["yes", "no", "no"] * 50)
    db.train("m", create_bayes(features=["a"]), "t")
    db.sql("INSERT INTO t SELECT * FROM t")
    assert db.retrain("m").is_live
    assert TOO_FEW_ROWS_MESSAGE not in caplog.text


@pytest.mark.parametrize(
    ("algorithm", "assignment"),
    [
        (sqlml.NaiveBayes(text="body", target="label", holdout=0), "body = md5(body)"),
        (sqlml.NaiveBayes(features=["kind", "noise"], target="label", holdout=0), "kind = NULL"),
        (sqlml.LinearRegression(features=["x", "noise"], target="y", holdout=0), "x = 0"),
    ],
    ids=["text", "category", "number"],
)
def test_gate_without_holdout_rejects_constant_or_missing_input(db, algorithm, assignment):
    texts, labels = zip(*generate_texts(0, 200), strict=True)
    x, noise, errors = np.random.default_rng(0).normal(size=(3, 200))
    load_columns(db, body=texts, kind=labels, label=labels, x=x, noise=noise, y=3 * x + errors)
    db.train("m", algorithm, "t")
    db.sql(f"UPDATE t SET {assignment}")
    assert "an input is now constant or missing" in db.retrain("m").held_back


def test_gate_accepts_uninformative_feature_that_became_constant(db):
    load_points(db, 0)
    db.train("m", create_bayes(), "t")
    db.sql("UPDATE t SET b = 0")
    assert db.retrain("m").is_live


def test_gate_rejects_swapped_labels_until_promoted(db):
    train_bayes(db, generate_texts(0), holdout=0.1, calibrate=False)
    db.sql("UPDATE docs SET label = translate(label, 'ab', 'ba')")
    assert "was overwritten in about 6" in db.retrain("m").held_back
    db.promote("m", 2)
    assert db.retrain("m").is_live


def test_gate_rejects_rescaled_target_and_accepts_small_revision(db):
    load_points(db, 0, is_regression=True)
    db.train("m", sqlml.LinearRegression(target="y", holdout=0), "t")
    db.sql("UPDATE t SET y = y * 1.01")
    assert db.retrain("m").is_live
    db.sql("UPDATE t SET y = y / 100")
    assert "was overwritten in about 100%" in db.retrain("m").held_back


def test_gate_rejects_shuffled_labels_in_added_rows(db):
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, 4000))
    is_added = np.arange(4000) >= 2500
    # The added rows are near the decision boundary, a = 0.
    a = np.where(is_added, a / 4, a + np.sign(a))
    y = np.where(a + noise / 3 > 0, "yes", "no")
    load_columns(db, a=a[:2500], b=b[:2500], y=y[:2500])
    first = db.train("m", create_bayes(holdout=0.3), "t")
    load_columns(db, a=a, b=b, y=np.where(is_added, random.permutation(y), y))
    assert "added rows" in db.retrain("m").held_back
    load_columns(db, a=a, b=b, y=y)
    harder = db.retrain("m")
    assert harder.is_live and harder.metrics["accuracy"] < first.metrics["accuracy"] - 0.05


def test_gate_detects_shuffle_of_rare_label(db):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 40_000))
    y = np.where(a > 3.1, "fraud", "ok")
    load_columns(db, a=a, b=b, y=y)
    db.train("m", create_bayes(), "t")
    load_columns(db, a=a + 1e-6, b=b, y=random.permutation(y))
    assert SHUFFLE_MESSAGE in db.retrain("m").held_back


def test_gate_detects_shuffled_labels_if_live_version_is_copy(db, new_duckdb):
    origin, rows = new_duckdb(), generate_texts(0, 100, "ab")
    train_bayes(origin, rows)
    load_rows(db, "docs", shuffle_labels(rows))
    origin.copy("m", db)
    assert SHUFFLE_MESSAGE in db.retrain("m").held_back


def test_gate_reports_missing_and_renamed_labels(db_and_retrain):
    db, retrain = db_and_retrain
    rows = [*generate_texts(0, 600, "abcdefghijkl"), ("once", "rare"), ("twice", "rare")]
    train_bayes(db, rows)
    load_rows(db, "docs", [row for row in rows if row[1] != "c"] + [("c1", "c")])
    status, message = retrain()
    assert status == "held_back" and '"c" (' in message and " to 1)" in message
    load_rows(db, "docs", generate_texts(1, 600, "abcdefghij"))
    message = retrain()[1]
    assert '"k" (' in message and '"l" (' in message and "rare" not in message
    load_rows(db, "docs", [(text, label.replace("rare", "Rare")) for text, label in rows])
    assert retrain() == (
        "held_back",
        'A label has changed in case or whitespace: "rare" as "Rare".',
    )
    load_rows(db, "docs", rows[:-2])
    assert retrain() == ("succeeded", None)


@pytest.mark.parametrize(
    "algorithm",
    [
        sqlml.Forecast(time="day", value="y", by="shop", backtest=0, period=1),
        sqlml.LinearRegression(target="y", features=["day"], by="shop", holdout=0),
    ],
)
def test_gate_reports_missing_series_or_group(db, algorithm):
    days = list(range(12)) * 8
    load_columns(db, day=days, shop=np.repeat(list("abcdefgh"), 12), y=[d + d % 3.0 for d in days])
    db.train("m", algorithm, "t")
    db.sql("DELETE FROM t WHERE shop = 'e'")
    assert db.retrain("m").held_back.endswith('most of their rows: "e" (12 to 0).')


def test_gate_rejects_row_count_decrease_of_25_percent(db):
    load_columns(db, basket=[i // 2 for i in range(400)], item=["tea", "jam"] * 200)
    db.train("m", sqlml.AssociationRules(basket="basket", item="item"), "t")
    db.sql("DELETE FROM t WHERE basket >= 180")
    assert db.retrain("m").is_live
    db.sql("DELETE FROM t WHERE basket >= 135")
    assert "The usable rows fell from" in db.retrain("m").held_back


@pytest.mark.parametrize(
    ("row_count", "strength", "rounds"),
    [
        (100, "weak", 1),
        *(
            pytest.param(row_count, strength, 3, marks=pytest.mark.slow)
            for row_count in (1000, 10_000)
            for strength in SEPARATIONS
        ),
    ],
)
def test_gate_rejects_only_corrupted_sources_in_simulation(new_duckdb, row_count, strength, rounds):
    process = RowGenerator(np.random.default_rng(0), SEPARATIONS[strength])
    algorithm = sqlml.NaiveBayes(target="y", features=["x1", "x2", "x3"], holdout=0)
    outcomes = set(simulate_retraining_runs(new_duckdb(), algorithm, process, row_count, rounds))
    assert {kind for kind, outcome in outcomes if outcome == "held_back"} == set(
        CORRUPTED_SCENARIOS
    )
    assert {kind for kind, outcome in outcomes if outcome != "held_back"} == {"grown", "fresh"}


def test_gate_accepts_case_change_in_citext_label(pg):
    pg.sql("CREATE EXTENSION citext")
    load_points(pg, 0)
    source = "SELECT a, b, CAST(y AS citext) AS y FROM t"
    pg.train("m", create_bayes(), source)
    pg.sql("UPDATE t SET y = upper(y), a = a + 0.001")
    pg.sql("CALL sqlml.retrain('m')")
    assert pg.sql("SELECT last_run, message FROM sqlml.status")[0] == ("succeeded", None)
