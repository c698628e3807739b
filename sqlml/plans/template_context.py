"""The statements of one SQL directory, and the inputs that they share."""

from contextlib import AbstractContextManager
from typing import Self

from sqlml.plans.plan import Plan, Query


class TemplateContext:
    """Passes each statement the shared inputs that its header declares.

    A table becomes a shared input under the name that it is created with. Where a method takes a
    `query`, that is either a statement's name or a rendered query.
    """

    def __init__(self, plan: Plan, directory: str, prefix: str = "", /, **inputs: object) -> None:
        self.plan = plan
        self._directory = directory
        self._prefix = prefix
        self._inputs = inputs

    def __getitem__(self, name: str) -> str:
        return str(self._inputs[name])

    def derive_context(self, prefix: str = "", /, **inputs: object) -> Self:
        """Return a copy of this context with `inputs` added and `prefix` on its table names."""
        return type(self)(self.plan, self._directory, prefix, **(self._inputs | inputs))

    def render_query(self, query: Query | str, /, **arguments: object) -> Query:
        if isinstance(query, Query):
            return query
        return self.plan.render_query(f"{self._directory}/{query}", self._inputs, **arguments)

    def materialize(
        self, name: str, query: Query | str, /, is_large: bool = False, **arguments: object
    ) -> str:
        rendered = self.render_query(query, **arguments)
        self._inputs[name] = table = self.plan.materialize(self._prefix + name, rendered, is_large)
        return table

    def recompute(
        self, name: str, query: Query | str, /, is_large: bool = False, **arguments: object
    ) -> None:
        self.plan.recompute(self[name], self.render_query(query, **arguments), is_large)

    def iterate_while(
        self, condition: str, /, is_parallel: bool = False, **arguments: object
    ) -> AbstractContextManager[None]:
        rendered = self.render_query(condition, **arguments)
        return self.plan.iterate_while(rendered, is_parallel=is_parallel)

    def check(self, statement: str, /, **arguments: object) -> None:
        self.plan.check(self.render_query(statement, **arguments))

    def warn(self, statement: str, /, **arguments: object) -> None:
        self.plan.warn(self.render_query(statement, **arguments))
