"""Lists and watches one kind. The sensors use this because they don't run kopf."""

import asyncio
import logging

from onset.api.resource import AnyKind
from onset.kube.client import Client
from onset.kube.transport import ApiError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1


class Informer:
    def __init__(self, client: Client, kind: AnyKind, namespace: str | None, labels: str = "") -> None:
        self._client = client
        self._kind = kind
        self._namespace = namespace
        self._labels = labels or kind.label or ""
        self._last_heard = asyncio.get_running_loop().time()
        self.synced = asyncio.Event()

    def stuck_for(self) -> float:
        return asyncio.get_running_loop().time() - self._last_heard

    async def run(self) -> None:
        while True:
            try:
                version = await self._client.relist(self._kind, self._namespace, self._labels)
                self.synced.set()
                while True:
                    self._last_heard = asyncio.get_running_loop().time()
                    version = await self._client.watch(self._kind, self._namespace, self._labels, version)
            except ApiError as error:
                if error.status != 410:
                    log.warning("can't watch %s: %s", self._kind.plural, error)
                await asyncio.sleep(_RETRY_SECONDS)
