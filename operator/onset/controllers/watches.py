"""kopf's watches, feeding the cache. No other module knows kopf.

kopf gives no sign when it has listed, and loses deletions that happen while a watch is broken. So we look at its
requests: whenever it lists a kind, which it does at the start and after every gap, we list that kind ourselves. That
is both the barrier before the first decision and the way that a deletion in a gap is found.
"""

import asyncio
import itertools
import logging
from collections.abc import Sequence
from typing import Any, cast

import aiohttp
import kopf
from yarl import URL

from onset.api.resource import AnyKind
from onset.kube.cache import Cache
from onset.kube.client import Client
from onset.kube.login import Login
from onset.kube.serving import stop_on_signals
from onset.kube.transport import WATCH_SECONDS, WATCH_SILENCE_SECONDS, ApiError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2


class _Stream:
    """One kind in one namespace, or in all."""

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
        """Seconds since the most neglected kind was last known to be followed."""
        now = asyncio.get_running_loop().time()
        return now - min(min(each.last_watch, each.behind_since or now) for each in self._streams.values())

    async def keep_lists(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for stream in self._streams.values():
                tasks.create_task(self._keep_listed(stream))

    async def watch(self, over: asyncio.Event) -> None:
        """Until `over` is set. As it ends, kopf cancels every task that was made after it began: make yours first."""
        while not over.is_set():
            try:
                await kopf.operator(
                    registry=self._registry(),
                    settings=self._settings(),
                    standalone=True,
                    # Unused, but kopf would make one from a user name, which a container's numeric user lacks.
                    identity=cast(Any, "onset"),
                    clusterwide=not self._namespaces,
                    namespaces=self._namespaces,
                    stop_flag=over,
                )
            except Exception as error:
                stop_on_signals(self._signalled)
                log.warning("watching failed, and starts again: %r", error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                if not over.is_set():  # A signal reached kopf before we had taken the signals back.
                    self._signalled.set()
                return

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
        stream = self._streams.get(str(request.url.with_query(None)).removeprefix(self._base))
        watching = "watch" in request.url.query
        if stream and not watching:
            # kopf needs only a version to watch from. Our own list, which follows, is at least as new.
            # Version 0 is answered from the server's memory. Otherwise it may read every object to find that none fits.
            request.url = request.url.update_query(fieldSelector="metadata.name=-", resourceVersion="0")
        response = await send(request)
        if not watching:
            stop_on_signals(self._signalled)  # kopf takes them over as it starts, and is slow to act on them.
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
            # When one watcher fails, kopf leaves the others running. Its last sweep cancels them in a way that they
            # take for a pause, and it then waits for them for ever.
            for task in asyncio.all_tasks():
                if task.get_name().startswith("watcher for "):
                    task.cancel()

        kopf.on.login(registry=registry)(log_in)
        kopf.on.cleanup(registry=registry)(end_watchers)
        for kind in self._kinds:
            kopf.on.event(*_resource(kind), id=kind.plural, registry=registry)(self._handler(kind))
        return registry

    def _handler(self, kind: AnyKind) -> Any:
        # It must return None: kopf would write anything else into the object's status.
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
        settings.process.ultimate_exiting_timeout = None
        settings.networking.connect_timeout = 5
        settings.networking.request_timeout = 30
        settings.networking.error_backoffs = itertools.repeat(_RETRY_SECONDS)
        settings.queueing.idle_timeout = 0.5  # An idle worker keeps its object's last body alive.
        settings.watching.server_timeout = WATCH_SECONDS
        settings.watching.inactivity_timeout = WATCH_SILENCE_SECONDS
        settings.watching.reconnect_backoff = 1
        for kind in self._kinds:
            if kind.label:
                settings.watching.label_selectors[_resource(kind)] = kind.label
            if kind.field_selector:
                settings.watching.field_selectors[_resource(kind)] = kind.field_selector
        return settings


def _resource(kind: AnyKind) -> tuple[str, str, str]:
    group, _, version = kind.api_version.rpartition("/")
    return group, version, kind.plural
