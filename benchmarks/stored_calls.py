"""Calls a stored function through the engine's driver, without sqlml."""

import duckdb
import psycopg

from benchmarks.timing import measure_call_milliseconds

MODEL = "served"
MAX_CALLS = 300


def connect_driver(address):
    if address.startswith("postgresql://"):
        return psycopg.connect(address, autocommit=True, prepare_threshold=0)
    return duckdb.connect(address)


def render_call(arguments, values):
    pairs = zip(values, arguments, strict=True)
    casts = (f"CAST({value} AS {argument.type})" for value, argument in pairs)
    return f"SELECT sqlml.{MODEL}_predict({', '.join(casts)})"


def measure_stored_call(driver, arguments, inputs):
    """Return the stored function's median latency in milliseconds over the rows of `inputs`."""
    placeholder = "%s" if isinstance(driver, psycopg.Connection) else "?"
    select = render_call(arguments, [placeholder] * len(arguments))
    return measure_call_milliseconds(lambda row: driver.execute(select, row).fetchall(), inputs)
