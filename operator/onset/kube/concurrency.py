"""Making several requests at once."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


async def each_of(items: Iterable[T], action: Callable[[T], Awaitable[object]], at_once: int = 8) -> None:
    """Act on every item even if some fail, then raise the first failure. No action is left running."""
    pending = list(items)[::-1]
    failures: list[Exception] = []

    async def work() -> None:
        while pending:
            try:
                await action(pending.pop())
            except Exception as error:
                failures.append(error)

    if len(pending) > 1:
        await asyncio.gather(*(work() for _ in range(min(at_once, len(pending)))))
    else:
        await work()
    if failures:
        raise failures[0]
