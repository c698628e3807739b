"""A small synthetic model of each algorithm, and a query for each of its stored functions."""

import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from types import SimpleNamespace

import duckdb
import pytest

import sqlml

# The source has strings that some collations treat as equal, and column types whose text
# representation depends on session settings.
_COLORS = r"'red', 'Red', 'réd', 'a' || chr(92) || 'b', 'blue'"
_WORDS = "'fire', 'résumé', 'resume', 'cash', 'lunch', 'Win', 're' || chr(64257) || 'll'"
_CREATE_SOURCE = f"""
CREATE OR REPLACE VIEW source_rows AS
SELECT
    n AS id,
    CAST(n * (7 + {{seed}}) % 11 AS DOUBLE PRECISION) / 3 AS x,
    (ARRAY[{_COLORS}])[1 + (n + {{seed}}) % 5] AS color,
    (ARRAY[{_WORDS}])[1 + (n + {{seed}}) % 7] || ' ' || (ARRAY[{_WORDS}])[1 + n % 3] AS body,
    TIMESTAMPTZ '2026-01-01 23:30+00' + n * INTERVAL '24 hours' AS sent_at,
    TIMESTAMPTZ '2026-02-01 23:30+00' + n % 3 * INTERVAL '1 hour' AS shift,
    DATE '2026-01-02' + CAST(n % 4 AS INTEGER) AS day,
    n % 3 * INTERVAL '1 day 2 hours' AS delay,
    (1 + n % 2) / CAST(3 AS DOUBLE PRECISION) AS rate,
    ARRAY[(ARRAY[{_COLORS}])[1 + n % 5], (ARRAY[{_COLORS}])[1 + (n * n + {{seed}}) % 5]] AS colors,
    (ARRAY['spam', 'Spam', 'ham'])[1 + (n * n + {{seed}}) % 7 % 3] AS label,
    CAST(n % 5 * (2 + {{seed}}) + n % 3 + n AS DOUBLE PRECISION) AS y
FROM generate_series(1, 60) AS numbers (n)
"""
_FEATURES = {
    "features": ["x", "color", "sent_at", "shift", "day", "delay", "rate"],
    "categorical": ["shift", "day", "delay", "rate"],
}
_PLAIN_FEATURES = {"features": ["x", "color"]}
_CLASSIFIER = {"target": "label", "holdout": 0}
ALGORITHMS = {
    "bayes_text": sqlml.NaiveBayes(text="body", target="label"),
    "bayes": sqlml.NaiveBayes(**_CLASSIFIER, **_FEATURES),
    "regression": sqlml.LinearRegression(target="y", l2=0.1, holdout=0, **_FEATURES),
    "grouped": sqlml.LinearRegression(target="y", features="x", by="color", holdout=0),
    "logistic": sqlml.LogisticRegression(target="day", holdout=0, **_PLAIN_FEATURES),
    "svm_text": sqlml.LinearSVM(text="body", **_CLASSIFIER),
    "tree": sqlml.DecisionTree(min_leaf=2, **_CLASSIFIER, **_FEATURES),
    "forest": sqlml.RandomForest(trees=3, max_depth=3, **_CLASSIFIER, **_PLAIN_FEATURES),
    "boosting": sqlml.GradientBoosting(target="y", trees=3, holdout=0, **_PLAIN_FEATURES),
    "kmeans": sqlml.KMeans(k=3, restarts=1, **_PLAIN_FEATURES),
    "neighbors": sqlml.NearestNeighbors(k=3, key="id", **_CLASSIFIER, **_PLAIN_FEATURES),
    "neighbors_text": sqlml.NearestNeighbors(k=3, key="id", text="body", **_CLASSIFIER),
    "baskets": sqlml.AssociationRules(item="colors", min_support=0.05, min_confidence=0.1),
    "recommender": sqlml.Recommender(user="sent_at", item="color", holdout=0),
    "forecast": sqlml.Forecast(time="sent_at", value="y", by="color", period=1),
}
_CONDITIONS = {
    "bayes_text": [
        "mentions('résumé') AND prediction <> 'Spam'",
        "body LIKE 'win%'",
        "probability_of('spam') > 0.3",
    ],
    "bayes": ["color = 'Red'", "sent_at < '2026-01-03'", "x / 2 > 1 AND probability > 0.2"],
    "logistic": ["color > 'r'"],
}
_SOURCES = {
    "recommender": "SELECT a.sent_at, b.color FROM t a JOIN t b ON b.id IN (a.id, a.id * 2)",
}
SAMPLE = "(SELECT * FROM t WHERE id <= 7)"


@dataclass(frozen=True)
class Call:
    function: str
    arguments: str
    returns_table: bool

    def render(self, schema="sqlml"):
        """Render a query that calls the function for each sample row."""
        call = f"{schema}.{self.function}({self.arguments})"
        if self.returns_table:
            return f"SELECT t.id, answer.* FROM {SAMPLE} AS t, {call} AS answer"
        return f"SELECT t.id, {call} FROM {SAMPLE} AS t"

    def fetch_results(self, connection, schema="sqlml"):
        return fetch_rows(connection, self.render(schema))


def fetch_rows(connection, select):
    """Fetch rows from DuckDB through Arrow, which ignores the session's calendar."""
    return normalize_rows(connection.sql(select).to_arrow_table().to_pylist())


def normalize_rows(rows):
    """Convert dictionaries to sorted tuples, with floats rounded to nine significant digits."""
    return sorted((tuple(map(_normalize_value, row.values())) for row in rows), key=repr)


def _normalize_value(value):
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    return float(f"{value:.9g}") if isinstance(value, float) else value


def create_source(db, seed=0):
    db.sql(_CREATE_SOURCE.format(seed=seed))
    db.sql("DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT * FROM source_rows")


def train_models(db, names=tuple(ALGORITHMS), seed=0):
    create_source(db, seed)
    for name in names:
        db.train(name, ALGORITHMS[name], _SOURCES.get(name, "t"))
        if name in _CONDITIONS:
            rules = [{"when": condition, "then": condition} for condition in _CONDITIONS[name]]
            db.business_rules(name).set(rules, otherwise="{prediction}")


def list_calls(db, name):
    model = db.model(name)

    def render_arguments(suffix):
        constants = {"steps": "2", "series": "t.color"}
        names = [argument.name for argument in model.get_signature(suffix).arguments]
        return ", ".join(constants.get(name, f"t.{name}") for name in names)

    calls = [
        Call(f"{name}_{suffix}", render_arguments(suffix), returns_table=suffix != "predict")
        for suffix in model.functions
    ]
    if name in _CONDITIONS:
        calls.append(Call(f"{name}_decide", render_arguments("score"), returns_table=True))
    if "x" in [argument.name for argument in model.signature.arguments]:
        json = """'{"x": 1.5, "color": "Red"}'"""
        calls.append(Call(f"{name}_predict_json", json, returns_table=False))
    return calls


# This list caches the result of duckdb_models, which pytest runs once per importing module.
_trained_files = []


@pytest.fixture(scope="session")
def duckdb_models(installed, tmp_path_factory):
    """Return the `path` of a DuckDB file with every model, and each call's expected rows."""
    if not _trained_files:
        path = shutil.copy(installed, tmp_path_factory.mktemp("served") / "models.duckdb")
        with sqlml.connect(path) as db:
            train_models(db)
            calls = [call for name in ALGORITHMS for call in list_calls(db, name)]
        with duckdb.connect(path, read_only=True) as connection:
            answers = {call: call.fetch_results(connection) for call in calls}
        _trained_files.append(SimpleNamespace(path=path, answers=answers))
    return _trained_files[0]
