import csv
import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from sqlml.cli import cli

TRAIN = shlex.split("train m naive-bayes --from docs --text body --target label --alpha 1")


@pytest.fixture
def training_result(run, installed):
    Path("docs.csv").write_text("id,body,label\n1,win win cash,spam\n2,lunch lunch cash,ham\n")
    run("load", "docs.csv")
    return run(*TRAIN, "--no-calibrate")


def run_json_command(run, *arguments):
    return json.loads(run(*arguments, "--format", "json").stdout)


def test_demo_trains_models_and_suggests_valid_queries(run, engine):
    result = run("demo")
    for prediction in ("folding widget", "breakage", "north", "refund", "shipping", "hose"):
        assert prediction in result.stdout
    assert "spend" in result.stdout
    suggested_queries = [
        line.split('"')[1] for line in result.output.splitlines() if " sql " in line
    ]
    assert len(suggested_queries) == 5
    assert all(run_json_command(run, "sql", query) for query in suggested_queries)
    if engine == "postgresql":  # Run `sqlml demo` twice only on PostgreSQL, which is faster.
        assert {model["version"] for model in run_json_command(run, "demo")["models"]} == {2}


def test_demo_does_not_replace_user_model(run, training_result):
    run("train", "product", *TRAIN[2:])
    assert "would replace" in run("demo", status=1).stderr


def test_train_prints_result_to_stdout_and_messages_to_stderr(training_result):
    assert training_result.stdout.split()[-5:] == ["m", "1", "true", "2", "0"]
    assert "sqlml.m_predict(body TEXT) returns TEXT" in training_result.stderr
    assert "Too few rows" in training_result.stderr
    assert training_result.stderr.startswith("Warning: ")


def test_predict_prints_score_rank_and_explanation_and_writes_table(run, training_result):
    [prediction_row] = run_json_command(run, "predict", "m", "win = cash")
    assert (prediction_row["prediction"], prediction_row["probability"]) == (
        "spam",
        pytest.approx(0.75),
    )
    assert run_json_command(run, "predict", "m", "body=lunch", "--rank")[1]["label"] == "spam"
    assert run_json_command(run, "predict", "m", "wins", "--explain")[0]["stem"] == "win"
    assert run_json_command(run, "predict", "m", "")[0]["known_words"] == 0
    run("predict", "m", "--from", "docs", "--into", "routed", "--keep", "id,label")
    output = run("--format", "csv", "sql", "-", input="SELECT id, prediction FROM routed").stdout
    assert output == "id,prediction\n1,spam\n2,ham\n"


def test_commands_evaluate_retrain_promote_and_drop_model(run, training_result):
    assert run_json_command(run, "evaluate", "m", "--from", "docs")["metrics"]["accuracy"] == 1
    assert "Coverage" in run("evaluate", "m", "--from", "docs").stdout
    assert run_json_command(run, "retrain", "--all", "--no-promote")[0]["is_live"] is False
    run("promote", "m", "2")
    assert run_json_command(run, "list")[0]["version"] == 2
    description = run_json_command(run, "show", "m", "--version", "1")
    assert description["options"]["alpha"] == 1
    assert description["labels"][0]["telling_words"] == "lunch, cash"
    run("drop", "m")
    assert run_json_command(run, "list") == []


def test_retrain_continues_after_failed_model(run, training_result):
    result = run("retrain", "absent", "m", "--format", "json", status=1)
    assert json.loads(result.stdout)[0]["version"] == 2
    assert 'no model named "absent"' in result.stderr


def test_dry_run_commands_print_sql_without_logging_run(run, training_result):
    assert "Count the words" in run(*TRAIN, "--dry-run").stdout
    assert "m_explain" in run("emit", "m").stdout
    assert "up to date" in run("migrate", "--sql").stdout
    assert len(run_json_command(run, "sql", "SELECT * FROM sqlml.runs")) == 1


def test_invalid_command_prints_error_and_sets_exit_status(run, training_result):
    for command, status, message in [
        ("predict n x", 1, "The models are: m"),
        ("predict m", 2, "either the values"),
        ("predict m x --into t", 2, "require --from"),
        ("predict m x y", 2, "one value for each"),
        ("predict m --from docs --into docs", 1, "--replace"),
        ("evaluate m", 2, "--from"),
        ("train m naive-bayes --from docs --text body", 2, "--target"),
        ("train m naive-bayes --from docs --text bdy --target label", 1, 'mean "body"'),
        ("train m naive-bayes --from docs --text body --target label --holdout 2", 2, "holdout"),
        ("train m bayes", 2, "bayes"),
        ("train naive-bayes --from docs", 2, "Name the model first"),
        ("retrain", 2, "--all"),
        ("sql nonsense", 1, "nonsense"),
    ]:
        result = run(*command.split(), status=status)
        assert message in result.stderr
        assert result.stdout == ""


def test_output_escapes_control_characters_and_formulas(run):
    query = "SELECT '=1+1' AS a, '-5' AS b, -5 AS c, chr(27) || '[2J' AS d"
    assert "\x1b" not in run("sql", query, color=True).stdout
    [_, row] = csv.reader(io.StringIO(run("sql", query, "--format", "csv").stdout))
    assert row == ["'=1+1", "-5", "-5", "\x1b[2J"]
    [row] = run_json_command(run, "sql", f"{query}, CAST({2**60 + 1} AS DECIMAL(38, 0)) AS id")
    assert (row["a"], row["id"]) == ("=1+1", 2**60 + 1)


@pytest.mark.parametrize(
    "command", ["list", "predict m x", "show m", "drop m", "migrate --sql", "sql FROM(VALUES(1))"]
)
def test_command_on_missing_database_creates_no_file(command):
    CliRunner().invoke(cli, command.split(), catch_exceptions=False)
    assert list(Path().iterdir()) == []


def test_train_help_lists_algorithm_options():
    assert "--min-count" in CliRunner().invoke(cli, ["train", "naive-bayes", "--help"]).stdout


def test_predict_command_does_not_import_heavy_dependencies(address, training_result):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "sqlml",
        "--db",
        address,
        "predict",
        "m",
        "x",
    ]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert not imported & {"nltk", "alembic", "sqlalchemy", "jinja2", "numpy", "pandas"}
