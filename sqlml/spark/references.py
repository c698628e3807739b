"""Finds and rewrites the table references in a SQLGlot syntax tree."""

from collections.abc import Iterator

from sqlglot import exp


def find_tables(query: exp.Expr) -> Iterator[exp.Table]:
    """Yield the references to named tables, which excludes table functions."""
    return (table for table in query.find_all(exp.Table) if isinstance(table.this, exp.Identifier))


def redirect_table(table: exp.Table, name: str, quoted: bool = False) -> None:
    """Change the reference `table` to refer to the table `name`, and preserve its alias."""
    alias = table.args.get("alias") or exp.TableAlias(this=table.this)
    target = exp.to_table(name, dialect="spark", quoted=quoted)
    for part in ("this", "db", "catalog"):
        table.set(part, target.args.get(part))
    table.set("alias", alias)


def select_all_columns(table: str, quoted: bool = False) -> exp.Select:
    return exp.select("*").from_(exp.table_(table, quoted=quoted))
