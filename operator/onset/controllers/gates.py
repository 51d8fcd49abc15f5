"""For each Pipeline, its waiting Runs and its slots. They follow the cache, so that no pass has to count them."""

from collections import defaultdict

from onset.api import kinds, labels
from onset.api.kinds import Run
from onset.api.resource import AnyResource
from onset.controllers import index
from onset.controllers.changes import waiting_runs_affected
from onset.controllers.trackers import JobRequests
from onset.kube.cache import Cache
from onset.rules.runs.run_queue import RunQueue
from onset.rules.runs.slots import Slots

_Where = tuple[str, str]
"""A namespace and a Pipeline's name."""


class Gates:
    def __init__(self, cache: Cache, job_requests: JobRequests) -> None:
        self._cache = cache
        self._job_requests = job_requests
        self._queues: dict[_Where, RunQueue] = defaultdict(RunQueue)
        self._slots: dict[_Where, Slots] = defaultdict(Slots)
        cache.listen(self._on_change)

    def queue(self, namespace: str, pipeline: str) -> RunQueue:
        return self._queues.get((namespace, pipeline)) or RunQueue()

    def slots(self, namespace: str, pipeline: str) -> Slots:
        return self._slots.get((namespace, pipeline)) or Slots()

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        subject = new or old
        assert subject is not None
        if subject.kind is kinds.RUN:
            self._file(subject, is_gone=new is None)
        elif subject.kind in (kinds.JOB, kinds.POD):
            self._note_holder(old, new)
        for run in waiting_runs_affected(self._cache, old, new):
            self.queue(run.namespace, run.spec.pipeline).review([run.uid])

    def _note_holder(self, old: AnyResource | None, new: AnyResource | None) -> None:
        for resource in filter(None, (old, new)):
            where = (resource.namespace, resource.labels.get(labels.PIPELINE, ""))
            if resource is not new:
                self._slots[where].forget(resource.uid)
            elif resource.kind is kinds.JOB:
                self._slots[where].note_job(resource)
            elif labels.SENSOR not in resource.labels:
                self._slots[where].note_pod(resource)
            self._drop_if_empty(where)
            owner = resource.owner if resource.kind is kinds.JOB else None
            if owner and (run := self._cache.get(kinds.RUN, resource.namespace, owner.name)):
                self._file(run)

    def _file(self, run: Run, *, is_gone: bool = False) -> None:
        if not run.readable:
            return
        where, job = (run.namespace, run.spec.pipeline), index.job_of(self._cache, run)
        is_over = is_gone or run.status.finished
        has_started = not is_over and (job or run.status.job)
        if has_started:
            self._slots[where].note_started(run, job)
        else:
            self.slots(*where).forget(run.uid)
        if is_over or has_started or run.deleted or self._job_requests.has_vanished(run):
            self.queue(*where).discard(run.uid)
        else:
            self._queues[where].put(run)
        self._drop_if_empty(where)

    def _drop_if_empty(self, where: _Where) -> None:
        if not self._queues.get(where):
            self._queues.pop(where, None)
        if not self._slots.get(where):
            self._slots.pop(where, None)
