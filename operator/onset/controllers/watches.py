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
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, nullcontext, suppress
from types import SimpleNamespace
from typing import Any, cast

import aiohttp
import kopf
from kopf._cogs.clients import api as kopf_api
from kopf._core.reactor.inventory import ResourceMemories, ResourceMemory
from yarl import URL

from onset.api import labels
from onset.api.resource import AnyKind
from onset.controllers.lists import Lists, Scope
from onset.kube.decoding import decode
from onset.kube.login import Login
from onset.kube.serving import stop_on_signals
from onset.kube.transport import REQUEST_SECONDS, WATCH_SECONDS, WATCH_SILENCE_SECONDS
from onset.text import listed

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2
_RELIST_PAUSE_SECONDS = 1
_DISCOVERY_SECONDS = 3 * REQUEST_SECONDS
# kopf asks for all the kinds that it has discovered at once. This allows for a busy event loop.
_ALL_KINDS_SECONDS = 10
# Each watch has a connection of its own. Opening a thousand at once overloads the server, and the Lease's renewal
# times out with them. Unlike a rate, this number adapts to a slow server and to a busy event loop.
_OPENING_AT_ONCE = 16


# kopf internals: it reads each event with `json.loads`, so a deeply nested object would end the watch of its kind.
vars(kopf_api)["json"] = SimpleNamespace(loads=decode)


class _EveryTask(Collection[asyncio.Task[Any]]):
    def __contains__(self, task: object) -> bool:
        return True

    def __iter__(self) -> Iterator[asyncio.Task[Any]]:
        return iter(asyncio.all_tasks())

    def __len__(self) -> int:
        return len(asyncio.all_tasks())


class _NoDiffBase(kopf.DiffBaseStorage):
    """Otherwise kopf copies each object twice for every event, for change handlers that Onset doesn't have."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        pass


class _NoMemories(ResourceMemories):
    """kopf internals: otherwise kopf keeps over a kilobyte for each object, for timers and indexes."""

    async def recall(self, raw_body: kopf.RawBody, **options: Any) -> ResourceMemory:
        options["ephemeral"] = True
        return await super().recall(raw_body, **options)


class KopfInformer:
    def __init__(self, login: Login, lists: Lists, signalled: asyncio.Event) -> None:
        self._signalled = signalled
        self._login = login
        self._lists = lists
        self._kinds = list(dict.fromkeys(kind for kind, _ in lists.scopes))
        self._namespaces = list(dict.fromkeys(namespace for _, namespace in lists.scopes if namespace))
        self._scopes = {kind.path(namespace): (kind, namespace) for kind, namespace in lists.scopes}
        self._last_watches = dict.fromkeys(lists.scopes, asyncio.get_running_loop().time())
        self._openings = asyncio.Semaphore(_OPENING_AT_ONCE)
        self._in_line: set[Scope] = set()
        self._undiscovered: set[AnyKind] = set()
        self._has_discovered = asyncio.Event()

    def stuck_for(self) -> float:
        """The longest time, in seconds, that any kind has gone without a new watch. Waiting in line doesn't count."""
        now = asyncio.get_running_loop().time()
        return now - min(
            (time for scope, time in self._last_watches.items() if scope not in self._in_line), default=now
        )

    async def watch(self, stop: asyncio.Event) -> None:
        """Run kopf until `stop` is set, and restart it whenever it fails."""
        while not stop.is_set():
            try:
                await self._run_kopf(stop)
            except Exception as error:
                log.warning("watching failed and will be restarted: %r", error)
            if not stop.is_set():
                await asyncio.sleep(_RETRY_SECONDS)

    async def _run_kopf(self, stop: asyncio.Event) -> None:
        self._undiscovered = set(self._kinds)
        self._has_discovered.clear()
        # kopf.operator() makes the same two calls, but leaves no place to take the signal handlers back.
        kopf_tasks = await kopf.spawn_tasks(
            registry=self._registry(),
            settings=self._settings(),
            memories=_NoMemories(),
            standalone=True,
            # The identity is unused. Without one, kopf looks up the user's name, and a container's user has none.
            identity=cast(Any, "onset"),
            clusterwide=not self._namespaces,
            namespaces=self._namespaces,
        )
        # kopf has just installed its own signal handlers, which are slow to act. No setting prevents that.
        stop_on_signals(self._signalled)
        # kopf stops when any of these tasks ends. Passing `stop_flag` instead would delay each restart by 5 seconds.
        kopf_tasks = [
            *kopf_tasks,
            asyncio.create_task(stop.wait()),
            asyncio.create_task(self._until_a_kind_is_missed()),
        ]
        # kopf internals: when it ends, kopf cancels every task in the process that isn't ignored, the Lease's too.
        await kopf.run_tasks(kopf_tasks, ignored=_EveryTask())

    async def _until_a_kind_is_missed(self) -> None:
        """kopf discovers kinds only when it starts, and an API server that is starting doesn't show all of them yet."""
        with suppress(TimeoutError):  # kopf lists nothing if it wasn't even offered namespaces.
            await asyncio.wait_for(self._has_discovered.wait(), _DISCOVERY_SECONDS)
        await asyncio.sleep(_ALL_KINDS_SECONDS)
        if not self._undiscovered:
            await asyncio.Event().wait()
        missed = listed(sorted(kind.plural for kind in self._undiscovered))
        log.warning("the API server didn't offer %s, so watching will be restarted", missed)

    async def _tap(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """An aiohttp middleware that sees each of kopf's requests."""
        # kopf internals: kopf lists before its first watch and after every gap, at the same path as `Kind.path`.
        scope = self._scopes.get(str(request.url.with_query(None)).removeprefix(self._base))
        watching = "watch" in request.url.query
        if scope and not watching:
            self._undiscovered.discard(scope[0])
            self._has_discovered.set()
            # kopf needs only a version to watch from, so this selector matches nothing. Onset's own list follows, and
            # is at least as new. kopf's `field_selectors` setting can't do this, because it applies to watches too.
            # The server answers version 0 from memory. Otherwise it may read every object to find that none matches.
            request.url = request.url.update_query(fieldSelector="metadata.name=-", resourceVersion="0")
        async with self._turn_to_list(scope) if scope and not watching else nullcontext():
            response = await send(request)
        if not response.ok:
            # kopf internals: after a 401, one watcher closes the session, and the others would hang reading theirs.
            await response.read()
        elif scope and watching:
            self._last_watches[scope] = asyncio.get_running_loop().time()
        elif scope:
            self._lists.ask_for(scope)
        return response

    @asynccontextmanager
    async def _turn_to_list(self, scope: Scope) -> AsyncIterator[None]:
        """Only lists take turns. A watch follows its list, and kopf would give up on one that had to wait in line."""
        clock = asyncio.get_running_loop().time
        unwatched_for = clock() - self._last_watches[scope]
        self._in_line.add(scope)
        try:
            await self._openings.acquire()
        finally:
            self._in_line.discard(scope)
            self._last_watches[scope] = clock() - unwatched_for
        try:
            yield
        finally:
            self._openings.release()

    @property
    def _base(self) -> str:
        return str(URL(self._login.server)).rstrip("/")

    def _registry(self) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()

        async def log_in(**_: Any) -> kopf.AiohttpSession:
            session = self._login.session([self._tap])
            return kopf.AiohttpSession(server=self._login.server, aiohttp_session=session)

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
            body = dict(event["object"])
            # kopf keeps each event until its worker has been idle for a while, but it needs only the metadata.
            event["object"].pop("spec", None)
            event["object"].pop("status", None)
            if event["type"] == "DELETED":
                self._lists.cache.observe_deletion(kind, body)
            else:
                self._lists.cache.observe(kind, body)

        return on_event

    def _settings(self) -> kopf.OperatorSettings:
        settings = kopf.OperatorSettings()
        settings.scanning.disabled = True
        settings.posting.enabled = False
        # kopf removes its finalizer from any object that has it. The default name may belong to another kopf operator.
        settings.persistence.finalizer = f"{labels.GROUP}/unused"
        settings.persistence.diffbase_storage = _NoDiffBase()
        settings.persistence.progress_storage = kopf.MultiProgressStorage([])
        settings.process.ultimate_exiting_timeout = None  # Otherwise kopf kills the process 10 minutes after it ends.
        settings.networking.connect_timeout = 5
        settings.networking.request_timeout = REQUEST_SECONDS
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
