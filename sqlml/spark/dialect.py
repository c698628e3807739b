"""Spark's dialect: the subset of DuckDB's syntax that `sqlml.spark.syntax` can translate.

Its SQL expressions are in sql/engines/spark/dialect.sql.
"""

from dataclasses import replace

from sqlml.engines.duckdb.ddl import DuckDBTableDDL
from sqlml.engines.duckdb.dialect import DuckDBDialect


class SparkTableDDL(DuckDBTableDDL):
    def rename_table(self, table: str, schema: str, name: str) -> str:
        return f"ALTER TABLE {table} RENAME TO {'.'.join(filter(None, [schema, name]))}"


class SparkDialect(DuckDBDialect):
    macro_files = (*DuckDBDialect.macro_files, "engines/spark/dialect.sql", "engines/vectors.sql")
    ddl = SparkTableDDL()
    limits = replace(DuckDBDialect.limits, max_products_per_scan=None)

    has_fast_recursion = False
    has_collations = False
    has_slow_regex = True

    def as_text(self, expression: str) -> str:
        return f"CAST({expression} AS TEXT)"

    def translate_type(self, name: str) -> str:
        # PostgreSQL's NUMERIC has any number of digits, but DuckDB's has three decimal places.
        return "DECIMAL(38, 18)" if name.lower() == "numeric" else name


SPARK = SparkDialect()
