"""The operator's process. It checks the CRDs, serves probes and metrics, and leads whenever it holds the Lease."""

import asyncio
import logging
import socket
import sys
import uuid
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass

from onset.api import kinds
from onset.controllers.index import INDEXERS
from onset.controllers.leadership import Leadership
from onset.controllers.manager import Manager
from onset.controllers.metrics import Metrics
from onset.controllers.watches import KopfInformer
from onset.kube.lease import Lease
from onset.kube.login import Login, NoCluster
from onset.kube.serving import prepare_for_many_connections, serve, stop_on_signals, utc_now
from onset.kube.threads import SWITCH_SECONDS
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
    """Liveness fails after this many seconds without a new watch, or without progress in a namespace's passes."""


class Operator:
    def __init__(self, login: Login, transport: Transport, settings: Settings) -> None:
        self._transport = transport
        self._settings = settings
        identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        lease = Lease(transport, settings.lease_namespace, settings.lease_name, identity, utc_now)
        self._stop = asyncio.Event()
        self._metrics = Metrics()
        namespaces: Sequence[str | None] = list(dict.fromkeys(settings.namespaces)) or [None]
        self._leadership = Leadership(
            lease,
            [(kind, namespace) for namespace in namespaces for kind in INDEXERS],
            lambda: Manager(transport, lease.check, self._metrics, utc_now, settings.image, settings.namespaces),
            lambda lists: KopfInformer(login, lists, self._stop),
        )
        self._metrics.leader.set_function(lambda: lease.held)
        self._metrics.queue_depth.set_function(lambda: self._leadership.queue_depth)

    async def run(self) -> None:
        stop_on_signals(self._stop)
        async with serve(self._settings.port, self._metrics.registry, self._liveness_error):
            await self._unless_stopped(self._check_crds())
            if not self._stop.is_set():
                await self._unless_stopped(self._leadership.run())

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
        working.cancel()
        await asyncio.wait([working])
        if not working.cancelled():
            working.result()

    def _liveness_error(self) -> str | None:
        for part, seconds in self._leadership.stuck_for().items():
            if seconds > self._settings.stuck_after:
                return f"{part} has been stuck for {seconds:.0f}s"
        return None


async def run(login: Login, settings: Settings) -> None:
    prepare_for_many_connections()
    sys.setswitchinterval(SWITCH_SECONDS)
    async with login.session() as session:
        await Operator(login, HttpTransport(session, login.server), settings).run()
