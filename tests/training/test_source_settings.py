"""Tests that row security policies and session settings never silently change source rows."""

import re

import pytest

import sqlml
from tests.helpers import fetch_scalar
from tests.training.retrain_methods import REGRESSION, RETRAIN_METHODS, parametrize_retrain_method

ROW_SECURITY_ERROR = r"row-level security.*--row-security"


def get_rows_used(db):
    return fetch_scalar(db, "SELECT rows_used FROM sqlml.versions ORDER BY version DESC LIMIT 1")


@pytest.fixture
def connect_tenant(pg, postgres_url, connect):
    """Return a function that connects as tenant a (10 rows of table t) or tenant b (20 rows)."""
    pg.sql("""
        CREATE TABLE t AS
        SELECT x, 2.0 * x + x % 3 AS y, CASE WHEN x <= 10 THEN 'a' ELSE 'b' END AS tenant
        FROM generate_series(1, 30) AS x;
        CREATE VIEW v AS SELECT * FROM t
    """)

    def connect_as_tenant(tenant):
        db = connect(postgres_url)
        db.sql(f"SET app.tenant = '{tenant}'")
        return db

    return connect_as_tenant


def add_row_security_policy(db):
    db.sql("""
        ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY own_rows ON t USING (tenant = current_setting('app.tenant', true))
    """)


def test_training_and_validation_fail_on_source_with_row_security_policy(pg, connect_tenant):
    tenant = connect_tenant("a")
    pg.sql("""
        CREATE TABLE plain AS SELECT * FROM t;
        CREATE FUNCTION read_t() RETURNS SETOF t LANGUAGE plpgsql
        AS 'BEGIN RETURN QUERY SELECT * FROM t; END'
    """)
    tenant.train("m", REGRESSION, "v")
    tenant.train("validated", REGRESSION, "plain", validate_on="t")
    add_row_security_policy(pg)
    for job in (
        lambda: tenant.train("new", REGRESSION, "t"),
        lambda: tenant.train("new", REGRESSION, "SELECT * FROM read_t()"),
        lambda: tenant.retrain("m"),
        lambda: tenant.retrain("validated"),
        lambda: tenant.sql("CALL sqlml.retrain('m')"),
        lambda: tenant.sql("CALL sqlml.retrain('validated')"),
        lambda: tenant.cross_validate(REGRESSION, "t"),
        lambda: tenant.tune("m", grid={"degree": [1, 2]}),
    ):
        with pytest.raises(sqlml.Error, match=ROW_SECURITY_ERROR):
            job()
    assert fetch_scalar(pg, "SELECT count(*) FROM sqlml.versions") == 2
    assert fetch_scalar(tenant, "SELECT count(*) FROM t") == 10
    assert tenant.cross_validate(REGRESSION, "t", row_security=True).sum_row_counts("rows") == 10


@parametrize_retrain_method
def test_row_security_model_retrains_as_recorded_tenant(pg, connect_tenant, retrain):
    add_row_security_policy(pg)
    connect_tenant("a").train("m", REGRESSION, "v", row_security=True)
    other = connect_tenant("b")
    for caller in (other, pg):
        retrain(caller)
        assert get_rows_used(pg) == 10
    assert fetch_scalar(other, "SELECT count(*) FROM t") == 20
    assert other.cross_validate("m").sum_row_counts("rows") == 10

    other.train("m", REGRESSION, "v")
    assert get_rows_used(pg) == 20
    pg.rollback("m")
    pg.unpin("m")
    retrain(other)
    assert get_rows_used(pg) == 10

    pg.configure("m", row_security=False)
    with pytest.raises(sqlml.Error, match=ROW_SECURITY_ERROR):
        retrain(pg)


def test_tuned_model_trains_with_tenant_setting_recorded_during_tuning(pg, connect_tenant):
    add_row_security_policy(pg)
    tenant, grid = connect_tenant("a"), {"degree": [1, 2]}
    tenant.tune(REGRESSION, "t", grid, folds=2, row_security=True).train("m")
    connect_tenant("b").tune("m", grid=grid, folds=2).train("m")
    assert pg.sql("SELECT rows_used FROM sqlml.versions").rows == [(10,), (10,)]


SETTING_READERS = """
    CREATE FUNCTION get_setting(name TEXT) RETURNS TEXT RETURN current_setting(name, true);
    CREATE FUNCTION get_context(k TEXT) RETURNS TEXT LANGUAGE sql
    AS $$ SELECT current_setting('app.'||k) /* not current_setting(x) */ $$;
    CREATE FUNCTION "Get Context"(VARCHAR) RETURNS TEXT LANGUAGE plpgsql
    AS $$ BEGIN RETURN public.get_setting('app.' || $1); END $$;
    CREATE FUNCTION get_tenant() RETURNS TEXT LANGUAGE plpgsql
    AS $$ BEGIN RETURN public.get_setting('app.tenant'); END $$;
    CREATE FUNCTION show_tenant() RETURNS TEXT LANGUAGE plpgsql
    AS $$ DECLARE t TEXT; BEGIN EXECUTE 'SHOW app.tenant' INTO t; RETURN t; END $$;
    CREATE FUNCTION get_in_group(prefix TEXT, k TEXT) RETURNS TEXT
    RETURN current_setting(prefix || '.' || k);
    CREATE FUNCTION get_reassigned(k TEXT) RETURNS TEXT LANGUAGE plpgsql
    AS $$ BEGIN k := 'app.' || k; RETURN current_setting(k); END $$
"""


@pytest.mark.parametrize(
    ("expression", "is_in_view"),
    [
        ("current_setting('App.Tenant')", True),
        ("get_tenant()", True),
        ("get_setting('app.tenant')", True),
        ("\"Get Context\"('tenant')", True),
        ("show_tenant()", True),
        # PostgreSQL would normalize dollar-quoted and E'' literals in a view definition.
        ("current_setting($$app.tenant$$)", False),
        ("coalesce(get_context($key$tenant$key$), current_setting(E'app.tenant'))", False),
    ],
)
def test_retraining_requires_recorded_setting_value(pg, connect_tenant, expression, is_in_view):
    query = f"SELECT * FROM t WHERE tenant = {expression}"
    pg.sql(f"{SETTING_READERS}; CREATE VIEW own AS {query}")
    tenant, other = connect_tenant("a"), connect_tenant("b")
    tenant.train("m", REGRESSION, "SELECT * FROM own" if is_in_view else query)
    assert not pg.sql("SELECT 1 FROM sqlml._source_settings WHERE value = 'a'")
    for retrain in RETRAIN_METHODS.values():
        with pytest.raises(sqlml.Error, match=r"setting app\.tenant, which differs"):
            retrain(other)
        retrain(tenant)
        assert get_rows_used(pg) == 10


@parametrize_retrain_method
def test_retraining_applies_a_setting_that_a_policy_reads_by_prefix(pg, connect_tenant, retrain):
    pg.sql(f"""
        {SETTING_READERS};
        ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY own_rows ON t USING (tenant = get_context('tenant'))
    """)
    connect_tenant("a").train("m", REGRESSION, "t", row_security=True)
    retrain(connect_tenant("b"))
    assert pg.sql("SELECT rows_used FROM sqlml.versions").rows == [(10,), (10,)]


def test_retraining_rejects_a_computed_setting_name(pg, connect_tenant):
    pg.sql(SETTING_READERS)
    tenant = connect_tenant("a")
    for expression, call in {
        "current_setting('app.ten' || 'ant')": "the view public.v calls current_setting()",
        "get_context(lower('TENANT'))": "the view public.v calls get_context()",
        "get_in_group('app', 'tenant')": "public.get_in_group(text,text) calls current_setting()",
        "get_reassigned('tenant')": "public.get_reassigned(text) calls current_setting()",
    }.items():
        message = f"{re.escape(call)} with a computed setting name.*one string literal"
        pg.sql("CREATE OR REPLACE VIEW v AS SELECT * FROM t")
        tenant.train("m", REGRESSION, "v")
        pg.sql(f"CREATE OR REPLACE VIEW v AS SELECT * FROM t WHERE tenant = {expression}")
        with pytest.raises(sqlml.Error, match=message):
            tenant.retrain("m")

        tenant.train("m", REGRESSION, "v")
        for retrain in RETRAIN_METHODS.values():
            with pytest.raises(sqlml.Error, match=message):
                retrain(connect_tenant("b"))
        assert get_rows_used(pg) == 10


def test_retraining_rejects_view_that_reads_unrecorded_setting(pg, connect_tenant):
    pg.train("m", REGRESSION, "v")
    pg.sql(
        "CREATE OR REPLACE VIEW v AS SELECT * FROM t WHERE tenant = current_setting('app.tenant')"
    )
    for retrain in RETRAIN_METHODS.values():
        with pytest.raises(sqlml.Error, match="no record of its value"):
            retrain(connect_tenant("b"))


def test_retraining_ignores_caller_time_zone(db_and_retrain):
    db, retrain = db_and_retrain
    db.sql("""
        CREATE TABLE t AS
        SELECT x, 2.0 * x AS y, TIMESTAMPTZ '2024-01-01 00:00:00+00' + x * INTERVAL '1 hour' AS seen
        FROM generate_series(0, 47) AS hours (x)
    """)
    db.sql("SET TimeZone = 'Asia/Tokyo'")
    db.train("m", REGRESSION, "SELECT * FROM t WHERE CAST(seen AS DATE) <= DATE '2024-01-01'")
    db.sql("SET TimeZone = 'America/New_York'")
    assert retrain()[0] == "succeeded"
    assert db.sql("SELECT rows_used FROM sqlml.versions").rows == [(15,), (15,)]
    assert fetch_scalar(db, "SELECT current_setting('TimeZone')") == "America/New_York"


@parametrize_retrain_method
def test_retraining_ignores_caller_date_style(pg, retrain):
    pg.sql("""
        CREATE TABLE t AS
        SELECT x, 2.0 * x AS y, DATE '2024-01-01' + x AS day FROM generate_series(0, 99) AS x;
        SET DateStyle = 'SQL, DMY'
    """)
    pg.train("m", REGRESSION, "SELECT * FROM t WHERE day < '01/02/2024'")
    pg.sql("SET DateStyle = 'ISO, MDY'")
    retrain(pg)
    assert pg.sql("SELECT rows_used FROM sqlml.versions").rows == [(31,), (31,)]


def test_retraining_ignores_caller_schema_on_duckdb(new_duckdb):
    db = new_duckdb()
    db.sql("""
        CREATE TABLE t AS SELECT x, 2.0 * x AS y FROM range(10) AS numbers (x);
        CREATE SCHEMA other;
        CREATE TABLE other.t AS SELECT x, 3.0 * x AS y FROM range(20) AS numbers (x)
    """)
    db.train("m", REGRESSION, "SELECT * FROM t")
    db.sql("USE other")
    db.retrain("m")
    assert get_rows_used(db) == 10
    assert fetch_scalar(db, "SELECT count(*) FROM t") == 20


def test_retraining_ignores_caller_collation_on_duckdb(new_duckdb):
    db = new_duckdb()
    db.sql("CREATE TABLE t AS SELECT x, 2.0 * x AS y, 'aA'[x % 2 + 1] AS kind FROM range(20) r (x)")
    db.train("m", REGRESSION, "SELECT * FROM t WHERE kind = 'a'")
    db.sql("SET default_collation = nocase")
    db.retrain("m")
    assert get_rows_used(db) == 10
    assert fetch_scalar(db, "SELECT 'a' = 'A'")
    db.sql("RESET default_collation")
    assert not fetch_scalar(db, "SELECT 'a' = 'A'")


@pytest.fixture
def duckdb_database(new_duckdb):
    """Return a DuckDB database whose table t has 30 rows."""
    db = new_duckdb()
    db.sql("CREATE TABLE t AS SELECT x, 2.0 * x AS y FROM range(30) AS numbers (x)")
    return db


def test_retraining_requires_recorded_variable_value(duckdb_database):
    db = duckdb_database
    db.sql("""
        SET VARIABLE Row_Limit = 10;
        CREATE VIEW limited AS SELECT * FROM t WHERE x < getvariable('row_LIMIT');
        CREATE VIEW v AS SELECT * FROM limited;
        CREATE MACRO get_limit() AS getvariable('row_limit');
        CREATE MACRO read_limited() AS TABLE SELECT * FROM t WHERE x < get_limit();
        CREATE MACRO get_row_option(k) AS getvariable('row_' || k)
    """)
    for source in (
        "v",
        "SELECT * FROM read_limited()",
        "SELECT * FROM t WHERE x < get_row_option('limit')",
        "SELECT * FROM t WHERE x < getvariable($$row_limit$$)",
        "SELECT * FROM t WHERE x < $row_limit",
    ):
        db.sql("SET VARIABLE row_limit = 10")
        db.train("m", REGRESSION, source)
        for change in ("SET VARIABLE row_limit = 20", "RESET VARIABLE row_limit"):
            db.sql(change)
            with pytest.raises(sqlml.Error, match='variable "row_limit", which differs'):
                db.retrain("m")


def test_retraining_accepts_unchanged_variables(duckdb_database):
    db = duckdb_database
    db.sql("""
        SET VARIABLE Row_Limit = 10;
        CREATE VIEW v AS SELECT * FROM t WHERE x < getvariable('row_LIMIT')
    """)
    db.train("m", REGRESSION, "v")
    db.sql("SET VARIABLE unrelated = 1")
    assert db.retrain("m").version == 2


def test_retraining_rejects_view_that_reads_unrecorded_variable(duckdb_database):
    db = duckdb_database
    db.sql("CREATE VIEW v AS SELECT * FROM t; SET VARIABLE row_limit = 10")
    db.train("m", REGRESSION, "v")
    db.sql("CREATE OR REPLACE VIEW v AS SELECT * FROM t WHERE x < getvariable('row_limit')")
    with pytest.raises(sqlml.Error, match="no record of its value"):
        db.retrain("m")


def test_retraining_rejects_a_temporary_object_that_shadows_a_source(duckdb_database):
    db = duckdb_database
    db.sql("""
        CREATE VIEW v AS SELECT * FROM t;
        CREATE MACRO read_v() AS TABLE SELECT * FROM v;
        CREATE TEMP TABLE x AS SELECT 1
    """)
    for source, kind, name, definition in (
        ("t", "TABLE", "t", "AS SELECT 1 AS x, 5 AS y"),
        ("SELECT x, y FROM main.t", "VIEW", "t", "AS SELECT 1 AS x, 5 AS y"),
        ("SELECT * FROM read_v()", "TABLE", "t", "AS SELECT 1 AS x, 5 AS y"),
        ("SELECT * FROM t WHERE abs(x) < 9", "MACRO", "abs", "(x) AS 0"),
    ):
        version = db.train("m", REGRESSION, source).version
        db.sql(f"CREATE TEMP {kind} {name} {definition}")
        with pytest.raises(sqlml.Error, match=f'temporary (table|macro) "{name}" shadows'):
            db.retrain("m")
        db.sql(f"DROP {kind} temp.{name}")
    db.sql("DROP TABLE x")  # Table x is not a source, although a column has the same name.
    assert db.retrain("m").version == version + 1


def test_retraining_fails_if_temporary_source_table_was_dropped(duckdb_database):
    db = duckdb_database
    db.sql("CREATE TEMP TABLE t AS SELECT * FROM t WHERE x < 10")
    db.train("m", REGRESSION, "t")
    db.retrain("m")
    assert get_rows_used(db) == 10
    db.sql("DROP TABLE temp.t")
    with pytest.raises(sqlml.Error, match='trained with the temporary table "t"'):
        db.retrain("m")
