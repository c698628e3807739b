"""Creates a user's table, or replaces its rows without losing its grants, keys or policies."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from sqlml.core.errors import Error, Rollback
from sqlml.data.table_names import generate_staging_name, resolve_output_table
from sqlml.data.target_table import TargetTable
from sqlml.engines.backend import Backend


@contextmanager
def write_table(backend: Backend, name: str, replace: bool) -> Iterator[str]:
    """Open a transaction, and yield a staging table name whose rows are then written to `name`.

    An existing table is unchanged until the `with` block exits, so the block can read it.
    """
    path, exists = resolve_output_table(backend, name, replace)
    dialect, table = backend.dialect, backend.dialect.quote(*path)
    with backend.transaction():
        if not exists:
            yield table
        elif dialect.has_procedures:
            # PostgreSQL runs the same PL/pgSQL block as the procedure sqlml.predict_table.
            render = dialect.render_engine_template
            staging_schema = backend.fetch_scalar(render("lock_replaced_table", path=path))
            yield (staged := dialect.quote(staging_schema, generate_staging_name()))
            backend.execute(render("replace_table", table=table, staged=staged))
        else:
            yield (staged := dialect.quote(*path[:-1], generate_staging_name()))
            if backend.get_model_database() is backend:
                _replace_duckdb_table(backend, name, path, staged)
            else:
                _replace_spark_table(backend, path, staged)


def check_table_writable(backend: Backend, name: str, replace: bool) -> None:
    """Run `write_table` with an empty table and roll back, to detect write errors early."""
    with suppress(Rollback), write_table(backend, name, replace) as table:
        backend.execute(f"CREATE TABLE {table} (placeholder INTEGER)")
        raise Rollback


def list_dependent_objects(backend: Backend, path: Sequence[str]) -> list[str]:
    """List the dependent objects and properties that recreating the table `path` would lose."""
    query = backend.dialect.render_engine_template("list_dependent_objects", path=path)
    return [description for (description,) in backend.execute(query)]


def _replace_duckdb_table(backend: Backend, name: str, path: Sequence[str], staged: str) -> None:
    """Rename `staged` to `path`, or copy its rows if the table at `path` has dependent objects."""
    table = backend.dialect.quote(*path)
    if not (dependents := list_dependent_objects(backend, path)):
        backend.execute(f"DROP TABLE {table}")
        _rename_table(backend, staged, path)
        return
    target = TargetTable(backend, name, path)
    try:
        values = target.cast_columns(staged)
        query = backend.dialect.render_engine_template("list_columns_without_default", path=path)
        for (column,) in backend.execute(query):
            if column not in values:
                raise Error(f'The new rows have no column "{column}".')
    except Error as error:
        raise Error(
            f"Cannot replace the table {name}: the new rows do not fit, and a new table "
            f"would lose {', '.join(dependents)}. Alter the table to fit, drop it first, "
            f"or choose another name. {error}"
        ) from None
    backend.execute(f"DELETE FROM {table}")
    target.insert_rows(staged, values)
    backend.execute(f"DROP TABLE {staged}")


def _replace_spark_table(backend: Backend, path: Sequence[str], staged: str) -> None:
    """Overwrite the rows at `path` if `staged` has the same columns, or else rename `staged`."""
    table = backend.dialect.quote(*path)
    has_same_columns = backend.get_columns(staged) == backend.get_columns(table)
    with ExitStack() as cleanup:  # Spark has no transactions, so drop `staged` after an error.
        cleanup.callback(backend.execute, f"DROP TABLE {staged}")
        if has_same_columns:
            backend.execute(f"INSERT OVERWRITE TABLE {table} SELECT * FROM {staged}")
            return
        backend.execute(f"DROP TABLE {table}")
        cleanup.pop_all()
    _rename_table(backend, staged, path)


def _rename_table(backend: Backend, staged: str, path: Sequence[str]) -> None:
    quote = backend.dialect.quote
    backend.execute(backend.dialect.ddl.rename_table(staged, quote(*path[:-1]), quote(path[-1])))
