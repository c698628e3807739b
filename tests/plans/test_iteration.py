"""Tests that each lowering of an iteration returns the same result as a Python loop."""

import pytest

from sqlml.core.progress import ProgressLogger
from sqlml.engines.templates import mark_dynamic_sql
from sqlml.plans.emitter import render_plpgsql
from sqlml.plans.plan import Plan, Query
from sqlml.plans.runner import run_steps


def create_query(sql):
    return Query(f"-- Run a test query.\n{sql}")


@pytest.fixture
def plan(db):
    db.migrate()
    return Plan(db._backend.dialect, "test")


@pytest.fixture(params=["runner", "procedure"])
def fetch_table(request, db, plan):
    """Return a function that runs the plan, and returns the sorted rows of one of its tables."""

    def run_plan(table):
        plan.run_statements("Copy the result", [f"CREATE TABLE result AS SELECT * FROM {table}"])
        backend = db._backend
        with backend.transaction():
            if request.param == "procedure" and plan.dialect.has_procedures:
                body = render_plpgsql(plan.dialect, plan.steps)
                backend.execute(f"DO $$ DECLARE _sqlml_deadline TIMESTAMPTZ; BEGIN {body} END $$")
            else:
                run_steps(backend, plan.steps, ProgressLogger(), "test")
        return sorted(db.sql("SELECT * FROM result"))

    return run_plan


@pytest.mark.parametrize("options", [{}, {"is_parallel": True}, {"is_large": True}], ids=str)
def test_nested_iterations_match_python_loops(plan, fetch_table, options):
    """Count the Collatz steps of 1 to 5. The value 1 runs the inner loop zero times."""
    is_large, is_parallel = options.get("is_large", False), options.get("is_parallel", False)
    start = plan.materialize("start", create_query("SELECT 1 AS n"))
    lengths = plan.materialize("lengths", create_query("SELECT 0 AS n, 0 AS length"))
    has_start = create_query(f"SELECT 1 FROM {start} WHERE n <= 5")
    with plan.iterate_while(has_start, is_parallel=is_parallel):
        value = plan.materialize("value", create_query(f"SELECT n FROM {start}"), is_large)
        count = plan.materialize("count", create_query("SELECT 0 AS step_count"))
        with plan.iterate_while(create_query(f"SELECT 1 FROM {value} WHERE n > 1")):
            with plan.run_if(create_query(f"SELECT 1 FROM {value} WHERE n % 2 = 1")):
                plan.recompute(value, create_query(f"SELECT 3 * n + 1 AS n FROM {value}"), is_large)
                plan.recompute(
                    count, create_query(f"SELECT step_count + 1 AS step_count FROM {count}")
                )
            plan.recompute(value, create_query(f"SELECT n >> 1 AS n FROM {value}"), is_large)
            plan.recompute(count, create_query(f"SELECT step_count + 1 AS step_count FROM {count}"))
        plan.append_rows(lengths, f"(SELECT n, step_count FROM {start}, {count}) AS new_rows")
        plan.recompute(start, create_query(f"SELECT n + 1 AS n FROM {start}"))
    assert fetch_table(lengths) == [(0, 0), (1, 0), (2, 1), (3, 7), (4, 2), (5, 5)]


def test_nested_iteration_appends_to_outer_output(plan, fetch_table):
    row = plan.materialize("row_index", create_query("SELECT 1 AS i"))
    pairs = plan.materialize("pairs", create_query("SELECT 0 AS i, 0 AS j WHERE false"))
    with plan.iterate_while(create_query(f"SELECT 1 FROM {row} WHERE i <= 3")):
        column = plan.materialize("column_index", create_query("SELECT 1 AS j"))
        with plan.iterate_while(create_query(f"SELECT 1 FROM {row}, {column} WHERE j < i")):
            plan.append_rows(pairs, f"(SELECT i, j FROM {row}, {column}) AS new_rows")
            plan.recompute(column, create_query(f"SELECT j + 1 AS j FROM {column}"))
        plan.recompute(row, create_query(f"SELECT i + 1 AS i FROM {row}"))
    assert fetch_table(pairs) == [(2, 1), (3, 1), (3, 2)]


@pytest.mark.parametrize(("limit", "expected"), [(0, [1, 2]), (2, [2, 3]), (9, [9, 10])])
def test_iteration_retains_only_final_state(plan, fetch_table, limit, expected):
    numbers = plan.materialize("numbers", create_query("SELECT 1 AS n UNION ALL SELECT 2"))
    with plan.iterate_while(create_query(f"SELECT 1 FROM {numbers} WHERE n < {limit}")):
        # An aggregate returns a row even for an empty state, which must not extend the loop.
        maximum = plan.materialize("maximum", create_query(f"SELECT max(n) AS n FROM {numbers}"))
        plan.recompute(
            numbers, create_query(f"SELECT n FROM {maximum} UNION ALL SELECT n + 1 FROM {maximum}")
        )
    assert fetch_table(numbers) == [(n,) for n in expected]


def test_nested_iteration_accepts_a_union_as_its_condition(plan, fetch_table):
    outer = plan.materialize("outer_index", create_query("SELECT 0 AS i"))
    total = plan.materialize("total", create_query("SELECT 0 AS n"))
    with plan.iterate_while(create_query(f"SELECT 1 FROM {outer} WHERE i < 3")):
        inner = plan.materialize("inner_index", create_query(f"SELECT 0 AS j FROM {outer}"))
        has_round = f"SELECT 1 FROM {inner} WHERE j < 2"
        condition = f"{has_round} UNION ALL SELECT 1 FROM {inner} HAVING max(j) < 2"
        with plan.iterate_while(create_query(condition)):
            step_size = mark_dynamic_sql("SELECT '10'")
            plan.recompute(total, create_query(f"SELECT n + {step_size} AS n FROM {total}"))
            plan.recompute(inner, create_query(f"SELECT j + 1 AS j FROM {inner}"))
        plan.recompute(outer, create_query(f"SELECT i + 1 AS i FROM {outer}"))
    assert fetch_table(total) == [(60,)]
