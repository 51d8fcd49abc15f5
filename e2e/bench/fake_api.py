"""The simulation's API server, over HTTP and in real time. It is far quicker than the emulated one, and holds more."""

import asyncio
import json
from collections import Counter
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from e2e.support.kube import name_of, now
from onset.api import kinds
from onset.controllers.index import INDEXERS
from onset.kube.transport import AlreadyExists, ApiError, Request
from tests.controllers.loopback_api import discovery
from tests.simulation.world import Simulation


class FakeCluster(Simulation):
    def __init__(self):
        super().__init__(seed=0, severity=0)
        self.url = None
        self.writes = Counter()
        """By plural."""
        self._lists = []
        self._runs_that = {}

    def clock(self):
        return now()

    @asynccontextmanager
    async def serving(self, host):
        runner = web.ServerRunner(web.Server(self._answer, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, host, 0).start()
        self.url = f"http://{host}:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()

    async def await_runs(self, count, test):
        """Until this many Runs have passed the test. A listener counts them, which is cheaper than looking."""
        if test not in self._runs_that:
            passed = self._runs_that[test] = {name_of(run) for run in self.all(kinds.RUN) if test(run)}
            self.server.listeners.append(
                lambda plural, _, run: plural == "runs" and test(run) and passed.add(name_of(run))
            )
        async with asyncio.timeout(1800):
            while len(self._runs_that[test]) < count:
                await asyncio.sleep(0.02)

    async def await_quiet(self):
        before = None
        while before != (before := self.writes.total() - self.writes["leases"]):
            await asyncio.sleep(5)

    async def _answer(self, given):
        root, *steps = given.path.strip("/").split("/")
        if len(steps) <= (1 if root == "api" else 2):
            return web.json_response(discovery([*INDEXERS, kinds.LEASE], root, "/".join(steps)))
        body = json.loads(await given.content.read() or "null")
        request = Request(given.method, given.path, {"labelSelector": "", **given.query}, body)
        if "watch" in given.query:
            return await self._watch(given, request)
        try:
            return web.json_response(self._handle(request))
        except ApiError as error:
            reason = "AlreadyExists" if isinstance(error, AlreadyExists) else ""
            status = {"kind": "Status", "reason": reason, "message": str(error), "details": {"name": steps[-1]}}
            return web.json_response(status, status=error.status)

    def _handle(self, request):
        if request.method != "GET":
            self.writes[request.path.partition("/namespaces/")[2].split("/")[1]] += 1
        elif request.query.get("resourceVersion") == "0":  # Only a version to watch from.
            return {"metadata": {"resourceVersion": str(self.server.version)}, "items": []}
        elif "limit" in request.query:
            return self._page(request)
        return self.server.handle(request).body

    def _page(self, request):
        if "continue" not in request.query:
            self._lists.append(self.server.listing(request))
        number, start = map(int, request.query.get("continue", f"{len(self._lists) - 1} 0").split())
        whole, end = self._lists[number], start + int(request.query["limit"])
        more = {"continue": f"{number} {end}"} if end < len(whole["items"]) else {}
        return {"metadata": whole["metadata"] | more, "items": whole["items"][start:end]}

    async def _watch(self, given, request):
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(given)
        with suppress(ConnectionError):
            async for line in self.server.watch(request):
                await response.write(line)
        return response


def run_to_the_end(rows):
    """For a benchmark that is written as an asynchronous generator."""

    async def collect():
        return [row async for row in rows]

    return asyncio.run(collect())
