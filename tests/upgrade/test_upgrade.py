"""Tests that models stored by a release return the same results and retrain after an upgrade."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo

import sqlml
from sqlml.cli import cli
from tests.helpers import fetch_scalar, wait_until
from tests.upgrade import scenario

on_postgres = pytest.mark.parametrize("engine", ["postgresql"], indirect=True)


def assert_equal(actual, expected, path=()):
    """Assert that nested values are equal. Floats have a tolerance, as summation order can vary."""
    if isinstance(expected, dict):
        for key in expected:
            assert_equal(actual[key], expected[key], (*path, key))
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_equal(*pair, (*path, index))
    elif isinstance(expected, float) and not math.isnan(expected):
        assert actual == pytest.approx(expected, rel=1e-11, abs=1e-12), path
    else:
        assert repr(actual) == repr(expected), path


def assert_calls_match_recorded_results(db, stored_database, results):
    calls = stored_database.recorded["calls"]
    actual = {function: scenario.fetch_sorted(db, query) for function, query in calls.items()}
    assert_equal(actual, stored_database.recorded[results])


def assert_views_are_unchanged(db, stored_database):
    expected = stored_database.recorded["views"]
    columns = {view: names for view, (names, _) in expected.items()}
    assert_equal(scenario.read_views(db, columns), expected)


def run_command(stored_database, *arguments, statuses=(0,)):
    result = CliRunner().invoke(
        cli, ["--db", stored_database.address, *arguments], catch_exceptions=False
    )
    assert result.exit_code in statuses, result.output
    return result


def get_last_runs(db):
    return dict(db.sql("SELECT model, last_run FROM sqlml.status").rows)


def test_scenario_stores_every_algorithm_and_populates_every_view(stored_database, connect):
    db = connect(stored_database.address, read_only=True)
    assert fetch_scalar(db, "SELECT count(DISTINCT algorithm) FROM sqlml.models") == 12
    views = stored_database.recorded["views"]
    assert len(views) > 70
    assert [view for view, (_, rows) in views.items() if not rows] == []
    assert all(stored_database.recorded["results"].values())


def test_models_can_be_read_before_the_migration(stored_database, connect):
    db = connect(stored_database.address, read_only=True)
    assert_equal(scenario.call_api(db), stored_database.recorded["api"])
    assert db.model("bayes_text").predict("hinge snapped") == "door"
    assert len(db.status()) == len(db.models()) == len(scenario.ALGORITHMS) + 1
    for name in scenario.ALGORITHMS:
        assert db.model(name).describe()


def test_migration_preserves_predictions_views_and_rollback(stored_database, connect):
    assert "up to date" in run_command(stored_database, "migrate").output
    db = connect(stored_database.address)
    assert db.migrate() is False
    assert_calls_match_recorded_results(db, stored_database, "results")
    assert_views_are_unchanged(db, stored_database)
    assert_equal(scenario.call_api(db), stored_database.recorded["api"])
    for name in scenario.ALGORITHMS:
        assert db.model(name).describe()
        assert db.rollback(name).version == 1
    assert_calls_match_recorded_results(db, stored_database, "first_results")


def test_incremental_training_on_migrated_term_counts_equals_full_training(
    stored_database, connect
):
    db, name = connect(stored_database.address), "bayes_complement"
    db.migrate()
    # The new rows raise the counts of some terms to min_count.
    scenario.insert_rows(db, scenario.ROW_COUNT + 1, scenario.ROW_COUNT + 12)
    results = []
    for incremental in (True, False):
        assert db.retrain(name, incremental=incremental).is_live
        assert not db.sql("SELECT 1 FROM sqlml.status WHERE message LIKE '%in full%'")
        words = scenario.fetch_sorted(
            db, f"SELECT * FROM sqlml.word_probabilities WHERE model = '{name}'"
        )
        results.append([words, db.model(name).predict_table("probes").rows])
    assert_equal(*results)


def test_retrain_command_retrains_every_model_after_migration(stored_database, engine, connect):
    if engine == "postgresql":
        rejected = run_command(stored_database, "retrain", "linear", statuses=[1])
        assert "sqlml migrate" in rejected.output
        run_command(stored_database, "migrate")
    with sqlml.connect(stored_database.address) as db:
        scenario.insert_rows(db, scenario.ROW_COUNT + 1, scenario.ROW_COUNT + 12)
    output = run_command(stored_database, "retrain", "--all", "--incremental").output
    db = connect(stored_database.address)
    assert set(get_last_runs(db).values()) == {"succeeded"}, output
    assert_models_are_retrained(db)


def assert_models_are_retrained(db):
    versions = dict(db.sql("SELECT model, version FROM sqlml.models").rows)
    assert versions == dict.fromkeys(scenario.ALGORITHMS, 3) | {"unpromoted": 2}
    assert fetch_scalar(db, "SELECT rows_used FROM sqlml.models WHERE model = 'linear'") == 312
    # Models with a watermark must retrain incrementally from the old release's stored statistics.
    select_full_retrainings = "SELECT model FROM sqlml.status WHERE message LIKE '%in full%'"
    assert not {"linear", "bayes_text"} & {model for (model,) in db.sql(select_full_retrainings)}
    assert all(scenario.call_functions(db).values())
    assert fetch_scalar(db, "SELECT count(*) FROM routed WHERE outcome = 'safety team'") > 0


@on_postgres
def test_procedures_roll_back_and_retrain_every_model(stored_database, connect):
    db = connect(stored_database.address)
    db.sql(db.migration_sql())
    assert db.migrate() is False
    assert_calls_match_recorded_results(db, stored_database, "results")
    for name in scenario.ALGORITHMS:
        db.sql(f"CALL sqlml.rollback('{name}')")
    assert_calls_match_recorded_results(db, stored_database, "first_results")
    for name in scenario.ALGORITHMS:
        db.sql(f"CALL sqlml.unpin('{name}')")
    scenario.insert_rows(db, scenario.ROW_COUNT + 1, scenario.ROW_COUNT + 12)
    db.sql("CALL sqlml.retrain_all(incremental => true)")
    assert_models_are_retrained(db)


def test_migration_script_is_rejected_if_models_changed_after_generation(stored_database, connect):
    db = connect(stored_database.address)
    script = db.migration_sql()
    db.sql("UPDATE sqlml._models SET live_version_id = 1 WHERE model = 'bayes_text'")
    with pytest.raises(sqlml.Error, match="Print the script again"):
        db.sql(script)
    db.sql("ROLLBACK")
    assert fetch_scalar(db, "SELECT version_num FROM sqlml.alembic_version") == "0001"


@on_postgres
def test_migration_preserves_grants_and_removes_sources_from_catalog(stored_database, connect):
    owner = connect(stored_database.address)
    count_exposed_routines = "SELECT count(*) FROM pg_proc WHERE prosrc LIKE '%a private key%'"
    assert fetch_scalar(owner, count_exposed_routines) == 2
    owner.migrate()
    assert fetch_scalar(owner, count_exposed_routines) == 0

    login = make_conninfo(
        stored_database.address, user=stored_database.role, password=stored_database.role_password
    )
    with psycopg.connect(login, autocommit=True) as application:
        decided = application.execute("SELECT outcome FROM sqlml.bayes_text_decide('on fire')")
        assert decided.fetchall() == [("safety team",)]
        assert application.execute("SELECT sqlml.linear_predict(1, '2', 'van')").fetchone()[0] > 0
        assert application.execute("SELECT model FROM sqlml.models").fetchall() == [("linear",)]
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            application.execute("SELECT sqlml.svm_text_predict('hinge')")


@on_postgres
def test_migration_succeeds_while_a_source_is_missing(stored_database, connect, caplog):
    db = connect(stored_database.address)
    db.sql("ALTER TABLE tickets RENAME TO archived_tickets")
    assert db.migrate() is True
    assert 'until "sqlml retrain linear" has run once' in caplog.text
    assert db.model("bayes_text").predict("hinge snapped") == "door"
    db.sql("ALTER TABLE archived_tickets RENAME TO tickets")
    with pytest.raises(sqlml.Error, match="command"):
        db.sql("CALL sqlml.retrain('linear')")
    db.retrain("linear")
    db.sql("CALL sqlml.retrain('linear')")
    assert db.model("linear").version == 4


@on_postgres
def test_predictions_continue_during_the_migration(stored_database, connect):
    queries = {
        function: query
        for function, query in stored_database.recorded["calls"].items()
        if function.endswith("_predict")
    }
    finished, call_times = Event(), []

    def assert_predictions(db):
        for function, query in queries.items():
            assert_equal(
                scenario.fetch_sorted(db, query), stored_database.recorded["results"][function]
            )
            call_times.append(time.monotonic())

    def predict_until_finished(db):
        db.sql("SET lock_timeout = '5s'")
        while not finished.is_set():
            assert_predictions(db)

    # open_transaction acquires its snapshot and locks before the migration starts.
    open_transaction = connect(stored_database.address)
    open_transaction.sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
    assert_predictions(open_transaction)
    with ThreadPoolExecutor() as pool:
        loop = pool.submit(predict_until_finished, connect(stored_database.address))
        try:
            wait_until(lambda: len(call_times) > len(queries) or loop.done())
            started_at = time.monotonic()
            assert connect(stored_database.address).migrate() is True
            ended_at = time.monotonic()
        finally:
            finished.set()
        loop.result()
    assert sum(started_at < each < ended_at for each in call_times) >= len(queries)
    assert_predictions(open_transaction)


def test_uninstall_after_upgrade_drops_the_schema(stored_database, connect):
    """Uninstall drops only current objects, so an obsolete object would block DROP SCHEMA."""
    db = connect(stored_database.address)
    db.migrate()
    db.sql("DROP VIEW routed; DROP VIEW priors")
    assert db.uninstall() is True
    assert not db.sql("SELECT 1 FROM information_schema.schemata WHERE schema_name = 'sqlml'")
