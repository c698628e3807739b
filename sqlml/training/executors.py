"""Runs a job on the engine that the option `on` names: Spark, an embedded DuckDB, or the database.

Another engine works on a copy of the model's rows, and a new version is copied back from it.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sqlml.core.errors import UsageError
from sqlml.core.progress import ProgressLogger
from sqlml.data.sources import Source, SourceName, open_source
from sqlml.engines.backend import Backend
from sqlml.plans.plan import TrainingPlan
from sqlml.plans.snapshots import check_snapshot
from sqlml.plans.steps import Remote, Step
from sqlml.registry import transfer
from sqlml.registry.definitions import Definition
from sqlml.registry.retraining_settings import RetrainingSettings
from sqlml.serving.batch import BatchPrediction
from sqlml.spark import CALLER_SESSION, open_spark
from sqlml.training import embedded, runs
from sqlml.training.request import RunRequest
from sqlml.training.run_plan import Training, plan_fit

DUCKDB = "duckdb"  # the value of `on` for an embedded DuckDB
_MODEL_COLUMNS = "model, live_version_id, is_pinned, min_score"  # the columns that a run reads


def is_cluster(on: Any) -> bool:
    """Return whether `on` names a Spark cluster, which has the job's sources."""
    if isinstance(on, str) and on not in (DUCKDB, CALLER_SESSION) and not on.startswith("sc://"):
        # The message omits the value, which may contain a token.
        raise UsageError("--on (on=) takes duckdb, or a Spark Connect URL such as sc://host:15002.")
    return on is not None and on != DUCKDB


@dataclass(frozen=True)
class Executor:
    """The backends of one job: the model database, the source, and an optional embedded DuckDB."""

    database: Backend
    source_backend: Backend  # a Spark cluster, or else `database`
    duckdb: Backend | None = None

    @contextmanager
    def apply_limits(self, settings: RetrainingSettings) -> Iterator[None]:
        with ExitStack() as limits:
            for backend in filter(None, [self.source_backend, self.duckdb]):
                limits.enter_context(runs.apply_limits(backend, settings))
            yield

    def plan_run(self, training: Training, request: RunRequest) -> list[Step]:
        """Return the steps of `Training.plan_run`, for `database` to run."""
        if self.duckdb:
            # Run the gate and watermark steps on PostgreSQL: row hashes are engine-specific.
            planner = partial(self._plan_embedded_fit, self.duckdb, training, request.run_id)
            return training.plan_run(request, planner)
        steps = training.plan_run(request)
        if self.source_backend is self.database:
            return steps
        mirror = partial(self._mirror_model, self.source_backend, training, request.run_id)
        return [Remote("Train on Spark, which translates the steps that read rows", steps, mirror)]

    def _plan_embedded_fit(
        self,
        duckdb: Backend,
        training: Training,
        run_id: str,
        plan: TrainingPlan,
        definition: Definition,
        source: Source,
    ) -> None:
        names = definition.task.encoder.source_columns
        export = embedded.Export.from_source(self.database, definition, training.source, names)
        fit = TrainingPlan(duckdb.dialect, definition.model, training.definition_number, run_id)
        relations = {export.source.relation: source.relation}
        if plan.update:
            fit.update = replace(
                plan.update,
                new_rows=embedded.NEW_ROWS,
                base_version_id=f"(SELECT live_version_id FROM {fit.run})",
            )
            relations[embedded.NEW_ROWS] = plan.update.new_rows
        plan_fit(fit, export.definition, export.source)

        @contextmanager
        def open_backend() -> Iterator[Backend]:
            for table, relation in relations.items():
                if table in repr(fit.steps):  # An incremental fit may read only the new rows.
                    export.copy_rows(self.database, relation, duckdb, table)
            with self._mirror_model(duckdb, training, run_id):
                yield duckdb

        title = "Copy the source's columns to an embedded DuckDB, and fit the model there"
        plan.extend([Remote(title, fit.steps, open_backend)])

    @contextmanager
    def _mirror_model(self, backend: Backend, training: Training, run_id: str) -> Iterator[Backend]:
        """Copy the model to `backend` on entry. On exit, copy back the version and run status."""
        database, mirror = self.database, backend.get_model_database()
        model = training.definition.model
        describe_run = database.dialect.render(
            "registry/describe_run", model=model, definition=training.definition_number, run_id=0
        )
        [run] = database.execute(describe_run).to_dicts()
        version_ids = {run["live_version_id"], run["previous_version_id"]} - {None}
        transfer.copy_versions(database, mirror, version_ids, with_metadata=False)
        for table in ("_versions", "_rule_references", "_models"):
            names = _MODEL_COLUMNS if table == "_models" else "*"
            transfer.copy_rows(database, mirror, table, f"model = '{model}'", names)
        mirror.execute(f"INSERT INTO sqlml._runs (run_id, model) VALUES ({run_id}, '{model}')")
        yield backend
        transfer.copy_versions(mirror, database, [run_id])
        [outcome] = mirror.execute("SELECT version, status, message FROM sqlml._runs").to_dicts()
        literal = database.dialect.literal
        changes = ", ".join(f"{column} = {literal(value)}" for column, value in outcome.items())
        database.execute(f"UPDATE sqlml._runs SET {changes} WHERE run_id = {run_id}")


@contextmanager
def open_executor(database: Backend, on: Any, schema: str | None = None) -> Iterator[Executor]:
    """Open the engine `on`. `schema` is the current schema on a cluster."""
    if is_cluster(on):
        with closing(open_spark(on)) as spark, spark.transaction(schema):
            yield Executor(database, spark)
    elif on == DUCKDB and database.dialect.engine != DUCKDB:
        with embedded.open_duckdb() as duckdb, duckdb.transaction():
            yield Executor(database, database, duckdb)
    else:
        yield Executor(database, database)


@contextmanager
def open_evaluation(
    database: Backend,
    on: Any,
    definition: Definition,
    version_id: int,
    source_name: SourceName,
    logger: ProgressLogger,
) -> Iterator[tuple[Backend, Definition, Source]]:
    """Yield (backend, definition, source) for evaluating `version_id` on the engine `on`."""
    with _open_scoring_executor(database, on, version_id) as executor:
        source = open_source(executor.source_backend, source_name, logger)
        if executor.duckdb:
            names = definition.task.encoder.source_columns
            with database.read_transaction():
                export = embedded.Export.from_source(database, definition, source, names)
                export.copy_rows(database, source.relation, executor.duckdb, embedded.SOURCE_ROWS)
                check_snapshot(database)
            definition, source = export.scoring_definition, export.source
        yield executor.duckdb or executor.source_backend, definition, source


@contextmanager
def open_batch(
    database: Backend,
    on: Any,
    definition: Definition,
    version_id: int,
    source_name: SourceName,
    keep: Sequence[str] | None,
    logger: ProgressLogger,
) -> Iterator[BatchPrediction]:
    with _open_scoring_executor(database, on, version_id) as executor:
        backend = executor.source_backend
        arguments = backend, definition, version_id, open_source(backend, source_name, logger), keep
        if executor.duckdb:
            yield embedded.EmbeddedBatch(executor.duckdb, *arguments)
        else:
            yield BatchPrediction(*arguments)


@contextmanager
def _open_scoring_executor(database: Backend, on: Any, version_id: int) -> Iterator[Executor]:
    """Open the engine `on`, and copy a version's rows to it unless it is `database`."""
    with open_executor(database, on) as executor:
        if (backend := executor.duckdb or executor.source_backend) is not database:
            with database.read_transaction():
                transfer.copy_versions(database, backend.get_model_database(), [version_id])
        yield executor
