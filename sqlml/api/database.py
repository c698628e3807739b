"""The entry point for Python: a connection to a database that stores models."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Self, TypeVar

from sqlml.algorithms.base import Algorithm
from sqlml.algorithms.supervised.options import SupervisedOptions
from sqlml.api.business_rules import BusinessRules, warn_about_invalid_rules
from sqlml.api.model import Model
from sqlml.api.tuning import Tuning
from sqlml.core.errors import Error, SomeFailed, UsageError
from sqlml.core.options import parse_strings, require_text
from sqlml.core.progress import ProgressLogger
from sqlml.core.results import Result
from sqlml.data.loading.load import load_table
from sqlml.data.loading.options import FileOptions
from sqlml.data.sources import SourceName, open_source
from sqlml.data.table_names import find_table, list_tables
from sqlml.data.table_writer import check_table_writable
from sqlml.engines.backend import Backend
from sqlml.engines.connection import get_default_database, open_backend
from sqlml.lifecycle import scheduling, upgrading, versions
from sqlml.lifecycle.copying import copy_model, reject_same_file
from sqlml.lifecycle.scheduling import Schedule
from sqlml.lifecycle.uninstalling import uninstall_schema
from sqlml.model_selection.candidates import StoredCandidate
from sqlml.model_selection.comparison import compare_versions
from sqlml.model_selection.cross_validation import CrossValidation
from sqlml.model_selection.folds import FoldOptions, run_folds
from sqlml.model_selection.tuning import Grid, write_results
from sqlml.model_selection.tuning_target import resolve_tuning_target
from sqlml.monitoring.describe import describe_source
from sqlml.monitoring.status import get_status
from sqlml.registry import records, transactions
from sqlml.schema import migrations
from sqlml.serving import access
from sqlml.training.executors import is_cluster
from sqlml.training.source_transactions import SourceContext
from sqlml.training.trainer import Trainer, TrainingRequest

T = TypeVar("T")


def connect(
    database: Any = None, *, read_only: bool = False, progress: bool = False, swap: bool = False
) -> Database:
    """Open a DuckDB file, a postgresql:// URL, a SQLAlchemy Engine or a DuckDB connection.

    The default is SQLML_DB, or else models.duckdb. Many processes can open one DuckDB file
    with `read_only`. With `swap`, changes go to a copy that replaces the file at `close`, so
    readers are not blocked. With `progress`, long jobs draw a progress bar on standard error.
    """
    if database is None:
        database = get_default_database()
    return Database(open_backend(database, read_only, swap), ProgressLogger(progress))


class Database:
    """One database connection, which is not thread-safe."""

    def __init__(self, backend: Backend, logger: ProgressLogger) -> None:
        self._backend = backend
        self._logger = logger
        self.description = backend.description
        self._trainer = Trainer(backend, logger)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<sqlml.Database: {self.description}>"

    def close(self) -> None:
        """Close the connection, unless it is a DuckDB connection that the caller opened."""
        self._backend.close()

    def load(
        self,
        data: Any,
        into: str | None = None,
        *,
        replace: bool = False,
        append: bool = False,
        null: str | Sequence[str] = (),
        type: Mapping[str, str] | str | Sequence[str] = (),
        sheet: str | None = None,
        delimiter: str | None = None,
        skip: int | None = None,
        encoding: str = "utf-8",
        header_rows: int | None = None,
        columns: str | Sequence[str] = (),
        baskets: bool = False,
        unescape: bool = True,
    ) -> int:
        """Load files or a data frame into the table `into`. Return the number of rows."""
        self._backend.require_writable()
        options = FileOptions(
            null=null,
            sheet=sheet,
            delimiter=delimiter,
            skip=skip,
            encoding=encoding,
            header_rows=header_rows,
            columns=columns,
            baskets=baskets,
            unescape=unescape,
        )
        return load_table(self._backend, self._logger, data, into, replace, append, type, options)

    def has_table(self, name: str) -> bool:
        """Return whether a table or view named `name` exists."""
        return find_table(self._backend.dialect, list_tables(self._backend, name), name) is not None

    def describe(self, source: SourceName) -> dict[str, Result]:
        """Return the statistics of the `columns` of `source`, and their `correlations`."""
        return describe_source(self._backend, open_source(self._backend, source, self._logger))

    def train(
        self,
        name: str,
        algorithm: Algorithm,
        source: SourceName | SourceContext,
        *,
        promote: bool = True,
        replace: bool = False,
        validate_on: SourceName | None = None,
        on: Any = None,
        **settings: Any,
    ) -> Model:
        """Train a new version. `replace` allows it to change the stored functions' signature.

        `on` is the Spark cluster that has the sources, as an sc:// URL or a SparkSession, or
        "duckdb" to fit a PostgreSQL model in an embedded DuckDB.
        `settings` are those of `configure`.
        """
        request = TrainingRequest(
            name, algorithm, source, validate_on, promote, replace, settings, on
        )
        upgrading.prepare_schema(self._backend)
        model = self._load_changed_model(name, self._trainer.train(request))
        if model.version == 1:
            scheduling.update_jobs(self._backend)  # Each model has its own pg_cron job.
        return model

    def training_sql(
        self,
        name: str,
        algorithm: Algorithm,
        source: SourceName,
        *,
        promote: bool = True,
        replace: bool = False,
        validate_on: SourceName | None = None,
        on: Any = None,
        **settings: Any,
    ) -> str:
        """Return the SQL that `train` would run."""
        request = TrainingRequest(
            name, algorithm, source, validate_on, promote, replace, settings, on
        )
        return self._trainer.render_training_sql(request)

    def retrain(
        self,
        name: str,
        *,
        incremental: bool = False,
        promote: bool = True,
        validate_on: SourceName | None = None,
        min_score: float | None = None,
        on: Any = None,
    ) -> Model:
        """Train a new version from the live version's definition and the source's current rows.

        The version is promoted if it passes the gate. Otherwise `held_back` gives the reason.
        """
        upgrading.upgrade_existing_schema(self._backend)
        run_id = self._trainer.retrain(name, incremental, promote, validate_on, min_score, on)
        model = self._load_changed_model(name, run_id)
        if reason := model.held_back:
            self._logger.warn(f'Version {model.version} of "{name}" was held back: {reason}')
        return model

    def retrain_all(self, names: str | Sequence[str] | None = None, **options: Any) -> list[Model]:
        """Retrain the models `names`, by default all scheduled models, with `retrain`'s `options`.

        A failure does not stop the remaining models. SomeFailed is raised at the end.
        """
        models, failures = [], []
        selected = scheduling.list_scheduled_models(self._backend) if names is None else names
        for name in parse_strings("names", selected):
            try:
                ignored = (
                    self._list_unsupported_options(name, options.get("on")) if names is None else []
                )
                supported = {key: value for key, value in options.items() if key not in ignored}
                models.append(self.retrain(name, **supported))
            except Error as error:
                failures.append(f'Retraining "{name}" failed: {error}')
        if failures:
            raise SomeFailed("\n".join(failures), models)
        return models

    def _list_unsupported_options(self, name: str, on: Any) -> list[str]:
        """Return the options of `retrain` that do not apply to the model `name`."""
        upgrading.upgrade_existing_schema(self._backend)
        definition = transactions.find_writable_record(self._backend, name).current_definition
        score_options = [] if definition.task.score_metric else ["validate_on", "min_score"]
        return (
            score_options if bool(definition.cluster) == is_cluster(on) else [*score_options, "on"]
        )

    def cross_validate(
        self, algorithm: Algorithm | Model | str, source: SourceName | None = None, **options: Any
    ) -> CrossValidation:
        """Evaluate `algorithm` on each fold after training it on the others. Store nothing.

        A model supplies its algorithm, and the default for `source`. The `options` are `folds`,
        `fold_seed`, `time_limit`, `memory`, `workers` and `row_security`.
        """
        backend, fold_options = self._backend, FoldOptions(**options)
        target = resolve_tuning_target(backend, _get_reference(algorithm), source)
        algorithms = {"": target.algorithm}
        return run_folds(backend, self._logger, algorithms, target.origin, fold_options)[0]

    def tune(
        self,
        algorithm: Algorithm | Model | str,
        source: SourceName | None = None,
        grid: Mapping[str, Any] | None = None,
        *,
        metric: str | None = None,
        into: str | None = None,
        replace: bool = False,
        **options: Any,
    ) -> Tuning:
        """Cross-validate each combination of the values in `grid`, on the same folds.

        `into` names a new table for the results. Other arguments are as in `cross_validate`.
        """
        backend, fold_options = self._backend, FoldOptions(**options)
        target = resolve_tuning_target(backend, _get_reference(algorithm), source)
        search = Grid(target.algorithm, grid or {}, metric)
        if into is not None:  # Fail before the search if its results could not be written.
            backend.require_writable()
            check_table_writable(backend, into, replace)
        origin = target.origin.allow_row_security(fold_options.row_security)
        results = run_folds(
            backend, self._logger, search.candidates, origin, fold_options, search.validate_metric
        )
        ranking = search.rank_candidates(results)
        if into is not None:
            write_results(backend, ranking.results, into, replace)
        train_model = partial(self.train, source=origin, validate_on=target.validate_on)
        return Tuning(**vars(ranking), _train_model=train_model)

    def compare(
        self, models: Sequence[Model | str], source: SourceName | None = None, **options: Any
    ) -> Result:
        """Evaluate `models`, or versions such as "churn:2", on the same rows.

        Without `source`, or with the option `folds`, cross-validate their algorithms instead.
        """
        model_list = models if isinstance(models, list | tuple) else [models]
        candidates = [self._find_candidate(model) for model in model_list]
        fold_options = FoldOptions(**options) if options else None
        if options and source is not None and "folds" not in options:
            raise UsageError(f"The option {min(options)} is for cross-validation. Give folds too.")
        return compare_versions(self._backend, self._logger, candidates, source, fold_options)

    def algorithm(self, model: Model | str) -> SupervisedOptions:
        """Return the algorithm of a supervised `model`, or of a version such as "churn:2"."""
        return self._find_candidate(model).algorithm

    def _find_candidate(self, model: object) -> StoredCandidate:
        return StoredCandidate.from_reference(self._backend, _get_reference(model))

    def status(self, max_age: str | None = None) -> Result:
        """Return each model's health: ok, held_back, stale, not_live, broken, failed or killed."""
        return get_status(self._backend, max_age)

    def schedule(self, at: str = scheduling.DEFAULT_TIME, *, incremental: bool = False) -> Schedule:
        """Register the nightly retraining job with pg_cron, or else return a crontab line."""
        return scheduling.schedule_retraining(self._backend, at, incremental)

    def unschedule(self) -> bool:
        """Remove the pg_cron job, and return whether it existed."""
        return scheduling.unschedule_retraining(self._backend)

    def model(self, name: str) -> Model:
        return Model(self._backend, self._logger, name)

    def _load_changed_model(self, name: str, version_id: int | None = None) -> Model:
        """Load model `name`, and warn if its business rules are invalid for the live version."""
        warn_about_invalid_rules(self._backend, self._logger, name)
        return Model(self._backend, self._logger, name, version_id)

    def business_rules(self, name: str) -> BusinessRules:
        """Return the interface to the business rules of the model `name`."""
        return BusinessRules(self._backend, name)

    def model_names(self) -> list[str]:
        return records.list_model_names(self._backend)

    def models(self) -> Result:
        """Return each model with its live version, or its newest version if none is live."""
        if not migrations.is_installed(self._backend):
            return Result(["model"])
        return self.sql(self._backend.dialect.render("registry/list_models"))

    def promote(self, name: str, version: int, *, replace: bool = False) -> Model:
        """Make `version` live, regardless of its gate result, and unpin the model."""
        versions.promote_version(self._backend, name, version, replace)
        return self._load_changed_model(name)

    def rollback(self, name: str, *, replace: bool = False) -> Model:
        """Restore the previous live version, and pin the model."""
        versions.roll_back_model(self._backend, name, replace)
        return self._load_changed_model(name)

    def pin(self, name: str) -> None:
        """Prevent retraining from changing the live version."""
        versions.set_pinned(self._backend, name, True)

    def unpin(self, name: str) -> None:
        versions.set_pinned(self._backend, name, False)

    def configure(self, name: str, **settings: Any) -> None:
        """Set min_score, keep, time_limit, memory, workers or scheduled. None removes a limit."""
        versions.update_settings(self._backend, name, settings)

    def prune(self, name: str, *, keep: int | None = None) -> list[int]:
        """Delete old model versions, and return the deleted version numbers."""
        return versions.prune_versions(self._backend, name, keep)

    def drop(self, name: str) -> None:
        """Delete a model, with all its versions, business rules and stored code."""
        versions.drop_model(self._backend, name)

    def copy(self, name: str, to: Any, *, replace: bool = False, swap: bool = False) -> int:
        """Copy the live version and rules to the database `to`. Return the new version number."""
        records.find_record(self._backend, name).get_live_version()
        reject_same_file(self._backend, to)
        with nullcontext(to) if isinstance(to, Database) else connect(to, swap=swap) as other:
            run_id = copy_model(self._backend, other._backend, name, replace, self._logger)
            scheduling.update_jobs(other._backend)  # Each model has its own pg_cron job.
            return other._load_changed_model(name, run_id).version

    def grant(self, role: str, model: str | Sequence[str], *, inspect: bool = False) -> None:
        """Grant `role` access to the functions of `model`, and with `inspect`, to its view rows."""
        access.grant_models(self._backend, role, parse_strings("model", model), inspect)

    def revoke(self, role: str, model: str | Sequence[str] | None = None) -> list[str]:
        """Revoke the grant of `model`, by default of all models. Return the revoked models."""
        return access.revoke_models(self._backend, role, parse_strings("model", model))

    def emit(self, name: str) -> str:
        """Return the SQL of a model's stored functions and training."""
        return self._trainer.render_model_sql(name)

    def migrate(self) -> bool:
        """Install or upgrade the sqlml schema, and return whether the schema changed."""
        return upgrading.migrate_schema(self._backend, self._logger)

    def migration_sql(self) -> str:
        """Return the SQL that `migrate` would run."""
        return upgrading.render_script(self._backend, self._logger)

    def uninstall(self) -> bool:
        """Drop all models, the schema and the pg_cron job. Return whether anything was dropped."""
        removed = uninstall_schema(self._backend)
        return self.unschedule() or removed

    def sql(self, query: str) -> Result:
        """Execute one or more SQL statements, and return the rows of the last statement."""
        return self._backend.execute(require_text("A query", query))

    def sql_batches(self, query: str) -> Generator[Result, None, None]:
        """Yield the rows of `query` in batches. Other statements fail during the iteration."""
        return self._backend.stream(require_text("A query", query))


def _get_reference(value: Model | T) -> str | T:
    """Return NAME:VERSION for a Model, and any other `value` unchanged."""
    return f"{value.name}:{value.version}" if isinstance(value, Model) else value
