"""Precompiles the templates of a naive Bayes training on import, for forked processes to reuse."""

from sqlml.engines.duckdb.dialect import DUCKDB
from sqlml.engines.postgresql.dialect import POSTGRES
from sqlml.engines.statements import list_statements
from sqlml.engines.templates import get_environment

DIRECTORIES = ["common/classification", "common/text", "naive_bayes", "registry", "versions"]

for dialect in (DUCKDB, POSTGRES):
    patterns = [f"{directory}/*.sql" for directory in [f"engines/{dialect.engine}", *DIRECTORIES]]
    for statement in list_statements(*patterns):
        get_environment(dialect).get_template(statement.path)
