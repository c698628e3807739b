"""The options, encoder, estimator and task of association rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from sqlml.algorithms.association_rules.itemsets import find_itemsets
from sqlml.algorithms.base import Algorithm
from sqlml.algorithms.estimator import Estimator
from sqlml.algorithms.functions import PLACE, Function, TableFunction
from sqlml.algorithms.task import Task
from sqlml.core.columns import DOUBLE, Column
from sqlml.core.errors import Error
from sqlml.core.options import option
from sqlml.core.progress import ProgressLogger
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.engines.backend import Backend
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Plan, Query
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.encoder import Encoder, OptionValues
from sqlml.preprocessing.raw_columns import check_keys

_SQL_DIRECTORY = "association_rules"
_ITEM = Column("item", "TEXT")
_SUGGESTION_COLUMNS = (
    _ITEM,
    *(Column(name, DOUBLE) for name in ("confidence", "lift", "support")),
    Column("antecedent", "TEXT[]"),
)
_SUGGESTIONS = TableFunction("suggestions", (*_SUGGESTION_COLUMNS, PLACE))
_BEST_SUGGESTION = TableFunction("winner", (_ITEM, PLACE))


@dataclass(frozen=True, kw_only=True)
class AssociationRules(Algorithm):
    """Find the items that often occur together in baskets."""

    name: ClassVar[str] = "association-rules"

    item: str = option(None, str, "The column of items, or of lists of items.", required=True)
    basket: str | None = option(
        None, str, "The column that identifies an item's basket. Omit it for lists."
    )
    separator: str = option(",", str, "The delimiter between the items, in lists that are text.")
    min_support: float = option(
        0.005,
        float,
        "The minimum fraction of baskets that must contain an itemset.",
        at_least=1e-9,
        at_most=1,
    )
    min_confidence: float = option(
        0.25, float, "The minimum confidence of a rule.", at_least=0, at_most=1
    )
    max_length: int | None = option(
        None, int, "The maximum number of items in an itemset. Unlimited by default.", at_least=2
    )
    normalize_numbers: bool | None = option(
        None,
        bool,
        "Read 10, 10.0 and 1e1 as one item. By default, if the items are numbers.",
        stored_default=False,
    )

    def build_task(self) -> BasketTask:
        return BasketTask(self.name, BasketEncoder(self), RuleEstimator(self))


class BasketEncoder(Encoder):
    """Reads baskets from a source with one row per item, or with one item list per row."""

    def __init__(self, options: AssociationRules) -> None:
        self._options = options

    @property
    def source_columns(self) -> Sequence[str]:
        return [self._options.item, *([self._options.basket] if self._options.basket else [])]

    def bind_source(self, source: Source) -> OptionValues:
        item = source.get_column(self._options.item)
        basket = self._options.basket and source.get_column(self._options.basket).name
        if basket and item.is_list:
            raise Error(f'The column "{item.name}" holds lists, so leave out the option basket.')
        if basket == item.name:
            raise Error(f'The column "{basket}" cannot be both the basket and the item.')
        if not basket and not item.is_list and item.type != "TEXT":
            raise Error(f'The column "{item.name}" holds no lists, so give the option basket.')
        return {"item": item.name, "basket": basket}

    def infer_options(
        self, backend: Backend, source: Source, logger: ProgressLogger
    ) -> OptionValues:
        if self._options.normalize_numbers is not None:
            return {}
        return {
            "normalize_numbers": _get_element_column(
                source.get_column(self._options.item)
            ).is_number
        }

    def build_arguments(self, source: Source) -> tuple[Column, ...]:
        if not self._options.basket:
            return (Column(self._options.item, "TEXT[]"),)
        # The stored function's argument `items` keeps the collation of the item column.
        return (replace(source.get_column(self._options.item), name="items", type="TEXT[]"),)

    def create_templates(self, plan: Plan, item_column: Column) -> TemplateContext:
        """Return a context with the inputs that statements need to read `item_column`."""
        return TemplateContext(
            plan,
            _SQL_DIRECTORY,
            item_column=item_column,
            element_column=_get_element_column(item_column),
            separator=self._options.separator,
            normalize_numbers=self._options.normalize_numbers,
        )

    def read_baskets(self, plan: Plan, source: Source, *, is_reused: bool) -> TemplateContext:
        """Return a context with `basket_items`. Set `is_reused` if it is scanned repeatedly."""
        basket_column = self._options.basket and source.get_column(self._options.basket)
        templates = self.create_templates(
            plan, source.get_column(self._options.item)
        ).derive_context(source=source.relation, basket_column=basket_column)
        query = templates.render_query("read_basket_rows" if basket_column else "read_basket_lists")
        # Lists are numbered with row_number(), which could differ from one scan to the next.
        if is_reused and not basket_column:
            return templates.derive_context(basket_items=plan.materialize("basket_items", query))
        return templates.derive_context(basket_items=query)


def _get_element_column(column: Column) -> Column:
    """Return `column` with the type of its elements, or unchanged if it is not a list."""
    return replace(column, type=column.type.partition("[")[0])


class RuleEstimator(Estimator):
    def __init__(self, options: AssociationRules) -> None:
        self._options = options

    def fit(self, context: TrainingContext, templates: TemplateContext) -> None:
        """Mine and store itemsets and rules from `basket_items` and `totals` in `templates`."""
        plan, options = context.plan, self._options
        templates = templates.derive_context(
            min_support=options.min_support,
            min_confidence=options.min_confidence,
            max_length=options.max_length,
        )
        templates = find_itemsets(templates)
        check_keys(plan, templates["items"], "item", options.item)
        templates.materialize("members", "list_itemset_items")
        named_itemsets = templates.materialize("named_itemsets", "look_up_item_names")
        plan.store("_itemsets", named_itemsets, columns="items, baskets, support")
        templates.materialize("candidate_rules", "list_candidate_rules")
        templates.warn("warn_no_rules")
        plan.store("_association_rules", templates.render_query("select_rules"), key="rarest_item")

    def match_rules(
        self, context: ModelContext, templates: TemplateContext, rows: str
    ) -> TemplateContext:
        """Return a context with `matches`: the stored rules that apply to each of `rows`."""
        templates = templates.derive_context(
            rules=context.select_stored("_association_rules"),
            itemsets=context.select_stored("_itemsets"),
            argument=context.signature.arguments[0],
        )
        return templates.derive_context(matches=templates.render_query("match_rules", rows=rows))

    def select_parameters(self, context: ModelContext) -> Query:
        rules = context.select_stored("_association_rules")
        return context.plan.render_query(f"{_SQL_DIRECTORY}/select_parameters", rules=rules)

    def select_summary(self, plan: Plan, model: str, version: int) -> Mapping[str, Query]:
        templates = TemplateContext(plan, _SQL_DIRECTORY, model=model, version=version)
        return {
            "found": templates.render_query("show_counts"),
            "rules_with_most_lift": templates.render_query("show_top_rules"),
        }


class BasketTask(Task):
    """Recommends additional items for a basket by applying association rules."""

    encoder: BasketEncoder
    estimator: RuleEstimator
    batch_columns = ("prediction", "confidence")

    def get_result_type(self, source: Source) -> str:
        return _ITEM.type

    def plan_training(self, context: TrainingContext, source: Source) -> Query:
        templates = self.encoder.read_baskets(context.plan, source, is_reused=True)
        templates.materialize("totals", "count_baskets")
        templates.check("check_baskets", source_name=source.description)
        self.estimator.fit(context, templates)
        return templates.render_query("count_rows")

    def plan_drift(self, context: ModelContext, source: Source) -> Query:
        templates = self.encoder.read_baskets(context.plan, source, is_reused=False)
        itemsets = context.select_stored("_itemsets")
        return templates.render_query("count_drift_bins", itemsets=itemsets)

    def plan_prediction(
        self, context: ModelContext, rows: str, inputs: Sequence[Column] | None
    ) -> Query:
        assert inputs is not None
        templates = self.encoder.create_templates(context.plan, inputs[0])
        return self.estimator.match_rules(context, templates, rows).render_query("predict_rows")

    def declare_functions(self, signature: Signature) -> Sequence[Function]:
        return (
            Function.predict(_BEST_SUGGESTION, signature, "item"),
            Function("rank", _SUGGESTIONS, _SUGGESTION_COLUMNS),
        )

    def render_table_function(self, context: ModelContext, function: TableFunction) -> Query:
        templates = self.encoder.create_templates(context.plan, context.signature.inputs[0])
        templates = self.estimator.match_rules(context, templates, "_sqlml_inputs")
        is_ranking = function == _SUGGESTIONS
        return templates.render_query("rank_consequents" if is_ranking else "predict_basket")
