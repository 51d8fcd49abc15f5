"""Operators and sensors, wired as their main modules wire them, and started again whenever they die."""

import asyncio
import itertools

from onset.api import kinds, labels
from onset.controllers.index import INDEXERS
from onset.controllers.leadership import Leadership
from onset.controllers.manager import Manager
from onset.controllers.metrics import Metrics
from onset.kube.cache import Cache
from onset.kube.client import Client
from onset.kube.informer import Informer
from onset.kube.lease import Lease
from onset.kube.limiter import LimitedTransport
from onset.kube.transport import ApiError, Request
from onset.rules.files.entry import Entry
from onset.rules.manifests.pods import Image
from onset.sensor import metrics as sensor_metrics
from onset.sensor.loop import Sensor
from onset.sensor.store_login import Access
from onset.stores import Gap, GapKind, LoginRejected, Outcome, Removed, StoreError
from tests.simulation.network import Link
from tests.simulation.queues import Queue
from tests.simulation.roles import OPERATOR, REPORTER, Authorized

CONNECTION = {"s3": {"bucket": "files", "anonymous": True}}

_identities = itertools.count()


class Process:
    def __init__(self, server, weather, program):
        self._server = server
        self._weather = weather
        self._program = program

    async def run(self):
        while True:
            self.link = Link(self._server, self._weather, self._crash)
            self._life = asyncio.create_task(self._program(self.link, self._server.clock))
            try:
                await asyncio.wait([self._life])
            finally:
                self._life.cancel()
            if not self._life.cancelled():
                self._life.result()
            await asyncio.sleep(self._weather.chance.uniform(0.1, 8))

    @property
    def is_alive(self):
        return not self._life.done() and not self._life.cancelling()

    def kill(self):
        self._life.cancel()

    async def _crash(self):
        self.kill()
        await asyncio.Event().wait()


async def operator(link, clock):
    lease, metrics = Lease(link, "default", "onset", f"operator-{next(_identities)}", clock), Metrics()
    scopes, authorized = [(kind, None) for kind in INDEXERS], Authorized(link, OPERATOR)

    def new_manager():
        return Manager(authorized, lease.check, metrics, clock, Image("onset"))

    async def no_farewell():
        """A simulated process only ever ends by a kill."""

    lease.release = no_farewell
    link.holds_lease = lambda: lease.held
    await Leadership(lease, scopes, new_manager, lambda lists: _Watches(authorized, lists)).run()


class _Watches:
    """In kopf's place: it finds a version, asks for a list, and watches from that version until there is a gap."""

    def __init__(self, link, lists):
        self._link = link
        self._lists = lists

    async def watch(self, stop):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._follow(kind)) for kind, _ in self._lists.scopes]
            await stop.wait()
            for task in tasks:
                task.cancel()

    async def _follow(self, kind):
        client = Client(self._link, self)
        while True:
            try:
                nothing = await self._link.send(Request("GET", kind.path(None), {"labelSelector": "matches-nothing"}))
                version = int(nothing.body["metadata"]["resourceVersion"])
                self._lists.ask_for((kind, None))
                while True:
                    version = await client.watch(kind, None, kind.label or "", version)
            except ApiError:
                await asyncio.sleep(1)

    def observe(self, kind, body):
        self._lists.cache.observe(kind, body)

    def observe_deletion(self, kind, body):
        self._lists.cache.observe_deletion(kind, body)


async def _await_all(informers, synced):
    for informer in informers:
        await informer.synced.wait()
    synced.set()


class Bucket:
    """A store, and what its server would log."""

    def __init__(self, clock, weather):
        self._clock = clock
        self._weather = weather
        self.files = {}
        self.secret = {"password": b"right"}
        self.password = b"right"
        self.down = False
        self.unreadable = set()
        self.listings = []
        self.rejections = []
        self.read_only = False
        self.removals = []
        """When each file was moved or deleted, its entry, and where it went."""
        self.cleared_up = []
        self.queue = Queue(clock, weather)
        self.lookups = []
        self.listing_seconds = 0
        """How long after a listing has seen the files the sensor gets them."""
        self.seconds_owed = 0

    def is_replaced(self, path, version):
        return path in self.files and self.files[path].version != version

    def remove(self, path, version, to=None):
        if path not in self.files or self.is_replaced(path, version):
            return Removed(Outcome.NEWER if path in self.files else Outcome.GONE)
        if self.read_only or self._weather.strikes("removal refused", 0.05):
            raise StoreError("AccessDenied", f"The account may not remove {path}.")
        self.removals.append((self._clock(), entry := self.files.pop(path), to))
        if to:
            self.files[to] = entry._replace(path=to)
        return Removed(Outcome.MOVED if to else Outcome.DELETED, to)

    def finish_removal(self, path, version, to=None):
        self.cleared_up.append((path, to))

    def put(self, path, size=1):
        self.files[path] = Entry(path, size, int(self._clock().timestamp() * 1e9))
        self.queue.notify(path)

    def look_up(self, password, path):
        self._log_in(password)
        self.lookups.append(path)
        if self.down or self._weather.strikes("look-up failed", 0.03):
            raise StoreError("Unreachable", "The server doesn't answer.")
        return self.files.get(path)

    def open(self, secret):
        return _Session(self, secret["password"])

    def _log_in(self, password):
        if password != self.password:
            self.rejections.append(self._clock())
            raise LoginRejected

    def scan(self, password):
        self._log_in(password)
        self.listings.append(self._clock())
        self.seconds_owed = self.listing_seconds
        yield from (Gap(GapKind.UNREADABLE, path, f"{path} can't be read.") for path in sorted(self.unreadable))
        entries = sorted(each for each in self.files.values() if not each.path.startswith(tuple(self.unreadable)))
        for start in range(0, len(entries) + 1, 200):
            if self.down or self._weather.strikes("listing cut short", 0.05):
                raise StoreError("Unreachable", "The server doesn't answer.")
            yield entries[start : start + 200]


class _Session:
    def __init__(self, bucket, password):
        self._bucket = bucket
        self._password = password

    def scan(self, matchers, compare):
        return self._bucket.scan(self._password)

    def look_up(self, path):
        return self._bucket.look_up(self._password, path)

    def close(self):
        pass


def sensor_of(space, weather):
    async def in_thread(function, *arguments):
        result = function(*arguments)
        if owed := space.bucket.seconds_owed:
            space.bucket.seconds_owed = 0
            await asyncio.sleep(owed)
        # A slow listing is one that another sensor can overtake.
        await asyncio.sleep(weather.chance.uniform(0, 10) if weather.strikes("slow step", 0.05) else 0.001)
        return result

    def current_settings():
        connection = space.get(kinds.CONNECTION, space.connection)
        return connection and connection["spec"]

    async def sensor(link, clock):
        """It ends a little after its Connection has changed, as its pod would."""
        if (settings := current_settings()) is None:
            return
        name, bucket = space.connection, space.bucket
        cache = Cache(dict.fromkeys(kinds.SENSOR_KINDS, lambda _: ()))
        client = Client(LimitedTransport(Authorized(link, REPORTER)), cache)
        informers = [Informer(client, kind, space.name, labels.watched_by(name)) for kind in kinds.SENSOR_KINDS]
        access = Access(settings, "salt", lambda: dict(bucket.secret), bucket.open, clock, in_thread)
        metrics = space.sensor_metrics = sensor_metrics.Metrics(space.name, name)
        polling = Sensor(
            space.name, name, settings, client, cache, access, metrics, clock, in_thread, bucket.queue.open
        )
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(informer.run()) for informer in informers]
            await _await_all(informers, asyncio.Event())
            tasks.append(group.create_task(polling.run()))
            while current_settings() == settings:
                await asyncio.sleep(10)
            for task in tasks:
                task.cancel()

    return sensor
