"""Limits the connections to the API server, and sends writes of Runs and Jobs before writes of statuses."""

import asyncio
import heapq
import itertools
import math
from collections.abc import AsyncIterator, Callable

from onset.kube.transport import ApiError, Reply, Request, Transport

_CONNECTIONS = 16
# An urgent request goes ahead of routine ones that have waited less than this. Older ones keep their turn,
# so routine requests never starve.
_HEAD_START_SECONDS = 15
# One urgent write often leads to another: for example, a Run is followed by its Job. A routine write waits briefly
# for such a chain to end, because it would compete with the chain for the server.
_CHAIN_GAP_SECONDS = 0.05
_GAPS_GIVEN = 4
_THROTTLED_RETRIES = 4


class LimitedTransport:
    def __init__(self, transport: Transport, before_write: Callable[[], None] = lambda: None) -> None:
        self._transport = transport
        self._before_write = before_write
        self._free = _CONNECTIONS
        self._line: list[tuple[float, int, asyncio.Future[None]]] = []
        self._tickets = itertools.count()
        self._urgent_writes = 0
        self._chain_until = -math.inf

    async def send(self, request: Request) -> Reply:
        if request.method == "GET":
            return await self._send_in_turn(request)
        loop = asyncio.get_running_loop()
        if not request.urgent:
            for _ in range(_GAPS_GIVEN):
                if self._urgent_writes or loop.time() < self._chain_until:
                    await asyncio.sleep(_CHAIN_GAP_SECONDS)
            return await self._send_in_turn(request)
        self._urgent_writes += 1
        try:
            return await self._send_in_turn(request)
        finally:
            self._urgent_writes -= 1
            self._chain_until = loop.time() + _CHAIN_GAP_SECONDS

    async def _send_in_turn(self, request: Request) -> Reply:
        await self._take_turn(request.urgent)
        try:
            for _ in range(_THROTTLED_RETRIES):
                try:
                    return await self._send(request)
                except ApiError as error:
                    if error.status != 429:
                        raise
                    # The request keeps its connection while it sleeps. That slows all requests, as the server asked.
                    await asyncio.sleep(min(error.retry_after or 1, 30))
            return await self._send(request)
        finally:
            self._pass_turn()

    async def _send(self, request: Request) -> Reply:
        if request.method != "GET":
            self._before_write()
        return await self._transport.send(request)

    def stream(self, request: Request) -> AsyncIterator[bytes]:
        return self._transport.stream(request)

    async def _take_turn(self, urgent: bool) -> None:
        if self._free:
            self._free -= 1
            return
        loop = asyncio.get_running_loop()
        turn = loop.create_future()
        heapq.heappush(self._line, (loop.time() - urgent * _HEAD_START_SECONDS, next(self._tickets), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._pass_turn()
            raise

    def _pass_turn(self) -> None:
        while self._line:
            turn = heapq.heappop(self._line)[2]
            if not turn.done():
                turn.set_result(None)
                return
        self._free += 1
