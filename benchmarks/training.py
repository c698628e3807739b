"""Times sqlml's training. This module imports no peer library, which would add to peak memory."""

import sqlml
from benchmarks.timing import measure_seconds
from sqlml.core.text.stemming import stem_words


def time_training(db, name, algorithm, source="train", on=None):
    if getattr(algorithm, "text", None):
        list(stem_words(["words"], "english"))  # Import the stemmer before the timing starts.
    return measure_seconds(lambda: db.train(name, algorithm, source, on=on))


def connect_and_time_training(address, name, algorithm):
    with sqlml.connect(address) as db:
        return time_training(db, name, algorithm)
