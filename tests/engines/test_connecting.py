import signal
import socket
import subprocess
import sys
import traceback
from pathlib import Path
from threading import Timer, main_thread

import duckdb
import pytest
import sqlalchemy

import sqlml
from tests.helpers import build_bayes, fetch_scalar, train_bayes


def test_connect_defaults_to_environment_variable_or_models_file(connect, monkeypatch):
    connect()
    monkeypatch.setenv("SQLML_DB", "other.duckdb")
    connect()
    assert {path.name for path in Path().iterdir()} == {"models.duckdb", "other.duckdb"}


def test_connect_reuses_duckdb_connection_without_closing_it():
    connection = duckdb.connect()
    connection.sql("CREATE TEMP TABLE t AS FROM (VALUES ('win', 'a'), ('x', 'b')) v (body, label)")
    with sqlml.connect(connection) as db:
        db.train("m", build_bayes(), "t")
    assert connection.execute("SELECT sqlml.m_predict(?)", ["win"]).fetchall() == [("a",)]


def test_connect_accepts_sqlalchemy_engine_and_preserves_its_pool(address, engine):
    url = address.replace("postgresql:", "postgresql+psycopg:")
    sqlalchemy_engine = sqlalchemy.create_engine(f"duckdb:///{url}" if engine == "duckdb" else url)
    with sqlml.connect(sqlalchemy_engine) as db:
        train_bayes(db)
    with sqlalchemy_engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT sqlml.m_predict('win')").scalar() == "spam"
        connection.exec_driver_sql("DELETE FROM docs")
        connection.rollback()
        assert connection.exec_driver_sql("SELECT count(*) FROM docs").scalar() == 2
    sqlalchemy_engine.dispose()


def test_jobs_preserve_callers_open_transaction(db):
    model = train_bayes(db)
    db.sql("BEGIN")
    db.sql("INSERT INTO docs VALUES ('win', 'spam')")
    assert model.evaluate("docs").metrics["rows"] == len(model.predict_table("docs")) == 3
    with pytest.raises(sqlml.Error, match="inside a transaction"):
        db.retrain("m")
    db.sql("COMMIT")
    assert fetch_scalar(db, "SELECT count(*) FROM docs") == 3


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("sqlml.duckdb", "another name"),
        ("SQLML.db", "another name"),
        ("complaints.csv", "data file"),
        ("no/such/directory/x.duckdb", "Cannot open"),
        (42, "Cannot connect to a"),
    ],
)
def test_connect_rejects_invalid_database(address, message):
    with pytest.raises(sqlml.Error, match=message):
        sqlml.connect(address)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:hunter2@127.0.0.1:{}/shop",
        "postgres://me:hunter2%zz@127.0.0.1:{}/shop",
        "postgresql://127.0.0.1:{}/shop?password=hunter2%zz",
        "postgresql://me:hunter2@[::1:{}/shop",
        "postgresql://127.0.0.1:hunter2/x@127.0.0.1:{}/shop",
        "host=127.0.0.1 port={} password=my hunter2",
        "postgresql:/me:hunter2@127.0.0.1:{}/shop",
        "mysql://me:hunter2@127.0.0.1:{}/shop",
    ],
)
def test_unreachable_server_raises_error_without_password(address):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(sqlml.Error, match=r"Cannot connect|postgresql:// URL") as failure:
            sqlml.connect(address.format(closed.getsockname()[1]))
    assert "hunter2" not in "".join(traceback.format_exception(failure.value))


def test_locked_duckdb_file_raises_error_with_file_name(connect):
    connect("models.duckdb")
    process = subprocess.run(
        [sys.executable, "-m", "sqlml", "list"], capture_output=True, text=True
    )
    assert process.returncode == 1
    assert process.stderr.startswith("Error: models.duckdb is busy")


def test_closed_connection_raises_sqlml_error(db):
    db.close()
    with pytest.raises(sqlml.Error, match="closed"):
        db.sql("SELECT 1")


def test_result_prints_as_table_and_converts_to_pandas_and_arrow(db):
    result = db.sql("SELECT 1 AS n, '[red]a' AS t UNION ALL SELECT 2, NULL ORDER BY n")
    assert list(result) == [(1, "[red]a"), (2, None)]
    assert str(result).splitlines()[::2] == ["n  t", "1  [red]a"]
    assert result.to_pandas()["n"].tolist() == [1, 2]
    assert result.to_arrow().to_pydict() == {"n": [1, 2], "t": ["[red]a", None]}


def test_sigint_cancels_long_statement(db):
    cross_join = (
        "SELECT count(*) FROM generate_series(1, 300000) a (x), generate_series(1, 300000) b (y) "
    )
    Timer(0.3, signal.pthread_kill, [main_thread().ident, signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        db.sql(cross_join + "WHERE x + y = 7.0 * x * y")
    assert fetch_scalar(db, "SELECT 1") == 1


def test_duckdb_executes_statements_after_main_thread_returns():
    program = (
        "import sqlml, threading; db = sqlml.connect(':memory:'); db.sql('SELECT 1'); "
        "query = lambda: (threading.main_thread().join(), print(db.sql('SELECT 2').rows)); "
        "threading.Thread(target=query).start()"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[(2,)]\n"


def test_cli_redacts_password_of_url_passed_as_other_argument(run):
    url = "postgresql://me:hunter2@127.0.0.1/shop"
    train = ["train", "m", "naive-bayes", "--text", "a", "--target", "b", "--from"]
    for command, status in [(train, 1), (["load"], 1), (["list"], 2)]:
        assert "hunter2" not in run(*command, url, status=status).output
    assert "me:***@" in run("sql", "SELECT message FROM sqlml.runs").stdout
