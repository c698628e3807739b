"""The PostgreSQL server for tests and benchmarks: SQLML_TEST_POSTGRES, or a temporary one."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import sqlml

SERVER_USER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root.
UNAVAILABLE_MESSAGE = (
    "No PostgreSQL: set SQLML_TEST_POSTGRES to a server's URL, or install the server's programs."
)


class Server:
    """Creates empty databases, each with its own unprivileged role."""

    def __init__(self, url):
        self.url = url
        with psycopg.connect(url) as connection:
            self.is_superuser = connection.info.parameter_status("is_superuser") == "on"
            # FILE_COPY is faster for a small database. Before version 15 it is the only strategy.
            self._strategy = "STRATEGY FILE_COPY" * (connection.info.server_version >= 150_000)

    def execute_as_admin(self, sql, database=None):
        with self._connect(database) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def _connect(self, database=None):
        url = make_conninfo(self.url, dbname=conninfo_to_dict(database or self.url).get("dbname"))
        return psycopg.connect(url, autocommit=True)

    def create_database(self, options="", like=None):
        """Return a context manager that yields a new database's URL, for an unprivileged role.

        If `like` is set, that database is copied, and the new role owns the copied objects.
        """
        return (
            self._create_role_and_database(options, like)
            if self.is_superuser
            else self._reuse_configured_database()
        )

    @contextmanager
    def create_template(self, prepare):
        """Yield the URL of a template database set up by `prepare`, or None if not superuser."""
        if not self.is_superuser:
            yield None
            return
        with self.create_database() as url:
            with sqlml.connect(url) as db:
                prepare(db)
            yield url

    @contextmanager
    def _create_role_and_database(self, options, like):
        name, password = f"sqlml_test_{secrets.token_hex(6)}", secrets.token_hex(12)
        template = conninfo_to_dict(like)["dbname"] if like else "template0"
        if not options and (collation := os.environ.get("SQLML_TEST_COLLATION")):
            options = f"ENCODING UTF8 LOCALE_PROVIDER icu ICU_LOCALE '{collation}'"
        options = f"TEMPLATE {template} {options or 'ENCODING UTF8'} {self._strategy}"
        parts = conninfo_to_dict(self.url)
        host = parts.get("host", "localhost").replace("/", "%2F")
        url = f"postgresql://{name}:{password}@{host}:{parts.get('port', 5432)}/{name}"
        setup = [
            f"CREATE ROLE {name} LOGIN PASSWORD '{password}'",
            f"GRANT CREATE ON DATABASE {name} TO {name}",
            f"GRANT CREATE ON SCHEMA public TO {name}",
            *([f"REASSIGN OWNED BY {template} TO {name}"] if like else []),
        ]
        with self._connect() as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
            try:
                self.execute_as_admin("; ".join(setup), url)
                yield url
            finally:
                connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
                connection.execute(f"DROP ROLE IF EXISTS {name}")

    @contextmanager
    def _reuse_configured_database(self):
        """Yield the configured database, which must be empty, and empty it again afterwards."""
        schemas = "SELECT quote_ident(nspname) FROM pg_namespace WHERE nspname !~ '^pg_'"
        tables = (
            "SELECT quote_ident(table_name), replace(table_type, 'BASE ', '') "
            "FROM information_schema.tables WHERE table_schema = current_schema()"
        )
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute("SELECT pg_advisory_lock(1)")  # Serialize concurrent tests.
            before = set(connection.execute(schemas))
            if ("sqlml",) in before or connection.execute(tables).fetchall():
                raise RuntimeError("SQLML_TEST_POSTGRES needs an empty database, or a superuser.")
            try:
                yield self.url
            finally:
                for (schema,) in set(connection.execute(schemas)) - before:
                    connection.execute(f"DROP SCHEMA {schema} CASCADE")
                for name, kind in connection.execute(tables).fetchall():
                    connection.execute(f"DROP {kind} IF EXISTS {name} CASCADE")


def find_bin_directory():
    """Return the directory of initdb and pg_ctl, or None. On Debian it is not in PATH."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    candidates = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(candidates, key=lambda path: float(path.parts[-3]), default=None)
    return newest and newest.parent


def list_fast_settings():
    """Yield server settings that trade durability for speed."""
    yield from ("fsync=off", "full_page_writes=off", "wal_level=minimal", "max_wal_senders=0")
    yield "shared_buffers=32MB"  # Each DROP DATABASE and DROP TABLE scans all buffers.
    config = shutil.which("pg_config", path=find_bin_directory())
    if config and b"--with-lz4" in subprocess.check_output([config, "--configure"]):
        yield "default_toast_compression=lz4"


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def open_server(*settings):
    """Yield a Server, or None if PostgreSQL is not available."""
    if url := os.environ.get("SQLML_TEST_POSTGRES"):
        yield Server(url)
        return
    with start_temporary_server(*settings) as started:
        yield started


@contextmanager
def start_temporary_server(*settings):
    bin_directory = find_bin_directory()
    if bin_directory is None:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="sqlml-postgres-") as directory:
        user = SERVER_USER
        password = secrets.token_hex(12)
        Path(directory, "password").write_text(password)
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [bin_directory / program, "-D", "data", *arguments]
            process = subprocess.run(
                command, cwd=directory, user=user, capture_output=True, text=True
            )
            if process.returncode:
                log = "".join(map(Path.read_text, Path(directory).glob("log")))
                raise RuntimeError(f"{program} failed:\n{process.stdout}{process.stderr}{log}")

        port = find_free_port()
        listen_settings = [f"port={port}", "listen_addresses=127.0.0.1", "unix_socket_directories="]
        options = " ".join(f"-c {setting}" for setting in [*listen_settings, *settings])
        login = ["-U", "postgres", "-A", "scram-sha-256", "--pwfile=password"]
        run_program("initdb", *login, "--encoding=UTF8", "--locale=C", "--no-sync")
        run_program("pg_ctl", "start", "--wait", "--log=log", "-o", options)
        try:
            yield Server(f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres")
        finally:
            run_program("pg_ctl", "stop", "--wait", "--mode=immediate")
