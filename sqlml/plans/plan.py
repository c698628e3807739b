"""The Plan classes, with which algorithms build a list of steps."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any
from zlib import crc32

from sqlml.engines.dialect import Dialect
from sqlml.engines.statements import get_statement
from sqlml.engines.templates import indent, render
from sqlml.plans.iteration import Assignment, Iteration, lower_iteration
from sqlml.plans.steps import Check, Execute, Repeat, Stem, Step, Warn, get_title

# PostgreSQL truncates a name at 63 bytes, so a longer owner would make scratch tables collide.
_MAX_OWNER_LENGTH = 24


@dataclass(frozen=True)
class Query:
    """A rendered statement. Its first line is a comment that serves as its title."""

    sql: str
    columns: tuple[str, ...] = ()  # The outputs that the statement's header declares.

    @property
    def title(self) -> str:
        return get_title(self.sql)

    def __str__(self) -> str:
        """Return the query as a subquery."""
        return f"(\n    {indent(self.sql)}\n)"


class Plan:
    """A list of steps. Scratch table names start with `owner`, and the last step drops them."""

    def __init__(self, dialect: Dialect, owner: str) -> None:
        self.dialect = dialect
        self._owner = owner
        if len(owner) > _MAX_OWNER_LENGTH:
            self._owner = f"{owner[: _MAX_OWNER_LENGTH - 9]}_{crc32(owner.encode()):08x}"
        self._steps: list[Step] = []
        self._scratch_tables: list[str] = []
        self._columns: dict[str, tuple[str, ...]] = {}  # The columns of each scratch table.
        self._iteration: Iteration | None = None  # The innermost open `iterate_while` block.

    @property
    def steps(self) -> list[Step]:
        drops = self.dialect.ddl.drop_tables(self._scratch_tables)
        return [*self._steps, *([Execute("Drop the scratch tables", drops)] if drops else [])]

    def render_query(
        self, path: str, available: Mapping[str, Any] | None = None, /, **arguments: Any
    ) -> Query:
        """Render the statement at `path` with `arguments` and its inputs from `available`."""
        sql = render(self.dialect, path, available or {}, arguments)
        return Query(sql, get_statement(path).outputs)

    def materialize(self, name: str, query: Query, is_large: bool = False) -> str:
        """Store the rows of `query` in a scratch table, and return the table's qualified name."""
        if self._iteration:
            table = self._qualify_name(name)
            self._iteration.body.append(Assignment("create", table, query.sql, is_large))
            return table
        table = self._add_scratch_table(name)
        self._columns[table] = query.columns
        self.run_statements(query.title, self.dialect.ddl.create_scratch_table(table, query.sql))
        return table

    def recompute(self, table: str, query: Query, is_large: bool = False) -> None:
        """Replace a scratch table's rows with those of `query`, which may read the table.

        PostgreSQL runs `query` in parallel, unlike an INSERT, but each call holds about six locks
        until the transaction ends. Therefore a long loop must use `iterate_while`.
        """
        if self._iteration:
            self._iteration.body.append(Assignment("replace", table, query.sql, is_large))
            return
        statements = self.dialect.ddl.replace_scratch_table(table, query.sql)
        self.run_statements(query.title, statements)

    def create_index(self, table: str, columns: Sequence[str]) -> bool:
        """Index `columns` of `table` if the engine uses indexes. Return whether it does."""
        statements = self.dialect.ddl.index_scratch_table(table, columns) if columns else []
        if statements:
            self.run_statements("Index the rows", statements)
        return bool(statements)

    def append_rows(self, table: str, rows: str) -> None:
        """Insert the relation `rows` into a scratch table."""
        if self._iteration:
            self._iteration.body.append(Assignment("append", table, f"SELECT * FROM {rows}"))
            return
        analyze = self.dialect.ddl.analyze_scratch_table(table)
        statements = [f"INSERT INTO {table} SELECT * FROM {rows}", *analyze]
        self._steps.append(Execute("Append the iteration's rows", statements))

    @contextmanager
    def iterate_while(
        self, condition: Query, *, is_parallel: bool = False, once: bool = False
    ) -> Iterator[None]:
        """Repeat the assignments of the `with` block while `condition` returns a row.

        `sqlml.plans.iteration` has the rules for the block, and the meaning of `is_parallel`.
        """
        outer, step_count = self._iteration, len(self._steps)
        self._iteration = iteration = Iteration(condition.sql, is_parallel, once)
        yield
        self._iteration = outer
        assert len(self._steps) == step_count, "An iteration can contain only assignments."
        if outer:
            outer.body.append(iteration)
        else:
            self.extend(lower_iteration(self.dialect, iteration, self._qualify_name("iteration")))

    @contextmanager
    def repeat_while(self, condition: Query, once: bool = False) -> Iterator[None]:
        """Repeat the steps added in the `with` block while `condition` returns a row.

        Each iteration drops the scratch tables that it creates.
        """
        outer, self._steps = self._steps, []
        with self.open_scope():
            yield
        self._steps = [*outer, Repeat(condition.title, condition.sql, self._steps, once)]

    @contextmanager
    def open_scope(self) -> Iterator[None]:
        """Drop the scratch tables created in the `with` block when the block ends."""
        outer, self._scratch_tables = self._scratch_tables, []
        yield
        self._steps, self._scratch_tables = self.steps, outer

    def run_if(self, condition: Query) -> AbstractContextManager[None]:
        """Run the steps added in the `with` block only if `condition` returns a row."""
        repeat = self.iterate_while if self._iteration else self.repeat_while
        return repeat(condition, once=True)

    def execute(self, query: Query) -> None:
        self._steps.append(Execute(query.title, [query.sql]))

    def run_statements(self, title: str, statements: Sequence[str]) -> None:
        self._steps.append(Execute(title, statements))

    def extend(self, steps: Sequence[Step]) -> None:
        """Append `steps`, which come from another plan."""
        self._steps.extend(steps)

    def check(self, query: Query) -> None:
        """Add a step that fails the plan if `query` returns a message."""
        self._steps.append(Check(query.title, query.sql))

    def warn(self, query: Query) -> None:
        """Add a step that logs a warning if `query` returns a message."""
        self._steps.append(Warn(query.title, query.sql))

    def stem_words(self, name: str, query: Query, language: str) -> str:
        """Create a scratch table of (word, stem) for the words of `query`, and return its name."""
        table = self._add_scratch_table(name)
        self._steps.append(Stem(query.title, table, query.sql, language))
        return table

    def _add_scratch_table(self, name: str) -> str:
        self._scratch_tables.append(self._qualify_name(name))
        return self._scratch_tables[-1]

    def _qualify_name(self, name: str) -> str:
        return self.dialect.ddl.qualify_scratch_name(f"_{self._owner}__{name}")


@dataclass(frozen=True)
class Update:
    """The inputs of an incremental training: a relation of new rows, and their base version."""

    new_rows: str
    base_version_id: str


class TrainingPlan(Plan):
    """A plan that creates a version. `run` is a one-row table that holds the version's id."""

    def __init__(self, dialect: Dialect, model: str, definition: int, run_id: str) -> None:
        super().__init__(dialect, model)
        self.model = model
        self.update: Update | None = None
        self.run = self.materialize(
            "run",
            self.render_query(
                "registry/describe_run", model=model, definition=definition, run_id=run_id
            ),
        )
        self.version_id = f"(SELECT version_id FROM {self.run})"

    def store(self, table: str, rows: Query | str, *, columns: str = "", key: str = "") -> None:
        """Insert a query's or a scratch table's rows into a model table, under the new version.

        `columns` defaults to the statement's declared outputs. `key` is the lookup column.
        """
        columns = columns or ", ".join(
            rows.columns if isinstance(rows, Query) else self._columns[rows]
        )
        insert = self.render_query(
            "registry/store_rows",
            table=table,
            columns=columns,
            rows=str(rows),
            key=key,
            run=self.run,
        )
        analyze = self.dialect.ddl.analyze_model_table(
            f"sqlml.{table}", ["version_id", *filter(None, [key])]
        )
        self._steps.append(Execute(insert.title, [insert.sql, *analyze]))

    def store_version(self, metadata: Query) -> None:
        self.store(
            "_versions",
            metadata,
            columns="model, version, definition, trained_at, rows_used, rows_skipped",
        )

    def finish_run(self, status: str, message: str) -> None:
        self.execute(
            self.render_query("registry/finish_run", run=self.run, status=status, message=message)
        )


class ReadOnlyPlan(Plan):
    """A plan that becomes one SELECT, with a CTE for each scratch table, so it writes nothing."""

    def __init__(self, dialect: Dialect) -> None:
        super().__init__(dialect, "sqlml")
        self._ctes: list[str] = []

    def materialize(self, name: str, query: Query, is_large: bool = False) -> str:
        self._ctes.append(f"_sqlml_{name} AS MATERIALIZED {query}")
        return f"_sqlml_{name}"

    def create_index(self, table: str, columns: Sequence[str]) -> bool:
        return False

    def render_select(self, result: Query) -> str:
        """Render the plan as one SELECT. `result` cannot have a WITH clause of its own."""
        return f"WITH {', '.join(self._ctes)}\n{result.sql}" if self._ctes else result.sql


def select_version_rows(table: str, version_id: int | str) -> str:
    """Return a subquery of the rows of the model table `table` that have `version_id`."""
    return f"(SELECT * FROM sqlml.{table} WHERE version_id = {version_id})"
