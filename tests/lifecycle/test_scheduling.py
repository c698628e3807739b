"""Tests of scheduled retraining with cron, pg_cron and Docker Compose."""

import os
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import sqlml
from tests import postgres_server
from tests.helpers import (
    SPAM_CORPUS,
    build_bayes,
    fetch_scalar,
    get_live_version,
    load_columns,
    load_rows,
    skip_unavailable,
    train_bayes,
    train_regression,
    wait_until,
)


@pytest.fixture
def postgres_bin_directory():
    return postgres_server.find_bin_directory() or skip_unavailable(
        postgres_server.UNAVAILABLE_MESSAGE
    )


def test_crontab_line_retrains_and_omits_password(run, address):
    with sqlml.connect(address) as db:
        train_bayes(db)
    *time, command = run("schedule", "--at", "02:30").stdout.strip().split(" ", 5)
    assert time == ["30", "2", "*", "*", "*"]
    password = conninfo_to_dict(address).get("password", "?") if "://" in address else "?"
    assert password not in command
    subprocess.run(
        command, shell=True, cwd="/", check=True, env={**os.environ, "PGPASSWORD": password}
    )
    with sqlml.connect(address) as db:
        assert get_live_version(db) == 2
    run("schedule", "--at", "* * * * *; rm x", status=2)


def test_pg_cron_registers_and_runs_one_job_per_model(postgres_bin_directory, tmp_path, connect):
    if not (postgres_bin_directory.parent / "lib" / "pg_cron.so").exists():
        skip_unavailable("pg_cron is not installed.")
    settings = ("shared_preload_libraries=pg_cron", "cron.host=127.0.0.1")
    with (
        postgres_server.start_temporary_server(*settings) as server,
        server.create_database() as url,
    ):
        server.execute_as_admin("CREATE EXTENSION pg_cron")
        db, login = connect(url), conninfo_to_dict(url)
        train_bayes(db)
        assert not db.schedule().is_registered
        # pg_cron connects as a client without a password, so it needs trust authentication.
        hba_file = Path(server.execute_as_admin("SHOW hba_file")[0][0])
        hba_file.write_text("host all postgres 127.0.0.1/32 trust\n" + hba_file.read_text())
        server.execute_as_admin("SELECT pg_reload_conf()")
        admin = connect(make_conninfo(server.url, dbname=login["dbname"]))
        admin.schedule("03:00")
        assert admin.schedule("* * * * *").is_registered
        admin.train("later", build_bayes(), "docs")
        db.train("unlisted", build_bayes(), "docs")  # This role cannot access pg_cron.
        assert server.execute_as_admin(
            "SELECT schedule, database, command FROM cron.job ORDER BY 3"
        ) == [
            ("* * * * *", login["dbname"], f"CALL sqlml.retrain_scheduled({arguments})")
            for arguments in ("'later'", "'m'", "excluded => '{later,m}'")
        ]
        wait_until(
            lambda: fetch_scalar(db, "SELECT min(version) FROM sqlml.models") > 1, seconds=90
        )
        assert admin.unschedule()
        assert not server.execute_as_admin("SELECT * FROM cron.job")
        assert not admin.unschedule()
        assert connect(server.url).schedule(incremental=True).line.endswith("incremental => true)")


def test_docker_compose_retraining_job_continues_after_timeout(
    pg, postgres_url, postgres_bin_directory
):
    compose = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.yml").read_text())
    job, login = compose["services"]["nightly"], conninfo_to_dict(postgres_url)
    assert job["environment"]["PGHOST"] in job["depends_on"].keys() & compose["services"]
    train_slow_models(pg, ["slow", "m"])
    pg.sql("INSERT INTO pauses VALUES ('slow', 600)")
    environment = {
        **{f"PG{key.upper().replace('DBNAME', 'DATABASE')}": part for key, part in login.items()},
        "PATH": f"{postgres_bin_directory}:{os.environ['PATH']}",
        "PGOPTIONS": "-c statement_timeout=4s",
        "TZ": "UTC",
        "RETRAIN_AT": f"{datetime.now(UTC) + timedelta(seconds=3):%H:%M:%S}",
    }
    command = [part.replace("$$", "$") for part in job["command"]]
    with subprocess.Popen(command, env=environment, start_new_session=True) as loop:
        try:
            wait_until(lambda: get_live_version(pg) == 2)
            assert get_last_runs(pg, 2) == [("slow", "failed"), ("m", "succeeded")]
            assert loop.poll() is None
        finally:
            os.killpg(loop.pid, signal.SIGKILL)


def test_schedule_rejects_invalid_cron_expression(connect):
    db = connect("m.duckdb")
    assert db.schedule("*/15 0-23 31 * mon,7").line.startswith("*/15 ")
    with pytest.raises(sqlml.Error, match="must be like"):
        db.schedule("3 30 * * *")


def train_slow_models(db, names):
    """Train one model per name, whose source query sleeps for the `seconds` in table pauses."""
    load_rows(db, "docs", SPAM_CORPUS)
    db.sql("CREATE TABLE pauses (model TEXT, seconds DOUBLE PRECISION)")
    for name in names:
        seconds = f"(SELECT coalesce(max(seconds), 0) FROM pauses WHERE model = '{name}')"
        db.train(name, build_bayes(), f"SELECT docs.* FROM docs, pg_sleep({seconds})")


def get_last_runs(db, run_count):
    runs = db.sql(f"SELECT model, status FROM sqlml.runs ORDER BY run_id DESC LIMIT {run_count}")
    return runs.rows[::-1]


def test_retrain_all_starts_with_least_recently_trained_model(db):
    load_columns(db, x=[1, 2, 3], y=[2, 4, 7])
    for name in ("b", "c", "a"):
        train_regression(db, name=name)
    db.retrain("b")
    assert [model.name for model in db.retrain_all()] == ["c", "a", "b"]


def test_statement_timeout_logs_every_model_and_next_run_retrains_skipped_models(pg):
    train_slow_models(pg, ["slow", "b", "a"])
    pg.sql("INSERT INTO pauses VALUES ('slow', 600); SET statement_timeout = '5s'")
    with pytest.raises(sqlml.Error, match=r'(?s)statement timeout.*"b".*not started.*"a"'):
        pg.sql("CALL sqlml.retrain_all()")
    assert get_last_runs(pg, 3) == [("slow", "failed"), ("b", "failed"), ("a", "failed")]
    with pytest.raises(sqlml.Error, match="statement timeout"):
        pg.sql("CALL sqlml.retrain_all()")
    assert get_last_runs(pg, 3) == [("b", "succeeded"), ("a", "succeeded"), ("slow", "failed")]


def test_retrain_scheduled_skips_unscheduled_and_excluded_models(pg):
    for name in ("a", "b", "paused"):
        train_bayes(pg, name=name)
    pg.configure("paused", scheduled=False)
    for arguments in ("'a'", "'paused'", "'dropped'", "excluded => '{a}'"):
        pg.sql(f"CALL sqlml.retrain_scheduled({arguments})")
    versions = pg.sql("SELECT model, version FROM sqlml.models")
    assert dict(versions.rows) == {"a": 2, "b": 2, "paused": 1}
    assert not pg.sql(
        "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    )


def test_retrain_procedure_does_not_leak_cached_plans(pg, superuser):
    train_bayes(pg)

    def count_plans_after_retraining():
        superuser.sql("CALL sqlml.retrain('m')")
        plans = "pg_backend_memory_contexts WHERE name = 'CachedPlanSource'"
        return fetch_scalar(superuser, f"SELECT count(*) FROM {plans}")

    plan_counts = [count_plans_after_retraining() for _ in range(3)]
    assert plan_counts[2] == plan_counts[1]
