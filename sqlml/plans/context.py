"""The context that an algorithm's components share: a plan, a version id and a signature."""

from dataclasses import dataclass
from typing import Self

from sqlml.core.signature import Signature
from sqlml.plans.plan import Plan, TrainingPlan, select_version_rows


@dataclass(frozen=True)
class ModelContext:
    plan: Plan
    version_id: str  # An SQL expression for the id of the model version.
    signature: Signature

    def select_stored(self, table: str) -> str:
        """Return the version's rows of a model table, as a relation."""
        return select_version_rows(table, self.version_id)


@dataclass(frozen=True)
class TrainingContext(ModelContext):
    """The context of the version that `plan` creates."""

    plan: TrainingPlan

    @classmethod
    def from_plan(cls, plan: TrainingPlan, signature: Signature) -> Self:
        return cls(plan, plan.version_id, signature)
