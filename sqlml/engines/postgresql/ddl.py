"""PostgreSQL's scratch tables. They are not temporary, so that parallel workers can read them."""

from collections.abc import Sequence

from sqlml.engines.ddl import TableDDL


class PostgresTableDDL(TableDDL):
    allows_many_tables = False  # PostgreSQL holds locks on each table until the transaction ends.
    view_options = " WITH (security_barrier)"
    # At the default parallel_tuple_cost, the planner would not choose a parallel plan.
    before_long_write = ("SET LOCAL parallel_tuple_cost = 0.01",)

    def qualify_scratch_name(self, name: str) -> str:
        return f"sqlml.{name}"

    def create_scratch_table(self, table: str, select: str) -> list[str]:
        return [f"CREATE UNLOGGED TABLE {table} AS\n{select}", *self.analyze_scratch_table(table)]

    def replace_scratch_table(self, table: str, select: str) -> list[str]:
        create = self.create_scratch_table(f"{table}_next", select)
        return [*create, f"DROP TABLE {table}", _rename_table(f"{table}_next", table)]

    def refill_scratch_table(self, table: str, select: str) -> list[str]:
        return [
            f"INSERT INTO {table}_next\n{select}",
            f"TRUNCATE {table}",
            _rename_table(table, f"{table}_last"),
            _rename_table(f"{table}_next", table),
            _rename_table(f"{table}_last", f"{table}_next"),
        ]

    def drop_tables(self, tables: Sequence[str]) -> list[str]:
        return [f"DROP TABLE {', '.join(tables)}"] if tables else []

    def index_scratch_table(self, table: str, columns: Sequence[str]) -> list[str]:
        return [f"CREATE INDEX ON {table} ({', '.join(columns)})"]

    def analyze_scratch_table(self, table: str) -> list[str]:
        return [f"ANALYZE {table}"]

    def analyze_model_table(self, table: str, keys: Sequence[str]) -> list[str]:
        # The planner needs the new version's row count before autovacuum next runs.
        return [f"ANALYZE (SKIP_LOCKED) {table} ({', '.join(keys)})"]


def _rename_table(table: str, new_table: str) -> str:
    return f"ALTER TABLE {table} RENAME TO {new_table.removeprefix('sqlml.')}"
