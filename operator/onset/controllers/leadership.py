"""Waits for the Lease and leads, again and again. What one term has learnt is kept for the next, if that comes soon."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import NoReturn, Protocol

from onset.controllers.lists import Lists, Scope
from onset.controllers.manager import Manager
from onset.kube.lease import Lease

log = logging.getLogger(__name__)

# A standby that has led keeps its cache and its watches for this long.
_KEEP_SECONDS = 600


class Watches(Protocol):
    async def watch(self, stop: asyncio.Event) -> None: ...

    def stuck_for(self) -> float: ...


class Leadership:
    def __init__(
        self,
        lease: Lease,
        scopes: Sequence[Scope],
        new_manager: Callable[[], Manager],
        new_watches: Callable[[Lists], Watches],
    ) -> None:
        self._lease = lease
        self._scopes = scopes
        self._new_manager = new_manager
        self._new_watches = new_watches
        self._manager = new_manager()
        self._watching: tuple[Lists, Watches] | None = None
        self._leading_since: float | None = None
        self._stopping_since: float | None = None

    @property
    def queue_depth(self) -> int:
        return self._manager.queue.depth if self._lease.held else 0

    def stuck_for(self) -> dict[str, float]:
        """For each part, the seconds without progress. Time without the Lease, as in an outage, doesn't count."""
        if self._stopping_since is not None:
            return {"watching": _now() - self._stopping_since}
        if self._leading_since is None or self._watching is None:
            return {}
        lists, watches = self._watching
        watching = min(max(watches.stuck_for(), lists.failing_for()), _now() - self._leading_since)
        return {"watching": watching, "the work queue": self._manager.queue.stuck_for()}

    async def run(self) -> NoReturn:
        """Cancelling this hands the Lease over."""
        while True:
            await self._acquire()
            await self._watch_and_lead()
            self._manager = self._new_manager()

    async def _acquire(self) -> None:
        log.info("waiting for the Lease %s", self._lease)
        await self._lease.acquire()

    async def _watch_and_lead(self) -> None:
        stop = asyncio.Event()
        lists = Lists(self._manager.context.client, self._manager.context.cache, self._scopes)
        watches = self._new_watches(lists)
        self._watching = (lists, watches)
        watching = asyncio.create_task(watches.watch(stop))
        try:
            await self._lead_in_terms(lists)
        finally:
            await self._lease.release()
            stop.set()
            # kopf can miss a cancellation and never stop. Liveness must keep checking until it has stopped.
            self._stopping_since = _now()
            await watching
            self._watching = self._stopping_since = None

    async def _lead_in_terms(self, lists: Lists) -> None:
        """Returns when the Lease has been out of reach for too long."""
        async with asyncio.TaskGroup() as tasks:
            listing = tasks.create_task(lists.run())
            while True:
                await self._lead(lists.synced)
                try:
                    async with asyncio.timeout(_KEEP_SECONDS):
                        await self._acquire()
                except TimeoutError:
                    listing.cancel()
                    return
                # The watches may lag behind users' edits and another leader's writes, of which no tracker knows.
                listing.cancel()
                await asyncio.wait([listing])
                self._manager = self._new_manager()
                lists.start_over(self._manager.context.client, self._manager.context.cache)
                listing = tasks.create_task(lists.run())

    async def _lead(self, synced: asyncio.Event) -> None:
        log.info("leading")
        self._leading_since = _now()
        try:
            async with asyncio.TaskGroup() as tasks:
                working = tasks.create_task(self._manager.run(synced))
                await self._lease.keep()
                working.cancel()
        finally:
            self._leading_since = None
            log.info("no longer leading")


def _now() -> float:
    return asyncio.get_running_loop().time()
