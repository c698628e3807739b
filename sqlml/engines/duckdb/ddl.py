"""DuckDB's scratch tables, which are temporary tables.

Their names are unqualified, so that an iteration's CTEs can shadow them.
"""

from sqlml.engines.ddl import TableDDL


class DuckDBTableDDL(TableDDL):
    def create_scratch_table(self, table: str, select: str) -> list[str]:
        return [f"CREATE TEMPORARY TABLE {table} AS\n{select}"]

    def replace_scratch_table(self, table: str, select: str) -> list[str]:
        return [f"CREATE OR REPLACE TEMPORARY TABLE {table} AS\n{select}"]
