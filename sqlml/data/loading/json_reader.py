"""Reads JSON files, which have native numbers and booleans but no dates."""

from dataclasses import replace

from sqlml.core.errors import Error
from sqlml.data.loading.raw_data import FileCopies, RawData, execute_statement, render_file_list
from sqlml.data.loading.value_formats import INFERRED_FORMATS
from sqlml.engines.backend import Backend

# A JSON string may be intended as text, so converting it to a number or boolean logs a warning.
_STRING_FORMATS = [
    replace(format, description=f"{format.description}, despite the quotes", is_standard=False)
    if format.kind in ("numbers", "booleans")
    else format
    for format in INFERRED_FORMATS
]


def read_json(reader: Backend, copies: FileCopies) -> RawData:
    files = render_file_list(reader, copies.values())
    query = reader.dialect.render("loading/read_json", files=files)
    types = {column.name: column.type for column in reader.get_columns(f"({query})")}
    if any("DOUBLE" in type for type in types.values()):
        for (number,) in execute_statement(reader, "find_json_overflow", files=files):
            raise Error(
                f"The JSON number {number[:60]} is out of range for a double. "
                "Correct it, or put it in quotes and load its key as text."
            )
    rounded: dict[str, str] = {}
    if keys := [name for name, type in types.items() if type == "DOUBLE"]:
        rounded.update(
            execute_statement(reader, "find_rounded_json_numbers", files=files, keys=keys)
        )
    # Read long integers as TEXT to keep their precision. DuckDB cannot do this for floats.
    long_integer_keys = [name for name, number in rounded.items() if number.lstrip("-").isdigit()]
    if long_integer_keys:
        exact_types = types | dict.fromkeys(long_integer_keys, "TEXT")
        query = reader.dialect.render("loading/read_json", files=files, types=exact_types)
    # DuckDB assigns the type JSON to a key whose values have several types.
    mixed_keys = [name for name, type in types.items() if type == "JSON"]
    return RawData(
        reader.dialect.render("loading/unquote_json_values", raw_query=query, names=mixed_keys),
        {name: _STRING_FORMATS for name, type in types.items() if type == "TEXT"}
        | dict.fromkeys([*long_integer_keys, *mixed_keys], INFERRED_FORMATS),
        rounded_numbers={name: rounded[name] for name in rounded if name not in long_integer_keys},
        has_native_numbers=True,
    )
