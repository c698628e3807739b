"""Public data sets for tests and benchmarks, excluded from the repository for licensing reasons."""

import os
from pathlib import Path

DIRECTORY = Path(os.environ.get("SQLML_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
UNAVAILABLE_MESSAGE = "The public data sets are absent: set SQLML_TEST_DATA to their directory."
