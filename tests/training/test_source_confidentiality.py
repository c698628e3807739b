"""Tests that only the owner can read a source query, and routine bodies omit training data."""

import pytest

import sqlml
from tests.helpers import build_bayes, fetch_scalar, load_columns

SECRET = "hunter2"
QUERY = f"SELECT * FROM t WHERE '{SECRET}' <> ''"
REGRESSION = sqlml.LinearRegression(target="y", holdout=0)
ROUTINE_TEXTS = (
    "SELECT proname, concat(prosrc, pg_get_function_sqlbody(oid), proconfig) FROM pg_proc "
    "WHERE pronamespace = 'sqlml'::regnamespace"
)


def create_training_table(db):
    load_columns(db, x=[1, 2, 3, 5], y=[2.0, 4, 7, 9])


def test_role_with_inspect_cannot_read_source_query(pg, app):
    create_training_table(pg)
    pg.train("m", REGRESSION, "t")
    pg.train("m", REGRESSION, QUERY, validate_on=QUERY)
    pg.sql("CALL sqlml.retrain('m')")
    with pytest.raises(sqlml.Error, match=SECRET):
        pg.train("m", REGRESSION, f"SELECT * FROM t '{SECRET}'")
    pg.grant(app.role, "m", inspect=True)

    readable = app.sql(
        "SELECT oid::regclass::text FROM pg_class WHERE has_table_privilege(oid, 'SELECT') AND ("
        "relnamespace = 'sqlml'::regnamespace AND relkind IN ('r', 'v') OR relname IN "
        "('pg_proc', 'pg_rewrite', 'pg_description', 'pg_stats', 'pg_stat_activity'))"
    )
    assert ("sqlml.versions",) in readable.rows
    for (relation,) in readable:
        assert SECRET not in str(app.sql(f"SELECT r::text FROM {relation} AS r").rows), relation
    sources = "SELECT source, validate_on FROM sqlml.versions ORDER BY version LIMIT 2"
    assert app.sql(sources).rows == [('"public"."t"', None), ("a query", "a query")]
    assert pg.sql(sources).rows == [('"public"."t"', None), (QUERY, QUERY)]
    assert SECRET in fetch_scalar(pg, "SELECT message FROM sqlml.status")


def test_report_and_copy_omit_source_query(db, new_duckdb):
    create_training_table(db)
    page = db.train("m", REGRESSION, QUERY, validate_on=QUERY).report().html
    assert "Residuals" in page
    assert SECRET not in page
    target = new_duckdb()
    create_training_table(target)
    db.copy("m", target)
    assert SECRET not in str(target.sql("SELECT * FROM sqlml._definitions, sqlml._runs").rows)
    assert target.model("m").predict(4) == pytest.approx(db.model("m").predict(4))
    with pytest.raises(sqlml.Error, match="was not copied"):
        target.retrain("m")


def test_emit_omits_source_for_another_role(pg, superuser):
    create_training_table(pg)
    pg.train("m", REGRESSION, QUERY)
    assert SECRET in pg.emit("m")
    assert SECRET not in superuser.emit("m")


def test_routine_bodies_contain_no_training_values(pg):
    row_numbers = range(24)
    load_columns(
        pg,
        "private_table",
        body=[f"private{n % 2}word text" for n in row_numbers],
        level=[f"private_level{n % 3}" for n in row_numbers],
        label=[f"private_label{n % 2}" for n in row_numbers],
        amount=[7654321.0 + n % 2 + n / 100 for n in row_numbers],
    )
    columns = {"target": "label", "features": ["level", "amount"], "holdout": 0}
    algorithms = [
        build_bayes(stop_words=["privatestop"]),
        sqlml.NaiveBayes(**columns),
        sqlml.LogisticRegression(**columns, l2=1),
        sqlml.DecisionTree(**columns),
        sqlml.KMeans(features=["level", "amount"], k=2),
        sqlml.LinearRegression(target="amount", features=["level"], holdout=0),
    ]
    for number, algorithm in enumerate(algorithms):
        pg.train(f"m{number}", algorithm, "private_table")
    leaks = [name for name, text in pg.sql(ROUTINE_TEXTS) if "private" in text or "76543" in text]
    assert leaks == []
