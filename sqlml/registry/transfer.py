"""Moves a version's rows and types from one database to another, of any engine."""

import json
import re
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlml.core.columns import DOUBLE, Column
from sqlml.core.errors import Error
from sqlml.core.results import Result
from sqlml.core.signature import Signature
from sqlml.data.table_names import generate_staging_name
from sqlml.engines.backend import Backend
from sqlml.registry import transactions

_PORTABLE_TYPE = re.compile(
    r"TEXT(\[\])?|BOOLEAN|UUID|(SMALL|BIG)INT|INTEGER|REAL|DECIMAL\(.*\)|DATE|INTERVAL"
    r"|TIME(STAMP)?( WITH(OUT)? TIME ZONE)?",
    re.IGNORECASE,
)
_KEY_COLUMNS = ("label", "item", "user_key", "id", "series", "level")
_DECIMAL_NUMBER = re.compile(r"-?(\d+)\.?(\d*)")
_MAX_DOUBLE_DIGITS = 15
MAX_DECIMAL_DIGITS = 38


def read_version(source: Backend, version_id: int) -> dict[str, Result]:
    """Return the rows of `version_id`, keyed by table name. Tables without rows are omitted."""
    condition = f"version_id = {version_id}"
    return {
        table: source.execute(f"SELECT * FROM sqlml.{table} WHERE {condition}")
        for table in _list_used_tables(source, condition)
    }


def insert_rows(target: Backend, table: str, rows: Result, version_id: int | None = None) -> None:
    """Insert `rows` through a JSON file, preserving doubles. `version_id` overrides their id."""
    new_id = {"version_id": version_id} if version_id else {}
    encode = json.JSONEncoder(default=str).encode
    columns = target.get_columns(f"(SELECT {', '.join(rows.columns)} FROM sqlml.{table})")
    types = ", ".join(f"'{column.name}': '{column.type}'" for column in columns)
    with TemporaryDirectory() as directory, target.open_reader() as reader:
        file = Path(directory, "rows.jsonl")
        with file.open("w", encoding="utf-8") as output:
            output.writelines(encode(row | new_id) + "\n" for row in rows.to_dicts())
        path = reader.dialect.literal(str(file))
        select = (
            f"SELECT * FROM read_json({path}, format = 'newline_delimited', columns = {{{types}}})"
        )
        _append_rows(reader, select, target, table)


def copy_versions(
    source: Backend, target: Backend, version_ids: Iterable[int | str], with_metadata: bool = True
) -> None:
    """Copy `version_ids` to `target`, keeping the ids. `with_metadata` also copies _versions."""
    condition = f"version_id IN ({', '.join(map(str, version_ids)) or 'NULL'})"
    for table in _list_used_tables(source, condition):
        if with_metadata or table != "_versions":
            copy_rows(source, target, table, condition)


def copy_rows(
    source: Backend, target: Backend, table: str, condition: str, names: str = "*"
) -> None:
    """Copy the rows of `table` that match `condition`. `source` or `target` must be DuckDB."""
    select = f"SELECT {names} FROM sqlml.{table} WHERE {condition}"
    if source.dialect.engine == target.dialect.engine:
        insert_rows(target, table, source.execute(select))
    elif source.dialect.engine == "duckdb":
        _append_rows(source, select, target, table)
    else:
        from sqlml.engines.postgresql.bulk_copy import export_rows

        columns, staged = source.get_columns(f"({select})"), generate_staging_name()
        by_name = {column.name: column for column in target.get_columns(f"sqlml.{table}")}
        column_pairs = [(column, by_name[column.name]) for column in columns]
        export_rows(source, f"({select})", column_pairs, target, staged)
        _append_rows(target, f"SELECT * FROM {staged}", target, table)
        target.execute(f"DROP TABLE {staged}")


def _append_rows(duckdb: Backend, select: str, target: Backend, table: str) -> None:
    """Insert the rows of `select` on `duckdb` into the columns of the same names in `table`."""
    names = ", ".join(column.name for column in duckdb.get_columns(f"({select})"))
    if target is duckdb:
        target.execute(f"INSERT INTO sqlml.{table} ({names}) {select}")
        return
    from sqlml.engines.postgresql.bulk_copy import send_rows

    send_rows(duckdb, select, target, f"sqlml.{table} ({names})", is_new_table=False)
    transactions.execute_statements(
        target, target.dialect.ddl.analyze_model_table(f"sqlml.{table}", ["version_id"])
    )


def _list_used_tables(backend: Backend, condition: str) -> list[str]:
    """List the versioned tables that have a row which meets `condition`."""
    selects = [
        f"SELECT '{table}' WHERE EXISTS (SELECT 1 FROM sqlml.{table} WHERE {condition})"
        for (table,) in backend.execute(backend.dialect.render("versions/list_versioned_tables"))
    ]
    return [table for (table,) in backend.execute(" UNION ALL ".join(selects))]


def translate_signature(
    target: Backend, signature: Signature, tables: Iterable[Result] = ()
) -> Signature:
    """Return `signature` with the closest portable types, under their names in `target`.

    The labels and ids in `tables` determine the precision of a NUMERIC type.
    """
    return signature.convert_types(cache(partial(_translate_type, target, tables)))


def _translate_type(target: Backend, tables: Iterable[Result], type: str) -> str:
    column = Column("", type)
    if type == DOUBLE or type.startswith("TEXT"):
        return type
    if type == "numeric":
        if target.dialect.engine == "postgresql":
            return type
        type = _choose_key_type(tables)
    elif type == "TINYINT":
        type = "SMALLINT"
    elif not _PORTABLE_TYPE.fullmatch(type):
        type = _choose_portable_type(column)
    return target.get_columns(f"(SELECT CAST(NULL AS {type}) AS value)")[0].type


def _choose_portable_type(column: Column) -> str:
    if column.is_time:
        return "TIMESTAMP"
    if column.has_fraction:
        return DOUBLE
    return f"DECIMAL({MAX_DECIMAL_DIGITS}, 0)" if column.is_number else "TEXT"


def _choose_key_type(tables: Iterable[Result]) -> str:
    """Return DOUBLE if it preserves every NUMERIC key in `tables`, or else a DECIMAL type."""
    keys = (
        row[index]
        for rows in tables
        for index, name in enumerate(rows.columns)
        if name in _KEY_COLUMNS
        for row in rows
        if isinstance(row[index], str)
    )
    matches = filter(None, map(_DECIMAL_NUMBER.fullmatch, keys))
    digit_counts = {(len(match[1]), len(match[2])) for match in matches}
    if all(sum(counts) <= _MAX_DOUBLE_DIGITS for counts in digit_counts):
        return DOUBLE
    integer_digits, scale = map(max, zip(*digit_counts, strict=True))
    if integer_digits + scale > MAX_DECIMAL_DIGITS:
        raise Error(
            f"This model's labels or ids need {integer_digits + scale} digits, "
            f"and a copy keeps {MAX_DECIMAL_DIGITS}. Cast them to text in its source."
        )
    return f"DECIMAL({MAX_DECIMAL_DIGITS}, {scale})"
