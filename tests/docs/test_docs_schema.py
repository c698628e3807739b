"""Checks that docs/schema.md matches the installed schema."""

import re

from tests.manual import read_page

VIEWS_QUERY = """
SELECT
    relname,
    obj_description(pg_class.oid),
    ARRAY(
        SELECT attname FROM pg_attribute
        WHERE attrelid = pg_class.oid AND attname <> 'model' ORDER BY attnum
    ),
    ARRAY(
        SELECT DISTINCT CAST(table_name AS TEXT) FROM information_schema.view_table_usage
        WHERE view_schema = 'sqlml' AND view_name IN (relname, relname || '_history')
    )
FROM pg_class
WHERE relnamespace = CAST('sqlml' AS regnamespace) AND relkind = 'v' AND relname !~ '^_|_history$'
"""
TABLES_QUERY = "SELECT tablename FROM pg_tables WHERE schemaname = 'sqlml'"


def format_names(names):
    return ", ".join(f"`{name}`" for name in names)


def format_view_row(view, comment, columns, dependencies):
    sources = {name.removesuffix("_history") for name in dependencies} - {view, "_grants"}
    sources = sorted(sources - {"versions"} or sources)
    return f"| `{view}` | {comment} | {format_names(columns)} | {format_names(sources)} |"


def test_schema_page_describes_every_installed_view(pg):
    pg.migrate()
    rows = re.findall(r"^\| `[a-z]\w*` \|.*\|.*\|.*\|$", read_page("schema.md"), re.M)
    assert set(rows) == {format_view_row(*view) for view in pg.sql(VIEWS_QUERY)}


def test_schema_page_names_exactly_the_installed_tables(pg):
    pg.migrate()
    documented_tables = set(re.findall(r"`(_[a-z_]+|alembic_version)`", read_page("schema.md")))
    assert documented_tables == {table for (table,) in pg.sql(TABLES_QUERY)}
