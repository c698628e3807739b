"""Rewrites the parts of a query that Spark has no syntax for."""

from sqlglot import exp

_AGGREGATES = {
    "sum",
    "count",
    "min",
    "max",
    "min_by",
    "avg",
    "bool_or",
    "bool_and",
    "percentile_cont",
}


def rewrite_query_for_spark(query: exp.Expr) -> exp.Expr:
    for select in reversed(list(query.find_all(exp.Select))):
        _inline_windows(select)
        _rewrite_distinct_on(select)
        _move_unnests(select)
    for window in list(query.find_all(exp.Window)):
        if _is_function_call(window.this, "row_number") and not window.args.get("order"):
            if window.args.get("partition_by"):
                window.set("order", exp.Order(expressions=[exp.null()]))
            else:
                window.replace(exp.Anonymous(this="generate_row_id"))
    for table in list(query.find_all(exp.Table)):
        if _is_function_call(table.this, "generate_series"):
            _explode_series(table)
    for call in list(query.find_all(exp.Dot)):
        # The call is schema-qualified, as in sqlml._plain_text(...).
        if isinstance(call.expression, exp.Anonymous):
            call.replace(
                exp.Anonymous(this=f"sqlml{call.name}", expressions=call.right.expressions)
            )
    return query


def _inline_windows(select: exp.Select) -> None:
    """Expand named windows, because Spark cannot extend a named window."""
    named_windows = {window.name: window for window in select.args.get("windows") or ()}
    select.set("windows", None)
    for window in (
        node for item in select.selects for node in _list_nodes_outside_subqueries(item)
    ):
        while isinstance(window, exp.Window) and window.alias in named_windows:
            base = named_windows[window.alias].copy()
            window.set("alias", base.args.get("alias"))
            for part in ("partition_by", "order", "spec"):
                window.set(part, window.args.get(part) or base.args.get(part))


def _rewrite_distinct_on(select: exp.Select) -> None:
    """Replace DISTINCT ON with QUALIFY row_number() = 1."""
    if (distinct := select.args.get("distinct")) and (keys := distinct.args.get("on")):
        row_number = exp.Window(
            this=exp.Anonymous(this="row_number"),
            partition_by=keys.expressions,
            order=select.args["order"].pop(),
        )
        distinct.pop()
        select.set("qualify", exp.Qualify(this=row_number.eq(1)))


def _explode_series(table: exp.Table) -> None:
    numbers = exp.Anonymous(this="explode", expressions=[table.this])
    if isinstance(table.parent, exp.Join) and numbers.find(exp.Column):
        table.replace(exp.Lateral(this=numbers, alias=table.args["alias"]))
    else:
        table.set("this", numbers)


def _move_unnests(select: exp.Select) -> None:
    """Replace the unnest calls of a select list with one lateral generator."""
    calls = [
        node
        for item in select.selects
        for node in _list_nodes_outside_subqueries(item)
        if _is_generator(node)
    ]
    if not calls:
        return
    if select.args.get("group") or any(map(_has_aggregate_or_window, select.selects)):
        _push_down_aggregates(select, calls)
    names = [f"_unnested_{number}" for number in range(len(calls))]
    arrays = [_get_unnested_array(call) for call in calls]
    for call, name in zip(calls, names, strict=True):
        call.replace(exp.column(name))
    for star in select.selects:
        if isinstance(star, exp.Star):
            star.set("except_", [exp.column(name) for name in names])
    generator = exp.Anonymous(this="explode_zipped", expressions=arrays)
    alias = exp.TableAlias(
        this=exp.to_identifier("_unnested"), columns=list(map(exp.to_identifier, names))
    )
    if not select.args.get("from_"):
        select.from_(exp.select("1 AS _one").subquery("_one"), copy=False)
    select.append("laterals", exp.Lateral(this=generator, view=True, alias=alias))


def _push_down_aggregates(select: exp.Select, calls: list[exp.Expr]) -> None:
    """Move aggregates and windows into a subquery, because they are evaluated before unnest."""
    subquery = exp.Select()
    for part in ("from_", "joins", "where", "group", "having"):
        subquery.set(part, select.args.get(part))
        select.set(part, None)
    select.set("from_", exp.From(this=subquery.subquery("_summarized", copy=False)))

    def move_node_to_subquery(node: exp.Expr, name: str = "") -> None:
        name = name or f"_part_{len(subquery.selects)}"
        node.replace(exp.column(name))
        subquery.append("expressions", exp.Alias(this=node, alias=exp.to_identifier(name)))

    for item in list(select.selects):
        if item.is_star:
            raise NotImplementedError("SELECT * is not supported with an unnest of aggregates.")
        if not any(map(_is_generator, _list_nodes_outside_subqueries(item))):
            move_node_to_subquery(
                item.unalias(), item.alias_or_name if isinstance(item, exp.Column) else item.alias
            )
    for argument in [node for call in calls for node in call.expressions]:
        move_node_to_subquery(argument)


def _get_unnested_array(call: exp.Expr) -> exp.Expr:
    array: exp.Expr = call.expressions[0] if _is_function_call(call, "unnest") else call
    return array.copy()


def _list_nodes_outside_subqueries(item: exp.Expr) -> list[exp.Expr]:
    """List the nodes of an expression, without those of its subqueries."""
    return list(item.walk(prune=lambda node: isinstance(node, exp.Query)))


def _is_generator(node: exp.Expr) -> bool:
    return _is_function_call(node, "unnest", "generate_subscripts")


def _has_aggregate_or_window(item: exp.Expr) -> bool:
    return any(
        isinstance(node, exp.Window) or _is_function_call(node, *_AGGREGATES)
        for node in _list_nodes_outside_subqueries(item)
    )


def _is_function_call(node: exp.Expr, *names: str) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() in names
