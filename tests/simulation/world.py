"""A cluster with Onset on it, in virtual time."""

import asyncio
import logging
import random
import selectors
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from onset.api import kinds, labels
from onset.api.scalars import format_time
from onset.cli import rerunning
from onset.cli.starting import StartOptions
from onset.explain.cluster import Cluster
from onset.explain.target import Target
from onset.kube.client import Client
from tests.simulation.apiserver import ApiServer, key_for
from tests.simulation.network import Link, Weather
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


class Space:
    """One namespace, with a store of its own, as its users see it."""

    def __init__(self, world, name):
        self.name = name
        self.server = world.server
        self.bucket = Bucket(world.clock, world.weather)

    def apply(self, kind, name, **spec):
        if kind is kinds.PIPELINE:
            spec.setdefault("jobTemplate", TEMPLATE)
        self.server.create(kind.plural, kind.manifest({"name": name, "namespace": self.name}, spec=spec))

    def edit(self, kind, name, **spec):
        managers = [{"time": format_time(self.server.clock()), "fieldsV1": {"f:spec": {}}}]
        self.server.patch(
            kind.plural, key_for(self.name, name), {"metadata": {"managedFields": managers}, "spec": spec}
        )

    def delete(self, kind, name):
        self.server.delete(kind.plural, key_for(self.name, name))

    def get(self, kind, name):
        return self.server.objects[kind.plural].get(key_for(self.name, name))

    def all(self, kind):
        return [
            each for each in self.server.objects[kind.plural].values() if each["metadata"]["namespace"] == self.name
        ]

    def ever_made(self, kind):
        return [each for each in self.server.ever_made(kind.plural) if each["metadata"]["namespace"] == self.name]

    def status(self, kind, name):
        return self.get(kind, name).get("status", {})

    def runs(self):
        """All that there have ever been, but for those that were made ahead of a time that then didn't fire."""

        def was_discarded(run):
            still_there = self.get(kinds.RUN, run["metadata"]["name"]) is run
            return labels.RESERVED in run["metadata"].get("annotations", {}) and "status" not in run and not still_there

        return [run for run in self.ever_made(kinds.RUN) if not was_discarded(run)]

    def runs_of(self, trigger):
        return [run for run in self.runs() if run["metadata"].get("labels", {}).get("onset.dev/trigger") == trigger]

    def files_of(self, trigger):
        return sorted(file["path"] for run in self.runs_of(trigger) for file in run["spec"]["event"]["files"])

    async def onset(self, command, *arguments):
        """One of the command line's own functions, over a network without faults. Returns its result."""
        client = Client(Link(self.server, Weather(random.Random(0), severity=0), crash=None))
        return await command(Cluster(client, self.name, Target()), *arguments)

    async def rerun_failed(self, pipeline):
        return await self.onset(rerunning.rerun_failed, pipeline, {}, StartOptions())


class Simulation(Space):
    """The cluster, and its namespace `default`."""

    def __init__(self, seed, severity):
        random.seed(seed)  # For the sensors' jitter.
        self.chance = random.Random(seed)
        self.weather = Weather(self.chance, severity)
        self.clock_error = timedelta(0)
        self.server = ApiServer(self.clock)
        super().__init__(self, "default")
        self.node = Node(self.server, self.chance)
        self.spaces = [self]
        self.processes = []

    def clock(self):
        return BEGINNING + timedelta(seconds=asyncio.get_running_loop().time()) + self.clock_error

    def new_space(self, name):
        self.spaces.append(Space(self, name))
        return self.spaces[-1]

    @asynccontextmanager
    async def running(self, operators=1, sensors=1):
        """With `sensors` in each namespace."""
        programs = [operator] * operators
        for space in self.spaces:
            if not space.get(kinds.CONNECTION, "store"):
                space.apply(kinds.CONNECTION, "store", **CONNECTION)
            programs += [sensor_of(space.bucket, self.weather, space.name)] * sensors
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
