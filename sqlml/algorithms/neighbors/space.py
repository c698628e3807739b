"""The interface of a vector space, which encodes rows as points and searches them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from sqlml.algorithms.neighbors.options import NeighborOptions
from sqlml.core.columns import Column
from sqlml.data.sources import Source
from sqlml.plans.context import ModelContext
from sqlml.plans.plan import Query, TrainingPlan
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.tabular.steps import ColumnSelection, FeatureSteps

# These limits on distance computations keep evaluation time linear in the row count, not quadratic.
MAX_MONITORING_COMPARISONS = 10_000_000  # Applies to holdout metrics, promotion gate and drift.
MAX_EVALUATION_COMPARISONS = 1_000_000_000
# Maps a statement's input to its model table. In training, a scratch table can shadow the input.
_STORED_TABLES = {name: f"_{name}" for name in ("points", "labels", "terms", "point_axes", "bins")}
_STORED_TABLES |= {"vocabulary": "_point_vocabulary", "postings": "_point_terms"}


class VectorSpace(ABC):
    """Encodes rows as points, and searches for the k nearest points to each query row.

    Each search method returns a query of (row_id, point_id, cost, sort_key).
    In training, `rows` is the table of the usable examples, each with its `point_id`.
    """

    kind: ClassVar[str]  # The infix of this space's statement names: "tabular" or "text".

    def __init__(
        self, context: ModelContext, options: NeighborOptions, steps: FeatureSteps
    ) -> None:
        self.steps = steps
        self._context = context
        self.options = options
        self.sql = TemplateContext(
            context.plan,
            "neighbors",
            options=options,
            version_id=context.version_id,
            features=steps.features,
            numeric_features=steps.numeric_features,
            categorical_features=steps.categorical_features,
            **{name: context.select_stored(table) for name, table in _STORED_TABLES.items()},
        )

    @abstractmethod
    def fit(self, plan: TrainingPlan, rows: str, row_counts: str) -> Query | str:
        """Fit and store the encoding. Return `rows`, with a vector column `x` if tabular."""

    @abstractmethod
    def add_fingerprints(self, rows: str) -> Query:
        """Return `rows` with a numeric `row_fingerprint`, which is equal for duplicate rows."""

    @abstractmethod
    def search_holdout(self, training_rows: Query, holdout_rows: str, measured_rows: str) -> Query:
        """After `fit`, re-encode `training_rows` and find the neighbors of `measured_rows`."""

    @abstractmethod
    def search_rows(self, rows: str, inputs: Sequence[Column] | None) -> Query:
        """Return the k nearest points to each of `rows` (training examples if `inputs` is None)."""

    @abstractmethod
    def search_input_row(self) -> Query:
        """Return the k nearest points to a table function's input row."""

    @abstractmethod
    def search_similar_points(self, point: Query) -> Query:
        """Return the k nearest points to the stored `point`, excluding `point` itself."""

    @abstractmethod
    def select_drift(self, source: Source) -> Query:
        """Return the drift of the input columns of `source`, in the format of `Task.plan_drift`."""

    def select_max_queries(self, max_comparisons: int) -> Query:
        query_cost = self.sql.render_query(f"estimate_{self.kind}_cost")
        return self.sql.render_query(
            "compute_max_queries", query_cost=query_cost, max_comparisons=max_comparisons
        )

    def render_result(self, statement: str, search: Query, **arguments: object) -> Query:
        """Render `statement` with the ranked result of `search` as its input `neighbors`."""
        neighbors = self.sql.render_query("rank_neighbors", search_result=search)
        return self.sql.render_query(statement, neighbors=neighbors, **arguments)

    def read_features(self, source: Source) -> Query:
        columns = {feature.column: feature for feature in self.steps.features}
        return self.steps.select_rows(ColumnSelection(source, columns))
