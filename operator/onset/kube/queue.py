"""A work queue. One task at a time works on each key. A key is queued again after a failure, and when it is due."""

import asyncio
import heapq
import itertools
import logging
from collections.abc import Awaitable, Callable, Hashable
from datetime import datetime
from functools import partial
from typing import Generic, TypeVar

from onset.kube.transport import ApiError, Conflict

K = TypeVar("K", bound=Hashable)
Clock = Callable[[], datetime]

log = logging.getLogger(__name__)

# Most tasks wait for a connection, so this number limits memory use, not the load on the server.
_MOST_AT_ONCE = 4000
_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 30
# Due times are on the wall clock, which can jump, so the queue checks it at least this often.
_LONGEST_SLEEP_SECONDS = 1.0


class WorkQueue(Generic[K]):
    """`work(key)` returns the time at which the key is next due, or None."""

    def __init__(self, work: Callable[[K], Awaitable[datetime | None]], clock: Clock) -> None:
        self._work = work
        self._clock = clock
        self._ready: dict[K, None] = {}
        self._running: dict[K, tuple[asyncio.Task[None], float]] = {}
        self._again: set[K] = set()
        self._delayed: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}
        self._due: dict[K, datetime] = {}
        self._heap: list[tuple[datetime, int, K]] = []
        self._order = itertools.count()
        self._stirred = asyncio.Event()
        self._last_turn: float | None = None

    def add(self, key: K) -> None:
        if key in self._running:
            self._again.add(key)
        elif key not in self._failures or key not in self._delayed:  # A failing key waits for its retry delay.
            self._ready[key] = None
            self._stirred.set()

    def add_after(self, key: K, seconds: float) -> None:
        """Queue the key after a delay. Further calls during the delay add no further pass."""
        if key not in self._delayed:
            self._delayed[key] = asyncio.get_running_loop().call_later(seconds, self._end_delay, key)

    @property
    def depth(self) -> int:
        return len(self._ready) + len(self._running)

    def stuck_for(self) -> float:
        """Seconds since the queue's loop last ran or since its oldest running pass began, whichever is longer."""
        now = asyncio.get_running_loop().time()
        oldest = next(iter(self._running.values()))[1] if self._running else now
        return now - min(oldest, self._last_turn or now)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while True:
                self._last_turn = loop.time()
                self._stirred.clear()
                pause = self._release_due()
                if self._ready and len(self._running) < _MOST_AT_ONCE:
                    self._start_some(loop)
                    await asyncio.sleep(0)
                else:
                    alarm = loop.call_later(pause, self._stirred.set)
                    await self._stirred.wait()
                    alarm.cancel()
        finally:
            tasks = [task for task, _ in self._running.values()]
            for task in tasks:
                task.cancel()
            for timer in self._delayed.values():
                timer.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _start_some(self, loop: asyncio.AbstractEventLoop) -> None:
        # Start only a few tasks at a time, so that replies and Lease renewals are handled in between.
        for key in list(itertools.islice(self._ready, 16)):
            del self._ready[key]
            task = loop.create_task(self._pass(key))
            task.add_done_callback(partial(self._finish, key))
            self._running[key] = (task, loop.time())

    async def _pass(self, key: K) -> None:
        try:
            self._set_due(key, await self._work(key))
            self._failures.pop(key, None)
        except Exception as error:
            self._retry(key, error)

    def _finish(self, key: K, task: asyncio.Task[None]) -> None:
        del self._running[key]
        self._stirred.set()
        # When kopf restarts, it cancels every task that is newer than it. A cancelled pass must be repeated.
        if key in self._again or task.cancelled():
            self._again.discard(key)
            self.add(key)

    def _retry(self, key: K, error: Exception) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        delay = min(_FIRST_RETRY_SECONDS * 2 ** min(failures - 1, 16), _LONGEST_RETRY_SECONDS)
        if isinstance(error, Conflict):
            delay = min(delay, 1) if failures > 3 else 0
        else:
            trace = not isinstance(error, ApiError)
            log.warning("will try again in %.1fs: %s", delay, error, extra={"object": str(key)}, exc_info=trace)
        if pending := self._delayed.pop(key, None):
            pending.cancel()
        self.add_after(key, delay)

    def _end_delay(self, key: K) -> None:
        del self._delayed[key]
        self.add(key)

    def _set_due(self, key: K, due: datetime | None) -> None:
        if due is None:
            self._due.pop(key, None)
        elif due != self._due.get(key):
            self._due[key] = due
            heapq.heappush(self._heap, (due, next(self._order), key))
            if len(self._heap) > 2 * len(self._due) + 1000:
                self._heap = [entry for entry in self._heap if self._due.get(entry[2]) == entry[0]]
                heapq.heapify(self._heap)

    def _release_due(self) -> float:
        """Queue the keys that are due, and return the seconds until the next check."""
        now = self._clock()
        while self._heap and self._heap[0][0] <= now:
            due, _, key = heapq.heappop(self._heap)
            if self._due.get(key) == due:  # Otherwise a later pass has superseded the entry.
                del self._due[key]
                self.add(key)
        until_next = (self._heap[0][0] - now).total_seconds() if self._heap else _LONGEST_SLEEP_SECONDS
        return min(until_next, _LONGEST_SLEEP_SECONDS)
