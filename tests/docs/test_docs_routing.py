"""Runs the trigger of docs/routing.md, on real complaints and on synthetic ones."""

import secrets

import pytest

from sqlml.cli import demo
from tests.helpers import fetch_scalar
from tests.manual import list_examples, parse_commands, read_page

PAGE = "routing.md"
NARRATIVE = '"Consumer complaint narrative"'
NEW_ROW_COUNT = 400

pytestmark = pytest.mark.parametrize("engine", ["postgresql"], indirect=True)


def run_page_examples(db, run, training_query):
    """Write the rows of `training_query` to cfpb.csv, and run the page's examples."""
    with open("cfpb.csv", "w", encoding="utf-8", newline="") as file:
        file.write(run("sql", training_query, "--format", "csv").stdout)
    for language, code in list_examples(PAGE):
        if language == "pgsql":
            db.sql(code)
        else:
            for command in parse_commands(code):
                run(*command)


def insert_complaint(db, body):
    statement = f"INSERT INTO complaints (body) VALUES ({body}) RETURNING queue, model_version"
    return db.sql(statement)[0]


def test_cfpb_routing_accuracy_matches_documented_values(db, run, data):
    db.load(data / "cfpb_complaints.csv.gz", "export")
    db.sql(f"""
        CREATE TABLE narratives AS
        SELECT {NARRATIVE}, "Product",
            row_number() OVER (ORDER BY "Date received" DESC, "Complaint ID" DESC) AS age
        FROM export WHERE {NARRATIVE} IS NOT NULL
    """)
    run_page_examples(db, run, f"SELECT * FROM narratives WHERE age > {NEW_ROW_COUNT}")
    assert db.sql("SELECT queue FROM complaints WHERE product IS NULL").rows == [("Mortgage",)]

    [(row_count, routed_count, correct_count, mean_probability)] = db.sql(f"""
        WITH inserted AS (
            INSERT INTO complaints (id, body) OVERRIDING SYSTEM VALUE
            SELECT -age, {NARRATIVE} FROM narratives WHERE age <= {NEW_ROW_COUNT}
            RETURNING -id AS age, queue, probability, model_version
        )
        SELECT
            count(model_version),
            count(*) FILTER (WHERE queue <> 'a person'),
            count(*) FILTER (WHERE queue = "Product"),
            avg(probability) FILTER (WHERE queue <> 'a person')
        FROM inserted JOIN narratives USING (age)
    """)
    accuracy = correct_count / routed_count
    assert row_count == NEW_ROW_COUNT
    assert routed_count > NEW_ROW_COUNT / 3
    assert accuracy == pytest.approx(mean_probability, abs=0.07)
    figures = f"| {routed_count} | {mean_probability:.0%} | {accuracy:.0%} |"
    assert f"{figures} {row_count - routed_count} |" in read_page(PAGE)


def test_insert_succeeds_when_trigger_prediction_fails(db, run, address, connect, admin):
    demo.load_missing_tables(db)
    run_page_examples(
        db, run, f'SELECT body AS {NARRATIVE}, product AS "Product" FROM demo_complaints'
    )
    unambiguous_text = "'The hinge snapped after two days'"
    assert insert_complaint(db, unambiguous_text) == ("folding widget", 1)
    assert insert_complaint(db, "'zzz'") == insert_complaint(db, "NULL") == ("a person", 1)
    assert insert_complaint(db, "repeat('hinge ', 4000000)") == ("folding widget", 1)

    role = f"intake_{secrets.token_hex(6)}"
    insert_as_other_role = f"""
        CREATE ROLE {role}; GRANT INSERT ON complaints TO {role}; SET ROLE {role};
        INSERT INTO complaints (body) VALUES ('hinge hinge hinge snapped');
        RESET ROLE; DROP OWNED BY {role}; DROP ROLE {role}
    """
    admin.execute_as_admin(insert_as_other_role, address)
    assert (
        fetch_scalar(db, "SELECT queue FROM complaints ORDER BY id DESC LIMIT 1")
        == "folding widget"
    )

    db.sql("CALL sqlml.retrain('router')")
    assert insert_complaint(db, unambiguous_text) == ("folding widget", 2)

    locking_connection = connect(address)
    locking_connection.sql("BEGIN; LOCK TABLE sqlml._lexicon")
    assert insert_complaint(db, unambiguous_text) == ("a person", None)
    locking_connection.sql("ROLLBACK")

    db.drop("router")
    assert insert_complaint(db, unambiguous_text) == ("a person", None)
