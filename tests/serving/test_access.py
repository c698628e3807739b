"""Tests of the PostgreSQL privileges that Database.grant and Database.revoke manage."""

import psycopg
import pytest

import sqlml
from tests.helpers import (
    SPAM_CORPUS,
    build_bayes,
    fetch_scalar,
    load_columns,
    load_rows,
    train_bayes,
    train_regression,
)
from tests.postgres_roles import assert_denied


def list_accessible_objects(db):
    """Return the names of the relations and routines in sqlml that the current role can use."""
    relations = db.sql(
        "SELECT relname FROM pg_class WHERE relnamespace = 'sqlml'::regnamespace "
        "AND relkind IN ('r', 'v') AND has_table_privilege(oid, 'SELECT, INSERT, UPDATE, DELETE')"
    )
    routines = db.sql(
        "SELECT proname FROM pg_proc WHERE pronamespace = 'sqlml'::regnamespace "
        "AND has_function_privilege(oid, 'EXECUTE')"
    )
    return {name for (name,) in (*relations, *routines)}


def test_grant_allows_only_calls_of_granted_model(pg, app):
    load_columns(pg, city=["Zanzibar", "Quito"], y=[31337.5, 2])
    train_regression(pg, name="price")
    train_bayes(pg)
    assert list_accessible_objects(app) == set()
    pg.grant(app.role, "price")
    assert all(
        name.startswith(("price_", "_price__", "_has_only"))
        for name in list_accessible_objects(app)
    )
    assert_denied(
        app,
        "SELECT sqlml.m_predict('win')",
        "SELECT * FROM t",
        "SELECT * FROM sqlml.coefficients",
        "CALL sqlml.retrain('price')",
        "CALL sqlml._train('price', 9, false, true, NULL)",
    )
    assert not app.sql(
        "SELECT 1 FROM pg_proc WHERE concat(prosrc, prosqlbody) ~ 'Zanzibar|31337[.]5|31335[.]'"
    )
    pg.sql("CALL sqlml.retrain('price')")
    assert fetch_scalar(
        app, """SELECT sqlml.price_predict_json('{"city": "Quito"}')"""
    ) == pytest.approx(2)
    replacement = pg.train("price", build_bayes(), "docs", replace=True)
    assert (
        app.sql("SELECT * FROM sqlml.price_explain('win')").rows == replacement.explain("win").rows
    )
    assert pg.revoke(app.role) == ["price"]
    assert list_accessible_objects(app) == set()
    assert not fetch_scalar(app, "SELECT has_schema_privilege('sqlml', 'USAGE')")


def test_inspect_grant_exposes_only_granted_model(pg, app):
    for name in ("m", "secret", "called"):
        train_bayes(pg, name=name)
    pg.grant(app.role, "m", inspect=True)
    pg.grant(app.role, "called")
    views = [
        name for name in list_accessible_objects(app) if not name.startswith(("_", "m_", "called_"))
    ]
    assert {"word_probabilities", "runs", "status"} < set(views)
    assert {row for view in views for row in app.sql(f"SELECT model FROM sqlml.{view}")} == {("m",)}
    # The WHERE predicate divides by zero if it is evaluated on a row of the model "secret".
    assert app.sql("SELECT 1 FROM sqlml.versions WHERE 1 / (6 - length(model)) >= 0")
    pg.drop("m")
    assert_denied(app, "SELECT * FROM sqlml.versions")
    assert fetch_scalar(app, "SELECT sqlml.called_predict('win')") == "spam"
    pg.uninstall()
    assert not pg.sql("SELECT 1 FROM pg_namespace WHERE nspname = 'sqlml'")


def test_stored_source_runs_as_owner_for_any_caller(pg, superuser):
    load_rows(pg, "docs", SPAM_CORPUS)
    owner = fetch_scalar(pg, "SELECT current_user")
    model = pg.train(
        "m", build_bayes(), "SELECT body, label || ' ' || current_user AS label FROM docs"
    )
    for start_job in (
        lambda: superuser.retrain("m"),
        lambda: superuser.sql("CALL sqlml.retrain_all()"),
    ):
        start_job()
        assert model.predict("win") == f"spam {owner}"
    superuser.rollback("m")
    superuser.train("other", build_bayes(), "docs")
    assert pg.retrain("other").is_live
    login = "(SELECT usename FROM pg_stat_activity WHERE pid = pg_backend_pid())"
    pg.train(
        "m", build_bayes(), f"SELECT * FROM docs WHERE set_config('role', {login}, true) <> ''"
    )
    with pytest.raises(sqlml.Error, match="within security-definer"):
        superuser.retrain("m")


def test_predictions_ignore_caller_search_path(pg, postgres_url):
    load_columns(pg, x=[1, 2, 3, 5], city=[*"abab"], y=[2, 4, 7, 9])
    train_regression(pg, name="price", degree=2)
    train_bayes(pg)
    calls = """
        SELECT sqlml.price_predict(4, 'a'), sqlml.price_predict_json('{"x": 4}'), probability
        FROM sqlml.m_score('Wín win')
    """
    expected = pg.sql(calls)[0]
    with psycopg.connect(postgres_url, autocommit=True) as caller:
        caller.execute("""
            CREATE SCHEMA own;
            CREATE FUNCTION own.abs(float8) RETURNS float8 RETURN 1e200;
            CREATE FUNCTION own.lower(text) RETURNS text RETURN 'lunch';
            CREATE TABLE own.docs (body text, label text);
            SET search_path = own, pg_catalog
        """)
        caller.execute("CALL sqlml.retrain_all()")
        assert caller.execute(calls).fetchone() == pytest.approx(expected)


def test_grant_rejects_unknown_role_and_duckdb(db, engine):
    train_bayes(db)
    with pytest.raises(sqlml.Error, match="no roles" if engine == "duckdb" else 'no role "public"'):
        db.grant("public", "m")


def test_revoke_removes_privileges_of_renamed_role(admin, pg, app):
    train_bayes(pg)
    pg.grant(app.role, "m", inspect=True)
    admin.execute_as_admin(f'ALTER ROLE "{app.role}" RENAME TO "{app.role}2"')
    try:
        assert pg.revoke(f"{app.role}2") == ["m"]
        assert list_accessible_objects(app) == set()
    finally:
        admin.execute_as_admin(f'ALTER ROLE "{app.role}2" RENAME TO "{app.role}"')


def test_recreated_role_inherits_no_grants(admin, pg, postgres_url, app):
    train_bayes(pg)
    train_bayes(pg, name="other")
    pg.grant(app.role, "m", inspect=True)
    # PostgreSQL requires DROP OWNED BY before DROP ROLE.
    admin.execute_as_admin(f'DROP OWNED BY "{app.role}"', postgres_url)
    pg.retrain("m")
    pg.grant(app.role, "other")
    assert_denied(app, "SELECT sqlml.m_predict('win')", "SELECT * FROM sqlml.versions")
