"""PostgreSQL's dialect and backend."""
