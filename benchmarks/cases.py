"""The benchmark cases: each algorithm with its peer libraries, quality metric and inputs.

The input sizes limit the duration of a full run. A shared input is loaded only once.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import sqlml
from benchmarks import quality
from benchmarks.inputs import Input, columns, items, series, texts
from benchmarks.peers.pipelines import (
    create_forest_peers,
    create_lightgbm_peers,
    create_tabular_factory,
    create_text_factory,
    create_tree_factory,
)
from benchmarks.peers.ratings import Cosine
from benchmarks.peers.rules import create_rule_miners
from benchmarks.peers.series import create_forecasters

SHAPES = ("small", "large", "wide", "skewed", "huge")


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    algorithm: type
    options: dict
    # `create_peers(tables, algorithm)` returns the peers. Ratios use the peer that fits fastest.
    create_peers: Callable
    quality: Callable
    inputs: dict  # Maps each name in SHAPES to an Input.
    # The options that disable evaluation during training, because the peers do not evaluate.
    no_evaluation_options: dict = field(default_factory=lambda: {"holdout": 0})
    # If `is_slow`, inputs other than "small" skip the measurements that have `is_expensive`.
    is_slow: bool = False


def _create_wide_generator(generate):
    return partial(generate, width=50)


def _create_skewed_generator(generate):
    return partial(generate, is_skewed=True)


_TARGET_OPTIONS, _TEXT_OPTIONS = {"target": "y"}, {"text": "body", "target": "y"}
_BIGRAMS = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
_TELCO, _TITANIC = Input(columns.load_telco), Input(columns.load_titanic)
_CLASSIFICATION = Input(columns.generate_classification, 2_000_000, postgres_row_count=300_000)
_SKEWED_CLASSIFICATION = Input(
    _create_skewed_generator(columns.generate_classification), 100_000, postgres_row_count=20_000
)
_BOOSTING_INPUT = Input(
    columns.generate_classification,
    1_000_000,
    postgres_row_count=15_000,
    test_ratio=0.1,
    options={"trees": 25, "learning_rate": 0.3, "early_stopping": 0},
)
_LINEAR_TEXTS = {
    "small": Input(texts.load_sms_spam),
    "large": Input(texts.generate_few_label_texts, 20_000, postgres_row_count=5_000),
}

TEXT_BAYES_CASE = Case(
    "naive-bayes-text",
    sqlml.NaiveBayes,
    _TEXT_OPTIONS,
    create_text_factory(CountVectorizer(), MultinomialNB(alpha=0.1)),
    quality.compute_accuracy,
    {
        "small": Input(texts.load_banking77),
        "large": Input(texts.generate_balanced_texts, 300_000, test_ratio=1 / 3),
        "wide": Input(texts.generate_long_texts, 6_000, postgres_row_count=3_000, test_ratio=1 / 3),
        "skewed": Input(
            texts.generate_skewed_texts, 100_000, postgres_row_count=50_000, test_ratio=1 / 3
        ),
    },
)
CORE_CASES = (
    TEXT_BAYES_CASE,
    Case(
        "linear-regression",
        sqlml.LinearRegression,
        _TARGET_OPTIONS,
        create_tabular_factory(LinearRegression()),
        quality.compute_r2,
        {
            "small": Input(columns.load_diamonds),
            "large": Input(columns.generate_regression, 5_000_000, postgres_row_count=2_000_000),
            "wide": Input(
                _create_wide_generator(columns.generate_regression),
                500_000,
                postgres_row_count=150_000,
            ),
            "skewed": Input(
                _create_skewed_generator(columns.generate_regression),
                500_000,
                postgres_row_count=250_000,
            ),
        },
    ),
    Case(
        "kmeans",
        sqlml.KMeans,
        {"k": columns.CLUSTER_COUNT},
        create_tabular_factory(KMeans(columns.CLUSTER_COUNT, random_state=0), scales=True),
        quality.compute_variance_explained,
        {
            "small": Input(columns.load_housing),
            "large": Input(
                columns.generate_clusters, 5_000_000, postgres_row_count=1_000_000, test_ratio=0.3
            ),
            "wide": Input(
                _create_wide_generator(columns.generate_clusters),
                500_000,
                postgres_row_count=100_000,
                test_ratio=0.3,
            ),
            "skewed": Input(
                _create_skewed_generator(columns.generate_clusters),
                1_000_000,
                postgres_row_count=250_000,
                test_ratio=0.3,
            ),
        },
        no_evaluation_options={},
    ),
    Case(
        "association-rules",
        sqlml.AssociationRules,
        {"basket": "basket", "item": "item"},
        create_rule_miners,
        quality.compute_hit_rate,
        {
            "small": Input(items.load_groceries),
            "large": Input(
                items.generate_short_baskets,
                400_000,
                postgres_row_count=200_000,
                test_ratio=0.05,
                min_row_count=4_000,
                options={"min_support": 0.001},
            ),
            "wide": Input(
                items.generate_long_baskets,
                20_000,
                postgres_row_count=10_000,
                test_ratio=0.1,
                min_row_count=4_000,
            ),
            "skewed": Input(
                items.generate_skewed_baskets,
                200_000,
                postgres_row_count=100_000,
                test_ratio=0.05,
                min_row_count=4_000,
            ),
        },
        no_evaluation_options={},
    ),
)
CASES = (
    *CORE_CASES,
    Case(
        "naive-bayes-columns",
        sqlml.NaiveBayes,
        _TARGET_OPTIONS,
        create_tabular_factory(GaussianNB(), is_sparse=False),
        quality.compute_auc,
        {"small": _TELCO, "large": _CLASSIFICATION},
    ),
    Case(
        "logistic-columns",
        sqlml.LogisticRegression,
        _TARGET_OPTIONS,
        create_tabular_factory(LogisticRegression(), scales=True),
        quality.compute_auc,
        {
            "small": _TELCO,
            "large": _CLASSIFICATION,
            "wide": Input(
                _create_wide_generator(columns.generate_classification),
                200_000,
                postgres_row_count=30_000,
            ),
            "skewed": _SKEWED_CLASSIFICATION,
        },
        is_slow=True,
    ),
    Case(
        "svm-columns",
        sqlml.LinearSVM,
        _TARGET_OPTIONS,
        create_tabular_factory(LinearSVC(), scales=True),
        quality.compute_accuracy,
        {"small": _TELCO, "large": _CLASSIFICATION},
        is_slow=True,
    ),
    Case(
        "logistic-text",
        sqlml.LogisticRegression,
        _TEXT_OPTIONS,
        create_text_factory(_BIGRAMS, LogisticRegression(C=10, max_iter=1000)),
        quality.compute_accuracy,
        _LINEAR_TEXTS,
        is_slow=True,
    ),
    Case(
        "svm-text",
        sqlml.LinearSVM,
        _TEXT_OPTIONS,
        create_text_factory(_BIGRAMS, LinearSVC()),
        quality.compute_accuracy,
        _LINEAR_TEXTS,
        is_slow=True,
    ),
    Case(
        "tree",
        sqlml.DecisionTree,
        _TARGET_OPTIONS,
        create_tree_factory(DecisionTreeClassifier(max_depth=8, min_samples_leaf=20)),
        quality.compute_auc,
        {
            "small": _TELCO,
            "large": Input(columns.generate_classification, 400_000, postgres_row_count=200_000),
            "skewed": _SKEWED_CLASSIFICATION,
        },
        is_slow=True,
    ),
    Case(
        "forest",
        sqlml.RandomForest,
        _TARGET_OPTIONS,
        create_forest_peers,
        quality.compute_auc,
        {
            "small": _TITANIC,
            "large": Input(
                columns.generate_classification,
                100_000,
                postgres_row_count=15_000,
                test_ratio=0.2,
                options={"trees": 20, "max_depth": 10},
            ),
        },
        is_slow=True,
    ),
    Case(
        "boosting",
        sqlml.GradientBoosting,
        _TARGET_OPTIONS,
        create_lightgbm_peers,
        quality.compute_auc,
        {
            "small": _TITANIC,
            "large": _BOOSTING_INPUT,
            "huge": replace(
                _BOOSTING_INPUT, row_count=10_000_000, test_ratio=0.01, engines=("duckdb",)
            ),
        },
        is_slow=True,
    ),
    Case(
        "recommender",
        sqlml.Recommender,
        {"user": "person", "item": "item", "rating": "rating"},
        lambda tables, algorithm: [Cosine()],
        quality.compute_hit_rate,
        {
            "small": Input(items.load_movielens),
            "large": Input(
                items.generate_ratings, 60_000, postgres_row_count=15_000, test_ratio=0.2
            ),
            "skewed": Input(
                _create_skewed_generator(items.generate_ratings),
                20_000,
                postgres_row_count=5_000,
                test_ratio=0.2,
            ),
        },
        is_slow=True,
    ),
    Case(
        "neighbors-columns",
        sqlml.NearestNeighbors,
        _TARGET_OPTIONS,
        create_tabular_factory(KNeighborsClassifier(n_jobs=-1), scales=True, is_sparse=False),
        quality.compute_accuracy,
        {
            "small": Input(columns.generate_classification, 4_000, test_ratio=0.1),
            "large": Input(
                columns.generate_classification,
                200_000,
                postgres_row_count=50_000,
                test_ratio=0.002,
            ),
        },
        is_slow=True,
    ),
    Case(
        "neighbors-text",
        sqlml.NearestNeighbors,
        _TEXT_OPTIONS,
        create_text_factory(
            TfidfVectorizer(sublinear_tf=True), KNeighborsClassifier(metric="cosine")
        ),
        quality.compute_accuracy,
        _LINEAR_TEXTS | {"large": replace(_LINEAR_TEXTS["large"], test_ratio=0.02)},
        is_slow=True,
    ),
    Case(
        "forecast",
        sqlml.Forecast,
        {"time": "sold_in", "value": "y", "by": "shop"},
        create_forecasters,
        quality.compute_mape_complement,
        {
            "small": Input(series.generate_monthly_series, 10, min_row_count=2),
            "large": Input(
                series.generate_monthly_series, 2_000, postgres_row_count=200, min_row_count=2
            ),
        },
        no_evaluation_options={"backtest": 0},
        is_slow=True,
    ),
)
