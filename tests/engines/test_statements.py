"""Tests of the named statement loader, and of the conventions of the files in sql/."""

import re
from fnmatch import fnmatch

import pytest
from jinja2 import meta, nodes

from scripts.sql_diff.render import render_cases
from sqlml.core import resources
from sqlml.engines import statements, templates
from sqlml.engines.duckdb.dialect import DUCKDB
from sqlml.engines.postgresql.dialect import POSTGRES
from sqlml.engines.statements import StatementError, list_statements
from sqlml.plans.plan import Plan

MAX_LINE_LENGTH = 100
# TOKEN matches each string literal, comment and dynamic SQL block as a single token.
TOKEN = re.compile(
    r"""\$sql\$.*?\$sql\$|\0[^\0]*\0|--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|\w+|\S""", re.DOTALL
)


@pytest.fixture
def write_file(tmp_path, monkeypatch):
    """Return a function that writes a file in an empty sql/, and returns the file's directory."""
    monkeypatch.setattr(resources, "SQL", tmp_path.parent)

    def write_text(text, name="train.sql"):
        (tmp_path / name).write_text(text)
        return tmp_path.name

    return write_text


def test_header_declares_inputs_defaults_and_outputs(write_file):
    directory = write_file(
        "-- The preamble.\n"
        "-- name: count_rows(rows, limit=10,\n--     is_exact=true)\n--     -> (label, row_count)\n"
        "SELECT 1\n"
        "-- name: drop_rows()\nDROP TABLE t\n"
    )
    statement = statements.get_statement(f"{directory}/count_rows")
    assert (statement.outputs, statement.body) == (("label", "row_count"), "SELECT 1\n")
    bound = statement.bind_inputs({"rows": "t"}, {"rows": "u", "limit": 5, "unused": 0})
    assert bound == {"rows": "t", "limit": 5, "is_exact": True}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({}, r"missing the inputs \['rows'\]"), ({"rows": "t", "k": 1}, r"not declare .* \['k'\]")],
)
def test_loader_rejects_missing_and_undeclared_inputs(write_file, arguments, message):
    directory = write_file("-- name: count_rows(rows) -> (n)\nSELECT 1\n")
    with pytest.raises(StatementError, match=message):
        statements.get_statement(f"{directory}/count_rows").bind_inputs(arguments, {})


def test_loader_rejects_duplicate_name_in_directory(write_file):
    write_file("-- name: count_rows() -> (n)\nSELECT 1\n", "train.sql")
    directory = write_file("-- name: count_rows() -> (n)\nSELECT 2\n", "predict.sql")
    with pytest.raises(StatementError, match="both define count_rows"):
        statements.get_statement(f"{directory}/count_rows")


def test_headers_declare_exactly_the_inputs_that_statements_use():
    mismatches = {}
    for statement in list_statements("**/*.sql"):
        dialect = POSTGRES if "postgresql" in statement.file else DUCKDB
        tree = templates.get_environment(dialect).parse(statement.body)
        names = list(tree.find_all(nodes.Name))
        defined = {name.name for name in names if name.ctx != "load"}
        defined |= {*templates.run_preamble(dialect, statement.file), *statement.inputs}
        undeclared = meta.find_undeclared_variables(tree) - defined
        unused = set(statement.inputs) - {name.name for name in names}
        # All engines' variants of a statement have the same inputs.
        if undeclared or (unused and not statement.file.startswith("engines/")):
            mismatches[statement.path] = {"undeclared": undeclared, "unused": unused}
    assert not mismatches


def list_result_columns(sql):
    """Return the names in the outermost select list of `sql`. None represents unknown columns."""
    depth, columns = 0, None
    for token in TOKEN.findall(sql):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if depth or token.startswith(("--", "/*")):
            continue
        if columns is None:
            columns = [""] if token == "SELECT" else None
        elif token in ("UNION", "WHERE", "LIMIT") or (
            token == "FROM" and columns[-1] != "DISTINCT"
        ):
            break
        elif token == ",":
            columns.append("")
        else:
            columns[-1] = token
    return [None if name == "*" or name[:1] == "\0" else name for name in columns or ["*"]]


def is_declared_correctly(declared, columns):
    names = [name for name in columns if name and name.isidentifier() and name.islower()]
    patterns = [name.removesuffix("?").replace("...", "*") for name in declared]
    required = {name for name in declared if name.isidentifier()}
    are_all_declared = all(any(fnmatch(name, each) for each in patterns) for name in names)
    return are_all_declared and (len(names) < len(columns) or required <= set(names))


def test_headers_declare_the_columns_that_statements_return(monkeypatch):
    queries, render_query = {}, Plan.render_query

    def record_query(plan, path, /, *arguments, **inputs):
        query = render_query(plan, path, *arguments, **inputs)
        queries.setdefault(path, query)
        return query

    monkeypatch.setattr(Plan, "render_query", record_query)
    assert list(render_cases({"duckdb": DUCKDB}))
    mismatches = {
        path: (query.columns, columns)
        for path, query in queries.items()
        if query.columns not in ((), ("row",), ("message",))
        and not is_declared_correctly(query.columns, columns := list_result_columns(query.sql))
    }
    assert len(queries) > 300
    assert not mismatches


def test_sql_lines_are_within_length_limit():
    long_lines = [
        f"{file}:{number}"
        for file in resources.list_sql_files("**/*.sql")
        for number, line in enumerate((resources.SQL / file).read_text("utf-8").splitlines(), 1)
        # In views.sql, a column's comment must be on the same line, so it is not counted.
        if len(line.partition("  -- ")[0] if file.endswith("views.sql") else line) > MAX_LINE_LENGTH
    ]
    assert not long_lines
