"""Inlines a query's CTEs, and materializes its shared CTEs and `/* summary */` subqueries."""

from collections.abc import Iterator, Sequence
from itertools import count

from sqlglot import exp

from sqlml.spark.placement import Placement
from sqlml.spark.references import find_tables, redirect_table, select_all_columns

# The metadata key of a recursive WITH clause that reads no cluster table and runs in DuckDB.
_IS_LOCAL = "is_local"


def inline_ctes(placement: Placement, query: exp.Expr) -> exp.Expr:
    """Return `query` without CTEs, so that each subquery can run locally or on the cluster."""
    _deduplicate_cte_names(query)
    return _inline_ctes_detached(placement, query)


def _deduplicate_cte_names(query: exp.Expr) -> None:
    """Give each CTE in `query` a unique name, innermost first to respect name shadowing."""
    counter = count(1)
    for clause in reversed(list(query.find_all(exp.With))):
        assert clause.parent is not None
        for index, cte in enumerate(clause.expressions):
            earlier_ctes = clause.expressions[: index + (not clause.recursive)]
            out_of_scope = {id(table) for earlier in earlier_ctes for table in find_tables(earlier)}
            name = f"_cte_{next(counter)}"
            for table in _find_references(clause.parent, cte.alias):
                if id(table) not in out_of_scope:
                    redirect_table(table, name)
            cte.args["alias"].set("this", exp.to_identifier(name))


def _inline_ctes_detached(placement: Placement, query: exp.Expr) -> exp.Expr:
    wrapper = exp.Paren(this=query)  # Inlining may replace the root node, which requires a parent.
    _inline_ctes_in_place(placement, query)
    inlined: exp.Expr = wrapper.this.pop()
    return inlined


def _inline_ctes_in_place(placement: Placement, query: exp.Expr) -> None:
    if clause := query.args.get("with_"):
        if clause.meta.get(_IS_LOCAL):
            return
        for cte in list(clause.expressions):
            _replace_cte(placement, query, cte.pop())
        clause.pop()
    for subquery in list(_find_subqueries(query)):
        _inline_ctes_in_place(placement, subquery)
    if "summary" in map(str.strip, query.comments or ()) and placement.reads_cluster(query):
        query.replace(select_all_columns(placement.download_result(query)))


def _replace_cte(placement: Placement, query: exp.Expr, cte: exp.CTE) -> None:
    if not (references := _find_references(query, cte.alias)):
        return
    if _find_references(cte.this, cte.alias):
        body = _evaluate_recursive_cte(placement, cte)
    else:
        body = _apply_cte_columns(cte, _inline_ctes_detached(placement, cte.this))
    is_shared = cte.args.get("materialized") and len(references) > 1
    if is_shared and not query.find_ancestor(exp.Lateral):
        body = select_all_columns(placement.materialize(body))
    for table in references:
        table.replace(exp.Subquery(this=body.copy(), alias=table.args["alias"].copy()))


def _evaluate_recursive_cte(placement: Placement, cte: exp.CTE) -> exp.Expr:
    """Materialize each iteration as a table, because Spark's recursion allows no aggregates."""
    if not placement.reads_cluster(cte.this):
        select, clause = select_all_columns(cte.alias), exp.With(expressions=[cte], recursive=True)
        clause.meta[_IS_LOCAL] = True
        select.set("with_", clause)
        return select
    iterations = [
        placement.materialize(
            _apply_cte_columns(cte, _inline_ctes_detached(placement, cte.this.left))
        )
    ]
    names = exp.TableAlias(
        this=exp.to_identifier("_iteration"), columns=placement.get_columns(iterations[0])
    )
    while placement.has_rows(iterations[-1]):
        step = cte.this.right.copy()
        for table in _find_references(step, cte.alias):
            redirect_table(table, iterations[-1])
        iterations.append(
            placement.materialize(_rename_columns(_inline_ctes_detached(placement, step), names))
        )
    return _build_union(iterations)


def _build_union(tables: Sequence[str]) -> exp.Query:
    """Build a balanced tree of UNION ALL: a chain would exceed Python's recursion limit."""
    if len(tables) == 1:
        return select_all_columns(tables[0])
    halves = tables[: len(tables) // 2], tables[len(tables) // 2 :]
    first, second = (_build_union(half).subquery(copy=False) for half in halves)
    return exp.Union(this=first, expression=second, distinct=False)


def _apply_cte_columns(cte: exp.CTE, query: exp.Expr) -> exp.Expr:
    """Return `query` with the column names that `cte` declares, if it declares any."""
    return _rename_columns(query, cte.args["alias"]) if cte.alias_column_names else query


def _rename_columns(query: exp.Expr, names: exp.TableAlias) -> exp.Expr:
    return exp.select("*").from_(exp.Subquery(this=query, alias=names.copy()))


def _find_references(query: exp.Expr, cte_name: str) -> list[exp.Table]:
    return [
        table
        for table in find_tables(query)
        if table.name == cte_name and not table.db and not table.this.quoted
    ]


def _find_subqueries(query: exp.Expr) -> Iterator[exp.Expr]:
    def is_subquery(node: exp.Expr) -> bool:
        return node is not query and isinstance(node, exp.Select | exp.SetOperation)

    return filter(is_subquery, query.walk(prune=is_subquery))
