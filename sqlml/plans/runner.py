"""Runs a plan from Python, on any engine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.core.results import Result
from sqlml.core.text.stemming import stem_words
from sqlml.engines.backend import Backend
from sqlml.engines.templates import DYNAMIC_SQL_MARKER, RewrittenStatement
from sqlml.plans.plan import Query, ReadOnlyPlan
from sqlml.plans.snapshots import check_snapshot
from sqlml.plans.steps import Check, Execute, Remote, Repeat, Stem, Step, Warn


def run_steps(backend: Backend, steps: Sequence[Step], logger: ProgressLogger, job: str) -> None:
    """Run `steps` inside the caller's transaction."""
    step_count = len(steps) + sum(len(step.steps) for step in steps if isinstance(step, Remote))
    with logger.track_progress(job, step_count) as start_step:
        for step in steps:
            start_step(step.title)
            _run_step(backend, step, logger, start_step)


def select_rows(backend: Backend, plan: ReadOnlyPlan, result: Query) -> Result:
    """Run `plan` as a single SELECT."""
    with backend.read_transaction():
        rows = backend.execute(resolve_dynamic_sql(backend, plan.render_select(result)))
        check_snapshot(backend)
        return rows


def resolve_dynamic_sql(backend: Backend, sql: str) -> str:
    """Return `sql` with each dynamic fragment replaced by the result of its query."""
    fragments = sql.split(DYNAMIC_SQL_MARKER)
    results = {query: backend.fetch_scalar(query) for query in set(fragments[1::2])}
    fragments[1::2] = map(results.__getitem__, fragments[1::2])
    resolved = "".join(fragments)
    return sql.rewrite(resolved) if isinstance(sql, RewrittenStatement) else resolved


def _run_step(
    backend: Backend,
    step: Step,
    logger: ProgressLogger,
    start_step: Callable[[str], None] = lambda title: None,
) -> None:
    match step:
        case Execute():
            for statement in step.statements:
                backend.execute(resolve_dynamic_sql(backend, statement))
        case Check():
            if message := backend.fetch_scalar(step.select):
                raise Error(message)
        case Warn():
            if message := backend.fetch_scalar(step.select):
                logger.warn(message)
        case Repeat():
            steps = [*_resolve_steps(backend, step.steps)] if step.has_constant_sql else step.steps
            while backend.execute(step.select):
                for inner_step in steps:
                    _run_step(backend, inner_step, logger)
                if step.once:
                    break
        case Remote():
            with step.open_backend() as executor:
                for inner_step in step.steps:
                    start_step(inner_step.title)
                    _run_step(executor, inner_step, logger)
        case Stem():
            select = _select_stems(backend, step)
            for statement in backend.dialect.ddl.create_scratch_table(step.table, select):
                backend.execute(statement)


def _resolve_steps(backend: Backend, steps: Sequence[Step]) -> Iterator[Step]:
    """Yield the steps of an iteration with their dynamic SQL resolved."""
    for step in steps:
        if isinstance(step, Execute):
            statements = [resolve_dynamic_sql(backend, sql) for sql in step.statements]
            yield replace(step, statements=statements)
        elif isinstance(step, Repeat):
            resolved = list(_resolve_steps(backend, step.steps))
            yield replace(step, steps=resolved, has_constant_sql=False)  # Nothing remains dynamic.


def _select_stems(backend: Backend, step: Stem) -> str:
    """Return a query of (word, stem), from the engine's stemmer if it has one, else Python's."""
    if backend.dialect.has_procedures:
        return backend.dialect.macros.select_stems(step.select, step.language)
    words = [word for (word,) in backend.execute(step.select)]
    pairs = " ".join(map(":".join, stem_words(words, step.language)))
    return backend.dialect.render("common/text/parse_stem_pairs", pairs=pairs)
