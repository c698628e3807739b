"""The Python interface to a trained model.

Modules that a single prediction does not need are imported lazily, to reduce startup time.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, overload

from sqlml.api.arguments import render_arguments
from sqlml.core.errors import DatabaseError, Error, UsageError
from sqlml.core.options import parse_strings
from sqlml.core.progress import ProgressLogger
from sqlml.core.resources import render_install_command
from sqlml.core.results import Result, format_html_tables
from sqlml.core.signature import Signature
from sqlml.engines.backend import Backend
from sqlml.registry import records
from sqlml.serving.version_guard import VersionDeletedError, guard_versions

if TYPE_CHECKING:
    from sqlml.data.sources import SourceName
    from sqlml.monitoring.evaluation import Evaluation
    from sqlml.report.page import Report
    from sqlml.serving.batch import BatchPrediction


class Model:
    """A stored model. Each prediction uses the version that is live at the time of the call."""

    def __init__(
        self, backend: Backend, logger: ProgressLogger, name: str, version_id: int | None = None
    ) -> None:
        self._backend = backend
        self._logger = logger
        self._record = records.find_record(backend, name)
        self._version = next(
            (version for version in self._record.versions if version.id == version_id),
            self._record.get_version(),
        )
        self.name = name

    def __repr__(self) -> str:
        return f"<sqlml.Model {self.name}, version {self.version}: {self.call}>"

    def _repr_html_(self) -> str:
        tables = self.describe()
        del tables["options"], tables["settings"]
        return format_html_tables(tables)

    @property
    def version(self) -> int:
        """The version number that training created, or that was live when the model was loaded."""
        return self._version.number

    @property
    def is_live(self) -> bool:
        return self._resolve_version(None).is_live

    @property
    def held_back(self) -> str | None:
        """The reason why the gate rejected this version, or None."""
        return self.facts()["held_back"] or None

    @property
    def signature(self) -> Signature:
        """The arguments and return type of the live version's stored functions."""
        return self._record.current_definition.signature

    @property
    def functions(self) -> list[str]:
        """The suffixes of the model's stored functions, such as predict and explain."""
        return list(self._record.current_definition.signatures)

    def get_signature(self, suffix: str) -> Signature:
        """Return the signature of the function `suffix`, which is one of `functions`."""
        if signature := self._record.current_definition.signatures.get(suffix):
            return signature
        raise UsageError(f'"{self.name}" has no {suffix}. It has: {", ".join(self.functions)}.')

    @property
    def call(self) -> str:
        """The SQL signature of this version's main function."""
        return self._record.get_definition(self._version).describe_main_function()

    @property
    def metrics(self) -> dict[str, float]:
        """This version's holdout metrics, which are empty if training used no holdout set."""
        return self.holdout().metrics

    def holdout(self, version: int | None = None) -> Evaluation:
        """Return the holdout evaluation of `version`, which defaults to `self.version`."""
        from sqlml.monitoring.evaluate import load_holdout_evaluation

        selected = self._resolve_version(version)
        with self._guard_versions(selected):
            return load_holdout_evaluation(self._backend, selected.id)

    def predict(self, /, *values: Any, **named: Any) -> Any:
        """Return the prediction for one set of inputs."""
        return self._call_function("predict", values, named)[0][0]

    def score(self, /, *values: Any, **named: Any) -> Result:
        """Return one row with the prediction, its confidence and the model version."""
        return self._call_function("score", values, named)

    def rank(self, /, *values: Any, **named: Any) -> Result:
        """Return the labels, clusters or recommended items for the inputs, in rank order."""
        return self._call_function("rank", values, named)

    def explain(self, /, *values: Any, **named: Any) -> Result:
        """Return the contributions of the inputs to the prediction, in descending order."""
        return self._call_function("explain", values, named)

    def neighbors(self, /, *values: Any, **named: Any) -> Result:
        """Return the stored training rows that are the nearest neighbors of the inputs."""
        return self._call_function("neighbors", values, named)

    def similar(self, /, *values: Any, **named: Any) -> Result:
        """Return the items or rows that are most similar to the stored item or row in `values`."""
        return self._call_function("similar", values, named)

    def forecast(self, /, *values: Any, **named: Any) -> Result:
        """Return the forecast for future time steps, with prediction intervals."""
        return self._call_function("forecast", values, named)

    def forecast_series(self, /, *values: Any, **named: Any) -> Result:
        """Return the forecast for one series of a multi-series model."""
        return self._call_function("forecast_series", values, named)

    @overload
    def predict_table(
        self, source: SourceName, *, keep: Sequence[str] | None = None, on: Any = None
    ) -> Result: ...

    @overload
    def predict_table(
        self,
        source: SourceName,
        into: str,
        keep: Sequence[str] | None = None,
        replace: bool = False,
        *,
        on: Any = None,
    ) -> int: ...

    def predict_table(
        self,
        source: SourceName,
        into: str | None = None,
        keep: Sequence[str] | None = None,
        replace: bool = False,
        *,
        on: Any = None,
    ) -> Result | int:
        """Return a prediction for each row of `source`.

        With `into`, write the rows to that table and return their count.
        With `on`, an sc:// URL or a SparkSession, `source` and `into` are on that Spark cluster.
        With `on="duckdb"`, an embedded DuckDB scores a PostgreSQL source.
        """
        while True:
            # If a concurrent training pruned the version, retry with the new live version.
            with suppress(VersionDeletedError), self._open_batch(source, keep, on) as batch:
                if into is None:
                    return batch.fetch_rows()
                return batch.write_rows(into, replace, self._logger)

    def predict_batches(
        self, source: SourceName, *, keep: Sequence[str] | None = None, on: Any = None
    ) -> Generator[Result, None, None]:
        """Yield `predict_table` rows in batches. Other statements fail during the iteration."""
        with self._open_batch(source, keep, on) as batch:
            yield from batch.stream_rows()

    @contextmanager
    def _open_batch(
        self, source: SourceName, keep: Sequence[str] | None, on: Any
    ) -> Iterator[BatchPrediction]:
        from sqlml.training.executors import open_batch

        live = self._reload_record().get_live_version()
        definition = self._record.get_definition(live)
        kept = None if keep is None else parse_strings("keep", keep)
        with (
            _translate_input_errors(),
            open_batch(self._backend, on, definition, live.id, source, kept, self._logger) as batch,
        ):
            yield batch

    def evaluate(
        self,
        source: SourceName,
        version: int | None = None,
        *,
        positive: Any = None,
        on: Any = None,
    ) -> Evaluation:
        """Evaluate `version` (default: live) on the labeled `source`, without storing the result.

        The ROC and precision-recall curves use `positive`, by default the model's positive label.
        """
        from sqlml.monitoring.evaluate import evaluate_version, replace_positive_label
        from sqlml.training.executors import open_evaluation

        selected = self._reload_record().get_version(version)
        definition = self._record.get_definition(selected)
        with self._guard_versions(selected):
            if positive is not None:
                definition = replace_positive_label(
                    self._backend, definition, selected.id, positive
                )
            job = open_evaluation(self._backend, on, definition, selected.id, source, self._logger)
            with job as (backend, definition, rows):
                return evaluate_version(backend, self._logger, definition, selected.id, rows)

    def drift(self, source: SourceName) -> dict[str, Result]:
        """Return the drift of `source` as the tables `features`, `predictions` and `bins`."""
        from sqlml.data.sources import open_source
        from sqlml.monitoring.drift import measure_drift

        live = self._reload_record().get_live_version()
        opened_source = open_source(self._backend, source, self._logger)
        definition = self._record.get_definition(live)
        with self._guard_versions(live):
            return measure_drift(self._backend, definition, live.id, opened_source)

    def diff(self, old: int | None = None, new: int | None = None) -> dict[str, Result]:
        """Compare `old` and `new`, which default to the previous live and the newest version."""
        from sqlml.monitoring.diff import diff_versions

        record = self._reload_record()
        with self._guard_versions(*record.versions):
            return diff_versions(self._backend, record, old, new)

    def facts(self, version: int | None = None) -> dict[str, Any]:
        """Return the row of sqlml.versions for `version`, which defaults to `self.version`."""
        from sqlml.monitoring.summary import fetch_version_metadata

        selected = self._resolve_version(version)
        with self._guard_versions(selected):
            return fetch_version_metadata(self._backend, selected.id)

    def describe(self, version: int | None = None) -> dict[str, Result]:
        """Return a version's definition, metrics and main parameters, as tables by heading."""
        from sqlml.monitoring.summary import summarize_version

        selected = self._resolve_version(version)
        with self._guard_versions(selected):
            return summarize_version(self._backend, self._record.get_definition(selected), selected)

    def report(self, version: int | None = None) -> Report:
        """Return a version's HTML report with charts. Requires the `report` extra."""
        if find_spec("matplotlib") is None:
            raise Error(f"A report needs Matplotlib: {render_install_command('report')}")
        from sqlml.report.figures import build_figures
        from sqlml.report.page import build_report

        selected = self._resolve_version(version)
        definition = self._record.get_definition(selected)
        with self._guard_versions(selected):
            figures = build_figures(self._backend, self._logger, definition, selected)
            return build_report(self.describe(selected.number), figures)

    def _guard_versions(self, *versions: records.Version) -> AbstractContextManager[None]:
        return guard_versions(self._backend, self.name, [version.id for version in versions])

    def _resolve_version(self, version: int | None) -> records.Version:
        """Return the current record of `version`, by default of this object's version."""
        return self._reload_record().get_version(self.version if version is None else version)

    def _reload_record(self) -> records.ModelRecord:
        self._record = records.find_record(self._backend, self.name)
        return self._record

    def _call_function(self, suffix: str, values: Sequence[Any], named: dict[str, Any]) -> Result:
        signature = self.get_signature(suffix)
        arguments = render_arguments(self._backend.dialect, self.name, signature, values, named)
        function = f"sqlml.{self.name}_{suffix}{'_json' * signature.is_wide}"
        select = "SELECT" if suffix == "predict" else "SELECT * FROM"
        try:
            with _translate_input_errors():
                return self._backend.execute(f"{select} {function}({arguments})")
        except DatabaseError:
            # Raise a more specific error if the model was dropped or has no live version.
            self._reload_record().get_live_version()
            raise


@contextmanager
def _translate_input_errors() -> Iterator[None]:
    """Convert an input validation error raised by sqlml's SQL to UsageError."""
    try:
        yield
    except DatabaseError as error:
        if error.is_about_input:
            raise UsageError(str(error)) from None
        raise
