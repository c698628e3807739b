"""Tests that a job reads all source rows, or fails, during a concurrent reload of the source."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import sqlml
from tests.helpers import wait_until
from tests.training.retrain_methods import REGRESSION, RETRAIN_METHODS, parametrize_retrain_method

CREATE_PARTITIONED_SOURCE = """
    CREATE TABLE t (x INTEGER, y DOUBLE PRECISION) PARTITION BY RANGE (x);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (200);
    CREATE TABLE high PARTITION OF t FOR VALUES FROM (200) TO (999);
    INSERT INTO t SELECT x, 2 * x + x % 3 FROM generate_series(0, 299) AS x;
    CREATE TABLE plain AS TABLE t;
    CREATE VIEW v AS TABLE t;
    CREATE FUNCTION read_t() RETURNS SETOF t LANGUAGE plpgsql
    AS 'BEGIN RETURN QUERY SELECT * FROM t; END'
"""
RELOAD = "TRUNCATE high; INSERT INTO t SELECT * FROM plain WHERE x >= 200"
SELECT_WAITING_SESSIONS = (
    "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'relation' AND datname = current_database()"
)


def run_during_reload(postgres_url, observer, job):
    """Commit a reload once the job waits for its lock, and return the job's result."""
    with psycopg.connect(postgres_url) as loader, ThreadPoolExecutor() as pool:
        loader.execute(RELOAD)
        future = pool.submit(job)
        wait_until(lambda: observer.sql(SELECT_WAITING_SESSIONS))
        loader.commit()
        return future.result()


@parametrize_retrain_method
def test_training_waits_for_reload_and_reads_all_rows(pg, postgres_url, connect, retrain):
    pg.sql(CREATE_PARTITIONED_SOURCE)
    observer = connect(postgres_url)
    for source in ("t", "SELECT x, y FROM v WHERE x >= 0"):
        run_during_reload(postgres_url, observer, partial(pg.train, "m", REGRESSION, source))
        run_during_reload(postgres_url, observer, lambda: retrain(pg))
    assert pg.sql("SELECT rows_used FROM sqlml.versions").rows == [(300,)] * 4

    pg.train("m", REGRESSION, "plain", validate_on="v")
    run_during_reload(postgres_url, observer, lambda: retrain(pg))
    validated = (
        "SELECT value FROM sqlml.metrics WHERE measured_on = 'validation' AND metric = 'rows'"
    )
    assert pg.sql(validated).rows == [(300,), (300,)]


def test_cross_validation_waits_for_reload_and_reads_all_rows(pg, postgres_url, connect):
    pg.sql(CREATE_PARTITIONED_SOURCE)
    measured = run_during_reload(
        postgres_url, connect(postgres_url), lambda: pg.cross_validate(REGRESSION, "t", folds=2)
    )
    assert measured.sum_row_counts("rows") == 300


@parametrize_retrain_method
def test_retraining_reads_all_rows_during_continuous_reloads(pg, postgres_url, retrain):
    pg.sql(CREATE_PARTITIONED_SOURCE)
    pg.train("m", REGRESSION, "v")
    finished = Event()

    def reload_until_finished():
        with psycopg.connect(postgres_url, autocommit=True) as loader:
            while not finished.is_set():
                loader.execute(f"{RELOAD}; SELECT pg_sleep(0.1)")

    with ThreadPoolExecutor() as pool:
        loading = pool.submit(reload_until_finished)
        try:
            for _ in range(3):
                retrain(pg)
        finally:
            finished.set()
        loading.result()
    assert pg.sql("SELECT rows_used FROM sqlml.versions").rows == [(300,)] * 4


@parametrize_retrain_method
def test_retraining_fails_if_table_read_by_function_is_reloaded(pg, postgres_url, connect, retrain):
    pg.sql(CREATE_PARTITIONED_SOURCE)
    pg.train("m", REGRESSION, "SELECT * FROM read_t()")
    with pytest.raises(sqlml.Error, match=r"public\.high was truncated"):
        run_during_reload(postgres_url, connect(postgres_url), lambda: retrain(pg))
    assert pg.sql("SELECT rows_used FROM sqlml.versions").rows == [(300,)]


def test_evaluation_during_reload_reads_all_rows_or_fails(pg, postgres_url, connect):
    pg.sql(CREATE_PARTITIONED_SOURCE)
    evaluate, observer = pg.train("m", REGRESSION, "t").evaluate, connect(postgres_url)
    assert run_during_reload(postgres_url, observer, partial(evaluate, "v")).metrics["rows"] == 300
    with pytest.raises(sqlml.Error, match=r"high was truncated"):
        run_during_reload(postgres_url, observer, partial(evaluate, "SELECT * FROM read_t()"))


def test_source_requires_only_select_privilege(pg, admin, superuser):
    owner, database = pg.sql("SELECT current_user, current_database()")[0]
    superuser.sql(f"""
        {CREATE_PARTITIONED_SOURCE};
        CREATE MATERIALIZED VIEW frozen AS TABLE t;
        REVOKE TEMPORARY ON DATABASE {database} FROM PUBLIC;
        GRANT SELECT ON v, frozen TO {owner};
        GRANT SELECT (x, y) ON plain TO {owner}
    """)
    pg.train("m", REGRESSION, "v", validate_on="SELECT x, y FROM plain UNION ALL TABLE frozen")
    for retrain in RETRAIN_METHODS.values():
        run_during_reload(
            make_conninfo(admin.url, dbname=database), superuser, partial(retrain, pg)
        )
    assert pg.sql("SELECT rows_used FROM sqlml.versions").rows == [(300,)] * 3
