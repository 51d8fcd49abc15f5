"""An event loop on which no time passes while it waits, and transports that reach no server."""

import asyncio
import functools
import selectors
from datetime import timedelta

from onset.kube.transport import Reply
from tests.builders import at


class _Selector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for something that will never happen"
        self.now += timeout
        assert self.now < 100_000, "the test never ends"
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._virtual = _Selector()
        super().__init__(self._virtual)

    def time(self):
        return self._virtual.now


def in_virtual_time(test):
    """Run an async test, and then cancel the tasks that it leaves."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        with asyncio.Runner(loop_factory=_Loop) as runner:
            runner.run(test(*arguments, **fixtures))

    return run


def elapsed():
    return round(asyncio.get_running_loop().time(), 3)


def compute(seconds):
    """Hold the event loop for this long."""
    asyncio.get_running_loop()._virtual.now += seconds


def clock():
    return at("10:00") + timedelta(seconds=asyncio.get_running_loop().time())


_tasks = set()


def start(coroutine):
    task = asyncio.create_task(coroutine)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


class Scripted:
    """Gives its answers in turn, and then empty ones. An answer is a body, an error, or the lines of a watch."""

    def __init__(self, *answers, latency=0):
        self.answers, self.latency = list(answers), latency
        self.requests, self.times = [], []

    async def send(self, request):
        return Reply(await self._answer(request))

    async def stream(self, request):
        for line in await self._answer(request):
            yield line
        if not self.answers:
            await asyncio.Event().wait()

    async def _answer(self, request):
        self.requests.append(request)
        self.times.append(elapsed())
        await asyncio.sleep(self.latency)
        answer = self.answers.pop(0) if self.answers else {}
        if isinstance(answer, Exception):
            raise answer
        return answer
