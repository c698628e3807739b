"""Tests of restoring a pg_dump archive into a new database or a modified database."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import sqlml
from tests import postgres_server
from tests.helpers import (
    build_bayes,
    fetch_scalar,
    load_columns,
    skip_unavailable,
    train_bayes,
    train_regression,
)


@pytest.fixture
def postgres_bin_directory():
    return postgres_server.find_bin_directory() or skip_unavailable(
        postgres_server.UNAVAILABLE_MESSAGE
    )


@pytest.fixture
def run_shell(postgres_url, postgres_bin_directory):
    environment = os.environ | {
        "PATH": f"{postgres_bin_directory}:{os.environ['PATH']}",
        "SQLML_DB": postgres_url,
    }

    def run_command(command):
        process = subprocess.run(
            ["bash", "-c", command], env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_command


@pytest.fixture
def assert_restored(pg, app, run_shell):
    """Dump two models, and return a function that asserts that the database matches the dump."""
    load_columns(pg, x=[1, 2, 3, 5], y=[2, 4, 7, 9])
    train_regression(pg, name="price")
    train_bayes(pg)
    pg.grant(app.role, "price")
    run_shell('pg_dump -Fc -f shop.dump "$SQLML_DB"')

    def get_state():
        # pg_restore reformats view definitions, so compare only object names and privileges.
        schema = run_shell('pg_dump --schema-only "$SQLML_DB"')
        objects = re.findall("^(?:-- Name:|GRANT|REVOKE).*", schema, re.MULTILINE)
        data = re.sub(r"\\(un)?restrict.*", "", run_shell('pg_dump --data-only "$SQLML_DB"'))
        return objects, sorted(data.splitlines()), app.sql("SELECT sqlml.price_predict(4)").rows

    dumped_state = get_state()

    def assert_matches_dump():
        assert get_state() == dumped_state
        pg.sql("CALL sqlml.retrain_all()")
        assert pg.sql("SELECT version FROM sqlml.models").rows == [(2,), (2,)]

    return assert_matches_dump


def test_pg_restore_clean_reverts_versions_created_after_dump(pg, assert_restored, run_shell):
    pg.train("m", build_bayes(alpha=2, language="german"), "docs", keep=1)
    pg.train("m", build_bayes(ngrams=2), "SELECT * FROM docs")  # Prunes the dumped definition.
    pg.train("price", sqlml.LinearRegression(target="y", degree=2, holdout=0), "t")
    pg.sql("CALL sqlml.retrain_all()")
    run_shell('pg_restore --clean -1 -d "$SQLML_DB" shop.dump')
    assert_restored()


def test_documented_restore_command_reverts_created_and_dropped_functions(
    pg, assert_restored, run_shell
):
    train_regression(pg, name="added")
    pg.drop("m")
    pg.business_rules("price").set(
        [{"name": "high", "when": "prediction > 5", "then": "check"}], otherwise="pass"
    )
    page = (Path(__file__).parents[2] / "docs" / "postgresql.md").read_text()
    [command] = re.findall(r"```bash\n([^`]*DROP SCHEMA[^`]*)```", page)
    run_shell(command)
    assert_restored()


def test_restored_models_predict_and_retrain_under_another_owner(
    admin, pg, postgres_url, postgres_bin_directory
):
    load_columns(pg, x=[1, 2, 3, 5], city=[*"abab"], y=[2, 4, 7, 9])
    train_regression(pg, name="price", watermark="x", features=["x", "city"])
    train_bayes(pg)
    calls = "SELECT sqlml.price_predict(4, 'a'), (sqlml.m_score('wins')).probability"
    dump = subprocess.run(
        [postgres_bin_directory / "pg_dump", "-Fc", "-n", "sqlml", "-n", "public", postgres_url],
        capture_output=True,
        check=True,
    )
    with admin.create_database() as url, sqlml.connect(url) as restored:
        admin.execute_as_admin("DROP SCHEMA public", url)
        restore = [
            postgres_bin_directory / "pg_restore",
            "--no-owner",
            "--no-privileges",
            "--no-comments",
            "--exit-on-error",
            "-d",
            url,
        ]
        subprocess.run(restore, input=dump.stdout, check=True)
        assert restored.sql(calls).rows == pg.sql(calls).rows
        restored.sql("INSERT INTO t VALUES (6, 'c', 20)")
        restored.sql("CALL sqlml.retrain_all(incremental => true)")
        assert restored.retrain("m").version == 3
        assert fetch_scalar(restored, "SELECT sqlml.price_predict(6, 'c')") == pytest.approx(20)
