"""Fixtures and helpers for tests with several PostgreSQL roles."""

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import sqlml


@pytest.fixture
def app(admin, postgres_url, pg):
    """Yield a connection to the test database as a new role that has no privileges."""
    role = conninfo_to_dict(postgres_url)["user"] + " App"
    admin.execute_as_admin(f"""CREATE ROLE "{role}" LOGIN PASSWORD 'x'""")
    with sqlml.connect(make_conninfo(postgres_url, user=role, password="x")) as db:
        db.role = role
        yield db
    admin.execute_as_admin(f'DROP OWNED BY "{role}"; DROP ROLE "{role}"', postgres_url)


@pytest.fixture
def superuser(admin, postgres_url, connect):
    return connect(make_conninfo(admin.url, dbname=conninfo_to_dict(postgres_url)["dbname"]))


def assert_denied(db, *queries):
    for query in queries:
        with pytest.raises(sqlml.Error, match="permission denied"):
            db.sql(query)
