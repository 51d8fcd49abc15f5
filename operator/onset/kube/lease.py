"""Leader election on a Lease. All waits use the monotonic clock, so the replicas' wall clocks don't have to agree."""

import asyncio
import logging
from contextlib import suppress

from onset.api.base import Json
from onset.api.kinds import LEASE
from onset.kube.queue import Clock
from onset.kube.transport import ApiError, Conflict, Request, Transport

log = logging.getLogger(__name__)

# After the last renewal, the leader stops writing at HOLD_SECONDS, and other replicas wait for DURATION_SECONDS.
# The difference gives writes that were already sent time to arrive.
DURATION_SECONDS = 15
HOLD_SECONDS = 10
_RENEW_SECONDS = 2
_LOOK_SECONDS = 1
_REQUEST_SECONDS = 5


class NotLeader(ApiError):
    def __init__(self) -> None:
        super().__init__(0, "this replica no longer holds the Lease")


class Lease:
    def __init__(self, transport: Transport, namespace: str, name: str, identity: str, clock: Clock) -> None:
        self._transport = transport
        self._namespace = namespace
        self._name = name
        self._identity = identity
        self._clock = clock
        self._seen: Json | None = None
        self._seen_at = 0.0
        self._held_until: float | None = None

    @property
    def held(self) -> bool:
        return self._held_until is not None and _monotonic() < self._held_until

    def check(self) -> None:
        if not self.held:
            raise NotLeader

    async def acquire(self) -> None:
        self._held_until = None
        while True:
            try:
                await self._look()
                if self._is_free():
                    await self._write(self._identity)
                    return
            except Conflict:
                pass
            except (ApiError, TimeoutError) as error:
                log.warning("can't read or take the Lease: %s", str(error) or "timed out")
            await asyncio.sleep(_LOOK_SECONDS)

    async def keep(self) -> None:
        """Renew the Lease until it is lost. An expired hold is never resumed, because the cache may be stale."""
        pause: float = _RENEW_SECONDS
        while True:
            await asyncio.sleep(pause)
            if not self.held:
                return
            try:
                await self._renew()
                pause = _RENEW_SECONDS
            except (ApiError, TimeoutError) as error:
                log.warning("can't renew the Lease: %s", str(error) or "timed out")
                pause = _RENEW_SECONDS / 4

    async def _renew(self) -> None:
        try:
            await self._write(self._identity)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            await self._look()  # The last renewal may have succeeded, with only its reply lost.
            if self._spec.get("holderIdentity", self._identity) == self._identity:
                await self._write(self._identity)
            else:
                self._held_until = None

    async def release(self) -> None:
        """Let a standby replica take over at once. Call this only after this replica has stopped writing."""
        was_held, self._held_until = self.held, None
        with suppress(ApiError, TimeoutError):
            if was_held:
                await self._look()
                if self._spec.get("holderIdentity") == self._identity:
                    await self._write("")

    @property
    def _spec(self) -> Json:
        return self._seen.get("spec", {}) if self._seen else {}

    def _is_free(self) -> bool:
        expired = _monotonic() - self._seen_at > self._spec.get("leaseDurationSeconds", DURATION_SECONDS)
        return expired or self._spec.get("holderIdentity") in (None, "", self._identity)

    async def _look(self) -> None:
        before = self._spec
        try:
            self._seen = await self._send(Request("GET", LEASE.path(self._namespace, self._name)))
        except ApiError as error:
            if error.status != 404:
                raise
            self._seen = None
        if self._spec != before:
            self._seen_at = _monotonic()

    async def _write(self, holder: str) -> None:
        began, now = _monotonic(), self._clock().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = self._spec | {"holderIdentity": holder, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": now}
        if holder and holder != self._spec.get("holderIdentity"):
            spec |= {"acquireTime": now, "leaseTransitions": self._spec.get("leaseTransitions", -1) + 1}
        if self._seen:
            request = Request("PUT", LEASE.path(self._namespace, self._name), body=self._seen | {"spec": spec})
        else:
            request = Request("POST", LEASE.path(self._namespace), body=LEASE.manifest({"name": self._name}, spec=spec))
        self._seen, self._seen_at = await self._send(request), began
        if holder and (self._held_until is None or self.held):
            self._held_until = began + HOLD_SECONDS

    async def _send(self, request: Request) -> Json:
        async with asyncio.timeout(_REQUEST_SECONDS):
            return (await self._transport.send(request)).body


def _monotonic() -> float:
    return asyncio.get_running_loop().time()
