"""An iteration, and its lowering to the steps that suit each engine.

The body of an iteration assigns the results of queries to tables:

- `materialize` creates an intermediate table, which exists until the end of the round.
- `recompute` replaces a table's rows. The replaced tables that exist before the loop are its state.
- `append_rows` adds to an output table, which the loop cannot read.
- `iterate_while` and `run_if` nest.

A table keeps the column names and types that it was created with. Dynamic SQL may be resolved only
once, before the loop, so its query can read only what the loop does not change.

DuckDB plans each statement anew, which on small tables costs more than running it. So the whole
loop becomes one recursive CTE, in which each table is a CTE of the same name. The recursion ends
with a round in which the state is empty. In that round, a scan that joins the state is skipped,
and a scan that reads the state through a scalar subquery is not. The body must not apply EXISTS, or
LIMIT without ORDER BY, directly to a UNION ALL: DuckDB 2.0 gets those wrong after the first round.

PostgreSQL keeps the rows of every round of a recursion, and Spark allows no aggregate in one, so
they loop over statements. PostgreSQL also locks each new table until the transaction ends, so its
rounds refill the same tables. An iteration that `is_parallel` creates and analyzes new tables
instead, because only then does PostgreSQL scan in parallel. It must end within about 50 rounds.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from sqlml.engines.ddl import TableDDL
from sqlml.engines.dialect import Dialect
from sqlml.plans.steps import Execute, Repeat, Step, get_title

Operation = Literal["create", "replace", "append"]


@dataclass(frozen=True)
class Assignment:
    operation: Operation
    table: str
    select: str
    is_large: bool = False  # Whether the table can have more than a few hundred rows.


@dataclass(frozen=True)
class Iteration:
    condition: str
    is_parallel: bool
    once: bool
    body: list[Assignment | Iteration] = field(default_factory=list)

    def list_assignments(self, operation: Operation) -> Iterator[Assignment]:
        """Yield the assignments that have `operation`, including those of nested iterations."""
        for item in self.body:
            if isinstance(item, Iteration):
                yield from item.list_assignments(operation)
            elif item.operation == operation:
                yield item

    def list_outer_tables(self, operation: Operation) -> list[str]:
        """Return the tables that exist before the loop, and that it changes by `operation`."""
        created = {assignment.table for assignment in self.list_assignments("create")}
        changed = dict.fromkeys(assignment.table for assignment in self.list_assignments(operation))
        return [table for table in changed if table not in created]

    def repeat_steps(self, steps: Sequence[Step]) -> Repeat:
        title = get_title(self.condition)
        return Repeat(title, self.condition, steps, self.once, has_constant_sql=True)


def lower_iteration(dialect: Dialect, iteration: Iteration, table: str) -> list[Step]:
    """Return the steps that run `iteration`. `table` is an unused name for a scratch table."""
    ddl = dialect.ddl
    if dialect.has_fast_recursion:
        return _run_assignments(ddl, _lower_to_recursion(dialect, iteration, table))
    if ddl.allows_many_tables or iteration.is_parallel:
        return [_lower_to_new_tables(ddl, iteration)]
    prototypes = {item.table: item.select for item in iteration.list_assignments("create")}
    prototypes |= {
        f"{item.table}_next": f"SELECT * FROM {item.table}"
        for item in iteration.list_assignments("replace")
        if item.is_large
    }
    creates = [ddl.create_empty_table(table, select) for table, select in prototypes.items()]
    return [
        Execute("Create the iteration's tables", creates),
        _lower_to_refills(ddl, iteration),
        Execute("Drop the iteration's tables", ddl.drop_tables(list(prototypes))),
    ]


def _lower_to_recursion(dialect: Dialect, iteration: Iteration, table: str) -> list[Assignment]:
    """Return assignments that create `table` by one recursive CTE, and unpack its final rows."""
    body: list[Assignment] = []
    for index, item in enumerate(iteration.body):
        if isinstance(item, Iteration):
            body += _lower_to_recursion(dialect, item, f"{table}_{index}")
        else:
            body.append(item)
    state, outputs = iteration.list_outer_tables("replace"), iteration.list_outer_tables("append")
    large_tables = {item.table for item in iteration.list_assignments("replace") if item.is_large}
    render = partial(dialect.render_engine_template, rounds=table, large_tables=large_tables)
    recursion = render(
        "run_iteration", iteration=iteration, body=body, state=state, outputs=outputs
    )
    return [
        Assignment("create", table, recursion),
        *(Assignment("replace", name, render("unpack_table", table=name)) for name in state),
        *(Assignment("append", name, render("unpack_table", table=name)) for name in outputs),
    ]


def _lower_to_new_tables(ddl: TableDDL, iteration: Iteration) -> Repeat:
    return iteration.repeat_steps(_run_assignments(ddl, iteration.body))


def _run_assignments(ddl: TableDDL, body: Sequence[Assignment | Iteration]) -> list[Step]:
    """Return steps that create a new table for each assignment, and drop the intermediate ones."""
    steps: list[Step] = []
    created = []
    for item in body:
        if isinstance(item, Iteration):
            steps.append(_lower_to_new_tables(ddl, item))
            continue
        if item.operation == "create":
            created.append(item.table)
            statements = ddl.create_scratch_table(item.table, item.select)
        elif item.operation == "replace":
            statements = ddl.replace_scratch_table(item.table, item.select)
        else:
            statements = [f"INSERT INTO {item.table}\n{item.select}"]
        steps.append(Execute(get_title(item.select), statements))
    return [*steps, Execute("Drop the iteration's tables", ddl.drop_tables(created))]


def _lower_to_refills(ddl: TableDDL, iteration: Iteration) -> Repeat:
    steps: list[Step] = []
    for item in iteration.body:
        if isinstance(item, Iteration):
            steps.append(_lower_to_refills(ddl, item))
            continue
        table, select = item.table, item.select
        if item.operation == "append":
            statements = [f"INSERT INTO {table}\n{select}"]
        elif not item.is_large:
            # DELETE leaves dead rows until the transaction ends, but TRUNCATE takes milliseconds.
            statements = [f"WITH deleted AS (DELETE FROM {table})\nINSERT INTO {table}\n{select}"]
        elif item.operation == "create":
            statements = [f"TRUNCATE {table}", f"INSERT INTO {table}\n{select}"]
        else:
            statements = ddl.refill_scratch_table(table, select)
        steps.append(Execute(get_title(select), statements))
    return iteration.repeat_steps(steps)
