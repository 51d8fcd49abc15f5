"""What the operator knows about Pipelines' records. Losing it costs a few requests, or a repeated entry."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from weakref import WeakValueDictionary

from onset.api import kinds
from onset.api.kinds import Run
from onset.api.pipeline import RecordLimits
from onset.api.resource import AnyResource
from onset.api.run import FailureState
from onset.kube.cache import Cache
from onset.rules.runs import record
from onset.rules.runs.record import Line, PageInfo

Where = tuple[str, str]
"""A namespace and a Pipeline."""

_MOST_DELETED = 20_000


@dataclass(frozen=True)
class Refusal:
    since: datetime
    message: str


class RecordState:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.pages: dict[Where, list[PageInfo]] = {}
        """Oldest first, for the Pipelines whose record has been written lately."""
        self.refusals: dict[Where, Refusal] = {}
        self.last_limits: dict[Where, RecordLimits] = {}
        """Of deleted Pipelines. One that kept no record has no page that says so."""
        self.deleted: dict[Where, list[Line]] = {}
        """Ended Runs that someone else has deleted, until they are in the record."""
        self._stored: dict[str, FailureState | None] = {}
        """By the UID of a Run that may now be deleted, its `failure` at that time."""
        self._locks: WeakValueDictionary[Where, asyncio.Lock] = WeakValueDictionary()
        cache.listen(self._on_change)

    def lock(self, where: Where) -> asyncio.Lock:
        return self._locks.setdefault(where, asyncio.Lock())

    def has(self, run: Run) -> bool:
        return run.uid in self._stored and self._stored[run.uid] == run.status.failure

    def mark(self, run: Run) -> None:
        self._stored[run.uid] = run.status.failure

    def forget_deleted_pipelines(self) -> None:
        self.last_limits.clear()
        self.refusals = {where: why for where, why in self.refusals.items() if self._cache.get(kinds.PIPELINE, *where)}

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        if new and old is None and new.kind is kinds.PIPELINE:
            self.refusals.pop((new.namespace, new.name), None)  # It may be from the deletion of the namespace.
        elif old and new is None and old.kind is kinds.PIPELINE and old.readable:
            self.last_limits[old.namespace, old.name] = old.spec.history.records
        elif old and new is None and old.kind is kinds.RUN:
            self._on_deletion(old)

    def _on_deletion(self, run: Run) -> None:
        if run.readable and run.status.finished and not self.has(run):
            lines = self.deleted.setdefault((run.namespace, run.spec.pipeline), [])
            if len(lines) < _MOST_DELETED:
                lines.append(record.line_of(run))
        self._stored.pop(run.uid, None)
