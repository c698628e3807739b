"""Diffs the SQL that sqlml renders before and after a code change. See CONTRIBUTING.md."""
