"""Leader election on a Lease. All waits use the monotonic clock, so the replicas' wall clocks don't have to agree."""

import asyncio
import logging
from collections import deque
from contextlib import suppress

from onset.api.base import Json
from onset.api.kinds import LEASE
from onset.kube.queue import Clock
from onset.kube.transport import REQUEST_SECONDS, ApiError, Conflict, Request, Transport

log = logging.getLogger(__name__)

# After the last renewal, other replicas wait for the Lease's duration, but the leader writes for only a part of it.
# The difference gives writes that were already sent time to arrive.
DURATION_SECONDS = 15
_HELD_PART = 2 / 3
_RENEW_SECONDS = 2
_LOOK_SECONDS = 1
_SHORTEST_TIMEOUT_SECONDS = 5
# On a slow API server, the duration and the requests' timeout grow with the slowest of the last few answers.
_ANSWERS_REMEMBERED = 10
_ANSWERS_IN_A_DURATION = 8
_ANSWERS_IN_A_TIMEOUT = 3
_LONGEST_DURATION_SECONDS = 150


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
        self._answer_times = deque([0.0], _ANSWERS_REMEMBERED)

    def __str__(self) -> str:
        return f"{self._namespace}/{self._name}"

    @property
    def held(self) -> bool:
        return self._held_until is not None and _monotonic() < self._held_until

    def check(self) -> None:
        if not self.held:
            raise NotLeader

    async def acquire(self) -> None:
        while True:
            self._held_until = None
            try:
                await self._look()
                if self._is_free():
                    await self._write(self._identity)
                if self.held:
                    return
            except Conflict:
                pass
            except (ApiError, TimeoutError) as error:
                log.warning("can't read or take the Lease: %s", str(error) or "timed out")
            await asyncio.sleep(_LOOK_SECONDS)

    async def keep(self) -> None:
        """Renew the Lease until the hold is lost. Only `acquire` wins it back."""
        pause: float = _RENEW_SECONDS
        while self.held:
            try:
                async with asyncio.timeout_at(self._held_until):
                    await asyncio.sleep(pause)
                    if self.held:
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
                async with asyncio.timeout(2 * _SHORTEST_TIMEOUT_SECONDS):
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
        wanted = int(max(self._answer_times) * _ANSWERS_IN_A_DURATION)
        duration = min(max(wanted, DURATION_SECONDS), _LONGEST_DURATION_SECONDS)
        held_until = began + duration * _HELD_PART
        if self._held_until is not None:  # A shorter duration counts from now, since it can land without an answer.
            self._held_until = min(self._held_until, held_until)
        spec = self._spec | {"holderIdentity": holder, "leaseDurationSeconds": duration, "renewTime": now}
        if holder and holder != self._spec.get("holderIdentity"):
            spec |= {"acquireTime": now, "leaseTransitions": self._spec.get("leaseTransitions", -1) + 1}
        if self._seen:
            request = Request("PUT", LEASE.path(self._namespace, self._name), body=self._seen | {"spec": spec})
        else:
            request = Request("POST", LEASE.path(self._namespace), body=LEASE.manifest({"name": self._name}, spec=spec))
        self._seen, self._seen_at = await self._send(request), began
        if holder and (self._held_until is None or self.held):
            self._held_until = held_until

    async def _send(self, request: Request) -> Json:
        began = _monotonic()
        patience = max(_SHORTEST_TIMEOUT_SECONDS, max(self._answer_times) * _ANSWERS_IN_A_TIMEOUT)
        try:
            async with asyncio.timeout(min(patience, REQUEST_SECONDS)):
                return (await self._transport.send(request)).body
        finally:
            self._answer_times.append(_monotonic() - began)


def _monotonic() -> float:
    return asyncio.get_running_loop().time()
