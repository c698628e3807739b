"""Inserts rows into an existing table, if every value casts to its column type without loss."""

from collections.abc import Mapping, Sequence

from sqlml.core.columns import Column, find_columns
from sqlml.core.errors import DatabaseError, Error, suggest_name
from sqlml.core.progress import ProgressLogger
from sqlml.data.table_names import generate_staging_name
from sqlml.engines.backend import Backend

# A cast from TEXT to these types is lossless, but a round trip normalizes the text.
_NORMALIZING_TYPES = ("UUID", "JSON", "JSONB", "NUMERIC")


class TargetTable:
    """The existing table at `path`, as the target of inserts. Error messages use `name`."""

    def __init__(self, backend: Backend, name: str, path: Sequence[str]) -> None:
        self._backend = backend
        self._name = name
        self._path = path
        self._table = backend.dialect.quote(*path)
        self.columns = backend.get_columns(self._table)
        query = backend.dialect.render_engine_template("list_declared_types", table=self._table)
        # Unlike the types in `columns`, the declared types include length, precision and scale.
        self.declared_types: dict[str, str] = dict(backend.execute(query).rows)

    def append_rows(self, reader: Backend, query: str, logger: ProgressLogger) -> int:
        """Insert the rows of `query` in the current transaction, and return the inserted count."""
        backend = self._backend
        matched = [self._get_column(column.name) for column in reader.get_columns(f"({query})")]
        if missing := [f'"{column.name}"' for column in self.columns if column not in matched]:
            logger.warn(
                f"The new rows have no {', '.join(missing)}, and get the table's default or NULL."
            )
        # Stage in pg_temp, because a role with INSERT privilege may lack CREATE on the schema.
        schema = ("pg_temp",) if backend.dialect.has_roles else self._path[:-1]
        staged = backend.dialect.quote(*schema, generate_staging_name())
        backend.create_table_from_reader(staged, reader, query)
        staged_count = backend.fetch_scalar(f"SELECT count(*) FROM {staged}")
        inserted_count = self.insert_rows(staged, self.cast_columns(staged))
        backend.execute(f"DROP TABLE {staged}")
        if inserted_count < staged_count:
            logger.warn(
                f"A trigger or rule on the table {self._name} skipped or redirected "
                f"{staged_count - inserted_count:,} of the {staged_count:,} new rows."
            )
        return inserted_count

    def fetch_max_integer(self, name: str) -> int:
        """Return the maximum of the column `name`, or 0 if it has no values."""
        column = self._backend.dialect.quote(self._get_column(name).name)
        query = f"SELECT max(CAST({column} AS BIGINT)) FROM {self._table}"
        return int(self._backend.fetch_scalar(query) or 0)

    def cast_columns(self, staged: str) -> dict[str, str]:
        """Map the table's column names to expressions on `staged`. Reject a lossy cast."""
        pairs = [(each, self._get_column(each.name)) for each in self._backend.get_columns(staged)]
        return {target.name: self._cast_column(staged, source, target) for source, target in pairs}

    def insert_rows(self, staged: str, values: Mapping[str, str]) -> int:
        """Insert `values` from `staged`, advance the sequences, and return the inserted count."""
        backend, render = self._backend, self._backend.dialect.render_engine_template
        insert = render("insert_rows", path=self._path, staged=staged, values=values)
        try:
            inserted_count = int(backend.fetch_scalar(insert))
        except DatabaseError as error:
            raise DatabaseError(f"Cannot add the rows to {self._name}: {error}") from None
        # On PostgreSQL, the statement insert_rows has already advanced the sequences.
        if not backend.dialect.has_procedures:
            for row in backend.execute(render("list_sequences", path=self._path)).to_dicts():
                if value := values.get(row.pop("column_name")):
                    backend.execute(render("advance_sequence", staged=staged, value=value, **row))
        return inserted_count

    def _get_column(self, name: str) -> Column:
        if matches := find_columns(self.columns, name):
            return matches[0]
        suggestion = suggest_name(name, (column.name for column in self.columns), "columns")
        raise Error(
            f'The table {self._name} has no column "{name}", so its values would be lost. '
            f"Add the column first.{suggestion}"
        )

    def _cast_column(self, staged: str, source: Column, target: Column) -> str:
        """Return `source` cast to the type of `target`, or raise Error if the cast is lossy."""
        dialect, target_type = self._backend.dialect, self.declared_types[target.name]
        value, source_type = dialect.quote(source.name), source.type
        if source_type == "TEXT" and target.type.upper() in _NORMALIZING_TYPES:
            value, source_type = f"CAST({value} AS {target.type})", target.type
        if target_type.upper() == source_type.upper():
            return value
        query = dialect.render(
            "loading/find_lossy_cast",
            staged=staged,
            value=value,
            source_type=source_type,
            target_type=target_type,
        )
        prefix = f'Cannot load the column "{source.name}" as {target_type}'
        try:
            lossy_casts = self._backend.execute(query)
        except DatabaseError as error:
            raise Error(f"{prefix}: {error}") from None
        for before, after in lossy_casts:
            raise Error(
                f"{prefix}: {before[:60]!r} would become {after and after[:60]!r}. "
                "Alter the column's type first."
            )
        return f"CAST({value} AS {target_type})"
