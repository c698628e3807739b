"""Wraps estimators in minimal preprocessing. A factory maps (tables, algorithm) to peers."""

import pyarrow as pa
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.peers.estimator import Estimator


def create_text_factory(*steps):
    def create_peers(tables, algorithm):
        return [Estimator("scikit-learn", clone(make_pipeline(*steps)), ["body"])]

    return create_peers


def create_tabular_factory(
    estimator, *, imputes=True, scales=False, is_sparse=True, name="scikit-learn"
):
    def create_peers(tables, algorithm):
        inputs = tables.input_names
        text_columns = [each for each in inputs if _is_text(tables.train[each].type)]
        numeric_columns = [each for each in inputs if each not in text_columns]
        has_nulls = any(
            table[each].null_count
            for each in numeric_columns
            for table in (tables.train, tables.unseen)
        )
        steps = [SimpleImputer()] * (imputes and has_nulls) + [StandardScaler()] * scales
        if text_columns:
            encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=is_sparse)
            numeric_pipeline = make_pipeline(*steps) if steps else "passthrough"
            steps = [
                make_column_transformer(
                    (encoder, text_columns), (numeric_pipeline, numeric_columns)
                )
            ]
        model = make_pipeline(*steps, estimator) if steps else estimator
        return [Estimator(name, clone(model), inputs, bool(text_columns))]

    return create_peers


def create_tree_factory(estimator, name="scikit-learn"):
    """Return a peer factory with dense, unimputed features, which suit tree estimators."""
    return create_tabular_factory(estimator, imputes=False, is_sparse=False, name=name)


def create_forest_peers(tables, algorithm):
    """Create a forest with the same number of trees and the same limits as `algorithm`."""
    limits = {"max_depth": algorithm.max_depth, "min_samples_leaf": 5}
    model = RandomForestClassifier(algorithm.trees, n_jobs=-1, random_state=0, **limits)
    return create_tree_factory(model)(tables, algorithm)


def create_lightgbm_peers(tables, algorithm):
    """Create LightGBM peers with default settings, unless `algorithm` sets `trees`.

    In that case the number of trees and the learning rate match those of `algorithm`.
    """
    from lightgbm import LGBMClassifier

    rounds = {"n_estimators": algorithm.trees, "learning_rate": algorithm.learning_rate}
    is_default = algorithm.trees == type(algorithm).trees
    model = LGBMClassifier(verbose=-1, **({} if is_default else rounds))
    return create_tree_factory(model, "LightGBM")(tables, algorithm)


def _is_text(arrow_type):
    return pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type)
