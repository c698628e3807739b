"""Tests that DuckDB and PostgreSQL return equal results, or both fail, on edge-case inputs."""

import math
import os
from dataclasses import dataclass
from datetime import date, timedelta
from random import Random

import pyarrow as pa
import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

import sqlml
from sqlml.algorithms import ALGORITHMS
from sqlml.core.errors import DatabaseError
from sqlml.engines.duckdb.dialect import DUCKDB
from tests.algorithms.test_properties import LABELS, TEXTS
from tests.helpers import approximate_rows

ROWS = 48
NAMES = ["a'b\"c", "<x> #1", "$sql$ %s", "É \\n", "select", "x_1", "{{ y }}", "--;/*", "?:1", "表"]
LEVELS = [
    "é",
    "e\u0301",
    "\u00a0é ",
    "it's",
    "\\",
    "<weight:double>",
    "NULL",
    "😀",
    "A",
    "a",
    "\t",
    "",
    None,
]
NUMBERS = [5e-324, -1e-170, math.nan, math.inf, -1.7e308, -0.0, None]
CODES = [2**53, 2**53 + 1, -(2**63), 2**63 - 1, None]

# CASES maps each algorithm name to (options that name columns, other options).
TABULAR = {"features": ["number", "tiny", "level", "code"], "categorical": ["code"]}
OF_COLUMNS, OF_TEXT = TABULAR | {"target": "label"}, {"text": ["text"], "target": "label"}
CASES = {
    "naive-bayes": (OF_COLUMNS | OF_TEXT, {}),
    "linear-regression": (TABULAR | {"target": "amount"}, {}),
    "logistic-regression": (OF_COLUMNS, {}),
    "linear-svm": (OF_TEXT, {"holdout": 0}),
    "decision-tree": (OF_COLUMNS, {"max_depth": 2}),
    "random-forest": (TABULAR | {"target": "amount"}, {"trees": 2, "max_depth": 2, "holdout": 0}),
    "gradient-boosting": (OF_COLUMNS, {"trees": 2, "max_depth": 1, "holdout": 0}),
    "nearest-neighbors": (OF_COLUMNS, {}),
    "kmeans": (TABULAR, {"k": 2, "restarts": 1}),
    "association-rules": (
        {"basket": "code", "item": "level"},
        {"max_length": 2, "min_support": 0.3},
    ),
    "recommender": ({"user": "code", "item": "level", "rating": "number"}, {"holdout": 0}),
    "forecast": ({"time": "day", "value": "number", "by": "label"}, {"period": 1}),
}


@dataclass
class GeneratedTable:
    names: dict[str, str]  # Maps each column role, such as "label", to the column name.
    rows: pa.Table


@st.composite
def generate_tables(draw):
    """Generate tables that each contain every kind of edge-case value, to minimize trainings."""
    seed = draw(st.integers(0, 1000))
    assume(seed)  # Reject seed 0, which Hypothesis would always use for the first example.
    random = Random(seed)

    def interleave_values(usual, odd):
        values = [*odd, *(usual() for _ in range(ROWS))][:ROWS]
        random.shuffle(values)
        return values

    levels = [*LEVELS, *draw(st.lists(LABELS, max_size=3))]
    labels = ["it's \\", "É" + draw(LABELS)]
    tiny, scale = (draw(st.sampled_from(each)) for each in ([1e-170, 5e-324], [1, 1e-30, 1e30]))
    columns = {
        "number": interleave_values(lambda: scale * random.gauss(3, 2), NUMBERS),
        "tiny": interleave_values(lambda: tiny * random.gauss(1, 3), []),
        "level": interleave_values(lambda: random.choice(levels[:5]), levels),
        "code": interleave_values(lambda: random.choice(CODES), CODES),
        "text": interleave_values(
            lambda: " ".join(random.choices(["wins", "É", "e\u0301", "ΟΔΟΣ", "it's", "表"], k=3)),
            [*levels, "x" * 3000, *draw(st.lists(TEXTS, max_size=5))],
        ),
        "label": interleave_values(lambda: random.choice(labels), ["", None]),
        "amount": interleave_values(lambda: random.gauss(0, 5), NUMBERS),
        "day": [date(2024, 1, 1) + timedelta(day) for day in range(ROWS)],
    }
    names = dict(zip(columns, draw(st.permutations(NAMES)), strict=False))
    return GeneratedTable(names, pa.table(list(columns.values()), names=list(names.values())))


def get_predictions_or_error(db, name, table):
    """Train algorithm `name` on `table`, and return its predictions, or the error on failure."""
    columns, options = CASES[name]
    named = {
        option: table.names[job] if isinstance(job, str) else [table.names[each] for each in job]
        for option, job in columns.items()
    }
    db.load(table.rows, "t", replace=True)
    try:
        model = db.train("m", ALGORITHMS[name](**named, **options), "t", replace=True)
        level = DUCKDB.quote(table.names["level"])
        with_baskets = f"SELECT *, ARRAY[{level}] AS items FROM t"
        predicted = model.predict_table(with_baskets, keep=[table.names["day"]])
    except DatabaseError:
        raise
    except sqlml.Error as error:
        return [(str(error),)]
    return [(model.facts()["rows_used"],), *sorted(predicted.rows, key=lambda row: row[0])]


def test_cases_cover_every_algorithm():
    assert set(CASES) == set(ALGORITHMS)


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=int(os.environ.get("SQLML_TEST_EXAMPLES", "1")), phases=[Phase.generate])
@given(table=generate_tables())
def test_engines_return_equal_predictions_or_both_reject_input(new_duckdb, pg, name, table):
    # The linear-svm text solver stops early, and its summation order differs by engine.
    tolerance = 1e-3 if name == "linear-svm" else 1e-6
    assert get_predictions_or_error(new_duckdb(), name, table) == approximate_rows(
        get_predictions_or_error(pg, name, table), tolerance
    )
