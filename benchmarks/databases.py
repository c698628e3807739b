"""Creates temporary databases, each loaded with the tables of one benchmark input."""

from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlml
from benchmarks.peers.export import Exporter
from benchmarks.stored_calls import connect_driver
from tests import postgres_server

ENGINES = ("duckdb", "postgresql")


class Skipped(Exception):
    """A program or data set that a benchmark requires is not installed."""


class BenchmarkDatabase:
    """A benchmark database whose connections are opened lazily."""

    def __init__(self, address, directory):
        self.address, self.directory = address, directory
        self.is_postgres = address.startswith("postgresql://")

    @cached_property
    def db(self):
        return sqlml.connect(self.address)

    @cached_property
    def exporter(self):
        return Exporter(self.address)

    @cached_property
    def driver(self):
        return connect_driver(self.address)

    def disconnect(self):
        """Close all connections, so that another process can open the DuckDB file."""
        for name in ("db", "exporter", "driver"):
            if name in vars(self):
                vars(self).pop(name).close()

    @contextmanager
    def disconnect_on_error(self):
        """Disconnect after an error, which may have left a connection unusable."""
        try:
            yield
        except Exception:
            self.disconnect()
            raise

    def load_table(self, name, rows):
        self.exporter.write_table(name, rows)
        self.flush_table(name)

    def flush_table(self, table):
        self.db.sql(f"VACUUM (FREEZE, ANALYZE) {table}" if self.is_postgres else "CHECKPOINT")

    def warm_cache(self, table):
        """Read a table into DuckDB's buffer pool, so that no timing includes a cold read."""
        if not self.is_postgres:
            self.db.sql(f"SELECT max(hash(COLUMNS(*))) FROM {table}")

    def drop_table(self, table):
        self.db.sql(f"DROP TABLE IF EXISTS {table}")


class DatabaseFactory(ExitStack):
    """Creates temporary databases. PostgreSQL starts on first use, with its default settings."""

    @cached_property
    def _server(self):
        return self.enter_context(postgres_server.open_server())

    @contextmanager
    def create_database(self, engine, **tables):
        with ExitStack() as stack:
            directory = Path(stack.enter_context(TemporaryDirectory(prefix="sqlml-benchmark-")))
            if engine == "duckdb":
                address = str(directory / "benchmark.duckdb")
            elif self._server:
                address = stack.enter_context(self._server.create_database())
            else:
                raise Skipped(postgres_server.UNAVAILABLE_MESSAGE)
            database = BenchmarkDatabase(address, directory)
            stack.callback(database.disconnect)
            database.db.migrate()
            for name, rows in tables.items():
                database.load_table(name, rows)
            if database.is_postgres and self._server.is_superuser:
                # Flush the loaded tables to disk, so that no timing includes the writes.
                self._server.execute_as_admin("CHECKPOINT")
            yield database
