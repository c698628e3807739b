"""A random forest: trees that are grown independently, and averaged."""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

from sqlml.algorithms.supervised.task import SupervisedTask
from sqlml.algorithms.trees.estimator import build_tree_task, filter_nodes
from sqlml.algorithms.trees.grower import NO_TREES, grow_trees
from sqlml.algorithms.trees.options import MAX_DEPTH, BaggingOptions, SamplingOptions
from sqlml.core.options import option
from sqlml.plans.plan import TrainingPlan
from sqlml.plans.template_context import TemplateContext


@dataclass(frozen=True, kw_only=True)
class RandomForest(SamplingOptions, BaggingOptions):
    """Predict a label or a number by the average of many trees."""

    name: ClassVar[str] = "random-forest"

    trees: int = option(50, int, "The number of trees.", at_least=1, at_most=2000)
    max_depth: int = option(16, int, "The maximum depth of a tree.", at_least=1, at_most=MAX_DEPTH)
    bootstrap: bool = option(True, bool, "Draw each tree's rows with replacement.")
    max_features: float | Literal["auto"] = option(
        "auto",
        float,
        "The fraction of the features that each node chooses from.",
        keyword="auto",
        at_least=0.001,
        at_most=1,
    )

    @property
    def default_min_leaf(self) -> int:
        return 3 if self.predicts_numbers else 5

    @property
    def rows_per_tree(self) -> int:
        return self.max_rows or 200_000

    @property
    def features_per_node(self) -> int:
        feature_count = len(self.features)
        if self.max_features != "auto":
            return math.ceil(feature_count * self.max_features)
        return math.ceil(feature_count / 2 if self.predicts_numbers else math.sqrt(feature_count))

    def build_task(self) -> SupervisedTask:
        return build_tree_task(self, partial(_grow_forest, self))


def _grow_forest(options: RandomForest, plan: TrainingPlan, sql: TemplateContext) -> str:
    sql.materialize("trees", "list_next_trees", trees=NO_TREES)
    with sql.iterate_while("has_next_trees"):
        grow_trees(sql, "draw_bagged_rows", is_large=True)
        sql.recompute("trees", "list_next_trees")
    sql.recompute("forest", "renumber_nodes")
    sql.materialize("nodes", "finalize_nodes")
    if options.bootstrap or options.sample < 1:
        plan.store("_measurements", sql.render_query("score_out_of_bag"))
    return filter_nodes(sql, f"tree <= {options.trees}")
