"""Runs plans on a Spark cluster. PySpark and SQLGlot are imported lazily, by `open_spark`."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from sqlml.core.errors import Error
from sqlml.core.resources import render_install_command

if TYPE_CHECKING:
    from sqlml.spark.backend import SparkBackend

CALLER_SESSION = "a SparkSession"  # The stored address of a cluster that has no URL.
_PACKAGES = ("pyspark", "sqlglot", "pyarrow", "pandas", "grpc_status")


def open_spark(on: Any) -> SparkBackend:
    """Connect to an sc:// URL, or adopt a SparkSession."""
    if not all(map(find_spec, _PACKAGES)):
        raise Error(f"Running on Spark needs more packages: {render_install_command('spark')}")
    from sqlml.spark.backend import SparkBackend
    from sqlml.spark.cluster import Cluster

    return SparkBackend(Cluster.open(on))
