-- Setup for a Spark job's local DuckDB, which stores the model tables and runs queries on them.

-- name: create_local_macros(duckdb)
-- Create the functions that the local statements call.
{{ render('registry/create_current_versions_view') }};
CREATE MACRO format_decimal(x) AS CAST(x AS TEXT);
CREATE MACRO format_timestamptz(x) AS timezone('UTC', x) || '+00';
CREATE MACRO hash32(x) AS {{ duckdb.macros.hash32('x') }}
