"""Runs the shared tests on Spark, by copying the tables that they create in DuckDB."""

import hashlib

import sqlml
from sqlml.core.progress import ProgressLogger
from sqlml.data.sources import open_source


def redirect_jobs(session, monkeypatch):
    """Patch training, batch prediction and evaluation to run on a Spark copy of the source."""
    sources = {}

    def copy_source(backend, source):
        opened = open_source(backend, source, ProgressLogger())
        is_table_name = str(source).isidentifier()
        name = (
            source if is_table_name else "t" + hashlib.sha256(str(source).encode()).hexdigest()[:9]
        )
        create_view(session, name, backend.fetch_arrow(f"SELECT * FROM {opened.relation}"))
        sources[name] = source
        return name

    def train_on_spark(db, name, algorithm, source, **options):
        if algorithm.trains_on_spark:
            source, options["on"] = copy_source(db._backend, source), session
            if options.get("validate_on"):
                options["validate_on"] = copy_source(db._backend, options["validate_on"])
        return originals["train"](db, name, algorithm, source, **options)

    def retrain_on_spark(db, name, **options):
        if db.model(name).facts()["cluster"]:
            options["on"] = session
            for source in filter(db.has_table, list(sources.values())):
                copy_source(db._backend, source)
        return originals["retrain"](db, name, **options)

    def predict_table_on_spark(model, source, into=None, keep=None, replace=False):
        backend = model._backend
        rows = originals["predict_table"](
            model, copy_source(backend, source), keep=keep, on=session
        )
        if into is None:
            return rows
        return sqlml.Database(backend, ProgressLogger()).load(
            rows.to_arrow(), into, replace=replace
        )

    def evaluate_on_spark(model, source, *version, **options):
        name = copy_source(model._backend, source)
        return originals["evaluate"](model, name, *version, **options, on=session)

    originals = {}
    for owner, jobs in {
        sqlml.Database: (train_on_spark, retrain_on_spark),
        sqlml.Model: (predict_table_on_spark, evaluate_on_spark),
    }.items():
        for job in jobs:
            name = job.__name__.removesuffix("_on_spark")
            originals[name] = getattr(owner, name)
            monkeypatch.setattr(owner, name, job)


def create_view(session, name, rows):
    """Create a temporary view of an Arrow table, in two partitions that keep its row order."""
    from pyspark.sql.pandas.types import from_arrow_schema

    frame = session.createDataFrame(rows, from_arrow_schema(rows.schema, prefer_timestamp_ntz=True))
    frame.createOrReplaceTempView(name)
