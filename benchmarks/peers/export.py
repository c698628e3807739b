"""Reads and writes tables for the peers, by each engine's fastest method."""


class Exporter:
    def __init__(self, address):
        self.is_postgres = address.startswith("postgresql://")
        if self.is_postgres:
            from adbc_driver_postgresql import dbapi

            self.connection = dbapi.connect(address, autocommit=True)
        else:
            import duckdb

            self.connection = duckdb.connect(address)

    def fetch_frame(self, sql):
        if not self.is_postgres:
            return self.connection.sql(sql).df()
        with self.connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetch_df()

    def write_table(self, table, arrow_rows):
        if self.is_postgres:
            with self.connection.cursor() as cursor:
                cursor.adbc_ingest(table, arrow_rows, mode="create")
        else:
            self.connection.from_arrow(arrow_rows).create(table)

    def close(self):
        self.connection.close()
