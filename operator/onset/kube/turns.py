"""Decides whose key is worked on next. Namespaces take turns, by how long their passes have held the event loop."""

import asyncio
import heapq
import itertools
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

# Most passes wait for a connection, so these numbers limit memory use, not the load on the server.
# A namespace may fill as many places as are still free, which is half of them if it is alone.
_PLACES = 8000
_RESERVED_PLACES = 8
_LEAST_CHARGE_SECONDS = 0.0001
# A request needs many rounds of the event loop. If a long step ran in each, the Lease and every other namespace would
# wait for them all. So a namespace rests after a long step, for a part of that step's time.
_LONG_STEP_SECONDS = 0.05
_REST = 0.25


@dataclass(eq=False)
class Share(Generic[K]):
    """One namespace's part of the work."""

    ready: OrderedDict[K, None] = field(default_factory=OrderedDict)
    running: int = 0
    used: float = 0
    last_step: float = 0
    rests_until: float = 0
    is_in_line: bool = False

    def charge(self, began: float, ended: float) -> None:
        self.used += ended - began
        self.last_step = ended
        if ended - began > _LONG_STEP_SECONDS:
            self.rests_until = ended + (ended - began) * _REST


class Turns(Generic[K]):
    def __init__(self, namespace_of: Callable[[K], str], on_ready: Callable[[], None]) -> None:
        self._namespace_of = namespace_of
        self._on_ready = on_ready
        self._shares: dict[str, Share[K]] = {}
        self._line: list[tuple[float, int, Share[K]]] = []
        self._tickets = itertools.count()
        self._level = 0.0
        """What the namespace that was served last had used. An idle namespace saves up no more credit than that."""
        self.waiting = 0
        self.running = 0

    @property
    def may_have_next(self) -> bool:
        return bool(self._line)

    def oldest_step(self, default: float) -> float:
        """The last sign of life from the namespace whose running passes have all been still for longest."""
        return min((share.last_step for share in self._shares.values() if share.running), default=default)

    def add(self, key: K) -> None:
        if (namespace := self._namespace_of(key)) not in self._shares:
            self._shares[namespace] = Share()
        share = self._shares[namespace]
        if key not in share.ready:
            share.ready[key] = None
            self.waiting += 1
            self._line_up(share)

    def take(self) -> tuple[K, Share[K]] | None:
        """The next key. Call `finish` when its pass has ended."""
        loop = asyncio.get_running_loop()
        while self._line:
            used, _, share = heapq.heappop(self._line)
            if (rest := share.rests_until - loop.time()) > 0:
                loop.call_later(rest, self._rejoin, share)
            elif share.used > used:  # It was charged while it stood in line.
                self._rejoin(share)
            elif share.running >= max(_RESERVED_PLACES, _PLACES - self.running):
                share.is_in_line = False  # Until one of its passes ends.
            else:
                return self._start(share, loop.time()), share
        return None

    def finish(self, share: Share[K]) -> None:
        share.running -= 1
        self.running -= 1
        self._line_up(share)
        if not self.running and not self.waiting:
            self._shares.clear()

    def _start(self, share: Share[K], now: float) -> K:
        key, _ = share.ready.popitem(last=False)
        self.waiting -= 1
        self.running += 1
        self._level = share.used
        share.running += 1
        share.used += _LEAST_CHARGE_SECONDS
        share.last_step = now
        self._rejoin(share)
        return key

    def _rejoin(self, share: Share[K]) -> None:
        share.is_in_line = False
        self._line_up(share)

    def _line_up(self, share: Share[K]) -> None:
        if share.ready and not share.is_in_line:
            share.is_in_line, share.used = True, max(share.used, self._level)
            heapq.heappush(self._line, (share.used, next(self._tickets), share))
            self._on_ready()
