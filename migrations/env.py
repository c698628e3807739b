"""Alembic's entry point. Revisions are written out as SQL, which sqlml then prints or runs."""

from alembic import context

# Both engines read PostgreSQL's DDL. The caller supplies the transaction.
context.configure(
    dialect_name="postgresql",
    dialect_opts={"paramstyle": "named"},
    version_table_schema="sqlml",
    transactional_ddl=False,
)
context.run_migrations()
