"""Tests of the recommender's similarities, recommendations, metrics and retraining."""

import json
from random import Random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score
from sklearn.metrics.pairwise import cosine_similarity

import sqlml
from tests.helpers import approximate_rows, fetch_scalar, get_live_version, load_rows, quote_literal

COLUMNS = ("who", "what", "stars")
TEA_PAIRS = [
    *(("ann", item) for item in ("tea", "jam")),
    *(("bob", item) for item in ("tea", "jam", "bun")),
    ("cat", "tea"),
    ("dan", "egg"),
]


def create_recommender(**options):
    return sqlml.Recommender(**{"user": "who", "item": "what", "holdout": 0} | options)


def train_model(db, rows, validate_on=None, **options):
    load_rows(db, "t", rows, COLUMNS[: len(rows[0])])
    algorithm = create_recommender(rating="stars" if len(rows[0]) == 3 else None, **options)
    return db.train("m", algorithm, "t", validate_on=validate_on, replace=True)


def generate_interactions(seed, user_count=150, group_count=6):
    """Return (user, item) pairs: 8 of the 15 items of the user's group, and one random item."""
    random = Random(seed)
    return [
        (user, item)
        for user in range(user_count)
        for item in {
            *(15 * (user % group_count) + offset for offset in random.sample(range(15), 8)),
            random.randrange(15 * group_count),
        }
    ]


def randomize_items(rows):
    random = Random(2)
    return [(user, random.randrange(90)) for user, _ in rows]


def test_recommendations_match_precomputed_scores(db):
    model = train_model(
        db, [*TEA_PAIRS, ("cat", " tea "), (None, "tea"), ("eve", None)], shrinkage=0
    )
    tea_jam, tea_bun, jam_bun = 2 / 6**0.5, 1 / 3**0.5, 1 / 2**0.5
    assert model.rank("cat").rows == approximate_rows(
        [("jam", tea_jam), ("bun", tea_bun), ("egg", 0)], 1e-6
    )
    assert model.predict("ann") == "bun"
    assert model.explain("ann").rows == approximate_rows(
        [
            ("bun", tea_bun + jam_bun, "jam", jam_bun, "because you had jam"),
            ("bun", tea_bun + jam_bun, "tea", tea_bun, "because you had tea"),
            ("egg", 0, None, None, "popular"),
        ],
        1e-6,
    )
    similar = db.sql("SELECT * FROM sqlml.m_similar(what => 'tea')")
    assert similar.rows == model.similar(what="tea").rows
    assert similar.rows == approximate_rows([("jam", tea_jam, 2), ("bun", tea_bun, 1)], 1e-6)
    assert not db.sql("SELECT * FROM sqlml.m_similar('zebra')")
    for new_user in ("eve", "", None):
        assert model.rank(new_user).rows == [("tea", 0), ("jam", 0), ("bun", 0), ("egg", 0)]
    assert (model.facts()["rows_used"], model.facts()["rows_skipped"]) == (8, 2)
    user_items = db.sql("SELECT user_key, item FROM sqlml.user_items WHERE model = 'm'")
    assert sorted(user_items) == sorted(TEA_PAIRS)
    assert model.describe()["found"].rows == [(4, 4, 3)]

    load_rows(db, "requests", [("cat", 1), (None, 2), ("zed", 3), ("cat", 4)], ("who", "id"))
    expected = approximate_rows(
        [(1, "jam", tea_jam), (2, "tea", 0), (3, "tea", 0), (4, "jam", tea_jam)], 1e-6
    )
    assert model.predict_table("requests", keep=["id"]).rows == expected
    assert model.predict_table("requests", "scored", keep=["id"]) == 4
    assert db.sql("SELECT * FROM scored ORDER BY id").rows == expected


def test_scores_match_matrix_computation(db):
    pair = st.tuples(st.integers(0, 7), st.integers(0, 9), st.sampled_from([-1, 0, 0.3, 1, 2.5, 5]))

    @settings(max_examples=5)
    @given(st.lists(pair, min_size=15, max_size=50), st.sampled_from([0, 3]))
    def assert_scores_match_reference(rows, shrinkage):
        train_model(
            db, [(user, item, float(stars)) for user, item, stars in rows], shrinkage=shrinkage
        )
        table = pd.DataFrame(rows, columns=COLUMNS).pivot_table("stars", "who", "what")
        weights = table.fillna(0).round(9).to_numpy(float)
        shared = (weights != 0).T.astype(int) @ (weights != 0)
        similar = cosine_similarity(weights.T).clip(0) * shared / np.maximum(shared + shrinkage, 1)
        np.fill_diagonal(similar, 0)
        scores = pd.DataFrame(weights @ similar, table.index, table.columns)
        expected = scores.where(table.isna()).stack().dropna().to_dict()
        users = "(SELECT DISTINCT who FROM t) AS users"
        actual = db.sql(f"SELECT who, item, score FROM {users}, sqlml.m_rank(who)")
        assert {(who, item): score for who, item, score in actual} == pytest.approx(
            expected, abs=1e-3
        )

    assert_scores_match_reference()


def test_missing_and_out_of_range_ratings_use_mean_rating(db):
    rows = [("ann", "tea", 4.0), ("ann", "jam", None), ("bob", "tea", 2.0), ("bob", "egg", -6.0)]
    model = train_model(db, [*rows, ("cat", "tea", float("inf")), ("cat", "egg", 1e300)])
    # The mean rating is 0. Items in the user's history are excluded regardless of rating.
    assert [item for item, _ in model.rank("ann")] == ["egg"]
    assert [item for item, _ in model.rank("cat")] == ["jam"]
    assert [item for item, _ in model.rank("new")] == ["tea", "egg", "jam"]


def test_metrics_match_scikit_learn(db):
    rows = generate_interactions(0)
    Random(0).shuffle(rows)
    new_rows = [*rows[:300], (999, 3), (1, 12345)]
    model = train_model(db, rows[300:])
    load_rows(db, "later", [*new_rows, rows[-1]], COLUMNS[:2])
    metrics = model.evaluate("later").metrics
    relevant_items = pd.DataFrame(new_rows, columns=COLUMNS[:2]).groupby("who").what.agg(set)
    users = "(SELECT DISTINCT who FROM later) AS users"
    lists = db.sql(f"SELECT who, item, score FROM {users}, sqlml.m_rank(who)").rows
    ranks = dict(db.sql("SELECT CAST(item AS INTEGER), place FROM sqlml.popular_items").rows)
    recalls, gains = [], []
    for user, items in relevant_items.items():
        ranked = sorted((-score, ranks[item], item) for who, item, score in lists if who == user)
        hits = [item in items for *_, item in ranked[:10]]
        relevant = [*hits, *[True] * (len(items) - sum(hits)), False]
        recalls.append(sum(hits) / len(items))
        gains.append(ndcg_score([relevant], [-np.arange(len(relevant))], k=10))
    assert metrics["recall_at_10"] == pytest.approx(np.mean(recalls))
    assert metrics["ndcg_at_10"] == pytest.approx(np.mean(gains))
    assert (metrics["rows"], metrics["rows_already_had"], metrics["users"]) == (
        302,
        1,
        len(relevant_items),
    )
    assert model.evaluate("t").metrics == {"rows": 0, "rows_already_had": len(rows) - 300}


def test_holdout_does_not_leak_into_training(db):
    metrics = train_model(
        db, randomize_items(generate_interactions(0, user_count=400)), holdout=0.2
    ).metrics
    random_recall = 10 / 82
    assert metrics["recall_at_10"] == pytest.approx(random_recall, abs=0.04)
    assert metrics["popular_recall_at_10"] == pytest.approx(random_recall, abs=0.04)
    assert fetch_scalar(db, "SELECT count(*) FROM sqlml.user_items") == fetch_scalar(
        db, "SELECT count(*) FROM (SELECT DISTINCT * FROM t) AS pairs"
    )


def test_gate_promotes_stable_version_and_rejects_degraded_version(db_and_retrain):
    db, retrain = db_and_retrain
    model = train_model(db, generate_interactions(0), holdout=0.1)
    assert model.metrics["recall_at_10"] > 0.7 > 0.3 > model.metrics["popular_recall_at_10"]
    first = model.predict(0)
    db.sql(f"INSERT INTO t VALUES (0, {first})")
    assert retrain()[0] == "succeeded"
    assert first not in dict(model.rank(0).rows)
    changes = model.diff()["largest_changes"]
    assert changes and all(" -> " in name for name, *_ in changes)
    db.sql("UPDATE t SET what = (what * 7 + who * who * (what + 1) + who / 7) % 89")
    status, message = retrain()
    assert status == "held_back" and "ndcg_at_10 on held-out rows fell" in message
    assert get_live_version(db) == 2


def test_gate_detects_decrease_of_near_zero_ndcg(db):
    model = train_model(db, [(item // 10, item) for item in range(500)], holdout=0.1)
    assert model.metrics["ndcg_at_10"] == 0
    db.sql("UPDATE sqlml._measurements SET value = 0.008, lower = 0.007 WHERE lower IS NOT NULL")
    assert "fell from 0.008 to 0.000" in db.retrain("m").held_back


def test_gate_evaluates_validation_rows_and_rejects_known_pairs(db):
    rows = generate_interactions(0)
    load_rows(db, "trusted", rows[::9], COLUMNS[:2])
    with pytest.raises(sqlml.Error, match="already have every item"):
        train_model(db, rows, "trusted")
    train_model(db, sorted(set(rows) - set(rows[::9])), "trusted")
    held_back = db.retrain("m", min_score=0.99).held_back
    assert "ndcg_at_10 on the validation rows" in held_back


def test_sampling_bounds_training_time_for_large_users_and_items(db):
    """One user has 50,000 items, and two items have 3,000 users."""
    load_rows(db, "few", generate_interactions(0), COLUMNS[:2])
    db.sql("""
        CREATE TABLE t AS SELECT * FROM few
        UNION ALL SELECT -1, n FROM generate_series(10, 50009) AS numbers (n)
        UNION ALL SELECT n, -1 FROM generate_series(1000, 3999) AS numbers (n)
        UNION ALL SELECT n, -2 FROM generate_series(2000, 4999) AS numbers (n)
    """)
    model = db.train("m", create_recommender(), "t", time_limit="60s")
    assert fetch_scalar(db, "SELECT count(*) FROM sqlml.similar_items") <= 92 * 20
    assert {item for item, _ in model.rank(-1)} == set(range(-2, 10))
    similar = db.sql("SELECT * FROM sqlml.m_similar(-1)")
    assert similar.rows == [(-2, pytest.approx(2 / 3, abs=0.05), pytest.approx(2000, abs=150))]


def test_special_characters_in_names_and_values_are_preserved(db):
    special = ["it's", '"', "%s :x", "$$", "\\", "{{ 1 }}", ";--", "Café"]
    load_rows(
        db,
        "t",
        [(user, item) for user in special[1:] for item in special if item != user],
        ("item", "S '"),
    )
    model = db.train("m", create_recommender(user="item", item="s '"), "t")
    by_row = db.sql("SELECT DISTINCT item, sqlml.m_predict(item) FROM t AS items")
    assert sorted(by_row) == sorted((user, user) for user in special[1:])
    assert {item for item, _ in model.rank(special[0])} == set(special)
    assert (
        len(db.sql(f"SELECT * FROM sqlml.m_similar({quote_literal(special[0])})"))
        == len(special) - 1
    )
    assert model.explain("$$")[0][4] == "because you had it's"


def test_predictions_preserve_item_type(db):
    db.sql("""
        CREATE TABLE t AS
        SELECT CAST(who AS DOUBLE PRECISION) AS who, DATE '2024-01-01' + day AS what,
            day < 2 AS liked
        FROM (VALUES (1, 0), (1, 1), (2, 0), (2, 2)) AS v (who, day)
    """)
    model = db.train("m", create_recommender(rating="liked"), "t")
    assert str(model.predict(2)) == "2024-01-02"
    [(prediction, score)] = model.predict_table("SELECT 2 AS who", keep=[])
    assert prediction == model.predict(2) and score > 0


@pytest.mark.parametrize(
    ("type", "ids"),
    [("BIGINT", ["01", "2.0", "3"]), ("UUID", [f"ABCDEF0{n}{'0' * 24}" for n in range(3)])],
)
def test_text_ids_are_cast_to_training_type(db, type, ids):
    one, two, three = ids
    pairs = [(one, "jam"), (two, "jam"), (two, "bun"), (three, "egg"), (three, "jam")]
    load_rows(db, "t", [(who.removesuffix(".0"), what, "4") for who, what in pairs], COLUMNS)
    typed = f"SELECT CAST(who AS {type}) AS who, what, stars FROM t"
    model = db.train("m", create_recommender(rating="stars"), typed)
    load_rows(db, "later", [(two, "egg", 1), ("nobody", "jam", 1)], COLUMNS)
    predictions = dict(row[:2] for row in model.predict_table("later", keep=["who"]))
    assert predictions == {two: "egg", "nobody": "jam"}
    metrics = model.evaluate("later").metrics
    assert (metrics["ndcg_at_10"], repr(metrics["users"])) == (1, "2")
    pairs = [frozenset(row[:2]) for row in model.describe()["most_similar"]]
    assert len(pairs) == len(set(pairs)) == 2


def test_drift_detects_changed_items_ratings_and_users(db):
    rows = [(user, item, 1 + item % 5) for user, item in generate_interactions(0)]
    model = train_model(db, rows)
    assert {row[2] for row in model.drift("t")["features"]} == {"none"}
    drift = model.drift("SELECT who + 75 AS who, what % 9 AS what, 5 AS stars FROM t")["features"]
    by_feature = {row["feature"]: row for row in drift.to_dicts()}
    assert by_feature["what"]["drift"] == by_feature["stars"]["drift"] == "large"
    assert by_feature["who"]["unknown"] == 0.5


def test_engines_and_copied_model_return_equal_results(pg, new_duckdb):
    duckdb = new_duckdb()
    rows = [(user, item, 0.1 * (item * user % 7)) for user, item in generate_interactions(0)]
    options = {"holdout": 0.1, "neighbors": 5, "max_items": 6, "max_users": 10}
    duckdb_model, pg_model = (train_model(db, rows, **options) for db in (duckdb, pg))
    assert duckdb_model.metrics == pytest.approx(pg_model.metrics)
    similar = "SELECT item, similar_item, similarity FROM sqlml.similar_items ORDER BY item, place"
    assert duckdb.sql(similar).rows == pg.sql(similar).rows
    copy = new_duckdb()
    pg.copy("m", to=copy)
    assert (
        copy.model("m").explain(3).rows == duckdb_model.explain(3).rows == pg_model.explain(3).rows
    )


def test_predict_table_procedure_writes_top_ranked_item(pg):
    train_model(pg, TEA_PAIRS)
    pg.sql("CALL sqlml.predict_table('m', 't', 'scored')")
    assert pg.sql("SELECT prediction FROM scored WHERE who = 'cat'").rows == [("jam",)]


def test_training_rejects_invalid_columns_and_warns_on_too_few_rows(db, caplog):
    db.sql("CREATE TABLE t AS SELECT 1 AS who, 'tea' AS what, ARRAY[1] AS many, 'x' AS word")
    for options, source, message in [
        ({"item": "WHO"}, "t", "different columns"),
        ({"item": "many"}, "t", "holds lists"),
        ({"rating": "word"}, "t", "must be a number"),
        ({}, "SELECT who, ' ' AS what FROM t", "no rows with a user and an item"),
    ]:
        with pytest.raises(sqlml.Error, match=message):
            db.train("m", create_recommender(**options), source)
    model = db.train("m", create_recommender(holdout=0.1), "t")
    assert "Too few rows" in caplog.text and "every user gets the popular items" in caplog.text
    assert (model.predict(1), model.predict(2), model.metrics) == (None, "tea", {})
    assert model.predict_table("t", keep=["who"]).rows == [(1, None, None)]


def test_cli_trains_and_predicts_top_ranked_item(run, installed):
    run("sql", "CREATE TABLE t AS SELECT * FROM (VALUES (1, 7), (1, 8), (2, 7)) AS v (who, what)")
    run("train", "m", "recommender", "--from", "t", "--user", "who", "--item", "what")
    [best] = json.loads(run("predict", "m", "2", "--format", "json").stdout)
    assert best == {"item": 8, "score": pytest.approx(0.5**0.5 / 3, 1e-6)}


def compute_recall_and_ndcg(suggested, holdout):
    discounts, scores = 1 / np.log2(np.arange(2, 12)), []
    for items, relevant in zip(suggested, holdout, strict=True):
        hits = np.isin(items, relevant)
        scores.append(
            (hits.sum() / len(relevant), discounts @ hits / discounts[: len(relevant)].sum())
        )
    return dict(zip(("recall", "ndcg"), np.mean(scores, axis=0), strict=True))


def test_movielens_metrics_are_close_to_reference_and_exceed_baseline(data, new_duckdb):
    from benchmarks.inputs.items import load_movielens
    from benchmarks.peers.ratings import Cosine

    db, tables, peer = new_duckdb(), load_movielens(np.random.default_rng(2)), Cosine()
    db.load(tables.train, "train")
    db.load(tables.unseen, "test")
    model = db.train("m", create_recommender(user="person", item="item", rating="rating"), "train")
    metrics = model.evaluate("SELECT person, unnest(y) AS item, 1 AS rating FROM test").metrics
    peer.fit(tables.train.to_pandas())
    suggested = peer.recommend_items(tables.unseen["person"].to_numpy(), 10)
    for name, reference in compute_recall_and_ndcg(
        suggested, tables.unseen["y"].to_pylist()
    ).items():
        assert metrics[f"{name}_at_10"] > 0.95 * reference
        assert metrics[f"{name}_at_10"] > 1.4 * metrics[f"popular_{name}_at_10"]
