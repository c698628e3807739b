"""Splits a query between the cluster, which has the source rows, and a local DuckDB.

Spark takes at least 0.1 seconds for a statement, and most statements read only small model tables.
A subquery that reads no cluster table runs locally, and is sent to Spark as a constant or a view.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from itertools import count
from typing import Any

import pyarrow as pa
from sqlglot import exp

from sqlml.core.errors import DatabaseError
from sqlml.engines.duckdb.backend import DuckDBBackend
from sqlml.spark import syntax
from sqlml.spark.cluster import Cluster
from sqlml.spark.references import find_tables, redirect_table, select_all_columns
from sqlml.spark.scratch import ScratchSpace

_RELATION_PARENTS = (exp.From, exp.Join, exp.Lateral, exp.SetOperation, exp.In, exp.CTE)


class Placement:
    """Assigns each subquery to DuckDB or Spark. A quoted table name is a user table on Spark."""

    def __init__(
        self,
        local_db: DuckDBBackend,
        cluster: Cluster,
        scratch: ScratchSpace,
        cluster_tables: Mapping[str, str],
        cleanup: ExitStack,
    ) -> None:
        self._local_db = local_db
        self._cluster = cluster
        self._scratch = scratch
        # Maps a table's name in the plan to its Spark name.
        self._cluster_tables = dict(cluster_tables)
        self._cleanup = cleanup
        self._counter = count(1)
        self._downloaded: dict[str, str] = {}
        self._views: set[str] = set()

    def reads_cluster(self, query: exp.Expr) -> bool:
        return any(map(self._is_on_cluster, find_tables(query)))

    def render_cluster_query(self, query: exp.Expr) -> str:
        """Render `query` in Spark's SQL, after uploading the local data that it reads."""
        root = exp.Paren(this=query.copy())
        for node in root.walk(prune=lambda node: node.parent is None and node is not root):
            if isinstance(node, exp.Table) and not self._is_on_cluster(node):
                self._upload_table(node)
            elif isinstance(node, exp.Select | exp.SetOperation) and not self.reads_cluster(node):
                self._upload_result(node)
        for table in find_tables(root):
            if table.name in self._cluster_tables and not table.this.quoted:
                redirect_table(table, self._cluster_tables[table.name])
        return syntax.render_spark_sql(root.this)

    def download_result(self, query: exp.Expr) -> str:
        """Run `query` on the cluster, and return the name of a local table with its rows."""
        select = self.render_cluster_query(query)
        if select not in self._downloaded:
            with self._local_db.register_frame(self._cluster.fetch_arrow(select)) as rows:
                self._downloaded[select] = self._create_local_table(f"SELECT * FROM {rows}")
        return self._downloaded[select]

    def get_columns(self, table: str) -> list[exp.Identifier]:
        if table in self._cluster_tables:
            names = self._cluster.get_schema(self._cluster_tables[table]).names
        else:
            names = [column.name for column in self._local_db.get_columns(table)]
        return [exp.to_identifier(name) for name in names]

    def has_rows(self, table: str) -> bool:
        if table in self._cluster_tables:
            return bool(
                self._cluster.fetch_arrow(
                    f"SELECT 1 FROM {self._cluster_tables[table]} LIMIT 1"
                ).num_rows
            )
        return bool(self._local_db.execute(f"SELECT 1 FROM {table} LIMIT 1"))

    def materialize(self, query: exp.Expr) -> str:
        """Materialize `query`, on Spark if it reads a cluster table, and return the table name."""
        if not self.reads_cluster(query):
            return self._create_local_table(syntax.render_duckdb_sql(query))
        name = f"_shared_{next(self._counter)}"
        self._cluster_tables[name] = self._scratch.create_table(self.render_cluster_query(query))
        self._cleanup.callback(self._scratch.drop_table, self._cluster_tables[name])
        return name

    def _create_local_table(self, select: str) -> str:
        name = f"_summary_{next(self._counter)}"
        self._local_db.execute(f"CREATE OR REPLACE TEMPORARY TABLE {name} AS {select}")
        self._cleanup.callback(self._local_db.execute, f"DROP TABLE {name}")
        return name

    def _upload_table(self, table: exp.Table) -> None:
        if isinstance(table.this, exp.Identifier):
            rows = self._local_db.fetch_arrow(f"SELECT * FROM {exp.table_name(table)}")
            redirect_table(table, self._upload_rows(rows), quoted=True)

    def _upload_result(self, query: exp.Query) -> None:
        if not any(find_tables(query)):
            return
        try:
            rows = self._local_db.fetch_arrow(syntax.render_duckdb_sql(query))
        except DatabaseError as error:
            if str(error).startswith(("Binder Error", "Catalog Error")):
                return  # The subquery is correlated.
            raise
        parent = query.parent
        assert parent is not None
        if isinstance(parent, exp.Exists):
            parent.replace(exp.convert(rows.num_rows > 0))
            query.pop()
            return
        is_scalar = isinstance(parent, exp.Subquery) and not isinstance(
            parent.parent, _RELATION_PARENTS
        )
        if is_scalar and (value := _build_scalar_literal(rows)):
            parent.replace(value)
            query.pop()
        else:
            query.replace(select_all_columns(self._upload_rows(rows), quoted=True))

    def _upload_rows(self, rows: pa.Table) -> str:
        # Cast DuckDB's integer sums from DECIMAL(38, 0) to int64, which is faster on Spark.
        integer_types = {pa.decimal128(38, 0), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()}
        fields = [
            field.with_type(pa.int64()) if field.type in integer_types else field
            for field in rows.schema
        ]
        return self._scratch.upload_rows(rows.cast(pa.schema(fields)), self._views)

    def _is_on_cluster(self, table: exp.Table) -> bool:
        return bool(table.this.args.get("quoted")) or table.name in self._cluster_tables


def _build_scalar_literal(rows: pa.Table) -> exp.Expr | None:
    """Return a scalar subquery's result as a literal, or None if it has no literal form."""
    arrow_type = rows.schema[0].type
    types = {pa.bool_(): "BOOLEAN", pa.string(): "TEXT", pa.float64(): "DOUBLE", pa.int32(): "INT"}
    types |= dict.fromkeys([pa.int64(), pa.decimal128(38, 0)], "BIGINT")
    if arrow_type not in types or rows.num_rows > 1:
        return None
    value: Any = rows[0][0].as_py() if rows.num_rows else None
    literal = exp.null() if value is None else exp.Literal.string(str(value))
    return exp.Cast(this=literal, to=exp.DataType.build(types[arrow_type]))
