"""Builds the summary tables that `sqlml show` prints for a model version."""

from dataclasses import asdict
from typing import Any

from sqlml.core.results import Result
from sqlml.engines.backend import Backend
from sqlml.monitoring.evaluate import load_holdout_evaluation
from sqlml.plans.plan import Plan
from sqlml.plans.template_context import TemplateContext
from sqlml.registry import records
from sqlml.registry.definitions import Definition


def fetch_version_metadata(backend: Backend, version_id: int) -> dict[str, Any]:
    select = backend.dialect.render("monitoring/select_metadata", version_id=version_id)
    return backend.execute(select).to_dicts()[0]


def summarize_version(
    backend: Backend, definition: Definition, version: records.Version
) -> dict[str, Result]:
    """Return a mapping from section headings to the summary tables of `version`."""
    model, plan = definition.model, Plan(backend.dialect, definition.model)
    templates = TemplateContext(plan, "monitoring", model=model, version=version.number)

    def fetch_table(statement: str) -> Result:
        return backend.execute(templates.render_query(statement).sql)

    metadata = fetch_version_metadata(backend, version.id)
    metadata["function"] = definition.describe_main_function()
    settings = records.read_settings(backend, model)
    evaluation = load_holdout_evaluation(backend, version.id)
    optional_tables = {
        "baseline": evaluation.baseline,
        "decision": fetch_table("select_decision"),
        "business_rules": fetch_table("select_live_rules"),
    }
    estimator_queries = definition.task.estimator.select_summary(plan, model, version.number)
    return {
        "model": Result(["property", "value"], list(metadata.items())),
        "options": Result(["option", "value"], list(asdict(definition.algorithm).items())),
        "settings": Result(["setting", "value"], list(asdict(settings).items())),
        "holdout": evaluation.get_tables()["metrics"],
        **{heading: table for heading, table in optional_tables.items() if table},
        **{heading: backend.execute(query.sql) for heading, query in estimator_queries.items()},
        "versions": fetch_table("list_versions"),
    }
