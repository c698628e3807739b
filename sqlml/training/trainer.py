"""Trains and retrains models, and renders the SQL of a training."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sqlml.algorithms.base import Algorithm
from sqlml.core.errors import Error, UsageError
from sqlml.core.progress import ProgressLogger
from sqlml.data.sources import SourceName, open_source
from sqlml.engines.backend import Backend
from sqlml.plans import emitter, runner
from sqlml.plans.steps import Execute, Step
from sqlml.registry import records, transactions, transfer
from sqlml.registry.definitions import Definition, check_model_name
from sqlml.registry.retraining_settings import RetrainingSettings
from sqlml.schema import migrations
from sqlml.serving import stored_functions
from sqlml.serving.business_rules import store as stored_rules
from sqlml.training import procedures, runs, watermark
from sqlml.training.executors import DUCKDB, Executor, is_cluster, open_executor
from sqlml.training.gate import validate_gate_settings
from sqlml.training.request import RunRequest
from sqlml.training.run_plan import Training, open_training, plan_release
from sqlml.training.source_transactions import (
    SourceContext,
    open_read_transaction,
    open_source_transaction,
)


@dataclass(frozen=True)
class TrainingRequest:
    """The arguments of `train`."""

    model: str
    algorithm: Algorithm
    source: SourceName | SourceContext  # Grid search passes a SourceContext.
    validate_on: SourceName | None
    promote: bool
    replace: bool
    settings: Mapping[str, Any]
    on: Any = None

    def __post_init__(self) -> None:
        check_model_name(self.model)
        if not isinstance(self.algorithm, Algorithm):
            raise UsageError(
                f"{self.algorithm!r} is not an algorithm with its options, "
                'such as sqlml.NaiveBayes(text="body", target="product").'
            )
        if is_cluster(self.on) and not self.algorithm.trains_on_spark:
            raise UsageError(
                f"{self.algorithm.name} does not train on Spark. Train it in the database, "
                "from a sample if need be. It can still predict on Spark."
            )
        validate_gate_settings(
            self.algorithm, self.validate_on, RetrainingSettings(**self.settings).min_score
        )

    @property
    def origin(self) -> SourceContext:
        return self.source if isinstance(self.source, SourceContext) else SourceContext(self.source)

    def apply_settings(self, stored: RetrainingSettings) -> RetrainingSettings:
        """Return the model's `stored` settings with this request's changes."""
        inherited = replace(stored, row_security=stored.row_security or self.origin.row_security)
        return replace(inherited, **self.settings)


class Trainer:
    """Trains and retrains models. The sqlml schema must be at the latest revision."""

    def __init__(self, backend: Backend, logger: ProgressLogger) -> None:
        self._backend = backend
        self._dialect = backend.dialect
        self._logger = logger

    def train(self, request: TrainingRequest) -> int:
        """Train a new model version and return its version id, which equals the run id."""
        backend, model = self._backend, request.model

        def read_settings(is_stored: bool) -> RetrainingSettings:
            stored = records.read_settings(backend, model) if is_stored else RetrainingSettings()
            return request.apply_settings(stored)

        # Only PostgreSQL needs the stored limits here: it opens the sources before locking.
        limits = read_settings(self._dialect.has_procedures)
        origin = replace(
            request.origin, validate_on=request.validate_on, row_security=limits.row_security
        )
        local_origin = None if is_cluster(request.on) else origin
        with (
            self._open_run(model, local_origin, limits) as (run_id, record),
            open_executor(backend, request.on) as executor,
        ):
            # Reread the settings under the model lock, in case another session changed them.
            settings = read_settings(bool(record.versions))
            with executor.apply_limits(settings):
                steps = self._plan_new_training(executor, record, request, settings, run_id)
                runner.run_steps(backend, steps, self._logger, f"Training {model}")
        return run_id

    def retrain(
        self,
        model: str,
        incremental: bool,
        promote: bool,
        validate_on: SourceName | None,
        min_score: float | None,
        on: Any,
    ) -> int:
        """Retrain a model and return the run's id. The arguments apply to this run only."""
        backend, literal = self._backend, self._dialect.literal
        definition = transactions.find_writable_record(backend, model).current_definition
        min_score = RetrainingSettings(min_score=min_score).min_score
        validate_gate_settings(
            definition.algorithm, validate_on or definition.validate_on, min_score
        )
        request = RunRequest(
            "0", literal(bool(promote)), literal(bool(incremental)), literal(min_score)
        )
        if is_cluster(on) and not definition.cluster:
            raise UsageError(f'"{model}" trains in the database. To move it, train it with --on.')
        if on == DUCKDB:
            definition.require_local_source()
        if not procedures.is_owner_session(backend):
            if on == DUCKDB:
                raise Error(f'Only the owner of "{model}" can retrain it on DuckDB.')
            return self._retrain_as_owner(model, request, validate_on)
        # Use a subquery, because the live version can change before the model lock is acquired.
        version_id = f"(SELECT version_id FROM sqlml._current_versions WHERE model = '{model}')"
        origin = replace(
            SourceContext.from_version(backend, definition, version_id),
            validate_on=validate_on or definition.validate_on,
        )
        local_origin = None if definition.cluster else origin
        limits = records.read_settings(backend, model)
        with (
            self._open_run(model, local_origin, limits) as (run_id, record),
            open_executor(backend, on or definition.cluster, definition.search_path) as executor,
            executor.apply_limits(limits),
        ):
            training = self._open_stored_training(executor.source_backend, record)
            install = self._render_procedures(training)
            if validate_on is not None:
                validation = open_source(executor.source_backend, validate_on, self._logger)
                training = replace(training, validation=validation)
            serve = stored_functions.switch_version(
                backend, record, training.definition, run_id, replace=False
            )
            request = replace(request, run_id=str(run_id))
            steps = self._plan_steps(executor, training, request, serve, install)
            runner.run_steps(backend, steps, self._logger, f"Retraining {model}")
        return run_id

    def render_training_sql(self, request: TrainingRequest) -> str:
        """Return the statements that `train` would run, without running them."""
        header = [
            "-- What this training would run, in one transaction. Nothing has been changed.",
            "-- 0 stands for the run's id. After a SELECT, \\gexec runs the statement it returns.",
        ]
        if migrations.is_installed(self._backend):
            record = records.read_record(self._backend, request.model)
            stored = records.read_settings(self._backend, request.model)
        else:
            record, stored = records.ModelRecord(request.model, {}, []), RetrainingSettings()
            header.append("-- It would first install the schema: see sqlml migrate --sql.")
        settings = request.apply_settings(stored)
        with open_executor(self._backend, request.on) as executor:
            steps = self._plan_new_training(executor, record, request, settings, run_id=0)
        return "\n".join([*header, "", emitter.render_listing(steps)])

    def render_model_sql(self, model: str) -> str:
        """Return the SQL of the stored functions, and of training if the source is readable."""
        record, dialect = records.find_record(self._backend, model), self._dialect
        version, definition = record.get_version(), record.current_definition
        statements = [
            *stored_functions.create_functions(dialect, definition, record.definitions, version.id),
            *stored_functions.create_rules(
                dialect, definition, stored_rules.load_live_rules(self._backend, model)
            ),
        ]
        functions = [
            runner.resolve_dynamic_sql(self._backend, statement) for statement in statements
        ]
        try:
            if not procedures.is_owner_session(self._backend):
                raise Error("Only the model's owner can open its source.")
            definition.require_local_source()
            origin = SourceContext.from_version(self._backend, definition, version.id)
            with open_read_transaction(self._backend, origin):
                training = self._open_stored_training(self._backend, record)
        except Error as error:
            self._logger.warn(f"The training is left out. {error}")
            return emitter.render_script(functions)
        code = emitter.render_script([*self._render_procedures(training), *functions])
        if dialect.has_procedures:
            return code
        executor = Executor(self._backend, self._backend)
        listing = emitter.render_listing(self._plan_steps(executor, training, RunRequest("0")))
        heading = (
            "DuckDB has no procedures. sqlml retrain runs these steps, with 0 as the run's id."
        )
        comments = (f"-- {line}".rstrip() for line in [heading, "", *listing.splitlines()])
        return "\n".join([code, "", *comments])

    @contextmanager
    def _open_run(
        self, model: str, origin: SourceContext | None, limits: RetrainingSettings
    ) -> Iterator[tuple[int, records.ModelRecord]]:
        """Open a run's transaction. `origin` is None if the sources are on a cluster."""
        backend = self._backend
        if origin is None:
            with runs.open_run(backend, model) as run:
                yield run
            return
        with (
            transactions.acquire_process_lock(backend, model),
            runs.log_run(backend, model) as run_id,
        ):
            begin = partial(
                transactions.open_model_transaction, backend, model, origin.search_path, run_id
            )
            with open_source_transaction(backend, origin, begin, limits, run_id) as record:
                yield run_id, record

    def _plan_new_training(
        self,
        executor: Executor,
        record: records.ModelRecord,
        request: TrainingRequest,
        settings: RetrainingSettings,
        run_id: int,
    ) -> list[Step]:
        """Plan the steps of `train`, including model registration and procedure installation."""
        training = self._open_new_training(executor.source_backend, record, request)
        backend, definition = self._backend, training.definition
        register = [
            *records.render_definition_insert(backend, record, definition),
            records.render_settings_update(self._dialect, request.model, settings),
        ]
        serve, install = [], self._render_procedures(training)
        if request.promote:
            serve = stored_functions.switch_version(
                backend, record, definition, run_id, request.replace
            )
        else:
            install += stored_functions.prepare_promotion(backend, record, definition, run_id)
        promote = self._dialect.literal(bool(request.promote))
        run_request = RunRequest(str(run_id), promote, is_retraining=False)
        steps = self._plan_steps(executor, training, run_request, serve, install)
        return [Execute("Register the model", register), *steps]

    def _plan_steps(
        self,
        executor: Executor,
        training: Training,
        request: RunRequest,
        serve: Sequence[str] = (),
        install: Sequence[str] = (),
    ) -> list[Step]:
        """Plan a run. `serve` is executed on promotion, and `install` as the final step."""
        return [
            *executor.plan_run(training, request),
            *plan_release(self._dialect, training.definition.model, request, serve),
            *([Execute("Install the stored code", install)] if install else []),
        ]

    def _open_new_training(
        self, backend: Backend, record: records.ModelRecord, request: TrainingRequest
    ) -> Training:
        source = open_source(backend, request.origin.source, self._logger)
        validation = None
        if request.validate_on is not None:
            validation = open_source(backend, request.validate_on, self._logger)
        algorithm = watermark.bind_watermark(request.algorithm, source).bind_source(source)
        algorithm = algorithm.infer_options(backend, source, self._logger)
        definition = Definition(
            record.model,
            algorithm,
            source.qualified_name,
            backend.get_search_path(),
            algorithm.build_task().build_signature(source),
            validation.qualified_name if validation else None,
        )
        if backend is not self._backend:
            signature = transfer.translate_signature(self._backend, definition.signature)
            definition = replace(definition, signature=signature, cluster=backend.get_address())
        number = record.get_definition_number(definition)
        return Training(backend.dialect, definition, number, source, validation)

    def _open_stored_training(self, backend: Backend, record: records.ModelRecord) -> Training:
        number = record.get_version().definition_number
        return open_training(backend, record.current_definition, number, self._logger)

    def _render_procedures(self, training: Training) -> list[str]:
        return procedures.render_procedures(
            self._dialect, training.definition, training.definition_number, training
        )

    def _retrain_as_owner(
        self, model: str, request: RunRequest, validate_on: SourceName | None
    ) -> int:
        """Retrain through a SECURITY DEFINER procedure, so a source query cannot RESET ROLE."""
        if validate_on is not None:
            raise Error(f'Only the owner of "{model}" can retrain it with another validate_on.')
        arguments = f"'{model}', {request.incremental}, {request.promote}, {request.min_score}"
        [(run_id, failure_code)] = self._backend.execute(f"CALL sqlml._attempt({arguments})")
        [(status, message)] = self._backend.execute(
            f"SELECT status, message FROM sqlml._runs WHERE run_id = {run_id}"
        )
        if failure_code:
            raise Error(message)
        if message and status != "held_back":
            self._logger.warn(message)
        return int(run_id)
