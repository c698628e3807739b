import gc
import os
import shutil
from contextlib import ExitStack, suppress
from itertools import count

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

import sqlml
from scripts.spark_servers import start_local_server
from sqlml.cli import cli
from tests import postgres_server, public_data
from tests.helpers import skip_unavailable
from tests.postgres_roles import app, superuser  # noqa: F401
from tests.spark import mirror, shared

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # This hook adds marks, so it must run before -m filtering.
def pytest_collection_modifyitems(config, items):
    deselected = {
        i for i in items if _get_engine(i) == "spark" and not shared.is_listed(shared.SHARED, i)
    }
    config.hook.pytest_deselected(items=list(deselected))
    items[:] = [item for item in items if item not in deselected]
    for item in items:
        if "spark_url" in item.fixturenames:
            item.add_marker("spark")
        if _get_engine(item) == "spark" and shared.is_listed(shared.SHORT, item):
            item.add_marker("short")
    # The pg_cron test runs first, so that its wait of up to 60 seconds overlaps other tests.
    # The upgrade tests run next: xdist workers steal tests from the end of a queue, and each
    # worker would repeat their slow session fixtures.
    items.sort(
        key=lambda item: (
            "test_pg_cron_registers" not in item.name,
            item.path.parent.name != "upgrade",
        )
    )


def _get_engine(item):
    return item.callspec.params.get("engine") if hasattr(item, "callspec") else None


def pytest_collection_finish():
    gc.freeze()  # Exclude the imported packages' objects from garbage collection scans.
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _isolated_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SQLML_DB", raising=False)


@pytest.fixture(scope="session")
def server():
    with postgres_server.open_server(*postgres_server.list_fast_settings()) as running:
        if running is None:
            skip_unavailable(postgres_server.UNAVAILABLE_MESSAGE)
        yield running


@pytest.fixture
def admin(server):
    """Return the PostgreSQL server, or skip the test if its role is not a superuser."""
    if not server.is_superuser:
        pytest.skip("SQLML_TEST_POSTGRES does not name a superuser.")
    return server


@pytest.fixture(scope="session")
def postgres_template_url(server):
    with server.create_template(sqlml.Database.migrate) as url:
        yield url


@pytest.fixture
def postgres_url(server, request):
    """Yield the URL of a new database, with the sqlml schema if the test uses `installed`."""
    is_installed = "installed" in request.fixturenames
    like = request.getfixturevalue("postgres_template_url") if is_installed else None
    with server.create_database(like=like) as url:
        yield url


@pytest.fixture(scope="session")
def spark_url():
    if url := os.environ.get("SQLML_TEST_SPARK"):
        yield url
        return
    if not shutil.which("java"):
        skip_unavailable("Spark needs Java.")
    with start_local_server() as server:
        yield server.url


@pytest.fixture
def spark(spark_url):
    """Yield a new SparkSession, which isolates the temporary views of each test."""
    from pyspark.sql.connect.session import SparkSession

    session = SparkSession(spark_url)
    yield session
    session.stop()


@pytest.fixture(params=["duckdb", "postgresql", pytest.param("spark", marks=pytest.mark.spark)])
def engine(request, monkeypatch):
    """Return the name of the engine that stores the models, which is "duckdb" for Spark tests."""
    if request.param != "spark":
        return request.param
    mirror.redirect_jobs(request.getfixturevalue("spark"), monkeypatch)
    return "duckdb"


@pytest.fixture
def address(engine, request, tmp_path):
    if engine == "duckdb":
        if "installed" in request.fixturenames:
            shutil.copy(request.getfixturevalue("installed"), tmp_path / "test.duckdb")
        return str(tmp_path / "test.duckdb")
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def connect():
    """Yield a wrapper of sqlml.connect whose connections are closed at test teardown."""
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(sqlml.connect(*args, **kwargs))


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """Return the path of a migrated DuckDB file, which tests copy to avoid a 0.3 s migration."""
    with sqlml.connect(file := tmp_path_factory.mktemp("installed") / "test.duckdb") as db:
        db.migrate()
    return file


@pytest.fixture
def db(address, connect, installed):
    return connect(address)


@pytest.fixture
def new_duckdb(connect, installed, tmp_path):
    """Return a function that connects to a new DuckDB file with the sqlml schema installed."""
    numbers = count()
    return lambda: connect(shutil.copy(installed, tmp_path / f"new_{next(numbers)}.duckdb"))


@pytest.fixture
def pg(postgres_url, connect, installed):
    return connect(postgres_url)


@pytest.fixture(params=["duckdb-python", "postgresql-procedure", "postgresql-python"])
def db_and_retrain(request, connect, new_duckdb):
    """Return a database, and a function that retrains model m and returns (status, message)."""
    engine, interface = request.param.split("-")
    db = new_duckdb() if engine == "duckdb" else connect(request.getfixturevalue("postgres_url"))

    def retrain_model(incremental=False):
        with suppress(sqlml.Error):
            if interface == "procedure":
                db.sql(f"CALL sqlml.retrain('m', incremental => {incremental})")
            else:
                db.retrain("m", incremental=incremental)
        return db.sql("SELECT status, message FROM sqlml.runs ORDER BY run_id DESC LIMIT 1")[0]

    return db, retrain_model


@pytest.fixture
def run(address):
    """Return a function that runs a CLI command on `address` and asserts its exit status."""

    def invoke_cli(*arguments, status=0, **kwargs):
        result = CliRunner().invoke(
            cli, ["--db", address, *arguments], catch_exceptions=False, **kwargs
        )
        assert result.exit_code == status, result.output
        return result

    return invoke_cli


@pytest.fixture
def data():
    if not public_data.DIRECTORY.is_dir():
        pytest.skip(public_data.UNAVAILABLE_MESSAGE)
    return public_data.DIRECTORY
