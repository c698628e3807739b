"""The base class of the public algorithm classes, which contain only options."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

from sqlml.core.options import Options, option

if TYPE_CHECKING:
    from sqlml.algorithms.task import Task
    from sqlml.core.progress import ProgressLogger
    from sqlml.data.sources import Source
    from sqlml.engines.backend import Backend


@dataclass(frozen=True, kw_only=True)
class Algorithm(Options, ABC):
    """An algorithm with its options."""

    name: ClassVar[str]
    trains_on_spark: ClassVar[bool] = True

    watermark: str | None = option(
        None, str, "A column that is higher in newer rows, for retrain --incremental."
    )

    @abstractmethod
    def build_task(self) -> Task:
        """Compose the encoder, the estimator and the task that these options describe."""

    def bind_source(self, source: Source) -> Self:
        """Return a copy in which each column option has the exact name from `source`."""
        return replace(self, **self.build_task().bind_source(source))

    def infer_options(self, backend: Backend, source: Source, logger: ProgressLogger) -> Self:
        """Return a copy in which the unset options are inferred from `source`."""
        return replace(self, **self.build_task().infer_options(backend, source, logger))
