"""Test data and assertions for comparing the models trained by two engines."""

from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest

from sqlml.registry import transfer

COLUMNS = ["x", "X 2", "kind", "day"]
WORDS = np.array(
    ["hinge", "hinges", "broke", "Broken", "batteries", "the", "cafe\u0301", "İz", "${a}"]
)


def generate_rows(rows=600, seed=0):
    random = np.random.default_rng(seed)
    x, kind = (
        random.normal(size=(rows, 2)),
        random.choice(["a", " a", "a\u00a0", "b'", "c\\", "é"], rows),
    )
    y = x @ [1, 2] + (kind == "a") + random.normal(size=rows)
    return pa.table(
        {
            "id": range(rows),
            "x": x[:, 0] + 100,
            "X 2": pa.array(x[:, 1], mask=random.random(rows) < 0.05),
            "kind": kind,
            "day": [date(2024, 1, 1) + timedelta(int(n)) for n in random.integers(0, 300, rows)],
            "y": y,
            "label": np.where(y > 0, "yes", "no"),
            "grade": np.array([1e-5, 0.0005, 12345678.5])[np.digitize(y, [-1, 1])],
            "body": [" ".join(random.choice(WORDS[int(n > 0) :][:8], 5)) + "!" for n in y],
            "user": random.integers(0, 60, rows),
            "item": [f"i{n}" for n in random.zipf(1.4, rows) % 25],
            "items": [[f"i{n % 40}" for n in random.zipf(1.5, 4)] for _ in y],
        }
    )


def assert_close(rows, expected):
    def get_exact_key(row):
        return [f"{x:.5g}" if isinstance(x, float) else str(x) for x in row if not has_floats(x)]

    def has_floats(x):
        return isinstance(x, float) or (isinstance(x, list) and float in map(type, x))

    def approximate_row(row):
        return tuple(pytest.approx(x, 1e-9, 1e-11) if has_floats(x) else x for x in row)

    def sort_rows(unsorted):
        return sorted(
            unsorted,
            key=lambda row: (get_exact_key(row), [round(x, 6) for x in row if type(x) is float]),
        )

    assert sort_rows(rows) == list(map(approximate_row, sort_rows(expected)))


def assert_same_scores(model, on, source="t", keep=("id",)):
    local = model.predict_table(source, keep=keep)
    assert any(row[len(keep)] is not None for row in local)
    assert_close(model.predict_table(source, keep=keep, on=on), local)
    if model._record.current_definition.task.score_metric:
        # Ranking metrics have a tolerance of 1e-3, because summation order affects score ties.
        tolerances = {"auc": 1e-3, "average_precision": 1e-3}
        metrics = model.evaluate(source).metrics.items()
        expected = {
            name: pytest.approx(x, tolerances.get(name, 1e-9), 1e-12) for name, x in metrics
        }
        assert model.evaluate(source, on=on).metrics == expected


def assert_same_version(model, expected_model, ignored=frozenset()):
    """Assert that two versions have equal stored rows, except in the `ignored` tables."""
    stored, expected = (
        transfer.read_version(each._backend, each._version.id) for each in (model, expected_model)
    )
    assert stored.keys() == expected.keys()
    for table in stored.keys() - {"_versions", *ignored}:
        assert_close([row[1:] for row in stored[table]], [row[1:] for row in expected[table]])
