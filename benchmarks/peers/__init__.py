"""The baseline implementations (peers), which export the rows and fit a Python library's model.

A peer's script imports only this package and its library.
"""


class Peer:
    name: str
    imports = ()  # The modules to import before `fit` is timed.
    extrapolated_seconds = 0.0  # The estimated time of any fitting that `fit` skipped.

    def fit(self, rows):
        raise NotImplementedError

    def predict(self, rows):
        """Return the output columns, including `prediction`, for the data frame `rows`."""
        raise NotImplementedError

    def prepare_single_calls(self):
        return self

    def predict_row(self, values):
        """Return the prediction for one row, given as a list of Python values."""
        raise NotImplementedError
