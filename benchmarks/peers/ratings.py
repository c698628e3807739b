"""A recommender peer: the cosine item-item model of `implicit`, with its default 20 neighbors."""

import warnings

import pandas as pd
from scipy.sparse import csr_matrix

from benchmarks.peers import Peer


class Cosine(Peer):
    name, imports = "implicit", ("implicit.nearest_neighbours",)

    def fit(self, rows):
        from implicit.nearest_neighbours import CosineRecommender

        row_indexes, self.people = pd.factorize(rows.person)
        column_indexes, items = pd.factorize(rows.item)
        self._items = items.to_numpy()
        self._matrix = csr_matrix((rows.rating.to_numpy(float), (row_indexes, column_indexes)))
        self._model = CosineRecommender()
        # `implicit` warns about its internal conversions between sparse matrix formats.
        with warnings.catch_warnings(action="ignore"):
            self._model.fit(self._matrix, show_progress=False)

    def predict(self, rows):
        return {"prediction": self.recommend_items(rows.person, 1)[:, 0]}

    def predict_row(self, values):
        row_index = self.people.get_loc(values[0])
        return self._items[self._model.recommend(row_index, self._matrix[row_index], N=1)[0]]

    def recommend_items(self, people, count):
        """Return `count` recommended items for each user in `people`, as one row per user."""
        row_indexes = self.people.get_indexer(people)
        # `implicit` scores already rated items as 0, and may still return them last.
        column_indexes, _ = self._model.recommend(
            row_indexes.astype("int32"), self._matrix[row_indexes], N=count
        )
        return self._items[column_indexes]
