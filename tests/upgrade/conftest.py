"""Fixtures for databases in which an earlier release has trained a model of every algorithm."""

import pickle
import secrets
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest

from tests.helpers import skip_unavailable
from tests.manual import ROOT
from tests.upgrade import scenario

RELEASES = {"0.1.0": "48589b1"}


@dataclass
class StoredDatabase:
    address: str
    recorded: dict  # The query results that scenario.py recorded under the old release.
    role: str | None = None
    role_password: str | None = None


@pytest.fixture(scope="session", params=RELEASES)
def released_python(request, tmp_path_factory):
    """Install the release in a virtual environment, and return the path of its interpreter."""
    commit, directory = RELEASES[request.param], tmp_path_factory.mktemp("release")
    git = ["git", "-C", ROOT, "archive", "--output", directory / "sqlml.tar", commit]
    if not shutil.which("git") or subprocess.run(git, capture_output=True).returncode:
        skip_unavailable(f"The upgrade tests need git, and a clone that has commit {commit}.")
    shutil.unpack_archive(directory / "sqlml.tar", directory / "source", filter="data")
    uv, python = [sys.executable, "-m", "uv", "--quiet"], directory / "venv/bin/python"
    subprocess.check_call([*uv, "venv", "--python", sys.executable, directory / "venv"])
    subprocess.check_call([*uv, "pip", "install", "--python", python, directory / "source"])
    return python


def run_scenario(python, address, directory, *role):
    output_file = directory / "recorded.pickle"
    subprocess.check_call([python, "-I", scenario.__file__, address, output_file, *role])
    return pickle.loads(output_file.read_bytes())


@pytest.fixture(scope="session")
def released_duckdb(released_python, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    file = str(directory / "models.duckdb")
    return StoredDatabase(file, run_scenario(released_python, file, directory))


@pytest.fixture(scope="session")
def released_postgres(released_python, server, tmp_path_factory):
    if not server.is_superuser:
        pytest.skip("SQLML_TEST_POSTGRES does not name a superuser.")
    role, password = f"shop_app_{secrets.token_hex(6)}", secrets.token_hex(12)
    server.execute_as_admin(f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
    try:
        with server.create_database() as url:
            recorded = run_scenario(released_python, url, tmp_path_factory.mktemp("stored"), role)
            yield StoredDatabase(url, recorded, role, password)
    finally:
        server.execute_as_admin(f"DROP ROLE {role}")


@pytest.fixture
def stored_database(released_python, engine, request, tmp_path):
    """Yield an unmigrated copy of the database that the old release created."""
    if engine == "duckdb":
        original = request.getfixturevalue("released_duckdb")
        copy = shutil.copy(original.address, tmp_path / "models.duckdb")
        yield StoredDatabase(str(copy), original.recorded)
        return
    original = request.getfixturevalue("released_postgres")
    with request.getfixturevalue("server").create_database(like=original.address) as url:
        yield StoredDatabase(url, original.recorded, original.role, original.role_password)
