"""A work queue. One task at a time works on each key. A key is queued again after a failure, and when it is due."""

import asyncio
import heapq
import itertools
import logging
from collections.abc import Awaitable, Callable, Hashable
from datetime import datetime
from typing import Generic, TypeVar

from onset.kube.concurrency import METER, metered
from onset.kube.transport import ApiError, Conflict
from onset.kube.turns import Share, Turns

K = TypeVar("K", bound=Hashable)
Clock = Callable[[], datetime]

log = logging.getLogger(__name__)

# Only a few passes begin in one round of the event loop, so that replies and Lease renewals are handled in between.
_STARTS_IN_A_ROUND = 16
_ROUND_SECONDS = 0.01
_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 30
# Due times are on the wall clock, which can jump, so the queue checks it at least this often.
_LONGEST_SLEEP_SECONDS = 1.0


class WorkQueue(Generic[K]):
    """`work(key)` returns the time at which the key is next due, or None."""

    def __init__(
        self, work: Callable[[K], Awaitable[datetime | None]], clock: Clock, namespace_of: Callable[[K], str]
    ) -> None:
        self._work = work
        self._clock = clock
        self._stirred = asyncio.Event()
        self._turns = Turns(namespace_of, self._stirred.set)
        self._tasks: set[asyncio.Task[None]] = set()
        self._running: set[K] = set()
        self._again: set[K] = set()
        self._delayed: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}
        self._due: dict[K, datetime] = {}
        self._heap: list[tuple[datetime, int, K]] = []
        self._order = itertools.count()
        self._last_round: float | None = None
        self._used_in_round = 0.0

    def add(self, key: K) -> None:
        if key in self._running:
            self._again.add(key)
        elif key not in self._failures or key not in self._delayed:  # A failing key waits for its retry delay.
            self._turns.add(key)

    def add_after(self, key: K, seconds: float) -> None:
        """Queue the key after a delay. Further calls during the delay add no further pass."""
        if key not in self._delayed:
            self._delayed[key] = asyncio.get_running_loop().call_later(seconds, self._end_delay, key)

    @property
    def depth(self) -> int:
        return self._turns.waiting + self._turns.running

    def stuck_for(self) -> float:
        """Seconds since the queue's loop last ran, or for which all running passes of a namespace have stood still.

        A pass that waits its turn for a connection isn't stuck, as long as the passes ahead of it get answers.
        """
        now = asyncio.get_running_loop().time()
        return now - min(self._turns.oldest_step(now), self._last_round or now)

    async def run(self) -> None:
        """Cancelling this cancels the running passes. They are made again if the queue is run again."""
        loop = asyncio.get_running_loop()
        try:
            while True:
                self._last_round, self._used_in_round = loop.time(), 0
                self._stirred.clear()
                pause = self._release_due()
                if self._turns.may_have_next:
                    for _ in range(min(self._turns.waiting, _STARTS_IN_A_ROUND)):
                        self._tasks.add(task := loop.create_task(self._take_turn()))
                        task.add_done_callback(self._tasks.discard)
                    await asyncio.sleep(0)
                else:
                    alarm = loop.call_later(pause, self._stirred.set)
                    await self._stirred.wait()
                    alarm.cancel()
        finally:
            self._last_round = None
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _take_turn(self) -> None:
        # The key is chosen only now, when it is known what the passes before it have used.
        if self._used_in_round < _ROUND_SECONDS and (turn := self._turns.take()):
            await self._pass(*turn)

    async def _pass(self, key: K, share: Share[K]) -> None:
        def charge(began: float, ended: float) -> None:
            self._used_in_round += ended - began
            share.charge(began, ended)

        METER.set(charge)
        self._running.add(key)
        try:
            self._set_due(key, await metered(self._work(key)))
            self._failures.pop(key, None)
        except asyncio.CancelledError:
            self._again.add(key)
            raise
        except Exception as error:
            self._retry(key, error)
        finally:
            self._running.remove(key)
            if key in self._again:
                self._again.remove(key)
                self.add(key)
            self._turns.finish(share)
            self._stirred.set()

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
