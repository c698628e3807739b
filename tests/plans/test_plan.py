"""Tests of the names of the scratch tables that a plan creates."""

from sqlml.engines.postgresql.dialect import POSTGRES
from sqlml.plans.plan import Plan, Query

MAX_IDENTIFIER_BYTES = 63


def test_scratch_table_names_are_unique_after_truncation():
    tables = [
        Plan(POSTGRES, "m" * 39 + last).materialize(name, Query("SELECT 1")).removeprefix("sqlml.")
        for last in "ab"
        for name in ("calibration_temperatures", "calibration_temperatures_next")
    ]
    assert len({table[:MAX_IDENTIFIER_BYTES] for table in tables}) == len(tables)
