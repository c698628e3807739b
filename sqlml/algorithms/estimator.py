"""The interface of an estimator, which fits an algorithm's parameters and scores rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from sqlml.core.columns import Column
from sqlml.plans.context import ModelContext
from sqlml.plans.plan import Plan, Query


class Estimator(ABC):
    """The base class of estimators. Each task's subclass adds the fitting and scoring methods."""

    is_incremental = False  # Whether the estimator supports incremental training.
    is_inline = False  # Whether every version's prediction is an inline expression.

    def render_full_training_reason(self, context: ModelContext) -> str:
        """Return an SQL expression for the reason why the version cannot be trained incrementally.

        The expression is NULL if there is no such reason. It applies only if `is_incremental`.
        """
        return "NULL"

    def render_inline_condition(self, context: ModelContext) -> str | None:
        """Return the SQL condition under which a version has an inline expression.

        Return None if no version of this estimator can have an inline expression.
        """
        return "true" if self.is_inline else None

    def render_inline_prediction(
        self, context: ModelContext, inputs: Sequence[Column] | None
    ) -> str:
        """Return the prediction as an SQL expression of `inputs`.

        If `inputs` is None, the expression reads the columns of an example.
        """
        raise NotImplementedError

    def select_group_levels(self, context: ModelContext) -> str | None:
        """Return a SELECT of (feature_id, level, row_count) for the groups of the `by` option."""
        return None

    @abstractmethod
    def select_parameters(self, context: ModelContext) -> Query:
        """Return the version's parameters as (name, value), for `sqlml diff`."""

    @abstractmethod
    def select_summary(self, plan: Plan, model: str, version: int) -> Mapping[str, Query]:
        """Return the tables that `sqlml show` prints, by heading."""
