"""Tests that compare nearest neighbors with scikit-learn."""

import re
import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import neighbors
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import pairwise_distances, r2_score
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import sqlml
from sqlml.algorithms.neighbors import training
from tests.helpers import approximate_rows, fetch_scalar, generate_corpus, load_columns, load_rows


def train_neighbors(db, source="t", name="m", **options):
    return db.train(name, sqlml.NearestNeighbors(**options), source, replace=True)


def call_function(db, function):
    return db.sql(f"SELECT * FROM sqlml.{function}").rows


def load_housing_data(db, table, row_count, seed, cities=("Oslo", "O'Fallon", "Rome")):
    random = np.random.default_rng(seed)
    size, age = random.normal(900, 300, row_count), random.normal(0, 2, row_count)
    price = size / 100 + age + random.normal(size=row_count)
    return load_columns(
        db,
        table,
        id=np.arange(row_count),
        size=size,
        city=random.choice(cities, row_count),
        age=age,
        price=price,
        band=np.digitize(price, [7, 11]),
    )


def build_reference_encoder(scale=True):
    return make_column_transformer(
        (StandardScaler() if scale else "passthrough", ["size", "age"]),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["city"]),
    )


FEATURES = ["size", "city", "age"]


@pytest.mark.parametrize(
    ("distance", "scale", "weights"),
    [
        ("euclidean", True, "uniform"),
        ("manhattan", False, "distance"),
        ("cosine", True, "distance"),
    ],
)
def test_tabular_classification_matches_scikit_learn(db, distance, scale, weights):
    training_rows, new = (
        load_housing_data(db, "t", 120, 0),
        load_housing_data(db, "new", 30, 1, ("Oslo", "Unheard of")),
    )
    options = {"distance": distance, "scale": scale, "weights": weights, "k": 4, "holdout": 0}
    model = train_neighbors(db, id="id", features=FEATURES, target="band", **options)
    encoder = build_reference_encoder(scale).fit(training_rows)
    reference = neighbors.KNeighborsClassifier(4, metric=distance, weights=weights)
    reference.fit(encoder.transform(training_rows), training_rows.band)

    probabilities = reference.predict_proba(encoder.transform(new))
    expected = list(zip(probabilities.argmax(axis=1), probabilities.max(axis=1), strict=True))
    assert model.predict_table("new", keep=[]).rows == approximate_rows(expected, 1e-9)
    model.predict_table("new", "scored", keep=["id"])
    table_results = db.sql("SELECT prediction, probability FROM scored ORDER BY id")
    assert table_results.rows == approximate_rows(expected, 1e-9)
    function_results = db.sql("SELECT sqlml.m_predict(size, city, age) FROM new ORDER BY id")
    assert [label for (label,) in function_results] == list(probabilities.argmax(axis=1))
    first = new.loc[0, FEATURES].tolist()
    assert dict(model.rank(*first).rows) == pytest.approx(dict(enumerate(probabilities[0])))
    accuracy = reference.score(encoder.transform(new), new.band)
    assert model.evaluate("new").metrics["accuracy"] == pytest.approx(accuracy)

    for function, (distances, ids) in {
        "new, sqlml.m_neighbors(size, city, age)": reference.kneighbors(encoder.transform(new)),
        "t AS new, sqlml.m_similar(new.id)": reference.kneighbors(),
    }.items():
        result = db.sql(f"SELECT f.id, distance FROM {function} AS f ORDER BY new.id, distance")
        assert result.rows == approximate_rows(
            zip(ids.ravel(), distances.ravel(), strict=True), 1e-8
        )


def test_regression_and_its_holdout_metrics_match_scikit_learn(db):
    training_rows = load_housing_data(db, "t", 150, 2)
    # The key column batch has the values 'a' and 'b'. The hash split holds out the 'a' rows.
    db.sql(
        "CREATE TABLE keyed AS SELECT *, CASE WHEN id < 30 THEN 'a' ELSE 'b' END AS batch FROM t"
    )
    options = {"features": FEATURES, "target": "price", "weights": "distance"}
    model = train_neighbors(db, "keyed", id="id", key="batch", **options)

    def predict_reference(train_rows, test_rows):
        encoder = build_reference_encoder().fit(train_rows)
        reference = neighbors.KNeighborsRegressor(weights="distance")
        return reference.fit(encoder.transform(train_rows), train_rows.price).predict(
            encoder.transform(test_rows)
        )

    holdout_rows = training_rows[:30]
    assert model.metrics["rows"] == 30
    assert model.metrics["r2"] == pytest.approx(
        r2_score(holdout_rows.price, predict_reference(training_rows[30:], holdout_rows))
    )
    new = load_housing_data(db, "new", 20, 3)
    expected = predict_reference(training_rows, new)
    assert [x for (x,) in model.predict_table("new", keep=[])] == pytest.approx(expected)
    without_ids = model.evaluate("SELECT size, city, age, price FROM new")
    assert without_ids.metrics["r2"] == pytest.approx(r2_score(new.price, expected))
    first = new.loc[0, FEATURES].tolist()
    assert model.score(*first).rows == approximate_rows([(expected[0], 1)], 1e-9)
    explained = model.explain(*first).to_dicts()
    assert sum(row["weight"] * row["target"] for row in explained) == pytest.approx(expected[0])
    assert model.predict(*training_rows.loc[7, FEATURES]) == training_rows.price[7]

    stored = "SELECT feature, value, level FROM sqlml.neighbor_features WHERE id = '7' ORDER BY 1"
    size, city, age = training_rows.loc[7, FEATURES]
    rows = [("age", age, None), ("city", None, city), ("size", size, None)]
    assert db.sql(stored).rows == approximate_rows(rows, 1e-12)
    assert (
        fetch_scalar(db, "SELECT value FROM sqlml.neighbor_rows WHERE id = '7'")
        == training_rows.price[7]
    )
    drift_rows = model.drift("SELECT size + 2000 AS size, city, age FROM t")["features"]
    drift_levels = {row[0]: row[2] for row in drift_rows}
    assert drift_levels == {"size": "large", "(prediction)": "large", "city": "none", "age": "none"}


def test_text_classification_matches_scikit_learn(db):
    corpus = generate_corpus(0, rows=200)
    texts, labels = zip(*corpus, strict=True)
    keys = ["a" if number < 40 else "b" for number in range(200)]
    load_columns(db, id=range(200), body=texts, label=labels, batch=keys)
    model = train_neighbors(
        db, id="id", text="body", target="label", key="batch", k=3, weights="distance"
    )
    tf_idf = TfidfVectorizer(sublinear_tf=True)
    vectors = tf_idf.fit_transform(texts)

    keywords = db.sql("SELECT word, tf_idf FROM sqlml.keywords WHERE id = '5' ORDER BY place")
    words = tf_idf.get_feature_names_out()[vectors[5].indices]
    expected = sorted(zip(words, vectors[5].data, strict=True), key=lambda row: (-row[1], row[0]))
    assert keywords.rows == approximate_rows(expected, 1e-12)

    distances = pairwise_distances(vectors, metric="cosine").round(12) + 2 * np.eye(200)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :3]
    similar = "SELECT t.id, f.id, distance FROM t, sqlml.m_similar(t.id) AS f ORDER BY 1, 2"
    expected = [(a, b, distances[a, b]) for a in range(200) for b in sorted(nearest[a])]
    assert db.sql(similar).rows == approximate_rows([row for row in expected if row[2] < 1], 1e-9)

    def predict_reference(start, queries):
        vectors = tf_idf.fit_transform(texts[start:])
        reference = neighbors.KNeighborsClassifier(3, metric="cosine", weights="distance")
        return reference.fit(vectors, labels[start:]).predict(tf_idf.transform(queries))

    assert model.metrics["accuracy"] == np.mean(predict_reference(40, texts[:40]) == labels[:40])
    queries = [f"{text} zebra w1 w2 w9" for text, _ in generate_corpus(1, rows=20)]
    load_columns(db, "new", body=queries)
    assert [row[1] for row in model.predict_table("new")] == list(predict_reference(0, queries))
    function_results = dict(db.sql("SELECT body, sqlml.m_predict(body) FROM new").rows)
    assert [function_results[text] for text in queries] == list(predict_reference(0, queries))
    assert {row[0] for row in model.drift("new")["features"]} == {"body", "(prediction)"}


def test_text_without_known_words_has_no_neighbors(db):
    rows = [("Toy Story", "hinges", 1.0), ("O'Brien %s $$", "hinge oil", 2.0), ("Heat", "oil", 6.0)]
    load_rows(db, "t", [*rows, (None, "no id", 9.0)], ["title", "body", "stars"])
    load_rows(db, "new", [("zebra", None), (None, None), ("", "hinged")], ["title", "body"])
    model = train_neighbors(db, id="title", text=["title", "body"])
    assert model.facts()["rows_skipped"] == 1
    assert [row[0] for row in call_function(db, "m_similar(title := 'Heat')")] == ["O'Brien %s $$"]
    assert call_function(db, "m_similar('absent')") == call_function(db, "m_similar(NULL)") == []
    assert model.rank("zebra", None).rows == []
    assert model.predict("zebra", None) is None
    nearest = model.score("", "hinged")[0][:2]
    assert model.predict_table("new", keep=[]).rows == approximate_rows(
        [(None,) * 2] * 2 + [nearest], 1e-12
    )
    with pytest.raises(sqlml.Error, match="without a target"):
        model.evaluate("t")
    assert "hinge" in [row[0].removesuffix("s") for row in model.describe()["terms"]]

    model = train_neighbors(db, text="body", target="stars")
    assert [x for (x,) in model.predict_table("new", keep=[])] == [4.5, 4.5, 1.5]
    assert model.predict("zebra") == 4.5
    model = train_neighbors(
        db, "SELECT body, stars > 1 AS liked FROM t", text="body", target="liked"
    )
    assert model.score("zebra").rows == approximate_rows([(True, 0.75, 3, 0)], 1e-12)
    assert model.predict_table("new", keep=[])[0] == (True, pytest.approx(0.75))


def test_search_breaks_ties_by_id_and_accepts_missing_and_extreme_values(db):
    x = [1.7e9 + step for step in (3, 1, 0, 4)]
    load_columns(
        db, **{"id": [10, 9, 100, 2], "Unit Price": x, "distance": [7] * 4, "x": [0, 0, 0, None]}
    )
    model = train_neighbors(db, id="id", k=10)
    assert [row[0] for row in model.rank(1.7e9 + 2, 7, 0)] == [9, 10, 2, 100]
    assert model.rank(None, 7, float("nan")).rows == model.rank(1.7e9 + 2, 7, 0).rows
    assert model.rank(1e99, 7, 1e-300)[0][1] == pytest.approx(1e60)
    assert [row[0] for row in call_function(db, "m_similar(10)")] == [2, 9, 100]
    captured = "SELECT 1.7e9 AS cost, 7 AS point_id, 0 AS x"
    assert (
        fetch_scalar(db, f"SELECT sqlml.m_predict(cost, point_id, x) FROM ({captured}) AS points")
        == 100
    )
    assert fetch_scalar(db, """SELECT sqlml.m_predict_json('{"Unit Price": 0}')""") == 100

    ids = [uuid.UUID(int=number) for number in (1, 2)]
    source = f"SELECT CAST('{ids[0]}' AS UUID) AS id, 0 AS x UNION ALL SELECT '{ids[1]}', 1"
    train_neighbors(db, source, id="id", distance="cosine", scale=False)
    assert call_function(db, f"m_similar('{ids[0]}')") == [(ids[1], 1)]


@pytest.mark.parametrize(
    ("id_type", "last_id"), [("DOUBLE PRECISION", 10.5), ("NUMERIC(9, 2)", 10)]
)
def test_similar_accepts_fractional_id_types(db, id_type, last_id):
    rows = f"(VALUES (1, 0), (2, -1), ({last_id}, 1)) AS v (id, x)"
    db.sql(f"CREATE TABLE t AS SELECT CAST(id AS {id_type}) AS id, x FROM {rows}")
    model = train_neighbors(db, id="id", k=1)
    assert model.similar(1.0)[0][0] == model.similar(1)[0][0] == 2
    joined = "SELECT t.id, near.id FROM t, sqlml.m_similar(t.id) AS near ORDER BY 1"
    assert db.sql(joined).rows == [(1, 2), (2, 1), (last_id, 1)]


def test_tie_breaking_without_ids_is_unbiased_across_labels(db):
    load_columns(db, shop=["a"] * 200, y=["early"] * 60 + ["late"] * 140)
    assert train_neighbors(db, target="y", k=25, holdout=0).score("a")[0][:2] == (
        "late",
        pytest.approx(0.7, abs=0.15),
    )


def test_holdout_of_low_cardinality_inputs_is_independent_of_row_order(small_db):
    db, random = small_db, np.random.default_rng(0)
    load_columns(
        db, "few", id=range(200), x=random.integers(3, size=200), y=random.normal(size=200) > 0
    )
    first, second = (
        train_neighbors(
            db, f"SELECT * FROM few ORDER BY id {order}", id="id", target="y", holdout=0.3
        ).metrics
        for order in ("ASC", "DESC")
    )
    assert first["rows"] > 40
    assert first == pytest.approx(second)


def test_evaluation_samples_rows_above_comparison_limit(new_duckdb, monkeypatch):
    monkeypatch.setattr(training, "MAX_MONITORING_COMPARISONS", 250 * 4000)
    db = new_duckdb()
    load_housing_data(db, "t", 4000, 4)
    assert train_neighbors(db, features=FEATURES, target="band").metrics["rows"] == 250
    model = train_neighbors(db, features=FEATURES, target="band", max_measured=50)
    measured = model.evaluate("t").metrics
    assert model.metrics["rows"] == measured["rows"] == 50
    assert model.evaluate("SELECT * FROM t ORDER BY age").metrics == pytest.approx(measured)


def test_holdout_split_assigns_duplicate_rows_to_one_partition(new_duckdb):
    db, random = new_duckdb(), np.random.default_rng(0)
    x, y = (
        np.tile(column, 3) for column in (random.normal(size=400), random.integers(2, size=400))
    )
    load_columns(db, id=range(1200), x=x, y=y)
    assert train_neighbors(db, id="id", target="y", k=1, holdout=0.3).metrics["accuracy"] < 0.65


def test_retraining_adds_neighbors_and_gate_rejects_random_labels(db_and_retrain, new_duckdb):
    db, retrain = db_and_retrain
    rows = [(number, *row) for number, row in enumerate(generate_corpus(2, rows=300, labels="ab"))]
    load_rows(
        db, "t", [(n, f"{text} {label * 3}", label) for n, text, label in rows], ["id", "x", "y"]
    )
    model = train_neighbors(db, id="id", text="x", target="y", holdout=0.3)
    db.sql("INSERT INTO t VALUES (900, 'zebra', 'a'), (901, 'zebras', 'a')")
    assert retrain()[0] == "succeeded"
    assert call_function(db, "m_similar(900)") == [(901, 0, 1, "a")]
    assert model.diff()["learned_values"][0][0] == 1
    db.sql("UPDATE t SET y = CASE WHEN id % 2 = 0 THEN 'a' ELSE 'b' END")
    assert retrain()[0] == "held_back"
    db.sql("INSERT INTO t VALUES (900, 'again', 'a')")
    status, message = retrain()
    assert status == "failed"
    assert '2 rows have the value "900"' in message
    db.copy("m", to=(copy := new_duckdb()))
    assert call_function(copy, "m_similar(900)") == [(901, 0, 1, "a")]


def test_retrain_and_predict_procedures_match_python(pg):
    load_housing_data(pg, "t", 150, 5)
    load_housing_data(pg, "checks", 40, 6)
    algorithm = sqlml.NearestNeighbors(id="id", features=FEATURES, target="price")
    model = pg.train("m", algorithm, "t", validate_on="checks")
    pg.sql("CALL sqlml.retrain('m')")
    assert pg.model("m").metrics == pytest.approx(model.metrics)
    assert model.diff()["learned_values"].rows == [(0, 0, 0)]
    pg.sql("CALL sqlml.predict_table('m', 'checks', 'scored', keep => ARRAY['id'])")
    expected = model.predict_table("checks", keep=["id"]).rows
    assert pg.sql("SELECT * FROM scored ORDER BY id").rows == approximate_rows(expected, 1e-12)


def test_model_with_101_features_finds_neighbors_and_evaluates_business_rules(db):
    x = np.random.default_rng(0).normal(size=(12, 101))
    load_columns(db, id=range(12), **{f"c{number}": column for number, column in enumerate(x.T)})
    model = train_neighbors(db, id="id", k=2, scale=False)
    expected = neighbors.NearestNeighbors(n_neighbors=2).fit(x).kneighbors()[1][3]
    assert [row[0] for row in call_function(db, "m_similar(3)")] == list(expected)
    assert model.predict(*x[5]) == 5
    rules = db.business_rules("m")
    rules.set([{"when": "c100 > 7", "then": "high"}], otherwise="low")
    assert rules.decide(*range(101))[0][0] == "high"
    assert fetch_scalar(db, """SELECT outcome FROM sqlml.m_decide_json('{"c100": 7}')""") == "low"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give id"),
        ({"id": "id", "k": 0}, "k must be at least 1"),
        ({"id": "id", "threshold": 0.5}, "threshold needs the option target"),
        ({"id": "id", "ngrams": 2}, "needs the option text"),
        ({"id": "id", "text": "body", "features": "x"}, "either text or columns"),
        ({"id": "id", "text": "body", "distance": "manhattan"}, "by cosine"),
        ({"id": "x"}, '2 rows have the value "1"'),
        ({"id": "id", "text": "blank"}, 'lacks a usable value in "id" or "blank"'),
        ({"id": "id", "text": "body"}, "No words are left"),
        ({"id": "id", "target": "id"}, "both the target and the id"),
        ({"target": "body", "text": "body"}, "both the text and the target"),
    ],
)
def test_training_rejects_invalid_options_and_rows(small_db, options, message):
    with pytest.raises(sqlml.Error, match=re.escape(message)):
        train_neighbors(small_db, **options)


@pytest.fixture(scope="module")
def small_db():
    with sqlml.connect(":memory:") as db:
        load_columns(db, id=[1, 2], x=[1, 1], body=["the", "a!"], blank=["", " "])
        yield db


@settings(max_examples=8)
@given(
    st.lists(st.tuples(st.integers(-3, 3), st.integers(-3, 3)), min_size=2, max_size=12),
    st.sampled_from(["euclidean", "manhattan", "cosine"]),
)
def test_neighbors_are_ordered_by_distance_then_id(small_db, points, distance):
    load_rows(
        small_db,
        "grid",
        [(number, *point) for number, point in enumerate(points)],
        ["id", "a", "b"],
    )
    train_neighbors(small_db, "grid", id="id", k=4, distance=distance)
    scaled = StandardScaler().fit_transform(points)
    distances = pairwise_distances(scaled[:1], scaled, metric=distance)[0].round(7)
    expected = sorted(range(1, len(points)), key=lambda number: distances[number])[:4]
    assert [row[0] for row in call_function(small_db, "m_similar(0)")] == expected
