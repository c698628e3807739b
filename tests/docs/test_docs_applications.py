"""Runs the clients in docs/applications.md, and compares actual and documented output."""

import re
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

import sqlml
from sqlml.cli import cli, demo
from tests.helpers import skip_unavailable
from tests.manual import list_examples, parse_commands, read_page, run_shell

PAGE = "applications.md"


def find_example(heading):
    """Return the code block under `heading` and its expected output."""
    section = read_page(PAGE).partition(f"\n## {heading}\n")[2]
    return re.findall(r"^```\w+\n(.*?)^```", section, re.M | re.S)[:2]


def train_models(address):
    with sqlml.connect(address) as db:
        demo.load_missing_tables(db)
        for name in ("product", "shipping", "upsell"):
            db.train(name, *demo.MODELS[name])


@pytest.fixture(scope="module")
def granted_url(server):
    if not server.is_superuser:
        pytest.skip("SQLML_TEST_POSTGRES does not name a superuser.")
    role, password = f"shop_app_{secrets.token_hex(6)}", secrets.token_hex(12)
    create, grant = (code.replace("shop_app", role) for _, code in list_examples(PAGE, "pgsql|sh"))
    server.execute_as_admin(create.replace("change-me", password))
    try:
        with server.create_database() as url:
            train_models(url)
            for command in parse_commands(grant):
                assert not cli.main(["--db", url, *command], standalone_mode=False)
            owner = "{user}:{password}@".format_map(conninfo_to_dict(url))
            yield url.replace(owner, f"{role}:{password}@")
    finally:
        server.execute_as_admin(f"DROP ROLE {role}")


@pytest.fixture
def application_environment(granted_url, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", granted_url)


def test_psql_example_prints_documented_output(application_environment):
    code, expected = find_example("psql")
    assert run_shell(code) == expected


def test_psycopg_example_prints_documented_output(application_environment, capsys):
    code, expected = find_example("Python with psycopg")
    exec(code, {})
    assert capsys.readouterr().out == expected


def test_node_example_prints_documented_output(application_environment):
    resolve_command = ["node", "--print", "require.resolve('pg/package.json')"]
    package_path = (
        shutil.which("node")
        and subprocess.run(resolve_command, capture_output=True, text=True).stdout
    )
    if not package_path:
        skip_unavailable("No Node with pg: npm install pg, and set NODE_PATH to its node_modules.")
    # Link node_modules, because an ES module import ignores NODE_PATH.
    Path("node_modules").symlink_to(Path(package_path.strip()).parents[1])
    code, expected = find_example("Node with pg")
    Path("predict.mjs").write_text(code)
    assert subprocess.check_output(["node", "predict.mjs"], text=True) == expected


def test_duckdb_example_prints_documented_output(capsys):
    train_models("models.duckdb")
    code, expected = find_example("Python with duckdb")
    exec(code, {})
    assert capsys.readouterr().out == expected
