"""Runs the statements of sql/trees/grow.sql and search.sql."""

from sqlml.plans.template_context import TemplateContext

NO_TREES = "(SELECT 0 AS tree)"  # The input `trees` of list_next_trees for the first batch.


def grow_trees(
    sql: TemplateContext, draw_statement: str, is_parallel: bool = False, is_large: bool = False
) -> None:
    """Grow `trees` on the rows of `draw_statement`. Append the resulting `new_nodes` to `forest`.

    If `is_large`, PostgreSQL replaces `active_rows` at each level by TRUNCATE instead of DELETE.
    """
    sql.materialize("active_rows", draw_statement, is_large=True)
    sql.materialize("frontier", "create_roots")
    searched_nodes = sql.materialize("searched_nodes", "create_nodes")
    with sql.iterate_while("has_splittable_nodes", is_parallel):
        sql.materialize("splits", "find_best_splits", histogram=sql.render_query("build_histogram"))
        sql.plan.append_rows(searched_nodes, f"{sql.render_query('select_nodes')} AS nodes")
        sql.recompute("frontier", "create_children")
        sql.recompute("active_rows", "route_rows", is_large)
    sql.plan.append_rows(sql["forest"], sql.materialize("new_nodes", "collect_nodes"))
