"""A sensor's Prometheus metrics. They disappear with its pod, so a deleted Connection leaves no series."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

_CONNECTION = ("namespace", "connection")


class Metrics:
    def __init__(self, namespace: str, connection: str) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._duration = Histogram(
            "onset_poll_duration_seconds",
            "How long a listing took.",
            _CONNECTION,
            buckets=(0.05, 0.25, 1, 5, 30, 120, 600),
            registry=self.registry,
        ).labels(namespace, connection)
        # There is no reason label, because a series must exist at 0 for its first increase to show. The status has the
        # reason.
        self._errors = Counter(
            "onset_poll_errors", "Listings that failed.", _CONNECTION, registry=self.registry
        ).labels(namespace, connection)

    def polled(self, seconds: float, failures: Iterable[str]) -> None:
        self._duration.observe(seconds)
        if any(failures):
            self._errors.inc()
