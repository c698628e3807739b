"""The search for frequent itemsets. See itemsets.sql and limits.sql in sql/association_rules."""

from sqlml.plans.template_context import TemplateContext

MAX_ITEMSETS = 1_000_000
# The limit on bitmap block comparisons per round. limits.sql scales it with the source row count.
MAX_COMPARISONS = 50_000_000
# The itemset count is estimated before the first round with over LARGE_ROUND_SIZE candidates.
LARGE_ROUND_SIZE = 100_000
SAMPLE_SIZE = 500  # The number of itemsets sampled per round to estimate the itemset count.

_TOO_MANY_COMPARISONS = "These thresholds leave too many itemsets to count."
_REASONS = {
    "has_too_many_pairs": _TOO_MANY_COMPARISONS,
    "has_too_many_comparisons": _TOO_MANY_COMPARISONS,
    "has_too_many_itemsets": "These thresholds give more than {:,} itemsets.",
    "is_estimate_too_large": "Judging by a sample, these thresholds give more than {:,} itemsets.",
}


def find_itemsets(templates: TemplateContext) -> TemplateContext:
    """Return a context with `items` and `itemsets`, given `basket_items` and `totals`."""
    templates = templates.derive_context(
        max_itemsets=MAX_ITEMSETS,
        max_comparisons=MAX_COMPARISONS,
        large_round_size=LARGE_ROUND_SIZE,
    )
    _find_frequent_items(templates)
    itemsets = templates.materialize("itemsets", "create_single_itemsets")
    item_covers = templates.materialize("item_covers", "compute_item_covers")
    _reject_thresholds_if(templates, "has_too_many_comparisons", covers=item_covers)
    _reject_thresholds_if(templates, "has_too_many_pairs")
    templates.check("check_basket_length")
    for name, table in {"itemsets": itemsets, "frontier": itemsets, "covers": item_covers}.items():
        templates.materialize(f"sample_{name}", "create_sample_table", table=table)
    _estimate_itemsets_if(templates, "may_have_many_pairs")

    templates.materialize("occurrences", "list_occurrences")
    templates.materialize("frontier", "count_pairs")
    _append_frontier(templates, "has_too_many_itemsets")
    common = templates.render_query("intersect_covers", covers=item_covers)
    templates.materialize("covers", "compute_pair_covers", common_pair_covers=common)

    _extend_itemsets(templates, max_candidates=LARGE_ROUND_SIZE)
    _estimate_itemsets_if(templates, "has_many_candidates")
    _extend_itemsets(templates, max_candidates=None)
    return templates


def _find_frequent_items(templates: TemplateContext) -> None:
    templates.materialize("items", "select_frequent_items")
    templates.materialize("baskets", "list_baskets")
    with templates.plan.run_if(templates.render_query("has_duplicate_items")):
        distinct_items = templates.render_query("deduplicate_items")
        templates.recompute("items", "select_frequent_items", basket_items=distinct_items)
        templates.recompute("baskets", "list_baskets")


def _extend_itemsets(templates: TemplateContext, max_candidates: int | None) -> None:
    can_extend = templates.render_query("can_extend_itemsets", max_candidates=max_candidates)
    with templates.plan.repeat_while(can_extend):
        _reject_thresholds_if(templates, "has_too_many_comparisons")
        templates.recompute("frontier", "extend_itemsets")
        _append_frontier(templates, "has_too_many_itemsets")
        templates.recompute("covers", "intersect_covers")


def _estimate_itemsets_if(templates: TemplateContext, condition: str) -> None:
    """If `condition` is true, estimate the itemset count on a sample and check MAX_ITEMSETS."""
    tables = {name: templates[f"sample_{name}"] for name in ("itemsets", "frontier", "covers")}
    sample = templates.derive_context(sample_size=SAMPLE_SIZE, **tables)
    sample = sample.derive_context(occurrences=sample.render_query("list_occurrences"))
    with templates.plan.run_if(templates.render_query(condition)):
        sample.recompute("itemsets", "create_single_itemsets")
        sample.recompute("frontier", "count_pairs")
        _append_frontier(sample, "is_estimate_too_large")
        common = sample.render_query("intersect_covers", covers=templates["item_covers"])
        sample.recompute("covers", "compute_pair_covers", common_pair_covers=common)
        with templates.plan.repeat_while(sample.render_query("can_extend_itemsets")):
            sample.recompute("frontier", "sample_frontier")
            sample.recompute("frontier", "extend_itemsets")
            _append_frontier(sample, "is_estimate_too_large")
            sample.recompute("covers", "intersect_covers")


def _append_frontier(templates: TemplateContext, limit_condition: str) -> None:
    templates.plan.append_rows(templates["itemsets"], templates["frontier"])
    _reject_thresholds_if(templates, limit_condition)


def _reject_thresholds_if(templates: TemplateContext, condition: str, **arguments: object) -> None:
    # `condition` is a separate statement, because running it is faster than planning
    # reject_thresholds.
    with templates.plan.run_if(templates.render_query(condition, **arguments)):
        templates.check("reject_thresholds", reason=_REASONS[condition].format(MAX_ITEMSETS))
