"""Runs DuckDB's calls in worker threads, so that the calling thread can handle Ctrl-C.

DuckDB can ignore the signal for as long as a statement runs, unless another thread interrupts it.
Workers are reused, because starting a thread takes as long as a small statement. They are daemon
threads, since a ThreadPoolExecutor rejects work once the main thread has returned.
"""

import os
from collections import defaultdict
from collections.abc import Callable
from queue import SimpleQueue
from threading import Event, Thread
from typing import TypeVar

_T = TypeVar("_T")
_TaskQueue = SimpleQueue[Callable[[], None]]

# Wait with a timeout: under the Polars signal handler, Ctrl-C cannot interrupt an untimed wait.
_POLL_SECONDS = 0.1
_INTERRUPT_INTERVAL_SECONDS = 0.01
# Idle workers are keyed by process id, because a forked process does not inherit threads.
_IDLE_WORKERS: defaultdict[int, list[_TaskQueue]] = defaultdict(list)


def run_interruptible_call(function: Callable[[], _T], interrupt: Callable[[], None]) -> _T:
    """Run `function` in a worker thread. On Ctrl-C, call `interrupt` until `function` exits."""
    results: list[_T] = []
    errors: list[BaseException] = []
    finished = Event()

    def run_task() -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)
        finally:
            finished.set()

    worker = _acquire_worker()
    worker.put(run_task)
    try:
        while not finished.wait(_POLL_SECONDS):
            pass
    finally:
        while not finished.wait(_INTERRUPT_INTERVAL_SECONDS):
            interrupt()
        _IDLE_WORKERS[os.getpid()].append(worker)
    if errors:
        raise errors[0]
    return results[0]


def _acquire_worker() -> _TaskQueue:
    try:
        return _IDLE_WORKERS[os.getpid()].pop()
    except IndexError:
        tasks = _TaskQueue()
        Thread(target=_run_tasks, args=[tasks], daemon=True).start()
        return tasks


def _run_tasks(tasks: _TaskQueue) -> None:
    while True:
        tasks.get()()
