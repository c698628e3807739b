"""Copies a model's live version to another database, of either engine."""

import os
import re
from contextlib import suppress
from dataclasses import replace

from sqlml.core.errors import Error, UsageError
from sqlml.core.paths import expand_user_path
from sqlml.core.progress import ProgressLogger
from sqlml.data.sources import Source, mask_query, open_source
from sqlml.engines.backend import Backend
from sqlml.lifecycle.upgrading import prepare_schema
from sqlml.plans import runner
from sqlml.plans.plan import TrainingPlan
from sqlml.registry import pruning, records, transactions, transfer
from sqlml.registry.definitions import Definition
from sqlml.serving import stored_functions
from sqlml.serving.business_rules import store as stored_rules
from sqlml.training import procedures, runs
from sqlml.training.run_plan import Training

_QUALIFIED_NAME = re.compile(r'("(?:[^"]|"")+"\.)+"(?:[^"]|"")+"')
_DEFAULT_SCHEMAS = {"duckdb": '"main".', "postgresql": '"public".'}


def reject_same_file(origin: Backend, to: object) -> None:
    """Raise UsageError if `to` is the database file of `origin`, which is already open."""
    if not isinstance(to, str | os.PathLike):
        return
    is_same = False
    with suppress(Error, OSError, ValueError):  # `origin` or `to` may not be a file path.
        path = expand_user_path(os.fspath(to).removeprefix("duckdb:///"))
        is_same = path.samefile(origin.get_address())
    if is_same:
        raise UsageError(f"The model is already in {origin.description}. Copy it to another file.")


def copy_model(
    origin: Backend, target: Backend, model: str, replace_functions: bool, logger: ProgressLogger
) -> int:
    """Copy the live version and rules to `target`, promote the copy, and return its version id."""
    with origin.transaction():
        record = records.find_record(origin, model)
        version, settings = record.get_live_version(), records.read_settings(origin, model)
        rules = stored_rules.load_live_rules(origin, model)
        tables = transfer.read_version(origin, version.id)
    # Row fingerprints are engine-specific, and a watermark is valid only for the origin's table.
    tables.pop("_watermarks", None)
    tables.pop("_row_fingerprints", None)
    [metadata] = tables.pop("_versions").to_dicts()
    original = record.get_definition(version)
    original = replace(
        original,
        signature=transfer.translate_signature(target, original.signature, tables.values()),
        source=mask_query(original.source),  # A query's text may contain credentials.
        validate_on=original.validate_on and mask_query(original.validate_on),
    )
    prepare_schema(target)
    with runs.open_run(target, model) as (run_id, existing):
        definition, training = _rebind_definition(origin, target, existing, original, logger)
        dialect, number = target.dialect, existing.get_definition_number(definition)
        rules = rules and stored_rules.store_rules(target, model, rules.rules)
        serve = stored_functions.switch_version(
            target, existing, definition, run_id, replace_functions, rules
        )
        insert = records.render_definition_insert(target, existing, definition)
        transactions.execute_statements(target, insert)
        settings = replace(settings, scheduled=True)
        if existing.versions:
            settings = records.read_settings(target, model)
        if training is None:  # The source is unavailable in `target`, so disable scheduling.
            settings = replace(settings, scheduled=False)
        target.execute(records.render_settings_update(dialect, model, settings))
        for table, rows in tables.items():
            transfer.insert_rows(target, table, rows, run_id)
        plan = TrainingPlan(dialect, model, number, str(run_id))
        plan.store_version(
            plan.render_query("versions/describe_copied_version", run=plan.run, metadata=metadata)
        )
        plan.execute(plan.render_query("versions/promote_version", model=model, version_id=run_id))
        plan.run_statements("Serve the version", serve)
        code = procedures.render_procedures(dialect, definition, number, training)
        plan.run_statements("Install the code", code)
        message = dialect.literal(f"Copied from version {version.number} in {origin.description}.")
        plan.finish_run("'succeeded'", message)
        pruning.plan_deletion(plan, model, pruning.render_expired_versions(plan, model))
        runner.run_steps(target, plan.steps, logger, f"Copying {model}")
    return run_id


def _rebind_definition(
    origin: Backend,
    target: Backend,
    existing: records.ModelRecord,
    original: Definition,
    logger: ProgressLogger,
) -> tuple[Definition, Training | None]:
    """Return (definition, training) for `target`. `training` is None without local sources."""
    if original.cluster:
        logger.warn(f"The model trains on Spark, and is not scheduled in {target.description}.")
        return original, None
    definition = replace(original, search_path=target.get_search_path())
    missing_option, validation = "source", None
    try:
        source = _open_matching_table(origin, target, original.source, logger)
        original.algorithm.bind_source(source)
        missing_option = "validate_on"
        if original.validate_on:
            validation = _open_matching_table(origin, target, original.validate_on, logger)
    except Error:
        logger.warn(
            f"Its {missing_option} is not a table in {target.description}, "
            "so it will not be retrained there."
        )
        return definition, None
    validate_on = validation.qualified_name if validation else None
    definition = replace(definition, source=source.qualified_name, validate_on=validate_on)
    number = existing.get_definition_number(definition)
    return definition, Training(target.dialect, definition, number, source, validation)


def _open_matching_table(
    origin: Backend, target: Backend, qualified_name: str, logger: ProgressLogger
) -> Source:
    """Open the target's table of the same schema and name. Reject a query, which is untrusted.

    DuckDB's schema main corresponds to PostgreSQL's schema public.
    """
    if not _QUALIFIED_NAME.fullmatch(qualified_name):
        raise Error("The source is a query, not a qualified table name.")
    origin_schema, target_schema = (_DEFAULT_SCHEMAS[db.dialect.engine] for db in (origin, target))
    if qualified_name.startswith(origin_schema):
        qualified_name = target_schema + qualified_name.removeprefix(origin_schema)
    source = open_source(target, qualified_name, logger)
    # DuckDB can also resolve a two-part name as DATABASE.TABLE.
    if source.qualified_name.casefold() != qualified_name.casefold():
        raise Error(f"The table {qualified_name} resolves to {source.qualified_name}.")
    return source
