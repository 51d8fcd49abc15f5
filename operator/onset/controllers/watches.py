"""Runs kopf's watches and puts what they report into the cache. No other module imports kopf.

kopf doesn't signal that it has listed a kind, and it misses deletions that happen while a watch is broken. No setting
changes either. So this module observes kopf's HTTP requests. Whenever kopf lists a kind, which it does at the start and
after every gap, Onset lists that kind too. Those lists tell when the cache is complete, and they find missed deletions.

Comments that start with "kopf internals" mark what relies on behaviour that kopf doesn't promise. Check them, and run
tests/controllers/test_watches.py, before you raise the upper bound on kopf.
"""

import asyncio
import itertools
import logging
from collections.abc import Sequence
from typing import Any, cast

import aiohttp
import kopf
from yarl import URL

from onset.api import labels
from onset.api.resource import AnyKind
from onset.kube.cache import Cache
from onset.kube.client import Client
from onset.kube.login import Login
from onset.kube.serving import stop_on_signals
from onset.kube.transport import WATCH_SECONDS, WATCH_SILENCE_SECONDS, ApiError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2
_RELIST_PAUSE_SECONDS = 1


class _Stream:
    """The state of the watch on one kind, in one namespace or in all of them."""

    def __init__(self, kind: AnyKind, namespace: str | None) -> None:
        self.kind = kind
        self.namespace = namespace
        self.needs_list = asyncio.Event()
        self.listed = False
        self.behind_since: float | None = None
        self.last_watch = asyncio.get_running_loop().time()


class KopfInformer:
    def __init__(
        self,
        login: Login,
        client: Client,
        cache: Cache,
        kinds: Sequence[AnyKind],
        namespaces: Sequence[str],
        signalled: asyncio.Event,
    ) -> None:
        self._signalled = signalled
        self._login = login
        self._client = client
        self._cache = cache
        self._kinds = kinds
        self._namespaces = namespaces
        scopes: Sequence[str | None] = namespaces or [None]
        self._streams = {kind.path(scope): _Stream(kind, scope) for kind in kinds for scope in scopes}
        self.synced = asyncio.Event()

    def stuck_for(self) -> float:
        """The longest time, in seconds, that any stream has gone without a new watch or has waited for a list."""
        now = asyncio.get_running_loop().time()
        return now - min(min(stream.last_watch, stream.behind_since or now) for stream in self._streams.values())

    async def keep_lists(self) -> None:
        """List each kind whenever kopf does. Runs until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for stream in self._streams.values():
                tasks.create_task(self._keep_listed(stream))

    async def watch(self, stop: asyncio.Event) -> None:
        """Run kopf until `stop` is set, and restart it whenever it fails.

        When kopf ends, it waits 5 seconds for every task that was created after it started, and then cancels them.
        Create long-lived tasks before you call this.
        """
        while not stop.is_set():
            try:
                await self._run_kopf(stop)
            except Exception as error:
                log.warning("watching failed and will be restarted: %r", error)
            if not stop.is_set():
                await asyncio.sleep(_RETRY_SECONDS)

    async def _run_kopf(self, stop: asyncio.Event) -> None:
        # kopf.operator() makes the same two calls, but leaves no place to take the signal handlers back.
        older_tasks = asyncio.all_tasks()
        kopf_tasks = await kopf.spawn_tasks(
            registry=self._registry(),
            settings=self._settings(),
            standalone=True,
            # The identity is unused. Without one, kopf looks up the user's name, and a container's user has none.
            identity=cast(Any, "onset"),
            clusterwide=not self._namespaces,
            namespaces=self._namespaces,
        )
        # kopf has just installed its own signal handlers, which are slow to act. No setting prevents that.
        stop_on_signals(self._signalled)
        # kopf stops when any of these tasks ends. Passing `stop_flag` instead would delay each restart by 5 seconds.
        await kopf.run_tasks([*kopf_tasks, asyncio.create_task(stop.wait())], ignored=older_tasks)

    async def _keep_listed(self, stream: _Stream) -> None:
        while await stream.needs_list.wait():
            stream.needs_list.clear()
            stream.behind_since = stream.behind_since or asyncio.get_running_loop().time()
            try:
                await self._client.relist(stream.kind, stream.namespace)
            except ApiError as error:
                log.warning("can't list %s: %s", stream.kind.plural, error)
                await asyncio.sleep(_RETRY_SECONDS)
                stream.needs_list.set()
                continue
            stream.listed, stream.behind_since = True, None
            if all(each.listed for each in self._streams.values()):
                self.synced.set()

    async def _tap(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """An aiohttp middleware that sees each of kopf's requests."""
        # kopf internals: kopf lists before its first watch and after every gap, at the same path as `Kind.path`.
        stream = self._streams.get(str(request.url.with_query(None)).removeprefix(self._base))
        watching = "watch" in request.url.query
        if stream and not watching:
            # kopf needs only a version to watch from, so this selector matches nothing. Onset's own list follows, and
            # is at least as new. kopf's `field_selectors` setting can't do this, because it applies to watches too.
            # The server answers version 0 from memory. Otherwise it may read every object to find that none matches.
            request.url = request.url.update_query(fieldSelector="metadata.name=-", resourceVersion="0")
        response = await send(request)
        if stream and response.ok and watching:
            stream.last_watch = asyncio.get_running_loop().time()
        elif stream and response.ok:
            stream.needs_list.set()
        return response

    @property
    def _base(self) -> str:
        return str(URL(self._login.server)).rstrip("/")

    def _registry(self) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()

        async def log_in(**_: Any) -> kopf.AiohttpSession:
            return kopf.AiohttpSession(server=self._login.server, aiohttp_session=self._login.session([self._tap]))

        async def end_watchers(**_: Any) -> None:
            # kopf internals: when one watcher fails, kopf leaves the others running. Its final cleanup cancels them
            # in a way that they mistake for a pause, and then it waits for them forever. kopf has no public way to
            # reach those tasks, so they are found by name.
            for task in asyncio.all_tasks():
                if task.get_name().startswith("watcher for "):
                    task.cancel()

        kopf.on.login(registry=registry)(log_in)
        kopf.on.cleanup(registry=registry)(end_watchers)
        for kind in self._kinds:
            kopf.on.event(*_resource(kind), id=kind.plural, registry=registry)(self._handler(kind))
        return registry

    def _handler(self, kind: AnyKind) -> Any:
        # The handler must return None, because kopf would write anything else into the object's status.
        async def on_event(event: Any, **_: Any) -> None:
            if event["type"] == "DELETED":
                self._cache.observe_deletion(kind, event["object"])
            else:
                self._cache.observe(kind, event["object"])

        return on_event

    def _settings(self) -> kopf.OperatorSettings:
        settings = kopf.OperatorSettings()
        settings.scanning.disabled = True
        settings.posting.enabled = False
        # kopf removes its finalizer from any object that has it. The default name may belong to another kopf operator.
        settings.persistence.finalizer = f"{labels.GROUP}/unused"
        settings.process.ultimate_exiting_timeout = None  # Otherwise kopf kills the process 10 minutes after it ends.
        settings.networking.connect_timeout = 5
        settings.networking.request_timeout = 30
        settings.networking.error_backoffs = itertools.repeat(_RETRY_SECONDS)
        settings.queueing.idle_timeout = 0.5  # An idle worker keeps its object's last body in memory.
        settings.watching.server_timeout = WATCH_SECONDS
        settings.watching.inactivity_timeout = WATCH_SILENCE_SECONDS
        settings.watching.reconnect_backoff = _RELIST_PAUSE_SECONDS
        for kind in self._kinds:
            if kind.label:
                settings.watching.label_selectors[_resource(kind)] = kind.label
            if kind.field_selector:
                settings.watching.field_selectors[_resource(kind)] = kind.field_selector
        return settings


def _resource(kind: AnyKind) -> tuple[str, str, str]:
    group, _, version = kind.api_version.rpartition("/")
    return group, version, kind.plural
