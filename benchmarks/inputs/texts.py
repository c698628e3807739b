"""Generates text classification tables with a `body` column and a label."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.inputs import (
    Tables,
    format_names,
    read_public_data,
    sample_zipf,
    split_rows_randomly,
    split_table,
    to_arrow,
)

_ONSETS = "b br c ch d f g gr h j l m n p pl r s sh st t v w"
_ENDINGS = ("", "s", "nd", "ting", "ly")
_FORMS = ("{} ", "{}, ", "{}. ", "{}? ", "({}) ")
_FORM_PROBABILITIES = (0.86, 0.06, 0.06, 0.01, 0.01)
_BATCH_SIZE = 50_000


def load_banking77(random):
    files = (read_public_data(f"banking77_{part}.csv") for part in ("train", "test"))
    return Tables("BANKING77", *(to_arrow(each.set_axis(["body", "y"], axis=1)) for each in files))


def load_sms_spam(random):
    messages = read_public_data("sms_spam.csv").rename(columns={"text": "body", "label": "y"})
    return split_rows_randomly("SMS spam", messages, random)


def generate_balanced_texts(
    random, row_count, test_count, words=40, labels=24, vocabulary=60_000, topical=0.2
):
    """Generate texts of similar length, with equally frequent labels."""
    generator = _TextGenerator(random, vocabulary, labels, topical)
    lengths = random.integers(words * 3 // 4, words * 5 // 4 + 1, row_count + test_count)
    table = generator.generate_table(random.integers(0, labels, row_count + test_count), lengths)
    return split_table(f"{row_count:,} × {words} words, {labels} labels", table, row_count)


def generate_long_texts(random, row_count, test_count):
    return generate_balanced_texts(
        random, row_count, test_count, words=500, labels=60, vocabulary=150_000, topical=0.03
    )


def generate_few_label_texts(random, row_count, test_count):
    return generate_balanced_texts(
        random, row_count, test_count, words=24, labels=4, vocabulary=20_000
    )


def generate_skewed_texts(random, row_count, test_count, labels=40):
    """Generate texts with Zipf labels, log-normal lengths and some accented words."""
    generator = _TextGenerator(random, 80_000, labels, 0.2, accented=0.04)
    lengths = random.lognormal(2.8, 1.2, row_count + test_count).astype(int).clip(0, 20_000)
    table = generator.generate_table(
        sample_zipf(random, labels, row_count + test_count, 0.5), lengths
    )
    return split_table(f"{row_count:,} of any length, {labels} labels", table, row_count)


class _TextGenerator:
    """Generates synthetic Zipf-distributed words. Each label has its own topic words."""

    def __init__(self, random, vocabulary, labels, topical, accented=0.0):
        self._random, self._vocabulary, self._topical = random, vocabulary, topical
        self._topic_offsets = random.integers(50, vocabulary // 10, labels)
        vowels = ["a", "e", "i", "o", "u", "ea"]
        syllables = random.permutation(
            [onset + vowel for onset in _ONSETS.split() for vowel in vowels]
        ).tolist()
        words = [_build_word(number, syllables) for number in range(vocabulary)]
        for number in np.flatnonzero(random.random(vocabulary) < accented):
            words[number] = words[number].replace("e", "é").replace("u", "ü")
        tokens = pa.array([form.format(word) for form in _FORMS for word in words])
        self._tokens = pa.concat_arrays([tokens, pc.utf8_title(tokens)])
        self._forms = np.repeat(
            np.arange(len(_FORMS)), np.rint(np.multiply(_FORM_PROBABILITIES, 100)).astype(int)
        )

    def generate_table(self, labels, lengths):
        parts = (slice(start, start + _BATCH_SIZE) for start in range(0, len(labels), _BATCH_SIZE))
        bodies = pa.chunked_array(
            [self._generate_texts(labels[part], lengths[part]) for part in parts]
        )
        return pa.table(
            {"body": bodies, "y": format_names("topic ", len(self._topic_offsets), labels)}
        )

    def _generate_texts(self, labels, lengths):
        random, size = self._random, lengths.sum()
        words = sample_zipf(random, self._vocabulary, size, 2.7)
        topical = np.flatnonzero(random.random(size) < self._topical)
        topic_ranks = sample_zipf(random, self._vocabulary // 4, len(topical), 30)
        words[topical] = self._topic_offsets[labels.repeat(lengths)[topical]] + topic_ranks
        forms = self._forms[random.integers(0, 100, size)]
        starts_sentence = np.roll(forms == _FORMS.index("{}. "), 1)
        tokens = self._tokens.take(
            words + self._vocabulary * (forms + len(_FORMS) * starts_sentence)
        )
        offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
        return pc.utf8_rtrim(pc.binary_join(pa.ListArray.from_arrays(offsets, tokens), ""), " ")


def _build_word(number, syllables):
    stem, ending = divmod(number, len(_ENDINGS))
    letters = ""
    while True:
        stem, last = divmod(stem, len(syllables))
        letters += syllables[last]
        if not stem:
            return letters + _ENDINGS[ending]
