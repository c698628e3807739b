"""Runs the examples in the docs. Code blocks marked bash are setup commands, and are skipped."""

import re
import shlex
import shutil
from functools import cache
from pathlib import Path

import pytest

import sqlml
from sqlml.algorithms import ALGORITHMS
from sqlml.algorithms.supervised.options import DecisionOptions
from sqlml.algorithms.trees.options import TreeOptions
from sqlml.cli import cli, demo
from sqlml.data.demo import write_complaints
from sqlml.preprocessing.options import TabularOptions
from tests.manual import PAGES, list_examples, parse_commands, read_page, run_shell

SEPARATELY_TESTED_PAGES = ("adding-an-algorithm.md", "applications.md", "routing.md")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Return a template DuckDB file that has the demo tables and no sqlml schema."""
    with sqlml.connect(file := tmp_path_factory.mktemp("demo") / "test.duckdb") as db:
        demo.load_missing_tables(db)
    return file


@pytest.fixture(scope="module")
def postgres_template_url(server):
    with server.create_template(demo.load_missing_tables) as url:
        yield url


def find_demo_models(page):
    """Return the names of the demo models that occur in the code blocks of `page`."""
    code = " ".join(code for _, code in list_examples(page))
    return tuple(name for name in demo.MODELS if re.search(rf"\b{name}(\b|_)", code))


def train_demo_models(address, names):
    with sqlml.connect(address) as db:
        demo.load_missing_tables(db)
        for name in names:
            db.train(name, *demo.MODELS[name])


@pytest.fixture(scope="module")
def build_demo_file(installed, tmp_path_factory):
    """Return a function that builds a DuckDB file with the models `names`, memoized by prefix."""

    @cache
    def build_file(names):
        if not names:
            return installed
        file = shutil.copy(build_file(names[:-1]), tmp_path_factory.mktemp("demo"))
        train_demo_models(file, names[-1:])
        return file

    return build_file


def generate_page_parameters():
    for page in (
        page for page in PAGES if list_examples(page) and page not in SEPARATELY_TESTED_PAGES
    ):
        is_in_fast_suite = page == "README.md" or list_examples(page, "shell|pgsql")
        yield pytest.param("duckdb", page)
        yield pytest.param("postgresql", page, marks=() if is_in_fast_suite else pytest.mark.slow)


@pytest.mark.parametrize(("engine", "page"), list(generate_page_parameters()), indirect=["engine"])
def test_examples_run_as_documented(page, run, address, engine, monkeypatch, build_demo_file):
    monkeypatch.setenv("SQLML_DB", address)
    write_complaints(Path("complaints.csv"))
    if engine == "duckdb":
        shutil.copy(build_demo_file(find_demo_models(page)), address)
    else:
        train_demo_models(address, find_demo_models(page))
    for language, code in list_examples(page):
        if language == "python":
            exec(code, {})
        elif language == "sh":
            for command in parse_commands(code):
                run(*command)
        elif language == "console":
            for command, expected in re.findall(r"^\$ sqlml (.*)\n((?:[^$].*\n)*)", code, re.M):
                assert expected in run(*shlex.split(command)).stdout
        elif language == "shell":
            if engine == "postgresql":
                run_shell(code)
        elif language == "sql" or engine == "postgresql":
            with sqlml.connect() as db:
                for statement in code.split(";\n")[:-1]:
                    result = db.sql(statement)
                    assert result or not result.columns, statement


def test_every_command_and_option_is_documented():
    for name in cli.list_commands(None):
        command = cli.get_command(None, name)
        assert f"sqlml {name}" in read_page("command-line.md")
        takes_model = name in ("tune", "cross-validate")
        options = (command.get_command(None, "model") if takes_model else command).params
        for flag in (flag for option in options for flag in option.opts if "--" in flag):
            assert flag in read_page("command-line.md") + read_page("loading.md")
    for name, algorithm in ALGORITHMS.items():
        algorithm_page = "trees.md" if issubclass(algorithm, TreeOptions) else f"{name}.md"
        for option in algorithm.get_specs():
            page = "features.md" if option in TabularOptions.get_specs() else algorithm_page
            page = "choosing.md" if option in DecisionOptions.get_specs() else page
            assert f"`{option}`" in read_page(page) or f"--{option} " in read_page("retraining.md")


@pytest.mark.parametrize("page", PAGES)
def test_links_point_to_existing_files(page):
    for target in re.findall(r"\]\(([^)#:]+)[)#]", read_page(page)):
        assert (PAGES[page].parent / target).exists(), target
