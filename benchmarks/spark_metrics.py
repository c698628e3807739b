"""Collects Spark's metrics of the rows and bytes that a job read and wrote."""

import time
from collections import namedtuple

IoMetrics = namedtuple("IoMetrics", "source_rows all_rows shuffled_bytes written_bytes")


class IoMeter:
    """Sums the I/O metrics of the Spark stages and queries that start after its creation."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._last_stage = max(
            (each["stageId"] for each in self._fetch_metrics_when_idle("stages")), default=-1
        )
        self._earlier_query_count = len(self._fetch_queries("details=false"))

    def collect_metrics(self, source):
        stages = [
            each
            for each in self._fetch_metrics_when_idle("stages")
            if each["stageId"] > self._last_stage
        ]
        source_rows = sum(
            int(metric["value"].replace(",", ""))
            for query in self._fetch_queries(f"offset={self._earlier_query_count}")
            for node in query["nodes"]
            if node["nodeName"].startswith("Scan") and node["nodeName"].endswith(f".{source}")
            for metric in node["metrics"]
            if metric["name"] == "number of output rows"
        )
        totals = ("inputRecords", "shuffleWriteBytes", "outputBytes")
        return IoMetrics(source_rows, *(sum(each[name] for each in stages) for name in totals))

    def _fetch_queries(self, parameters):
        return self._fetch_metrics_when_idle(
            f"sql?planDescription=false&length=1000000&{parameters}"
        )

    def _fetch_metrics_when_idle(self, resource):
        """Poll until Spark is idle, because Spark updates its metrics asynchronously."""
        while True:
            time.sleep(0.25)
            entries = self._cluster.fetch_metrics(resource)
            if not any(each["status"] in ("ACTIVE", "RUNNING") for each in entries):
                return entries
