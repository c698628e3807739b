"""Manages the Spark session of one job: its settings, statements and error translation."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from secrets import token_hex
from typing import Any, Self

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type

from sqlml.core.errors import DatabaseError, Error, UsageError
from sqlml.spark import CALLER_SESSION

# The URL parameters that are safe to store. Others become request headers, and may be secrets.
_PUBLIC_URL_PARAMETERS = ("use_ssl", "user_id", "user_agent", "x-databricks-cluster-id")
_MAX_MESSAGE_LENGTH = 2000

_SETTINGS = {
    "spark.sql.variable.substitute": "false",  # Spark would replace ${...} in a user's text.
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.codegen.maxFields": "400",
    # Constraint propagation doubles planning time for each column that is filtered and renamed.
    "spark.sql.constraintPropagation.enabled": "false",
}


class Cluster:
    """Wraps a Spark session. Each method raises DatabaseError if Spark rejects its statement."""

    def __init__(self, session: Any, owns_session: bool) -> None:
        self._session = session
        self._cleanup = cleanup = ExitStack()
        self._has_applied_settings = False
        # An owned session is closed with the job, which discards its views and settings.
        self.owns_session = owns_session
        self.address = _get_address(session)
        self.job_id = token_hex(6)
        if owns_session:
            cleanup.callback(_close_session, session)
        session.addTag(self.job_id)
        cleanup.callback(session.removeTag, self.job_id)

    @classmethod
    def open(cls, on: Any) -> Self:
        if isinstance(on, str) and on != CALLER_SESSION:
            return cls(_connect_session(on), owns_session=True)
        session = SparkSession.getActiveSession() if isinstance(on, str) else on
        if session is None:
            raise Error(
                "The model trains on a SparkSession. Give one with on=, or a URL with --on."
            )
        if type(session).__name__ != "SparkSession":
            raise UsageError(f"on takes an sc:// URL or a SparkSession, not {type(on).__name__}.")
        return cls(session, owns_session=False)

    def fetch_arrow(self, sql: str) -> pa.Table:
        with self._translate_errors():
            return self._run_statement(sql).toArrow()

    def execute(self, sql: str) -> None:
        with self._translate_errors():
            self._run_statement(sql)

    def get_schema(self, relation: str) -> pa.Schema:
        with self._translate_errors():
            fields = self._session.table(relation).schema.fields
            return pa.schema(
                [(field.name, _convert_spark_type(field.dataType)) for field in fields]
            )

    def query_catalog(self, sql: str) -> list[tuple[Any, ...]]:
        """Return the rows of a catalog statement, without changing the session's settings."""
        with self._translate_errors():
            return [tuple(row) for row in self._session.sql(sql).collect()]

    def use_schema(self, schema: str, previous_schema: str) -> None:
        """Make `schema` current until the job ends."""
        self.query_catalog(f"USE {schema}")
        self._cleanup.callback(self._session.sql, f"USE {previous_schema}")

    def list_views(self, schema: str) -> set[str]:
        try:
            return {name for _, name, *_ in self.query_catalog(f"SHOW VIEWS IN {schema}")}
        except DatabaseError:  # Some catalogs have no views, and reject the statement.
            return set()

    def create_view(self, name: str, content: str | pa.Table) -> None:
        """Create the temporary view `name` from `content`: an Arrow table or a SQL query."""
        session = self._session
        with self._translate_errors():
            if isinstance(content, str):
                frame = session.sql(content)
            else:
                frame = session.createDataFrame(content, from_arrow_schema(content.schema))
            frame.createOrReplaceTempView(name)

    def interrupt(self) -> None:
        with suppress(Error), self._translate_errors():
            self._session.interruptTag(self.job_id)

    def close(self) -> None:
        with suppress(Error), self._translate_errors():
            self._cleanup.close()

    def _run_statement(self, sql: str) -> Any:
        """Run `sql`. Apply _SETTINGS on the first call, after the sources have been opened."""
        if not self._has_applied_settings:
            self._has_applied_settings, conf = True, self._session.conf
            for name, value in _SETTINGS.items():
                if (previous := conf.get(name)) != value:
                    self._cleanup.callback(conf.set, name, previous)
                    conf.set(name, value)
        return self._session.sql(sql)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with _suppress_pyspark_logging():
                yield
        except PySparkException as error:
            raise DatabaseError(f"Spark: {_format_error(error)}") from None
        except KeyboardInterrupt:
            self.interrupt()
            raise


def _convert_spark_type(spark_type: Any) -> pa.DataType:
    """Convert `spark_type` to Arrow. An interval becomes binary, which is never a feature."""
    if "IntervalType(" in repr(spark_type):
        return pa.binary()
    return to_arrow_type(spark_type, timezone="UTC")


def _connect_session(url: str) -> Any:
    with _suppress_pyspark_logging():
        from pyspark.sql.connect.client.retries import DefaultPolicy
        from pyspark.sql.connect.session import SparkSession as ConnectSession

        try:
            session = ConnectSession(url)
        except (PySparkException, ValueError):
            raise UsageError("A Spark URL is written sc://host:15002/;name=value.") from None
        # Limit max_retries, because the default policy retries for ten minutes.
        session.client.set_retry_policies([DefaultPolicy(max_retries=2)])
        try:
            session.version  # noqa: B018
        except PySparkException as error:
            _close_session(session)
            raise Error(
                f"Cannot reach Spark at {_get_address(session)}: {_format_error(error)}"
            ) from None
    session.client.set_retry_policies([DefaultPolicy(max_retries=5)])
    return session


def _close_session(session: Any) -> None:
    """Release the session. `stop` would also end a local server that this process started."""
    with suppress(PySparkException):
        session.client.release_session()
    session.client.close()


def _get_address(session: Any) -> str:
    """Return the cluster address of `session` for later jobs, without secret parameters."""
    if not type(session).__module__.startswith("pyspark.sql.connect"):
        return CALLER_SESSION
    channel = session.client._builder
    parameters = [
        f";{name}={value}"
        for name in _PUBLIC_URL_PARAMETERS
        if (value := channel.getDefault(name, None))
    ]
    return f"sc://{channel.endpoint}{'/' * bool(parameters)}{''.join(parameters)}"


@contextmanager
def _suppress_pyspark_logging() -> Iterator[None]:
    """Suppress the Java stack trace that PySpark logs for each error, and its pandas warning."""
    logger = logging.getLogger("SQLQueryContextLogger")
    previous, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.disabled = previous


def _format_error(error: Exception) -> str:
    """Return Spark's message without the statement, the plan and the stack trace."""
    if details := re.search(r'details = "(.*?)"?$', str(error), re.MULTILINE):
        return details[1]
    return re.split(r" ?SQLSTATE|\n+(== SQL|JVM stack|\tat )", str(error).strip())[0][
        :_MAX_MESSAGE_LENGTH
    ]
