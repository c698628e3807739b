"""Tests of PostgreSQL procedures, roles, collations and concurrent sessions."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
import yaml
from psycopg.conninfo import conninfo_to_dict

import sqlml
from tests import postgres_server
from tests.helpers import (
    SPAM_CORPUS,
    build_bayes,
    fetch_scalar,
    generate_corpus,
    get_stems,
    list_tables,
    load_rows,
    train_bayes,
)

MODEL_QUERIES = [
    "SELECT word, stem, label, occurrences, round(CAST(p_label_given_word AS NUMERIC), 12) "
    "FROM sqlml.word_probabilities",
    "SELECT metric, round(CAST(value AS NUMERIC), 12) FROM sqlml.metrics WHERE is_live",
    "SELECT * FROM sqlml.m_rank('w1 w9 walked people')",
    "SELECT rows_used, rows_skipped FROM sqlml.models",
]


def test_fixture_connects_as_non_superuser(pg):
    assert fetch_scalar(pg, "SELECT rolsuper FROM pg_roles WHERE rolname = current_user") is False


@pytest.mark.parametrize("options", [{}, {"variant": "bernoulli", "ngrams": 2, "min_count": 2}])
def test_procedure_trains_same_model_as_python(pg, options):
    train_bayes(pg, holdout=0.2, **options)
    new_words = [("Having walked, the people were very tired", "e"), ("", "e")] * 3
    load_rows(pg, "docs", generate_corpus(1) + new_words)
    before = list_tables(pg)
    pg.sql("CALL sqlml.retrain('m')")
    by_procedure = [sorted(pg.sql(query)) for query in MODEL_QUERIES]
    assert list_tables(pg) == before
    assert {"have", "walk", "person", "veri"} <= get_stems(pg)
    assert pg.sql("SELECT status, version FROM sqlml.runs ORDER BY run_id")[1] == ("succeeded", 2)
    pg.drop("m")
    pg.train("m", build_bayes(holdout=0.2, **options), "docs")
    assert [sorted(pg.sql(query)) for query in MODEL_QUERIES] == by_procedure


def test_retraining_preserves_stored_stems(pg):
    train_bayes(pg)
    pg.sql("UPDATE sqlml._lexicon SET stem = 'victory' WHERE word = 'win'")
    pg.sql("CALL sqlml.retrain('m')")
    assert get_stems(pg) == {"victory", "lunch", "cash"}


def test_failed_procedure_call_logs_run_and_rolls_back(pg):
    model = train_bayes(pg)
    pg.sql("DELETE FROM docs")
    before = list_tables(pg)
    with pytest.raises(sqlml.Error, match='Retraining "m" failed: There are no rows'):
        pg.sql("CALL sqlml.retrain('m')")
    assert fetch_scalar(pg, "SELECT status FROM sqlml.runs WHERE run_id = 2") == "failed"
    assert (list_tables(pg), model.score("win")[0][2]) == (before, 1)
    with pytest.raises(sqlml.Error, match='no model named "nope"'):
        pg.sql("CALL sqlml.retrain('nope')")


def test_source_query_uses_recorded_search_path(pg):
    pg.sql("CREATE SCHEMA mine; SET search_path = mine")
    load_rows(pg, "docs", SPAM_CORPUS)
    model = pg.train("m", build_bayes(), "SELECT * FROM docs")
    pg.sql("RESET search_path")
    load_rows(pg, "docs", [("win", "wrong"), ("x", "table")])
    pg.sql("CALL sqlml.retrain('m')")
    pg.retrain("m")
    assert model.score("win")[0] == ("spam", pytest.approx(0.75), 3, 1)


def test_repeatable_read_transaction_reads_one_model_version(pg, postgres_url):
    train_bayes(pg, [("dog bites man", "usual"), ("man bites dog", "news")], ngrams=2)
    score = "SELECT * FROM sqlml.m_score('dog bites man')"
    with psycopg.connect(postgres_url) as caller:
        caller.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        first = caller.execute(score).fetchone()
        pg.train("m", build_bayes(ngrams=1), "docs")
        # Reading a view refreshes the session's catalog cache.
        caller.execute("SELECT count(*) FROM sqlml.class_priors")
        assert caller.execute(score).fetchone() == first == ("usual", pytest.approx(0.8), 1, 3)
        caller.commit()
        assert caller.execute(score).fetchone() == ("news", 0.5, 2, 3)


def test_model_lock_rejects_concurrent_training(pg, postgres_url):
    train_bayes(pg)
    with psycopg.connect(postgres_url) as other:
        other.execute("SELECT sqlml._lock_model('m')")
        for retrain in (lambda: pg.retrain("m"), lambda: pg.sql("CALL sqlml.retrain('m')")):
            with pytest.raises(sqlml.Error, match="Another session"):
                retrain()
        assert pg.train("other", build_bayes(), "docs").version == 1


def test_different_models_train_concurrently_in_new_database(postgres_url, connect):
    load_rows(connect(postgres_url), "docs", generate_corpus(1))
    sessions = {f"m{number}": connect(postgres_url) for number in range(4)}
    with ThreadPoolExecutor() as pool:
        models = pool.map(lambda name: sessions[name].train(name, build_bayes(), "docs"), sessions)
    assert [model.version for model in models] == [1] * 4


def test_schema_owner_trains_without_database_privileges(admin, postgres_url, connect):
    pg = connect(postgres_url)
    role = fetch_scalar(pg, "SELECT current_user")
    admin.execute_as_admin(f"REVOKE CREATE, TEMPORARY ON DATABASE {role} FROM {role}, PUBLIC")
    with pytest.raises(sqlml.Error, match="needs CREATE on the database, or to own a schema"):
        train_bayes(pg)
    admin.execute_as_admin(f"CREATE SCHEMA sqlml AUTHORIZATION {role}", postgres_url)
    model = train_bayes(pg)
    pg.sql("CALL sqlml.retrain('m')")
    assert model.predict_table("docs", "routed") == 2
    admin.execute_as_admin(f"REVOKE CREATE ON SCHEMA sqlml FROM {role}", postgres_url)
    assert model.predict_table("docs", "routed", replace=True) == 2


@pytest.mark.parametrize("collation", ["default", "tr-x-icu"])
def test_collation_does_not_affect_model(admin, collation):
    with admin.create_database("ENCODING UTF8 LOCALE 'C'") as url, sqlml.connect(url) as db:
        if not db.sql(f"SELECT 1 FROM pg_collation WHERE collname = '{collation}'"):
            pytest.skip("The server was built without ICU.")
        text = f'TEXT COLLATE "{collation}"'
        db.sql(f"CREATE TABLE docs (body {text}, label {text})")
        db.sql("INSERT INTO docs VALUES ('CAFÉ IT', 'a'), ('ÜBER', 'B')")
        model = db.train("m", build_bayes(stem=False), "docs")
        assert get_stems(db) == {"café", "it", "über"}
        assert model.predict("a tie") == "B"
        assert fetch_scalar(db, "SELECT bool_and(sqlml.m_predict(body) = label) FROM docs")


def test_connect_rejects_non_utf8_database(admin):
    latin1 = admin.create_database("ENCODING LATIN1 LOCALE 'C'")
    with latin1 as url, pytest.raises(sqlml.Error, match="UTF8 encoding"):
        sqlml.connect(url)


def test_enum_target_trains_under_non_default_settings(postgres_url, connect):
    # The database is empty, so training also installs the sqlml schema under the settings below.
    pg = connect(postgres_url)
    pg.sql("CREATE SCHEMA mine; CREATE TYPE mine.kind AS ENUM ('spam', 'ham')")
    pg.sql("SET standard_conforming_strings = off; SET search_path = mine")
    load_rows(pg, "docs", SPAM_CORPUS)
    pg.train("m", build_bayes(), "SELECT body, CAST(label AS kind) AS label FROM docs")
    pg.sql("RESET ALL")
    assert fetch_scalar(pg, "SELECT sqlml.m_predict('wins') = CAST('spam' AS mine.kind)")


@pytest.fixture
def psql(postgres_url):
    bin_directory = postgres_server.find_bin_directory()
    if bin_directory is None:
        pytest.skip("psql is not installed.")

    def run_script(script):
        command = [bin_directory / "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", postgres_url]
        process = subprocess.run(command, input=script, capture_output=True, encoding="utf-8")
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_script


def test_psql_migrates_retrains_and_predicts(postgres_url, connect, psql):
    pg = connect(postgres_url)
    psql(pg.migration_sql())
    train_bayes(pg)
    psql(pg.emit("m"))
    output = psql("CALL sqlml.retrain('m'); SELECT prediction, version FROM sqlml.m_score('wins');")
    assert output == "spam|2\n"


def test_docker_compose_role_can_train(admin, postgres_url, connect):
    compose = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.yml").read_text())
    assert compose["services"]["postgres"]["ports"][0].startswith("127.0.0.1:")
    parameters = conninfo_to_dict(postgres_url)
    role = parameters["user"] + "_analyst"
    setup = compose["configs"]["role"]["content"]
    admin.execute_as_admin(
        setup.replace("analyst", role).replace("shop", parameters["dbname"]), postgres_url
    )
    try:
        db = connect(
            postgres_url.replace(f"{parameters['user']}:{parameters['password']}", f"{role}:sqlml")
        )
        assert train_bayes(db).predict("win") == "spam"
    finally:
        admin.execute_as_admin(f"DROP OWNED BY {role}; DROP ROLE {role}", postgres_url)
