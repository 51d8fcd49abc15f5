"""What every reconciler works with during one term as leader."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from onset.api import kinds, labels
from onset.api.connection import ConnectionSpec
from onset.api.kinds import Job, Run, Schedule, Trigger
from onset.api.ledger import TriggerLedger
from onset.api.native import WarningBody
from onset.api.reasons import Reason
from onset.api.resource import Resource
from onset.api.status import Status
from onset.controllers import index
from onset.controllers.metrics import Metrics
from onset.kube.cache import Cache
from onset.kube.client import Client
from onset.kube.events import Events
from onset.kube.queue import Clock
from onset.rules import names
from onset.rules.conditions import Readiness, summarise
from onset.rules.manifests.pods import Image
from onset.rules.runs import failures
from onset.rules.runs.attempts import Attempt
from onset.rules.runs.properties import event_time, trigger_of
from onset.rules.upstreams import graph
from onset.rules.validation.checks import connection_problems

S = TypeVar("S", bound=Status)

GATE = "Gate"
GRAPH = "Graph"
FAILURES = "Failures"
OUTCOME_WAIT = timedelta(seconds=1)


class Key(NamedTuple):
    """`kind` is a kind's name, or GATE (a Pipeline's waiting Runs), FAILURES (a trigger's) or GRAPH (a namespace's)."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Crowds:
    """How many Schedules are next due at each instant."""

    def __init__(self) -> None:
        self._due: dict[str, datetime] = {}
        self._sizes: Counter[datetime] = Counter()

    def join(self, uid: str, due: datetime) -> int:
        self.leave(uid)
        self._due[uid] = due
        self._sizes[due] += 1
        return self._sizes[due]

    def leave(self, uid: str) -> None:
        if due := self._due.pop(uid, None):
            self._sizes[due] -= 1
            if not self._sizes[due]:
                del self._sizes[due]


@dataclass
class Scratch:
    """What the operator keeps only in memory. Losing it costs a few requests, and breaks no promise."""

    attempts: dict[str, dict[str, Attempt]] = field(default_factory=dict)
    """By Job and pod UID, deleted pods included."""
    unconfirmed: set[str] = field(default_factory=set)
    """Runs whose Job was asked for, with no answer. It may yet appear, so no other Run may take their place."""
    late_jobs: dict[str, datetime] = field(default_factory=dict)
    """By Run UID, until when an unanswered request, or one of the last leader's, may still create its Job."""
    room_made: dict[tuple[str, str], datetime] = field(default_factory=dict)
    """By namespace and resource, when a quota should have noticed what was deleted to make room in it."""
    followers_edited: dict[str, datetime] = field(default_factory=dict)
    """By namespace, when an edit of a PipelineTrigger was last seen."""
    missing_pipelines: dict[Key, datetime] = field(default_factory=dict)
    """When each Pipeline that has left finished Runs behind was first found missing."""
    rejected_downloads: dict[tuple[str, str], datetime] = field(default_factory=dict)
    """By namespace and Connection, when a download's login was last rejected."""
    vanished: set[str] = field(default_factory=set)
    """Runs whose Job was deleted before they had recorded it."""
    released: set[str] = field(default_factory=set)
    """Runs that have left the reserve, and have no status yet."""
    crowds: Crowds = field(default_factory=Crowds)
    graphs: dict[str, graph.Graph] = field(default_factory=dict)
    done: dict[str, dict[str, tuple[object, datetime]]] = field(default_factory=dict)
    """By UID and chore, what the chore was last done for, and when."""


@dataclass
class Context:
    client: Client
    cache: Cache
    events: Events
    metrics: Metrics
    clock: Clock
    image: Image
    wake: Callable[[Key], None]
    scratch: Scratch = field(default_factory=Scratch)

    def job_of(self, run: Run) -> Job | None:
        job = self.cache.get(kinds.JOB, run.namespace, run.status.job or names.job(run))
        return job if job and run.owns(job) else None

    def is_in_reserve(self, run: Run) -> bool:
        """See reserve.py."""
        if labels.RESERVED not in run.annotations or run.status.phase or run.uid in self.scratch.released:
            return False
        if self.job_of(run) or (schedule := self.schedule_of(run)) is None:
            return False
        return event_time(run) > (schedule.status.handled_through or schedule.created)

    def schedule_of(self, run: Run) -> Schedule | None:
        cause = run.spec.event.trigger
        schedule = self.cache.get(kinds.SCHEDULE, run.namespace, cause.name) if cause else None
        return schedule if schedule and schedule.uid == run.annotations.get(labels.TRIGGER_UID) else None

    def trigger_of(self, run: Run) -> Trigger | None:
        cause = trigger_of(run)
        return self.cache.get(kinds.TRIGGERS[cause.kind], run.namespace, cause.name) if cause else None

    def home_of(self, run: Run) -> str:
        return failures.home_of(run, self.trigger_of(run))

    def outcomes_pending(self, runs: Iterable[Run]) -> bool:
        """Whether some of these have ended without their status saying so yet, as after an outage."""
        jobs = (
            self.job_of(run)
            for run in runs
            if not run.status.finished and not run.deleted and run.status.reason != Reason.JOB_REFUSED
        )
        return any(job and job.status.ending for job in jobs)

    def ledger_state(self, kind: str, namespace: str, name: str) -> TriggerLedger | None:
        ledger = self.cache.get(kinds.LEDGER, namespace, names.ledger(kind, name))
        return ledger.spec.trigger if ledger and ledger.readable else None

    def usable_connections(self, namespace: str, wanted: Iterable[str]) -> dict[str, ConnectionSpec]:
        found = (self.cache.get(kinds.CONNECTION, namespace, name) for name in set(wanted))
        return {each.name: each.spec for each in found if each and each.readable and not connection_problems(each.spec)}

    def graph(self, namespace: str) -> graph.Graph:
        if namespace not in self.scratch.graphs:
            triggers = graph.by_seniority(self.cache.all(kinds.PIPELINE_TRIGGER, namespace))
            if not triggers:
                return graph.Graph()
            pipelines = {each.name: each.labels for each in self.cache.all(kinds.PIPELINE, namespace)}
            self.scratch.graphs[namespace] = graph.graph_of(triggers, pipelines)
        return self.scratch.graphs[namespace]

    def warning_about(self, namespace: str, uid: str) -> WarningBody | None:
        warnings = self.cache.find(kinds.EVENT, namespace, index.about(uid))
        return max(warnings, key=lambda event: event.version).spec if warnings else None

    def is_done(self, uid: str, chore: str, what: object, not_before: datetime) -> bool:
        done = self.scratch.done.get(uid, {}).get(chore)
        return done is not None and done[0] == what and done[1] >= not_before

    def mark_done(self, uid: str, chore: str, what: object) -> None:
        self.scratch.done.setdefault(uid, {})[chore] = (what, self.clock())

    def first_noticed(self, uid: str, what: str) -> datetime:
        return self.scratch.done.setdefault(uid, {}).setdefault(what, (None, self.clock()))[1]

    async def report(
        self, resource: Resource[Any, S], status: S, readiness: Readiness, overdue: str | None = None
    ) -> None:
        """Write a status if it has changed, and post an Event if the object has stopped or begun to work."""
        status = summarise(status, readiness, resource.generation, self.clock(), overdue)
        if status == resource.status or status.to_json() == resource.status.to_json():
            return
        await self.client.replace_status(resource, status)
        before = resource.status.condition("Ready")
        was_ready = before is None or before.status == "True" or before.reason == Reason.SENSOR_STARTING
        if not readiness.ready and readiness.reason not in (Reason.SENSOR_STARTING, before and before.reason):
            self.events.post(resource, readiness.reason, readiness.message, warning=True)
        elif readiness.ready and not was_ready:
            self.events.post(resource, "Recovered", readiness.message)
