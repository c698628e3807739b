"""Tests of cross-validation, grid search and model comparison."""

import json
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from pytest import approx
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import sqlml
from sqlml.algorithms import ALGORITHMS
from sqlml.algorithms.supervised.options import SupervisedOptions
from sqlml.model_selection.sandbox import Sandbox
from sqlml.schema import migrations
from tests.helpers import (
    approximate_rows,
    build_bayes,
    fetch_scalar,
    generate_corpus,
    list_tables,
    load_columns,
    load_rows,
    train_bayes,
)


@pytest.fixture
def captured_folds(monkeypatch):
    """Return a list that collects the test rows of each fold, in order of creation."""
    folds, materialize = [], Sandbox.materialize

    def capture_test_rows(sandbox, name, query):
        table = materialize(sandbox, name, query)
        if name == "test_rows":
            folds.append(sandbox.backend.execute(f"SELECT * FROM {table}").rows)
        return table

    monkeypatch.setattr(Sandbox, "materialize", capture_test_rows)
    return folds


def build_split(folds):
    rows = [row for fold in folds for row in fold]
    return rows, PredefinedSplit([number for number, fold in enumerate(folds) for _ in fold])


def snapshot_database(db):
    internal_tables = migrations.list_internal_tables(db._backend)
    return list_tables(db), {
        name: fetch_scalar(db, f"SELECT count(*) FROM sqlml.{name}") for name in internal_tables
    }


def test_vocabulary_is_fitted_within_each_fold(db, captured_folds):
    corpus = generate_corpus(1, 150, "abc", vocabulary=400)
    load_rows(db, "docs", [*corpus, ("w1", None)])
    result = db.cross_validate(build_bayes(), "docs", folds=3)
    rows, split = build_split(captured_folds)
    assert sorted(rows) == sorted(corpus)
    pipeline, (texts, labels) = (
        make_pipeline(CountVectorizer(), MultinomialNB()),
        zip(*rows, strict=True),
    )
    losses = -cross_val_score(pipeline, texts, labels, cv=split, scoring="neg_log_loss")
    assert [each["log_loss"] for each in result.folds.to_dicts()] == approx(losses)
    expected = ("log_loss", losses.mean(), losses.std(ddof=1), losses.min(), losses.max(), 3)
    assert [row for row in result.summary if row[0] == "log_loss"] == approximate_rows(
        [expected], 1e-9
    )


def test_imputation_is_fitted_within_each_fold(db, captured_folds):
    random = np.random.default_rng(0)
    x = random.exponential(size=60)
    x_with_nulls = [None if number % 4 == 0 else each for number, each in enumerate(x)]
    # row_rank and group_id are also internal column names in the fold assignment query.
    load_columns(db, row_rank=x_with_nulls, group_id=3 * x + random.normal(size=60))
    result = db.cross_validate(sqlml.LinearRegression(target="group_id"), "t", folds=3)
    rows, split = build_split(captured_folds)
    rows, pipeline = (
        np.array(rows, float),
        make_pipeline(SimpleImputer(add_indicator=True), LinearRegression()),
    )
    assert result.metrics["r2"] == approx(
        cross_val_score(pipeline, rows[:, :1], rows[:, 1], cv=split).mean()
    )


def test_folds_are_stratified_and_identical_across_engines(pg, new_duckdb, captured_folds):
    duckdb = new_duckdb()

    @settings(max_examples=2)
    @given(st.integers(0, 99), st.booleans())
    def assert_folds_match(seed, has_key):
        random, captured_folds[:] = Random(seed), []
        rows = [(f"Wörd{n} {'aB'[n % 2]}", "yn"[n % 5 > 0], n // 2) for n in range(60)]
        rows += random.choices(rows, k=30)
        for db in (duckdb, pg):
            load_rows(db, "docs", random.sample(rows, len(rows)), ["body", "label", "who"])
            db.cross_validate(
                build_bayes(key="who" if has_key else None), "docs", folds=2, fold_seed=seed
            )
        assert [sorted(fold) for fold in captured_folds[:2]] == [
            sorted(fold) for fold in captured_folds[2:]
        ]
        first, second = ({row[2 if has_key else 0] for row in fold} for fold in captured_folds[:2])
        assert len(first) == len(second) and not first & second
        assert has_key or len({row for row in captured_folds[0] if row[1] == "y"}) == 6

    assert_folds_match()


def test_frequently_repeated_inputs_appear_in_every_fold(db):
    load_rows(db, "docs", [("win", "spam")] * 20 + [("lunch", "ham")] * 30 + [("tea", "ham")] * 10)
    result = db.cross_validate(build_bayes(), "docs", folds=2)
    assert [row[1:3] for row in result.folds] == [(30, 1), (30, 1)]


def test_cross_validation_leaves_database_unchanged(db, monkeypatch):
    train_bayes(db, generate_corpus(1, 60))
    before = snapshot_database(db)
    db.cross_validate("m", folds=2)
    assert snapshot_database(db) == before
    single_minority_row = "SELECT body, 'a' AS label FROM docs UNION ALL SELECT 'odd', 'b'"
    for source, options, cause in [
        (single_minority_row, {"folds": 2}, "In fold . of 2: .* only one label"),
        ("SELECT * FROM docs LIMIT 3", {}, "5 folds need as many rows .* has 3"),
        ("SELECT body FROM docs", {}, 'no column "label"'),
        ("docs", {"folds": 20, "time_limit": "0.2s"}, "time limit of 0.2s"),
    ]:
        with pytest.raises(sqlml.Error, match=cause):
            db.cross_validate(build_bayes(), source, **options)
        assert snapshot_database(db) == before

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("sqlml.plans.runner.select_rows", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        db.cross_validate("m")
    assert snapshot_database(db) == before


@pytest.mark.parametrize(
    "name", [n for n, each in ALGORITHMS.items() if issubclass(each, SupervisedOptions)]
)
def test_cross_validation_supports_every_supervised_algorithm(new_duckdb, name):
    db, random = new_duckdb(), np.random.default_rng(0)
    x = random.normal(size=300)
    load_columns(db, x=x, y=(x + random.normal(size=300) / 3 > 0.5).astype(int))
    options = {
        "trees": 2,
        "max_depth": 2,
        "threshold": 0.3,
        "calibrate": True,
        "holdout": 0.4,
    }
    known = {
        option: setting
        for option, setting in options.items()
        if option in ALGORITHMS[name].get_specs()
    }
    result = db.cross_validate(ALGORITHMS[name](target="y", **known), "t", folds=2)
    assert result.sum_row_counts("rows") == 300
    if "threshold" in known:
        assert result.metrics["f1"] > 0.7 and result.metrics["calibration_error"] < 0.15
    else:
        assert result.metrics["r2"] > 0.4


def test_tuning_ranks_candidates_and_trains_best_candidate(db):
    load_rows(db, "docs", generate_corpus(1, 120))
    grid = {"alpha": [1e-6, 1], "stem": [False]}
    tuning = db.tune(build_bayes(), "docs", grid, metric="log_loss", folds=2, into="My Trials")
    single_result = db.cross_validate(build_bayes(alpha=1e-6, stem=False), "docs", folds=2)
    stored = db.sql('SELECT * FROM "My Trials" ORDER BY place')
    assert (stored.columns, stored.rows) == (tuning.results.columns, tuning.results.rows)
    assert stored[1][:5] == (2, 1e-6, False, *map(approx, single_result.summary[2][1:3]))
    assert (tuning.best_options, db.model_names()) == ({"alpha": 1, "stem": False}, [])
    tuning.train("m")
    assert (db.algorithm("m").alpha, db.algorithm("m").stem) == (1, False)


@pytest.mark.parametrize(
    ("grid", "options", "cause"),
    [
        ({}, {}, "grid must map option names to values"),
        ({"alpah": [1]}, {}, 'Did you mean "alpha"'),
        ({"alpha": [1, -1]}, {}, "alpha must be at least"),
        ({"alpha": []}, {}, "no values of alpha"),
        ({"target": ["body"]}, {}, "same for every candidate"),
        ({"alpha": range(1, 99), "min_count": range(1, 9)}, {}, "784 candidates"),
        ({"alpha": [1]}, {"folds": 1}, "folds must be at least 2"),
        ({"alpha": [1]}, {"into": "docs"}, "docs already exists"),
        ({"alpha": [1]}, {"metric": "acuracy"}, 'Did you mean "accuracy"'),
        ({"min_count": [999]}, {}, "In fold 1 of 5, with min_count=999"),
    ],
)
def test_tuning_rejects_invalid_grid(new_duckdb, grid, options, cause):
    db = new_duckdb()
    load_rows(db, "docs", generate_corpus(1, 40))
    with pytest.raises(sqlml.Error, match=cause):
        db.tune(build_bayes(), "docs", grid, **options)


def test_compare_reports_overlap_with_training_rows(db, caplog):
    random = Random(1)
    noise = [(f"only{number}", random.choice("ab")) for number in range(200)]
    first = train_bayes(db, noise[:100], alpha=0.01)
    db.train("m", build_bayes(alpha=1000), "docs")
    load_rows(db, "later", noise[90:])

    on_rows = db.compare([first, "m"], "later").to_dicts()
    for row in on_rows:
        expected = db.model("m").evaluate("later", row["version"]).metrics["log_loss"]
        assert (row["log_loss"], row["in_training"]) == approx((expected, 10 / 110))
    assert "9% of these rows are also in the source of m:1" in caplog.text

    by_folds = db.compare(["m:1", "m:2"], folds=2).to_dicts()
    assert [(row["measured_on"], row["rows"]) for row in by_folds] == [("2 folds", 100)] * 2
    assert by_folds[0]["accuracy"] < 0.7 < first.evaluate("docs", 1).metrics["accuracy"]

    db.sql("DROP TABLE docs")
    sampled = db.compare(["m:1", "m:2"], "SELECT * FROM later WHERE random() < 0.5").to_dicts()
    assert sampled[0]["rows"] == sampled[1]["rows"]
    assert sampled[0]["in_training"] is None


def test_compare_rejects_incomparable_models(new_duckdb):
    db = new_duckdb()
    train_bayes(db)
    db.train("other", build_bayes(), "SELECT * FROM docs")
    db.train("reverse", build_bayes(text="label", target="body"), "docs")
    for models, cause in [
        (["m", "m:1"], "two or more different"),
        (["m", "m:2"], "has no version 2"),
        (["m", "m:x"], "has an invalid version number"),
        (["m", "other"], "different sources"),
        (["m", "reverse"], 'reverse:1 predicts "body" as a label'),
    ]:
        with pytest.raises(sqlml.Error, match=cause):
            db.compare(models)
    with pytest.raises(sqlml.Error, match="Give folds too"):
        db.compare(["m", "other"], "docs", workers=1)


def test_cross_validation_rejects_superuser_for_stored_source(pg, admin, postgres_url, connect):
    train_bayes(pg)
    superuser = connect(make_conninfo(admin.url, dbname=conninfo_to_dict(postgres_url)["dbname"]))
    with pytest.raises(sqlml.Error, match="Only the owner"):
        superuser.cross_validate("m")


@pytest.mark.parametrize("engine", ["duckdb"])
def test_cli_tunes_cross_validates_and_compares(run, address, installed):
    with sqlml.connect(address) as db:
        load_rows(db, "docs", generate_corpus(1, 120, "ab"))
    algorithm = ["naive-bayes", "--from", "docs", "--text", "body", "--target", "label"]
    grid_flags = [
        "--try",
        "threshold=0.999,none",
        "--try",
        "stop-words=none",
        "--try",
        "stem=false",
    ]
    tuned = run("tune", *algorithm, *grid_flags, "--folds", "2", "--train", "m", "--format", "json")
    best, worst = json.loads(tuned.stdout)
    assert (best["threshold"], worst["threshold"]) == (None, 0.999)
    assert "The best by accuracy: --stop-words none --no-stem" in tuned.stderr

    again = json.loads(run("cross-validate", "m", "--folds", "2", "--format", "json").stdout)
    assert again["metrics"][0]["mean"] == best["accuracy"]
    run("train", "m", *algorithm, "--threshold", "0.25", "--holdout", "0.3")
    compared = run("compare", "m:1", "m", "--from", "docs")
    assert "in_training" in compared.stdout and "100% of these rows" in compared.stderr
    curve = run("evaluate", "m", "--curve", "roc", "--format", "csv").stdout.splitlines()
    assert curve[1] == "b,inf,0.0,0.0" and curve[-1].endswith(",1.0,1.0")
    for arguments, cause in [
        (["tune", "m", "--try", "alpha"], "OPTION=VALUE"),
        (["tune", "m", "--try", "alpha=x"], "alpha takes a number"),
        (["tune", "m", *algorithm], "takes no name"),
        (["cross-validate", "kmeans"], "has no target"),
        (["cross-validate", "naive-base"], 'Did you mean "naive-bayes"'),
    ]:
        assert cause in run(*arguments, status=2).stderr
