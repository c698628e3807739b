"""The statements with which an engine creates, replaces and analyzes tables."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar


class TableDDL(ABC):
    """Renders an engine's DDL. Scratch tables store a plan's intermediate rows during one job."""

    # True if the engine has no limit on the number of tables that one transaction creates.
    allows_many_tables: ClassVar[bool] = True
    # The options that follow the name in CREATE VIEW, for a view that filters rows by role.
    view_options: ClassVar[str] = ""
    # The setup statements for a bulk write that produces one row per source row.
    before_long_write: ClassVar[tuple[str, ...]] = ()

    def qualify_scratch_name(self, name: str) -> str:
        """Return the name by which statements refer to the scratch table `name`."""
        return name

    @abstractmethod
    def create_scratch_table(self, table: str, select: str) -> list[str]:
        """Return the statements that create `table` with the rows of `select`."""

    @abstractmethod
    def replace_scratch_table(self, table: str, select: str) -> list[str]:
        """Return the statements that recreate `table` from `select`, which may read it."""

    def refill_scratch_table(self, table: str, select: str) -> list[str]:
        """Return statements that replace the rows of `table`, and that a loop can repeat.

        Unless `allows_many_tables`, an empty table TABLE_next with the same columns must exist.
        """
        return self.replace_scratch_table(table, select)

    def create_empty_table(self, table: str, select: str) -> str:
        """Return the statement that creates `table` with the columns of `select`, and no rows."""
        return self.create_scratch_table(
            table, f"SELECT * FROM (\n{select}\n) AS prototype LIMIT 0"
        )[0]

    def drop_tables(self, tables: Sequence[str]) -> list[str]:
        return [f"DROP TABLE {table}" for table in tables]

    def index_scratch_table(self, table: str, columns: Sequence[str]) -> list[str]:
        """Return the statements that index `columns`, or [] if the engine's joins use no index."""
        return []

    def analyze_scratch_table(self, table: str) -> list[str]:
        """Return the statements that update the planner's statistics after an insert."""
        return []

    def analyze_model_table(self, table: str, keys: Sequence[str]) -> list[str]:
        """Return the statements that update the statistics of `keys` after a version is stored."""
        return []

    def rename_table(self, table: str, schema: str, name: str) -> str:
        """Return the statement that renames `table` to `name` within its `schema`."""
        return f"ALTER TABLE {table} RENAME TO {name}"
