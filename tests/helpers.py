import os
import time
from random import Random

import pyarrow as pa
import pytest

import sqlml

SPAM_CORPUS = [("win win cash", "spam"), ("lunch lunch cash", "ham")]


def skip_unavailable(reason):
    """Skip the test because a dependency is missing, or fail it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def approximate_rows(rows, rel):
    """Return expected rows whose floats match within the relative tolerance `rel`."""
    return [
        tuple(pytest.approx(x, rel, 1e-11) if isinstance(x, float) else x for x in row)
        for row in rows
    ]


def get_live_version(db, model="m"):
    return fetch_scalar(db, f"SELECT version FROM sqlml.status WHERE model = '{model}'")


def load_rows(db, table, rows, columns=("body", "label")):
    values = [list(column) for column in zip(*rows, strict=True)]
    db.load(pa.table(values, names=list(columns)), table, replace=True)


def load_columns(db, table="t", **columns):
    """Load `columns` into `table`, with None as NULL, and return them as a data frame."""
    arrow = pa.table(columns)
    db.load(arrow, table, replace=True)
    return arrow.to_pandas()


def train_regression(db, source="t", name="m", **options):
    algorithm = sqlml.LinearRegression(**{"target": "y", "holdout": 0} | options)
    return db.train(name, algorithm, source, replace=True)


def get_coefficients(db, column="coefficient", group=None):
    """Return a column of sqlml.coefficients, keyed by term."""
    in_group = "IS NULL" if group is None else f"= {quote_literal(group)}"
    query = f"SELECT term, {column} FROM sqlml.coefficients WHERE group_value {in_group}"
    return dict(db.sql(f"{query} ORDER BY place").rows)


def train_bayes(db, rows=SPAM_CORPUS, name="m", **options):
    """Load `rows` into the table docs, and train a naive Bayes model on it."""
    load_rows(db, "docs", rows)
    return db.train(name, build_bayes(**options), "docs")


def build_bayes(**options):
    return sqlml.NaiveBayes(
        **{"text": "body", "target": "label", "alpha": 1, "holdout": 0} | options
    )


def get_probabilities(model, *texts):
    return dict(model.rank(*texts).rows)


def get_stems(db, model="m"):
    query = f"SELECT DISTINCT stem FROM sqlml.word_probabilities WHERE model = '{model}'"
    return {stem for (stem,) in db.sql(query)}


def fetch_scalar(db, query):
    [(scalar,)] = db.sql(query)
    return scalar


def quote_literal(text):
    return "'" + text.replace("'", "''") + "'"


def list_tables(db):
    query = "SELECT table_schema, table_name FROM information_schema.tables"
    return set(db.sql(query).rows)


def generate_corpus(seed, rows=300, labels="abcd", vocabulary=60):
    """Generate labeled texts with overlapping vocabularies, so that accuracy is below 1."""
    random = Random(seed)
    corpus = []
    for _ in range(rows):
        label = random.choices(labels, range(len(labels), 0, -1))[0]
        offset = 3 * labels.index(label)
        ranks = (int(random.expovariate(1 / 12)) for _ in range(random.randint(1, 14)))
        corpus.append((" ".join(f"w{(rank + offset) % vocabulary}" for rank in ranks), label))
    return corpus
