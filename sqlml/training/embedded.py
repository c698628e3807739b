"""The embedded DuckDB of a PostgreSQL model's job, and the types of the source's columns in it."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from tempfile import TemporaryDirectory
from typing import Any, Self
from zlib import crc32

from sqlml.core.columns import DOUBLE, Column, find_columns
from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.core.results import Result
from sqlml.data.sources import Source
from sqlml.data.table_names import generate_staging_name
from sqlml.data.table_writer import write_table
from sqlml.engines.backend import Backend
from sqlml.engines.duckdb.dialect import DUCKDB, DuckDBDialect
from sqlml.plans import runner
from sqlml.plans.plan import ReadOnlyPlan
from sqlml.plans.snapshots import check_snapshot
from sqlml.registry import transfer
from sqlml.registry.definitions import Definition
from sqlml.schema import migrations
from sqlml.schema.shared_code import render_routines
from sqlml.serving.batch import BatchPrediction

SOURCE_ROWS, NEW_ROWS = "_sqlml_exported_source", "_sqlml_exported_new_rows"

# The PostgreSQL types with the same name in DuckDB. Other types, except NUMERIC, become TEXT.
_COMMON_TYPES = {
    *("BOOLEAN", "SMALLINT", "INTEGER", "BIGINT", "REAL", DOUBLE, "UUID", "DATE", "INTERVAL"),
    *(f"{time} {zone} TIME ZONE" for time in ("TIME", "TIMESTAMP") for zone in ("WITH", "WITHOUT")),
}
_NUMBER_OPTIONS = ("weight", "rating", "value")
_DEFAULT_SCALE = 18


class _EmbeddedDialect(DuckDBDialect):
    def quote(self, *names: str) -> str:
        """Quote `names`. Append a CRC-32 to "rowid" and non-lowercase names to avoid collisions."""
        return super().quote(
            *(
                name
                if name == name.lower() != "rowid"
                else f"{name}#{crc32(name.encode(errors='replace')):x}"
                for name in names
            )
        )


_DIALECT = _EmbeddedDialect()


@contextmanager
def open_duckdb() -> Iterator[Backend]:
    """Open an in-memory DuckDB that has the sqlml schema, and spills to a private directory."""
    import duckdb

    from sqlml.engines.duckdb.backend import DuckDBBackend

    class EmbeddedBackend(DuckDBBackend):
        dialect = _DIALECT

    with TemporaryDirectory(prefix="sqlml-") as directory:
        connection = duckdb.connect(config={"temp_directory": directory})
        with closing(EmbeddedBackend(connection, "the embedded DuckDB")) as backend:
            tables = migrations.render_table_changes(DUCKDB, None, migrations.list_revisions()[-1])
            setup = "SET enable_progress_bar = false; SET TimeZone = 'UTC'; CREATE SCHEMA sqlml"
            migrations.apply_statements(backend, [setup, tables, *render_routines(_DIALECT)])
            yield backend


@dataclass(frozen=True)
class Export:
    """The columns that a job copies from PostgreSQL, and its definition and source in DuckDB."""

    postgres_columns: Sequence[Column]
    definition: Definition
    scoring_definition: Definition  # Returns NUMERIC labels as text, to prevent rounding.
    source: Source

    @classmethod
    def from_source(
        cls, database: Backend, definition: Definition, source: Source, names: Sequence[str]
    ) -> Self:
        """Build the Export of the columns `names`, skipping names that are not in `source`."""
        columns = _find_source_columns(source, names)
        number_columns = _find_source_columns(source, _list_number_columns(definition))
        numbers = [
            column
            for column in columns
            if column in number_columns and (column.type == "numeric" or column.is_money)
        ]
        keys = [column for column in columns if column.type == "numeric" and column not in numbers]
        translate = partial(_translate_type, _choose_decimal_type(database, source, keys))
        translated = [
            replace(column, type=DOUBLE if column in numbers else translate(column.type))
            for column in columns
        ]
        signature = definition.signature.convert_types(translate)
        returns = _translate_type("TEXT", definition.signature.returns)
        return cls(
            columns,
            replace(definition, signature=signature),
            replace(definition, signature=replace(signature, returns=returns)),
            replace(source, relation=SOURCE_ROWS, columns=translated),
        )

    def copy_rows(self, database: Backend, relation: str, duckdb: Backend, table: str) -> None:
        """Create `table` in `duckdb` with the rows of `relation` in `database`."""
        from sqlml.engines.postgresql.bulk_copy import export_rows

        column_pairs = list(zip(self.postgres_columns, self.source.columns, strict=True))
        export_rows(database, relation, column_pairs, duckdb, table)


class EmbeddedBatch(BatchPrediction):
    """Batch prediction in an embedded DuckDB. The `keep` columns are copied as unparsed text."""

    def __init__(self, duckdb: Backend, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._duckdb = duckdb

    def fetch_rows(self) -> Result:
        with self._open_temporary_table() as table:
            return self._backend.execute(f"TABLE {table}")

    def stream_rows(self) -> Generator[Result, None, None]:
        with self._open_temporary_table() as table:
            yield from self._backend.stream(f"TABLE {table}")

    def write_rows(self, into: str, replace: bool, logger: ProgressLogger) -> int:
        self._backend.require_writable()
        with write_table(self._backend, into, replace) as table:
            return self._create_table(table, logger)

    @contextmanager
    def _open_temporary_table(self) -> Iterator[str]:
        table = f"pg_temp.{generate_staging_name()}"
        with self._backend.read_transaction():
            self._create_table(table, ProgressLogger())
            yield table
            self._backend.execute(f"DROP TABLE {table}")

    def _create_table(self, table: str, logger: ProgressLogger) -> int:
        """Write predictions to `table` with native PostgreSQL types, and return the row count."""
        from sqlml.engines.postgresql.bulk_copy import send_rows

        database, duckdb = self._backend, self._duckdb
        self._require_version()
        prototype = ReadOnlyPlan(database.dialect)
        select = prototype.render_select(self._plan_query(prototype))
        database.execute(
            runner.resolve_dynamic_sql(database, f"CREATE TABLE {table} AS {select}\nWITH NO DATA")
        )
        names = [column.name for column in self._inputs]
        export = Export.from_source(database, self._definition, self._source, names)
        kept = [Column(f"_sqlml_kept_{n}", "VARCHAR") for n in range(len(self._kept_names))]
        export = replace(
            export,
            postgres_columns=[
                *export.postgres_columns,
                *map(self._source.get_column, self._kept_names),
            ],
            source=replace(export.source, columns=[*export.source.columns, *kept]),
        )
        export.copy_rows(database, self._source.relation, duckdb, SOURCE_ROWS)
        check_snapshot(database)
        batch = BatchPrediction(
            duckdb,
            export.scoring_definition,
            self._version_id,
            export.source,
            [column.name for column in kept],
        )
        plan = ReadOnlyPlan(duckdb.dialect)
        select = runner.resolve_dynamic_sql(duckdb, plan.render_select(batch._plan_query(plan)))
        with logger.track_progress(f"Predicting {self._definition.model}", None):
            send_rows(duckdb, select, database, table, is_new_table=False)
        return int(database.fetch_scalar(f"SELECT count(*) FROM {table}"))


def _find_source_columns(source: Source, names: Iterable[str | None]) -> list[Column]:
    matches = (find_columns(source.columns, name) for name in names if name is not None)
    return list(dict.fromkeys(chain.from_iterable(matches)))


def _list_number_columns(definition: Definition) -> list[str | None]:
    """List the columns that the model reads as doubles, and not as labels, levels or ids."""
    signature = definition.signature
    options = [*_NUMBER_OPTIONS, *["target"] * (signature.returns == DOUBLE)]
    return [
        *(argument.name for argument in signature.arguments if argument.type == DOUBLE),
        *(getattr(definition.algorithm, option, None) for option in options),
    ]


def _choose_decimal_type(database: Backend, source: Source, keys: Sequence[Column]) -> str:
    """Return a DECIMAL type that represents every value of the NUMERIC columns `keys` exactly."""
    integer_digits, scale = 0, _DEFAULT_SCALE
    if keys:
        [(integer_digits, scale)] = database.execute(
            database.dialect.render_engine_template(
                "measure_numeric_digits", source=source.relation, columns=keys
            )
        )
    if integer_digits + scale > transfer.MAX_DECIMAL_DIGITS:
        names = ", ".join(f'"{column.name}"' for column in keys)
        raise Error(
            f"The values of {names} need {integer_digits + scale} digits, and DuckDB has "
            f"{transfer.MAX_DECIMAL_DIGITS}. Round them, or cast them to text, in the source."
        )
    return f"DECIMAL({transfer.MAX_DECIMAL_DIGITS}, {scale})"


def _translate_type(decimal_type: str, postgres_type: str) -> str:
    if postgres_type == "numeric":
        return decimal_type
    element_type, bracket, rest = postgres_type.upper().partition("[")
    return (element_type if element_type in _COMMON_TYPES else "TEXT") + bracket + rest
