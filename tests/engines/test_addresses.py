"""Tests of connection strings, the --swap option, and the source tables of copied models."""

import os
import shutil
import stat
import subprocess
import sys
import traceback
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import sqlml
from tests.helpers import build_bayes, fetch_scalar, train_bayes


@pytest.mark.parametrize(
    "prefix", ["sslmode=disable", " application_name = 'a b'", "options='-c work_mem=9MB'"]
)
def test_libpq_string_connects_with_any_first_keyword(postgres_url, connect, prefix):
    db = connect(f"{prefix} {make_conninfo(**conninfo_to_dict(postgres_url))} passfile=none.db")
    assert fetch_scalar(db, "SELECT current_database()") == conninfo_to_dict(postgres_url)["dbname"]
    assert list(Path().iterdir()) == []
    if "options" in prefix:
        assert conninfo_to_dict(db._backend.get_address())["options"] == "-c work_mem=9MB"


@pytest.mark.parametrize(
    "address",
    [
        "misspelled=1 password='hunter2 x'",
        "misspelled=1",
        "Server=db;User Id=me;Password=hunter2",
        "Driver=x;Pwd=my hunter2",
        "sqlite:hunter2.db",
        "md:shop?token=hunter2",
        "jdbc:postgresql://me:hunter2@db/shop",
        "duckdb://hunter2",
    ],
)
def test_invalid_connection_string_creates_no_file_and_redacts_password(address):
    with pytest.raises(sqlml.Error, match=r"invalid connection option|missing|URL") as failure:
        sqlml.connect(address)
    assert "hunter2" not in "".join(traceback.format_exception(failure.value))
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("path", ["year=2024.duckdb", "./host=a", "./md:shop"])
def test_connect_opens_file_whose_path_resembles_connection_string(path):
    sqlml.connect(path).close()
    assert Path(path).is_file()


def test_error_redacts_password_of_libpq_string_passed_as_table_name(connect):
    with pytest.raises(sqlml.Error, match=r"password=\*\*\* dbname=x") as failure:
        connect(":memory:").describe("user=me password='my hunter2' dbname=x")
    assert "hunter2" not in str(failure.value)


def test_backend_parses_times_under_any_default_output_style(postgres_url, connect):
    options = "-c DateStyle=German -c IntervalStyle=iso_8601"
    db = connect(make_conninfo(postgres_url, options=options))
    query = "SELECT TIMESTAMPTZ '02.01.2024 00:00+00', INTERVAL '2 days'"
    assert db.sql(query).rows == [(datetime(2024, 1, 2, tzinfo=UTC), timedelta(days=2))]
    with pytest.raises(sqlml.Error, match="DateStyle"):
        db.sql(f"SET DateStyle = German; {query}")


def count_rows(path):
    """Count the rows of table t in a subprocess, which has no stale handle on the file `path`."""
    script = (
        "import duckdb, sys; print(*duckdb.connect(sys.argv[1], True).sql(sys.argv[2]).fetchall())"
    )
    output = subprocess.check_output([sys.executable, "-c", script, path, "SELECT count(*) FROM t"])
    return int(output.strip(b"(,)\n"))


def test_swap_preserves_file_owner_group_and_mode():
    with sqlml.connect("served.duckdb") as db:
        db.sql("CREATE TABLE t AS SELECT 1 AS n")
    owner = (4321, 4322) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown("served.duckdb", *owner)
    os.chmod("served.duckdb", 0o640)
    with sqlml.connect("served.duckdb", swap=True) as db:
        db.sql("INSERT INTO t VALUES (2)")
    status, directory_status = os.stat("served.duckdb"), os.stat("served.duckdb.swap")
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == (*owner, 0o640)
    assert directory_status.st_uid == owner[0]
    assert count_rows("served.duckdb") == 2


def test_swap_replays_the_wal_of_a_killed_writer_while_a_reader_is_open():
    with duckdb.connect("writer.duckdb") as writer:
        writer.sql("CREATE TABLE t AS SELECT 1 AS n; CHECKPOINT; INSERT INTO t VALUES (2)")
        for suffix in ("", ".wal"):  # A killed writer leaves the database file and its WAL.
            shutil.copy(f"writer.duckdb{suffix}", f"served.duckdb{suffix}")
    command = ["-m", "sqlml", "--db", "served.duckdb", "sql", "INSERT INTO t VALUES (3)", "--swap"]
    with duckdb.connect("served.duckdb", read_only=True) as reader:
        subprocess.run([sys.executable, *command], check=True)
        assert reader.sql("SELECT count(*) FROM t").fetchall() == [(2,)]
    assert count_rows("served.duckdb") == 3
    assert list(Path().glob("**/*.wal")) == []


def test_swap_raises_error_without_fcntl(monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    monkeypatch.delitem(sys.modules, "sqlml.engines.duckdb.swap", raising=False)
    with pytest.raises(sqlml.Error, match="needs POSIX file locks"):
        sqlml.connect("served.duckdb", swap=True)
    assert list(Path().iterdir()) == []


def test_copied_model_is_scheduled_only_if_source_schema_matches(db, installed, connect):
    target = connect(shutil.copy(installed, "cleaned.duckdb"))
    target.sql("CREATE TABLE docs (body TEXT, label TEXT)")
    train_bayes(db, name="from_default_schema")
    db.sql("CREATE SCHEMA cleaned; CREATE TABLE cleaned.docs AS SELECT * FROM docs")
    db.train("from_other_schema", build_bayes(), "cleaned.docs")
    for name in db.model_names():
        db.copy(name, target)
    scheduled = target.sql("SELECT model FROM sqlml._models WHERE scheduled")
    assert scheduled.rows == [("from_default_schema",)]


def test_copy_does_not_store_the_source_query(db, new_duckdb):
    train_bayes(db)
    db.train("m", build_bayes(), "SELECT * FROM docs WHERE body <> 'hunter2'")
    db.copy("m", target := new_duckdb())
    assert target.model("m").predict("win") == "spam"
    assert "hunter2" not in str(target.sql("SELECT * FROM sqlml._definitions").rows)


def test_copy_between_postgres_databases_preserves_numeric_precision(
    pg, admin, postgres_template_url, connect
):
    pg.sql("CREATE TABLE t AS VALUES ('win', 1.10), ('lunch', 1e40 + 1)")
    pg.train("m", build_bayes(text="column1", target="column2"), "t")
    with admin.create_database(like=postgres_template_url) as url, sqlml.connect(url) as target:
        pg.copy("m", target)
        assert target.model("m").predict("lunch") == 10**40 + 1
        assert target.model("m").predict("win") == Decimal("1.1")
