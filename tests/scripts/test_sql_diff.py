"""Tests of scripts/sql_diff, which compares rendered SQL statements."""

from scripts.sql_diff.compare import Differences, compare_scripts

SCRIPT = "SELECT a, sum(b) FROM t GROUP BY a; DROP TABLE t"


def test_whitespace_and_comments_are_ignored():
    formatted = "-- Sum b.\nSELECT a,\n    sum(b)  -- The sum.\nFROM t\nGROUP BY a;\nDROP TABLE t"
    assert compare_scripts(SCRIPT, formatted) == Differences()


def test_changed_identifier_is_reported_as_rename():
    assert compare_scripts(SCRIPT, SCRIPT.replace(" a", " label")) == Differences({("a", "label")})


def test_changed_expression_is_reported_as_edit():
    [edit] = compare_scripts(SCRIPT, SCRIPT.replace("(b)", "(b + 1)")).edits
    assert "{++ 1+}" in edit
