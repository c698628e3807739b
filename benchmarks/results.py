"""Prints and records benchmark measurements."""

import json
import time
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import click

from benchmarks.databases import Skipped

WHOLE_RUN = "whole run"  # The Figure.name of a failure that occurs outside any measurement.


@dataclass(frozen=True)
class Figure:
    name: str
    ours: float | None = None
    theirs: float | None = None
    unit: str = "s"
    note: str = ""
    over_batch: float | None = None  # The stored function's time divided by the batch time.
    error: str = ""

    @property
    def ratio(self):
        """The peer's time divided by sqlml's time. A ratio above 1 means that sqlml is faster."""
        is_time = self.unit in ("s", "ms") and self.theirs is not None and not self.error
        return self.theirs / self.ours if is_time else None


@dataclass(frozen=True)
class Subject:
    algorithm: str
    shape: str  # A name in cases.SHAPES, or the name of a check.
    engine: str
    input: str = ""


class Results:
    def __init__(self, file=None, **settings):
        self.figures, self.failures = [], 0
        self._file, self._settings, self._heading = file, settings, None
        self._start = time.perf_counter()

    @property
    def minutes(self):
        return (time.perf_counter() - self._start) / 60

    def add_figure(self, subject, figure):
        self._print_line(subject, figure.name, _format_figure(figure))
        self.failures += bool(figure.error)
        self.figures.append((subject, figure))
        if self._file:
            with self._file.open("a") as lines:
                record = {**asdict(subject), **asdict(figure), **self._settings}
                print(json.dumps(record), file=lines)

    @contextmanager
    def capture_failure(self, subject, name=WHOLE_RUN):
        """Record an exception as a failed measurement, so that the benchmark run continues."""
        try:
            yield
        except Skipped as reason:
            self._print_line(subject, name, f"skipped. {reason}")
        except Exception as error:
            self.add_figure(subject, Figure(name, error=f"{type(error).__name__}: {error}"))

    def _print_line(self, subject, name, text):
        if subject != self._heading:
            self._heading = subject
            title = ", ".join(filter(None, asdict(subject).values()))
            click.echo(f"\n{title}  [minute {self.minutes:.1f}]")
            click.echo(f"  {'':24}{'sqlml':>10}{'peer':>10}{'':5}{'ratio':>7}")
        click.echo(f"  {name:24}{text}")


def read_figures(file):
    """Yield the (subject, figure) pairs that `Results` wrote to `file`."""
    for record in map(json.loads, file.read_text().splitlines()):
        yield tuple(
            record_type(**{name: record[name] for name in record_type.__dataclass_fields__})
            for record_type in (Subject, Figure)
        )


def format_number(number, digits=3):
    if number is None:
        return ""
    return f"{number:,.0f}" if abs(number) >= 10 ** (digits - 1) else f"{number:.{digits}g}"


def _format_figure(figure):
    if figure.error:
        return f"FAILED. {figure.error}"
    ours, theirs = (format_number(each, 4) for each in (figure.ours, figure.theirs))
    over_batch = f"{format_number(figure.over_batch)}× batch " if figure.over_batch else ""
    ratio = f"{format_number(figure.ratio)}×" if figure.ratio else ""
    return f"{ours:>10}{theirs:>10} {figure.unit:4}{ratio:>7}  {over_batch}{figure.note}".rstrip()
