"""Trains and scores a peer on database tables, which contain only the columns that it needs."""

import pickle
from contextlib import closing
from importlib import import_module

import pandas  # noqa: F401  (otherwise the first timed export would import it)
import pyarrow as pa

from benchmarks.peers.export import Exporter
from benchmarks.timing import measure_seconds


def measure_fit_seconds(exporter, peer):
    """Export the training table and fit `peer`. Return the elapsed seconds."""
    for module in peer.imports:
        import_module(module)
    return (
        measure_seconds(lambda: peer.fit(exporter.fetch_frame("SELECT * FROM train")))
        + peer.extrapolated_seconds
    )


def predict_table(exporter, peer, source, into):
    rows = exporter.fetch_frame(f"SELECT * FROM {source}")
    ids = rows.pop("id")
    exporter.write_table(into, pa.table({"id": ids, **peer.predict(rows)}))


def train_and_save_peer(address, peer, file):
    with closing(Exporter(address)) as exporter:
        elapsed = measure_fit_seconds(exporter, peer)
    save_peer(peer, file)
    return elapsed


def load_peer_and_predict(address, file, into):
    with closing(Exporter(address)) as exporter:
        predict_table(exporter, load_peer(file), "unseen", into)


def save_peer(peer, file):
    file.write_bytes(pickle.dumps(peer))


def load_peer(file):
    return pickle.loads(file.read_bytes())
