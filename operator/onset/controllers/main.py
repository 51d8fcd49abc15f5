"""The operator's process. It waits for the Lease, leads until it loses the Lease, and then waits again."""

import asyncio
import logging
import socket
import uuid
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass

from onset.api import kinds
from onset.controllers.index import INDEXERS
from onset.controllers.manager import Manager
from onset.controllers.metrics import Metrics
from onset.controllers.watches import KopfInformer
from onset.kube.lease import Lease
from onset.kube.login import Login, NoCluster
from onset.kube.serving import serve, stop_on_signals, utc_now
from onset.kube.transport import ApiError, HttpTransport, Request, Transport
from onset.rules.manifests.pods import Image
from onset.text import listed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    image: Image
    namespaces: Sequence[str]
    """The namespaces to watch. An empty sequence means all of them."""
    lease_namespace: str
    lease_name: str
    port: int
    stuck_after: float
    """Liveness fails after this many seconds without a new watch, or in one pass of a reconciler."""


class Operator:
    def __init__(self, login: Login, transport: Transport, settings: Settings) -> None:
        self._login = login
        self._transport = transport
        self._settings = settings
        identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._lease = Lease(transport, settings.lease_namespace, settings.lease_name, identity, utc_now)
        self._stop = asyncio.Event()
        self._leading: tuple[Manager, KopfInformer] | None = None
        self._metrics = Metrics()
        self._metrics.leader.set_function(lambda: self._lease.held)
        self._metrics.queue_depth.set_function(
            lambda: self._leading[0].queue.depth if self._leading and self._lease.held else 0
        )

    async def run(self) -> None:
        stop_on_signals(self._stop)
        async with serve(self._settings.port, self._metrics.registry, self._liveness_error):
            await self._unless_stopped(self._check_crds())
            while not self._stop.is_set():
                log.info("waiting for the Lease %s/%s", self._settings.lease_namespace, self._settings.lease_name)
                await self._unless_stopped(self._lease.acquire())
                if self._lease.held:
                    await self._lead()

    async def _lead(self) -> None:
        log.info("leading")
        manager = Manager(self._transport, self._lease.check, self._metrics, utc_now, self._settings.image)
        informer = KopfInformer(
            self._login,
            manager.context.client,
            manager.context.cache,
            list(INDEXERS),
            self._settings.namespaces,
            self._stop,
        )
        self._leading = (manager, informer)
        stop_watching = asyncio.Event()
        coroutines = (self._stop.wait(), self._lease.keep(), informer.keep_lists(), manager.run(informer.synced))
        tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
        # Let those tasks create their own tasks first. When kopf restarts, it cancels every task that is newer than it.
        await asyncio.sleep(0)
        watching = asyncio.create_task(informer.watch(stop_watching))
        try:
            done, _ = await asyncio.wait([*tasks, watching], return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            log.info("no longer leading")
            await self._lease.release()
            stop_watching.set()
            # kopf can miss a cancellation and never stop. Liveness must keep checking until it has stopped.
            await watching
            self._leading = None

    async def _check_crds(self) -> None:
        """Fail if a CRD is missing, because kopf never watches a kind that is missing when it starts."""
        while True:
            try:
                served = (await self._transport.send(Request("GET", f"/apis/{kinds.API_VERSION}"))).body["resources"]
            except ApiError as error:
                if error.status in (401, 403):
                    raise NoCluster(f"the API server refuses these credentials: {error}") from error
                if error.status != 404:
                    log.warning("can't check that the CRDs are installed: %s", error)
                    await asyncio.sleep(2)
                    continue
                served = []
            if missing := [
                kind.name for kind in kinds.OWN_KINDS if all(each["name"] != kind.plural for each in served)
            ]:
                raise NoCluster(f"the cluster has no CRD for {listed(missing)}. Run: onset crds | kubectl apply -f -")
            return

    async def _unless_stopped(self, work: Coroutine[None, None, None]) -> None:
        working, stopping = asyncio.create_task(work), asyncio.create_task(self._stop.wait())
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        if working.done():
            working.result()
        working.cancel()

    def _liveness_error(self) -> str | None:
        if self._leading is None:
            return None
        manager, informer = self._leading
        for part, seconds in (("watching", informer.stuck_for()), ("the work queue", manager.queue.stuck_for())):
            if seconds > self._settings.stuck_after:
                return f"{part} has been stuck for {seconds:.0f}s"
        return None


async def run(login: Login, settings: Settings) -> None:
    async with login.session() as session:
        await Operator(login, HttpTransport(session, login.server), settings).run()
