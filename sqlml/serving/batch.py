"""Batch prediction: one prediction for each row of a source."""

from collections.abc import Generator, Sequence

from sqlml.algorithms.task import number_rows
from sqlml.core.columns import Column
from sqlml.core.errors import Error
from sqlml.core.progress import ProgressLogger
from sqlml.core.results import Result
from sqlml.data.sources import Source
from sqlml.data.table_writer import write_table
from sqlml.engines.backend import Backend
from sqlml.engines.templates import mark_dynamic_sql
from sqlml.plans import runner
from sqlml.plans.plan import Plan, Query, ReadOnlyPlan
from sqlml.plans.snapshots import check_snapshot
from sqlml.registry.definitions import Definition
from sqlml.serving.version_guard import require_versions


class BatchPrediction:
    """Scores `source` with one version, and outputs the `keep` columns (default: all) first."""

    def __init__(
        self,
        backend: Backend,
        definition: Definition,
        version_id: int,
        source: Source,
        keep: Sequence[str] | None,
    ) -> None:
        self._backend = backend
        self._definition = definition.adapt_types(backend.dialect)
        self._version_id = version_id
        self._source = source
        self._inputs = [source.get_column(each.name) for each in definition.signature.arguments]
        self._kept_names = source.resolve_column_names(
            [column.name for column in source.columns] if keep is None else keep
        )
        for name in self._kept_names:
            if name.lower() in definition.task.batch_columns:
                raise Error(
                    f'There is already a column "{name}" in {source.description}. '
                    "Choose the columns to keep with --keep (keep=), or rename it in a SELECT."
                )

    def fetch_rows(self) -> Result:
        plan = ReadOnlyPlan(self._backend.dialect)
        with self._backend.read_transaction():
            self._require_version()
            rows = runner.select_rows(self._backend, plan, self._plan_query(plan))
            check_snapshot(self._backend)
            return rows

    def stream_rows(self) -> Generator[Result, None, None]:
        backend, source = self._backend, self._source
        with backend.read_transaction():
            self._require_version()
            for partition in backend.split_table(source.relation) if source.table else [None]:
                plan = ReadOnlyPlan(backend.dialect)
                select = plan.render_select(self._plan_query(plan, partition))
                yield from backend.stream(runner.resolve_dynamic_sql(backend, select))
            check_snapshot(backend)

    def write_rows(self, into: str, replace: bool, logger: ProgressLogger) -> int:
        """Write the predictions to the table `into`, and return its row count."""
        backend = self._backend
        backend.require_writable()
        with write_table(backend, into, replace) as table:
            self._require_version()
            if backend.prefers_scratch_tables():
                plan = Plan(backend.dialect, f"job_{backend.fetch_scalar('SELECT txid_current()')}")
                select = self._plan_query(plan).sql
            else:
                plan = ReadOnlyPlan(backend.dialect)
                select = plan.render_select(self._plan_query(plan))
            _plan_output_table(plan, table, select)
            runner.run_steps(backend, plan.steps, logger, f"Predicting {self._definition.model}")
            check_snapshot(backend)
            return int(backend.fetch_scalar(f"SELECT count(*) FROM {table}"))

    def _require_version(self) -> None:
        """Check, inside the batch's transaction, that no other session has deleted the version."""
        require_versions(
            self._backend.get_model_database(), self._definition.model, [self._version_id]
        )

    def _plan_query(self, plan: Plan, partition: str | None = None) -> Query:
        """Plan the predictions for the source, or for a `partition` of its rows."""
        names = dict.fromkeys([*(column.name for column in self._inputs), *self._kept_names])
        aliases = {name: f"column_{position}" for position, name in enumerate(names, 1)}
        quote = plan.dialect.quote
        select_list = ", ".join(f"{quote(name)} AS {alias}" for name, alias in aliases.items())
        return plan_predictions(
            plan,
            self._definition,
            plan.dialect.macros.render_version_id(self._version_id),
            rows=f"(SELECT {select_list} FROM {partition or self._source.relation} AS source)",
            inputs=[Column(aliases[column.name], column.type) for column in self._inputs],
            kept="".join(f"{aliases[name]} AS {quote(name)}, " for name in self._kept_names),
        )


def plan_procedure_batch(
    plan: Plan, definition: Definition, version_id: str, rows: str, kept: str, table: str
) -> None:
    """Plan batch prediction. `version_id`, `rows`, `kept` and `table` name procedure parameters.

    The relation in the parameter `rows` has the columns input_1, input_2 and so on.
    """
    rows, kept, table = (mark_dynamic_sql(f"SELECT {name}") for name in (rows, kept, table))
    # EXECUTE cannot read the procedure's parameters, so a table holds the version id.
    select_id = Query(f"-- Record the version id.\nSELECT {version_id} AS id")
    version_id = f"(SELECT id FROM {plan.materialize('version', select_id)})"
    query = plan_predictions(plan, definition, version_id, rows, definition.signature.inputs, kept)
    _plan_output_table(plan, table, query.sql)


def plan_predictions(
    plan: Plan,
    definition: Definition,
    version_id: str,
    rows: str,
    inputs: Sequence[Column],
    kept: str,
) -> Query:
    """Return the prediction query for `rows`. `kept` is a select list prefix ending in a comma."""
    task, context = definition.task, definition.create_context(plan, version_id)
    if single_scan := task.predict_in_single_scan(context, rows, inputs, kept):
        return single_scan
    numbered = number_rows(context, "rows", rows)
    return plan.render_query(
        "common/attach_predictions",
        numbered=numbered,
        kept=kept,
        outputs=task.batch_columns,
        predictions=task.plan_prediction(context, numbered, inputs),
    )


def _plan_output_table(plan: Plan, table: str, select: str) -> None:
    create = f"CREATE TABLE {table} AS\n{select}"
    plan.run_statements("Write the predictions", [*plan.dialect.ddl.before_long_write, create])
