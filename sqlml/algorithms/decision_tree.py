"""A single decision tree. See sql/trees/train.sql."""

from dataclasses import dataclass
from typing import ClassVar

from sqlml.algorithms.supervised.task import SupervisedTask
from sqlml.algorithms.trees.estimator import build_tree_task, filter_nodes
from sqlml.algorithms.trees.grower import NO_TREES, grow_trees
from sqlml.algorithms.trees.options import MAX_DEPTH, BaggingOptions
from sqlml.core.options import option
from sqlml.plans.plan import TrainingPlan
from sqlml.plans.template_context import TemplateContext


@dataclass(frozen=True, kw_only=True)
class DecisionTree(BaggingOptions):
    """Predict a label or a number by a single tree of readable rules."""

    name: ClassVar[str] = "decision-tree"
    is_single_tree: ClassVar[bool] = True
    trees: ClassVar[int] = 1
    bootstrap: ClassVar[bool] = False
    sample: ClassVar[float] = 1.0
    seed: ClassVar[int] = 0
    default_min_leaf: ClassVar[int] = 20

    max_depth: int = option(8, int, "The maximum depth of the tree.", at_least=1, at_most=MAX_DEPTH)

    @property
    def rows_per_tree(self) -> int:
        return self.max_rows or max(100_000, 1500 << self.max_depth)

    @property
    def features_per_node(self) -> int:
        return len(self.features)

    def build_task(self) -> SupervisedTask:
        return build_tree_task(self, _grow_single_tree)


def _grow_single_tree(plan: TrainingPlan, sql: TemplateContext) -> str:
    sql.materialize("trees", "list_next_trees", trees=NO_TREES)
    grow_trees(sql, "draw_bagged_rows", is_parallel=True)
    sql.recompute("forest", "renumber_nodes")
    sql.materialize("nodes", "finalize_nodes")
    stored_nodes = filter_nodes(sql, "NOT excludes_holdout")
    with plan.run_if(sql.render_query("is_source_sampled")):
        sql.recompute("forest", "recount_nodes", nodes=stored_nodes)
        sql.recompute("nodes", "finalize_nodes")
    return stored_nodes
