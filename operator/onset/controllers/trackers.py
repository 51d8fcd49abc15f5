"""What the reconcilers keep only in memory. Losing any of it costs a few requests, and breaks no promise.

Each tracker follows the cache by itself, before the router wakes anyone for the same change.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Generic, TypeVar

from onset.api import kinds, labels, limits
from onset.api.kinds import Job, Pipeline, Pod, Run, Schedule
from onset.api.reasons import Reason
from onset.api.resource import AnyResource
from onset.api.run import Phase
from onset.api.schedule import ScheduleStatus
from onset.controllers import index
from onset.controllers.changes import changed, identity
from onset.kube.cache import Cache
from onset.kube.queue import Clock
from onset.rules.instants import latest
from onset.rules.runs import attempts, failures
from onset.rules.runs.attempts import Attempt
from onset.rules.runs.history import KEEP_AT_LEAST
from onset.rules.runs.properties import end_of, names_of, trigger_of
from onset.rules.schedules.memory import worth_keeping

V = TypeVar("V")

RESTORE_PAUSE = timedelta(minutes=1)
"""A restore that has brought nothing for this long is taken to be finished."""
RESTORE_PATIENCE = timedelta(minutes=10)
"""The same, while a restored trigger still lacks its Ledger."""


class PerObject(Generic[V]):
    """One value for each object. It is dropped when the object is deleted."""

    def __init__(self, cache: Cache) -> None:
        self._values: dict[str, V] = {}
        cache.listen(self._on_change)

    def get(self, resource: AnyResource) -> V | None:
        return self._values.get(resource.uid)

    def set(self, resource: AnyResource, value: V) -> None:
        self._values[resource.uid] = value

    def setdefault(self, resource: AnyResource, value: V) -> V:
        return self._values.setdefault(resource.uid, value)

    def discard(self, resource: AnyResource) -> None:
        self._values.pop(resource.uid, None)

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        if old and new is None:
            self.discard(old)


class Chore:
    """Work that a reconciler needn't repeat for an object while its input is the same and the result is recent."""

    def __init__(self, cache: Cache, clock: Clock) -> None:
        self._done = PerObject[tuple[object, datetime]](cache)
        self._clock = clock

    def is_done(self, resource: AnyResource, given: object = None, *, since: datetime) -> bool:
        done = self._done.get(resource)
        return done is not None and done[0] == given and done[1] >= since

    def was_ever_done(self, resource: AnyResource) -> bool:
        return self._done.get(resource) is not None

    def mark_done(self, resource: AnyResource, given: object = None) -> None:
        self._done.set(resource, (given, self._clock()))


class PodHistory:
    """The pods that each Job has had, deleted ones included."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._by_job: dict[str, dict[str, Attempt]] = {}
        cache.listen(self._on_change)

    def of(self, job: Job) -> list[Attempt]:
        """Oldest first."""
        return sorted(self._by_job.get(job.uid, {}).values(), key=lambda attempt: attempt.pod.created)

    def forget(self, job: Job) -> None:
        self._by_job.pop(job.uid, None)

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        subject = new or old
        if old and old.kind is kinds.JOB and new is None:
            self.forget(old)
        elif subject and subject.kind is kinds.POD and subject.readable and labels.SENSOR not in subject.labels:
            self._observe(subject, gone=new is None)

    def _observe(self, pod: Pod, *, gone: bool) -> None:
        if pod.owner is None:
            return
        known = self._by_job.setdefault(pod.owner.uid, {})
        known[pod.uid] = attempts.observe(known.get(pod.uid), pod, gone=gone)
        job = self._cache.get(kinds.JOB, pod.namespace, pod.owner.name)
        if gone and (job is None or job.uid != pod.owner.uid):
            del self._by_job[pod.owner.uid]


class JobRequests:
    """What became of the gate's requests for Jobs, where neither the Run nor the Job says so."""

    def __init__(self, cache: Cache, clock: Clock) -> None:
        self._cache = cache
        self._clock = clock
        self._unanswered: dict[str, datetime] = {}
        """By Run UID, when the last request was sent."""
        self._unanswered_in: dict[tuple[str, str], set[str]] = {}
        """The same UIDs, by namespace and Pipeline."""
        self._pipeline_of: dict[str, tuple[str, str]] = {}
        self._timed_out: set[str] = set()
        self._vanished: set[str] = set()
        self._may_land_until: dict[str, datetime] = {}
        self._abandoned: dict[tuple[str, str], dict[str, tuple[Run, datetime]]] = {}
        """By namespace and Pipeline, and then by UID."""
        cache.listen(self._on_change)

    def unanswered(self, namespace: str, pipeline: str) -> frozenset[str]:
        """The UIDs of the Runs whose Job may yet appear. No other Run may take their slots."""
        return frozenset(self._unanswered_in.get((namespace, pipeline), ()))

    @property
    def may_land_until(self) -> Mapping[str, datetime]:
        """By Run UID, until when a late request, perhaps of the last leader's, may still create the Run's Job."""
        return self._may_land_until

    def may_yet_land(self, run: Run, *, from_last_leader: bool) -> datetime | None:
        """Until when, also for a request that is under way. None if no Job can appear any more."""
        sent, is_late = self._unanswered.get(run.uid), from_last_leader or run.uid in self._timed_out
        until = latest(sent and sent + KEEP_AT_LEAST, self._may_land_until.get(run.uid) if is_late else None)
        return until if until and self._clock() < until else None

    def abandoned(self, namespace: str, pipeline: str) -> list[tuple[Run, datetime]]:
        """The Runs that ended or were refused, each with the time until which a late request may create its Job."""
        now, runs = self._clock(), self._abandoned.get((namespace, pipeline), {})
        return [(run, until) for run, until in runs.values() if now < until]

    def is_unanswered(self, run: Run) -> bool:
        return run.uid in self._unanswered

    def has_vanished(self, run: Run) -> bool:
        """Whether the Run's Job was deleted before the Run had recorded it."""
        return run.uid in self._vanished

    def sent(self, run: Run) -> None:
        self._unanswered[run.uid] = self._clock()
        where = self._pipeline_of.setdefault(run.uid, (run.namespace, run.spec.pipeline))
        self._unanswered_in.setdefault(where, set()).add(run.uid)

    def answered(self, run: Run) -> None:
        self._unanswered.pop(run.uid, None)
        if where := self._pipeline_of.pop(run.uid, None):
            self._unanswered_in[where].remove(run.uid)
            if not self._unanswered_in[where]:
                del self._unanswered_in[where]

    def refused(self, run: Run) -> None:
        self.answered(run)
        if run.uid in self._timed_out:  # The answer says nothing about that earlier request.
            self._abandon(run, self._may_land_until[run.uid])

    def timed_out(self, run: Run) -> None:
        self._timed_out.add(run.uid)
        self._may_land_until[run.uid] = self._clock() + KEEP_AT_LEAST

    def expect_any_for(self, runs: Iterable[Run]) -> None:
        """For a new leader, which can't know which Jobs the last one asked for."""
        for run in runs:
            if not run.status.finished or self._clock() < end_of(run) + KEEP_AT_LEAST:
                self._may_land_until[run.uid] = self._clock() + KEEP_AT_LEAST
                self._note_if_abandoned(run)

    def _note_if_abandoned(self, run: Run) -> None:
        status, until = run.status, self._may_land_until.get(run.uid)
        # A Run isn't skipped as Busy, or moved, while it may have a Job.
        if (
            until
            and run.readable
            and status.finished
            and not (status.job or status.successor or status.reason == Reason.BUSY)
        ):
            self._abandon(run, min(until, end_of(run) + KEEP_AT_LEAST))

    def _abandon(self, run: Run, until: datetime) -> None:
        self._abandoned.setdefault((run.namespace, run.spec.pipeline), {})[run.uid] = run, until

    def _forget_abandoned(self, run: Run) -> None:
        where = (run.namespace, run.spec.pipeline)
        if self._abandoned.get(where, {}).pop(run.uid, None) and not self._abandoned[where]:
            del self._abandoned[where]

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        subject = new or old
        if subject and subject.kind is kinds.RUN:
            self._on_run(subject, gone=new is None)
        elif subject and subject.kind is kinds.JOB:
            self._on_job(subject, gone=new is None)

    def _on_run(self, run: Run, *, gone: bool) -> None:
        if gone or run.status.job or run.status.finished:
            self.answered(run)
            self._vanished.discard(run.uid)
        if gone:
            self._may_land_until.pop(run.uid, None)
            self._timed_out.discard(run.uid)
        if not (gone or run.status.job):
            self._note_if_abandoned(run)
        elif run.readable:
            self._forget_abandoned(run)

    def _on_job(self, job: Job, *, gone: bool) -> None:
        run = self._cache.get(kinds.RUN, job.namespace, job.owner.name) if job.owner else None
        if run and run.owns(job):
            self.answered(run)
            if gone and not run.status.job and not run.status.finished:
                self._vanished.add(run.uid)


class UnreviewedEnds:
    """Each trigger's successes and failures that have changed since its failures were last found to be up to date."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._by_trigger: dict[tuple[str, str, str], dict[str, Run]] = {}
        cache.listen(self._on_change)

    def of(self, kind: str, namespace: str, name: str) -> list[Run]:
        return list(self._by_trigger.get((kind, namespace, name), {}).values())

    def clear(self, runs: Iterable[Run]) -> None:
        for run in runs:
            if cause := trigger_of(run):
                ends = self._by_trigger.get(key := (cause.kind, run.namespace, cause.name), {})
                ends.pop(run.uid, None)
                if not ends:
                    self._by_trigger.pop(key, None)

    def _add(self, runs: Iterable[Run]) -> None:
        for run in runs:
            if (cause := trigger_of(run)) and failures.can_close_a_failure(run):
                self._by_trigger.setdefault((cause.kind, run.namespace, cause.name), {})[run.uid] = run

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        subject = new or old
        assert subject is not None
        if subject.kind is kinds.RUN:
            (self._add if new else self.clear)([subject])
        elif subject.kind.name in kinds.TRIGGERS and changed(old, new, identity):
            where = (subject.kind.name, subject.namespace, subject.name)
            self._add(index.runs_of_trigger(self._cache, *where, index.failed_by_trigger))


class OpenFailures:
    """Counts open failures by the Pipeline that they belong to, which is the one that their trigger names now."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._homes: dict[str, tuple[str, str]] = {}
        """By the UID of a Run."""
        self.counts: Counter[tuple[str, str]] = Counter()
        """By namespace and Pipeline. CompactFailures adds those that have no Run."""
        self._runs: dict[tuple[str, str], dict[str, Run]] = {}
        self.crowded: dict[str, set[str]] = {}
        """By namespace, the Pipelines that have a surplus."""
        cache.listen(self._on_change)

    def runs_of(self, home: tuple[str, str]) -> list[Run]:
        return list(self._runs.get(home, {}).values())

    def surplus(self, home: tuple[str, str]) -> int:
        """How many Runs should take the compact form. It includes a tenth of the limit, so that they go in batches."""
        excess = len(self._runs.get(home, ())) - limits.FAILURES_AS_RUNS
        return excess + limits.FAILURES_AS_RUNS // 10 if excess > 0 else 0

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        subject = new or old
        assert subject is not None
        if subject.kind is kinds.RUN:
            self._file(subject, is_open=new is not None and failures.is_open(new))
        elif subject.kind.name in kinds.TRIGGERS and changed(old, new, identity):
            for name in {name for trigger in (old, new) if trigger for name in names_of(trigger)}:
                term = index.failed_by_trigger(subject.kind.name, name)
                for run in self._cache.find(kinds.RUN, subject.namespace, term):
                    self._file(run, is_open=failures.is_open(run))

    def _file(self, run: Run, *, is_open: bool) -> None:
        if before := self._homes.pop(run.uid, None):
            self.counts[before] -= 1
            if not self.counts[before]:
                del self.counts[before]
            del self._runs[before][run.uid]
            self._update_crowded(before)
        if is_open:
            trigger = index.find_trigger_of(self._cache, run)
            home = self._homes[run.uid] = (run.namespace, failures.home_of(run, trigger))
            self.counts[home] += 1
            self._runs.setdefault(home, {})[run.uid] = run
            self._update_crowded(home)

    def _update_crowded(self, home: tuple[str, str]) -> None:
        namespace, pipeline = home
        others = self.crowded.pop(namespace, set()) - {pipeline}
        if pipelines := (others | {pipeline} if self.surplus(home) else others):
            self.crowded[namespace] = pipelines
        if not self._runs[home]:
            del self._runs[home]


class LastEnded:
    """For each Pipeline, the Run that ended last among those that were not skipped, until that Run is deleted."""

    def __init__(self, cache: Cache) -> None:
        self._runs: dict[tuple[str, str], Run] = {}
        cache.listen(self._on_change)

    def of(self, pipeline: Pipeline) -> Run | None:
        return self._runs.get((pipeline.namespace, pipeline.name))

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        run = new or old
        if not (run and run.kind is kinds.RUN and run.readable and run.status.finished):
            return
        last = self._runs.get(key := (run.namespace, run.spec.pipeline), run)
        if new is None and last.uid == run.uid:
            self._runs.pop(key, None)
        elif new and run.status.phase is not Phase.SKIPPED and (end_of(run), run.name) >= (end_of(last), last.name):
            self._runs[key] = run


class Restores:
    """When each restore last brought an object back. It brings them in any order, and doesn't say when it is done."""

    def __init__(self, cache: Cache) -> None:
        self._last_arrival: dict[str, datetime] = {}
        cache.listen(self._on_change)

    def quiet_from(self, resource: AnyResource, patience: timedelta = RESTORE_PAUSE) -> datetime | None:
        """From when the restore that brought this object counts as finished. None if no restore brought it."""
        last = self._last_arrival.get(resource.labels.get(labels.RESTORE_NAME, ""))
        return last + patience if last else None

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        if old is None and new and new.kind in kinds.OWN_KINDS and (name := new.labels.get(labels.RESTORE_NAME)):
            self._last_arrival[name] = max(new.created, self._last_arrival.get(name, new.created))


class Crowds:
    """How many Schedules are next due at each instant."""

    def __init__(self, cache: Cache) -> None:
        self._due: dict[str, datetime] = {}
        self._sizes: Counter[datetime] = Counter()
        cache.listen(self._on_change)

    def join(self, schedule: Schedule, due: datetime) -> int:
        self._leave(schedule)
        self._due[schedule.uid] = due
        self._sizes[due] += 1
        return self._sizes[due]

    def _leave(self, schedule: AnyResource) -> None:
        if due := self._due.pop(schedule.uid, None):
            self._sizes[due] -= 1
            if not self._sizes[due]:
                del self._sizes[due]

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        if old and new is None:
            self._leave(old)


class DeletedSchedules:
    """The last status of each deleted Schedule, until a Ledger or another Schedule has it."""

    def __init__(self, cache: Cache) -> None:
        self._statuses: dict[tuple[str, str], ScheduleStatus] = {}
        cache.listen(self._on_change)

    def get(self, namespace: str, name: str) -> ScheduleStatus | None:
        return self._statuses.get((namespace, name))

    def forget(self, namespace: str, name: str, status: ScheduleStatus | None) -> None:
        if status and self.get(namespace, name) is status:  # The next Schedule may have been deleted meanwhile.
            del self._statuses[namespace, name]

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        if old and new is None and old.kind is kinds.SCHEDULE and (status := worth_keeping(old)):
            self._statuses[old.namespace, old.name] = status
