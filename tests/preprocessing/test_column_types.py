"""Tests that value equality is preserved for every column type and session setting."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import sqlml
from sqlml.engines.postgresql.dialect import POSTGRES
from tests.helpers import fetch_scalar, load_columns, train_regression

TWO_TO_53 = 2**53
NONDEFAULT_SETTINGS = {
    "duckdb": "SET TimeZone = 'America/St_Johns'; SET Calendar = 'japanese'",
    "postgresql": "SET TimeZone = 'America/St_Johns'; SET DateStyle = 'German, DMY'; "
    "SET IntervalStyle = iso_8601; SET extra_float_digits = -3; SET bytea_output = escape",
}
VALUE_PAIRS = {
    "TIMESTAMPTZ": ("2024-01-01 10:00:00+00", "2024-07-01 10:00:00.5+00"),
    "DATE": ("2024-01-02", "2024-02-01"),
    "INTERVAL": ("14 months 3 days", "90 minutes"),
    "DOUBLE PRECISION": ("0.1234567890123456", "0.1234567890123457"),
    "NUMERIC(20,0)": (str(TWO_TO_53), str(TWO_TO_53 + 1)),
}


def create_two_value_table(db, type, first, second):
    """Create the table t, whose column v has two values that determine y and label."""
    db.sql(f"""
        CREATE TABLE t AS
        SELECT CAST(CASE i % 2 WHEN 0 THEN '{first}' ELSE '{second}' END AS {type}) AS v,
            i / 7.0 AS x, 10.0 + 10 * (i % 2) AS y, 'label ' || i % 2 AS label,
            DATE '2024-01-01' + CAST(floor(i / 2.0) AS INTEGER) AS day
        FROM generate_series(0, 39) AS numbers (i)
    """)


def count_mismatches(db, call, expected):
    return fetch_scalar(db, f"SELECT count(*) FROM t WHERE ({call} = {expected}) IS NOT TRUE")


@pytest.mark.parametrize("type", VALUE_PAIRS)
def test_category_and_group_ignore_session_settings(db, engine, type):
    create_two_value_table(db, type, *VALUE_PAIRS[type])
    db.sql("SET TimeZone = 'Asia/Tokyo'")
    category = train_regression(db, name="category", features="v", categorical="v")
    train_regression(db, name="grouped", features="x", by="v")
    db.sql(NONDEFAULT_SETTINGS[engine])

    for call in (
        "sqlml.category_predict(v)",
        "sqlml.grouped_predict(x, v)",
        "(SELECT prediction FROM sqlml.category_score(v))",
        "(SELECT prediction FROM sqlml.grouped_score(x, v))",
    ):
        assert count_mismatches(db, f"round({call})", "y") == 0, call
    assert category.predict_table("t", keep=["y"]).rows[1] == approx((20, 20))
    if engine == "postgresql":
        db.sql("CALL sqlml.retrain('category')")
    else:
        db.retrain("category")
    levels = "SELECT count(DISTINCT term) FROM sqlml.terms_history WHERE kind = 'level'"
    assert fetch_scalar(db, levels) == 2


@pytest.mark.parametrize("type", ["TIMESTAMPTZ", "NUMERIC(20,0)"])
def test_label_user_and_series_ignore_session_settings(db, engine, type):
    create_two_value_table(db, type, *VALUE_PAIRS[type])
    db.sql("SET TimeZone = 'Asia/Tokyo'")
    classifier = db.train("c", sqlml.NaiveBayes(target="v", features="label"), "t")
    db.train("f", sqlml.Forecast(time="day", value="y", by="v"), "t")
    db.train("r", sqlml.Recommender(user="v", item="label", holdout=0), "t")
    db.sql(NONDEFAULT_SETTINGS[engine])

    assert count_mismatches(db, "sqlml.c_predict(label)", "v") == 0
    assert classifier.evaluate("t").metrics["accuracy"] == 1
    assert count_mismatches(db, "round(sqlml.f_predict(DATE '2024-01-22', v))", "y") == 0
    # The only recommendation for a known user is the item absent from the user's history.
    assert count_mismatches(db, "(sqlml.r_predict(v) <> label)", "true") == 0


@pytest.mark.parametrize(
    "algorithm",
    [
        sqlml.NaiveBayes(target="label", features="v", categorical="v"),
        sqlml.LogisticRegression(target="label", features="v", categorical="v"),
        sqlml.DecisionTree(target="label", features="v", categorical="v"),
        sqlml.NearestNeighbors(target="label", features="v", categorical="v"),
    ],
    ids=lambda algorithm: algorithm.name,
)
def test_legacy_level_stored_in_local_time_zone_matches_input(db, algorithm):
    """Release 0.1.0 stored timestamptz levels in the training session's time zone."""
    create_two_value_table(db, "TIMESTAMPTZ", *VALUE_PAIRS["TIMESTAMPTZ"])
    db.train("m", algorithm, "t", promote=False)
    db.sql("UPDATE sqlml._terms SET level = replace(replace(level, ' 10:', ' 19:'), '+00', '+09')")
    db.promote("m", 1)
    assert count_mismatches(db, "sqlml.m_predict(v)", "label") == 0
    assert count_mismatches(db, "(SELECT prediction FROM sqlml.m_score(v))", "label") == 0


def test_postgres_renders_zoned_values_as_utc_casts(pg):
    values = {
        "timestamptz": ["2024-03-31 01:30:00.25+00", "0044-03-15 12:00+00 BC", "infinity"],
        "tstzrange": ["[2024-01-01 00:00+00,2024-07-01 00:00+00)", "(,2024-01-01+00]", "empty"],
    }
    macros = sqlml.engines.templates.load_macros(POSTGRES, "common/macros.sql")
    for type, texts in values.items():
        column = pg._backend.get_columns(f"(SELECT CAST(NULL AS {type}) AS v)")[0]
        for typed in (f"CAST('{text}' AS {type})" for text in texts):
            expected = fetch_scalar(pg, f"SET TimeZone = UTC; SELECT CAST({typed} AS TEXT)")
            rendered = macros.format_column_value(typed, column)
            assert (
                fetch_scalar(pg, f"SET TimeZone = 'Asia/Kathmandu'; SELECT {rendered}") == expected
            )


def test_zoneless_json_timestamp_is_utc(db, engine):
    create_two_value_table(db, "TIMESTAMPTZ", *VALUE_PAIRS["TIMESTAMPTZ"])
    model = train_regression(db, features="v", categorical="v")
    db.sql("SET TimeZone = 'Asia/Tokyo'")
    assert fetch_scalar(
        db, """SELECT sqlml.m_predict_json('{"v": "2024-01-01 10:00"}')"""
    ) == approx(10)
    assert model.predict(datetime(2024, 1, 1, 10, tzinfo=UTC)) == approx(10)


@pytest.mark.parametrize("type", ["NUMERIC(20,0)", "NUMERIC(30,4)"])
def test_high_precision_decimal_levels_remain_distinct(db, type):
    create_two_value_table(db, type, str(TWO_TO_53), str(TWO_TO_53 + 1))
    model = train_regression(db, features="v", categorical="v")
    assert [model.predict(TWO_TO_53), model.predict(TWO_TO_53 + 1)] == approx([10, 20])
    assert fetch_scalar(
        db, f"""SELECT sqlml.m_predict_json('{{"v": {TWO_TO_53 + 1}}}')"""
    ) == approx(20)


def test_low_precision_decimal_category_has_double_argument_type(db):
    create_two_value_table(db, "NUMERIC(5,2)", "1.5", "2.25")
    model = train_regression(db, features="v", categorical="v")
    assert model.signature.arguments[0].type == "DOUBLE PRECISION"


def test_money_column_is_read_as_numeric_feature(pg):
    pg.sql("""
        CREATE TABLE t AS
        SELECT CAST(i * 100.25 AS money) AS price, CAST(i * 200.5 + 1 AS money) AS y,
            DATE '2024-01-01' + i AS day
        FROM generate_series(1, 40) AS numbers (i)
    """)
    model = train_regression(pg, exclude="day")
    assert model.predict(1000.5) == approx(2002)
    assert model.evaluate("t").metrics["r2"] == approx(1)
    pg.sql("CALL sqlml.predict_table('m', 't', 'scored'); ")
    assert fetch_scalar(pg, "SELECT max(abs(prediction - CAST(y AS numeric))) FROM scored") < 1e-6
    assert pg.train("tree", sqlml.DecisionTree(target="y"), "t").signature.returns == (
        "DOUBLE PRECISION"
    )
    forecast = pg.train("f", sqlml.Forecast(time="day", value="price"), "t")
    assert forecast.predict("2024-02-11") == approx(41 * 100.25, rel=0.01)
    assert pg.describe("t")["columns"].to_dicts()[0]["min"] == 100.25


@pytest.fixture(params=["citext", "domain", "collation", "duckdb"])
def case_insensitive_type(request, connect, new_duckdb):
    """Return a database, and a text type whose equality ignores case."""
    if request.param == "duckdb":
        return new_duckdb(), "TEXT COLLATE NOCASE"
    db = connect(request.getfixturevalue("postgres_url"))
    db.sql("""
        CREATE EXTENSION citext;
        CREATE DOMAIN name_type AS citext;
        CREATE COLLATION caseless
            (provider = icu, locale = 'und-u-ks-level2', deterministic = false)
    """)
    types = {"citext": "citext", "domain": "name_type", "collation": "TEXT COLLATE caseless"}
    return db, types[request.param]


def test_case_insensitive_values_are_equal(case_insensitive_type):
    db, type = case_insensitive_type
    db.sql(f"""
        CREATE TABLE t (carrier {type}, label {type}, y FLOAT8, day DATE);
        INSERT INTO t
        SELECT (ARRAY['Courier', 'Post'])[i % 2 + 1], (ARRAY['Fast', 'Slow'])[i % 2 + 1],
            10 + 10 * (i % 2), DATE '2024-01-01' + CAST(floor(i / 2.0) AS INTEGER)
        FROM generate_series(0, 39) AS numbers (i);
        UPDATE t SET carrier = upper(carrier), label = lower(label) WHERE day < DATE '2024-01-04'
    """)
    regression = train_regression(db, features="carrier")
    assert [regression.predict("courier"), regression.predict("pOST")] == approx([10, 20])
    assert count_mismatches(db, "round(sqlml.m_predict(carrier))", "y") == 0
    assert regression.predict_table("SELECT 'post' AS carrier").rows == [("post", approx(20))]

    classifier = db.train("c", sqlml.NaiveBayes(target="label", features="carrier"), "t")
    assert [label for label, _ in classifier.rank("courier")] == ["Fast", "Slow"]
    assert classifier.evaluate("t").metrics["accuracy"] == 1

    forecast = db.train("f", sqlml.Forecast(time="day", value="y", by="carrier"), "t")
    assert forecast.predict("2024-01-22", "post") == approx(20)
    assert {row["series"] for row in forecast.forecast(1).to_dicts()} == {"Courier", "Post"}


def test_case_insensitive_users_and_items_are_equal(case_insensitive_type):
    db, type = case_insensitive_type
    db.sql(f"""
        CREATE TABLE t (buyer {type}, item {type});
        INSERT INTO t VALUES ('Ann', 'Tea'), ('ANN', 'Jam'), ('Bob', 'tea'), ('bob', 'Jam'),
            ('Cy', 'Tea'), ('Di', 'Egg'), ('Ed', 'Egg'), ('Flo', 'Egg'), ('Gus', 'Egg')
    """)
    recommender = db.train("r", sqlml.Recommender(user="buyer", item="item", holdout=0), "t")
    assert recommender.predict("CY") == "Jam"
    assert [row[0] for row in recommender.similar("JAM")] == ["Tea"]
    rules = db.train("a", sqlml.AssociationRules(basket="buyer", item="item"), "t")
    assert rules.predict(["jAM"]) == "Tea"


def test_accent_insensitive_levels_are_equal(db, engine):
    collation = "NOACCENT"
    if engine == "postgresql":
        locale = "locale = 'und-u-ks-level1', deterministic = false"
        db.sql(f"CREATE COLLATION {collation} (provider = icu, {locale})")
    db.sql(f"""
        CREATE TABLE t (city TEXT COLLATE {collation}, y FLOAT8);
        INSERT INTO t VALUES ('Genève', 10), ('Geneve', 10), ('Zürich', 20), ('Zürich', 20)
    """)
    assert train_regression(db).predict("Zurich") == approx(20)


def test_default_collation_levels_are_case_sensitive(db):
    load_columns(db, grade=["a", "A"] * 5, y=[10, 20] * 5)
    model = train_regression(db)
    assert [model.predict("a"), model.predict("A")] == approx([10, 20])


def test_training_accepts_padded_and_enum_columns(pg):
    pg.sql("""
        CREATE TYPE verdict AS ENUM ('no', 'yes');
        CREATE TABLE t (code CHAR(8), label verdict);
        INSERT INTO t VALUES ('a', 'no'), ('a', 'no'), ('b', 'yes'), ('b', 'yes')
    """)
    model = pg.train("m", sqlml.NaiveBayes(target="label"), "t")
    assert model.predict("b") == "yes"
    assert count_mismatches(pg, "sqlml.m_predict(code)", "label") == 0


def create_text_numbers(db, *extra_values):
    amounts = [f"{index}.5" for index in range(100)] + list(extra_values)
    load_columns(db, amount=amounts, y=[2.0 * index + 1 for index in range(len(amounts))])


@pytest.mark.parametrize("text", ["1,000", "fifty", "12 kg"])
def test_invalid_number_is_rejected_by_every_interface(db, text):
    create_text_numbers(db)
    model = train_regression(db)
    for predict in (
        lambda: model.predict(text),
        lambda: model.explain(text),
        lambda: db.sql(f"SELECT sqlml.m_predict('{text}')"),
        lambda: db.sql(f"SELECT sqlml.m_predict_json('{json.dumps({'amount': text})}')"),
        lambda: model.predict_table(f"SELECT '{text}' AS amount"),
        lambda: model.evaluate(f"SELECT '{text}' AS amount, 1 AS y"),
    ):
        with pytest.raises(sqlml.Error, match=f'^The column "amount" is read as .* "{text}"'):
            predict()
    assert model.predict("\u00a01e3\t") == approx(2000)
    assert model.predict("N/A") == model.predict(" ") == model.predict(None)


def test_invalid_number_fails_retraining(db_and_retrain):
    db, retrain = db_and_retrain
    create_text_numbers(db)
    train_regression(db)
    db.sql("INSERT INTO t VALUES ('fifty', 101)")
    status, message = retrain()
    assert status == "failed"
    assert '"fifty"' in message


def test_invalid_numbers_option_treats_non_numeric_text_as_missing(db):
    create_text_numbers(db, "fifty")
    with pytest.raises(sqlml.Error, match="invalid_numbers"):
        train_regression(db)
    with pytest.raises(sqlml.Error, match="invalid_numbers"):
        train_regression(db, target="amount")
    with pytest.raises(sqlml.Error, match="invalid_numbers"):
        db.train("f", sqlml.Forecast(time="y", value="amount"), "t")
    model = train_regression(db, invalid_numbers="missing")
    assert model.predict("fifty") == model.predict(None)


def test_stored_definition_defaults_invalid_numbers_to_missing():
    stored = sqlml.NaiveBayes.from_stored_values({"text": ["body"], "target": "label"})
    assert stored.invalid_numbers == "missing"


def test_out_of_range_numbers_match_python_floats(db):
    create_text_numbers(db)
    as_text = train_regression(db, name="as_text")
    as_double = train_regression(db, "SELECT CAST(amount AS FLOAT8) AS amount, y FROM t")

    @given(
        st.from_regex(r"-?[1-9](\.[0-9]{1,3})?e-?(0|5|99|100|307|309|400|9{12})", fullmatch=True)
    )
    @settings(max_examples=12)
    def check_predictions(text):
        expected = approx(2 * float(text) if abs(float(text)) < 1e100 else 100, abs=1e-9)
        assert as_text.predict(text) == expected
        assert as_double.predict(text) == expected
        assert as_double.predict_table(f"SELECT '{text}' AS amount").rows[0][1] == expected
        assert (
            fetch_scalar(db, f"""SELECT sqlml.m_predict_json('{{"amount": "{text}"}}')""")
            == expected
        )

    check_predictions()
    assert fetch_scalar(db, """SELECT sqlml.m_predict_json('{"amount": 1e400}')""") == approx(100)
    assert as_double.predict_table("SELECT 1e400 AS amount", keep=[]).rows == [(approx(100),)]


@pytest.mark.parametrize("first_coded_row", [0, 10_500])
def test_describe_counts_alphanumeric_codes_as_non_missing(db, first_coded_row):
    invoices = [
        f"{'C' * (index % 50 == 0 and index >= first_coded_row)}{536_000 + index // 3}"
        for index in range(11_000)
    ]
    load_columns(db, invoice=invoices)
    [column] = db.describe("t")["columns"].to_dicts()
    assert (column["missing"], column["distinct"]) == (0, len(set(invoices)))
