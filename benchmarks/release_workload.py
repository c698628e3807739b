"""The workload that benchmarks two sqlml releases. It uses only the API common to both."""

import json
import sys
from functools import partial

from benchmarks.stored_calls import MAX_CALLS, MODEL, connect_driver, measure_stored_call
from benchmarks.timing import measure_min_seconds, measure_seconds


def measure_workload(directory, address, algorithm_name, variants, repeats):
    """Time the sqlml package in `directory`, and return each metric's value and unit as JSON.

    `variants` maps metric names to training options. Predictions are written to table `scored`.
    """
    assert "sqlml" not in sys.modules
    sys.path.insert(0, directory)
    import sqlml

    def time_training(options):
        if "timed" in db.model_names():
            db.drop("timed")
        return measure_seconds(partial(db.train, "timed", algorithm_class(**options), "train"))

    algorithm_class = getattr(sqlml, algorithm_name)
    with sqlml.connect(address) as db:
        # The first training also installs the schema, imports modules and compiles templates.
        model = db.train(MODEL, algorithm_class(**variants["train"]), "train")
        figures = {
            name: (measure_min_seconds(repeats, partial(time_training, options)), "s")
            for name, options in variants.items()
        }

        def time_batch():
            db.sql("DROP TABLE IF EXISTS scored")
            return measure_seconds(partial(model.predict_table, "unseen", "scored", ["id"]))

        figures["batch"] = measure_min_seconds(repeats + 1, time_batch), "s"
        arguments = model.signature.arguments
        names = ", ".join(f'"{argument.name}"' for argument in arguments)
        inputs = db.sql(f"SELECT {names} FROM unseen ORDER BY id LIMIT {MAX_CALLS}").rows
        with connect_driver(address) as driver:
            figures["one call, stored"] = measure_stored_call(driver, arguments, inputs), "ms"
        db.uninstall()
    return json.dumps(figures)
