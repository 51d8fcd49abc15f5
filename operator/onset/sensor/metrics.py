"""A sensor's Prometheus metrics. They go with its pod, so a deleted Connection leaves no series."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector


class Metrics:
    def __init__(self, namespace: str, connection: str) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._where = (namespace, connection)
        self._duration = Histogram(
            "onset_poll_duration_seconds",
            "How long a listing took.",
            ["namespace", "connection"],
            buckets=(0.05, 0.25, 1, 5, 30, 120, 600),
            registry=self.registry,
        ).labels(*self._where)
        self._errors = Counter(
            "onset_poll_errors", "Listings that failed.", ["namespace", "connection", "reason"], registry=self.registry
        )

    def polled(self, seconds: float, failures: Iterable[str]) -> None:
        self._duration.observe(seconds)
        for reason in failures:
            self._errors.labels(*self._where, reason).inc()
