"""Tests that each name in tests/spark/shared.py matches an existing test."""

from pathlib import Path

from tests.spark.shared import SHARED, SHORT


def test_every_shared_test_name_matches_existing_test():
    for module, names in [*SHARED.items(), *SHORT.items()]:
        [path] = Path(__file__).parents[1].glob(f"*/test_{module}.py")
        for name in names:
            assert f"def test_{name.partition('[')[0]}(" in path.read_text(encoding="utf-8")
