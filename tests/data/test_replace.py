"""Tests that replacing a table preserves its grants, keys, policies and dependent objects."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest
from psycopg.conninfo import conninfo_to_dict

import sqlml
from tests.helpers import build_bayes, fetch_scalar, list_tables, load_rows, train_bayes, wait_until

NEW_ROWS = pa.table({"id": [1, 2], "tenant": ["a", "b"]})
OTHER_COLUMNS = pa.table({"id": [1], "tenant": ["a"], "extra": [0.5]})

COMMON_DEPENDENT_OBJECTS = {
    "ALTER TABLE t ADD PRIMARY KEY (id)": "t_.*pkey",
    "ALTER TABLE t ALTER id SET NOT NULL": "not.null",
    "ALTER TABLE t ALTER tenant SET DEFAULT 'a'": "default value for column tenant",
    "CREATE INDEX by_tenant ON t (tenant)": "index by_tenant",
    "COMMENT ON TABLE t IS 'Tenants'": "comments",
    "COMMENT ON COLUMN t.id IS 'Key'": "comments",
    'CREATE VIEW "my AS view" AS SELECT count(*) FROM (SELECT 1) AS one, t': 'view "?my AS view',
}
POSTGRES_DEPENDENT_OBJECTS = {
    "GRANT SELECT ON t TO PUBLIC": "grants",
    "GRANT SELECT (id) ON t TO PUBLIC": "grants",
    "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC": "grants",
    "ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO PUBLIC": "grants",
    "ALTER TABLE t ENABLE ROW LEVEL SECURITY": "row-level security",
    "CREATE POLICY own ON t USING (tenant = 'a')": "policy own",
    "ALTER TABLE t ADD CONSTRAINT positive CHECK (id > 0)": "constraint positive",
    "ALTER TABLE t SET (fillfactor = 70)": "storage settings",
    "ALTER TABLE t REPLICA IDENTITY FULL": "replica identity",
    "CREATE TRIGGER idle BEFORE UPDATE ON t FOR EACH ROW "
    "EXECUTE FUNCTION suppress_redundant_updates_trigger()": "trigger idle",
    "CREATE PUBLICATION feed FOR TABLE t": "publication feed",
}


def create_table(db, columns="id BIGINT, tenant TEXT", row="9, 'old'"):
    db.sql(f"DROP TABLE IF EXISTS t CASCADE; CREATE TABLE t ({columns})")
    db.sql(f"INSERT INTO t VALUES ({row})")


def select_rows(db, table="t"):
    return db.sql(f"SELECT * FROM {table} ORDER BY 1").rows


def test_replace_preserves_each_dependent_object_or_names_it_in_error(db, engine):
    dependents = COMMON_DEPENDENT_OBJECTS | (
        POSTGRES_DEPENDENT_OBJECTS if engine == "postgresql" else {}
    )
    for statement, description in dependents.items():
        create_table(db)
        db.sql(statement)
        tables_before = list_tables(db)
        assert db.load(NEW_ROWS, "t", replace=True) == 2
        with pytest.raises(sqlml.Error, match=f"(?is)would lose .*{description}"):
            db.load(OTHER_COLUMNS, "t", replace=True)
        assert select_rows(db) == [(1, "a"), (2, "b")]
        assert list_tables(db) == tables_before
        db.sql('DROP VIEW IF EXISTS "my AS view"')
        if "DEFAULT PRIVILEGES" in statement:
            db.sql(statement.replace("GRANT", "REVOKE").replace(" TO ", " FROM "))


def test_replace_changes_columns_of_table_without_dependent_objects(db, engine):
    if engine == "postgresql":
        db.sql("ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO PUBLIC")
    create_table(db)
    db.sql("CREATE VIEW unrelated AS SELECT 1 AS one, 2 AS t")
    db.load(OTHER_COLUMNS, "t", replace=True)
    assert select_rows(db) == [(1, "a", 0.5)]
    db.load(pa.table({"id": ["1"], "tenant": [5], "extra": [0.5]}), "t", replace=True)
    assert select_rows(db) == [("1", 5, 0.5)]


def test_replace_parses_file_as_table_column_types(db):
    columns = "zip TEXT PRIMARY KEY, price DECIMAL(9, 2), kind TEXT DEFAULT 'new'"
    create_table(db, columns, "'1', 1, 'old'")
    Path("t.csv").write_text("Price,ZIP\n1.50,1.10\n2,94110\n")
    db.load("t.csv", replace=True)
    expected = [("1.10", Decimal("1.50"), "new"), ("94110", Decimal("2.00"), "new")]
    assert select_rows(db) == expected
    for content, message in {
        "zip,price\n1,1.005\n": "1.005",
        "zip,price\n1,1\n1,2\n": "(?i)duplicate key",
        "zip\n1\n": 'no column "price"',
    }.items():
        Path("t.csv").write_text(content)
        with pytest.raises(sqlml.Error, match=message):
            db.load("t.csv", replace=True)
        assert select_rows(db) == expected


@pytest.fixture(params=["duckdb-python", "postgresql-python", "postgresql-procedure"])
def predictor(request, connect, new_duckdb):
    """Return a database with model m, and a function that writes its predictions to table t."""
    engine, route = request.param.split("-")
    db = new_duckdb() if engine == "duckdb" else connect(request.getfixturevalue("postgres_url"))
    model = train_bayes(db)

    def predict_into_table(source="docs"):
        if route == "python":
            model.predict_table(source, "t", keep=["body"], replace=True)
        else:
            db.sql(f"CALL sqlml.predict_table('m', '{source}', 't', ARRAY['body'], true)")

    return db, predict_into_table


def test_predict_table_replaces_rows_and_preserves_primary_key(predictor):
    db, predict_into_table = predictor
    expected = sorted(db.model("m").predict_table("docs", keep=["body"]).rows)
    columns = "body TEXT PRIMARY KEY, prediction VARCHAR(9), probability {}"
    create_table(db, columns.format("DOUBLE PRECISION"), "'old', 'old', 0")
    for source in ("docs", "t"):
        predict_into_table(source)
        assert select_rows(db) == expected
    with pytest.raises(sqlml.Error, match=r"(?i)duplicate key"):
        db.sql("INSERT INTO t SELECT * FROM t")

    create_table(db, columns.format("DECIMAL(3, 2)"), "'old', 'old', 0")
    with pytest.raises(sqlml.Error, match=r"\"probability\".* would become '0\.\d\d'"):
        predict_into_table()
    assert select_rows(db) == [("old", "old", 0)]

    create_table(db)
    predict_into_table()
    assert select_rows(db) == expected


def test_replacing_tuning_results_preserves_table_index(db):
    load_rows(db, "docs", [(f"w{number % 2} x{number}", f"l{number % 2}") for number in range(12)])
    options = {"grid": {"alpha": [1.0]}, "into": "results", "replace": True, "folds": 2}
    db.tune(build_bayes(), "docs", **options)
    db.sql("CREATE UNIQUE INDEX by_alpha ON results (alpha)")
    db.tune(build_bayes(), "docs", **options | {"grid": {"alpha": [0.5, 2.0]}})
    assert db.sql("SELECT alpha FROM results ORDER BY 1").rows == [(0.5,), (2.0,)]
    db.sql("DROP INDEX by_alpha")


def test_replace_preserves_row_security_policy(pg, app):
    create_table(pg, "id INTEGER PRIMARY KEY, tenant TEXT")
    pg.sql(
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (tenant = 'a');"
        f'GRANT ALL ON t TO "{app.role}"'
    )
    pg.load(NEW_ROWS, "t", replace=True)
    assert select_rows(app) == [(1, "a")]
    pg.sql("ALTER TABLE t FORCE ROW LEVEL SECURITY")
    for restricted in (app, pg):
        with pytest.raises(sqlml.Error, match="row-level security may hide rows"):
            restricted.load(NEW_ROWS.slice(0, 1), "t", replace=True)
    pg.sql("ALTER TABLE t NO FORCE ROW LEVEL SECURITY")
    assert select_rows(pg) == [(1, "a"), (2, "b")]


def test_replace_by_another_role_preserves_table_owner(pg, app, superuser, postgres_url):
    create_table(pg)
    with pytest.raises(sqlml.Error, match="its owner"):
        superuser.load(OTHER_COLUMNS, "t", replace=True)
    pg.sql(f'GRANT SELECT, INSERT, DELETE ON t TO "{app.role}"')
    for other in (superuser, app):
        assert other.load(NEW_ROWS, "t", replace=True) == 2
    owner = fetch_scalar(pg, "SELECT tableowner FROM pg_tables WHERE tablename = 't'")
    assert owner == conninfo_to_dict(postgres_url)["user"]


def test_replace_preserves_referencing_rows(db, engine):
    create_table(db, "id BIGINT PRIMARY KEY, tenant TEXT", "2, 'old'")
    db.sql("CREATE TABLE child (id BIGINT REFERENCES t (id)); INSERT INTO child VALUES (2)")
    with pytest.raises(sqlml.Error, match="foreign key"):
        db.load(NEW_ROWS.slice(0, 1), "t", replace=True)
    assert select_rows(db) == [(2, "old")]
    if engine == "postgresql":
        db.load(NEW_ROWS, "t", replace=True)
        assert select_rows(db) == [(1, "a"), (2, "b")]
        db.sql("ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES t ON DELETE CASCADE")
        with pytest.raises(sqlml.Error, match="would also change the table child"):
            db.load(NEW_ROWS, "t", replace=True)
    assert select_rows(db, "child") == [(2,)]


def test_replace_preserves_partitions_identity_and_generated_columns(pg):
    pg.sql(
        "CREATE TABLE t (id INTEGER GENERATED ALWAYS AS IDENTITY, tenant TEXT, "
        "doubled INTEGER GENERATED ALWAYS AS (2 * id) STORED) PARTITION BY LIST (tenant);"
        "CREATE TABLE t_a PARTITION OF t FOR VALUES IN ('a');"
        "CREATE TABLE t_rest PARTITION OF t DEFAULT; INSERT INTO t (tenant) VALUES ('a')"
    )
    pg.load(NEW_ROWS, "t", replace=True)
    assert (select_rows(pg, "t_a"), select_rows(pg, "t_rest")) == ([(1, "a", 2)], [(2, "b", 4)])


def test_older_snapshot_reads_old_rows_after_replace(pg, postgres_url):
    create_table(pg)
    with psycopg.connect(postgres_url) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT * FROM t")
        pg.load(NEW_ROWS, "t", replace=True)
        assert reader.execute("SELECT * FROM t").fetchall() == [(9, "old")]


def test_replace_deletes_rows_of_concurrent_writer(pg, postgres_url):
    create_table(pg)
    with ThreadPoolExecutor() as pool, psycopg.connect(postgres_url) as writer:
        writer.execute("INSERT INTO t VALUES (8, 'concurrent')")
        loading = pool.submit(pg.load, NEW_ROWS, "t", replace=True)
        is_blocked = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = to_regclass('t')"
        wait_until(lambda: writer.execute(is_blocked).fetchall())
        writer.commit()
        loading.result()
    assert select_rows(pg) == [(1, "a"), (2, "b")]


def test_procedure_and_python_cast_inputs_identically(pg):
    pg.sql(
        'CREATE TABLE training AS SELECT n % 2 = 0 AS "it\'s", CAST(n AS FLOAT8) AS x, '
        "n + 5 * (n % 2) AS y FROM generate_series(1, 20) AS n;"
        "CREATE TABLE inputs (\"it's\", x) AS VALUES (' Yes', 1e400), ('0', 2), ('', 3)"
    )
    model = pg.train("m", sqlml.LinearRegression(target="y", holdout=0), "training")
    predict = "CALL sqlml.predict_table('m', 'inputs', 't', ARRAY['x'], true)"
    pg.sql(predict)
    assert select_rows(pg) == sorted(model.predict_table("inputs", keep=["x"]).rows)
    pg.sql("INSERT INTO inputs VALUES ('maybe', 1)")
    with pytest.raises(sqlml.Error, match='"it\'s" takes true or false, not "maybe"'):
        pg.sql(predict)
