"""Tests of the stored versions, output tables and error handling of Spark jobs."""

import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path
from secrets import token_hex

import pytest
from click.testing import CliRunner

import sqlml
from sqlml.cli import cli
from sqlml.spark.cluster import Cluster
from tests.helpers import build_bayes, fetch_scalar

short = pytest.mark.short


@pytest.fixture
def scratch_schema(spark, monkeypatch):
    """Yield the name of a new Spark schema for scratch tables, with a source table `docs`."""
    spark.sql(f"CREATE SCHEMA {(name := 's' + token_hex(4))}")
    monkeypatch.setenv("SQLML_SPARK_SCRATCH", name)
    spark.sql(
        f"CREATE TABLE {name}.docs AS SELECT id, if(id % 2 = 0, 'win cash', 'lunch today') || ' w' "
        "|| id AS body, if(id % 2 = 0, 'spam', 'ham') AS label FROM range(200)"
    )
    yield name
    spark.sql(f"DROP SCHEMA {name} CASCADE")


def list_tables(spark, schema):
    return {row.tableName for row in spark.sql(f"SHOW TABLES IN {schema}").collect()}


@short
def test_spark_version_supports_prediction_and_gated_retraining(
    pg, postgres_url, spark, spark_url, scratch_schema
):
    def run_command(*arguments, status=0):
        result = CliRunner().invoke(cli, ["--db", postgres_url, *arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    source = "--from", f"{scratch_schema}.docs"
    on = "--on", f"{spark_url}/;user_id=me;authorization=hush"
    options = "--text", "body", "--target", "label", "--no-calibrate"
    run_command("train", "m", "naive-bayes", *source, *options, *on)
    assert fetch_scalar(pg, "SELECT sqlml.m_predict('cash')") == "spam"
    assert fetch_scalar(pg, "SELECT cluster FROM sqlml.versions") == f"{spark_url}/;user_id=me"
    with pytest.raises(sqlml.Error, match="needs the command: sqlml retrain m"):
        pg.sql("CALL sqlml.retrain('m')")

    run_command(
        "predict", "m", *source, "--into", f"{scratch_schema}.routed", "--keep", "label", *on
    )
    assert spark.table(f"{scratch_schema}.routed").filter("label = prediction").count() == 200

    spark.sql(
        f"INSERT OVERWRITE {scratch_schema}.docs "
        "SELECT id, 'w' || id, string(id % 2) FROM range(50)"
    )
    assert "The usable rows fell from 200 to 50" in run_command("retrain", "m", status=3)
    versions = pg.sql("SELECT version, is_live FROM sqlml.versions ORDER BY version")
    assert versions.rows == [(1, True), (2, False)]
    assert list_tables(spark, scratch_schema) == {"docs", "routed"}


def test_documented_spark_examples_succeed(spark, spark_url, scratch_schema):
    spark.sql(
        f"CREATE TABLE {scratch_schema}.shipments AS "
        "SELECT id, id % 9 AS kilos, 3 + 2 * (id % 9) + id % 2 / 4 AS cost FROM range(200)"
    )
    page = (Path(__file__).parents[2] / "docs/spark.md").read_text(encoding="utf-8")
    code = re.search(r"```spark\n(.*?)```", page, re.S)[1]
    for command in (
        code.replace("lake.", f"{scratch_schema}.")
        .replace("sc://host:15002", spark_url)
        .splitlines()
    ):
        result = CliRunner().invoke(cli, shlex.split(command)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert spark.table(f"{scratch_schema}.priced").columns == ["id", "prediction"]


def test_incremental_retraining_adds_new_rows_and_rollback_restores_version(
    new_duckdb, spark, spark_url, scratch_schema
):
    db, docs = new_duckdb(), f"`{scratch_schema}`.docs"
    db.train("m", build_bayes(watermark="id"), docs, validate_on=docs, on=spark_url)
    assert db.retrain("m", incremental=True).version == 1
    spark.sql(f"INSERT INTO {docs} VALUES (200, 'jackpot', 'spam')")
    model = db.retrain("m", incremental=True)
    assert (model.version, model.facts()["rows_used"], model.predict("jackpot")) == (2, 201, "spam")
    assert fetch_scalar(db, "SELECT message FROM sqlml.runs WHERE version = 2") is None
    validated = "SELECT min(value) FROM sqlml.metrics WHERE metric = 'accuracy' AND version = 2"
    assert fetch_scalar(db, validated) == 1
    assert db.rollback("m").version == 1
    assert "m_predict" in db.emit("m")
    assert "-- Count the words" in db.training_sql("m", build_bayes(), docs, on=spark_url)
    with pytest.raises(sqlml.Error, match="is on Spark"):
        db.cross_validate("m")


def test_retraining_resolves_source_in_original_schema(new_duckdb, spark, scratch_schema):
    spark.sql(f"USE {scratch_schema}")
    (db := new_duckdb()).train("m", build_bayes(), "SELECT * FROM docs", on=spark)
    spark.sql("USE default")
    assert db.retrain("m", on=spark).facts()["rows_used"] == 200
    assert spark.catalog.currentDatabase() == "default"


def test_cli_prints_no_warnings(spark_url, scratch_schema):
    train = f"train m linear-regression --from {scratch_schema}.docs --target id --features label"
    program = [sys.executable, "-c", "from sqlml.cli import main; main()"]
    process = subprocess.run([*program, *train.split(), "--on", spark_url], capture_output=True)
    assert (process.returncode, process.stderr.count(b"Warning")) == (0, 0), process.stderr


def test_predict_table_preserves_output_table_on_failure_or_without_replace(
    new_duckdb, spark, scratch_schema
):
    model, docs = (
        new_duckdb().train("m", build_bayes(), f"{scratch_schema}.docs", on=spark),
        f"{scratch_schema}.docs",
    )
    with pytest.raises(sqlml.Error, match="already exists"):
        model.predict_table(docs, docs, on=spark)
    failing = f"SELECT if(id = 7, raise_error('no good'), body) AS body FROM {docs}"
    with pytest.raises(sqlml.Error, match="no good"):
        model.predict_table(failing, docs, replace=True, on=spark)
    assert model.predict_table(docs, docs, replace=True, on=spark) == 200
    assert spark.table(docs).columns == ["id", "body", "label", "prediction", "probability"]
    spark.sql(f"ALTER TABLE {docs} SET TBLPROPERTIES ('team' = 'support')").collect()
    subset = f"SELECT id, body, label FROM {docs} ORDER BY id LIMIT 7"
    assert model.predict_table(subset, docs, replace=True, on=spark) == 7
    assert spark.table(docs).count() == 7
    assert spark.sql(f"SHOW TBLPROPERTIES {docs} ('team')").first().value == "support"
    assert list_tables(spark, scratch_schema) == {"docs"}


@pytest.mark.parametrize(
    "failure", [pytest.param(sqlml.Error("x"), marks=short), KeyboardInterrupt()]
)
def test_failed_job_drops_scratch_tables_and_restores_settings(
    new_duckdb, spark, scratch_schema, monkeypatch, failure
):
    fetch_arrow, seen = Cluster.fetch_arrow, set()

    def fetch_with_injected_failure(cluster, sql):
        seen.update(list_tables(spark, scratch_schema))
        if len(seen) > 1:
            raise failure
        return fetch_arrow(cluster, sql)

    monkeypatch.setattr(Cluster, "fetch_arrow", fetch_with_injected_failure)
    with pytest.raises(type(failure)):
        (db := new_duckdb()).train(
            "m", build_bayes(), f"SELECT * FROM {scratch_schema}.docs", on=spark
        )
    assert list_tables(spark, scratch_schema) == {"docs"}
    assert db.sql("SELECT status, version FROM sqlml.runs").rows == [("failed", None)]
    assert spark.conf.get("spark.sql.variable.substitute") == "true"


def test_time_limit_interrupts_spark_job(new_duckdb, spark_url, scratch_schema):
    endless = "SELECT string(max(hash(id))) AS body, 'a' AS label FROM range(1000000000000)"
    with pytest.raises(sqlml.Error, match="time limit"):
        new_duckdb().train("m", build_bayes(), endless, on=spark_url, time_limit="2s")


def test_job_drops_orphaned_scratch_tables(new_duckdb, spark, scratch_schema):
    old, recent = (f"sqlml_scratch_{day}_0123456789ab_1" for day in ("20200101", "29990101"))
    for name in (old, recent, "sqlml_scratch_of_mine"):
        spark.sql(f"CREATE TABLE {scratch_schema}.{name} (x INT)")
    new_duckdb().train("m", build_bayes(), f"SELECT * FROM {scratch_schema}.docs", on=spark)
    assert list_tables(spark, scratch_schema) == {"docs", recent, "sqlml_scratch_of_mine"}


def test_column_names_with_special_characters_are_preserved(new_duckdb, spark):
    names = ["a`b", 'say "x"', "it's ${spark.master}", "a.b -- c", "back\\slash"]
    spark.sql("SELECT id, id * id, id % 3, id % 5, 2 * id + id % 3 FROM range(30)").toDF(
        *names
    ).createOrReplaceTempView("odd")
    model = new_duckdb().train(
        "m", sqlml.LinearRegression(target=names[4], features=names[:4]), "odd", on=spark
    )
    rows = model.predict_table("odd", on=spark)
    assert rows.columns == [*names, "prediction"]
    assert [row[5] for row in rows] == pytest.approx([row[4] for row in rows], abs=1e-9)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{}.dosc", r'no table or view .* in Spark .* Did you mean "s\w+\.docs"'),
        ("nowhere.docs", "no table or view"),
        ("SELECT nothing FROM {}.docs", "source query failed: Spark: .*`nothing`"),
        ("FROM {0}.docs INSERT INTO {0}.docs SELECT *", "source query failed"),
        ("docs.parquet", "name a file in a query"),
        ("SELECT id FROM {}.docs", 'no column "body"'),
    ],
)
def test_invalid_source_raises_error_that_names_cause(
    new_duckdb, spark_url, scratch_schema, source, message
):
    with pytest.raises(sqlml.Error, match=message) as failure:
        new_duckdb().train("m", build_bayes(), source.format(scratch_schema), on=spark_url)
    assert len(str(failure.value)) < 400


def test_unreachable_cluster_error_omits_token(new_duckdb):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"sc://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(sqlml.Error, match=f"Cannot reach Spark at {url}") as failure:
            (db := new_duckdb()).train("m", build_bayes(), "docs", on=f"{url}/;token=hush")
    assert "hush" not in f"{failure.value} {db.sql('SELECT * FROM sqlml.runs').rows}"


@pytest.mark.parametrize("on", ["localhost:15002", "sc://host/path;token=hush", 15002])
def test_training_rejects_invalid_cluster_url(new_duckdb, on):
    with pytest.raises(sqlml.Error, match="sc://") as failure:
        new_duckdb().train("m", build_bayes(), "docs", on=on)
    assert "hush" not in str(failure.value)


def test_local_training_imports_no_spark_packages():
    program = """
import sys, sqlml.cli
sys.modules["pyspark"] = None
db = sqlml.connect(":memory:")
db.sql("CREATE TABLE t AS SELECT range AS x, range AS y FROM range(9)")
db.train("m", sqlml.LinearRegression(target="y"), "t").predict_table("t")
assert not {"sqlglot", "grpc", "sqlml.spark.backend"} & set(sys.modules)
try:
    db.model("m").predict_table("t", on="sc://127.0.0.1")
except sqlml.Error as error:
    print(error)
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install "pyspark[connect]' in process.stdout, process.stderr
