"""Tests that business rules parse values as the model does, and of the gate's rule checks."""

import pytest

import sqlml
from tests.helpers import (
    fetch_scalar,
    get_live_version,
    load_columns,
    quote_literal,
    train_bayes,
    train_regression,
)

COUNTRIES = ["Iran", "Perú", "Chad", "100%"]
LARGE_INTEGER = 2**53


def create_payments(db, countries=COUNTRIES, labels=("fraud", "ok"), row_count=40):
    load_columns(
        db,
        country=[countries[n // 2 % len(countries)] for n in range(row_count)],
        amount=[n + 100.0 * (n % 2) for n in range(row_count)],
        label=[labels[n % 2] for n in range(row_count)],
    )


def train_payments_model(db, **options):
    create_payments(db)
    options = {"target": "label", "features": ["country", "amount"], "holdout": 0} | options
    db.train("m", sqlml.NaiveBayes(**options), "t")


def set_condition(db, condition):
    rules = db.business_rules("m")
    rules.set([{"name": "r", "when": condition, "then": "fired"}], otherwise="not fired")
    return rules


def select_matching_values(db, condition, values, arguments="{}, 1"):
    set_condition(db, condition)
    call = f"SELECT outcome FROM sqlml.m_decide({arguments})"
    return [each for each in values if fetch_scalar(db, call.format(each)) == "fired"]


@pytest.mark.parametrize(
    ("condition", "change", "reason"),
    [
        (
            "prediction = 'fraud'",
            {"labels": ("Fraud", "ok")},
            'rule "r" tests for the label "fraud", which is now "Fraud"',
        ),
        (
            "country IN ('Chad', 'Iran ')",
            {"countries": ["Persia", *COUNTRIES[1:]]},
            'rule "r" tests for the level "Iran" of "country", which the new version lacks',
        ),
    ],
)
def test_gate_rejects_version_without_value_referenced_by_rule(
    db_and_retrain, condition, change, reason
):
    db, retrain = db_and_retrain
    train_payments_model(db)
    set_condition(db, condition)
    assert retrain()[0] == "succeeded"
    create_payments(db, **change)
    status, message = retrain()
    assert (status, get_live_version(db)) == ("held_back", 2)
    assert reason in message


def test_gate_counts_missing_labels_and_levels_that_rules_reference(db):
    train_payments_model(db)
    create_payments(db, ["IRAN", "Perú", "Chad", "1000"], ("Fraud", "ok"))
    db.retrain("m", promote=False)
    reasons = db._backend.dialect.render(
        "business_rules/list_lost_references",
        model="m",
        run="(SELECT max(version_id) AS version_id, min(version_id) AS live_version_id "
        "FROM sqlml._versions)",
    )
    expected_counts = {
        "probability_of('fraud') > 0.1": 1,
        "prediction LIKE 'fr%' AND 'Iran' <> trim(country)": 2,
        "country = '100%'": 1,
        "prediction ILIKE 'fr%' OR lower(country) = 'iran'": 0,
        "prediction = 'ok' AND country LIKE 'Cuba' AND country = 'Perú'": 0,
        # A label of the newest version is accepted, so a rule can change before the promotion.
        "prediction = 'Fraud'": 0,
    }
    for condition, expected_count in expected_counts.items():
        rules = set_condition(db, condition)
        assert len(db.sql(reasons)) == expected_count, condition
    rules.restore(1)
    assert len(db.sql(reasons)) == 1
    rules.remove()
    assert len(db.sql(reasons)) == 0


def test_rule_and_model_normalize_category_identically(db):
    train_payments_model(db)
    iran = [quote_literal(text) for text in ("Iran", "Iran ", " Iran", "\u00a0Iran\u3000")]
    peru = [quote_literal(text) for text in ("Perú", "Peru\u0301 ")]
    blank = ["NULL", "''", "'  '"]
    inputs = [*iran, *peru, *blank, "'iran'"]
    assert select_matching_values(db, "country = 'Iran'", inputs) == iran
    assert select_matching_values(db, "country IN ('Peru\u0301', ' Chad')", inputs) == peru
    assert select_matching_values(db, "country <> 'Iran'", [*iran, *peru, *blank]) == peru
    assert select_matching_values(db, "country LIKE 'I%n'", inputs) == iran
    assert select_matching_values(db, "country IS NULL", inputs) == blank


def select_true_conditions(db, conditions, arguments):
    """Return the `conditions` that are true for the call with `arguments`."""
    remaining = list(conditions)
    while remaining:
        rules = db.business_rules("m")
        rules.set(
            [{"when": f"({each}) IS NOT TRUE", "then": each} for each in remaining],
            otherwise="none",
        )
        outcome = fetch_scalar(db, f"SELECT outcome FROM sqlml.m_decide({arguments})")
        if outcome == "none":
            break
        remaining.remove(outcome)
    return remaining


def test_blank_category_is_null_in_every_operation(db):
    train_payments_model(db)
    conditions = [
        "coalesce(country, 'Chad') = 'Chad'",
        "coalesce(lower(country), 'chad ') IN ('chad')",
        "least(country, 'Chad') = 'Chad'",
        "length(country) IS NULL",
        "trim(country) IS NULL",
        "(country NOT IN ('Iran')) IS NULL",
        "(country < 'Iran') IS NULL",
        "(country LIKE '%') IS NULL",
    ]
    for blank in ("NULL", "''", "' \u00a0'"):
        assert select_true_conditions(db, conditions, f"{blank}, 1") == conditions
    for condition in ("country = ''", "country NOT IN ('Iran', ' ')"):
        with pytest.raises(sqlml.Error, match="A blank country is NULL"):
            set_condition(db, condition)


def test_legacy_rule_is_recompiled_with_normalized_category(db):
    """Rules stored by 0.1.0 are recompiled as described in docs/upgrading.md."""
    train_payments_model(db)
    rules = set_condition(db, "country IS NULL")
    # Release 0.1.0 accepted this condition, which was true for each of the inputs below.
    condition = "country LIKE ' %' OR country = '' OR country <> 'Iran'"
    db.sql(
        f"UPDATE sqlml._business_rules SET condition = {quote_literal(condition)} WHERE place = 1"
    )
    db.sql(db.emit("m"))  # The emitted SQL recompiles the stored conditions, as a migration does.
    outcomes = [rules.decide(country, 1)[0][0] for country in (" Iran", "", "Chad")]
    assert outcomes == ["not fired", "not fired", "fired"]


def test_decimal_arithmetic_is_exact(db):
    db.sql(
        "CREATE TABLE t AS SELECT CAST(n % 2 * 0.1 AS DECIMAL(20, 2)) AS rate, "
        f"CAST({LARGE_INTEGER} + n % 2 AS DECIMAL(38, 0)) AS account, n AS amount, "
        "CAST(n % 2 AS TEXT) AS label FROM generate_series(1, 20) AS numbers (n)"
    )
    db.train(
        "m",
        sqlml.NaiveBayes(
            target="label",
            categorical=["rate", "account"],
            features=["rate", "account", "amount"],
            holdout=0,
        ),
        "t",
    )
    max_decimal = "9" * 38
    conditions = [
        "rate + 0.2 = 0.3",
        "rate + rate + rate = 3e-1",
        "0.3 - rate IN (0.2, amount)",
        "abs(-rate - 0.2) BETWEEN 0.3 AND 0.3",
        "greatest(rate, 0.05) + coalesce(+rate, 0.5) + 0.1 = 0.3",
        "(rate + 0.2) * 1 = 0.3",
        "rate < 0.1000000000000000000001",
        f"rate + {max_decimal} + {max_decimal} > {max_decimal}",
        f"account NOT IN ({LARGE_INTEGER + 1}, 0.5)",
        f"account NOT IN ({LARGE_INTEGER + 1}, amount)",
        f"account NOT BETWEEN {LARGE_INTEGER + 1} AND amount * 1e20",
        f"-account <> -{LARGE_INTEGER + 1}",
        "account + rate > account",
        f"coalesce(account, 0.5) + 1e-38 < {LARGE_INTEGER + 1}",
    ]
    assert select_true_conditions(db, conditions, f"0.1, {LARGE_INTEGER}, 1") == conditions
    conditions = ["account + rate = 99999999999999999999999999999999999998.9", "rate < 0"]
    assert select_true_conditions(db, conditions, f"-0.1, {max_decimal}, 1") == conditions
    conditions = ["abs(rate) + 1 IS NULL", "coalesce(account, 0.5) = 0.5"]
    assert select_true_conditions(db, conditions, "NULL, NULL, 1") == conditions


@pytest.mark.parametrize("type", ["BIGINT", "NUMERIC(20, 0)"])
def test_integers_are_compared_exactly(db, type):
    db.sql(
        f"CREATE TABLE t AS SELECT CAST({LARGE_INTEGER} + n % 2 AS {type}) AS account, "
        f"n AS amount, CAST({LARGE_INTEGER} + n % 2 AS BIGINT) AS label "
        "FROM generate_series(1, 20) AS numbers (n)"
    )
    options = {"features": ["account", "amount"], "categorical": "account", "holdout": 0}
    db.train("m", sqlml.NaiveBayes(target="label", **options), "t")
    accounts = [LARGE_INTEGER, LARGE_INTEGER + 1]
    for condition in (
        f"account = {LARGE_INTEGER + 1}",
        f"account > {LARGE_INTEGER}",
        f"account NOT IN (1, {LARGE_INTEGER})",
        f"coalesce(abs(account), 0) - 1 BETWEEN {LARGE_INTEGER} AND {LARGE_INTEGER}",
        f"prediction = {LARGE_INTEGER + 1}",
        f"probability_of({LARGE_INTEGER + 1}) > 0.5",
    ):
        assert select_matching_values(db, condition, accounts) == [LARGE_INTEGER + 1], condition
    with pytest.raises(sqlml.Error, match="amount is a double, which cannot distinguish"):
        set_condition(db, f"amount = {LARGE_INTEGER + 1}")


@pytest.mark.parametrize(
    "algorithm",
    [
        sqlml.NaiveBayes(target="label", holdout=0),
        sqlml.NaiveBayes(target="label", holdout=0, max_levels=3),
        sqlml.DecisionTree(target="label", holdout=0),
        sqlml.NearestNeighbors(target="label", holdout=0),
        sqlml.KMeans(features=["country", "amount"], k=2, restarts=1),
        sqlml.LinearRegression(target="amount", features="label", by="country", holdout=0),
    ],
    ids=["bayes", "merged_levels", "tree", "neighbors", "kmeans", "groups"],
)
def test_rule_with_unknown_level_is_rejected_with_suggestion(new_duckdb, algorithm):
    db = new_duckdb()
    create_payments(db, ["Iran", "Iran", "Perú", "Chad", "Cuba", "Iran"])
    db.train("m", algorithm, "t")
    for condition in ("country = 'Irna'", "trim(country) <> 'iran'", "lower(country) = 'Iran'"):
        with pytest.raises(sqlml.Error, match=r'no level .* Did you mean "[iI]ran"'):
            set_condition(db, condition)
    assert set_condition(db, "country IN ('Iran', 'Perú')").version == 1


def test_gate_rejects_version_without_group_referenced_by_rule(db):
    create_payments(db)
    train_regression(db, target="amount", features="label", by="country")
    set_condition(db, "country = 'Chad'")
    create_payments(db, ["Iran", "Perú", "Tchad", "100%"])
    assert 'the group "Chad" of "country"' in db.retrain("m").held_back


def test_rule_ignores_case_of_case_insensitive_category(db, engine):
    type = "TEXT COLLATE NOCASE" if engine == "duckdb" else "citext"
    if engine == "postgresql":
        db.sql("CREATE EXTENSION citext")
    create_payments(db)
    db.sql(f"CREATE TABLE payments (country {type}, amount FLOAT8, label TEXT)")
    db.sql("INSERT INTO payments SELECT * FROM t")
    db.train("m", sqlml.NaiveBayes(target="label", holdout=0), "payments")
    inputs = ["'Iran'", "'iran '", "'Chad'"]
    for condition in (
        "country = 'IRAN'",
        "coalesce(country, 'Chad') = 'IRAN'",
        "country LIKE 'Ir%'",
    ):
        assert select_matching_values(db, condition, inputs) == inputs[:2]


def test_mentions_matches_unicode_variants_of_word(db):
    train_bayes(db)
    inputs = [quote_literal(text) for text in ("re\u00adfund", "\uff32\uff25fund!", "refunds")]
    assert select_matching_values(db, "mentions('refund')", inputs, "{}") == inputs[:2]
