"""Gradient boosting: each round's trees fit the negative gradient of the current loss."""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from sqlml.algorithms.supervised.task import SupervisedTask
from sqlml.algorithms.trees.estimator import build_tree_task, filter_nodes
from sqlml.algorithms.trees.grower import grow_trees
from sqlml.algorithms.trees.options import MAX_DEPTH, SamplingOptions, TreeOptions
from sqlml.core.errors import UsageError
from sqlml.core.options import option
from sqlml.plans.plan import TrainingPlan
from sqlml.plans.template_context import TemplateContext


@dataclass(frozen=True, kw_only=True)
class GradientBoosting(SamplingOptions, TreeOptions):
    """Predict a label or a number by a sum of trees that each correct the earlier ones."""

    name: ClassVar[str] = "gradient-boosting"
    is_boosted: ClassVar[bool] = True
    bootstrap: ClassVar[bool] = False
    default_min_leaf: ClassVar[int] = 20

    trees: int = option(
        100, int, "The maximum number of boosting rounds.", at_least=1, at_most=5000
    )
    max_depth: int = option(5, int, "The maximum depth of a tree.", at_least=1, at_most=MAX_DEPTH)
    learning_rate: float = option(
        0.2, float, "The factor that scales each tree's values.", at_least=1e-6, at_most=1
    )
    l2: float = option(1.0, float, "The L2 penalty on leaf values.", at_least=0, at_most=1e9)
    loss: str = option(
        "auto",
        str,
        "The regression loss. huber is robust to outliers.",
        choices=("auto", "squared", "huber"),
    )
    early_stopping: int = option(
        5, int, "Stop after this many rounds with no improvement. 0 disables it.", at_least=0
    )
    max_features: float = option(
        1.0,
        float,
        "The fraction of the features that each node chooses from.",
        at_least=0.001,
        at_most=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loss != "auto" and self.task == "classification":
            raise UsageError(f"The loss {self.loss} needs task=regression.")

    @property
    def rows_per_tree(self) -> int:
        return self.max_rows or 100_000

    @property
    def features_per_node(self) -> int:
        return math.ceil(len(self.features) * self.max_features)

    def build_task(self) -> SupervisedTask:
        return build_tree_task(self, partial(_boost_trees, self))


def _boost_trees(options: GradientBoosting, plan: TrainingPlan, sql: TemplateContext) -> str:
    targets = sql.render_query("select_targets")
    sql.materialize("base_scores", "compute_base_scores", targets=targets)
    sql.materialize("boosted_rows", "initialize_scores", targets=targets)
    sql.materialize("progress", "initialize_progress")
    with sql.iterate_while("has_next_round"):
        sql.materialize("trees", "list_round_trees")
        grow_trees(sql, "sample_gradients")
        sql.recompute("boosted_rows", "update_scores", is_large=True)
        sql.recompute("progress", "update_progress", loss=sql.render_query("compute_loss"))
    sql.recompute("forest", "renumber_nodes", last_tree=sql.render_query("select_last_tree"))
    if options.early_stopping:
        sql.warn("report_early_stop")
    sql.materialize("nodes", "finalize_nodes")
    return filter_nodes(sql, "NOT excludes_holdout")
