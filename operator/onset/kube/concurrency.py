"""Making several requests at once, and measuring how long a piece of work holds the event loop."""

import asyncio
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_LONGEST_STEP_SECONDS = 0.01

METER: ContextVar[Callable[[float, float], None]] = ContextVar("meter", default=lambda _began, _ended: None)
"""Is told when each step of the current task's metered work began and ended. A step runs from one wait to the next."""


@types.coroutine
def metered(work: Awaitable[T]) -> Generator[Any, None, T]:
    """Await `work`, and report each of its steps to METER."""
    steps, now, meter = work.__await__(), asyncio.get_running_loop().time, METER.get()
    interruption: BaseException | None = None
    while True:
        began = now()
        try:
            awaited = steps.throw(interruption) if interruption else steps.send(None)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            interruption = None
            meter(began, now())
        try:
            yield awaited
        except BaseException as error:
            interruption = error


async def with_pauses(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, and let other tasks run whenever the work on them has held the event loop for a while."""
    now = asyncio.get_running_loop().time
    began = now()
    for item in items:
        yield item
        if now() - began > _LONGEST_STEP_SECONDS:
            await asyncio.sleep(0)
            began = now()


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

    async def work_in_own_task() -> None:
        await metered(work())

    if len(pending) > 1:
        await asyncio.gather(*(work_in_own_task() for _ in range(min(at_once, len(pending)))))
    else:
        await work()
    if failures:
        raise failures[0]
