"""Tests of sqlml operations while its tables are published for logical replication."""

import sqlml
from tests.helpers import fetch_scalar, train_bayes

COUNT_TABLES_WITHOUT_IDENTITY = """
SELECT count(*) FROM pg_class
WHERE relnamespace = CAST('sqlml' AS regnamespace) AND relkind = 'r' AND relreplident = 'd'
    AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)
"""


def test_prune_and_drop_succeed_while_all_tables_are_published(admin, postgres_url, pg):
    train_bayes(pg)
    pg.configure("m", keep=2)
    pg.business_rules("m").set([], otherwise="a person")
    admin.execute_as_admin("CREATE PUBLICATION everything FOR ALL TABLES", postgres_url)
    assert fetch_scalar(pg, COUNT_TABLES_WITHOUT_IDENTITY) == 0
    pg.retrain("m")
    pg.retrain("m")
    pg.sql("CALL sqlml.retrain('m')")
    assert pg.sql("SELECT version FROM sqlml.versions ORDER BY 1").rows == [(3,), (4,)]
    pg.drop("m")
    assert pg.model_names() == []


def test_pruning_retries_replica_identity_after_lock_timeout(admin, postgres_url, pg):
    train_bayes(pg)
    pg.sql("ALTER TABLE sqlml._lexicon REPLICA IDENTITY DEFAULT")
    with sqlml.connect(postgres_url) as reader:
        reader.sql("BEGIN; SELECT sqlml.m_predict('win')")
        assert pg.migrate() is False
        assert fetch_scalar(pg, COUNT_TABLES_WITHOUT_IDENTITY) == 1
    admin.execute_as_admin("CREATE PUBLICATION everything FOR ALL TABLES", postgres_url)
    pg.configure("m", keep=2)
    for _ in range(2):
        pg.sql("CALL sqlml.retrain('m')")
    assert fetch_scalar(pg, COUNT_TABLES_WITHOUT_IDENTITY) == 0
    assert fetch_scalar(pg, "SELECT count(*) FROM sqlml.versions") == 2
