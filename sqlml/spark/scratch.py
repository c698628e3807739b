"""Creates and drops a job's scratch tables and temporary views on the Spark cluster."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from itertools import count

import pyarrow as pa

from sqlml.core.errors import Error
from sqlml.spark.cluster import Cluster

_SCRATCH_NAME = re.compile(r"sqlml_scratch_(\d{8})_[0-9a-f]{12}_\d+")
_MAX_JOB_DURATION = timedelta(days=7)
_MAX_UNUSED_VIEWS = 8


class ScratchSpace:
    """Manages a job's views and Parquet tables, which truncate lineage and survive worker loss."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._schema = os.environ.get("SQLML_SPARK_SCRATCH")
        self._counter = count(1)
        self._tables: list[str] = []
        self._views: dict[str, pa.Table | None] = {}
        self._has_dropped_abandoned = False

    def create_table(self, select: str) -> str:
        """Create a table with the rows of `select`, and return its qualified name."""
        if not self._has_dropped_abandoned:
            self._has_dropped_abandoned = True
            for abandoned in self._list_orphaned_tables():
                with suppress(Error):  # The table may belong to another user.
                    self._purge_table(abandoned)
        self._tables.append(name := self._qualify_name(self._generate_name()))
        self._cluster.execute(f"CREATE TABLE {name} USING parquet AS {select}")
        return name

    def drop_table(self, table: str) -> None:
        self._purge_table(table)
        self._tables.remove(table)

    def create_query_view(self, query: str) -> str:
        self._cluster.create_view(name := self._generate_name(), query)
        self._views[name] = None
        return name

    def upload_rows(self, rows: pa.Table, in_use: set[str]) -> str:
        """Upload `rows` as a cached view and return its name. Views in `in_use` are not evicted."""
        uploaded = {name: content for name, content in self._views.items() if content is not None}
        name = next((name for name, content in uploaded.items() if content.equals(rows)), None)
        if name is None:
            unused = [name for name in uploaded if name not in in_use]
            name = unused[0] if len(unused) > _MAX_UNUSED_VIEWS else self._generate_name()
            self._cluster.create_view(name, rows)
        self._views.pop(name, None)  # Keep the views in least recently used order.
        self._views[name] = rows
        in_use.add(name)
        return name

    def drop_tables_and_views(self) -> None:
        """Drop the tables and views. If the connection is lost, a later job drops the tables."""
        with suppress(Error):
            for table in list(self._tables):
                self.drop_table(table)
            while self._views and not self._cluster.owns_session:
                self._cluster.execute(f"DROP VIEW IF EXISTS {self._views.popitem()[0]}")

    def _purge_table(self, table: str) -> None:
        self._cluster.execute(f"DROP TABLE IF EXISTS {table} PURGE")

    def _list_orphaned_tables(self) -> Iterator[str]:
        """Yield the orphaned scratch tables, which are those older than _MAX_JOB_DURATION."""
        in_schema = f" IN {self._schema}" if self._schema else ""
        cutoff_date = f"{date.today() - _MAX_JOB_DURATION:%Y%m%d}"
        for _, name, is_view in self._cluster.query_catalog(
            f"SHOW TABLES{in_schema} LIKE 'sqlml_scratch_*'"
        ):
            if (match := _SCRATCH_NAME.fullmatch(name)) and match[1] < cutoff_date and not is_view:
                yield self._qualify_name(name)

    def _generate_name(self) -> str:
        return f"sqlml_scratch_{date.today():%Y%m%d}_{self._cluster.job_id}_{next(self._counter)}"

    def _qualify_name(self, name: str) -> str:
        return f"{self._schema}.{name}" if self._schema else name
