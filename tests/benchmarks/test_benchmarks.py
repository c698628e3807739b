from math import isfinite

import pytest

from benchmarks import harness, markdown
from benchmarks.cases import CASES
from benchmarks.databases import DatabaseFactory
from benchmarks.inputs import Settings
from benchmarks.measurements import MEASUREMENTS
from benchmarks.results import Results, read_figures


def test_harness_measures_records_and_renders_small_case(tmp_path):
    cases = [case for case in CASES if case.name == "linear-regression"]
    measurements = [
        measurement
        for measurement in MEASUREMENTS
        if measurement.operation == "batch" and measurement.interface != "command"
    ]
    results = Results(file := tmp_path / "figures.jsonl")
    with DatabaseFactory() as databases:
        harness.run_comparisons(
            cases, ["large"], ["duckdb"], measurements, Settings(scale=1e-5), databases, results
        )

    figures = {figure.name: figure for _, figure in results.figures}
    assert list(figures) == ["batch", "quality", "function over table"]
    assert all(isfinite(each.ours + each.theirs) for each in figures.values())
    assert 0.5 < figures["quality"].ours == pytest.approx(figures["quality"].theirs)
    assert list(read_figures(file)) == results.figures
    title, table = markdown.render_tables(read_figures(file)).split("\n\n")[:2]
    assert title == "### linear-regression"
    assert "| large: 400 × 10 | DuckDB |" in table
