"""Schedules retraining with pg_cron, or renders a crontab entry for it."""

import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from sqlml.core.errors import Error, UsageError
from sqlml.core.options import require_text
from sqlml.engines.backend import Backend
from sqlml.lifecycle.upgrading import prepare_schema
from sqlml.registry import records
from sqlml.schema import migrations

DEFAULT_TIME = "0 3 * * *"

_INCREMENTAL_ARGUMENT = "incremental => true"
_CRON_FIELD_RANGES = range(60), range(24), range(1, 32), range(1, 13), range(8)
_HAS_CRON_USAGE = (
    "SELECT has_schema_privilege('cron', 'USAGE') FROM pg_catalog.pg_extension "
    "WHERE extname = 'pg_cron'"
)
_CAN_SCHEDULE_REMOTELY = (
    "SELECT has_function_privilege('cron.schedule_in_database'::regproc, 'EXECUTE')"
)


@dataclass(frozen=True)
class Schedule:
    is_registered: bool  # Whether the job is registered with pg_cron.
    line: str  # The cron expression and the command, with one line for each pg_cron job.


def list_scheduled_models(backend: Backend) -> list[str]:
    """Return the names of the scheduled models, least recently trained first."""
    if not migrations.is_installed(backend):
        return []
    rows = backend.execute(backend.dialect.render("registry/list_scheduled_models"))
    return [model for (model,) in rows]


def schedule_retraining(backend: Backend, at: str, incremental: bool) -> Schedule:
    """Register pg_cron jobs if the role has access, or else return a crontab line."""
    at = _parse_cron_time(at)
    with _open_pg_cron(backend) as cron:
        if cron is None:
            return Schedule(False, _render_crontab_line(backend, at, incremental))
        prepare_schema(backend)
        commands = _register_jobs(backend, cron, at, incremental)
        return Schedule(True, "\n".join(f"{at} {command}" for command in commands))


def update_jobs(backend: Backend) -> None:
    """Register a pg_cron job for each new model, if this role has registered a schedule."""
    # Ignore errors: the model is committed, and the main job retrains models that have no job.
    with suppress(Error), _open_pg_cron(backend) as cron:
        if cron is None:
            return
        name = backend.dialect.literal(_get_job_names(backend)[0])
        for at, command in cron.execute(
            "SELECT schedule, command FROM cron.job "
            f"WHERE jobname = {name} AND username = current_user AND active"
        ):
            _register_jobs(backend, cron, at, incremental=_INCREMENTAL_ARGUMENT in command)


def unschedule_retraining(backend: Backend) -> bool:
    """Delete this database's pg_cron jobs, and return whether there were any."""
    with _open_pg_cron(backend) as cron:
        return bool(cron and _delete_jobs(backend, cron, "true"))


def _register_jobs(backend: Backend, cron: Backend, at: str, incremental: bool) -> list[str]:
    """Register a job for each model, because statement_timeout covers a whole CALL.

    The main job retrains the models that another role adds. Return the jobs' commands.
    """
    literal, models = backend.dialect.literal, records.list_model_names(backend)
    main_name, prefix = _get_job_names(backend)
    arguments = {f"{prefix}{model}": f"'{model}'" for model in models}
    arguments[main_name] = f"excluded => '{{{','.join(models)}}}'"
    suffix = f", {_INCREMENTAL_ARGUMENT}" if incremental else ""
    commands = {
        name: f"CALL sqlml.retrain_scheduled({each}{suffix})" for name, each in arguments.items()
    }
    database = literal(backend.fetch_scalar("SELECT current_database()"))
    with cron.transaction(snapshot=False):
        names = ", ".join(map(literal, commands))
        _delete_jobs(backend, cron, f"username = current_user AND jobname NOT IN ({names})")
        for name, command in commands.items():
            job = f"{literal(name)}, {literal(at)}, {literal(command)}"
            if cron is backend:
                cron.execute(f"SELECT cron.schedule({job})")
            else:
                cron.execute(f"SELECT cron.schedule_in_database({job}, {database})")
    return list(commands.values())


def _delete_jobs(backend: Backend, cron: Backend, condition: str) -> int:
    """Delete this database's jobs that satisfy the SQL `condition`, and return their count."""
    name, prefix = map(backend.dialect.literal, _get_job_names(backend))
    condition = f"(jobname = {name} OR starts_with(jobname, {prefix})) AND {condition}"
    return len(cron.execute(f"SELECT cron.unschedule(jobid) FROM cron.job WHERE {condition}"))


@contextmanager
def _open_pg_cron(backend: Backend) -> Iterator[Backend | None]:
    """Yield a connection to the server's pg_cron database, or None if this role lacks access."""
    if not backend.dialect.has_procedures:
        yield None
    elif backend.fetch_scalar(_HAS_CRON_USAGE):
        yield backend
    elif other := _connect_to_cron_database(backend):
        with closing(other):
            has_access = all(map(other.fetch_scalar, (_HAS_CRON_USAGE, _CAN_SCHEDULE_REMOTELY)))
            yield other if has_access else None
    else:
        yield None


def _connect_to_cron_database(backend: Backend) -> Backend | None:
    with suppress(Error):  # Reading cron.database_name requires pg_read_all_settings.
        if name := backend.fetch_scalar("SELECT current_setting('cron.database_name', true)"):
            return backend.connect_to_database(name)
    return None


def _get_job_names(backend: Backend) -> tuple[str, str]:
    """Return the main job's name, and the name prefix of the per-model jobs (63-byte limit)."""
    [(main_name, database_hash)] = backend.execute(
        "SELECT left('sqlml ' || current_database(), 63), left(md5(current_database()), 12)"
    )
    return main_name, f"sqlml:{database_hash}:"


def _parse_cron_time(at: str) -> str:
    """Return the cron expression for `at`, which is HH:MM or already a cron expression."""
    if clock := re.fullmatch("([01]?[0-9]|2[0-3]):([0-5][0-9])", require_text("The time", at)):
        return f"{int(clock[2])} {int(clock[1])} * * *"
    if not re.fullmatch(r"[0-9*,/-]+( +[0-9*,/-]+){2}( +[0-9A-Za-z*,/-]+){2}", at) or any(
        int(number) not in allowed
        for field, allowed in zip(at.split(), _CRON_FIELD_RANGES, strict=True)
        for number in re.findall("(?<![/0-9])[0-9]+", field)
    ):
        raise UsageError(f'The time must be like 03:00 or "{DEFAULT_TIME}", not {at!r}.')
    return at


def _render_crontab_line(backend: Backend, at: str, incremental: bool) -> str:
    command = [sys.executable, "-m", "sqlml", "--db", backend.get_address(), "retrain", "--all"]
    # cron treats an unescaped % as a line break.
    return f"{at} {shlex.join(command + ['--incremental'] * incremental)}".replace("%", "\\%")
