"""The operator's Prometheus metrics. Every label value is an object's name or comes from a short fixed list."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from onset.api import kinds, labels
from onset.api.kinds import Run
from onset.api.resource import AnyResource
from onset.api.run import Phase
from onset.api.trigger import JoiningStatus
from onset.kube.cache import Cache
from onset.rules.history import end_of
from onset.rules.runs import event_time

_PIPELINE = ("namespace", "pipeline")
_OBJECT = ("namespace", "kind", "name")
_OUTCOMES = (Phase.SUCCEEDED, Phase.FAILED, Phase.STOPPED, Phase.SKIPPED)


class Metrics:
    """Lives as long as the process. What describes objects is read from the leader's cache at each scrape."""

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.cache: Cache | None = None
        registry.register(_Objects(lambda: self.cache))
        self.leader = Gauge("onset_leader", "1 while this replica holds the Lease.", registry=registry)
        self.queue_depth = Gauge("onset_queue_depth", "Objects waiting to be reconciled.", registry=registry)
        self.errors = Counter(
            "onset_reconcile_errors", "Passes that failed and were retried.", ["kind"], registry=registry
        )
        self._runs = Counter("onset_runs", "Runs that ended.", [*_PIPELINE, "outcome"], registry=registry)
        self._duration = Histogram(
            "onset_run_duration_seconds",
            "From a Run's Job being made to its end.",
            _PIPELINE,
            buckets=(10, 60, 300, 1800, 7200, 28800),
            registry=registry,
        )
        self._lag = Histogram(
            "onset_start_lag_seconds",
            "From a Run's cause to its Job being made, any wait for a place included.",
            ["kind"],
            buckets=(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800),
            registry=registry,
        )

    def run_started(self, run: Run, at: float) -> None:
        # A counter must be scraped at 0 first, or its first step doesn't show as an increase.
        for outcome in _OUTCOMES:
            self._runs.labels(run.namespace, run.spec.pipeline, outcome)
        event = run.spec.event
        # A rerun or a backfill is due when its Run is made, not at the time that it is for.
        cause = max(each.completion_time for each in event.upstreams) if event.upstreams else event_time(run)
        due = cause if labels.TRIGGER_UID in run.annotations else run.created
        self._lag.labels(event.trigger.kind if event.trigger else "Manual").observe(max(at - due.timestamp(), 0))

    def run_ended(self, run: Run) -> None:
        where = (run.namespace, run.spec.pipeline)
        if self.cache is None or self.cache.get(kinds.PIPELINE, *where) is None:
            return
        self._runs.labels(*where, run.status.phase).inc()
        if run.status.start_time:
            self._duration.labels(*where).observe((end_of(run) - run.status.start_time).total_seconds())

    def forget_pipeline(self, namespace: str, pipeline: str) -> None:
        with suppress(KeyError):
            self._duration.remove(namespace, pipeline)
        for outcome in _OUTCOMES:
            with suppress(KeyError):
                self._runs.remove(namespace, pipeline, outcome)

    def follow(self, cache: Cache | None) -> None:
        """Call it at the start and at the end of each term."""
        self.cache = cache
        self._runs.clear()
        self._duration.clear()


class _Objects(Collector):
    def __init__(self, cache: Callable[[], Cache | None]) -> None:
        self._cache = cache

    def collect(self) -> Iterator[Metric]:
        ready = GaugeMetricFamily("onset_ready", "1 if the object's Ready condition is True.", labels=_OBJECT)
        runs = GaugeMetricFamily("onset_unfinished_runs", "Runs that haven't ended.", labels=[*_PIPELINE, "phase"])
        skipped = CounterMetricFamily("onset_skipped", "Events that a policy dropped.", labels=_OBJECT)
        waiting = GaugeMetricFamily("onset_waiting_arrivals", "Arrivals that no Run has had yet.", labels=_OBJECT)
        overdue = GaugeMetricFamily("onset_overdue", "1 from a missed deadline to the next success.", labels=_OBJECT)
        success = GaugeMetricFamily(
            "onset_last_success_timestamp_seconds", "When a trigger's Run last succeeded.", labels=_OBJECT
        )
        if cache := self._cache():
            for kind in (each for each in kinds.USER_KINDS if each is not kinds.RUN):
                for each in cache.all(kind):
                    condition = each.status.condition("Ready")
                    ready.add_metric(_identity(each), condition is not None and condition.status == "True")
            for pipeline in cache.all(kinds.PIPELINE):
                runs.add_metric([pipeline.namespace, pipeline.name, Phase.WAITING], pipeline.status.waiting or 0)
                runs.add_metric([pipeline.namespace, pipeline.name, Phase.RUNNING], pipeline.status.active or 0)
            for trigger in (each for kind in kinds.TRIGGERS.values() for each in cache.all(kind)):
                status, identity = trigger.status, _identity(trigger)
                skipped.add_metric(identity, status.skipped or 0)
                if isinstance(status, JoiningStatus):
                    waiting.add_metric(identity, status.waiting or 0)
                if status.overdue:
                    overdue.add_metric(identity, status.overdue.missed is not None)
                if status.last_success_time:
                    success.add_metric(identity, status.last_success_time.timestamp())
        yield from (ready, runs, skipped, waiting, overdue, success)


def _identity(resource: AnyResource) -> list[str]:
    return [resource.namespace, resource.kind.name, resource.name]
