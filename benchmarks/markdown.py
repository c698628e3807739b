"""Renders the results as the Markdown tables of docs/benchmarks.md."""

from benchmarks.cases import CASES, SHAPES
from benchmarks.results import WHOLE_RUN, format_number

_ENGINES = {"duckdb": "DuckDB", "postgresql": "PostgreSQL"}


def _format_ratio(figure):
    return f"{format_number(figure.ratio, 2)}×"


def _format_time_and_ratio(figure):
    return f"{format_number(figure.ours, 2)} {figure.unit}, {_format_ratio(figure)}"


def _format_function_ratios(figure):
    over_batch = format_number(figure.over_batch, 2)
    return f"{_format_ratio(figure)}; {over_batch}× batch's time {figure.note}".strip()


def _format_sqlml_value(figure):
    return format_number(figure.ours, 2)


def _format_quality(figure):
    return f"{figure.note} {figure.ours:.3f}, {figure.theirs:.3f}"


def _format_memory(figure):
    return f"{figure.ours:,.0f}, {figure.theirs:,.0f}"


def _format_check_result(figure):
    if figure.theirs is not None:
        return (_format_time_and_ratio if figure.ratio else _format_quality)(figure)
    return ", ".join(filter(None, [f"{format_number(figure.ours)} {figure.unit}", figure.note]))


# The columns of each algorithm's table, as tuples (heading, Figure.name, formatter).
_CASE_COLUMNS = (
    ("Train", "train", _format_time_and_ratio),
    ("With holdout", "train, default", _format_ratio),
    ("`--on duckdb`", "train, on DuckDB", _format_time_and_ratio),
    ("Batch", "batch", _format_time_and_ratio),
    ("One call", "one call, stored", _format_time_and_ratio),
    ("Quality: sqlml, peer", "quality", _format_quality),
)
# The tables with a row for each algorithm: (title, input shape, columns). A column also lists
# the engines that it applies to, and is repeated for each.
_SUMMARIES = (
    (
        "Commands and procedures",
        "small",
        (
            ("`sqlml train`", "command: train", _format_ratio, _ENGINES),
            ("`CALL retrain`", "CALL retrain", _format_ratio, ["postgresql"]),
            ("`sqlml predict`", "command: batch", _format_ratio, _ENGINES),
            ("`CALL predict_table`", "CALL predict_table", _format_ratio, ["postgresql"]),
        ),
    ),
    (
        "Stored functions",
        "large",
        (
            ("Function over table", "function over table", _format_function_ratios, _ENGINES),
            ("`Model.predict`", "one call, Python", _format_ratio, _ENGINES),
            ("Calls per second", "pgbench", _format_sqlml_value, ["postgresql"]),
        ),
    ),
    ("Peak memory", "large", (("MB for sqlml and peer", "peak memory", _format_memory, _ENGINES),)),
)


def render_tables(figures):
    """Render `figures` as Markdown tables. For equal subject and name, the last entry is used."""
    runs, inputs = {}, {}
    for subject, figure in figures:
        key = subject.algorithm, subject.shape, subject.engine
        inputs[key] = subject.input or inputs.get(key, "")
        run = runs.setdefault(key, {})
        run.pop(WHOLE_RUN, None)  # A later result overrides a WHOLE_RUN failure.
        run[figure.name] = figure
    checks = dict.fromkeys(shape for _, shape, _ in runs if shape not in SHAPES)
    tables = [
        *(_render_case(runs, inputs, case.name) for case in CASES),
        *(_render_summary(runs, *summary) for summary in _SUMMARIES),
        *(_render_check(runs, check) for check in checks),
    ]
    return "\n\n".join(filter(None, tables))


def _render_case(runs, inputs, algorithm):
    """Render the _CASE_COLUMNS of `algorithm`, with a row for each input shape and engine."""
    rows = [
        [
            f"{shape}: {inputs[algorithm, shape, engine]}",
            _ENGINES[engine],
            *(_format_cell(run, name, formatter) for _, name, formatter in _CASE_COLUMNS),
        ]
        for shape in SHAPES
        for engine in _ENGINES
        if (run := runs.get((algorithm, shape, engine)))
    ]
    headings = ["Input", "Engine", *(heading for heading, _, _ in _CASE_COLUMNS)]
    return _render_table(algorithm, headings, rows)


def _render_summary(runs, title, shape, columns):
    """Render `columns` for the input of the given `shape`, with a row for each algorithm."""
    headings = [
        f"{heading}, {_ENGINES[engine]}" for heading, _, _, engines in columns for engine in engines
    ]
    rows = []
    for case in CASES:
        cells = [
            _format_cell(runs.get((case.name, shape, engine), {}), name, formatter)
            for _, name, formatter, engines in columns
            for engine in engines
        ]
        if any(cells):
            rows.append([case.name, *cells])
    return _render_table(f"{title} ({shape} inputs)", ["Algorithm", *headings], rows)


def _render_check(runs, check):
    """Render the measurements of `check`, with a row for each algorithm and engine."""
    check_runs = {key: run for key, run in runs.items() if key[1] == check}
    names = dict.fromkeys(name for run in check_runs.values() for name in run)
    rows = [
        [
            algorithm,
            _ENGINES[engine],
            *(_format_cell(run, name, _format_check_result) for name in names),
        ]
        for (algorithm, _, engine), run in check_runs.items()
    ]
    return _render_table(check.capitalize(), ["Algorithm", "Engine", *names], rows)


def _format_cell(run, name, formatter):
    figure = run.get(WHOLE_RUN) or run.get(name)
    if figure is None:
        return ""
    return "failed" if figure.error else formatter(figure)


def _render_table(title, headings, rows):
    if not rows:
        return ""
    lines = [headings, ["---"] * len(headings), *rows]
    return f"### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)
