"""A cluster with Onset on it, in virtual time."""

import asyncio
import logging
import random
import selectors
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import count, groupby

from onset.api import kinds, labels
from onset.api.scalars import format_time
from onset.cli import rerunning
from onset.cli.starting import StartOptions
from onset.explain.cluster import Cluster
from onset.explain.target import Target
from onset.kube.client import Client
from onset.kube.transport import AlreadyExists
from tests.simulation.apiserver import ApiServer, copy, key_for
from tests.simulation.network import Link, Weather
from tests.simulation.node import Node
from tests.simulation.processes import CONNECTION, Bucket, Process, operator, sensor_of

BEGINNING = datetime(2027, 3, 1, 9, tzinfo=UTC)
TEMPLATE = {"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "job"}]}}}}


class _NumberedTask(asyncio.Task):
    """A set of tasks, as in a TaskGroup, would otherwise be in the order of their addresses, which no seed fixes."""

    def __init__(self, loop, coroutine, **options):
        self._number = next(loop.task_numbers)
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self):
        return self._number


class _VirtualLoop(asyncio.SelectorEventLoop):
    """Time passes only when there is nothing to do, and then at once."""

    def __init__(self):
        loop, self._now = self, 0.0
        self.thread_seconds = lambda: 0

        class Selector(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "everything is waiting for everything else"
                loop._now += max(timeout, 1e-5)
                return []

        super().__init__(Selector())
        self.task_numbers = count()
        self.set_task_factory(_NumberedTask)

    def time(self):
        return self._now

    def run_in_executor(self, executor, function, *arguments):
        """Without a thread, so that a seed takes the same course each time."""

        async def later():
            await asyncio.sleep(self.thread_seconds())
            return function(*arguments)

        return self.create_task(later())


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
        self.connection = "store"
        self.bucket = Bucket(world.clock, world.weather)
        self._weather = world.weather

    def apply(self, kind, name, annotations=None, **spec):
        if kind is kinds.PIPELINE:
            spec.setdefault("jobTemplate", TEMPLATE)
        metadata = {"name": name, "namespace": self.name} | ({"annotations": annotations} if annotations else {})
        self.server.create(kind.plural, copy(kind.manifest(metadata, spec=spec)))

    def edit(self, kind, name, **spec):
        managers = [{"time": format_time(self.server.clock()), "fieldsV1": {"f:spec": {}}}]
        self.server.patch(
            kind.plural, key_for(self.name, name), {"metadata": {"managedFields": managers}, "spec": copy(spec)}
        )

    def annotate(self, kind, name, annotation, value):
        """None removes it."""
        self.server.patch(kind.plural, key_for(self.name, name), {"metadata": {"annotations": {annotation: value}}})

    def delete(self, kind, name):
        self.server.delete(kind.plural, key_for(self.name, name))

    def move_store(self):
        """Copy every file to a new bucket, where it has a new time, and point the Connection there."""
        old, self.bucket = self.bucket, Bucket(self.server.clock, self._weather)
        for entry in old.files.values():
            self.bucket.put(entry.path, entry.size)
        self.edit(kinds.CONNECTION, self.connection, s3={"bucket": f"moved-{self.server.version}"})

    def back_up(self, kind):
        """Returns what Velero would restore: no UIDs, statuses or owners, and its own labels."""
        restore, backup = {"velero.io/backup-name": "nightly", labels.RESTORE_NAME: "restore"}, []
        for body in map(copy, self.all(kind)):
            kept = {key: body["metadata"].get(key, {}) for key in ("name", "namespace", "labels", "annotations")}
            if not labels.NOT_IN_BACKUPS.items() <= kept["labels"].items():
                backup.append((kind, kind.manifest(kept | {"labels": kept["labels"] | restore}, spec=body["spec"])))
        return backup

    def back_up_and_destroy(self):
        backup = [item for kind in (*kinds.OWN_KINDS, kinds.JOB, kinds.DEPLOYMENT) for item in self.back_up(kind)]
        for kind, manifest in backup:
            if self.get(kind, manifest["metadata"]["name"]):
                self.delete(kind, manifest["metadata"]["name"])
        return sorted(backup, key=lambda item: item[0].plural)

    async def restore(self, backup, pause):
        """In the given order, with `pause()` seconds between kinds. As Velero does, it skips what exists."""
        for kind, items in groupby(backup, key=lambda item: item[0]):
            for _, manifest in items:
                with suppress(AlreadyExists):
                    self.server.create(kind.plural, copy(manifest))
            await asyncio.sleep(pause())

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

    def __init__(self, seed, severity, server_type=ApiServer):
        random.seed(seed)  # For the sensors' jitter.
        self.chance = random.Random(seed)
        self.weather = Weather(self.chance, severity)
        self.clock_error = timedelta(0)
        self.server = server_type(self.clock)
        super().__init__(self, "default")
        self.node = Node(self.server, self.weather, self._bucket_of)
        self.spaces = [self]
        self.processes = []

    def clock(self):
        return BEGINNING + timedelta(seconds=asyncio.get_running_loop().time()) + self.clock_error

    def _bucket_of(self, namespace):
        return next(space.bucket for space in self.spaces if space.name == namespace)

    def new_space(self, name):
        self.spaces.append(Space(self, name))
        return self.spaces[-1]

    @asynccontextmanager
    async def running(self, operators=1, sensors=1):
        """With `sensors` in each namespace."""
        programs = [operator] * operators
        for space in self.spaces:
            if not space.get(kinds.CONNECTION, space.connection):
                space.apply(kinds.CONNECTION, space.connection, **CONNECTION)
            programs += [sensor_of(space, self.weather)] * sensors
        if self.weather.severity:
            asyncio.get_running_loop().thread_seconds = lambda: 2 * self.weather.strikes("slow thread", 0.01)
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
