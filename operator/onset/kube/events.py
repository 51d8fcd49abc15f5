"""Posts Kubernetes Events in the background. An Event may be dropped, so facts that must last go into a status."""

import asyncio
import logging
from collections import deque

from onset.api.base import Json
from onset.api.kinds import EVENT
from onset.api.resource import AnyResource
from onset.api.scalars import format_time
from onset.kube.queue import Clock
from onset.kube.transport import ApiError, Request, Transport

log = logging.getLogger(__name__)

_BACKLOG = 2000
# A namespace may have this many Events waiting even when others have filled the backlog.
_RESERVED = 20
_LONGEST_MESSAGE = 1024


class Events:
    def __init__(self, transport: Transport, clock: Clock) -> None:
        self._transport = transport
        self._clock = clock
        self._backlogs: dict[str, deque[Json]] = {}
        self._waiting = 0
        self._news = asyncio.Event()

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
        is_full = self._waiting >= (_BACKLOG if warning else _BACKLOG // 2)
        if is_full and len(self._backlogs.get(about.namespace, ())) >= _RESERVED:
            return
        if about.namespace not in self._backlogs:
            self._backlogs[about.namespace] = deque()
            self._news.set()
        self._backlogs[about.namespace].append(event)
        self._waiting += 1

    async def run(self) -> None:
        """Send one Event at a time in each namespace, so that a namespace whose requests hang delays only its own."""
        sending: set[str] = set()
        async with asyncio.TaskGroup() as senders:
            while True:
                self._news.clear()
                for namespace in [each for each in self._backlogs if each not in sending]:
                    sending.add(namespace)
                    senders.create_task(self._send_all(namespace, sending))
                await self._news.wait()

    async def _send_all(self, namespace: str, sending: set[str]) -> None:
        while backlog := self._backlogs[namespace]:
            self._waiting -= 1
            try:
                await self._transport.send(Request("POST", EVENT.path(namespace), body=backlog.popleft()))
            except ApiError as error:
                log.debug("an Event was dropped: %s", error)
        del self._backlogs[namespace]
        sending.remove(namespace)
