"""For each Connection, when to look at each Run whose files have yet to be moved or deleted."""

import heapq
from datetime import datetime

from onset.api import kinds, labels
from onset.api.kinds import Run
from onset.api.resource import AnyResource
from onset.kube.cache import Cache
from onset.rules.after_success.progress import pending_in
from onset.rules.runs.properties import end_of


class _Line:
    def __init__(self) -> None:
        self.times: dict[str, datetime] = {}
        """By the Run's name."""
        self.heap: list[tuple[datetime, str]] = []
        """It also has outdated entries."""


class AfterSuccessQueue:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._lines: dict[tuple[str, str], _Line] = {}
        cache.listen(self._on_change)

    def first(self, namespace: str, connection: str, count: int) -> list[tuple[datetime, Run]]:
        """Those whose turn comes soonest. They keep their places until `look_at` moves them."""
        line, found = self._lines.get((namespace, connection)) or _Line(), dict[str, datetime]()
        while line.heap and len(found) < count:
            time, name = heapq.heappop(line.heap)
            if line.times.get(name) == time:
                found[name] = time
        for name, time in found.items():
            heapq.heappush(line.heap, (time, name))
        runs = ((time, self._cache.get(kinds.RUN, namespace, name)) for name, time in found.items())
        return [(time, run) for time, run in runs if run]

    def look_at(self, run: Run, connection: str, time: datetime) -> None:
        if (line := self._lines.get((run.namespace, connection))) and run.name in line.times:
            line.times[run.name] = time
            heapq.heappush(line.heap, (time, run.name))

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        if (run := new or old) is None or run.kind is not kinds.RUN:
            return
        before, after = (pending_in(each) if each and not each.deleted else {} for each in (old, new))
        for connection in before.keys() - after.keys():
            line = self._lines[run.namespace, connection]
            del line.times[run.name]
            if not line.times:
                del self._lines[run.namespace, connection]
        is_dismissed = labels.DISMISSED in run.annotations
        is_newly_dismissed = is_dismissed and not (old and labels.DISMISSED in old.annotations)
        for connection, status in after.items():
            if connection not in before or is_newly_dismissed:
                self._lines.setdefault((run.namespace, connection), _Line()).times[run.name] = end_of(run)
                self.look_at(run, connection, end_of(run) if is_dismissed else status.retry_time or end_of(run))
