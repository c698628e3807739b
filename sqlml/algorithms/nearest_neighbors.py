"""k-nearest neighbors, on columns or on text. See sql/neighbors/train.sql."""

from dataclasses import dataclass
from typing import ClassVar

from sqlml.algorithms.neighbors.encoder import PointEncoder
from sqlml.algorithms.neighbors.estimator import NeighborEstimator
from sqlml.algorithms.neighbors.options import NeighborOptions
from sqlml.algorithms.neighbors.search_task import SearchTask
from sqlml.algorithms.supervised.classification import ClassificationTask
from sqlml.algorithms.supervised.regression import RegressionTask
from sqlml.algorithms.task import Task


@dataclass(frozen=True, kw_only=True)
class NearestNeighbors(NeighborOptions):
    """Find the most similar rows or texts, and predict a target from their targets."""

    name: ClassVar[str] = "nearest-neighbors"
    trains_on_spark: ClassVar[bool] = False

    def build_task(self) -> Task:
        encoder = PointEncoder(self)
        estimator = NeighborEstimator(encoder)
        if self.target is None:
            return SearchTask(self.name, encoder, estimator)
        task = RegressionTask if self.predicts_numbers else ClassificationTask
        return task(self, encoder, estimator)
