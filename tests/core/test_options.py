import numpy as np
import pytest

import sqlml
from tests.helpers import build_bayes, train_bayes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": None}, "target is missing"),
        ({"text": 3}, "text takes text or a list"),
        ({"alpah": 1}, 'Did you mean "alpha"'),
        ({"alpha": 0}, "alpha must be at least"),
        ({"alpha": float("nan")}, "alpha must be at least"),
        ({"alpha": "1"}, "alpha takes a number"),
        ({"holdout": 1}, "below 1"),
        ({"variant": "gaussian"}, "one of multinomial"),
        ({"language": "engish"}, 'Did you mean "english"'),
        ({"drop_pos": "preposition"}, 'Did you mean "prepositions"'),
        ({"drop_pos": "pronouns", "language": "french"}, 'no list of french "pronouns"'),
        ({"alpha": 10**400}, "alpha must be at least"),
        ({"stop_words": "english"}, 'no stop list named "english"'),
        ({"ngrams": 3}, "one of 1, 2"),
        ({"min_count": 1.5}, "takes an integer"),
        ({"stem": "no"}, "True or False"),
    ],
)
def test_invalid_option_raises_error_with_option_name(options, message):
    with pytest.raises(sqlml.Error, match=message):
        build_bayes(**options)


def test_options_accept_numpy_scalars():
    assert repr(build_bayes(alpha=np.float32(2), min_count=np.int64(2))) == repr(
        build_bayes(alpha=2, min_count=2)
    )


@pytest.mark.parametrize("name", ["Product", "1st", "a-b", "x'; --", "", "a" * 41, "a\n"])
def test_database_rejects_invalid_model_name(connect, name):
    db = connect(":memory:")
    for operation in (
        db.model,
        db.drop,
        db.retrain,
        db.emit,
        lambda name: train_bayes(db, name=name),
    ):
        with pytest.raises(sqlml.Error, match="cannot name a model"):
            operation(name)


def test_training_accepts_model_name_of_maximum_length(db):
    assert train_bayes(db, name="a" * 40, holdout=0.1, ngrams=2).predict("win") == "spam"


def test_predict_rejects_invalid_arguments(new_duckdb):
    model = train_bayes(new_duckdb())
    for positional, keywords, message in [
        ((), {}, "one value for each of: body"),
        (("a", "b"), {}, "one value for each"),
        (("a",), {"body": "b"}, "one value for each"),
        ((), {"bdoy": "a"}, 'Did you mean "body"'),
        ((["a", "b"],), {}, "use predict_table"),
        ((np.array(["a"]),), {}, "use predict_table"),
    ]:
        with pytest.raises(sqlml.Error, match=message):
            model.predict(*positional, **keywords)
