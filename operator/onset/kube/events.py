"""Posts Kubernetes Events in the background. An Event may be dropped, so facts that must last go into a status."""

import asyncio
import logging
from contextlib import suppress

from onset.api.base import Json
from onset.api.kinds import EVENT
from onset.api.resource import AnyResource
from onset.api.scalars import format_time
from onset.kube.queue import Clock
from onset.kube.transport import ApiError, Request, Transport

log = logging.getLogger(__name__)

_BACKLOG = 2000
_LONGEST_MESSAGE = 1024


class Events:
    def __init__(self, transport: Transport, clock: Clock) -> None:
        self._transport = transport
        self._clock = clock
        self._backlog: asyncio.Queue[Json] = asyncio.Queue(_BACKLOG)

    def post(self, about: AnyResource, reason: str, message: str, *, warning: bool = False) -> None:
        subject = f"{about.kind.name} {about.namespace}/{about.name}"
        log.log(
            logging.WARNING if warning else logging.INFO, "%s", message, extra={"object": subject, "reason": reason}
        )
        now = format_time(self._clock())
        reference = {"apiVersion": about.kind.api_version, "kind": about.kind.name, "uid": about.uid}
        event = EVENT.manifest(
            {"generateName": f"{about.name}-", "namespace": about.namespace},
            involvedObject=reference | {"namespace": about.namespace, "name": about.name},
            type="Warning" if warning else "Normal",
            reason=reason,
            message=message[:_LONGEST_MESSAGE],
            source={"component": "onset"},
            firstTimestamp=now,
            lastTimestamp=now,
            count=1,
        )
        # Normal Events may fill only half of the backlog, which leaves room for Warnings.
        if warning or self._backlog.qsize() < _BACKLOG // 2:
            with suppress(asyncio.QueueFull):
                self._backlog.put_nowait(event)

    async def run(self) -> None:
        while True:
            event = await self._backlog.get()
            try:
                await self._transport.send(Request("POST", EVENT.path(event["metadata"]["namespace"]), body=event))
            except ApiError as error:
                log.debug("an Event was dropped: %s", error)
