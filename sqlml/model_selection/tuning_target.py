"""Resolves an algorithm or a stored model to the options and the source to cross-validate."""

from typing import NamedTuple

from sqlml.algorithms.base import Algorithm
from sqlml.algorithms.supervised.options import SupervisedOptions
from sqlml.core.errors import UsageError
from sqlml.data.sources import SourceName
from sqlml.engines.backend import Backend
from sqlml.model_selection.candidates import StoredCandidate, require_supervised
from sqlml.training.source_transactions import SourceContext


class TuningTarget(NamedTuple):
    algorithm: SupervisedOptions
    origin: SourceContext
    validate_on: str | None = None  # Set only if `origin` is a stored model's training source.


def resolve_tuning_target(
    backend: Backend, algorithm_or_model: Algorithm | str, source: SourceName | None
) -> TuningTarget:
    """Resolve `algorithm_or_model`. For a model name, `source` defaults to its stored source."""
    if not isinstance(algorithm_or_model, str):
        algorithm = require_supervised(algorithm_or_model)
        if source is None:
            raise UsageError(f"The algorithm {algorithm.name} needs a source of training rows.")
        return TuningTarget(algorithm, SourceContext(source))
    stored = StoredCandidate.from_reference(backend, algorithm_or_model)
    if source is not None:
        return TuningTarget(stored.algorithm, SourceContext(source))
    return TuningTarget(stored.algorithm, stored.get_origin(backend), stored.definition.validate_on)
