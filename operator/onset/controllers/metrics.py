"""The operator's Prometheus metrics. Every label value is an object's name or comes from a short fixed list.

A counter is exported at 0 as early as it can be, since Prometheus doesn't see a series' first value as an increase.
"""

import collections
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from onset.api import kinds, labels
from onset.api.kinds import Run
from onset.api.resource import AnyResource
from onset.api.run import Phase
from onset.api.trigger import JoiningStatus
from onset.controllers.index import find_trigger_of
from onset.kube.cache import Cache
from onset.rules.runs import failures
from onset.rules.runs.properties import end_of, event_time
from onset.rules.schedules.firing import delay_of

_PIPELINE = ("namespace", "pipeline")
_OBJECT = ("namespace", "kind", "name")
_OUTCOMES = (Phase.SUCCEEDED, Phase.FAILED, Phase.STOPPED, Phase.SKIPPED)
_MANUAL = "Manual"


class Metrics(Collector):
    """Lives as long as the process. Metrics about objects are read from the leader's cache at each scrape."""

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        self.cache: Cache | None = None
        self._ended: collections.Counter[tuple[str, str, Phase | None]] = collections.Counter()
        ProcessCollector(registry=registry)
        registry.register(self)
        self.leader = Gauge("onset_leader", "1 while this replica holds the Lease.", registry=registry)
        self.queue_depth = Gauge("onset_queue_depth", "Objects waiting to be reconciled.", registry=registry)
        self.errors = Counter(
            "onset_reconcile_errors", "Passes that failed and were retried.", ["kind"], registry=registry
        )
        self._duration = Histogram(
            "onset_run_duration_seconds",
            "The time from the creation of a Run's Job to the end of the Run.",
            _PIPELINE,
            buckets=(10, 60, 300, 1800, 7200, 28800),
            registry=registry,
        )
        self._lag = Histogram(
            "onset_start_lag_seconds",
            "The time from when a Run was due until its Job was created. queued is true if the Run was Waiting.",
            ["kind", "queued"],
            buckets=(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 7200),
            registry=registry,
        )
        for kind in kinds.USER_KINDS:
            self.errors.labels(kind.name)
        for cause in (*kinds.TRIGGERS, _MANUAL):
            for queued in ("false", "true"):
                self._lag.labels(cause, queued)

    def run_started(self, run: Run, at: float) -> None:
        if self._has_pipeline(run):
            self._duration.labels(run.namespace, run.spec.pipeline)
        cause = run.spec.event.trigger.kind if run.spec.event.trigger else _MANUAL
        queued = "true" if run.status.phase is Phase.WAITING else "false"
        self._lag.labels(cause, queued).observe(max(at - self._due(run).timestamp(), 0))

    def run_ended(self, run: Run) -> None:
        if not self._has_pipeline(run):
            return
        self._ended[run.namespace, run.spec.pipeline, run.status.phase] += 1
        if run.status.start_time:
            seconds = (end_of(run) - run.status.start_time).total_seconds()
            self._duration.labels(run.namespace, run.spec.pipeline).observe(max(seconds, 0))

    def forget_if_deleted(self, old: AnyResource | None, new: AnyResource | None) -> None:
        """A listener for the cache."""
        if old and old.kind is kinds.PIPELINE and new is None:
            self.forget_pipeline(old.namespace, old.name)

    def forget_pipeline(self, namespace: str, pipeline: str) -> None:
        with suppress(KeyError):
            self._duration.remove(namespace, pipeline)
        for outcome in _OUTCOMES:
            self._ended.pop((namespace, pipeline, outcome), None)

    def follow(self, cache: Cache | None) -> None:
        """Call this when the replica becomes the leader, and when it stops leading."""
        self.cache = cache
        self._ended.clear()
        self._duration.clear()

    def collect(self) -> Iterator[Metric]:
        if cache := self.cache:
            yield from self._run_counts(cache)
            yield _open_failures(cache)
            yield from _states(cache)
            yield from _trigger_progress(cache)

    def _has_pipeline(self, run: Run) -> bool:
        """Without a Pipeline, nothing would ever remove the Run's series."""
        return bool(self.cache and self.cache.get(kinds.PIPELINE, run.namespace, run.spec.pipeline))

    def _due(self, run: Run) -> datetime:
        event = run.spec.event
        if labels.TRIGGER_UID not in run.annotations or event.trigger is None:
            return run.created  # A rerun or a backfill is due when it is created, not at its event's time.
        if event.upstreams:
            return max(upstream.completion_time for upstream in event.upstreams)
        if self.cache and event.trigger.kind == kinds.SCHEDULE.name and not event.overdue:
            schedule = self.cache.get(kinds.SCHEDULE, run.namespace, event.trigger.name)
            if schedule and schedule.readable:
                return event_time(run) + delay_of(schedule)
        return event_time(run)

    def _run_counts(self, cache: Cache) -> Iterator[Metric]:
        ended = CounterMetricFamily("onset_runs", "Runs that ended.", labels=[*_PIPELINE, "outcome"])
        going = GaugeMetricFamily("onset_unfinished_runs", "Runs that haven't ended.", labels=[*_PIPELINE, "phase"])
        for pipeline in cache.all(kinds.PIPELINE):
            where = (pipeline.namespace, pipeline.name)
            for outcome in _OUTCOMES:
                ended.add_metric([*where, outcome], self._ended[*where, outcome])
            going.add_metric([*where, Phase.WAITING], pipeline.status.waiting or 0)
            going.add_metric([*where, Phase.RUNNING], pipeline.status.active or 0)
        yield from (ended, going)


def _open_failures(cache: Cache) -> Metric:
    """Counted from the Runs, not from a status, so that a deleted Pipeline's failures still raise the alert."""
    counts = {(pipeline.namespace, pipeline.name): 0 for pipeline in cache.all(kinds.PIPELINE)}
    for run in filter(failures.is_open, cache.all(kinds.RUN)):
        where = (run.namespace, failures.home_of(run, find_trigger_of(cache, run)))
        counts[where] = counts.get(where, 0) + 1
    family = GaugeMetricFamily("onset_open_failures", "Failed events that wait for a rerun.", labels=_PIPELINE)
    for where, count in counts.items():
        family.add_metric(where, count)
    return family


def _states(cache: Cache) -> Iterator[Metric]:
    ready = GaugeMetricFamily("onset_ready", "1 if the object is Ready, else 0 and why.", labels=[*_OBJECT, "reason"])
    suspended = GaugeMetricFamily("onset_suspended", "1, for as long as the object is suspended.", labels=_OBJECT)
    resources = (resource for kind in kinds.USER_KINDS if kind is not kinds.RUN for resource in cache.all(kind))
    for resource in resources:
        condition = resource.status.condition("Ready")
        if condition and condition.status == "True":
            ready.add_metric([*_identity(resource), ""], 1)
        else:
            ready.add_metric([*_identity(resource), condition.reason if condition else "Unobserved"], 0)
        if resource.kind is not kinds.CONNECTION and resource.readable and resource.spec.suspend:
            suspended.add_metric(_identity(resource), 1)
    yield from (ready, suspended)


def _trigger_progress(cache: Cache) -> Iterator[Metric]:
    skipped = CounterMetricFamily("onset_skipped", "Events that a policy dropped.", labels=_OBJECT)
    waiting = GaugeMetricFamily("onset_waiting_arrivals", "Arrivals that are waiting for a Run.", labels=_OBJECT)
    overdue = GaugeMetricFamily("onset_overdue", "1 from a missed deadline to the next success.", labels=_OBJECT)
    success = GaugeMetricFamily(
        "onset_last_success_timestamp_seconds", "When a trigger's Run last succeeded.", labels=_OBJECT
    )
    for trigger in (trigger for kind in kinds.TRIGGERS.values() for trigger in cache.all(kind)):
        status, identity = trigger.status, _identity(trigger)
        skipped.add_metric(identity, status.skipped or 0)
        if isinstance(status, JoiningStatus):
            waiting.add_metric(identity, status.waiting or 0)
        if status.overdue:
            overdue.add_metric(identity, status.overdue.missed is not None)
        if status.last_success_time:
            success.add_metric(identity, status.last_success_time.timestamp())
    yield from (skipped, waiting, overdue, success)


def _identity(resource: AnyResource) -> list[str]:
    return [resource.namespace, resource.kind.name, resource.name]
