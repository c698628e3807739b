"""Defines each Spark workload: its table, sqlml options, MLlib pipeline and quality metric."""

from collections.abc import Callable
from dataclasses import dataclass

from pyspark.ml import Pipeline, classification, clustering, feature, fpm, regression

import sqlml
from benchmarks import spark_tables as tables

_MIN_SUPPORT, _MIN_CONFIDENCE = 0.002, 0.5


@dataclass(frozen=True)
class PredictionMetric:
    """Scores the test predictions of sqlml and MLlib with the same query."""

    name: str
    query: str

    def score_sqlml(self, session, url, db, model):
        model.predict_table("fresh", "scored", replace=True, on=url)
        session.catalog.refreshTable("scored")  # Each session caches a table's file list.
        return self._score_predictions(session, session.table("scored"))

    def score_mllib(self, session, fitted):
        return self._score_predictions(session, fitted.transform(session.table("fresh")))

    def _score_predictions(self, session, scored):
        return session.sql(self.query, scored=scored).first()[0]


class RuleCountMetric:
    """Counts the rules. Both implementations are exact, so their counts must be equal."""

    name = "rules"

    def score_sqlml(self, session, url, db, model):
        count = f"SELECT count(*) FROM sqlml.association_rules WHERE model = '{model.name}'"
        return db.sql(count)[0][0]

    def score_mllib(self, session, rules):
        return len(rules)


@dataclass(frozen=True)
class Workload:
    row_count: int
    render_table: Callable  # Takes (row_count, seed), and returns the table's SQL query.
    algorithms: dict  # Maps a column heading of the report to a sqlml algorithm.
    fit: Callable  # Takes a DataFrame, and returns the fitted MLlib model.
    quality: PredictionMetric | RuleCountMetric


_ACCURACY = PredictionMetric("accuracy", "SELECT avg(int(prediction = y)) FROM {scored}")
_R2 = PredictionMetric(
    "R squared", "SELECT 1 - avg(pow(y - prediction, 2)) / var_pop(y) FROM {scored}"
)
_INERTIA = PredictionMetric(
    "inertia a row",
    f"""SELECT sum(size * variance) / sum(size) FROM (
        SELECT count(*) AS size, {" + ".join(f"var_pop({x})" for x in tables.FEATURES)} AS variance
        FROM {{scored}} GROUP BY prediction)""",
)


def _create_holdout_variants(algorithm, **options):
    return {
        "holdout=0": algorithm(target="y", holdout=0, **options),
        "default": algorithm(target="y", **options),
    }


def _create_tabular_fitter(estimator, **options):
    """Return a function that creates and fits `estimator`, whose constructor needs a session."""

    def fit_estimator(rows):
        assembler = feature.VectorAssembler(inputCols=tables.FEATURES, outputCol="features")
        label = {"labelCol": "y"} if "y" in rows.columns else {}
        return Pipeline(stages=[assembler, estimator(**label, **options)]).fit(rows)

    return fit_estimator


def _fit_naive_bayes(rows):
    """Fit MLlib's naive Bayes to `rows` without stemming. SQL tokenizes faster than MLlib."""
    words = "regexp_extract_all(lower(body), '[a-z0-9]+', 0)"
    stages = [
        feature.SQLTransformer(statement=f"SELECT y, {words} AS words FROM __THIS__"),
        feature.CountVectorizer(inputCol="words", outputCol="features"),
        classification.NaiveBayes(labelCol="y", smoothing=0.1),
    ]
    return Pipeline(stages=stages).fit(rows)


def _mine_association_rules(rows):
    """Fit FPGrowth to `rows` and collect its rules, because MLlib mines them lazily."""
    model = fpm.FPGrowth(minSupport=_MIN_SUPPORT, minConfidence=_MIN_CONFIDENCE).fit(rows)
    return model.associationRules.toArrow()


WORKLOADS = {
    "naive-bayes": Workload(
        1_200_000,
        tables.render_texts,
        _create_holdout_variants(sqlml.NaiveBayes, text="body"),
        _fit_naive_bayes,
        _ACCURACY,
    ),
    "linear-regression": Workload(
        20_000_000,
        tables.render_regression,
        _create_holdout_variants(sqlml.LinearRegression),
        _create_tabular_fitter(regression.LinearRegression, solver="normal"),
        _R2,
    ),
    "logistic-regression": Workload(
        8_000_000,
        tables.render_classification,
        _create_holdout_variants(sqlml.LogisticRegression),
        _create_tabular_fitter(classification.LogisticRegression),
        _ACCURACY,
    ),
    "kmeans": Workload(
        8_000_000,
        tables.render_clusters,
        {"default": sqlml.KMeans(k=tables.CLUSTER_COUNT, scale=False)},
        _create_tabular_fitter(clustering.KMeans, k=tables.CLUSTER_COUNT, seed=1),
        _INERTIA,
    ),
    "association-rules": Workload(
        2_000_000,
        tables.render_baskets,
        {
            "default": sqlml.AssociationRules(
                item="items", min_support=_MIN_SUPPORT, min_confidence=_MIN_CONFIDENCE
            )
        },
        _mine_association_rules,
        RuleCountMetric(),
    ),
    "decision-tree": Workload(
        4_000_000,
        tables.render_nonlinear_classification,
        _create_holdout_variants(sqlml.DecisionTree, max_depth=6),
        _create_tabular_fitter(classification.DecisionTreeClassifier, maxDepth=6),
        _ACCURACY,
    ),
    "random-forest": Workload(
        2_000_000,
        tables.render_nonlinear_classification,
        {"holdout=0": sqlml.RandomForest(target="y", holdout=0, trees=20, max_depth=10)},
        _create_tabular_fitter(
            classification.RandomForestClassifier, numTrees=20, maxDepth=10, seed=1
        ),
        _ACCURACY,
    ),
    "gradient-boosting": Workload(
        2_000_000,
        tables.render_nonlinear_classification,
        {
            "holdout=0": sqlml.GradientBoosting(
                target="y", holdout=0, trees=10, learning_rate=0.3, early_stopping=0
            )
        },
        _create_tabular_fitter(classification.GBTClassifier, maxIter=10, stepSize=0.3, seed=1),
        _ACCURACY,
    ),
}
