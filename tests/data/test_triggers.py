"""Tests that `load` detects rows that a PostgreSQL trigger or rule skips or redirects."""

import pyarrow as pa
import pytest

import sqlml
from tests.helpers import train_bayes

NEW_ROWS = pa.table({"id": [1, 2, 3], "name": ["x", "y", "z"]})
OLD_ROWS = [(9, "old")]
KEEP_OLD_ROWS = "CREATE TRIGGER veto BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION skip_row()"
SKIP_ROW_TRIGGER = (
    "CREATE TRIGGER veto BEFORE INSERT ON t FOR EACH ROW WHEN (new.id = 2) "
    "EXECUTE FUNCTION skip_row()"
)
SKIP_ROW_RULE = "CREATE RULE veto AS ON INSERT TO t WHERE new.id = 2 DO INSTEAD NOTHING"
ADD_REFERENCE = "CREATE TABLE child (id BIGINT REFERENCES t)"


def create_table(db, *statements):
    db.sql(
        "DROP TABLE IF EXISTS t, child, archive CASCADE;"
        "CREATE TABLE t (id BIGINT PRIMARY KEY, name TEXT); CREATE TABLE archive (LIKE t);"
        "INSERT INTO t VALUES (9, 'old');"
        "CREATE OR REPLACE FUNCTION skip_row() RETURNS TRIGGER LANGUAGE plpgsql "
        "AS 'BEGIN RETURN NULL; END';" + ";".join(statements)
    )


def select_rows(db):
    return db.sql("SELECT * FROM t ORDER BY id").rows


def test_replace_fails_if_trigger_or_rule_suppresses_delete_or_insert(pg):
    for statements, message in [
        ([KEEP_OLD_ROWS], "old rows remain after DELETE because of trigger veto"),
        ([KEEP_OLD_ROWS, ADD_REFERENCE], "old rows remain after DELETE because of trigger veto"),
        (["CREATE RULE veto AS ON DELETE TO t DO INSTEAD NOTHING"], "remain .* rule veto"),
        ([SKIP_ROW_TRIGGER], "only 2 of 3 new rows because of trigger veto"),
        ([SKIP_ROW_TRIGGER, ADD_REFERENCE], "only 2 of 3 new rows because of trigger veto"),
        ([SKIP_ROW_RULE], "only 2 of 3 new rows because of rule veto"),
        (
            ["CREATE RULE veto AS ON INSERT TO t DO INSTEAD INSERT INTO archive SELECT new.*"],
            "only 0 of 3 new rows because of rule veto",
        ),
    ]:
        create_table(pg, *statements)
        with pytest.raises(sqlml.Error, match=message):
            pg.load(NEW_ROWS, "t", replace=True)
        assert select_rows(pg) == OLD_ROWS


def test_replace_error_names_trigger_if_undeleted_row_duplicates_key(pg):
    for statements in ([KEEP_OLD_ROWS], [KEEP_OLD_ROWS, ADD_REFERENCE]):
        create_table(pg, *statements)
        with pytest.raises(sqlml.Error, match="remain after DELETE because of trigger veto"):
            pg.load(pa.table({"id": [9], "name": ["new"]}), "t", replace=True)


def test_replace_detects_trigger_on_partition(pg):
    create_table(
        pg,
        "DROP TABLE t; CREATE TABLE t (LIKE archive) PARTITION BY LIST (id)",
        "CREATE TABLE t_rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (9, 'old')",
        KEEP_OLD_ROWS.replace("ON t ", "ON t_rest "),
    )
    with pytest.raises(sqlml.Error, match="because of trigger veto"):
        pg.load(NEW_ROWS, "t", replace=True)


def test_replace_succeeds_if_triggers_skip_no_rows(pg):
    create_table(
        pg,
        "CREATE TRIGGER audit AFTER INSERT OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION skip_row()",
        "CREATE RULE archive AS ON DELETE TO t DO ALSO INSERT INTO archive SELECT old.*",
    )
    assert pg.load(NEW_ROWS, "t", replace=True) == len(select_rows(pg)) == 3
    assert pg.sql("SELECT * FROM archive").rows == OLD_ROWS


def test_predict_table_procedure_fails_if_trigger_suppresses_delete(pg):
    train_bayes(pg)
    create_table(
        pg,
        "ALTER TABLE t ALTER id SET DEFAULT 0, DROP name, DROP CONSTRAINT t_pkey",
        "ALTER TABLE t ADD body TEXT, ADD prediction TEXT, ADD probability FLOAT8",
        KEEP_OLD_ROWS,
    )
    with pytest.raises(sqlml.Error, match="because of trigger veto"):
        pg.sql("CALL sqlml.predict_table('m', 'docs', 't', ARRAY['body'], true)")


def test_append_counts_only_inserted_rows(pg, caplog):
    for statement in (SKIP_ROW_TRIGGER, SKIP_ROW_RULE):
        caplog.clear()
        create_table(pg, statement)
        assert pg.load(NEW_ROWS, "t", append=True) == 2
        assert select_rows(pg) == [(1, "x"), (3, "z"), *OLD_ROWS]
        assert "skipped or redirected 1 of the 3 new rows" in caplog.text
