"""Reports each model's health check result, staleness and last run status."""

from sqlml.core.errors import Error
from sqlml.core.results import Result
from sqlml.engines.backend import Backend
from sqlml.lifecycle.versions import check_version_health
from sqlml.registry import records
from sqlml.registry.retraining_settings import parse_duration
from sqlml.schema import migrations


def get_status(backend: Backend, max_age: str | None) -> Result:
    """Return each model's health. A live version that is older than `max_age` is stale."""
    seconds = None if max_age is None else parse_duration("max_age", max_age).total_seconds()
    if not migrations.is_installed(backend):
        return Result(["model", "health"])
    query = backend.dialect.render("registry/list_model_health", max_age_seconds=seconds)
    models = backend.execute(query)
    rows = models.to_dicts()
    for row in rows:
        if failure := _find_failure(backend, row["model"]):
            row.update(health="broken", message=failure)
    return Result(models.columns, [tuple(row.values()) for row in rows])


def _find_failure(backend: Backend, model: str) -> str | None:
    """Return the health check's error message for the live version of `model`, or None."""
    record = records.read_record(backend, model)
    try:
        if record.live:
            check_version_health(backend, record, record.live)
    except Error as error:
        if records.read_record(backend, model).live != record.live:
            return _find_failure(backend, model)  # Retry, because the live version changed.
        return f"{error} Undo that change, or train the model again."
    return None
