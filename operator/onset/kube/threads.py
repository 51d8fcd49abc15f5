"""Runs long computations beside the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from onset.kube.concurrency import METER

T = TypeVar("T")

# Python code in a thread competes with the event loop for the interpreter, so there must be few of them.
_THREADS = 4
SWITCH_SECONDS = 0.0002
"""How long the event loop waits for the interpreter after each call to a socket. Python's default is 25 times that."""


class Threads:
    """One at a time for each namespace, so that a namespace whose work is slow delays mainly its own."""

    def __init__(self) -> None:
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._places = asyncio.Semaphore(_THREADS)

    async def run(self, namespace: str, work: Callable[[], T]) -> T:
        """The cache can change during `work`, as it can during a request."""
        now = asyncio.get_running_loop().time
        async with self._turns.setdefault(namespace, asyncio.Lock()), self._places:
            began = now()
            result = await asyncio.to_thread(work)
        METER.get()(began, now())
        return result
