"""Helpers that measure wall-clock time and call latency."""

import time
from statistics import median

_SHORT_RUN_SECONDS = 1
_MAX_TOTAL_CALL_SECONDS = 0.4
_WARMUP_CALL_COUNT = 6  # PostgreSQL replans a prepared statement on its first five calls.


def measure_seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_best_run(repeats, function):
    return min(measure_seconds(function) for _ in range(repeats))


def measure_min_seconds(repeats, measure):
    """Return the minimum of `repeats` timings, or of at least 2 if below _SHORT_RUN_SECONDS."""
    first = measure()
    extra_run_count = max(repeats - 1, first < _SHORT_RUN_SECONDS)
    return min([first, *(measure() for _ in range(extra_run_count))])


def measure_call_milliseconds(call, inputs):
    """Return the median latency of `call` over `inputs`, excluding the warm-up calls."""
    times = []
    for values in inputs:
        times.append(measure_seconds(lambda: call(values)))  # noqa: B023
        if len(times) > 2 * _WARMUP_CALL_COUNT and sum(times) > _MAX_TOTAL_CALL_SECONDS:
            break
    return 1000 * median(times[_WARMUP_CALL_COUNT:] or times)
