"""Loads files and data frames through DuckDB: read raw values, infer types, and write a table."""
