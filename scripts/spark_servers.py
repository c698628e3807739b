"""Starts temporary Spark servers from the pyspark package, on free loopback ports.

with start_local_server() as server:  # start_cluster() has the same usage.
    db.train(..., on=server.url)
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import ProxyHandler, build_opener

_HOST = "127.0.0.1"
_START_TIMEOUT_SECONDS = 240
_CONNECT_SERVER = "org.apache.spark.sql.connect.service.SparkConnectServer"
_DAEMON_PACKAGE = "org.apache.spark.deploy"
# When this process exits for any reason the pipe closes, and the shell kills its process group.
_KILL_ON_PARENT_EXIT = 'exec 3<&0; (read _ <&3; kill -KILL 0) & exec "$@" < /dev/null'
# Disable the optimizing JIT compiler, which reduces JVM startup time but slows long jobs.
_FAST_START_OPTION = "-XX:TieredStopAtLevel=1"


class SparkStartError(Exception):
    """A Spark master, worker or Connect server failed to start."""


@dataclass(frozen=True)
class Process:
    """A JVM process, which is the leader of its own process group."""

    name: str
    log: Path
    handle: subprocess.Popen[bytes]

    def kill(self) -> None:
        """Kill the process group with SIGKILL, which simulates a machine failure."""
        if self.handle.stdin is not None and not self.handle.stdin.closed:
            with suppress(ProcessLookupError):
                os.killpg(self.handle.pid, signal.SIGKILL)
            self.handle.stdin.close()
            self.handle.wait()


@dataclass(frozen=True)
class Worker:
    process: Process
    ui_url: str  # Spark's metrics identify the worker by this URL.

    def owns_executor(self, executor: Mapping[str, Any]) -> bool:
        return any(log.startswith(self.ui_url) for log in executor["executorLogs"].values())


@dataclass(frozen=True)
class Server:
    url: str
    directory: Path  # Contains Spark's warehouse directory. Deleted when the server stops.


@dataclass(frozen=True)
class Cluster(Server):
    workers: list[Worker]
    ui_url: str

    def fetch_metrics(self, resource: str) -> Any:
        """Fetch a resource of Spark's REST API, such as "stages" or "allexecutors"."""
        applications = f"{self.ui_url}api/v1/applications"
        return _read_json(f"{applications}/{_read_json(applications)[0]['id']}/{resource}")


@contextmanager
def start_local_server(
    memory: str = "2g", settings: Mapping[str, object] = {}, is_short_lived: bool = True
) -> Iterator[Server]:
    """Start a Connect server that runs its own tasks on two threads."""
    with _open_launcher() as launcher:
        defaults = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": 2}
        url = launcher.start_connect_server(
            "local[2]", memory, {**defaults, **settings}, is_short_lived
        )
        yield Server(url, launcher.directory)


@contextmanager
def start_cluster(
    workers: int = 2,
    memory: str = "2g",
    settings: Mapping[str, object] = {},
    is_short_lived: bool = False,
) -> Iterator[Cluster]:
    """Start a master, one-core workers and a Connect server. `memory` is for each JVM's heap."""
    with _open_launcher() as launcher:
        master = launcher.start_master()
        started = [launcher.start_worker(number + 1, master, memory) for number in range(workers)]
        port = launcher.find_free_port()
        defaults = {
            "spark.executor.memory": memory,
            "spark.executor.extraJavaOptions": launcher.get_java_options(is_short_lived),
            "spark.sql.shuffle.partitions": workers,
            "spark.ui.port": port,
            "spark.ui.retainedStages": 100_000,
        }
        url = launcher.start_connect_server(
            master, memory, {**defaults, **settings}, is_short_lived
        )
        running = Cluster(url, launcher.directory, started, f"http://{_HOST}:{port}/")
        launcher.wait_until(
            "The executors", lambda: len(running.fetch_metrics("executors")) > workers
        )
        yield running


class _Launcher:
    def __init__(self, directory: Path, cleanup: ExitStack) -> None:
        pyspark = find_spec("pyspark")
        if pyspark is None or pyspark.origin is None:
            raise SparkStartError('Spark is not installed: pip install ".[spark]"')
        self.directory = directory
        self._home = Path(pyspark.origin).parent
        self._cleanup = cleanup
        self._processes: list[Process] = []
        self._ports: set[int] = set()

    def start_master(self) -> str:
        port = self.find_free_port()
        self._start_daemon("master", "master.Master", "--port", port, "--webui-port", 0)
        self.wait_until("The master", lambda: _is_listening(port))
        return f"spark://{_HOST}:{port}"

    def start_worker(self, number: int, master: str, memory: str) -> Worker:
        name, port = f"worker-{number}", self.find_free_port()
        options = "--cores", 1, "--memory", memory, "--work-dir", self.directory / name
        process = self._start_daemon(name, "worker.Worker", *options, "--webui-port", port, master)
        return Worker(process, f"http://{_HOST}:{port}/")

    def start_connect_server(
        self, master: str, memory: str, settings: Mapping[str, object], is_short_lived: bool
    ) -> str:
        port = self.find_free_port()
        settings = {
            "spark.master": master,
            "spark.driver.memory": memory,
            "spark.driver.host": _HOST,
            "spark.driver.extraJavaOptions": self.get_java_options(is_short_lived),
            "spark.connect.grpc.binding.address": _HOST,
            "spark.connect.grpc.binding.port": port,
            "spark.sql.warehouse.dir": self.directory / "warehouse",
            "spark.log.level": "WARN",
            **settings,
        }
        options = (f"--conf={name}={value}" for name, value in settings.items())
        self._start_process("connect", "spark-submit", "--class", _CONNECT_SERVER, *options)
        self.wait_until("The Connect server", lambda: _is_listening(port))
        return f"sc://{_HOST}:{port}"

    def get_java_options(self, is_short_lived: bool) -> str:
        options = f'-XX:+UseParallelGC -XX:-UsePerfData "-Djava.io.tmpdir={self.directory}"'
        return f"{options} {_FAST_START_OPTION}" if is_short_lived else options

    def find_free_port(self) -> int:
        while True:
            with socket.create_server((_HOST, 0)) as listener:
                port: int = listener.getsockname()[1]
            if port not in self._ports:
                self._ports.add(port)
                return port

    def wait_until(self, subject: str, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not is_ready():
            for process in self._processes:
                if process.handle.poll() is not None:
                    raise SparkStartError(
                        f"Spark's {process.name} exited:\n{_read_log_tail(process.log)}"
                    )
            if time.monotonic() > deadline:
                log = _read_log_tail(self._processes[-1].log)
                raise SparkStartError(
                    f"{subject} did not start in {_START_TIMEOUT_SECONDS} seconds:\n{log}"
                )
            time.sleep(0.2)

    def _start_daemon(self, name: str, main_class: str, *arguments: object) -> Process:
        return self._start_process(
            name, "spark-class", f"{_DAEMON_PACKAGE}.{main_class}", "--host", _HOST, *arguments
        )

    def _start_process(self, name: str, program: str, *arguments: object) -> Process:
        command = map(str, (self._home / "bin" / program, *arguments))
        log = self.directory / f"{name}.log"
        with log.open("wb") as output:
            handle = subprocess.Popen(
                ["sh", "-c", _KILL_ON_PARENT_EXIT, name, *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=self.directory,
                env=self._build_environment(),
                start_new_session=True,
            )
        self._processes.append(process := Process(name, log, handle))
        self._cleanup.callback(process.kill)
        return process

    def _build_environment(self) -> dict[str, str]:
        """Return the environment, without the settings of any other Spark installation."""
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith("SPARK_")},
            "PYSPARK_PYTHON": sys.executable,
            "SPARK_HOME": str(self._home),
            "SPARK_LOCAL_IP": _HOST,
            "SPARK_LOCAL_HOSTNAME": _HOST,
            "SPARK_LOCAL_DIRS": str(self.directory),
            "SPARK_DAEMON_MEMORY": "512m",
            "SPARK_DAEMON_JAVA_OPTS": self.get_java_options(is_short_lived=True),
            "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        }


@contextmanager
def _open_launcher() -> Iterator[_Launcher]:
    with TemporaryDirectory(prefix="sqlml-spark-") as directory, ExitStack() as cleanup:
        yield _Launcher(Path(directory), cleanup)


def _is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((_HOST, port)) == 0


def _read_json(url: str) -> Any:
    with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
        return json.load(response)


def _read_log_tail(log: Path) -> str:
    return log.read_text(errors="replace")[-2000:]
