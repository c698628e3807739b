"""Resolves stored model versions as candidates for cross-validation or comparison."""

from dataclasses import dataclass
from typing import Any, Self

from sqlml.algorithms.base import Algorithm
from sqlml.algorithms.supervised.options import SupervisedOptions
from sqlml.core.errors import Error, UsageError
from sqlml.engines.backend import Backend
from sqlml.registry import records
from sqlml.registry.definitions import Definition
from sqlml.training import procedures
from sqlml.training.source_transactions import SourceContext


@dataclass(frozen=True)
class StoredCandidate:
    definition: Definition
    version: records.Version
    algorithm: SupervisedOptions

    @classmethod
    def from_reference(cls, backend: Backend, reference: Any) -> Self:
        """Resolve `reference`, which is NAME:VERSION, or NAME for the live version."""
        if not isinstance(reference, str):
            raise UsageError(f"Expected a Model or a model name, not {reference!r}.")
        name, colon, number = reference.partition(":")
        if colon and not number.isdecimal():
            raise UsageError(f'"{reference}" has an invalid version number. Example: {name}:2.')
        record = records.find_record(backend, name)
        version = record.get_version(int(number) if colon else None)
        definition = record.get_definition(version)
        return cls(definition, version, require_supervised(definition.algorithm))

    def __str__(self) -> str:
        return f"{self.definition.model}:{self.version.number}"

    def get_origin(self, backend: Backend) -> SourceContext:
        """Return the version's training source, which only the model's owner may open."""
        # A stored query must never run with more privileges than its owner has.
        if not procedures.is_owner_session(backend):
            raise Error(
                f'Only the owner of "{self.definition.model}" can open its source. '
                "Specify a different source with --from (source=)."
            )
        self.definition.require_local_source()
        return SourceContext.from_version(backend, self.definition, self.version.id)


def require_supervised(algorithm: Any) -> SupervisedOptions:
    """Return `algorithm` if it is supervised, and otherwise raise UsageError."""
    if not isinstance(algorithm, Algorithm):
        raise UsageError(
            f"{algorithm!r} is neither a model's name nor an algorithm with its options, "
            'such as sqlml.NaiveBayes(text="body", target="product").'
        )
    if not isinstance(algorithm, SupervisedOptions) or algorithm.target is None:
        raise UsageError(
            f"Cross-validation needs a supervised model, and this {algorithm.name} has no target."
        )
    return algorithm
