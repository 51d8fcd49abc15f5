"""A cluster with Onset on it, in virtual time."""

import asyncio
import logging
import random
import selectors
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from onset.api import kinds, labels
from onset.api.scalars import format_time
from tests.simulation.apiserver import ApiServer
from tests.simulation.network import Weather
from tests.simulation.node import Node
from tests.simulation.processes import CONNECTION, Bucket, Process, operator, sensor_of

BEGINNING = datetime(2027, 3, 1, 9, tzinfo=UTC)
TEMPLATE = {"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "job"}]}}}}


class _VirtualLoop(asyncio.SelectorEventLoop):
    """Time passes only when there is nothing to do, and then at once."""

    def __init__(self):
        loop, self._now = self, 0.0

        class Selector(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "everything is waiting for everything else"
                loop._now += max(timeout, 1e-5)
                return []

        super().__init__(Selector())

    def time(self):
        return self._now


def simulate(coroutine):
    with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
        return runner.run(coroutine)


class _Tracebacks(logging.Handler):
    def __init__(self):
        super().__init__()
        self.seen = []

    def emit(self, record):
        if record.exc_info:
            self.seen.append(self.format(record))


class Simulation:
    def __init__(self, seed, severity):
        random.seed(seed)  # For the sensors' jitter.
        self.chance = random.Random(seed)
        self.weather = Weather(self.chance, severity)
        self.clock_error = timedelta(0)
        self.server = ApiServer(self.clock)
        self.node = Node(self.server, self.chance)
        self.bucket = Bucket(self.clock, self.weather)
        self.processes = []

    def clock(self):
        return BEGINNING + timedelta(seconds=asyncio.get_running_loop().time()) + self.clock_error

    def apply(self, kind, name, **spec):
        if kind is kinds.PIPELINE:
            spec["jobTemplate"] = TEMPLATE
        self.server.create(kind.plural, kind.manifest({"name": name}, spec=spec))

    def edit(self, kind, name, **spec):
        managers = [{"time": format_time(self.clock()), "fieldsV1": {"f:spec": {}}}]
        self.server.patch(kind.plural, name, {"metadata": {"managedFields": managers}, "spec": spec})

    def status(self, kind, name):
        return self.server.objects[kind.plural][name].get("status", {})

    def runs(self):
        """All that there have ever been, but for those that were made ahead of a time that then didn't fire."""

        def was_discarded(run):
            still_there = self.server.objects["runs"].get(run["metadata"]["name"]) is run
            return labels.RESERVED in run["metadata"].get("annotations", {}) and "status" not in run and not still_there

        return [run for run in self.server.ever_made("runs") if not was_discarded(run)]

    def runs_of(self, trigger):
        return [run for run in self.runs() if run["metadata"].get("labels", {}).get("onset.dev/trigger") == trigger]

    def files_of(self, trigger):
        return sorted(file["path"] for run in self.runs_of(trigger) for file in run["spec"]["event"]["files"])

    @asynccontextmanager
    async def running(self, operators=1, sensors=1):
        if "store" not in self.server.objects["connections"]:
            self.apply(kinds.CONNECTION, "store", **CONNECTION)
        programs = [operator] * operators + [sensor_of(self.bucket, self.weather)] * sensors
        self.processes = [Process(self.server, self.weather, program) for program in programs]
        log, tracebacks = logging.getLogger("onset"), _Tracebacks()
        log.handlers, log.propagate = [tracebacks], False
        tasks = [asyncio.create_task(process.run()) for process in self.processes]
        try:
            yield
        finally:
            log.handlers, log.propagate = [], True
            ended = [task for task in tasks if not task.cancel()]
            await asyncio.wait(tasks)
        for task in ended:
            task.result()
        assert not tracebacks.seen, tracebacks.seen[0]
