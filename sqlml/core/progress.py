"""Reports a job's progress and warnings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class ProgressLogger:
    """Sends warnings to the `sqlml` logger, and draws progress bars if `show_progress`."""

    def __init__(self, show_progress: bool = False) -> None:
        self._show_progress = show_progress

    def warn(self, message: str) -> None:
        import logging

        logging.getLogger("sqlml").warning("%s", message)

    @contextmanager
    def track_progress(self, job: str, steps: int | None) -> Iterator[Callable[[str], None]]:
        """Yield a callback that advances the progress bar and takes the next step's title."""
        if not self._show_progress:
            yield lambda title: None
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        with Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TimeElapsedColumn(),
            TextColumn("{task.fields[title]}", markup=False),
            console=Console(stderr=True),
            transient=True,
        ) as bar:
            task = bar.add_task(job, total=steps, completed=-1, title="")
            yield lambda title: bar.update(task, advance=1, title=title)
