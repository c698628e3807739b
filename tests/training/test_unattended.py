"""Tests of retraining under concurrent predictions, writes, retrainings and process kills."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event

import duckdb
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import sqlml
from sqlml.plans import runner
from tests import postgres_server
from tests.helpers import (
    SPAM_CORPUS,
    build_bayes,
    fetch_scalar,
    get_live_version,
    list_tables,
    load_columns,
    load_rows,
    skip_unavailable,
    train_bayes,
    train_regression,
    wait_until,
)


@contextmanager
def repeat_in_background(*jobs):
    """Repeat each job in a thread, and assert that each ran more than once without failing."""
    stop = Event()

    def repeat_job(job):
        iteration_count = 0
        while not stop.is_set():
            job()
            iteration_count += 1
        return iteration_count

    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(repeat_job, job) for job in jobs]
        try:
            yield
        finally:
            stop.set()
        assert all(each.result() > 1 for each in futures)


@pytest.fixture
def pooled_url(postgres_url):
    """Yield a URL that connects to `postgres_url` through PgBouncer in transaction pooling mode."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        skip_unavailable("PgBouncer is not installed.")
    login, port = conninfo_to_dict(postgres_url), postgres_server.find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        Path(directory, "users").write_text(f'"{login["user"]}" "{login.get("password", "")}"')
        Path(directory, "ini").write_text(
            f"[databases]\n* = host={login['host']} port={login['port']}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_file = users\n"
            "auth_type = scram-sha-256\npool_mode = transaction\ndefault_pool_size = 2\n"
        )
        url = make_conninfo(postgres_url, host="127.0.0.1", port=port)
        with subprocess.Popen(
            [program, "-q", "ini"], cwd=directory, user=postgres_server.SERVER_USER
        ) as pgbouncer:
            try:
                wait_until(lambda: is_accepting_connections(url))
                yield url
            finally:
                pgbouncer.kill()


def is_accepting_connections(url):
    with suppress(psycopg.OperationalError), psycopg.connect(url):
        return True


@pytest.mark.parametrize(
    "connection_kind",
    [pytest.param("duckdb", marks=pytest.mark.slow), "postgres_url", "pooled_url"],
)
def test_predictions_stay_consistent_while_live_version_changes(connection_kind, request, connect):
    url = (
        "shared.duckdb" if connection_kind == "duckdb" else request.getfixturevalue(connection_kind)
    )
    db = connect(url)
    # Version n has y = n * (x + 1) in one city, and 1000 * n more in the other.
    load_columns(db, x=[0, 1, 0, 2], city=[*"aabb"], unit=[1, 2, 1001, 1003], n=[1] * 4)
    train_regression(db, "SELECT x, city, unit * n AS y FROM t", l2=1e-15)
    db.configure("m", keep=3)
    db.sql(
        "CREATE VIEW predictions AS "
        "SELECT sqlml.m_predict(3, 'b') AS predicted, * FROM sqlml.m_score(3, 'b')"
    )

    def assert_prediction(connection):
        [(predicted, scored, _, _, version)] = connection.sql("SELECT * FROM predictions")
        assert (predicted, scored) == pytest.approx((1004 * version,) * 2)

    clients = [connect(url) for _ in range(2)]
    with repeat_in_background(*(lambda each=each: assert_prediction(each) for each in clients)):
        for version in range(2, 19):
            db.sql(f"UPDATE t SET n = {version}")
            if connection_kind != "duckdb" and version % 4:
                for call in ("retrain('m')", "rollback('m')", f"promote('m', {version})"):
                    db.sql(f"CALL sqlml.{call}")
            else:
                db.retrain("m")
                db.rollback("m")
                db.promote("m", version)
    assert fetch_scalar(db, "SELECT version FROM predictions") == 18


def retrain_until_killed(address, step_number):
    steps, run_step = iter(range(1, 10_000)), runner._run_step

    def run_step_and_kill_process(*arguments):
        run_step(*arguments)
        if next(steps) == step_number:
            os.kill(os.getpid(), signal.SIGKILL)

    runner._run_step = run_step_and_kill_process
    sqlml.connect(address).retrain("m")


@pytest.mark.slow
def test_sigkill_at_any_training_step_preserves_live_version(address):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["tests.training.test_unattended", "tests.warm_trainer"])
    with sqlml.connect(address) as db:
        train_bayes(db, stem=False)
        db.configure("m", keep=1)
        db.retrain("m")
        before = list_tables(db)
    for step in range(1, 100):
        trainer = processes.Process(target=retrain_until_killed, args=(address, step))
        trainer.start()
        trainer.join()
        if trainer.exitcode == 0:
            break
        with sqlml.connect(address, read_only=True) as db:
            assert db.model("m").score("win")[0][:3] == ("spam", pytest.approx(0.75), 2)
    with sqlml.connect(address) as db:
        assert step > 20
        assert (get_live_version(db), list_tables(db)) == (3, before)
        outcomes = "SELECT status, count(finished_at) FROM sqlml.runs GROUP BY status"
        assert dict(db.sql(outcomes).rows) == {"succeeded": 3, "killed": step - 1}


def test_terminated_procedure_is_recorded_as_killed(pg, postgres_url, connect):
    load_rows(pg, "docs", SPAM_CORPUS)
    pg.sql("CREATE TABLE pause AS SELECT 0 AS seconds")
    model = pg.train("m", build_bayes(), "SELECT docs.* FROM docs, pause, pg_sleep(seconds)")
    pg.sql("UPDATE pause SET seconds = 60")
    sleeping = "FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    with ThreadPoolExecutor() as pool:
        call = pool.submit(connect(postgres_url).sql, "CALL sqlml.retrain_all()")
        wait_until(lambda: pg.sql(f"SELECT 1 {sleeping}"))
        assert fetch_scalar(pg, "SELECT last_run FROM sqlml.status") == "running"
        pg.sql(f"SELECT pg_terminate_backend(pid, 5000) {sleeping}")
        assert call.exception()
    assert model.predict("win") == "spam"
    pg.sql("UPDATE pause SET seconds = 0")
    pg.sql("CALL sqlml.retrain_all()")
    statuses = [status for (status,) in pg.sql("SELECT status FROM sqlml.runs ORDER BY run_id")]
    assert statuses == ["succeeded", "killed", "succeeded"]


def test_concurrent_retrainings_and_migrations_are_serialized(address, connect):
    sessions = [connect(address) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(sqlml.Database.migrate, sessions)) == [False, True]
        train_bayes(sessions[0])
        futures = [pool.submit(each.retrain, "m") for each in sessions]
    failures = [str(each.exception()) for each in futures if each.exception()]
    assert all("Another session" in failure for failure in failures)
    assert get_live_version(sessions[0]) == 3 - len(failures) > 1
    assert not sessions[0].sql(
        "SELECT 1 FROM sqlml.runs WHERE status NOT IN ('succeeded', 'failed')"
    )


def test_training_reads_one_snapshot_during_concurrent_writes(db, address, connect):
    train_bayes(db, [("one two", "a"), ("one three", "b")])
    writer = connect(address)
    with repeat_in_background(lambda: writer.sql("INSERT INTO docs VALUES ('one four', 'a')")):
        for _ in range(3):
            db.retrain("m")
    totals = db.sql("""
        SELECT rows_used, sum(occurrences) FROM sqlml.word_probabilities_history
        JOIN sqlml.versions USING (version) GROUP BY version, rows_used
    """)
    assert [words for _, words in totals] == [2 * rows for rows, _ in totals]
    assert max(totals)[0] > 2


def test_resource_limits_apply_only_during_training(db_and_retrain):
    db, retrain = db_and_retrain
    is_postgres = "PostgreSQL" in db.description
    names = (
        ("work_mem", "max_parallel_workers_per_gather")
        if is_postgres
        else ("memory_limit", "threads")
    )
    current_limits = " || ' ' || ".join(f"current_setting('{name}')" for name in names)
    before = fetch_scalar(db, f"SELECT {current_limits}")
    load_columns(db, body=["win", "lunch"], label=["a", "b"], n=[1, 1])
    slow = "(SELECT max(md5(CAST(i AS TEXT))) FROM generate_series(1, n) AS numbers (i)) <> ''"
    source = f"SELECT body, label || {current_limits} AS label FROM t WHERE {slow}"
    model = db.train("m", build_bayes(), source, memory="500mb", workers=1)
    retrain()
    assert model.predict("win") == ("a500MB 0" if is_postgres else "a476.8 MiB 1")
    assert fetch_scalar(db, f"SELECT {current_limits}") == before
    db.configure("m", time_limit="0.05s")
    db.sql("UPDATE t SET n = 1000000")
    assert "past its time limit" in retrain()[1]
    assert (get_live_version(db), fetch_scalar(db, f"SELECT {current_limits}")) == (2, before)


def test_retraining_times_out_on_locked_source(pg, postgres_url):
    train_bayes(pg)
    pg.configure("m", time_limit="0.3s")
    with psycopg.connect(postgres_url) as other:
        other.execute("LOCK docs")
        for retrain in (lambda: pg.retrain("m"), lambda: pg.sql("CALL sqlml.retrain('m')")):
            with pytest.raises(sqlml.Error, match=r"time limit|lock"):
                retrain()
    assert "lock_timeout = '30s'" in pg.emit("m")


@pytest.mark.slow
def test_storage_size_is_bounded_under_repeated_retraining(db, engine):
    train_bayes(db, stem=False)
    internal_tables = [
        name for schema, name in list_tables(db) if schema == "sqlml" and name[0] == "_"
    ]
    counts = " + ".join(
        f"(SELECT count(*) FROM sqlml.{name})" for name in internal_tables if name != "_runs"
    )
    row_counts = []
    for _ in range(25):
        db.sql("CALL sqlml.retrain('m')") if engine == "postgresql" else db.retrain("m")
        row_counts.append(fetch_scalar(db, f"SELECT {counts}"))
    assert len(set(row_counts[10:])) == 1


def test_swap_option_retrains_database_file_with_open_readers(tmp_path):
    with sqlml.connect("served.duckdb") as db:
        train_bayes(db)
    command = [sys.executable, "-m", "sqlml", "--db", "served.duckdb", "retrain", "--all"]
    version = "SELECT version FROM sqlml.m_score('win')"
    with duckdb.connect("served.duckdb", read_only=True) as reader:
        rejected = subprocess.run(command, capture_output=True, text=True)
        assert (rejected.returncode, "is busy" in rejected.stderr) == (1, True)
        with repeat_in_background(lambda: reader.sql(version).fetchall()):
            subprocess.run([*command, "--swap"], check=True, capture_output=True)
        assert reader.sql(version).fetchall() == [(1,)]
    with sqlml.connect("served.duckdb", swap=True) as db:
        assert fetch_scalar(db, version) == 2
        for concurrent_command in (command, [*command, "--swap"]):
            assert b"is busy" in subprocess.run(concurrent_command, capture_output=True).stderr


def test_lock_conflict_does_not_change_model_status(pg, postgres_url, connect):
    train_bayes(pg)
    first = connect(postgres_url)
    with ThreadPoolExecutor() as pool, psycopg.connect(postgres_url) as writer:
        writer.execute("LOCK TABLE docs")
        job = pool.submit(first.retrain, "m")
        wait_until(
            lambda: pg.sql(
                "SELECT 1 FROM pg_locks WHERE relation = 'docs'::regclass AND NOT granted"
            )
        )
        with pytest.raises(sqlml.Error, match="Another session"):
            pg.sql("CALL sqlml.retrain('m')")
    assert job.result().is_live
    assert pg.status("1h")[0][:2] == ("m", "ok")


@pytest.mark.filterwarnings("error")
def test_retraining_accepts_time_limit_above_platform_maximum(connect):
    db = connect(":memory:")
    train_bayes(db)
    db.configure("m", time_limit="999999d")
    assert db.retrain("m").is_live
