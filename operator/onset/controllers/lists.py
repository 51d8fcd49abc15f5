"""Lists each kind whenever its watch begins or has had a gap, and tells when the cache is complete."""

import asyncio
import logging
from collections.abc import Sequence

from onset.api.resource import AnyKind
from onset.kube.cache import Cache
from onset.kube.client import Client
from onset.kube.transport import ApiError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2
# Each list holds a connection and a page.
_LISTS_AT_ONCE = 16

Scope = tuple[AnyKind, str | None]
"""One kind, in one namespace or in all of them."""


class Lists:
    def __init__(self, client: Client, cache: Cache, scopes: Sequence[Scope]) -> None:
        self.scopes = scopes
        self.cache = cache
        """Where the watches must put what they report."""
        self.synced = asyncio.Event()
        self._client = client
        self._earlier: Cache | None = None
        self._wanted = {scope: asyncio.Event() for scope in scopes}
        self._places = asyncio.Semaphore(_LISTS_AT_ONCE)
        self._watched: set[Scope] = set()
        self._unlisted = set(scopes)
        self._failing: dict[Scope, tuple[float, float]] = {}
        """When the first and the last of a series of failures happened."""

    def ask_for(self, scope: Scope) -> None:
        """Call this when a watch has got the version that it starts from. The list will be at least as new."""
        self._watched.add(scope)
        self._wanted[scope].set()

    def start_over(self, client: Client, cache: Cache) -> None:
        """Fill a new cache, with the help of the present one, while the watches go on. `run` must not be running."""
        self._client, self.cache, self._earlier = client, cache, self.cache
        self._unlisted = set(self.scopes)
        self.synced.clear()
        for scope in self._watched:
            self._wanted[scope].set()

    def failing_for(self) -> float:
        """The longest time, in seconds, over which one list has failed again and again. A slow list isn't failing."""
        return max((last - first for first, last in self._failing.values()), default=0)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for scope in self.scopes:
                tasks.create_task(self._keep_listed(scope))

    async def _keep_listed(self, scope: Scope) -> None:
        while await self._wanted[scope].wait():
            try:
                async with self._places:
                    await self._list(scope)
            except ApiError as error:
                log.warning("can't list %s: %s", scope[0].plural, error)
                now = asyncio.get_running_loop().time()
                self._failing[scope] = (self._failing.get(scope, (now, now))[0], now)
                self._wanted[scope].set()
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            self._failing.pop(scope, None)
            self._unlisted.discard(scope)
            if not self._unlisted:
                self._earlier = None
                self.synced.set()

    async def _list(self, scope: Scope) -> None:
        self._wanted[scope].clear()
        # Metadata doesn't show whether an object is wanted.
        if self._earlier and scope in self._unlisted and not scope[0].wanted:
            await self._client.relist_from(self._earlier, *scope)
        else:
            await self._client.relist(*scope)
