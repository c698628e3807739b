"""Tests that naive Bayes on text stores only the (term, label) pairs that occur."""

import pytest

import sqlml
from sqlml.registry import transfer

VARIANTS = ["multinomial", "bernoulli", "complement", "word-sum"]
TEXTS_PER_LABEL = 5


def create_texts(db, label_count):
    """Create texts of three words: one in every text, one for each label and one for each text."""
    db.sql(f"""
        CREATE TABLE texts AS
        SELECT 'common w' || n % {label_count} || ' u' || n AS body, n % {label_count} AS label
        FROM generate_series(1, {TEXTS_PER_LABEL * label_count}) AS numbers (n)
    """)


def count_stored_values(db, model):
    """Count the scalars and array elements in all of the version's rows, including NULLs."""
    tables = transfer.read_version(db._backend, model._version.id)
    values = (value for rows in tables.values() for row in rows for value in row)
    return sum(len(value) if isinstance(value, list) else 1 for value in values)


@pytest.mark.parametrize("variant", VARIANTS)
def test_stored_size_is_proportional_to_occurring_pairs(db, variant):
    label_count = 1000
    create_texts(db, label_count)
    algorithm = sqlml.NaiveBayes(text="body", target="label", variant=variant, holdout=0)
    model = db.train("m", algorithm, "texts")
    pair_count = label_count * (2 + TEXTS_PER_LABEL)
    [stored] = db.sql(
        "SELECT sum(array_length(label_ids, 1)), sum(array_length(occurrences, 1)), "
        "sum(array_length(weights, 1)) FROM sqlml._term_statistics"
    )
    # A term that occurs only under label_id <= 8 has dense weights, with label_id - 1 zeros.
    zero_count = (1 + TEXTS_PER_LABEL) * sum(range(8))
    assert stored == (pair_count, pair_count, pair_count + zero_count)
    # Dense weights alone would have about 860 values for each pair.
    assert count_stored_values(db, model) < 25 * pair_count
    assert model.predict("common w7") == 7


@pytest.mark.parametrize("variant", VARIANTS)
def test_label_with_only_stop_words_gets_equal_scores_in_batch_and_function(db, variant):
    db.sql("""
        CREATE TABLE texts AS
        SELECT * FROM (VALUES ('hinge hinge lid', 'a'), ('lid', 'b'), ('the', 'c'), ('the', 'c'))
            AS examples (body, label)
    """)
    algorithm = sqlml.NaiveBayes(text="body", target="label", variant=variant, holdout=0)
    model = db.train("m", algorithm, "texts")
    for body, prediction, probability in model.predict_table("texts", keep=["body"]):
        ranking = dict(model.rank(body).rows)
        assert ranking.keys() == {"a", "b", "c"}
        assert probability == pytest.approx(max(ranking.values()))
        assert probability == pytest.approx(ranking[prediction])


@pytest.mark.parametrize("variant", VARIANTS)
def test_dense_and_sparse_weights_give_equal_scores_to_symmetric_labels(db, variant):
    label_count = 20
    create_texts(db, label_count)
    algorithm = sqlml.NaiveBayes(text="body", target="label", variant=variant, holdout=0)
    model = db.train("m", algorithm, "texts")
    # Label 0 has dense weights and label 9 has sparse ones, in numeric and in text order.
    expected = dict(model.rank("common w0 u20").rows)[0]
    assert dict(model.rank("common w9 u9").rows)[9] == pytest.approx(expected)
    for label, prediction, probability in model.predict_table("texts", keep=["label"]):
        assert prediction == label
        assert probability == pytest.approx(expected)
