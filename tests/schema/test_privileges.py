"""Tests that every command synchronizes the schema's privileges with sqlml._grants."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

import sqlml
from tests.helpers import build_bayes, fetch_scalar, load_columns, train_bayes, train_regression
from tests.postgres_roles import assert_denied

ALL_PRIVILEGES = """
    SELECT name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE pg_get_userbyid(grantee) END,
        privilege_type, is_grantable
    FROM (
        SELECT nspname::text, nspowner, nspacl FROM pg_namespace WHERE nspname = 'sqlml'
        UNION ALL
        SELECT relname, relowner, relacl FROM pg_class WHERE relnamespace = 'sqlml'::regnamespace
        UNION ALL
        SELECT relname || '.' || attname, relowner, attacl
        FROM pg_class JOIN pg_attribute ON attrelid = oid WHERE relnamespace = 'sqlml'::regnamespace
        UNION ALL
        SELECT proname, proowner, coalesce(proacl, acldefault('f', proowner))
        FROM pg_proc WHERE pronamespace = 'sqlml'::regnamespace
    ) AS objects (name, owner, acl), aclexplode(acl)
    WHERE grantee <> owner
"""
CATALOG_ROW_VERSIONS = """
    SELECT oid, xmin::text FROM pg_class WHERE relnamespace = 'sqlml'::regnamespace
    UNION ALL
    SELECT oid, xmin::text FROM pg_proc WHERE pronamespace = 'sqlml'::regnamespace
    UNION ALL
    SELECT oid, xmin::text FROM pg_namespace WHERE nspname = 'sqlml'
"""


def get_privileges(db):
    return set(db.sql(ALL_PRIVILEGES).rows)


def grant_all_privileges(db, role):
    db.sql(f"""
        GRANT ALL ON SCHEMA sqlml TO "{role}", PUBLIC;
        GRANT ALL ON ALL ROUTINES IN SCHEMA sqlml TO "{role}", PUBLIC;
        GRANT ALL ON ALL SEQUENCES IN SCHEMA sqlml TO "{role}";
        GRANT ALL ON ALL TABLES IN SCHEMA sqlml TO "{role}" WITH GRANT OPTION;
        GRANT SELECT (source) ON sqlml._definitions TO PUBLIC
    """)


def assert_only_execute_privileges(db, role, model):
    """Assert that the only grants are USAGE and EXECUTE on the functions of `model`, to `role`."""
    functions = db.sql(
        "SELECT proname FROM pg_proc WHERE pronamespace = 'sqlml'::regnamespace "
        f"AND proname ~ '^({model}_|_{model}__|_has_only_keys$)'"
    )
    expected = {(name, role, "EXECUTE", False) for (name,) in functions}
    assert get_privileges(db) == expected | {("sqlml", role, "USAGE", False)}


def test_default_privileges_grant_no_access(pg, app):
    pg.uninstall()
    for kind in ("TABLES", "SEQUENCES", "FUNCTIONS", "SCHEMAS"):
        pg.sql(f'ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO "{app.role}"')
    train_bayes(pg)
    assert get_privileges(pg) == set()
    pg.grant(app.role, "m")
    load_columns(pg, x=[1, 2, 3], y=[2, 4, 7])
    train_regression(pg, name="price")
    pg.business_rules("price").set(
        [{"name": "high", "when": "prediction > 5", "then": "check"}], otherwise="pass"
    )
    assert_only_execute_privileges(pg, app.role, "m")
    assert fetch_scalar(app, "SELECT sqlml.m_predict('win')") == "spam"
    assert_denied(app, "SELECT sqlml.price_predict(1)", "UPDATE sqlml._models SET keep = 1")


def test_every_command_synchronizes_privileges(pg, app, new_duckdb):
    train_bayes(pg, name="other")
    train_bayes(pg)
    pg.grant(app.role, "m")
    other_database = new_duckdb()
    train_bayes(other_database, name="copied")

    def run_failing_training():
        with pytest.raises(sqlml.Error, match="no table"):
            pg.train("failed", build_bayes(), "missing")

    commands = [
        pg.migrate,
        lambda: pg.train("m", build_bayes(alpha=2), "docs"),
        run_failing_training,
        lambda: pg.retrain("other"),
        lambda: pg.sql("CALL sqlml.retrain('other')"),
        lambda: pg.sql("CALL sqlml.rollback('m')"),
        lambda: pg.promote("m", 2),
        lambda: pg.configure("other", keep=3),
        lambda: pg.business_rules("m").set(
            [{"name": "unsure", "when": "probability < 0.6", "then": "ask"}], otherwise="-"
        ),
        lambda: other_database.copy("copied", pg),
        lambda: pg.grant(app.role, "m"),
        lambda: pg.revoke(app.role, "other"),
        lambda: pg.drop("other"),
    ]
    for command in commands:
        grant_all_privileges(pg, app.role)
        pg.sql(f'REVOKE ALL ON FUNCTION sqlml.m_predict FROM "{app.role}"')
        command()
        assert_only_execute_privileges(pg, app.role, "m")
    pg.drop("m")
    assert get_privileges(pg) == set()


def test_migration_revokes_privileges_granted_by_a_grantee(pg, app):
    train_bayes(pg)
    grant_all_privileges(pg, app.role)
    app.sql("GRANT SELECT ON sqlml._points TO PUBLIC")
    app.sql("GRANT UPDATE (keep) ON sqlml._models TO PUBLIC")
    pg.migrate()
    assert get_privileges(pg) == set()


def test_privilege_sync_preserves_privileges_of_user_objects(pg, app):
    train_bayes(pg)
    pg.sql(f"""
        CREATE TABLE sqlml.notes (note TEXT);
        CREATE FUNCTION sqlml.m_helper() RETURNS TEXT RETURN sqlml.m_predict('win');
        GRANT INSERT ON sqlml.notes TO "{app.role}"
    """)
    pg.retrain("m")
    pg.migrate()
    assert get_privileges(pg) == {
        ("notes", app.role, "INSERT", False),
        ("m_helper", "PUBLIC", "EXECUTE", False),
    }


def test_privilege_sync_does_not_update_catalog_if_grants_match(pg, app):
    train_bayes(pg)
    pg.grant(app.role, "m", inspect=True)
    before = set(pg.sql(CATALOG_ROW_VERSIONS).rows)
    pg.grant(app.role, "m")
    pg.migrate()
    assert set(pg.sql(CATALOG_ROW_VERSIONS).rows) == before


def test_concurrent_jobs_synchronize_privileges_without_conflict(pg, app, connect, postgres_url):
    models = ["a", "b", "c"]
    for model in models:
        train_bayes(pg, name=model)
    pg.grant(app.role, "a")
    sessions, barrier = [connect(postgres_url) for _ in models], Barrier(len(models))

    def retrain_model(session, model):
        barrier.wait()
        return (
            session.retrain(model)
            if model == "a"
            else session.sql(f"CALL sqlml.retrain('{model}')")
        )

    for _ in range(2):
        grant_all_privileges(pg, app.role)
        with ThreadPoolExecutor(len(models)) as pool:
            list(pool.map(retrain_model, sessions, models))
        assert_only_execute_privileges(pg, app.role, "a")


def test_grant_is_preserved_after_role_rename(admin, pg, app):
    train_bayes(pg)
    pg.grant(app.role, "m", inspect=True)
    admin.execute_as_admin(f'ALTER ROLE "{app.role}" RENAME TO "{app.role}2"')
    try:
        pg.retrain("m")
        assert fetch_scalar(app, "SELECT sqlml.m_predict('win')") == "spam"
        assert fetch_scalar(app, "SELECT version FROM sqlml.models") == 2
    finally:
        admin.execute_as_admin(f'ALTER ROLE "{app.role}2" RENAME TO "{app.role}"')


def test_functions_that_return_training_rows_require_inspect(pg, app):
    load_columns(
        pg, name=[*"abcd"], age=[20, 30, 40, 50], salary=[1.5, 2.5, 3.5, 4.5], item=[*"xyxy"]
    )
    neighbors = {"id": "name", "features": ["age"], "k": 2}
    pg.train("pay", sqlml.NearestNeighbors(target="salary", holdout=0, **neighbors), "t")
    pg.train("alike", sqlml.NearestNeighbors(**neighbors), "t")
    pg.train("picks", sqlml.Recommender(user="name", item="item", holdout=0), "t")
    prediction_calls = [
        "pay_predict(25)",
        "pay_score(25)",
        "alike_neighbors(25)",
        "alike_similar('a')",
    ]
    prediction_calls += ["picks_rank('a')", "picks_predict('a')"]
    inspection_calls = [
        *(f"pay_{suffix}(25)" for suffix in ("neighbors", "explain")),
        *("pay_similar('a')", "_pay__neighbors(25)", "_pay__similar('a')"),
        *("picks_explain('a')", "_picks__explain('a')"),
    ]
    pg.grant(app.role, ["pay", "alike", "picks"])
    pg.sql("CALL sqlml.retrain_all()")
    assert all(app.sql(f"SELECT * FROM sqlml.{call}") for call in prediction_calls)
    assert_denied(app, *(f"SELECT * FROM sqlml.{call}" for call in inspection_calls))
    pg.grant(app.role, ["pay", "picks"], inspect=True)
    assert all(app.sql(f"SELECT * FROM sqlml.{call}") for call in inspection_calls)


def test_grantee_can_execute_dependencies_of_public_functions(pg, app):
    pg.sql("""
        CREATE TABLE t AS
        SELECT x, x % 2 = 0 AS flag, 'level' || x % 3 AS level, CAST(x AS MONEY) AS amount,
            TIMESTAMPTZ '2024-01-01' + x % 2 * INTERVAL '1 day' AS seen, 2.5 * x AS y
        FROM generate_series(1, 30) AS x
    """)
    tree = sqlml.DecisionTree(target="y", features=["x", "flag", "level", "amount", "seen"])
    pg.train("price", tree, "t")
    train_bayes(pg)
    pg.grant(app.role, ["price", "m"])
    callees = app.sql("""
        SELECT DISTINCT callee.proname, has_function_privilege(callee.oid, 'EXECUTE')
        FROM pg_proc AS caller
        JOIN pg_depend ON classid = 'pg_proc'::regclass AND objid = caller.oid
        JOIN pg_proc AS callee ON refclassid = 'pg_proc'::regclass AND refobjid = callee.oid
        WHERE caller.proname ~ '^(price|m)_'
    """)
    assert ("_has_only_keys", True) in callees.rows
    assert [name for name, can_execute in callees if not can_execute] == []
    assert fetch_scalar(app, """SELECT sqlml.price_predict_json('{"x": "7", "amount": 7}')""") > 0
