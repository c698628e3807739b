import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import scale

import sqlml
from tests.helpers import fetch_scalar, load_columns


def train_kmeans(db, name="m", **options):
    return db.train(name, sqlml.KMeans(**options), "t", replace=True)


def load_points(db, points):
    db.load(pd.DataFrame(points).add_prefix("x"), "t", replace=True)


def read_centroids(db, name="m"):
    query = f"SELECT cluster, term, value FROM sqlml.centroids WHERE model = '{name}'"
    return db.sql(query).to_pandas().pivot(index="cluster", columns="term", values="value")


def read_cluster_sizes(db):
    return dict(db.sql("SELECT DISTINCT cluster, size FROM sqlml.centroids").rows)


def count_predictions(db, model):
    model.predict_table("t", "clustered", replace=True)
    return dict(db.sql("SELECT prediction, count(*) FROM clustered GROUP BY 1").rows)


def compute_inertia(points, centers):
    return (cdist(points, centers).min(axis=1) ** 2).sum()


def test_training_reduces_k_to_the_number_of_distinct_points(db, caplog):
    load_columns(db, x=[0, 0, 0, 8, 8, 8])
    model = train_kmeans(db, k=3)
    assert dict(read_centroids(db).x) == {1: 0, 2: 8}
    assert "only 2 of the 3 clusters" in caplog.text
    assert model.predict(4) == model.rank(4)[0][0] == model.score(4)[0][0] == 1
    assert model.rank(2).rows == [(1, 0.5), (2, 1.5)]


@pytest.mark.parametrize(
    ("row_count", "width", "blob_count", "k"),
    [(3000, 4, 5, 5), pytest.param(2500, 2, 50, 50, marks=pytest.mark.slow), (20_000, 3, 12, 6)],
)
def test_inertia_matches_scikit_learn(db, row_count, width, blob_count, k):
    points = make_blobs(row_count, width, centers=blob_count, center_box=(-40, 40), random_state=k)[
        0
    ]
    load_points(db, points)
    model = train_kmeans(db, k=k, scale=False)
    inertia = compute_inertia(points, read_centroids(db))
    assert inertia <= 1.01 * KMeans(k, n_init=10, random_state=0).fit(points).inertia_
    assert db.sql("SELECT inertia, converged FROM sqlml.clusterings")[0] == (approx(inertia), True)
    assert count_predictions(db, model) == read_cluster_sizes(db)


@pytest.mark.slow
def test_inertia_matches_scikit_learn_on_california_housing(db, data):
    db.load(data / "california_housing.csv.gz", "t")
    train_kmeans(db, k=6)
    rows = pd.read_csv(data / "california_housing.csv.gz").select_dtypes("number")
    points = ((rows - rows.mean()) / rows.std(ddof=0)).fillna(0)
    centers = (read_centroids(db)[rows.columns] - rows.mean()) / rows.std(ddof=0)
    reference = KMeans(6, n_init=10, random_state=0).fit(points)
    assert compute_inertia(points, centers) <= 1.01 * reference.inertia_


def test_sample_preserves_distant_cluster_and_duplicate_rows(db):
    random = np.random.default_rng(1)
    load_points(db, [*random.normal(20, 1, (60_000, 2)), *[(0, 0)] * 40_000, *[(900, 0)] * 3])
    train_kmeans(db, k=3, scale=False)
    assert read_cluster_sizes(db) == {1: 60_000, 2: 40_000, 3: 3}


def test_second_sampling_stage_detects_small_cluster_near_mean(db):
    # The first stage samples 1,000 of 4,000 points, so it likely omits the 2 points at the mean.
    random = np.random.default_rng(5)
    corners = np.repeat([(-50, -50), (-50, 50), (50, -50), (50, 50)], 999, axis=0)
    load_points(db, [*(corners + random.normal(0, 0.1, corners.shape)), (0, 0), (0, 1)])
    train_kmeans(db, k=5, scale=False, restarts=1)
    assert sorted(read_cluster_sizes(db).values()) == [2, 999, 999, 999, 999]


def test_centers_converge_after_several_iterations_on_all_rows(db):
    load_columns(db, x=range(50_000))
    model = train_kmeans(db, k=2)
    assert fetch_scalar(db, "SELECT converged FROM sqlml.clusterings")
    assert (
        count_predictions(db, model)
        == read_cluster_sizes(db)
        == approx({1: 25_000, 2: 25_000}, rel=0.02)
    )


def test_overlapping_clusters_match_scikit_learn_when_sampled(db):
    points = make_blobs(70_000, 4, centers=4, center_box=(-2, 2), random_state=3)[0]
    load_points(db, points)
    train_kmeans(db, k=4, scale=False, restarts=2)
    reference = KMeans(4, n_init=2, random_state=0).fit(points)
    assert compute_inertia(points, read_centroids(db)) <= 1.0005 * reference.inertia_


def test_sampled_inertia_matches_scikit_learn_on_large_magnitude_column(db):
    random = np.random.default_rng(0)
    points = np.c_[random.integers(0, 3, 20_000), random.normal(size=20_000)]
    load_points(db, points * [1e9, 1] + [1.7e15, 0])
    train_kmeans(db, k=9)
    reference = KMeans(9, n_init=10, random_state=0).fit(scale(points))
    assert fetch_scalar(db, "SELECT inertia FROM sqlml.clusterings") <= 1.01 * reference.inertia_


def test_centroids_are_cluster_means_in_source_units(db):
    random = np.random.default_rng(2)
    rows = load_columns(
        db, age=random.normal(40, 9, 300), pay=random.lognormal(10, 1, 300), flat=[5] * 300
    )
    model = train_kmeans(db, k=4)
    rows["cluster"] = model.predict_table("t").to_pandas().prediction
    centroids = read_centroids(db)
    assert centroids.to_numpy() == approx(
        rows.groupby("cluster").mean()[centroids.columns].to_numpy()
    )
    query = "SELECT difference FROM sqlml.centroids WHERE cluster = 1 AND feature = 'pay'"
    assert fetch_scalar(db, query) == approx(
        (centroids.pay[1] - rows.pay.mean()) / rows.pay.std(ddof=0)
    )
    deviations = rows[["age", "pay"]].std(ddof=0)
    distances = cdist([[30, 9e4] / deviations], centroids[["age", "pay"]] / deviations)[0]
    assert dict(model.rank(30, 9e4, 77).rows) == approx(dict(enumerate(distances, 1)))


def test_same_seed_produces_identical_clusters_on_every_engine(pg, connect):
    points = np.random.default_rng(3).integers(0, 30, (2500, 3))
    centroids = []
    for db in (pg, connect("other.duckdb")):
        for name, order, seed in (("a", 1, 7), ("b", -1, 7), ("c", 1, 8)):
            load_points(db, points[::order])
            train_kmeans(db, name, k=12, seed=seed, restarts=1)
            centroids.append(read_centroids(db, name).to_numpy())
    assert all(centroids[index] == approx(centroids[0]) for index in (1, 3, 4))
    assert centroids[2] == approx(centroids[5])
    assert centroids[2] != approx(centroids[0])


def test_retraining_preserves_cluster_ids(db, engine):
    load_columns(db, x=[0, 1, 2, 3, 50, 51, 52, 100, 101])
    model = train_kmeans(db, k=3)
    assert [model.predict(x) for x in (0, 50, 100)] == [1, 2, 3]
    db.sql("INSERT INTO t SELECT 95 + i FROM generate_series(1, 9) AS numbers (i)")
    if engine == "postgresql":
        db.sql("CALL sqlml.retrain('m')")
    else:
        db.retrain("m")
    assert read_cluster_sizes(db) == {1: 4, 2: 3, 3: 11}
    db.sql("INSERT INTO t VALUES (-500)")
    train_kmeans(db, k=4)
    assert [model.predict(x) for x in (0, 50, 100, -500)] == [1, 2, 3, 4]


def test_reaching_max_iterations_is_recorded_as_not_converged(db, caplog):
    load_points(db, np.random.default_rng(4).random((1500, 5)))
    model = train_kmeans(db, k=12, max_iterations=1)
    assert db.sql("SELECT k, iterations, converged FROM sqlml.clusterings")[0] == (12, 1, False)
    assert "had not converged" in caplog.text
    assert count_predictions(db, model) == read_cluster_sizes(db)


def test_auto_k_maximizes_silhouette_score(db):
    points, blobs = make_blobs(240, centers=[(0, 0), (9, 0), (0, 9), (9, 9)], random_state=1)
    load_points(db, points)
    train_kmeans(db, max_k=6)
    assert len(read_cluster_sizes(db)) == 4
    elbow = db.sql("SELECT * FROM sqlml.elbow ORDER BY k").to_pandas().set_index("k")
    assert list(elbow.index) == [1, 2, 3, 4, 5, 6]
    assert elbow.inertia.is_monotonic_decreasing
    distances, same_cluster = cdist(scale(points), scale(points)), blobs[:, None] == blobs
    assert elbow.silhouette[4] == approx(silhouette_score(scale(points), blobs))
    assert elbow.dunn_index[4] == approx(
        distances[~same_cluster].min() / distances[same_cluster].max()
    )


def test_categories_are_used_only_when_listed_in_features(db):
    load_columns(db, id=[1, 2, 3, 4], x=[1, 1, None, 1], kind=["a", "a", "b", None], ok=[True] * 4)
    assert "(x DOUBLE PRECISION)" in train_kmeans(db).call
    model = train_kmeans(db, features=["x", "kind"], k=3)
    assert read_centroids(db)["kind=a"][1] == 1
    assert len({model.predict(1, kind) for kind in ("a", "b", None)}) == 3
    assert model.predict(None, "new") == model.rank(None, "new")[0][0]


def test_wide_model_predicts_from_json_inputs(db):
    points = make_blobs(40, 120, centers=2, random_state=1)[0]
    load_points(db, points)
    model = train_kmeans(db, k=2, restarts=1)
    assert model.predict(*points[0]) == model.rank(*points[0])[0][0]
    assert count_predictions(db, model) == {1: 20, 2: 20}


@pytest.mark.parametrize("width", [40, pytest.param(120, marks=pytest.mark.slow)])
def test_json_prediction_stays_within_memory_limit(new_duckdb, width):
    db = new_duckdb()
    load_points(db, make_blobs(2_500, width, centers=3, random_state=1)[0])
    train_kmeans(db, k=3, restarts=1)
    db.sql("SET memory_limit = '400MB'")
    query = "SELECT sqlml.m_predict_json(to_json(t)), count(*) FROM t GROUP BY ALL"
    assert dict(db.sql(query).rows) == read_cluster_sizes(db)


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(0, 3)), min_size=1), st.integers(1, 6))
def test_training_produces_no_empty_clusters(db, points, k):
    load_points(db, points)
    model = train_kmeans(db, k=k, restarts=2)
    assert sorted(read_cluster_sizes(db)) == list(range(1, min(k, len(set(points))) + 1))
    assert count_predictions(db, model) == read_cluster_sizes(db)
    db.drop("m")
