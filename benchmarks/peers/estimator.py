"""Adapts an estimator with scikit-learn's interface to the `Peer` interface."""

from copy import deepcopy

import numpy as np
import pandas as pd

from benchmarks.peers import Peer


class Estimator(Peer):
    """A peer that passes arrays to `model` where possible, because data frames add latency."""

    def __init__(self, name, model, inputs, has_categories=False):
        self.name, self._model = name, model
        self._inputs, self._has_categories = inputs, has_categories

    def fit(self, rows):
        target = rows.get("y")
        if target is not None and pd.api.types.is_string_dtype(target):
            # pd.factorize encodes labels much faster than the estimator, which sorts them.
            target, labels = pd.factorize(target)
            self._labels = labels.to_numpy()
        else:
            self._labels = None
        self._model.fit(self._extract_features(rows), target)

    def predict(self, rows):
        features = self._extract_features(rows)
        if not hasattr(self._model, "predict_proba"):
            return {"prediction": self._decode_labels(self._model.predict(features))}
        probabilities = self._model.predict_proba(features)
        best = self._model.classes_[probabilities.argmax(axis=1)]
        return {"prediction": self._decode_labels(best), "probability": probabilities.max(axis=1)}

    def prepare_single_calls(self):
        """Return a single-threaded copy, because thread startup dominates per-call latency."""
        peer = deepcopy(self)
        threaded = [name for name in peer._model.get_params() if name.endswith("n_jobs")]
        peer._model.set_params(**dict.fromkeys(threaded, 1))
        return peer

    def predict_row(self, values):
        if self._has_categories:
            values = [np.nan if value is None else value for value in values]
            features = pd.DataFrame([values], columns=self._inputs, dtype=object)
        else:
            features = values if self._inputs == ["body"] else np.array([values], float)
        return self._decode_labels(self._model.predict(features))[0]

    def _extract_features(self, rows):
        if self._inputs == ["body"]:
            return rows.body.tolist()
        return rows[self._inputs] if self._has_categories else rows[self._inputs].to_numpy(float)

    def _decode_labels(self, predictions):
        return predictions if self._labels is None else self._labels[predictions]
