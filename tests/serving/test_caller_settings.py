"""Tests that predictions and views are independent of the caller's session settings."""

# ruff: noqa: F811

import shutil
from datetime import UTC, date, datetime

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sqlml
from sqlml.engines.duckdb.macro_rewriting import add_sort_directions
from tests.helpers import fetch_scalar, train_regression
from tests.served_models import (  # noqa: F401
    ALGORITHMS,
    SAMPLE,
    duckdb_models,
    fetch_rows,
    list_calls,
    normalize_rows,
    train_models,
)

DUCKDB_SETTINGS = """
SET TimeZone = 'Asia/Tokyo';
SET Calendar = 'buddhist';
SET default_order = 'desc';
SET default_null_order = 'nulls_first';
SET default_collation = 'nocase.noaccent';
SET integer_division = true;
SET ieee_floating_point_ops = false;
SET preserve_insertion_order = false
"""
POSTGRES_SETTINGS = """
SET TimeZone = 'Asia/Tokyo';
SET DateStyle = 'SQL, DMY';
SET IntervalStyle = 'sql_standard';
SET extra_float_digits = -5;
SET bytea_output = 'escape';
SET standard_conforming_strings = off;
SET array_nulls = off;
SET transform_null_equals = on;
SET search_path = shadow, pg_catalog, public
"""
# SHADOWING_OBJECTS creates an operator and functions that shadow unqualified pg_catalog names.
SHADOWING_OBJECTS = """
CREATE SCHEMA shadow;
CREATE FUNCTION shadow.zero(FLOAT8, FLOAT8) RETURNS FLOAT8 RETURN 0;
CREATE OPERATOR shadow.* (FUNCTION = shadow.zero, LEFTARG = FLOAT8, RIGHTARG = FLOAT8);
CREATE FUNCTION shadow.btrim(TEXT) RETURNS TEXT RETURN ''
"""


def build_algorithm_params(*fast_names):
    return [pytest.param(n, marks=() if n in fast_names else pytest.mark.slow) for n in ALGORITHMS]


def test_duckdb_functions_and_views_ignore_settings(duckdb_models, tmp_path):
    with duckdb.connect(shutil.copy(duckdb_models.path, tmp_path / "copy.duckdb")) as connection:
        views = connection.sql("SELECT view_name FROM duckdb_views() WHERE schema_name = 'sqlml'")
        selects = [f"FROM sqlml.{view}" for (view,) in views.fetchall() if "history" not in view]

        def read_views():
            return {select: fetch_rows(connection, select) for select in selects}

        view_rows = read_views()
        connection.execute(DUCKDB_SETTINGS)
        for call, expected in duckdb_models.answers.items():
            assert call.fetch_results(connection) == expected, call
        for select, rows in read_views().items():
            assert repr(rows) == repr(view_rows[select]), select


def test_duckdb_batches_ignore_and_restore_settings(duckdb_models, tmp_path):
    with duckdb.connect(shutil.copy(duckdb_models.path, tmp_path / "copy.duckdb")) as connection:
        db = sqlml.connect(connection)

        def predict_sample():
            source = f"SELECT * FROM {SAMPLE} AS sample"
            batches = {
                name: db.model(name).predict_table(source, keep=["id"]) for name in ALGORITHMS
            }
            return {name: normalize_rows(batch.to_dicts()) for name, batch in batches.items()}

        expected = predict_sample()
        connection.execute(DUCKDB_SETTINGS)
        assert predict_sample() == expected
        assert connection.sql("SELECT 7 / 2, 'a' = 'A'").fetchall() == [(3, True)]


@pytest.mark.parametrize("name", build_algorithm_params("bayes", "forecast"))
def test_postgres_predictions_ignore_settings(pg, postgres_url, connect, name):
    train_models(pg, [name])
    pg.sql(f"CREATE TABLE sample AS {SAMPLE}; {SHADOWING_OBJECTS}")
    caller = connect(postgres_url)
    caller.sql(POSTGRES_SETTINGS)

    def collect_results(db, prefix):
        """Write each result to a table, so that the owner's session formats every value."""
        selects = [call.render() for call in list_calls(pg, name)]
        for number, select in enumerate(selects):
            db.sql(f"CREATE TABLE public.{prefix}_{number} (sample_id) AS {select}")
        db.sql("RESET search_path")  # predict_table resolves its source with search_path.
        db.model(name).predict_table("sample", f"public.{prefix}_python", keep=["id"])
        db.sql(f"CALL sqlml.predict_table('{name}', 'sample', 'public.{prefix}_sql', ARRAY['id'])")
        suffixes = [*range(len(selects)), "python", "sql"]
        return [normalize_rows(pg.sql(f"TABLE {prefix}_{each}").to_dicts()) for each in suffixes]

    assert collect_results(caller, "actual") == collect_results(pg, "expected")


def test_text_inputs_ignore_time_zone_and_date_style(db, engine):
    db.sql(
        "CREATE TABLE t AS "
        "SELECT TIMESTAMPTZ '2026-02-01 00:00+00' + n * INTERVAL '1 hour' AS sent, "
        "n % 2 = 0 AS is_open, DATE '2026-01-01' + CAST(n * n AS INTEGER) AS day, n AS y "
        "FROM generate_series(0, 9) AS numbers (n)"
    )
    model = train_regression(db)
    rules = db.business_rules("m")
    rules.set([{"when": "sent < '2026-02-01 03:00'", "then": "early"}], otherwise="late")
    db.sql("SET TimeZone = 'Asia/Tokyo'")
    if engine == "postgresql":
        db.sql("SET DateStyle = 'ISO, DMY'")
    for sent in ("2026-02-01 03:00", "2026-02-01T05:00:00+02", datetime(2026, 2, 1, 3, tzinfo=UTC)):
        assert model.predict(sent, False, date(2026, 1, 10)) == pytest.approx(3)
        assert rules.decide(sent, False, None)[0][0] == "late"
    assert rules.decide("2026-02-01 02:59", False, None)[0][0] == "early"
    json = '{"sent": "2026-02-01 03:00", "is_open": false, "day": "2026-01-10"}'
    assert fetch_scalar(db, f"SELECT sqlml.m_predict_json('{json}')") == pytest.approx(3)
    db.sql(
        "CREATE TABLE naive AS SELECT TIMESTAMP '2026-02-01 03:00' AS sent, false AS is_open, "
        "DATE '2026-01-10' AS day"
    )
    assert model.predict_table("naive", keep=[])[0][0] == pytest.approx(3)
    for name, text in {"day": "01/02/2026", "is_open": "maybe", "sent": "soon"}.items():
        message = f'The input "{name}" takes .*, not "{text}"'
        with pytest.raises(sqlml.Error, match=message):
            model.predict(**dict.fromkeys(["sent", "is_open", "day"]) | {name: text})
        with pytest.raises(sqlml.Error, match=message):
            db.sql(f"""SELECT sqlml.m_predict_json('{{"{name}": "{text}"}}')""")


SORT_KEYS = st.lists(
    st.tuples(
        st.sampled_from(["a", "t.rows", "coalesce(a, t.rows)", "[a, 1]", "'ORDER BY ,)' || a"]),
        st.sampled_from(["", "ASC", "desc"]),
        st.sampled_from(["", "NULLS FIRST", "nulls last", "-- DESC,\n"]),
    ).map(" ".join),
    min_size=1,
    max_size=3,
).map(", ".join)
SORTING_QUERIES = [
    "SELECT id FROM t ORDER BY {}, id",
    "SELECT id FROM t ORDER BY {}, id LIMIT 4",
    "SELECT array_agg(id ORDER BY {}, id) FROM t",
    "SELECT id, sum(id) OVER (ORDER BY {}, id ROWS 1 PRECEDING) FROM t ORDER BY id",
]


def test_explicit_sort_directions_match_default_order_under_any_setting():
    default_session, reversed_session = duckdb.connect(), duckdb.connect()
    reversed_session.execute(DUCKDB_SETTINGS)
    for connection in (default_session, reversed_session):
        connection.execute(
            "CREATE TABLE t AS SELECT range AS id, nullif(range % 3, 1) AS a, "
            "nullif(range % 4, 2) AS rows FROM range(12)"
        )

    @settings(max_examples=40)
    @given(st.sampled_from(SORTING_QUERIES), SORT_KEYS)
    def assert_same_order(query, sort_keys):
        select = query.format(sort_keys)
        assert (
            reversed_session.sql(add_sort_directions(select)).fetchall()
            == default_session.sql(select).fetchall()
        )

    assert_same_order()
    default_session.close()
    reversed_session.close()
