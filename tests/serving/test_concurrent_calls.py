"""Tests that a call during a model update returns the old or new result, or raises sqlml.Error."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import pytest

import sqlml
from sqlml.algorithms.task import Task
from sqlml.registry import records, transactions
from sqlml.serving import stored_functions
from tests.helpers import fetch_scalar, load_columns, train_regression

TREE_OPTIONS = {"holdout": 0, "min_leaf": 1}


def create_training_table(db):
    """Create the table t. For the input 2, the target y is 20 and the target z is 200."""
    values = [1.0, 2, 3] * 4
    load_columns(db, a=values, b=values, y=[10 * x for x in values], z=[100 * x for x in values])


def test_concurrent_calls_return_old_or_new_prediction(pg, postgres_url, connect, new_duckdb):
    create_training_table(pg)
    train_regression(pg, features="a")
    pg.business_rules("m").set([], otherwise="all")
    origin = new_duckdb()
    create_training_table(origin)
    train_regression(origin, features="a", target="z")
    is_finished = Event()

    def call_until_finished(select):
        caller, predictions = connect(postgres_url), set()
        while not is_finished.is_set():
            predictions.add(round(fetch_scalar(caller, select)))
        return predictions

    selects = ["SELECT sqlml.m_predict(2)", "SELECT prediction FROM sqlml.m_score(2)"]
    with ThreadPoolExecutor() as pool:
        loops = [pool.submit(call_until_finished, select) for select in selects]
        try:
            train_regression(pg, features="b", target="z")
            pg.train(
                "m", sqlml.DecisionTree(target="y", features="b", **TREE_OPTIONS), "t", replace=True
            )
            train_regression(pg, features="a", target="z")
            train_regression(pg, features="a", missing="median")
            pg.sql("CALL sqlml.rollback('m')")
            pg.business_rules("m").set([], otherwise="other")
            pg.promote("m", 2, replace=True)
            origin.copy("m", pg, replace=True)
            pg.prune("m", keep=1)
        finally:
            is_finished.set()
        assert [loop.result() for loop in loops] == [{20, 200}] * 2


def test_old_snapshot_returns_old_prediction_after_algorithm_change(pg, postgres_url, connect):
    create_training_table(pg)
    train_regression(pg, features="a")
    reader = connect(postgres_url)
    reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
    select = "SELECT round(sqlml.m_predict(2)) FROM t LIMIT 1"
    assert fetch_scalar(reader, select) == 20
    pg.train("m", sqlml.DecisionTree(target="z", features="b", **TREE_OPTIONS), "t", replace=True)
    assert fetch_scalar(reader, select) == 20
    reader.sql("COMMIT")
    assert fetch_scalar(reader, select) == 200


def test_obsolete_function_returns_old_prediction_in_new_snapshot(pg):
    create_training_table(pg)
    train_regression(pg, features="a")
    oid = fetch_scalar(pg, "SELECT CAST(CAST('sqlml.m_score' AS regproc) AS oid)")
    pg.train("m", sqlml.DecisionTree(target="z", features="a", **TREE_OPTIONS), "t", replace=True)
    name = fetch_scalar(pg, f"SELECT CAST(CAST({oid} AS regproc) AS TEXT)")
    assert fetch_scalar(pg, f"SELECT round(prediction) FROM {name}(2)") == 20
    assert fetch_scalar(pg, "SELECT round(prediction) FROM sqlml.m_score(2)") == 200
    pg.drop("m")
    assert not pg.sql("SELECT proname FROM pg_proc WHERE proname ~ '^_?m[_$]'")


def test_old_snapshot_returns_old_prediction_after_constant_layout_change(
    pg, postgres_url, connect, monkeypatch
):
    create_training_table(pg)
    train_regression(pg, features="a")
    reader = connect(postgres_url)
    reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
    select = "SELECT round(sqlml.m_predict(a)) FROM t WHERE a = 2 LIMIT 1"
    assert fetch_scalar(reader, select) == 20
    numbers = fetch_scalar(pg, "SELECT numbers FROM sqlml._models")
    pg.promote("m", 1)
    assert fetch_scalar(pg, "SELECT numbers FROM sqlml._models") == numbers

    render = Task.render_inline_prediction
    zero = "CAST('0.0' AS DOUBLE PRECISION)"
    monkeypatch.setattr(Task, "render_inline_prediction", lambda *a: f"{zero} + {render(*a)}")
    record, backend = records.find_record(pg._backend, "m"), pg._backend
    definition = record.current_definition
    transactions.execute_statements(
        backend,
        stored_functions.create_functions(
            backend.dialect, definition, record.definitions, record.live.id
        ),
    )
    assert fetch_scalar(pg, "SELECT numbers FROM sqlml._models") == [*numbers, 0, *numbers]
    assert (fetch_scalar(reader, select), fetch_scalar(pg, select)) == (20, 20)


def test_named_arguments_follow_reordered_parameters(db):
    load_columns(db, a=[1.0, 2, 3, 4], b=[1.0, 0, 0, 1], y=[10.0, 20, 30, 40])
    model = train_regression(db, features=["a", "b"])
    train_regression(db, features=["b", "a"])
    assert model.predict(a=2, b=0) == pytest.approx(20)


OPERATIONS = {
    "predict_table": lambda model: model.predict_table("t").rows,
    "predict_into": lambda model: model.predict_table("t", "predictions"),
    "predict_batches": lambda model: [batch.rows for batch in model.predict_batches("t")],
    "predict": lambda model: model.predict(2),
    "evaluate": lambda model: model.evaluate("t").metrics,
    "drift": lambda model: model.drift("t")["features"].rows,
    "describe": lambda model: [table.rows for table in model.describe().values()],
    "facts": lambda model: model.facts(),
    "metrics": lambda model: model.metrics,
}


@pytest.fixture(scope="module")
def regression_file(installed, tmp_path_factory):
    path = shutil.copy(installed, tmp_path_factory.mktemp("regression") / "model.duckdb")
    with sqlml.connect(path) as db:
        create_training_table(db)
        train_regression(db, features="a")
    return path


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n == "predict_table" else pytest.mark.slow) for n in OPERATIONS],
)
def test_operation_during_concurrent_drop_returns_expected_result_or_raises(regression_file, name):
    def run_operation(drop_index):
        path = shutil.copy(regression_file, f"{drop_index}.duckdb")
        with sqlml.connect(path) as db, sqlml.connect(path) as other:
            model, execute, indexes = db.model("m"), db._backend.execute, count(1)

            def execute_after_drop(sql):
                if next(indexes) == drop_index:
                    other.drop("m")
                return execute(sql)

            db._backend.execute = execute_after_drop
            try:
                return OPERATIONS[name](model), next(indexes)
            except sqlml.Error as error:
                return error, None

    expected, statement_count = run_operation(0)
    errors = []
    for drop_index in range(1, statement_count):
        result, _ = run_operation(drop_index)
        if isinstance(result, sqlml.Error):
            errors.append(str(result))
        else:
            assert result == expected
    assert errors
    assert all("no model named" in error or "just dropped" in error for error in errors), errors
