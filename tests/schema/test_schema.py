"""Tests of schema installation and migration."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import sqlml
from sqlml.core import resources
from sqlml.engines.postgresql.dialect import POSTGRES
from sqlml.schema import migrations
from tests.helpers import (
    SPAM_CORPUS,
    build_bayes,
    fetch_scalar,
    list_tables,
    load_rows,
    train_bayes,
)

DOCUMENTED_COLUMNS = {
    "status": "version fresh_at last_run is_pinned",
    "centroids": "cluster feature value size",
    "normal_equations": "row_term column_term value",
    "coefficients": "term feature coefficient std_error p_value",
    "itemsets": "items baskets support",
    "association_rules": "antecedent consequent support confidence lift",
    "models": "algorithm version trained_at rows_used rows_skipped",
    "versions": "version is_live trained_at rows_used",
    "metrics": "version measured_on metric value",
    "runs": "started_at finished_at status message",
    "class_priors": "label row_count probability",
    "word_probabilities": "word stem label occurrences "
    "p_word p_word_given_label p_label_given_word",
}
COMMENT_QUERIES = {
    "duckdb": "SELECT table_name, column_name, comment FROM duckdb_columns() "
    "WHERE schema_name = 'sqlml'",
    "postgresql": "SELECT relname, attname, col_description(attrelid, attnum) "
    "FROM pg_attribute JOIN pg_class ON attrelid = pg_class.oid "
    "WHERE relnamespace = CAST('sqlml' AS regnamespace) AND relkind = 'v'",
}
NEXT_REVISION = """
from alembic import op
revision, down_revision = "9000", "{}"
def upgrade():
    op.execute("ALTER TABLE sqlml._runs ADD note TEXT")
"""


@pytest.fixture
def db(address, connect):
    """Return a connection to a database without the sqlml schema."""
    return connect(address)


def test_views_have_documented_columns_with_comments(db, engine):
    db.migrate()
    views = {}
    for view, column, comment in db.sql(COMMENT_QUERIES[engine]):
        if not view.startswith(("_", "alembic")):
            assert comment, (view, column)
            views.setdefault(view, set()).add(column)
    assert all("model" in columns for columns in views.values())
    for view, columns in DOCUMENTED_COLUMNS.items():
        assert views[view] >= set(columns.split())


def test_schema_is_installed_only_by_first_training(db):
    load_rows(db, "docs", SPAM_CORPUS)
    assert not db.models()
    assert "CREATE TABLE sqlml._models" in db.migration_sql()
    assert "Count the words" in db.training_sql("m", build_bayes(), "docs")
    for operation in (db.model, db.retrain, db.drop):
        with pytest.raises(sqlml.Error, match="no model named"):
            operation("m")
    assert "sqlml" not in dict(list_tables(db))
    db.train("m", build_bayes(), "docs")
    assert db.migrate() is False


def test_migration_sql_script_installs_schema(db):
    db.sql(db.migration_sql())
    assert db.migrate() is False
    assert train_bayes(db).predict("win") == "spam"


def add_schema_revision(tmp_path, monkeypatch):
    """Add the Alembic revision 9000, so that every installed schema is outdated."""
    newest = migrations.list_revisions()[-1]
    next_release = shutil.copytree(resources.MIGRATIONS, tmp_path / "migrations")
    (next_release / "versions/9000_notes.py").write_text(NEXT_REVISION.format(newest))
    monkeypatch.setattr(resources, "MIGRATIONS", next_release)
    monkeypatch.setattr(migrations, "list_revisions", migrations.list_revisions.__wrapped__)


def test_migration_fails_on_source_lock_timeout(pg, postgres_url, connect, tmp_path, monkeypatch):
    load_rows(pg, "docs", SPAM_CORPUS)
    pg.train("m", build_bayes(), "SELECT * FROM docs")
    add_schema_revision(tmp_path, monkeypatch)
    settings = POSTGRES.get_job_settings(None) | {"lock_timeout": "'100ms'"}
    monkeypatch.setattr(type(POSTGRES), "get_job_settings", lambda *_: settings)
    connect(postgres_url).sql("BEGIN; LOCK TABLE docs")
    with pytest.raises(sqlml.Error, match="waiting for a lock"):
        pg.migrate()


def test_outdated_schema_upgrades_automatically_only_on_duckdb(db, engine, tmp_path, monkeypatch):
    train_bayes(db)
    add_schema_revision(tmp_path, monkeypatch)
    assert db.model("m").predict("win") == "spam"
    if engine == "postgresql":
        with pytest.raises(sqlml.Error, match="sqlml migrate"):
            db.retrain("m")
        assert db.migrate() is True
        db.sql("CALL sqlml.retrain('m')")
    else:
        db.retrain("m")
    assert db.model("m").predict("win") == "spam"
    assert fetch_scalar(db, "SELECT count(*) FROM sqlml._runs WHERE note IS NULL") == 2


def test_newer_schema_is_rejected(db):
    train_bayes(db)
    db.sql("UPDATE sqlml.alembic_version SET version_num = '9999'")
    for operation in (db.models, db.migrate, lambda: db.model("m"), lambda: train_bayes(db)):
        with pytest.raises(sqlml.Error, match="newer than this sqlml"):
            operation()


def test_read_only_connection_predicts_and_rejects_writes(address, connect):
    with sqlml.connect(address) as db:
        train_bayes(db)
    reader = connect(address, read_only=True)
    model = reader.model("m")
    assert model.predict("win") == model.predict_table("docs")[0][2] == "spam"
    assert model.evaluate("docs").metrics["accuracy"] == 1
    assert len(model.describe()["labels"]) == 2
    assert "m_predict" in reader.emit("m")
    for write in (
        lambda: reader.retrain("m"),
        lambda: model.predict_table("docs", "routed"),
        lambda: reader.sql("DELETE FROM docs"),
    ):
        with pytest.raises(sqlml.Error, match="read-only"):
            write()


def test_emitted_sql_recreates_stored_functions(db, engine):
    model = train_bayes(db)
    script = db.emit("m")
    db.sql("DROP FUNCTION sqlml.m_predict")
    db.sql(script)
    assert model.predict("win") == "spam"
    assert "Count the words" in script
    db.sql("DROP TABLE docs")
    assert "m_predict" in db.emit("m")


def test_concurrent_migrations_install_schema_once(postgres_url, connect):
    with ThreadPoolExecutor() as pool:
        results = pool.map(sqlml.Database.migrate, [connect(postgres_url), connect(postgres_url)])
    assert sorted(results) == [False, True]
