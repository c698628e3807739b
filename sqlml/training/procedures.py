"""Renders the procedures with which PostgreSQL trains, serves and scores without Python."""

from collections.abc import Mapping, Sequence

from sqlml.engines.backend import Backend
from sqlml.engines.dialect import Dialect
from sqlml.plans import emitter
from sqlml.plans.plan import Plan
from sqlml.plans.steps import Execute, Step
from sqlml.registry.definitions import Definition
from sqlml.serving import batch, stored_functions
from sqlml.serving.health_checks import plan_health_checks
from sqlml.training.request import RunRequest
from sqlml.training.run_plan import Training, plan_release

_TRAIN_PARAMETERS = {
    "_sqlml_run_id": "BIGINT",
    "_sqlml_incremental": "BOOLEAN",
    "_sqlml_promote": "BOOLEAN",
    "_sqlml_min_score": "DOUBLE PRECISION",
}
_SERVE_PARAMETERS = {"_sqlml_version_id": "BIGINT"}
_SCORE_PARAMETERS = _SERVE_PARAMETERS | dict.fromkeys(
    ["_sqlml_source", "_sqlml_kept", "_sqlml_table"], "TEXT"
)


def render_procedures(
    dialect: Dialect, definition: Definition, number: int, training: Training | None
) -> list[str]:
    """Return the statements that store the procedures, for sqlml._call_procedure to run."""
    if not dialect.has_procedures:
        return []

    def render_procedure(
        job: str, parameters: dict[str, str], steps: Sequence[Step], settings: Mapping[str, str]
    ) -> str:
        return dialect.render_engine_template(
            "store_procedure",
            model=definition.model,
            definition_number=number,
            job=job,
            parameters=", ".join(map(" ".join, parameters.items())),
            settings=settings,
            body=emitter.render_plpgsql(dialect, steps),
        )

    scoring = Plan(dialect, f"{definition.model}$")
    batch.plan_procedure_batch(scoring, definition, *_SCORE_PARAMETERS)
    serve = Execute(
        "Serve the version",
        stored_functions.refresh_inline_expression(dialect, definition, *_SERVE_PARAMETERS),
    )
    checks = plan_health_checks(dialect, definition, next(iter(_SERVE_PARAMETERS)))
    statements = [
        render_procedure(
            "serve", _SERVE_PARAMETERS, [serve, *checks], dialect.get_job_settings(None)
        ),
        render_procedure("score", _SCORE_PARAMETERS, scoring.steps, dialect.get_job_settings(None)),
    ]
    if training and not definition.cluster:
        run_id, incremental, promote, min_score = _TRAIN_PARAMETERS
        request = RunRequest(run_id, promote, incremental, min_score)
        switch = stored_functions.refresh_inline_expression(dialect, definition, run_id)
        steps = training.plan_run(request) + plan_release(
            dialect, definition.model, request, switch
        )
        # Set only search_path, because sqlml._train has already applied the other settings.
        settings = {"search_path": str(definition.search_path)}
        statements.append(render_procedure("train", _TRAIN_PARAMETERS, steps, settings))
    return statements


def is_owner_session(backend: Backend) -> bool:
    """Return whether current_user and session_user own the models. Always true without roles."""
    if not backend.dialect.has_roles:
        return True
    return bool(backend.fetch_scalar(backend.dialect.render_engine_template("is_owner_session")))
