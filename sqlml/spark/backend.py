"""Executes SQL on a Spark cluster, with a local in-memory DuckDB for the model's tables."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache

import duckdb
import pyarrow as pa
from sqlglot import exp

from sqlml.core.columns import Column
from sqlml.core.errors import DatabaseError, Error
from sqlml.core.results import Result
from sqlml.engines.backend import Backend, Reader, Table
from sqlml.engines.duckdb.backend import DuckDBBackend
from sqlml.engines.duckdb.dialect import DUCKDB
from sqlml.schema import migrations
from sqlml.spark import syntax
from sqlml.spark.cluster import Cluster
from sqlml.spark.cte_inlining import inline_ctes
from sqlml.spark.dialect import SPARK
from sqlml.spark.placement import Placement
from sqlml.spark.scratch import ScratchSpace

# Matches each word and double quote outside string literals and comments.
_WORD_OR_QUOTE = re.compile(
    r"""'[^']*' | \$(\w*)\$.*?\$\1\$ | --[^\n]* | (" | \w+)""", re.VERBOSE | re.S
)


class SparkBackend(Backend):
    """The backend of one Spark job. Scratch tables are local unless they read cluster tables."""

    dialect = SPARK
    is_shared = False

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._scratch = ScratchSpace(cluster)
        # Maps a table's name in the plan to its Spark name.
        self._cluster_tables: dict[str, str] = {}
        self._list_tables_cached = cache(self._list_tables)  # The job's catalog is constant.
        self.description = f"Spark ({cluster.address})"
        self._local_db = DuckDBBackend(duckdb.connect(), self.description)
        tables = migrations.render_table_changes(DUCKDB, None, migrations.list_revisions()[-1])
        macros = SPARK.render("engines/spark/create_local_macros", duckdb=DUCKDB)
        setup = ["SET enable_progress_bar = false", "CREATE SCHEMA sqlml", tables, macros]
        migrations.apply_statements(self._local_db, [*setup, syntax.render_plain_text_macros()])

    def execute(self, sql: str) -> Result:
        if {'"', *self._cluster_tables}.isdisjoint(name for _, name in _WORD_OR_QUOTE.findall(sql)):
            return self._local_db.execute(sql)
        with ExitStack() as cleanup:
            placement = Placement(
                self._local_db, self._cluster, self._scratch, self._cluster_tables, cleanup
            )
            match statement := syntax.parse_statement(sql):
                case exp.Query():
                    return self._local_db.execute(self._render_local_query(placement, statement))
                case exp.Create() | exp.Insert() if not _find_first_table(statement).this.quoted:
                    self._write_table(placement, statement)
                case exp.Create():
                    query = _remove_order(inline_ctes(placement, statement.expression))
                    select = placement.render_cluster_query(query)
                    table = syntax.render_spark_sql(statement.this)
                    self._cluster.execute(f"CREATE TABLE {table} AS {select}")
                case exp.Drop() if _find_first_table(statement).name in self._cluster_tables:
                    name = _find_first_table(statement).name
                    self._scratch.drop_table(self._cluster_tables.pop(name))
                case _:
                    self._cluster.execute(syntax.render_spark_sql(statement))
        return Result()

    def _render_local_query(self, placement: Placement, query: exp.Expr) -> str:
        """Render `query` for the local DuckDB. Download its result if it reads cluster tables."""
        query = inline_ctes(placement, query)
        if placement.reads_cluster(query):
            return f"SELECT * FROM {placement.download_result(query)}"
        return syntax.render_duckdb_sql(query)

    def _write_table(self, placement: Placement, statement: exp.Create | exp.Insert) -> None:
        table, target = _find_first_table(statement), syntax.render_duckdb_sql(statement.this)
        if table.db == "sqlml":
            select = self._render_local_query(placement, statement.expression)
            self._local_db.execute(f"INSERT INTO {target} {select}")
            return
        query = inline_ctes(placement, statement.expression)
        is_insert = isinstance(statement, exp.Insert)
        cluster_table = self._cluster_tables.get(table.name)
        if is_insert and cluster_table:
            select = placement.render_cluster_query(query)
            self._cluster.execute(f"INSERT INTO {cluster_table} {select}")
            return
        if placement.reads_cluster(query):
            if is_insert:
                query = exp.union(exp.select("*").from_(table.copy()), query, distinct=False)
            select = placement.render_cluster_query(query)
            self._cluster_tables[table.name] = self._scratch.create_table(select)
            self._local_db.execute(f"DROP TABLE IF EXISTS {target}")
        else:
            prefix = "INSERT INTO {}" if is_insert else "CREATE OR REPLACE TEMPORARY TABLE {} AS"
            self._local_db.execute(f"{prefix.format(target)} {syntax.render_duckdb_sql(query)}")
            self._cluster_tables.pop(table.name, None)
        if cluster_table:
            self._scratch.drop_table(cluster_table)

    @contextmanager
    def transaction(self, search_path: str | None = None, snapshot: bool = True) -> Iterator[None]:
        """Set the current schema to `search_path`.

        Spark has no transactions, so a job writes its output in its last statement.
        """
        if search_path and search_path != (current := self.get_search_path()):
            self._cluster.use_schema(search_path, previous_schema=current)
        yield

    def get_search_path(self) -> str:
        return _quote_path(self._get_current_schema())

    def _get_current_schema(self) -> list[str]:
        [current] = self._cluster.query_catalog("SELECT current_catalog(), current_schema()")
        return list(current)

    def in_transaction(self) -> bool:
        return False

    def apply_limits(self, memory: str | None, workers: int | None) -> AbstractContextManager[None]:
        return self._local_db.apply_limits(memory, workers)

    def interrupt(self) -> None:
        self._local_db.interrupt()
        self._cluster.interrupt()

    def get_address(self) -> str:
        return self._cluster.address

    def get_model_database(self) -> Backend:
        return self._local_db

    def has_sqlml_table(self, name: str) -> bool:
        return self._local_db.has_sqlml_table(name)

    def list_tables(self, name_parts: Sequence[str]) -> list[Table]:
        """List the tables of one schema only, because a Spark catalog can be very large."""
        return self._list_tables_cached(*name_parts[:-1])

    def _list_tables(self, *qualifiers: str) -> list[Table]:
        catalog, current = self._get_current_schema()
        path = [*(catalog, current)[: 2 - len(qualifiers)], *qualifiers]
        schema_name = _quote_path(path)
        try:
            rows = self._cluster.query_catalog(f"SHOW TABLES IN {schema_name}")
        except DatabaseError as error:
            if "NOT_FOUND" not in str(error):
                raise
            return []
        views = self._cluster.list_views(schema_name)
        is_current, is_local = path == [catalog, current], path[0] == catalog
        return [
            Table(catalog, "", name, False, 0, True)
            if is_temporary
            else Table(
                path[0], schema, name, name not in views, 1 if is_current else None, is_local
            )
            for schema, name, is_temporary in rows
            if not name.startswith("sqlml_scratch_")
        ]

    def wrap_query(self, query: str) -> str:
        """Create a temporary Spark view of `query`, and return its quoted name."""
        # Wrapping `query` in a SELECT rejects an INSERT.
        as_subquery = f"SELECT * FROM {super().wrap_query(query)}"
        return SPARK.quote(self._scratch.create_query_view(as_subquery))

    def get_columns(self, relation: str) -> list[Column]:
        name = syntax.render_spark_sql(
            _find_first_table(syntax.parse_statement(f"FROM {relation}"))
        )
        schema = self._cluster.get_schema(name)
        with self._local_db.register_frame(pa.Table.from_batches([], schema)) as empty:
            local_columns = self._local_db.get_columns(empty)
        return [
            Column(name, column.type)
            for name, column in zip(schema.names, local_columns, strict=True)
        ]

    def open_reader(self) -> AbstractContextManager[Reader]:
        raise Error(
            "On Spark, name a file in a query, such as SELECT * FROM parquet.`/data/sales`."
        )

    def create_table_from_reader(self, table: str, reader: Backend, select: str) -> None:
        raise Error("Files and data frames cannot be loaded into Spark. Load them into a database.")

    def close(self) -> None:
        self._scratch.drop_tables_and_views()
        self._cluster.close()
        self._local_db.close()


def _quote_path(path: Sequence[str]) -> str:
    return ".".join(syntax.render_spark_sql(exp.to_identifier(part, quoted=True)) for part in path)


def _find_first_table(statement: exp.Expr) -> exp.Table:
    return next(statement.find_all(exp.Table))


def _remove_order(query: exp.Expr) -> exp.Expr:
    """Remove ORDER BY from a `query` without LIMIT, because Spark tables are unordered."""
    if not query.args.get("limit"):
        query.set("order", None)
    return query
