"""Tests that the SQL implementation of Unicode NFC on Spark matches Python's unicodedata."""

import unicodedata
from functools import partial
from random import Random

import pyarrow as pa

from sqlml.engines import templates
from sqlml.engines.duckdb.dialect import DUCKDB
from sqlml.spark import normalization

HANGUL = "가각갂개힣히ᄀ하ᅵᆧᆨᇂᇃ"
PLAIN = "aeoAZ09 <=\n'\\$😀"
ACCENTS = "\u0300\u0301\u0302\u0308\u0313\u0316\u031b\u0323\u0327\u0345"


def decompose_text(text):
    return unicodedata.normalize("NFD", text)


def generate_texts(seed):
    """Generate texts from unicodedata, to also cover characters missing from the SQL NFC tables."""
    random = Random(seed)
    characters = [chr(code) for code in range(0x110000)]
    composites = [c for c in characters if decompose_text(c) != c and not "가" <= c <= "힣"]
    marks = list(filter(unicodedata.combining, characters))
    decompositions = [text for text in map(decompose_text, composites) if len(text) > 1]
    pools = composites, marks, decompositions, "".join(decompositions), HANGUL, PLAIN, ACCENTS

    def generate_mixed_text():
        chosen = random.sample(pools, 2)
        return "".join(random.choice(random.choice(chosen)) for _ in range(random.randint(2, 7)))

    around_a_mark = (f"a{mark}\u0323\u0301" for mark in marks)
    return [
        None,
        "",
        *composites,
        *decompositions,
        *around_a_mark,
        *(generate_mixed_text() for _ in range(4000)),
    ]


def test_spark_nfc_matches_unicodedata(spark):
    macros = templates.load_macros(DUCKDB, "engines/spark/unicode.sql")
    render_nfc = partial(macros.normalize_text, normalization=normalization)
    texts = generate_texts(seed=1)
    # repartition() prevents the Spark optimizer from constant-folding the NFC expression.
    spark.createDataFrame(pa.table({"text": texts})).repartition(2).createTempView("texts")
    in_lambda = f"transform(array(text), each -> {render_nfc('each')})[0]"
    in_aggregate = f"max({render_nfc('text')})"
    rows = spark.sql(f"SELECT text, {in_aggregate}, {in_lambda} FROM texts GROUP BY text")

    expected = {text: (text and unicodedata.normalize("NFC", text),) * 2 for text in texts}
    actual = {text: (aggregated, inside) for text, aggregated, inside in rows.collect()}
    assert {text: actual[text] for text in expected if actual[text] != expected[text]} == {}
