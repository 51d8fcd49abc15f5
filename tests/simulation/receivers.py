"""A namespace's receivers, and senders that call them."""

import asyncio
import json
from contextlib import asynccontextmanager

from onset.api import kinds, labels
from onset.kube.cache import Cache
from onset.kube.client import Client
from onset.kube.informer import Informer
from onset.kube.limiter import LimitedTransport
from onset.receiver.metrics import Metrics
from onset.receiver.receiver import INDEXERS, Receiver
from onset.rules.webhooks.calls import Request
from tests.senders import signed
from tests.simulation.apiserver import key_of
from tests.simulation.processes import Process
from tests.simulation.roles import REPORTER, Authorized

BEARER = {"type": "Bearer", "secretName": "hook"}


class Receivers:
    def __init__(self, world, space, count=2):
        self.secrets = {"hook": {"token": b"right"}}
        self.processes = [Process(world.server, world.weather, self._program(number)) for number in range(count)]
        self._world = world
        self._space = space
        self._listening = {}
        world.server.listeners.append(self._roll_out)

    @asynccontextmanager
    async def running(self):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(process.run()) for process in self.processes]
            yield self
            for task in tasks:
                task.cancel()

    async def call(self, trigger, body=None, call_id=None, *, pod=0, token="right"):
        """None if the pod isn't there, or dies before it answers."""
        if pod not in self._listening:
            return None
        content = json.dumps(body).encode()
        request = Request(signed("Bearer", token, content, self._world.clock(), call_id), "", content)
        receiver, its_tasks = self._listening[pod]
        await asyncio.wait([answering := its_tasks.create_task(receiver.answer(trigger, request))])
        return None if answering.cancelled() else answering.result()

    def _program(self, number):
        async def in_thread(function):
            return function()

        async def receiver(link, clock):
            cache = Cache(INDEXERS)
            client = Client(LimitedTransport(Authorized(link, REPORTER)), cache)
            informers = [Informer(client, kind, self._space.name, labels.RECEIVER) for kind in kinds.SENSOR_KINDS]
            name, read_secret = self._space.name, lambda secret: self.secrets.get(secret, {})
            pod = Receiver(name, client, cache, read_secret, Metrics(name), clock, in_thread)
            async with asyncio.TaskGroup() as group:
                for work in (pod.run(), *(informer.run() for informer in informers)):
                    group.create_task(work)
                for informer in informers:
                    await informer.synced.wait()
                self._listening[number] = pod, group
                try:
                    await asyncio.Event().wait()
                finally:
                    del self._listening[number]

        return receiver

    def _roll_out(self, plural, type, body):
        """In the Deployment controller's place."""
        metadata, server = body["metadata"], self._world.server
        is_ours = plural == "deployments" and metadata["namespace"] == self._space.name
        if is_ours and type != "DELETED" and labels.RECEIVER in metadata["labels"]:
            counts = dict.fromkeys(("replicas", "updatedReplicas", "availableReplicas"), body["spec"]["replicas"])
            server.patch(plural, key_of(body), {"status": counts | {"observedGeneration": metadata["generation"]}})
