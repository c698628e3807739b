"""DuckDB's dialect and backend."""
