"""Runs long computations beside the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


class Threads:
    """One at a time for each namespace, so that a namespace whose work is slow delays only its own."""

    def __init__(self) -> None:
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def run(self, namespace: str, work: Callable[[], T]) -> T:
        """The cache can change during `work`, as it can during a request."""
        async with self._turns.setdefault(namespace, asyncio.Lock()):
            return await asyncio.to_thread(work)
