"""A model's definition: its algorithm, options, sources and signature. Each version has one."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from sqlml.algorithms import ALGORITHMS
from sqlml.algorithms.base import Algorithm
from sqlml.algorithms.functions import Function
from sqlml.algorithms.task import Task
from sqlml.core.columns import Column
from sqlml.core.errors import Error, UsageError
from sqlml.core.signature import Signature
from sqlml.engines.dialect import Dialect
from sqlml.plans.context import ModelContext
from sqlml.plans.plan import Plan


@dataclass(frozen=True)
class Definition:
    model: str
    algorithm: Algorithm
    source: str
    search_path: str | None
    signature: Signature
    validate_on: str | None = None
    cluster: str | None = None  # the Spark cluster that has the sources

    def to_row(self) -> tuple[str | None, ...]:
        """Serialize the definition as a row of sqlml._definitions, in `from_row` order."""
        options = json.dumps(asdict(self.algorithm), ensure_ascii=False)
        signature = json.dumps(asdict(self.signature), ensure_ascii=False)
        return (
            self.algorithm.name,
            options,
            self.source,
            self.search_path,
            signature,
            self.validate_on,
            self.cluster,
        )

    @classmethod
    def from_row(
        cls,
        model: str,
        algorithm: str,
        options: str,
        source: str,
        search_path: str | None,
        signature: str,
        validate_on: str | None,
        cluster: str | None,
    ) -> Definition:
        stored_signature = json.loads(signature)
        arguments = tuple(Column(**argument) for argument in stored_signature["arguments"])
        return cls(
            model,
            ALGORITHMS[algorithm].from_stored_values(json.loads(options)),
            source,
            search_path,
            Signature(arguments, stored_signature["returns"]),
            validate_on,
            cluster,
        )

    @cached_property
    def task(self) -> Task:
        return self.algorithm.build_task()

    @cached_property
    def functions(self) -> Sequence[Function]:
        return self.task.list_functions(self.signature)

    def create_context(self, plan: Plan, version_id: str) -> ModelContext:
        return ModelContext(plan, version_id, self.signature)

    @cached_property
    def signatures(self) -> dict[str, Signature]:
        """Map each stored function's name suffix, such as "predict", to its signature."""
        return {
            each.suffix: each.table_function.signature(self.signature) for each in self.functions
        }

    def has_same_interface(self, other: Definition) -> bool:
        """Return whether `other` has the same stored functions, arguments and result types."""
        return (self.signature, self.functions) == (other.signature, other.functions)

    def adapt_types(self, dialect: Dialect) -> Definition:
        return replace(self, signature=self.signature.convert_types(dialect.translate_type))

    def require_local_source(self) -> None:
        """Raise Error if `cluster` is set, because a local table of that name may differ."""
        if self.cluster:
            raise Error(
                f'The source of "{self.model}" is on Spark, and this needs rows in the database.'
            )

    def describe_main_function(self) -> str:
        """Format the signature of MODEL_forecast if it exists, or else of MODEL_predict."""
        if "forecast" in self.signatures:
            return f"sqlml.{self.model}_forecast(steps BIGINT) returns a table"
        return self.describe_predict_function()

    def describe_predict_function(self) -> str:
        """Describe the signature of the function MODEL_predict."""
        arguments = ", ".join(
            f"{each.name} {each.type}" if each.name.isidentifier() else f'"{each.name}" {each.type}'
            for each in self.signature.arguments
        )
        call = f"_json(an object of: {arguments})" if self.signature.is_wide else f"({arguments})"
        return f"sqlml.{self.model}_predict{call} returns {self.signature.returns}"


def check_model_name(name: str) -> None:
    """Raise UsageError unless `name` is a lowercase identifier that needs no quoting in SQL."""
    if not isinstance(name, str) or not re.fullmatch("[a-z][a-z0-9_]{0,39}", name):
        raise UsageError(
            f"{name!r} cannot name a model. Use up to 40 lower-case letters, digits "
            "and underscores, starting with a letter."
        )
