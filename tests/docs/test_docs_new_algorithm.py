"""Runs the tutorial docs/adding-an-algorithm.md in a temporary copy of the project."""

import re
import shutil
import subprocess
import sys

import pytest

import sqlml
from sqlml.data.demo import write_shipments
from sqlml.schema import migrations
from tests.manual import ROOT, list_examples, parse_commands, read_page

PAGE = "adding-an-algorithm.md"
FILE = re.compile(r"^`(\S+\.(?:py|sql))`[^\n]*:\n\n```\w+\n(.*?)^```", re.M | re.S)
# RUN executes all commands in one process, to avoid repeating the startup time.
RUN = """
from sqlml.cli import cli
for command in {!r}:
    assert not cli.main(command, standalone_mode=False), command
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    for part in ("sqlml", "sql", "migrations"):
        shutil.copytree(ROOT / part, directory / part)
    newest = migrations.list_revisions()[-1]
    page = read_page(PAGE).replace("MMMM", newest).replace("NNNN", f"{int(newest) + 1:04}")
    for path, code in FILE.findall(page):
        (directory / path).parent.mkdir(exist_ok=True)
        (directory / path).write_text(code, encoding="utf-8")
    return directory


def test_documented_algorithm_trains_and_predicts(project, address, engine, tmp_path):
    write_shipments(file := tmp_path / "shipments.csv")
    [script_text] = [code for language, code in list_examples(PAGE) if language == "sh"]
    steps = [["load", str(file), "--into", "demo_shipments"], *parse_commands(script_text)]
    script = RUN.format([["--db", address, *step] for step in steps])
    subprocess.run([sys.executable, "-c", script], cwd=project, check=True)

    with sqlml.connect(address) as db:
        if engine == "postgresql":
            db.sql("CALL sqlml.retrain('usual')")
        means = dict(db.sql("SELECT carrier, avg(cost) FROM demo_shipments GROUP BY carrier"))
        for query in (
            "SELECT level, mean FROM sqlml.group_means",
            "SELECT DISTINCT carrier, prediction FROM usual_costs",
            "SELECT level, sqlml.usual_predict(level) FROM sqlml.group_means",
        ):
            assert dict(db.sql(query)) == pytest.approx({k: float(v) for k, v in means.items()})
