"""Tests that a DuckDB macro resolves tables in its own attached database, not the current one."""

# ruff: noqa: F811

import shutil

import duckdb
import pytest

import sqlml
from tests.helpers import load_columns, train_regression
from tests.served_models import ALGORITHMS, duckdb_models, fetch_rows, list_calls, train_models  # noqa: F401


def connect_and_attach_database(current, attached, alias="other"):
    connection = duckdb.connect(current)
    connection.execute(f"ATTACH '{attached}' AS {alias} (READ_ONLY)")
    return connection


def train_price_model(path, slope):
    with sqlml.connect(path) as db:
        load_columns(db, x=[1.0, 2, 3], y=[slope * x for x in (1.0, 2, 3)])
        train_regression(db, name="price")


def test_functions_and_views_read_attached_file(duckdb_models, installed, tmp_path):
    renamed = shutil.copy(duckdb_models.path, tmp_path / "renamed.duckdb")
    current = shutil.copy(installed, tmp_path / "current.duckdb")
    with duckdb.connect(duckdb_models.path, read_only=True) as original:
        views = original.sql("SELECT view_name FROM duckdb_views() WHERE schema_name = 'sqlml'")
        view_rows = {
            view: fetch_rows(original, f"FROM sqlml.{view}") for (view,) in views.fetchall()
        }
    with connect_and_attach_database(":memory:", renamed) as connection:
        connection.execute("CREATE VIEW t AS FROM other.t")
        for call, expected in duckdb_models.answers.items():
            assert call.fetch_results(connection, "other.sqlml") == expected, call
    with connect_and_attach_database(current, renamed) as connection:
        for view, expected in view_rows.items():
            rows = fetch_rows(connection, f"FROM other.sqlml.{view}")
            assert repr(rows) == repr(expected), view


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n == "bayes_text" else pytest.mark.slow) for n in ALGORITHMS],
)
def test_model_of_same_name_in_current_file_is_ignored(duckdb_models, installed, tmp_path, name):
    current = shutil.copy(installed, tmp_path / "current.duckdb")
    with sqlml.connect(current) as db:
        train_models(db, [name], seed=1)
        calls = list_calls(db, name)
    with connect_and_attach_database(current, duckdb_models.path) as connection:
        connection.execute("DROP TABLE t; CREATE VIEW t AS FROM other.t")
        expected = [duckdb_models.answers[call] for call in calls]
        assert [call.fetch_results(connection, "other.sqlml") for call in calls] == expected
        assert [call.fetch_results(connection) for call in calls] != expected


def test_attached_database_copies_return_independent_predictions(installed, tmp_path):
    first, second = shutil.copy(installed, "first.duckdb"), "second.duckdb"
    train_price_model(first, slope=1)
    with sqlml.connect(first) as db:
        db.business_rules("price").set([], otherwise="first")
    shutil.copy(first, second)
    alias = '''"it's, ""a"".@copy"'''

    def select_predictions():
        with connect_and_attach_database(first, second, alias) as connection:
            connection.execute("BEGIN")
            return [
                connection.execute(
                    f"SELECT round({schema}.price_predict(?)), round(score.prediction), "
                    "round(decision.prediction), outcome "
                    f"FROM {schema}.price_score(1) AS score, {schema}.price_decide(1) AS decision",
                    [1],
                ).fetchone()
                for schema in ("sqlml", f"{alias}.sqlml")
            ]

    assert select_predictions() == [(1, 1, 1, "first")] * 2
    with sqlml.connect(second) as db:
        db.business_rules("price").set([], otherwise="second")
    assert select_predictions() == [(1, 1, 1, "first"), (1, 1, 1, "second")]
    train_price_model(first, slope=2)
    train_price_model(second, slope=3)
    assert select_predictions() == [(2, 2, 2, "first"), (3, 3, 3, "second")]


def test_search_path_does_not_resolve_to_model_in_other_database(installed):
    for name, slope in {"first": 1, "second": 2}.items():
        train_price_model(shutil.copy(installed, f"{name}.duckdb"), slope)
    with connect_and_attach_database("first.duckdb", "second.duckdb") as connection:
        connection.execute(
            "CREATE VIEW prices AS SELECT prediction FROM other.sqlml.price_score(1)"
        )
        assert connection.sql("FROM prices").fetchall()[0][0] == pytest.approx(2)
        connection.execute("USE other")
        assert connection.sql("FROM first.sqlml.price_score(1)").fetchall()[0][0] == pytest.approx(
            1
        )
        connection.execute("SET search_path = 'first.sqlml,other.sqlml'")
        assert connection.sql("FROM first.sqlml.price_score(1)").fetchall()[0][0] == pytest.approx(
            1
        )
        with pytest.raises(duckdb.CatalogException):
            connection.sql("FROM other.sqlml.price_score(1)").fetchall()


@pytest.mark.parametrize("column", ["user", "current_schema", "current_date", "localtime"])
def test_column_with_builtin_function_name_resolves_or_raises_error(new_duckdb, column):
    db = new_duckdb()
    load_columns(db, **{column: list("abab")}, y=[1.0, 5, 1, 5])
    train_regression(db)
    db.business_rules("m").set([], otherwise="all")
    expected = [(1,), (5,), (1,), (5,)]
    assert db.sql(f'SELECT round(sqlml.m_predict("{column}")) FROM t').rows == expected
    for function in ("score", "decide"):
        select = f"SELECT round(prediction) FROM t, sqlml.m_{function}({{}}) ORDER BY t.rowid"
        assert db.sql(select.format(f't."{column}"')).rows == expected
        for bare in (f'"{column}"', f'lower("{column}"::TEXT)'):
            with pytest.raises(sqlml.Error, match=f'Ambiguous reference to column name "{column}"'):
                db.sql(select.format(bare))


def test_table_function_accepts_current_date_argument(new_duckdb):
    db = new_duckdb()
    db.sql("CREATE TABLE t AS SELECT current_date + n::INTEGER AS day, n AS y FROM range(5) r (n)")
    train_regression(db)
    assert db.sql("SELECT round(prediction) FROM sqlml.m_score(current_date + 9)").rows == [(9,)]


@pytest.mark.parametrize("algorithm", [sqlml.NaiveBayes, sqlml.DecisionTree])
def test_macro_rewriting_preserves_names_and_levels(new_duckdb, algorithm):
    db = new_duckdb()
    name, levels = "<x> ORDER BY '\"--", ["sqlml._terms", "_sqlml_input_1 ORDER BY a) --'"]
    load_columns(db, **{name: levels * 10}, label=levels * 10)
    model = db.train("m", algorithm(target="label", holdout=0), "t")
    assert [model.predict(level) for level in levels] == levels
    assert [model.score(**{name: level})[0][0] for level in levels] == levels
